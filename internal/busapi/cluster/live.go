package cluster

import (
	"context"
	"sync/atomic"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

// The bounds of the events that wait to be published live.
const (
	liveEvents = 4096
	liveBytes  = 64 << 20
)

// Live publishes stored events to whoever subscribes to their subjects.
// A subscriber that stops reading stalls the connection until it is cut off, and that must not reach the log's writer.
type Live struct {
	wanted   func(subject string) bool
	queue    chan liveEvent
	queued   atomic.Int64 // bytes
	log      hclog.Logger
	warnings loglimit.Log
}

type liveEvent struct {
	subject string
	data    []byte
}

// StartLive publishes on conn until that closes. wanted reports whether a subject has a subscriber on any master.
func StartLive(conn *rpc.Conn, wanted func(subject string) bool, log hclog.Logger) *Live {
	l := &Live{wanted: wanted, queue: make(chan liveEvent, liveEvents), log: log}
	conn.Go(func(ctx context.Context) { l.publish(ctx, conn) })
	return l
}

func (l *Live) announce(subject string, data []byte) {
	if !l.wanted(subject) {
		return
	}
	if l.queued.Add(int64(len(data))) <= liveBytes {
		select {
		case l.queue <- liveEvent{subject, data}:
			return
		default:
		}
	}
	l.queued.Add(-int64(len(data)))
	l.warnings.Warn(l.log, "live", "a slow reader holds up live events, so some are only in the store",
		"dropped", loglimit.DroppedLiveEvent)
}

func (l *Live) publish(ctx context.Context, conn *rpc.Conn) {
	for {
		select {
		case e := <-l.queue:
			if err := conn.Publish(e.subject, e.data); err != nil {
				l.warnings.Warn(l.log, "live", "an event is only in the store", "error", err,
					"dropped", loglimit.DroppedLiveEvent)
			}
			l.queued.Add(-int64(len(e.data)))
		case <-ctx.Done():
			return
		}
	}
}
