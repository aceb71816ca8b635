package store

import (
	"context"
	"slices"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
)

// saveInterval lies between two savings of a history's index and of the clock, while records come in.
const saveInterval = time.Minute

// Cut tells of records that the bound on a log's size has pushed out before their time.
type Cut struct {
	// Through is the number of the last of them, and Age its age.
	Through uint64
	Age     time.Duration
}

// OnCut sets what is called for each Cut. It must not wait for an Append.
func (l *Log) OnCut(f func(Cut)) { l.onCut.Store(&f) }

func (l *Log) maintenanceInterval() time.Duration {
	if l.index == nil || l.index.maxAge == 0 {
		return saveInterval
	}
	return min(max(l.index.maxAge/segmentShare, 50*time.Millisecond), saveInterval)
}

func (x *index) overfull() bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.maxBytes > 0 && x.bytes > x.maxBytes
}

// Maintain removes what has expired from a history. The log's writer calls it.
// JetStream's own limits are not used: they go by the wall clock, and tell nobody.
func (l *Log) Maintain(ctx context.Context) {
	if l.index == nil {
		return
	}
	if err := l.expire(ctx); err != nil && ctx.Err() == nil {
		l.owner.warnings.Warn(l.log, "expire", "cannot remove expired records from the store", "error", err)
	}
}

func (l *Log) expire(ctx context.Context) error {
	if err := l.followPurges(ctx); err != nil {
		return err
	}
	x := l.index
	cut := x.dropExpired()
	if tell := l.onCut.Load(); tell != nil && cut.Through > 0 {
		(*tell)(cut)
	}
	first := l.Start()
	// The file must know the ids of the records that are about to go.
	if due := x.saved < l.End() && l.clock.Uptime()-x.savedAt >= saveInterval; !l.config.Transient &&
		(due || x.saved+1 < first) {
		l.saveIndex()
		l.owner.SaveSelf()
	}
	if first <= max(x.purged, 1) {
		return nil
	}
	if err := l.stream.Purge(ctx, Everything, first); err != nil {
		return err
	}
	x.purged = first
	return nil
}

func (x *index) dropExpired() (cut Cut) {
	lived := x.clock.lived()
	x.mu.Lock()
	defer x.mu.Unlock()
	for len(x.Segments) > 0 {
		s := x.Segments[0]
		switch {
		case x.maxAge > 0 && lived-s.Renewed > x.maxAge:
		case x.maxBytes <= 0 || x.bytes <= x.maxBytes:
			return cut
		default:
			cut = Cut{Through: s.Last, Age: lived - s.Renewed}
		}
		x.dropFirst()
	}
	return cut
}

// dropFirst moves the first segment's ids to Dropped. The caller holds x.mu.
func (x *index) dropFirst() {
	s := x.Segments[0]
	x.Segments = slices.Delete(x.Segments, 0, 1)
	x.bytes -= s.Bytes
	x.Dropped.Join(s.IDs)
	for _, boot := range s.IDs.Boots() {
		if spans := x.Dropped[boot]; len(spans) > maxDroppedSpans {
			x.forget(boot, spans[:len(spans)-maxDroppedSpans])
		}
		x.Retired = slices.DeleteFunc(x.Retired, func(other rpc.BootID) bool { return other == boot })
		if !x.holds(boot) {
			x.Retired = append(x.Retired, boot)
		}
	}
	for ; len(x.Retired) > maxRetired; x.Retired = x.Retired[1:] {
		if boot := x.Retired[0]; !x.holds(boot) {
			x.forget(boot, x.Dropped[boot])
		}
	}
}

func (x *index) holds(boot rpc.BootID) bool {
	return slices.ContainsFunc(x.Segments, func(s *segment) bool { return len(s.IDs[boot]) > 0 })
}

func (x *index) forget(boot rpc.BootID, spans Spans) {
	x.held.Set(boot, x.held[boot].Without(spans))
	x.Dropped.Set(boot, x.Dropped[boot].Without(spans))
}

// followPurges learns what other masters have removed from a shared stream.
func (l *Log) followPurges(ctx context.Context) error {
	if !l.owner.options.Shared {
		return nil
	}
	info, err := l.stream.Info(ctx)
	if err != nil {
		return err
	}
	return l.forgetBefore(ctx, info.First)
}

// forgetBefore brings the index into line with a stream that now starts at a number.
func (l *Log) forgetBefore(ctx context.Context, first uint64) error {
	l.applying.Lock() // so that the segments stay as they are
	defer l.applying.Unlock()
	x := l.index
	x.mu.Lock()
	for len(x.Segments) > 0 && x.Segments[0].Last < first {
		x.dropFirst()
	}
	x.End = max(x.End+1, first) - 1
	var s *segment
	if len(x.Segments) > 0 && x.Segments[0].First < first {
		s = x.Segments[0]
	}
	x.mu.Unlock()
	if s == nil {
		return nil
	}
	// Another master's segments end at other places, so this one has lost only its start.
	rest := *s
	rest.First, rest.IDs, rest.Bytes = first, Position{}, 0
	for r, err := range l.Scan(ctx, Everything, first-1) {
		if err != nil {
			return err
		}
		if r.Seq > s.Last {
			break
		}
		rest.IDs.Add(r)
		rest.Bytes += int64(r.Size())
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	if len(x.Segments) > 0 && x.Segments[0] == s {
		s.IDs, s.Bytes = s.IDs.Without(rest.IDs), s.Bytes-rest.Bytes
		x.Segments = slices.Insert(x.Segments, 1, &rest)
		x.dropFirst()
	}
	return nil
}
