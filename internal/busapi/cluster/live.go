package cluster

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

// The bounds of the events that wait to be published live.
const (
	liveEvents = 4096
	liveBytes  = 64 << 20
)

// live publishes stored events, as JSON, to whoever subscribes to their subjects.
// A subscriber that stops reading stalls the connection until it is cut off, and that must not reach the log's writer.
type live struct {
	events   *Events
	wanted   func(subject string) bool
	audience atomic.Pointer[[]audience]
	queue    chan store.Record
	queued   atomic.Int64 // bytes
	log      hclog.Logger
	warnings loglimit.Log
}

// audience is the subscribers of one scope.
type audience struct {
	scope  subject.Scope
	prefix string
}

// StartLive publishes on conn until that closes. wanted reports whether a subject has a subscriber on any master.
func (ev *Events) StartLive(conn *rpc.Conn, readers *store.Table[subject.Reader], wanted func(subject string) bool) {
	l := &live{events: ev, wanted: wanted, queue: make(chan store.Record, liveEvents), log: ev.log}
	readScopes := func(string) {
		all := []audience{{}}
		for _, scope := range Scopes(readers) {
			if prefix := scope.LivePrefix(); prefix != "" {
				all = append(all, audience{scope, prefix})
			}
		}
		l.audience.Store(&all)
	}
	readers.Watch(readScopes)
	readScopes("")
	for _, log := range ev.Logs() {
		log.OnNews(l.announce)
	}
	conn.Go(func(ctx context.Context) { l.publish(ctx, conn) })
}

// liveSubject names the minion of a return, which its record's subject does not.
func liveSubject(r store.Record) string {
	if subject.IsReturn(r.Subject) {
		return subject.TagSubject(subject.TagOf(r))
	}
	return r.Subject
}

func (l *live) announce(r store.Record) {
	name := liveSubject(r)
	if !slices.ContainsFunc(*l.audience.Load(), func(a audience) bool { return l.wanted(a.prefix + name) }) {
		return
	}
	if l.queued.Add(int64(len(r.Data))) <= liveBytes {
		select {
		case l.queue <- r:
			return
		default:
		}
	}
	l.queued.Add(-int64(len(r.Data)))
	l.warnings.Warn(l.log, "live", "a slow reader holds up live events, so some are only in the store",
		"dropped", loglimit.DroppedLiveEvent)
}

func (l *live) publish(ctx context.Context, conn *rpc.Conn) {
	for {
		select {
		case r := <-l.queue:
			for _, a := range *l.audience.Load() {
				if err := l.publishTo(ctx, conn, a, r); err != nil {
					l.warnings.Warn(l.log, "live", "an event is only in the store", "error", err,
						"dropped", loglimit.DroppedLiveEvent)
				}
			}
			l.queued.Add(-int64(len(r.Data)))
		case <-ctx.Done():
			return
		}
	}
}

func (l *live) publishTo(ctx context.Context, conn *rpc.Conn, a audience, r store.Record) error {
	if !l.wanted(a.prefix + liveSubject(r)) {
		return nil
	}
	message, err := l.events.Message(ctx, r, a.scope)
	if message.JSON == nil {
		return err
	}
	return conn.Publish(a.prefix+subject.TagSubject(message.Tag), message.JSON)
}
