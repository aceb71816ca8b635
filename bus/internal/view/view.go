// Package view keeps the streams that outside readers know as EVENTS: the log as JSON, under the subjects of tags.
//
// There is one stream for each scope, which holds only what that scope's readers may see. It has one message for each
// record of the log, under the same number, so a position means the same in all. It is filled only while somebody can
// read it, since it takes several times the room. It can always be made anew.
package view

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/natron-salt/natron/bus/internal/streams"
	"github.com/natron-salt/natron/internal/busapi/cluster"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/sys/loglimit"
	"github.com/natron-salt/natron/internal/sys/sleep"
)

const (
	// idleInterval lies between two looks for what has expired, and retryPause between two tries.
	idleInterval = 5 * time.Second
	retryPause   = 250 * time.Millisecond
	// fillTimeout is how long await waits.
	fillTimeout = 20 * time.Second
	// otherSubject stands in for a record that is no event.
	otherSubject = "other"
)

// Options describe the views.
type Options struct {
	Disk    streams.Disk
	Events  *cluster.Events
	Readers *store.Table[subject.Reader]
	// MaxBytes bounds each stream. Zero is no bound.
	MaxBytes int64
	// Replayed says that readers can reach this master's streams.
	Replayed bool
	// Kept reports whether this master is the one that keeps the streams.
	Kept func() bool
}

// view is the stream of one scope.
type view struct {
	options Options
	scope   subject.Scope
	log     *store.Log
	// wanted reports whether anybody can read the stream.
	wanted   func() bool
	stream   *streams.Stream
	woken    chan struct{}
	end      atomic.Uint64
	trimmed  uint64
	parts    partOwner
	warnings loglimit.Log
}

// openView opens a scope's stream, or makes it.
func openView(ctx context.Context, options Options, scope subject.Scope, wanted func() bool) (*view, error) {
	v := &view{options: options, scope: scope, log: options.Events.Log, wanted: wanted, woken: make(chan struct{}, 1)}
	if err := v.open(ctx); err != nil {
		return nil, fmt.Errorf("opening the stream %s: %w", scope.Stream(), err)
	}
	return v, nil
}

func (v *view) open(ctx context.Context) error {
	stream, err := v.options.Disk.OpenWith(ctx, store.StreamConfig{Name: v.scope.Stream()},
		func(c *jetstream.StreamConfig) { c.MaxBytes = cmp.Or(v.options.MaxBytes, -1) })
	if err == nil {
		v.stream, v.trimmed = stream, 0
	}
	return err
}

// wake has the view look again whether it is wanted.
func (v *view) wake() {
	select {
	case v.woken <- struct{}{}:
	default:
	}
}

// await waits until the stream has all that the log has now, if it is wanted, so that a new reader finds it whole.
func (v *view) await(ctx context.Context) {
	end := v.log.End()
	for start := time.Now(); v.end.Load() < end && v.wanted() && v.options.Kept(); {
		if time.Since(start) > fillTimeout || !sleep.For(ctx, 5*time.Millisecond) {
			return
		}
	}
}

// run keeps the stream until ctx ends.
func (v *view) run(ctx context.Context) {
	for ctx.Err() == nil {
		var err error
		switch {
		case !v.options.Kept():
			sleep.For(ctx, retryPause)
		case v.wanted():
			err = v.follow(ctx)
		default:
			err = v.trim(ctx)
			select {
			case <-v.woken:
			case <-time.After(idleInterval):
			case <-ctx.Done():
			}
		}
		if err != nil && sleep.For(ctx, retryPause) && !errors.Is(err, store.ErrMoved) {
			v.warnings.Warn(v.options.Disk.Log,
				"view", "cannot keep the stream EVENTS current, so outside readers wait",
				"error", err)
		}
	}
}

// trim removes what has left the log. It also moves the end of a stream that is further behind than that.
func (v *view) trim(ctx context.Context) error {
	start := v.log.Start()
	if start == v.trimmed {
		return nil
	}
	if err := v.stream.Purge(ctx, store.Everything, start); err != nil {
		return err
	}
	v.trimmed = start
	return nil
}

// where returns the stream's end. One that is no beginning of the log, as after damage, is made anew.
func (v *view) where(ctx context.Context) (uint64, error) {
	log := v.log
	info, err := v.stream.Info(ctx)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return 0, v.open(ctx)
	}
	if err = cmp.Or(err, log.CatchUp(ctx)); err != nil {
		return 0, err
	}
	same := info.Last <= log.End()
	if same && info.Records > 0 && info.Last >= log.Start() {
		shown, _, err := v.stream.Next(ctx, info.Last)
		held, _, failed := log.At(ctx, info.Last)
		if err = cmp.Or(err, failed); err != nil {
			return 0, err
		}
		same = shown.ID == held.ID || held.Seq != info.Last
	}
	if same {
		return info.Last, nil
	}
	v.options.Disk.Log.Warn("the stream EVENTS no longer fits the store and is made anew, so outside readers may " +
		"get some events again")
	return 0, cmp.Or(v.stream.Delete(ctx), v.open(ctx))
}

func (v *view) follow(ctx context.Context) error {
	end, err := v.where(ctx)
	for v.trimmed = 0; err == nil && v.wanted() && v.options.Kept(); {
		if err := v.trim(ctx); err != nil {
			return err
		}
		end = max(end, v.trimmed-1)
		v.end.Store(end)
		var records []store.Record
		if records, err = v.log.Await(ctx, store.Everything, end, time.Second); len(records) == 0 {
			continue
		}
		if records[0].Seq != end+1 { // they have expired meanwhile, which trim will see
			sleep.For(ctx, retryPause)
			continue
		}
		if records, err = v.shown(ctx, records); err == nil {
			end, err = v.stream.AppendAll(ctx, records, end)
		}
	}
	return err
}

// shown returns the messages for records, as far as their numbers have no gap.
func (v *view) shown(ctx context.Context, records []store.Record) (messages []store.Record, _ error) {
	for i, r := range records {
		if r.Seq != records[0].Seq+uint64(i) {
			break
		}
		message := store.Record{ID: r.ID, Subject: otherSubject}
		if subject.IsPart(r.Subject) {
			shown, err := v.showsPart(ctx, r)
			if err != nil {
				return nil, err
			}
			if shown {
				message.Subject, message.Data = r.Subject, r.Data
			}
		} else if strings.HasPrefix(r.Subject, "ev.") {
			if m, _ := v.options.Events.Message(ctx, r, v.scope); m.JSON != nil { // a damaged record is no event
				message.Subject, message.Sender, message.Data = r.Subject, r.Sender, m.JSON
				if m.Tag != subject.TagOf(r) {
					message.Subject = subject.TagSubject(m.Tag)
				}
			}
		}
		messages = append(messages, message)
	}
	return messages, ctx.Err()
}
