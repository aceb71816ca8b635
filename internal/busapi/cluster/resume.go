package cluster

import (
	"context"

	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

// Here returns the place after the newest event.
func (ev *Events) Here() subject.Place {
	if ev.Returns == ev.Log {
		return subject.Place{Events: ev.Log.End()}
	}
	return subject.Place{ev.Log.End(), ev.Returns.End()}
}

// Resume finds where a reader goes on. A place holds only in the store that gave it,
// so an event that is not at its place is looked for by its id, which all masters share.
func (ev *Events) Resume(ctx context.Context, mark subject.Bookmark) (subject.Resumption, error) {
	here := ev.Here()
	if mark.ID == "" {
		return subject.Resumption{Place: here}, nil
	}
	id := store.ParseRecordID(mark.ID)
	logs, hints := []*store.Log{ev.Log}, []uint64{mark.Place.Events}
	if ev.Returns != ev.Log {
		logs = append(logs, ev.Returns)
		hints = append(hints, mark.Place.Returns)
	}
	for i, l := range logs {
		r, found, err := l.Next(ctx, hints[i])
		if err != nil {
			return subject.Resumption{}, err
		}
		if found && r.ID == id && mark.Place.Within(here) {
			return subject.Resumption{Place: mark.Place}, nil
		}
	}
	resumption := subject.Resumption{Gap: true}
	for i, l := range logs {
		after, found, err := l.SeekID(ctx, id)
		if err != nil {
			return subject.Resumption{}, err
		}
		if i == 0 {
			resumption.Place.Events = after
		} else {
			resumption.Place.Returns = after
		}
		resumption.Gap = resumption.Gap && !found
	}
	return resumption, nil
}
