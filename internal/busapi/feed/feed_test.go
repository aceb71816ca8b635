package feed

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/klauspost/compress/s2"

	"github.com/natron-salt/natron/bus"
	"github.com/natron-salt/natron/internal/busapi/bustest"
	"github.com/natron-salt/natron/internal/busapi/cluster"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
)

func must[T any](v T, err error) T { return bustest.Must(v, err) }

// open admits everything, as far as its room goes.
type open struct {
	room    int
	jobs    map[subject.JID]*subject.Job
	refuse  string
	largest int // return that it takes
}

func (o *open) Event(_ context.Context, tag, _ string) (Placement, error) {
	jid, _ := subject.ReturnTag(tag)
	return Placement{Site: "ams", Bare: tag != o.refuse, Prefixed: tag != o.refuse && jid == ""}, nil
}
func (o *open) Job(_ context.Context, job subject.Job) (*subject.Job, error) { return &job, nil }
func (o *open) Given(_ context.Context, jid subject.JID) (*subject.Job, error) {
	return o.jobs[jid], nil
}
func (o *open) Afford(jid subject.JID, size int) bool {
	if jid == "" {
		o.room -= size
	}
	return jid != "" && (o.largest == 0 || size <= o.largest) || jid == "" && o.room >= 0
}

type link struct {
	t         *testing.T
	site, top *bustest.Bus
	sender    *Sender
	receiver  *Receiver
	filter    *open
}

func newLink(t *testing.T, change ...func(*bus.Options)) *link {
	l := &link{t: t, site: bustest.Open(t, change...), filter: &open{room: 1 << 30}}
	l.sender = &Sender{
		Deps:   DepsOf(l.site.Events, l.site.State, l.site.Tables),
		NameOf: func(subject.Event) subject.MinionID { return "" },
	}
	must(0, l.site.Identities.Put(t.Context(), "", subject.Identity{Secret: "secret"}))
	l.newTop()
	return l
}

func (l *link) newTop() {
	l.top = bustest.Open(l.t)
	l.receiver = &Receiver{
		Deps: DepsOf(l.top.Events, l.top.State, l.top.Tables), Log: hclog.NewNullLogger(),
	}
}

func (l *link) fire(tags ...string) {
	for _, tag := range tags {
		must(0, l.site.Events.Fire(l.t.Context(), subject.NewEvent(tag, map[string]int{})))
	}
}

func (l *link) read(urgent bool) subject.Feed { return l.readAfter(store.Hint{}, urgent) }

func (l *link) readAfter(hint store.Hint, urgent bool) subject.Feed {
	secrets := []string{"secret"}
	return must(l.sender.Read(l.t.Context(), subject.FeedQuery{
		Above: "top", Query: store.Query{Have: l.receiver.Position("ams", secrets).Have, Hint: hint},
		Link: &subject.FeedLink{Site: "ams", Secrets: secrets, Urgent: urgent},
	}))
}

func (l *link) carry(urgent bool) error {
	for feed := l.read(urgent); ; feed = l.readAfter(feed.Hint, urgent) {
		if err := l.receiver.Take(l.t.Context(), "ams", feed.Batch, l.filter); err != nil || feed.Behind == 0 {
			return err
		}
	}
}

func (l *link) wantAbove(want string) {
	l.t.Helper()
	var subjects []string
	for r, err := range l.top.Events.Log.Scan(l.t.Context(), store.Everything, 0) {
		if !must(r, err).Void() && !strings.HasPrefix(r.Subject, "ev.syndic.") {
			subjects = append(subjects, strings.TrimPrefix(r.Subject, "ev."))
		}
	}
	if got := strings.Join(subjects, " "); got != want {
		l.t.Errorf("the top has %q, want %q", got, want)
	}
}

func (l *link) answer(job *subject.Job) {
	e := subject.Event{Tag: "salt/job/" + job.JID + "/ret/web"}
	must(0, l.site.Events.Log.Append(l.t.Context(), cluster.OfJob(job, l.site.Events.ReturnRecords(job.JID, "web", e, nil))...))
}

func TestAnEventHasOneIDAtEveryLevel(t *testing.T) {
	l := newLink(t)
	l.fire("a")
	must(0, l.carry(false))
	below := must(l.site.Events.Log.Read(t.Context(), "ev.a", 0))[0].ID.Public()
	above := must(l.top.Events.Log.Read(t.Context(), "ev.>", 0))
	if len(above) != 2 || above[1].ID.Public() != below || above[0].ID.Public() == below {
		t.Errorf("%s became %+v", below, above)
	}
	if found, _, _ := l.top.Events.Find(t.Context(), below); found.ID != above[1].ID {
		t.Errorf("found %v", found.ID)
	}
}

func TestWhatIsLeftOutOrRefusedIsNotAskedForAgain(t *testing.T) {
	l := newLink(t)
	l.filter.refuse = "refused"
	l.fire("a", "refused")
	must(0, l.site.Events.Log.Append(t.Context(), store.Record{Subject: "reactions"}))
	must(0, l.carry(false))
	l.wantAbove("a")
	if feed := l.read(false); !feed.Batch.Empty() {
		t.Errorf("the site sends %v again", feed.Last)
	}
}

func TestOnlyWhatCameBeforeTheFirstLinkStaysInTheSite(t *testing.T) {
	l := newLink(t)
	l.fire("private")
	must(0, l.site.Identities.Put(t.Context(), "",
		subject.Identity{Secret: "secret", Since: 5, Before: l.site.Events.Log.Position()}))
	l.fire("carried")
	must(0, l.carry(false))
	l.wantAbove("carried")
}

func TestASiteDoesNotEchoTheJobsFromAbove(t *testing.T) {
	l := newLink(t)
	for _, job := range []*subject.Job{{JID: "1", Above: true}, {JID: "2"}} {
		records := append([]store.Record{store.NewRecord(subject.JobSubject(job.JID), *job)},
			l.site.Events.Records(subject.NewEvent("salt/job/"+job.JID+"/new", map[string]int{}))...)
		must(0, l.site.Events.Log.Append(t.Context(), cluster.OfJob(job, records)...))
		l.answer(job)
	}
	l.fire("salt/job/1/prog/web/0")
	must(0, l.carry(false))
	l.wantAbove("salt.job.1.ret._ job.2 salt.job.2.new salt.job.2.ret._ salt.job.1.prog.web.0")
}

func TestAwaitedReturnsOvertakeASiteThatIsOverItsShare(t *testing.T) {
	l := newLink(t)
	given := &subject.Job{JID: "1", Above: true}
	l.filter.jobs = map[subject.JID]*subject.Job{"1": {JID: "1"}}
	l.fire("first")
	must(0, l.carry(false))
	l.filter.room = 0
	l.fire("noise")
	l.answer(&subject.Job{JID: "2", Above: true}) // which the top never gave it
	l.answer(given)
	if err := l.carry(false); rpc.CodeOf(err) != rpc.OverShare {
		t.Fatal(err)
	}
	must(0, l.carry(true))
	l.wantAbove("first salt.job.1.ret._")
	l.filter.room = 1 << 20
	must(0, l.carry(false))
	l.wantAbove("first salt.job.1.ret._ noise salt.job.2.ret._")
}

func TestABatchDoesNotOvertakeOneThatFailed(t *testing.T) {
	l := newLink(t)
	l.fire("a")
	batch := l.read(false).Batch
	batch.After = store.RecordID{Boot: "lost", N: 1}
	if err := l.receiver.Take(t.Context(), "ams", batch, l.filter); err == nil {
		t.Error("it was taken")
	}
	l.wantAbove("")
}

func TestOnlyWhatNoMasterHasCarriedUpCountsAsMissed(t *testing.T) {
	l := newLink(t, func(o *bus.Options) { o.MaxAge = 500 * time.Millisecond })
	l.fire("carried")
	must(0, l.carry(false))
	query := subject.FedQuery{Secrets: []string{"secret"}, Sums: map[rpc.BootID]uint64{l.sender.Boots()[0]: 0}}
	must(0, l.sender.Note(t.Context(), subject.FedNote{Above: "top", Rows: l.receiver.Receipts(query)}))
	l.fire("expired")
	bustest.Await(t, "the expiry", func() bool { return l.site.Events.Log.Start() > 2 })
	l.newTop() // which has had the first, and lost it
	feed := l.read(false)
	must(0, l.sender.Note(t.Context(), feed.Note))
	if again := l.read(false); feed.Batch.Missed != 1 || again.Batch.Missed != 0 {
		t.Errorf("%d records count as missed, and then %d", feed.Batch.Missed, again.Batch.Missed)
	}
}

func TestASiteCannotGiveItsRecordsAnyID(t *testing.T) {
	l := newLink(t)
	for _, r := range []store.Record{
		{ID: store.RecordID{N: 1}}, {ID: store.RecordID{Boot: "a"}}, {ID: store.RecordID{Boot: "a-b", N: 1}},
		{ID: store.RecordID{Boot: "a\r\nb", N: 1}}, {ID: store.RecordID{Boot: "a", N: 1 << 62}},
		{ID: store.RecordID{Boot: "a", N: 2}, Skips: 2}, {ID: store.RecordID{Boot: rpc.BootID(strings.Repeat("a", 601)), N: 1}},
	} {
		batch := subject.FeedBatch{Packed: s2.Encode(nil, must(rpc.Encode([]store.Record{r})))}
		if err := l.receiver.Take(t.Context(), "ams", batch, l.filter); err == nil {
			t.Errorf("%+v was taken", r)
		}
	}
	own := store.Record{ID: store.RecordID{Boot: l.top.Members.Boot, N: 1}, Subject: "ev.a"}
	own.Data = l.site.Events.Records(subject.NewEvent("a", map[string]int{}))[0].Data
	must(0, l.receiver.Take(t.Context(), "ams",
		subject.FeedBatch{Packed: s2.Encode(nil, must(rpc.Encode([]store.Record{own})))}, l.filter))
	if l.wantAbove(""); l.top.Events.Log.Position().Has(own.ID) {
		t.Error("the site has taken an id of the top's")
	}
}

func TestANewMasterDoesNotResetItsSite(t *testing.T) {
	identities := bustest.Open(t).Identities
	renamed := subject.Identity{Cluster: "elder", Secret: "elder", Site: "ams", Since: 10, Named: 40}
	for _, written := range []subject.Identity{
		{Cluster: "elder", Secret: "elder"}, {Cluster: "elder", Secret: "elder", Site: "zrh", Since: 10, Named: 10}, renamed,
		{Cluster: "added", Secret: "added"}, {Cluster: "added", Secret: "added", Site: "other", Since: 50, Named: 50},
	} {
		must(0, identities.Put(t.Context(), "", written))
	}
	renamed.Former = []string{"added"}
	if got, _ := identities.Get(""); !got.Same(renamed) {
		t.Errorf("the site is %+v, so the records that wait for the level above would stay behind", got)
	}
}

func TestALargeReturnComesWholeThoughItsPartsDoNotComeInOrder(t *testing.T) {
	l := newLink(t)
	l.filter.room, l.filter.jobs = 0, map[subject.JID]*subject.Job{"1": {JID: "1"}}
	large := make([]byte, 1<<20+1000)
	must(rand.Read(large))
	records := l.site.Events.ReturnRecords("1", "web", subject.Event{Tag: "salt/job/1/ret/web"},
		wire.Fields{{Key: "return", Value: wire.Marshal(large)}})
	must(0, l.site.Events.Log.Append(t.Context(), cluster.OfJob(&subject.Job{JID: "1", Above: true}, records)...))
	l.filter.largest = subject.StoredPart / 2
	must(0, l.carry(true))
	if stored := must(l.top.Events.Log.Read(t.Context(), subject.ReturnsOf("1"), 0)); len(stored) > 0 {
		t.Fatal("the return has come ahead of its parts")
	}
	l.filter.room, l.filter.largest = 1<<30, 0
	must(0, l.carry(false))
	stored := must(l.top.Events.Log.Read(t.Context(), subject.ReturnsOf("1"), 0))[0]
	if e := must(l.top.Events.Decode(t.Context(), l.top.Events.Log, stored)); !bytes.Contains(e.Data, large) {
		t.Error("the return is not whole")
	}
}

func TestASiteIsChargedForWhatItsRecordsUnpackTo(t *testing.T) {
	l := newLink(t)
	l.filter.room = 32 << 20
	must(0, l.site.Events.Fire(t.Context(), subject.NewEvent("a", map[string]any{"zeros": make([]byte, 64<<20)})))
	if err := l.carry(false); rpc.CodeOf(err) != rpc.OverShare {
		t.Error(err)
	}
	empty := s2.Encode(nil, must(rpc.Encode(make([]struct{}, maxRecords+1))))
	if err := l.receiver.Take(t.Context(), "ams", subject.FeedBatch{Packed: empty}, l.filter); err == nil {
		t.Error("a batch of too many records was taken")
	}
}

func TestAReceiptCountsOnlyForTheRecordsThatComeWithIt(t *testing.T) {
	l := newLink(t)
	must(0, l.top.Consumers.Put(t.Context(), "top", subject.Consumers{Named: map[string]subject.Standing{"rule": {}}}))
	l.fire("a")
	feed, all := l.read(false), store.Spans{{First: 1, Last: 1000}}
	feed.Batch.Receipts = map[rpc.BootID]subject.Done{feed.Last.Boot: {"rule": all, "unknown": all}, "other": {"rule": all}}
	must(0, l.receiver.Take(t.Context(), "ams", feed.Batch, l.filter))
	if got := fmt.Sprint(slices.Collect(maps.Values(maps.Collect(l.top.Done.All())))); got != "[map[rule:[{1 2}]]]" {
		t.Error(got)
	}
}
