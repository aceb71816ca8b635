package cluster

import (
	"context"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

// Replay answers a query from this master's store.
func (ev *Events) Replay(ctx context.Context, query subject.ReplayQuery) (page subject.Replay, err error) {
	l := ev.Log
	if query.Returns {
		l = ev.Returns
	}
	page = subject.Replay{Cursor: query.After, End: l.End(), Split: ev.Returns != ev.Log}
	if query.Locate {
		page.Cursor = page.End
		if !query.Since.IsZero() {
			page.Cursor, err = l.Seek(ctx, time.Since(query.Since))
		}
		return page, err
	}
	records, err := l.Await(ctx, store.Everything, query.After, min(query.Timeout, 30*time.Second))
	if err != nil {
		return page, err
	}
	page.Missed = l.Expired(query.After, records)
	if len(records) == 0 {
		page.Cursor += page.Missed
	}
	size := 0
	for _, r := range records {
		if size > pageBytes {
			break
		}
		page.Cursor = r.Seq
		e, shown := ev.show(ctx, l, r, query.Tags, query.Scope)
		if shown {
			page.Events = append(page.Events, e)
			size += len(e.Data)
		}
	}
	return page, err
}

// show returns the event in a record as a scope has it, and whether it does and the globs select it.
func (ev *Events) show(
	ctx context.Context, l *store.Log, r store.Record, globs []string, scope subject.Scope,
) (subject.Placed, bool) {
	// A scope may cut a tag, and a glob must not tell what was there.
	if tag := subject.TagOf(r); tag == "" || !scope.Withhold && !subject.MatchesAny(globs, tag) {
		return subject.Placed{}, false
	}
	e, unreadable := ev.Decode(ctx, l, r)
	if unreadable != nil {
		ev.warnings.Warn(ev.log, "lost", "cannot read a stored event", "error", unreadable,
			"dropped", loglimit.DroppedRecord)
	}
	if e.Data == nil {
		return subject.Placed{}, false
	}
	e, shown := scope.Show(e)
	placed := subject.Placed{Event: e, Time: r.Time.Time(), Partial: unreadable != nil}
	if l == ev.Log {
		placed.Position = r.Seq
	}
	return placed, shown && subject.MatchesAny(globs, e.Tag)
}

// pageBytes is where a page of events ends. One event may be any size.
const pageBytes = 1 << 20

// Page reads the events among records, which came after a position. With short, a return may lack its large fields.
func (ev *Events) Page(
	ctx context.Context, l *store.Log, records []store.Record, after uint64, short bool,
) subject.Page {
	page, size := subject.Page{Cursor: after}, 0
	for _, r := range records {
		if size > pageBytes {
			break
		}
		page.Cursor = r.Seq
		if !strings.HasPrefix(r.Subject, "ev.") && !strings.HasPrefix(r.Subject, subject.PastPrefix) {
			continue
		}
		var e subject.Event
		var err error
		if short && subject.IsReturn(r.Subject) {
			e, err = brief(r)
		} else {
			e, err = ev.Decode(ctx, l, r)
		}
		if err != nil {
			ev.warnings.Warn(ev.log, "lost", "cannot read a stored event", "error", err,
				"dropped", loglimit.DroppedRecord)
			page.Lost = append(page.Lost, e.Tag)
		}
		if e.Data != nil {
			page.Events = append(page.Events, e)
			size += len(e.Data)
		}
	}
	return page
}
