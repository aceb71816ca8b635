package bus

import (
	"fmt"
	"testing"
	"time"
)

func TestOnlyWhatNoMasterHasCarriedUpCountsAsMissed(t *testing.T) {
	n := openTest(t, t.TempDir())
	fire := func(tag string) { must(0, n.Fire(t.Context(), NewEvent(tag, map[string]int{}))) }
	var old Marks
	fire("carried")
	old.Advance(must(n.Feed(t.Context(), FeedQuery{}, 0)))
	fire("expired")
	fire("kept")
	current := old
	current.Advance(must(n.Feed(t.Context(), FeedQuery{Marks: old}, 0)))
	current.Cursors = old.Cursors // as when another master of the site has done the carrying
	n.Close()

	n = openTest(t, n.options.Dir)
	for _, tag := range []string{"carried", "expired"} {
		must(0, n.Events.purge(t.Context(), TagSubject(tag)))
	}
	for want, marks := range []Marks{current, old} {
		if feed := must(n.Feed(t.Context(), FeedQuery{Marks: marks}, 0)); int(feed.Missed) != want {
			t.Errorf("%d records count as missed, want %d", feed.Missed, want)
		}
	}
}

func TestASitesMastersMayHaveNewNamesForEver(t *testing.T) {
	n := openTest(t, t.TempDir())
	take := func(site, master string) {
		at := cursor{Seq: 1, Check: RecordID{"run", TickOf(time.Now())}}
		must(0, n.TakeFeed(t.Context(), site, FeedBatch{Feed: Feed{Source: master, Cursor: at}}, nil))
	}
	take("quiet", "only")
	for i := range 200 {
		take("busy", fmt.Sprint("pod", i))
	}
	if busy := n.MarksOf("busy").Cursors; len(busy) != maxSources || busy["pod199"].Seq == 0 || len(n.MarksOf("quiet").Cursors) != 1 {
		t.Errorf("the places that are kept: %v and %v", busy, n.MarksOf("quiet").Cursors)
	}
}
