package bus

import (
	"context"
	"strings"
)

const (
	// copySlack is how far a copied record may lie from those that were written here at its time.
	copySlack = 30 * 1_000_000
	// maxSearch bounds the records that a search for an event reads.
	maxSearch = 100_000
)

// Here returns the place after the newest event.
func (n *Node) Here() Place {
	if n.Returns == n.Events {
		return Place{Events: n.Events.End()}
	}
	return Place{n.Events.End(), n.Returns.End()}
}

// Resume finds where a reader goes on. A place holds only in the store that gave it,
// so an event that is not at its place is looked for by its id, which all masters share.
func (n *Node) Resume(ctx context.Context, mark Bookmark) (Resumption, error) {
	here := n.Here()
	if mark.ID == "" {
		return Resumption{Place: here}, nil
	}
	id := parseRecordID(mark.ID)
	logs, hints := []*Log{n.Events}, []uint64{mark.Place.Events}
	if n.Returns != n.Events {
		logs, hints = append(logs, n.Returns), append(hints, mark.Place.Returns)
	}
	for i, l := range logs {
		r, found, err := l.one(ctx, directGet{Seq: max(hints[i], 1), Next: Everything})
		if err != nil {
			return Resumption{}, err
		}
		if found && r.ID == id && mark.Place.Within(here) {
			return Resumption{Place: mark.Place}, nil
		}
	}
	resumption := Resumption{Gap: true}
	for i, l := range logs {
		after, found, err := l.seek(ctx, id)
		if err != nil {
			return Resumption{}, err
		}
		*[]*uint64{&resumption.Place.Events, &resumption.Place.Returns}[i] = after
		resumption.Gap = resumption.Gap && !found
	}
	return resumption, nil
}

// seek returns the position before the first event that is later than id, and whether the log holds id itself.
func (l *Log) seek(ctx context.Context, id RecordID) (after uint64, found bool, err error) {
	end := l.End()
	low, err := l.Start(ctx)
	for high := end + 1; low < high && err == nil; {
		middle := low + (high-low)/2
		var r Record
		var there bool
		if r, there, err = l.one(ctx, directGet{Seq: middle, Next: Everything}); there && r.ID.Tick < id.Tick-copySlack {
			low = middle + 1
		} else {
			high = middle
		}
	}
	if err != nil {
		return 0, false, err
	}
	after, passed, read := low-1, false, 0
	for r, err := range l.Scan(ctx, Everything, after) {
		if err != nil {
			return 0, false, err
		}
		found, passed = found || r.ID == id, passed || r.ID.after(id) && strings.HasPrefix(r.Subject, "ev.")
		if read++; passed && found || r.Seq > end || r.ID.Tick > id.Tick+copySlack || read > maxSearch {
			break
		}
		if !passed {
			after = r.Seq
		}
	}
	return after, found, nil
}
