package subscriber

import (
	"context"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

const (
	// heartbeatInterval is the longest time between two reports.
	heartbeatInterval = 500 * time.Millisecond
	// silenceLimit is how long a master in another process has to answer a report.
	// It is below the master's own limit, so that this side gives up first.
	silenceLimit = subject.LeaseTimeout - 2*heartbeatInterval
	// pullTimeout is well above the time for which a master holds a pull.
	pullTimeout = 5 * time.Minute
)

// session is a hub's dealings with one master.
type session struct {
	hub    *Hub
	master subject.Master
	id     string
	// life ends with the session, and taking when nothing more is to be started.
	life, taking    context.Context
	end, stopTaking context.CancelFunc
	news            chan struct{}
	// born is when the master started, by this host's clock.
	born atomic.Pointer[time.Time]

	reporting sync.Mutex
	declared  uint64 // the version of the consumers that the master knows
	pulling   map[*running]bool

	mu             sync.Mutex
	done, released []uint64
	unstarted      map[string]uint64 // as in the report
}

func newSession(h *Hub, master subject.Master) *session {
	s := &session{hub: h, master: master, id: rpc.RandomHex(8), news: make(chan struct{}, 1)}
	s.unstarted = map[string]uint64{}
	s.life, s.end = context.WithCancel(context.Background())
	s.taking, s.stopTaking = context.WithCancel(s.life)
	return s
}

// run reports until the session ends.
func (s *session) run() {
	defer context.AfterFunc(s.hub.reading, s.stopTaking)()
	heartbeat := time.NewTicker(heartbeatInterval)
	defer heartbeat.Stop()
	for s.hub.awaitStart() && s.report(s.life, false) == nil {
		select {
		case <-s.news:
		case <-heartbeat.C:
		case <-s.life.Done():
		}
	}
}

// fail ends the session.
func (s *session) fail(err error) {
	if s.taking.Err() == nil {
		s.hub.warnings.Warn(s.hub.log, "session "+s.master.Name,
			"lost the session with a master, so what was under way for it may be done again",
			"master", s.master.Name, "error", err)
	}
	s.end()
}

// report sends the news, and starts pulling for the consumers that it has declared.
func (s *session) report(ctx context.Context, leaving bool) error {
	s.reporting.Lock()
	defer s.reporting.Unlock()
	if err := s.life.Err(); err != nil {
		return err
	}
	consumers, subscriptions, version := s.hub.snapshot()
	report := subject.SubscriberReport{
		Node: s.hub.conn.Node(), Session: s.id, Name: s.hub.process, Leaving: leaving, Troubles: troubles(consumers, subscriptions),
	}
	if version != s.declared {
		report.Declares, report.Consumers = true, subscriptions
	}
	s.mu.Lock()
	report.Done, report.Released = s.done, s.released
	s.done, s.released = nil, nil
	report.Unstarted = maps.Clone(s.unstarted)
	s.mu.Unlock()
	if s.hub.process != "" {
		limited, cancel := context.WithTimeout(ctx, silenceLimit)
		defer cancel()
		ctx = limited
	}
	receipt, err := subject.Report.CallNode(ctx, s.hub.conn, s.master.Boot, report)
	if err != nil {
		s.fail(err)
		return err
	}
	born := time.Now().Add(-receipt.Uptime)
	s.born.Store(&born)
	s.declared = version
	if receipt.Stopping {
		s.stopTaking()
	}
	if leaving {
		s.end()
	} else if report.Declares {
		s.startPulling(consumers, subscriptions)
	}
	return nil
}

func troubles(consumers []*running, subscriptions []subject.Subscription) map[string]string {
	all := map[string]string{}
	for i, c := range consumers {
		if c.Trouble != nil {
			all[subscriptions[i].Name] = c.Trouble()
		}
	}
	return all
}

func (s *session) startPulling(consumers []*running, subscriptions []subject.Subscription) {
	before := s.pulling
	s.pulling = map[*running]bool{}
	for i, c := range consumers {
		s.pulling[c] = true
		if !before[c] {
			go s.pull(c, subscriptions[i].Name)
		}
	}
}

// pull gives a consumer its records, until that is removed or the session takes no more.
func (s *session) pull(c *running, name string) {
	taking, stop := context.WithCancel(s.taking)
	defer stop()
	go func() {
		select {
		case <-c.removed:
			stop()
		case <-taking.Done():
		}
	}()
	request := subject.PullRequest{Node: s.hub.conn.Node(), Session: s.id, Consumer: name}
	for s.hub.awaitStart() && taking.Err() == nil {
		// A pull is not given up when the consumer goes, or what the master leases to it would be in nobody's hands.
		limited, cancel := context.WithTimeout(s.life, pullTimeout)
		pulled, err := subject.Pull.CallNode(limited, s.hub.conn, s.master.Boot, request)
		cancel()
		if err != nil {
			s.fail(err)
			return
		}
		if pulled.Stopping {
			s.stopTaking()
		}
		received := time.Now()
		s.hub.taken.Add(int64(len(pulled.Records)))
		for i, leased := range pulled.Records {
			s.noteUnstarted(name, pulled.Records[i+1:])
			item := newItem(s.hub.conn, s.master, leased, received)
			item.MasterStarted = *s.born.Load()
			item.end = func(done bool) { s.settle(leased.Lease, done) }
			if taking.Err() == nil {
				c.Take(taking, item)
			} else {
				item.Release()
			}
		}
	}
}

func (s *session) noteUnstarted(name string, rest []subject.Leased) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(rest) == 0 {
		delete(s.unstarted, name)
	} else {
		s.unstarted[name] = rest[0].Lease
	}
}

// settle notes the end of a lease for the next report.
func (s *session) settle(lease uint64, done bool) {
	s.mu.Lock()
	if done {
		s.done = append(s.done, lease)
	} else {
		s.released = append(s.released, lease)
	}
	s.mu.Unlock()
	s.hub.taken.Add(-1)
	select {
	case s.news <- struct{}{}:
	default:
	}
}
