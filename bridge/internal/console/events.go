package console

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/fnmatch"
)

// One page looks back through maxSearched records or maxSearchedBytes, a window at a time.
const (
	window           = 128
	maxSearched      = 16 * window
	maxSearchedBytes = 32 << 20
)

// event is a row of the page of events.
type event struct {
	ID, Tag, Sender string
	Time            time.Time
	Text, Line      string
}

// eventList is the data of the page of events. The latest comes first.
type eventList struct {
	Events []event
	Foot   older
	// Newer is the address of what follows these events, which the script puts above them.
	Newer string
	// Skipped is the address of those that came too fast to be among the newer ones, or "".
	Skipped string
}

// eventLog is one of the two logs of a subject.Place.
type eventLog struct {
	place  func(seq uint64) subject.Place
	number func(subject.Place) uint64
}

// Each is read alone by reading the other from beyond its end.
var (
	storedEvents = eventLog{
		func(seq uint64) subject.Place { return subject.Place{Events: seq, Returns: math.MaxInt64} },
		func(p subject.Place) uint64 { return p.Events },
	}
	transientReturns = eventLog{
		func(seq uint64) subject.Place { return subject.Place{Events: math.MaxInt64, Returns: seq} },
		func(p subject.Place) uint64 { return p.Returns },
	}
)

func showEvents(v *visit) error {
	sight, err := subject.DescribeSight.Call(v.ctx, v.conn, v.admission.Caller)
	if err != nil {
		return err
	}
	if sight.Refusal != "" {
		return subject.Refused(sight.Refusal)
	}
	v.note(sight.Note)
	now, err := subject.FindPlace.CallNode(v.ctx, v.conn, v.conn.Home(), subject.Bookmark{})
	if err != nil {
		return err
	}
	p := page{Name: "events", Title: "Events", Refresh: 1}
	// A place holds only on the master that gave it, and until that restarts.
	home := string(v.conn.Home())
	var after subject.Place
	_, _ = fmt.Sscanf(v.query.Get("after"), home+".%d.%d", &after.Events, &after.Returns)
	end := now.Place
	if before, err := strconv.ParseUint(v.query.Get("before"), 10, 64); err == nil {
		end, p.Refresh = subject.Place{Events: min(before, end.Events)}, 0
	}
	stored, reached, err := v.latestEvents(storedEvents, after.Events, end.Events)
	if err != nil {
		return err
	}
	returns, _, err := v.latestEvents(transientReturns, after.Returns, end.Returns)
	if err != nil {
		return err
	}
	data := eventList{
		Events: slices.Concat(returns, stored),
		Newer:  v.with("after", fmt.Sprintf("%s.%d.%d", home, end.Events, end.Returns)),
	}
	if len(returns) > 0 {
		slices.SortStableFunc(data.Events, func(a, b event) int { return b.Time.Compare(a.Time) })
	}
	data.Foot = v.olderThan("")
	if reached > after.Events {
		data.Foot = v.olderThan(strconv.FormatUint(reached, 10))
		if after.Events > 0 {
			data.Skipped = data.Foot.Older
		}
	}
	p.Body = v.drawEvents(data, p.Refresh > 0)
	return v.show(p)
}

// latestEvents returns up to a page of the events that the user selects between two numbers of a log, the latest
// first. It has looked at all that lie after reached.
func (v *visit) latestEvents(log eventLog, floor, end uint64) (events []event, reached uint64, _ error) {
	glob := cmp.Or(v.query.Get("tag"), "*")
	size := 0
	for reached = end; reached > floor && end-reached < maxSearched && size < maxSearchedBytes; {
		from := max(reached-min(reached, window), floor)
		found, expired, err := v.readEvents(log, from, reached)
		if err != nil {
			return nil, 0, err
		}
		for _, e := range slices.Backward(found) {
			size += e.size
			if !fnmatch.Match(glob, e.Event.Tag) {
				continue
			}
			if len(events) == pageSize {
				return events, log.number(e.Place), nil
			}
			events = append(events, rowOf(e.Event))
		}
		reached = from
		if expired {
			return events, floor, nil
		}
	}
	return events, reached, nil
}

// sizedEvent is an event with the size that its data had in the store.
type sizedEvent struct {
	subject.PlacedEvent
	size int
}

// readEvents returns what the user sees of the records after one number and up to another.
func (v *visit) readEvents(log eventLog, after, end uint64) (events []sizedEvent, expired bool, _ error) {
	for after < end {
		views, err := subject.ReadViews.CallNode(v.ctx, v.conn, v.conn.Home(), subject.ViewQuery{
			After: log.place(after), Viewers: []subject.Viewer{{Caller: v.admission.Caller}},
		})
		if err != nil || log.number(views.End) <= after {
			return events, expired, err
		}
		expired = expired || views.Missed > 0
		for _, i := range views.Lists[views.ListOf[0]] {
			if e := views.Events[i]; log.number(e.Place) <= end {
				size := len(e.Event.Data)
				e.Event.Data = withoutLargeFields(e.Event.Data)
				events = append(events, sizedEvent{e, size})
			}
		}
		after = log.number(views.End)
	}
	return events, expired, nil
}

// maxField bounds one field of an event on the page.
const maxField = 4 << 10

func withoutLargeFields(data wire.Raw) wire.Raw {
	if len(data) <= maxField {
		return data
	}
	fields := wire.Entries(data)
	fields = fields[:min(len(fields), 64)]
	for i, field := range fields {
		fields[i].Key = clip(maxField, field.Key)
		if len(field.Value) > maxField {
			fields[i].Value = wire.Marshal("(" + count(len(field.Value), "byte") + ")")
		}
	}
	return fields.Marshal()
}

func rowOf(e subject.Event) event {
	fields := wire.Entries(e.Data)
	stamped, _ := time.Parse(time.RFC3339, fields.Text("_stamp"))
	return event{
		ID: e.ID, Tag: e.Tag, Sender: e.Sender, Time: stamped, Text: nested(4*maxField, e.Data), Line: preview(fields),
	}
}

// preview writes an event's first fields, less those that its tag has too and those that every event has.
func preview(fields wire.Fields) string {
	if inner := fields.Get("data"); inner.IsMap() { // as a minion sends it
		fields = wire.Entries(inner)
	}
	var shown []string
	for _, field := range fields.Without("cmd", "ts", "jid", "id", "tag", "pretag") {
		if len(shown) < 8 && !strings.HasPrefix(field.Key, "_") {
			shown = append(shown, clip(40, field.Key)+"="+oneLine(40, field.Value))
		}
	}
	return strings.Join(shown, " ")
}
