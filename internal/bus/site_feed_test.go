package bus

import (
	"fmt"
	"testing"
	"time"

	"github.com/klauspost/compress/s2"
)

func TestOnlyWhatNoMasterHasCarriedUpCountsAsMissed(t *testing.T) {
	n := openTest(t, t.TempDir())
	fire := func(tag string) { must(0, n.Fire(t.Context(), NewEvent(tag, map[string]int{}))) }
	var old Marks
	fire("carried")
	old.Advance(must(n.Feed(t.Context(), FeedQuery{}, linkedAt(0))))
	fire("expired")
	fire("kept")
	current := old
	current.Advance(must(n.Feed(t.Context(), FeedQuery{Marks: old}, linkedAt(0))))
	current.Cursors = old.Cursors // as when another master of the site has done the carrying
	n.Close()

	n = openTest(t, n.options.Dir)
	for _, tag := range []string{"carried", "expired"} {
		must(0, n.Events.purge(t.Context(), TagSubject(tag)))
	}
	for want, marks := range []Marks{current, old} {
		if feed := must(n.Feed(t.Context(), FeedQuery{Marks: marks}, linkedAt(0))); int(feed.Missed) != want {
			t.Errorf("%d records count as missed, want %d", feed.Missed, want)
		}
	}
}

func TestOnlyWhatCameBeforeTheRealFirstLinkStaysInTheSite(t *testing.T) {
	n := openTest(t, t.TempDir())
	var marks Marks
	fire := func(tag string) { must(0, n.Fire(t.Context(), NewEvent(tag, map[string]int{}))) }
	carry := func(since Tick) (tags []string) {
		feed := must(n.Feed(t.Context(), FeedQuery{Marks: marks}, linkedAt(since)))
		marks.Advance(feed)
		marks.Cursors = nil
		for _, e := range feed.Events {
			tags = append(tags, e.Tag)
		}
		return tags
	}
	fire("private")
	linked := n.Clock.Now()
	fire("carried")
	first := carry(linked)
	fire("waiting")
	n.Close()

	n = openTest(t, n.options.Dir)
	fire("restarted")
	if got := fmt.Sprint(first, carry(n.Clock.Now())); got != "[carried] [waiting restarted]" {
		t.Error(got)
	}
}

// That master's STATE may say that its records have gone up already.
func TestNothingGoesUpUntilTheStateOfAMasterJustMetIsRead(t *testing.T) {
	t.Parallel()
	n := openTest(t, t.TempDir())
	must(0, n.Fire(t.Context(), NewEvent("waiting", map[string]int{})))
	var marks Marks
	for want, met := range []time.Time{time.Now(), time.Now().Add(-metTimeout)} {
		n.State.copies.unread[n.Boot] = met
		feed := must(n.Feed(t.Context(), FeedQuery{Marks: marks}, linkedAt(0)))
		if marks.Advance(feed); len(feed.Events) != want {
			t.Errorf("%d events went up, want %d", len(feed.Events), want)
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

func TestASiteDoesNotEchoTheJobsFromAbove(t *testing.T) {
	n := openTest(t, t.TempDir())
	var marks Marks
	sent := func() (subjects []string) {
		feed := must(n.Feed(t.Context(), FeedQuery{Marks: marks, Site: "ams"}, linkedAt(0)))
		marks.Advance(feed)
		var records []Record
		must(0, decode(must(s2.Decode(nil, feed.Packed)), &records))
		for _, r := range records {
			subjects = append(subjects, r.Subject)
		}
		return subjects
	}
	fire := func(tags ...string) {
		for _, tag := range tags {
			must(0, n.Fire(t.Context(), NewEvent("salt/job/"+tag, map[string]int{})))
		}
	}
	must(0, n.Events.Append(t.Context(), NewRecord(JobSubject("1"), Job{JID: "1", Origin: n.Boot, Above: true}), NewRecord(JobSubject("2"), Job{JID: "2", Origin: n.Boot})))
	fire("1/new", "1/publish", "2/new")
	first := sent()
	fire("1/prog/web/0", "1/done", "2/done")
	if got := fmt.Sprint(first, sent()); got != "[job.2 ev.salt.job.2.new] [ev.salt.job.1.prog.web.0 ev.salt.job.2.done]" {
		t.Error(got)
	}

	// A master that has a return before the job's record makes one up.
	must(0, n.Events.Append(t.Context(), NewRecord(JobSubject("1"), Job{JID: "1"}), NewRecord(JobSubject("3"), Job{JID: "3"})))
	first = sent()
	fire("1/done", "3/done")
	if got := fmt.Sprint(first, sent()); got != "[job.3] [ev.salt.job.3.done]" {
		t.Error(got)
	}
}

func TestANewMasterDoesNotResetItsSite(t *testing.T) {
	identities := openTest(t, t.TempDir()).Sites.Identities
	renamed := Identity{Cluster: "elder", Site: "ams", Since: 10, Named: 40}
	for _, written := range []Identity{
		{Cluster: "elder"}, {Cluster: "elder", Site: "zrh", Since: 10, Named: 10}, renamed,
		{Cluster: "added"}, {Cluster: "added", Site: "other", Since: 50, Named: 50},
	} {
		must(0, identities.Put(t.Context(), "", written))
	}
	if got, _ := identities.Get(""); !got.same(renamed) {
		t.Errorf("the site is %+v, so the records that wait for the level above would stay behind", got)
	}
}

func linkedAt(since Tick) func(FeedQuery) (Floor, error) {
	return func(FeedQuery) (Floor, error) { return Floor{Since: since}, nil }
}
