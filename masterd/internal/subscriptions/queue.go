package subscriptions

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/natron-salt/natron/internal/busapi/consumer"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

const (
	// A queue is full at queueRecords or past queueBytes.
	queueRecords = 256
	queueBytes   = 1 << 20
	// pullWait is how long a pull waits for a record.
	pullWait = 20 * time.Second
)

// queue holds one consumer's records that no subscriber has taken. All but selector is guarded by Service.mu.
type queue struct {
	subject.Subscription
	selector atomic.Pointer[subject.Selector]

	waiting []*entry
	bytes   int
	// leased counts the records that subscribers have, and holder has taken the last.
	leased int
	holder rpc.BootID
	// changed is closed when anything has, and is nil while nobody waits for that.
	changed chan struct{}
	dropped bool
	// wanted is when a subscriber last had the consumer, or none was connected.
	wanted time.Time
}

// entry is a record on its way through a queue.
type entry struct {
	*consumer.Item
	queue *queue
}

func (q *queue) wake() {
	if q.changed != nil {
		close(q.changed)
		q.changed = nil
	}
}

// await gives up s.mu until a queue changes, and reports false if the wait has ended otherwise.
func (s *Service) await(ctx context.Context, q *queue) bool {
	if q.changed == nil {
		q.changed = make(chan struct{})
	}
	changed := q.changed
	s.mu.Unlock()
	defer s.mu.Lock()
	select {
	case <-changed:
		return true
	case <-ctx.Done():
	case <-s.Hub.Stopping():
	}
	return false
}

// define starts a consumer, or changes it.
func (s *Service) define(subscription subject.Subscription) {
	q := s.queues[subscription.Name]
	isNew := q == nil
	if isNew {
		q = &queue{wanted: time.Now()}
		s.queues[subscription.Name] = q
	}
	q.Subscription = subscription
	q.selector.Store(&subscription.Select)
	if isNew {
		s.Hub.Add(consumer.Consumer{
			Name: q.Name, Idempotent: q.Idempotent,
			Wants:   func(r store.Record, tag string) bool { return q.selector.Load().Selects(r, tag) },
			Take:    func(ctx context.Context, item *consumer.Item) { s.push(ctx, q, item) },
			Trouble: func() string { return s.trouble(subscription.Name) },
			Queued:  func() []*consumer.Item { return s.queued(q) },
		})
	}
}

// drop stops a consumer. What it has yet to finish is left to the other masters that have it.
func (s *Service) drop(q *queue) {
	delete(s.queues, q.Name)
	s.Hub.Remove(q.Name)
	q.dropped = true
	q.release()
}

func (q *queue) release() {
	for _, e := range q.waiting {
		e.Release()
	}
	q.waiting, q.bytes = nil, 0
	q.wake()
}

func (s *Service) push(ctx context.Context, q *queue, item *consumer.Item) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for (len(q.waiting) >= queueRecords || q.bytes > queueBytes) && s.await(ctx, q) {
	}
	if ctx.Err() != nil || q.dropped || s.stopping() {
		item.Release()
		return
	}
	q.waiting = append(q.waiting, &entry{item, q})
	q.bytes += len(item.Data)
	q.wake()
}

func (e *entry) finish() {
	e.Done()
	e.queue.leased--
	if e.queue.leased == 0 && len(e.queue.waiting) > 0 {
		e.queue.wake()
	}
}

func (e *entry) putBack(stopping bool) {
	q := e.queue
	q.leased--
	if stopping || q.dropped {
		e.Release()
		return
	}
	e.Inherited = true
	q.waiting = slices.Insert(q.waiting, 0, e)
	q.bytes += len(e.Data)
	q.wake()
}

func (s *Service) pull(ctx context.Context, request subject.PullRequest) (pulled subject.Pulled, _ error) {
	waiting, cancel := context.WithTimeout(ctx, pullWait)
	defer cancel()
	s.mu.Lock()
	defer s.mu.Unlock()
	for {
		session, q := s.sessions[request.Node], s.queues[request.Consumer]
		switch {
		case s.stopping():
			return subject.Pulled{Stopping: true}, nil
		case session == nil || session.id != request.Session:
			return pulled, errNoSession
		case !session.has[request.Consumer]:
			return pulled, nil
		case len(q.waiting) > 0 && s.mayTake(q, request.Node):
			return subject.Pulled{Records: s.lease(q, request.Node)}, nil
		case !s.await(waiting, q):
			return subject.Pulled{Stopping: s.stopping()}, nil
		}
	}
}

// mayTake gives a consumer that is not shared to one subscriber. All masters choose the same one.
func (s *Service) mayTake(q *queue, node rpc.BootID) bool {
	if q.Shared || !s.Separate {
		return true
	}
	chosen := slices.MinFunc(s.holders(q.Name), func(a, b rpc.BootID) int {
		return strings.Compare(subject.Digest(q.Name, string(a)), subject.Digest(q.Name, string(b)))
	})
	return node == chosen && (q.leased == 0 || q.holder == node)
}

func (s *Service) lease(q *queue, node rpc.BootID) []subject.Leased {
	count := len(q.waiting)
	if q.Slow {
		count = 1
	}
	records := make([]subject.Leased, count)
	for i, e := range q.waiting[:count] {
		s.lastLease++
		s.sessions[node].leases[s.lastLease] = e
		q.bytes -= len(e.Data)
		records[i] = subject.Leased{
			Lease: s.lastLease, Record: e.Record, Seq: e.Seq, Transient: e.Transient(), Inherited: e.Inherited,
		}
		records[i].Record.Age = store.Age{Measured: e.AgeNow()}
	}
	q.waiting = slices.Delete(q.waiting, 0, count)
	q.leased += count
	q.holder = node
	q.wake()
	return records
}

// queued returns the records that wait, at the subscribers or here.
func (s *Service) queued(q *queue) (items []*consumer.Item) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, session := range s.sessions {
		first, some := session.unstarted[q.Name]
		if !some {
			continue
		}
		for _, lease := range slices.Sorted(maps.Keys(session.leases)) {
			if e := session.leases[lease]; e.queue == q && lease >= first {
				items = append(items, e.Item)
			}
		}
	}
	for _, e := range q.waiting {
		items = append(items, e.Item)
	}
	return items
}

func (s *Service) trouble(name string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	holders := s.holders(name)
	if len(holders) == 0 {
		return "no process of reactors that has it is connected: start `natron reactors`"
	}
	for _, node := range holders {
		if trouble := s.sessions[node].troubles[name]; trouble != "" {
			return trouble
		}
	}
	return ""
}
