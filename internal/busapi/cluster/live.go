package cluster

import (
	"context"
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
	wanted   func(subject string) bool
	queue    chan store.Record
	queued   atomic.Int64 // bytes
	log      hclog.Logger
	warnings loglimit.Log
}

// StartLive publishes on conn until that closes. wanted reports whether a subject has a subscriber on any master.
func (ev *Events) StartLive(conn *rpc.Conn, wanted func(subject string) bool) {
	l := &live{wanted: wanted, queue: make(chan store.Record, liveEvents), log: ev.log}
	for _, log := range ev.Logs() {
		log.OnNews(l.announce)
	}
	conn.Go(func(ctx context.Context) { l.publish(ctx, conn) })
}

func (l *live) announce(r store.Record) {
	if subject.IsReturn(r.Subject) {
		r.Subject = subject.TagSubject(subject.TagOf(r))
	}
	if !l.wanted(r.Subject) {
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
			text, err := JSON(r)
			if err == nil {
				err = conn.Publish(r.Subject, text)
			}
			if err != nil {
				l.warnings.Warn(l.log, "live", "an event is only in the store", "error", err,
					"dropped", loglimit.DroppedLiveEvent)
			}
			l.queued.Add(-int64(len(r.Data)))
		case <-ctx.Done():
			return
		}
	}
}

// JSON returns the event in a record as NATS clients get it.
func JSON(r store.Record) ([]byte, error) {
	envelope, err := subject.OpenEnvelope(r.Data)
	if err != nil {
		return nil, err
	}
	return envelope.JSON(r.ID)
}
