package cluster

import (
	"context"
	"time"

	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

// Here returns the place after the newest event.
func (ev *Events) Here() subject.Place {
	if ev.Returns == ev.Log {
		return subject.Place{Events: ev.Log.End()}
	}
	return subject.Place{Events: ev.Log.End(), Returns: ev.Returns.End()}
}

// Find returns the record of the event with an id, and its log. That is nil if the store has no such event.
func (ev *Events) Find(ctx context.Context, id string) (store.Record, *store.Log, error) {
	for _, l := range ev.Logs() {
		if r, found, err := l.Find(ctx, id); found || err != nil {
			return r, l, err
		}
	}
	return store.Record{}, nil, nil
}

// Resume finds where a reader goes on. A place holds only in the store that gave it, so another master translates it.
func (ev *Events) Resume(ctx context.Context, mark subject.Bookmark) (subject.Resumption, error) {
	here := ev.Here()
	if mark.ID == "" {
		return subject.Resumption{Place: here}, nil
	}
	// This comes first, since two masters can have one event at the same place after different others.
	if place, known := ev.translate(mark); known {
		return subject.Resumption{Place: place, Moved: true}, nil
	}
	places := []uint64{mark.Place.Events, mark.Place.Returns}
	for i, l := range ev.Logs() {
		r, found, err := l.At(ctx, places[i])
		if err != nil || found && r.ID.Public() == mark.ID && mark.Place.Within(here) {
			return subject.Resumption{Place: mark.Place}, err
		}
	}
	place, err := ev.guessPlace(ctx, mark.ID)
	return subject.Resumption{Place: place, Moved: true, Gap: true}, err
}

func (ev *Events) translate(mark subject.Bookmark) (subject.Place, bool) {
	places := []uint64{mark.Place.Events, mark.Place.Returns}
	for i, l := range ev.Logs() {
		var known bool
		if places[i], known = l.Translate(store.Hint{Boot: mark.Boot, Seq: places[i]}); !known {
			return subject.Place{}, false
		}
	}
	return subject.Place{Events: places[0], Returns: places[1]}, true
}

// guessPlace returns the place before the events that are younger than the one with an id.
// The master that gave the id may have stored older ones after it.
func (ev *Events) guessPlace(ctx context.Context, id string) (subject.Place, error) {
	last, holder, err := ev.Find(ctx, id)
	found := holder != nil
	if !found && err == nil {
		last, found, err = ev.Log.FindBefore(ctx, id)
	}
	places := []uint64{0, 0}
	for i, l := range ev.Logs() {
		places[i] = l.Start() - 1
		if found && err == nil {
			places[i], err = placeAfter(ctx, l, last, l.AgeOf(last).Total())
		}
	}
	return subject.Place{Events: places[0], Returns: places[1]}, err
}

// placeAfter returns the number before the first event of a log that is younger than a record.
func placeAfter(ctx context.Context, l *store.Log, last store.Record, age time.Duration) (uint64, error) {
	after, err := l.Seek(ctx, age+time.Second)
	if err != nil {
		return 0, err
	}
	for r, err := range l.Scan(ctx, store.Everything, after) {
		younger := r.Born.Total() > last.Born.Total()
		if r.ID.Boot == last.ID.Boot {
			younger = r.ID.N > last.ID.N
		}
		if err != nil || younger && subject.TagOf(r) != "" {
			return after, err
		}
		after = r.Seq
	}
	return after, nil
}
