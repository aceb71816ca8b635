package cluster_test

import (
	"testing"

	"github.com/natron-salt/natron/internal/busapi/bustest"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

func TestAnEventAtTheSamePlaceOnTwoMastersHidesNoOther(t *testing.T) {
	b := bustest.Open(t)
	log := b.Events.Log
	// pull has the peer say that its log, up to theirs, holds all that this one does now.
	pull := func(theirs uint64) {
		bustest.Must(log.ServePull(t.Context(), store.Pull{
			From: "peer", Query: store.Query{Hint: store.Hint{Boot: log.Boot(), Seq: log.End()}},
			End: store.Hint{Boot: "peer", Seq: theirs},
		}, 0))
	}
	before := log.End()
	pull(before)
	events := b.Events.Records(subject.NewEvent("not/yet/at/the/peer", nil), subject.NewEvent("at/both", nil))
	if err := log.Append(t.Context(), events...); err != nil {
		t.Fatal(err)
	}
	last, _, _ := log.At(t.Context(), log.End())
	mark := subject.Bookmark{ID: last.ID.Public(), Place: subject.Place{Events: last.Seq}, Boot: "peer"}
	if got := bustest.Must(b.Events.Resume(t.Context(), mark)); got.Place.Events != before || !got.Moved || got.Gap {
		t.Errorf("the peer's bookmark gives %+v, want the place %d", got, before)
	}
	mark.Boot = log.Boot()
	if got := bustest.Must(b.Events.Resume(t.Context(), mark)); got != (subject.Resumption{Place: mark.Place}) {
		t.Errorf("this master's bookmark gives %+v", got)
	}
}
