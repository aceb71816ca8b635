package bus

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/natron-salt/natron/internal/python/fnmatch"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

// Events yields the master's events from now on, until ctx ends or an error. It
// follows the store, so a slow reader misses only what has expired meanwhile,
// and then gets an event with MissedTag. listening, if set, is called once no
// further event can be missed.
func Events(ctx context.Context, c *Conn, listening func()) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		for e, err := range (Reading{Listening: listening}).Events(ctx, c) {
			if !yield(e.Event, err) {
				return
			}
		}
	}
}

// Reading says which events to read. The zero value is all of them, from now on.
type Reading struct {
	Tags []string // globs
	// Since starts at the first event that this master stored from then on, and After behind a position.
	Since time.Time
	After uint64
	// FromStart makes an After of 0 count as a position.
	FromStart bool
	// Stored ends the reading at the last event that was stored when it began.
	Stored bool
	// Listening, if set, is called once no further event can be missed.
	Listening func()
}

type replayed struct {
	events []Placed
	err    error
	last   bool
}

// Events yields the events until ctx ends or an error. Where records have
// expired unread, an event with MissedTag stands in their place, whatever Tags says.
func (r Reading) Events(ctx context.Context, c *Conn) iter.Seq2[Placed, error] {
	return func(yield func(Placed, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		batches, logs := make(chan replayed), 0
		for returns, more := false, true; more; returns = true {
			start, err := ReplayEvents.Call(ctx, c, ReplayQuery{Locate: true, Since: r.Since, Returns: returns})
			if err == nil && r.After > start.End && !returns {
				err = fmt.Errorf("there is no position %d, since this master's stream ends at %d: a position holds on one master only, so resume by time", r.After, start.End)
			}
			if err != nil {
				yield(Placed{}, err)
				return
			}
			if (r.After > 0 || r.FromStart) && !returns {
				start.Cursor = r.After
			}
			go r.pump(ctx, c, start, returns, batches)
			logs, more = logs+1, start.Split && !returns
		}
		if r.Listening != nil {
			r.Listening()
		}
		for logs > 0 {
			var b replayed
			select {
			case b = <-batches:
			case <-ctx.Done():
				b.err = ctx.Err()
			}
			if b.err != nil {
				yield(Placed{}, b.err)
				return
			}
			for _, e := range b.events {
				if !yield(e, nil) {
					return
				}
			}
			if b.last {
				logs--
			}
		}
	}
}

func (r Reading) pump(ctx context.Context, c *Conn, start Replay, returns bool, batches chan<- replayed) {
	query := ReplayQuery{After: start.Cursor, Returns: returns, Tags: r.Tags, Timeout: followWait}
	if r.Stored {
		query.Timeout = 0
	}
	for b := (replayed{}); b.err == nil && !b.last; {
		page, err := ReplayEvents.CallNode(ctx, c, c.home, query)
		b = replayed{page.withMissed(), err, r.Stored && (page.Cursor >= start.End || page.Cursor == query.After)}
		query.After = page.Cursor
		select {
		case batches <- b:
		case <-ctx.Done():
			return
		}
	}
}

// NextEvents is one step of a Reading in one log: it waits a while for events behind a position, and returns the position behind them.
func NextEvents(ctx context.Context, c *Conn, returns bool, after uint64) ([]Placed, uint64, error) {
	page, err := ReplayEvents.CallNode(ctx, c, c.home, ReplayQuery{After: after, Returns: returns, Timeout: followWait})
	return page.withMissed(), page.Cursor, err
}

func (r Replay) withMissed() []Placed {
	if r.Missed == 0 {
		return r.Events
	}
	return slices.Insert(r.Events, 0, Placed{Event: NewEvent(MissedTag, map[string]any{"consumer": "this reader", "records": int(r.Missed)})})
}

// Replay answers a query from this master's store.
func (n *Node) Replay(ctx context.Context, query ReplayQuery) (page Replay, err error) {
	l := n.Events
	if query.Returns {
		l = n.Returns
	}
	page = Replay{Cursor: query.After, End: l.End(), Split: n.Returns != n.Events}
	if query.Locate {
		if page.Cursor = page.End; !query.Since.IsZero() {
			page.Cursor, err = l.Seek(ctx, query.Since)
		}
		return page, err
	}
	records, err := l.Await(ctx, Everything, query.After, min(query.Timeout, 30*time.Second))
	if err != nil {
		return page, err
	}
	if page.Missed, err = l.Expired(ctx, query.After, records); len(records) == 0 {
		page.Cursor += page.Missed
	}
	size := 0
	for _, r := range records {
		if size > pageBytes {
			break
		}
		page.Cursor = r.Seq
		if tag := r.Tag(); tag == "" || len(query.Tags) > 0 && !slices.ContainsFunc(query.Tags, func(g string) bool { return fnmatch.Match(g, tag) }) {
			continue
		}
		e, unreadable := l.Event(ctx, r)
		if unreadable != nil {
			n.warn("lost", "cannot read a stored event", "error", unreadable, "dropped", loglimit.DroppedRecord)
		}
		if placed := (Placed{e, r.Seq, unreadable != nil}); e.Data != nil {
			if l != n.Events {
				placed.Position = 0
			}
			page.Events, size = append(page.Events, placed), size+len(e.Data)
		}
	}
	return page, err
}

// Expired counts the records that left the log unread, given what a Read of Everything after a position brought.
func (l *Log) Expired(ctx context.Context, after uint64, read []Record) (uint64, error) {
	if len(read) > 0 {
		return read[0].Seq - after - 1, nil
	}
	if after >= l.End() || l.shared { // there, a replica that is behind also brings nothing
		return 0, nil
	}
	start, err := l.Start(ctx)
	return max(start, after+1) - after - 1, err
}

// Seek returns the position after which lie the records that this master stored from a moment on.
func (l *Log) Seek(ctx context.Context, since time.Time) (uint64, error) {
	end := l.End()
	request, _ := json.Marshal(map[string]any{"start_time": since.UTC(), "next_by_subj": Everything}) // plain values always encode
	reply, err := l.store.RequestWithContext(ctx, "$JS.API.DIRECT.GET."+l.name, request)
	if err != nil {
		return 0, fmt.Errorf("reading the stream %s: %w", l.name, err)
	}
	if reply.Header.Get("Status") == "404" {
		return end, nil
	}
	seq, err := strconv.ParseUint(reply.Header.Get(nats.JSSequence), 10, 64)
	if err != nil {
		return 0, fmt.Errorf("the stream %s has no position for %s: %s", l.name, since, reply.Header.Get("Description"))
	}
	return seq - 1, nil
}

// Tag returns the tag of the event in a record without reading its data, and "" for any other record.
func (r Record) Tag() string {
	if !strings.HasPrefix(r.Subject, "ev.") {
		return ""
	}
	_, rest, _ := bytes.Cut(r.Data, []byte(`","tag":`))
	if end := bytes.IndexAny(rest[min(1, len(rest)):], `"\`); end >= 0 && rest[end+1] == '"' {
		return string(rest[1 : end+1])
	}
	var tag string
	_ = json.NewDecoder(bytes.NewReader(rest)).Decode(&tag) // a damaged record has no tag
	return tag
}

// Object returns the event as outside programs get it, with all of its data.
func (e Event) Object() *value.Dict {
	object := value.NewDict("id", e.ID, "tag", e.Tag, "site", e.Site, "sender", e.Sender)
	if e.Via != "" {
		object.Set("via", e.Via)
	}
	object.Set("data", e.Data)
	return object
}

// Time returns when the event was first stored, by the clock of the master that did so.
func (e Event) Time() time.Time { return parseRecordID(e.ID).Tick.Time() }

// pageBytes is where a page of events ends. One event may be any size.
const pageBytes = 1 << 20

// Page reads the events among records, which came after a position. With brief, a return may lack its large fields.
func (l *Log) Page(ctx context.Context, records []Record, after uint64, brief bool) Page {
	page, size := Page{Cursor: after}, 0
	for _, r := range records {
		if size > pageBytes {
			break
		}
		if page.Cursor = r.Seq; !strings.HasPrefix(r.Subject, "ev.") && !strings.HasPrefix(r.Subject, pastPrefix) {
			continue
		}
		if r.brief != nil && (brief || r.whole) {
			e := *r.brief
			if e.ID = r.ID.String(); e.Via == "" {
				e.Site = l.node.Sites.Own()
			}
			page.Events, size = append(page.Events, e), size+len(e.Data)
			continue
		}
		e, err := l.Event(ctx, r)
		if err != nil {
			l.node.warn("lost", "cannot read a stored event", "error", err, "dropped", loglimit.DroppedRecord)
			page.Lost = append(page.Lost, e.Tag)
		}
		if e.Data != nil {
			page.Events, size = append(page.Events, e), size+len(e.Data)
		}
	}
	return page
}
