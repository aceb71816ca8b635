// Package migrate brings the streams of format 1 to the present format, when a master starts on them.
//
// The old EVENTS is copied into LOG, number for number, and stays as the outside readers' view, with their consumers.
// STATE is rewritten in place. Each step can be repeated, so a migration that is cut short goes on at the next start.
// From the first step on the old release refuses the store, and one that is running cannot write to it.
package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/natron-salt/natron/bus/internal/streams"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/upgrade"
)

const (
	oldFormat = "1"
	// batchRecords are converted before they are written.
	batchRecords = 1000
	batchBytes   = 8 << 20
)

type migration struct {
	disk      streams.Disk
	master    string
	converter *upgrade.Converter
	// state and events are the old streams. Either may be nil, if it was found damaged.
	state, events *streams.Stream
}

// Run does nothing to a store that is new or current. master is this master's name.
func Run(ctx context.Context, disk streams.Disk, master string) (err error) {
	m := &migration{disk: disk, master: master, converter: upgrade.New(time.Now())}
	if m.state, err = m.old(ctx, store.StateStream); err != nil {
		return err
	}
	if m.events, err = m.old(ctx, store.EventsName); err != nil || m.state == nil && m.events == nil {
		return err
	}
	disk.Log.Warn("upgrading the store, which takes a while if it is large", "format", store.Format)
	for _, step := range []func(context.Context) error{m.begin, m.copyEvents, m.rewriteState, m.finish} {
		if err := step(ctx); err != nil {
			return fmt.Errorf("cannot upgrade the store; it loses nothing, and the next start goes on: %w", err)
		}
	}
	disk.Log.Warn("the store is upgraded")
	return nil
}

// old returns a stream if it has yet to be migrated, and otherwise nil.
func (m *migration) old(ctx context.Context, name string) (*streams.Stream, error) {
	s, err := m.disk.Existing(ctx, name)
	for start := time.Now(); errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil &&
		time.Since(start) < time.Minute; {
		s, err = m.disk.Existing(ctx, name) // an outside cluster may be electing a leader
	}
	switch {
	case errors.Is(err, jetstream.ErrStreamNotFound):
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("opening the stream %s: %w", name, err)
	case s.Metadata()[streams.FormatKey] == oldFormat || s.Metadata()[streams.PendingKey] != "":
		return s, nil
	}
	return nil, nil
}

func mark(ctx context.Context, s *streams.Stream, pending bool) error {
	if s == nil {
		return nil
	}
	return s.Update(ctx, func(c *jetstream.StreamConfig) {
		c.MaxAge = 0
		streams.SetFormat(c)
		delete(c.Metadata, streams.PendingKey)
		if pending {
			c.Metadata[streams.PendingKey] = "true"
		}
	})
}

func (m *migration) begin(ctx context.Context) error {
	if err := cmp.Or(mark(ctx, m.state, true), mark(ctx, m.events, true)); err != nil {
		return err
	}
	// An outside cluster may still have the returns that were only to be kept in memory.
	returns, err := m.old(ctx, store.ReturnsStream)
	if returns != nil {
		err = returns.Delete(ctx)
	}
	if err != nil || m.state == nil {
		return err
	}
	for r, err := range m.state.Scan(ctx, upgrade.ProgressRows, 0) {
		if err != nil {
			return err
		}
		old, _ := upgrade.Old(r)
		m.converter.Progress(old)
	}
	return nil
}

// writer gathers converted records. A store's age begins at its migration, so they are born before that.
type writer struct {
	stream  *streams.Stream
	end     uint64
	records []store.Record
	bytes   int
}

func (w *writer) add(ctx context.Context, r store.Record) error {
	r.Born.Measured = -r.Age.Measured
	w.records = append(w.records, r)
	w.bytes += len(r.Data)
	if len(w.records) < batchRecords && w.bytes < batchBytes {
		return nil
	}
	return w.flush(ctx)
}

func (w *writer) flush(ctx context.Context) (err error) {
	w.end, err = w.stream.AppendAll(ctx, w.records, w.end)
	w.records, w.bytes = nil, 0
	if errors.Is(err, store.ErrMoved) || errors.Is(err, store.ErrRepeated) {
		err = fmt.Errorf("%w: stop all masters, and start one alone until it is ready", err)
	}
	return err
}

func (m *migration) copyEvents(ctx context.Context) error {
	if m.events == nil {
		return nil
	}
	log, err := m.disk.OpenWith(ctx, store.StreamConfig{Name: store.LogStream}, func(*jetstream.StreamConfig) {})
	if err != nil {
		return err
	}
	from, err := m.events.Info(ctx)
	if err = cmp.Or(err, log.Purge(ctx, store.Everything, from.First)); err != nil { // so that the numbers are the same
		return err
	}
	copied, err := log.Info(ctx)
	if err != nil {
		return err
	}
	w, next := &writer{stream: log, end: copied.Last}, max(from.First, 1)
	for r, err := range m.events.Scan(ctx, store.Everything, 0) {
		if err != nil {
			return err
		}
		old, _ := upgrade.Old(r)
		if r.Seq != next {
			m.converter.Hole()
		}
		converted := m.converter.Event(old)
		for ; next <= r.Seq && err == nil; next++ {
			switch {
			case next <= copied.Last:
			case next < r.Seq: // somebody has removed a message, and its number must stay taken
				err = w.add(ctx, store.Record{ID: store.RecordID{Boot: "removed", N: next}, Time: 1}.Voided())
			default:
				err = w.add(ctx, converted)
			}
		}
		if err != nil {
			return err
		}
	}
	return w.flush(ctx)
}

func (m *migration) rewriteState(ctx context.Context) error {
	if m.state == nil {
		return nil
	}
	info, err := m.state.Info(ctx)
	if err != nil {
		return err
	}
	w, id := &writer{stream: m.state, end: info.Last}, store.RecordID{Boot: rpc.NewBootID()}
	add := func(r store.Record) error {
		id.N++
		r.ID = id
		return w.add(ctx, r)
	}
	for r, err := range m.state.Scan(ctx, store.Everything, 0) {
		if err != nil {
			return err
		}
		if r.Seq > info.Last {
			break
		}
		if old, isOld := upgrade.Old(r); isOld {
			if converted, there := m.converter.State(old); there {
				err = add(converted)
			}
		}
		if err != nil {
			return err
		}
	}
	for _, r := range m.converter.Rest(m.master, m.disk.Shared) {
		if err := add(r); err != nil {
			return err
		}
	}
	if err := w.flush(ctx); err != nil {
		return err
	}
	for _, filter := range []string{upgrade.ProgressRows, upgrade.AboveRows, upgrade.Notes} {
		if err := m.state.Purge(ctx, filter, w.end+1); err != nil {
			return err
		}
	}
	return nil
}

func (m *migration) finish(ctx context.Context) error {
	if err := mark(ctx, m.state, false); err != nil {
		return err
	}
	return mark(ctx, m.events, false)
}
