package sites

import (
	"fmt"
	"testing"
	"time"

	"github.com/klauspost/compress/s2"

	"github.com/natron-salt/natron/internal/busapi/bustest"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

func must[T any](v T, err error) T { return bustest.Must(v, err) }

func serviceOn(b *bustest.Bus) *Service {
	return &Service{Deps: Deps{Members: b.Members, Sites: b.Sites, Events: b.Events, State: b.State}}
}

func TestOnlyWhatNoMasterHasCarriedUpCountsAsMissed(t *testing.T) {
	dir := t.TempDir()
	n := bustest.Open(t, bustest.In(dir))
	fire := func(tag string) { must(0, n.Events.Fire(t.Context(), subject.NewEvent(tag, map[string]int{}))) }
	var old store.Marks
	fire("carried")
	must(serviceOn(n).Feed(t.Context(), subject.FeedQuery{}, linkedAt(0))).Advance(&old)
	fire("expired")
	fire("kept")
	current := old
	must(serviceOn(n).Feed(t.Context(), subject.FeedQuery{Marks: old}, linkedAt(0))).Advance(&current)
	current.Cursors = old.Cursors // as when another master of the site has done the carrying
	n.Close()

	n = bustest.Open(t, bustest.In(dir))
	for _, tag := range []string{"carried", "expired"} {
		must(0, n.Events.Log.Purge(t.Context(), subject.TagSubject(tag)))
	}
	for want, marks := range []store.Marks{current, old} {
		if feed := must(serviceOn(n).Feed(t.Context(), subject.FeedQuery{Marks: marks}, linkedAt(0))); int(feed.Missed) != want {
			t.Errorf("%d records count as missed, want %d", feed.Missed, want)
		}
	}
}

func TestOnlyWhatCameBeforeTheRealFirstLinkStaysInTheSite(t *testing.T) {
	dir := t.TempDir()
	n := bustest.Open(t, bustest.In(dir))
	var marks store.Marks
	fire := func(tag string) { must(0, n.Events.Fire(t.Context(), subject.NewEvent(tag, map[string]int{}))) }
	carry := func(since store.Tick) (tags []string) {
		feed := must(serviceOn(n).Feed(t.Context(), subject.FeedQuery{Marks: marks}, linkedAt(since)))
		feed.Advance(&marks)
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

	n = bustest.Open(t, bustest.In(dir))
	fire("restarted")
	if got := fmt.Sprint(first, carry(n.Clock.Now())); got != "[carried] [waiting restarted]" {
		t.Error(got)
	}
}

func TestASitesMastersMayHaveNewNamesForEver(t *testing.T) {
	dir := t.TempDir()
	n := bustest.Open(t, bustest.In(dir))
	take := func(site, master string) {
		at := store.Cursor{Seq: 1, Check: store.RecordID{Boot: "run", Tick: store.TickOf(time.Now())}}
		must(0, serviceOn(n).TakeFeed(t.Context(), site,
			subject.FeedBatch{Feed: subject.Feed{Source: master, Cursor: at}}, nil))
	}
	take("quiet", "only")
	for i := range 200 {
		take("busy", fmt.Sprint("pod", i))
	}
	if busy := serviceOn(n).MarksOf("busy").Cursors; len(busy) != 32 || busy["pod199"].Seq == 0 ||
		len(serviceOn(n).MarksOf("quiet").Cursors) != 1 {
		t.Errorf("the places that are kept: %v and %v", busy, serviceOn(n).MarksOf("quiet").Cursors)
	}
}

func TestASiteDoesNotEchoTheJobsFromAbove(t *testing.T) {
	dir := t.TempDir()
	n := bustest.Open(t, bustest.In(dir))
	var marks store.Marks
	sent := func() (subjects []string) {
		feed := must(serviceOn(n).Feed(t.Context(), subject.FeedQuery{Marks: marks, Site: "ams"}, linkedAt(0)))
		feed.Advance(&marks)
		var records []store.Record
		must(0, rpc.Decode(must(s2.Decode(nil, feed.Packed)), &records))
		for _, r := range records {
			subjects = append(subjects, r.Subject)
		}
		return subjects
	}
	fire := func(tags ...string) {
		for _, tag := range tags {
			must(0, n.Events.Fire(t.Context(), subject.NewEvent("salt/job/"+tag, map[string]int{})))
		}
	}
	must(0, n.Events.Log.Append(t.Context(),
		store.NewRecord(subject.JobSubject("1"), subject.Job{JID: "1", Origin: n.Members.Boot, Above: true}),
		store.NewRecord(subject.JobSubject("2"), subject.Job{JID: "2", Origin: n.Members.Boot})))
	fire("1/new", "1/publish", "2/new")
	first := sent()
	fire("1/prog/web/0", "1/done", "2/done")
	if got := fmt.Sprint(first, sent()); got != "[job.2 ev.salt.job.2.new] [ev.salt.job.1.prog.web.0 ev.salt.job.2.done]" {
		t.Error(got)
	}

	// A master that has a return before the job's record makes one up.
	must(0, n.Events.Log.Append(t.Context(), store.NewRecord(subject.JobSubject("1"), subject.Job{JID: "1"}),
		store.NewRecord(subject.JobSubject("3"), subject.Job{JID: "3"})))
	first = sent()
	fire("1/done", "3/done")
	if got := fmt.Sprint(first, sent()); got != "[job.3] [ev.salt.job.3.done]" {
		t.Error(got)
	}
}

func TestANewMasterDoesNotResetItsSite(t *testing.T) {
	dir := t.TempDir()
	identities := bustest.Open(t, bustest.In(dir)).Sites.Identities
	renamed := subject.Identity{Cluster: "elder", Site: "ams", Since: 10, Named: 40}
	for _, written := range []subject.Identity{
		{Cluster: "elder"}, {Cluster: "elder", Site: "zrh", Since: 10, Named: 10}, renamed,
		{Cluster: "added"}, {Cluster: "added", Site: "other", Since: 50, Named: 50},
	} {
		must(0, identities.Put(t.Context(), "", written))
	}
	if got, _ := identities.Get(""); !got.Same(renamed) {
		t.Errorf("the site is %+v, so the records that wait for the level above would stay behind", got)
	}
}

func linkedAt(since store.Tick) func(subject.FeedQuery) (Floor, error) {
	return func(subject.FeedQuery) (Floor, error) { return Floor{Since: since}, nil }
}
