package access

import (
	"context"
	"encoding/binary"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

const maxViewTimeout = 30 * time.Second

// news wakes the readers of views when a log or a token changes.
type news struct {
	mu      sync.Mutex
	changed chan struct{} // nil while nobody waits
}

func (n *news) watch(deps Deps) {
	deps.Events.Log.Watch(func(store.Record) { n.wake() })
	if deps.Events.Returns != deps.Events.Log {
		deps.Events.Returns.Watch(func(store.Record) { n.wake() })
	}
	deps.Tokens.Watch(func(string) { n.wake() })
}

func (n *news) wake() {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.changed != nil {
		close(n.changed)
		n.changed = nil
	}
}

func (n *news) next() <-chan struct{} {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.changed == nil {
		n.changed = make(chan struct{})
	}
	return n.changed
}

func (s *Service) readViews(ctx context.Context, query subject.ViewQuery) (views subject.Views, err error) {
	changed := s.news.next()
	r := s.records(ctx)
	events, err := s.read(r, query.After, &views)
	if err == nil && views.End == query.After && query.Timeout > 0 {
		select {
		case <-changed:
			events, err = s.read(r, query.After, &views)
		case <-time.After(min(query.Timeout, maxViewTimeout)):
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	if err != nil {
		return views, err
	}
	b := viewBuilder{
		records: r, views: &views, events: events, whole: make([]int, len(events)), shared: map[string][]int{},
		byCaller: map[string]int{}, byList: map[string]int{},
	}
	for _, viewer := range query.Viewers {
		if token, _ := s.tokens.Get(viewer.Token); viewer.Token != "" && !token.Valid() {
			views.ListOf = append(views.ListOf, subject.ViewEnded)
		} else {
			views.ListOf = append(views.ListOf, b.listOf(viewer.Caller))
		}
	}
	if r.err != nil {
		return subject.Views{}, r.err
	}
	return views, nil
}

// viewBytes is where the events of one log end in one answer. One event may be any size.
const viewBytes = 1 << 20

// read returns the next events, and sets End and Missed. Returns come from a log of their own under
// job_cache: False. That one is read first, so that no return is shown before its job.
func (s *Service) read(
	r *records, after subject.Place, views *subject.Views,
) (events []subject.PlacedEvent, err error) {
	var returns []store.Record
	if s.Events.Returns != s.Events.Log {
		if returns, err = s.Events.Returns.Read(r.ctx, store.Everything, after.Returns); err != nil {
			return nil, err
		}
	}
	stored, err := s.Events.Log.Read(r.ctx, store.Everything, after.Events)
	if err != nil {
		return nil, err
	}
	views.End = after
	views.Boot = s.Events.Log.Boot()
	take := func(log *store.Log, records []store.Record, cursor *uint64) {
		if expired := log.Expired(*cursor, records); expired > 0 {
			views.Missed, *cursor = views.Missed+expired, *cursor+expired
		}
		size := 0
		for _, record := range records {
			if size > viewBytes {
				return
			}
			*cursor = record.Seq
			if strings.HasPrefix(record.Subject, "ev.") {
				e, err := s.Events.Decode(r.ctx, log, record)
				if err != nil {
					views.Missed++
				}
				if e.Data != nil {
					events = append(events, subject.PlacedEvent{Event: e, Place: views.End})
					size += len(e.Data)
				}
			} else if jid := subject.JobOf(record.Subject); jid != "" && record.Subject == subject.JobSubject(jid) &&
				r.jobs[jid] == nil {
				var job subject.Job
				if record.Decode(&job) == nil && job.Origin != "" {
					r.jobs[jid] = newJob(&job)
				}
			}
		}
	}
	take(s.Events.Log, stored, &views.End.Events)
	if s.Events.Returns != s.Events.Log {
		take(s.Events.Returns, returns, &views.End.Returns)
	}
	return events, err
}

// viewBuilder judges each event once for all viewers who hold the same grants, and again only for the one whose job it
// is.
type viewBuilder struct {
	*records
	views    *subject.Views
	events   []subject.PlacedEvent
	whole    []int            // for each event, 1 more than its index in views.Events, once it is there unchanged
	owners   []subject.Caller // for each event
	shared   map[string][]int // by grants: for each event, its index in views.Events, or hidden
	byCaller map[string]int
	byList   map[string]int
}

const hidden = -1

func (b *viewBuilder) listOf(caller subject.Caller) int {
	identity := strings.Join(append([]string{caller.Login, caller.User, string(caller.Grants)}, caller.Groups...),
		"\x00")
	if index, ok := b.byCaller[identity]; ok {
		return index
	}
	own := b.visibility(caller)
	var list []int
	var key []byte
	for i, index := range b.sharedBy(caller, own) {
		if !own.all && b.ownerOf(i).Is(caller) {
			index = b.show(own, i)
		}
		if index != hidden {
			list = append(list, index)
			key = binary.AppendUvarint(key, uint64(index))
		}
	}
	index, ok := b.byList[string(key)]
	if !ok {
		index = len(b.views.Lists)
		b.views.Lists = append(b.views.Lists, list)
		b.byList[string(key)] = index
	}
	b.byCaller[identity] = index
	return index
}

func (b *viewBuilder) sharedBy(caller subject.Caller, own *visibility) []int {
	rules, option := b.s.policy.rules(caller, false)
	key := []string{option, caller.Login, string(caller.Grants), strconv.FormatBool(b.s.policy.bars(caller))}
	for _, r := range rules {
		key = append(key, r.who.text, strconv.FormatBool(r.group))
	}
	indexes, ok := b.shared[strings.Join(key, "\x00")]
	if !ok {
		anyone := *own
		anyone.caller = subject.Caller{}
		for i := range b.events {
			indexes = append(indexes, b.show(&anyone, i))
		}
		b.shared[strings.Join(key, "\x00")] = indexes
	}
	return indexes
}

func (b *viewBuilder) ownerOf(i int) subject.Caller {
	if b.owners == nil {
		b.owners = make([]subject.Caller, len(b.events))
		for i, placed := range b.events {
			if j := b.jobOf(placed.Event); j != nil {
				b.owners[i] = j.Caller
			}
		}
	}
	return b.owners[i]
}

func (b *viewBuilder) show(v *visibility, i int) int {
	placed := b.events[i]
	data, changed := v.event(placed.Event)
	switch {
	case data == nil:
		return hidden
	case !changed && b.whole[i] > 0:
		return b.whole[i] - 1
	}
	placed.Event.Data = data
	b.views.Events = append(b.views.Events, placed)
	if !changed {
		b.whole[i] = len(b.views.Events)
	}
	return len(b.views.Events) - 1
}
