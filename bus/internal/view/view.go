// Package view keeps the stream EVENTS, which is the log as outside readers get it: JSON, under the subjects of tags.
//
// It has one message for each record of the log, under the same number, so a position means the same in both. It is
// filled only while somebody can read it, since it takes several times the room. It can always be made anew.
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
	// fillTimeout is how long Await waits.
	fillTimeout = 20 * time.Second
	// otherSubject stands in for a record that is no event.
	otherSubject = "other"
)

// Options describe a View.
type Options struct {
	Disk streams.Disk
	Log  *store.Log
	// MaxBytes bounds the stream. Zero is no bound.
	MaxBytes int64
	// Wanted reports whether anybody can read the stream, and Kept whether this master is the one that keeps it.
	Wanted, Kept func() bool
}

// View is the stream EVENTS.
type View struct {
	options  Options
	stream   *streams.Stream
	woken    chan struct{}
	end      atomic.Uint64
	trimmed  uint64
	warnings loglimit.Log
}

// Open opens the stream, or makes it.
func Open(ctx context.Context, options Options) (*View, error) {
	v := &View{options: options, woken: make(chan struct{}, 1)}
	if err := v.open(ctx); err != nil {
		return nil, fmt.Errorf("opening the stream %s: %w", store.EventsName, err)
	}
	return v, nil
}

func (v *View) open(ctx context.Context) error {
	stream, err := v.options.Disk.OpenWith(ctx, store.StreamConfig{Name: store.EventsName},
		func(c *jetstream.StreamConfig) { c.MaxBytes = cmp.Or(v.options.MaxBytes, -1) })
	if err == nil {
		v.stream, v.trimmed = stream, 0
	}
	return err
}

// Wake has the view look again whether it is wanted.
func (v *View) Wake() {
	select {
	case v.woken <- struct{}{}:
	default:
	}
}

// Await waits until the stream has all that the log has now, if it is wanted, so that a new reader finds it whole.
func (v *View) Await(ctx context.Context) {
	end := v.options.Log.End()
	for start := time.Now(); v.end.Load() < end && v.options.Wanted() && v.options.Kept(); {
		if time.Since(start) > fillTimeout || !sleep.For(ctx, 5*time.Millisecond) {
			return
		}
	}
}

// Run keeps the stream until ctx ends.
func (v *View) Run(ctx context.Context) {
	for ctx.Err() == nil {
		var err error
		switch {
		case !v.options.Kept():
			sleep.For(ctx, retryPause)
		case v.options.Wanted():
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
func (v *View) trim(ctx context.Context) error {
	start := v.options.Log.Start()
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
func (v *View) where(ctx context.Context) (uint64, error) {
	log := v.options.Log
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
	v.options.Disk.Log.Warn("the stream EVENTS no longer fits the store and is made anew, so outside readers have to " +
		"make their consumers again")
	return 0, cmp.Or(v.stream.Delete(ctx), v.open(ctx))
}

func (v *View) follow(ctx context.Context) error {
	end, err := v.where(ctx)
	for v.trimmed = 0; err == nil && v.options.Wanted() && v.options.Kept(); {
		if err := v.trim(ctx); err != nil {
			return err
		}
		end = max(end, v.trimmed-1)
		v.end.Store(end)
		var records []store.Record
		if records, err = v.options.Log.Await(ctx, store.Everything, end, time.Second); len(records) == 0 {
			continue
		}
		if records[0].Seq != end+1 { // they have expired meanwhile, which trim will see
			sleep.For(ctx, retryPause)
			continue
		}
		end, err = v.stream.AppendAll(ctx, shown(records), end)
	}
	return err
}

// shown returns the messages for records, as far as their numbers have no gap.
func shown(records []store.Record) (messages []store.Record) {
	for i, r := range records {
		if r.Seq != records[0].Seq+uint64(i) {
			break
		}
		message := store.Record{ID: r.ID, Subject: otherSubject}
		if subject.IsPart(r.Subject) {
			message.Subject, message.Data = r.Subject, r.Data
		} else if strings.HasPrefix(r.Subject, "ev.") {
			if text, err := cluster.JSON(r); err == nil {
				message.Subject, message.Sender, message.Data = r.Subject, r.Sender, text
			}
		}
		messages = append(messages, message)
	}
	return messages
}
