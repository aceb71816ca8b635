package bus

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/natron-salt/natron/internal/protocol/keyring"
	"github.com/natron-salt/natron/internal/protocol/wire"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func testOptions(dir string) Options {
	return Options{Name: "test", Dir: dir, Log: hclog.NewNullLogger(), Secrets: func() []keyring.Secret { return []keyring.Secret{{}} }}
}

func openTest(t *testing.T, dir string) *Node {
	n := must(Open(t.Context(), testOptions(dir)))
	t.Cleanup(n.Close)
	return n
}

func TestTheStoreIsWholeAfterReopening(t *testing.T) {
	dir := t.TempDir()
	n := openTest(t, dir)
	var writers sync.WaitGroup
	for i := range 3000 {
		writers.Go(func() { must(0, n.Fire(t.Context(), NewEvent(fmt.Sprint("n/", i), map[string]int{"i": i}))) })
	}
	writers.Wait()
	large := make([]byte, 3<<20)
	must(rand.Read(large))
	must(0, n.Fire(t.Context(), NewEvent("large", map[string]any{"bytes": large})))
	notes := OpenTable[string](n, "note")
	must(0, errors.Join(notes.Put(t.Context(), "a.b c", "old"), notes.Put(t.Context(), "a.b c", "new"), notes.Put(t.Context(), "gone", "x"), notes.Forget(t.Context(), "gone")))
	before := n.Clock.Now()
	n.Close()

	n = openTest(t, dir)
	tags, last := map[string]bool{}, Event{}
	for r, err := range n.Events.Scan(t.Context(), "ev.>", 0) {
		last = must(n.Events.Event(t.Context(), must(r, err)))
		tags[last.Tag] = true
	}
	if got := must(wire.Split(last.Data)).Get("bytes").Bytes(); len(tags) != 3001 || !bytes.Equal(got, large) {
		t.Errorf("%d events, and %d bytes in the last", len(tags), len(got))
	}
	notes = OpenTable[string](n, "note")
	note, _ := notes.Get("a.b c")
	if _, there := notes.Get("gone"); note != "new" || there || n.Clock.Now() <= before {
		t.Errorf("the note is %q, and the forgotten one is there: %t", note, there)
	}
}

func TestAStoreOfAnotherFormatIsRefused(t *testing.T) {
	dir := t.TempDir()
	n := openTest(t, dir)
	js := must(jetstream.New(n.store))
	config := must(js.Stream(t.Context(), "STATE")).CachedInfo().Config
	config.Metadata[formatKey] = "99"
	must(js.UpdateStream(t.Context(), config))
	n.Close()
	if _, err := Open(t.Context(), testOptions(dir)); err == nil || !strings.Contains(err.Error(), `format "99"`) {
		t.Fatal(err)
	}
}

func TestPeersWithAnotherFormatOrClockAreNamed(t *testing.T) {
	n := openTest(t, "")
	n.hear(Member{Boot: "a", Name: "newer", Format: Format + 1, Now: time.Now()})
	n.hear(Member{Boot: "b", Name: "outside", Format: Format, Shared: true, Now: time.Now()})
	for range skewBeats {
		n.hear(Member{Boot: "c", Name: "fast", Format: Format, Now: time.Now().Add(time.Hour)})
	}
	refusals, peers := strings.Join(n.Refusals(), "\n"), n.Peers()
	if !strings.Contains(refusals, "the master newer uses format 2") || !strings.Contains(refusals, "outside has bus.store_url") || len(peers) != 1 || peers[0].Skew.Round(time.Minute) != time.Hour {
		t.Fatalf("%s\n%+v", refusals, peers)
	}
}

func TestAClockThatWasSetBackNeverRepeats(t *testing.T) {
	var c Clock
	future := TickOf(time.Now().Add(time.Hour))
	c.observeRecord(RecordID{siteRun("ams", false, "run", bareLane), future})
	if c.Now() >= future {
		t.Error("a site has moved the clock")
	}
	c.observeRecord(RecordID{"own", future})
	if behind := c.resume(); behind < time.Minute || c.Now() < future+Tick(time.Minute.Microseconds()) {
		t.Errorf("behind by %s, now %d", behind, c.Now()-future)
	}
}

func TestEndpoints(t *testing.T) {
	c := must(openTest(t, "").Connect("test"))
	defer c.Close()
	echo, ran := Endpoint[[]byte, []byte]{"echo"}, 0
	must(0, echo.Serve(c, 1, func(_ context.Context, request []byte) ([]byte, error) {
		if ran++; len(request) == 1 {
			panic("on purpose")
		}
		return request, nil
	}))
	large := make([]byte, 3*MaxRecord)
	must(rand.Read(large))
	if !bytes.Equal(must(echo.Call(t.Context(), c, large)), large) {
		t.Error("a large message has changed")
	}
	if _, err := echo.Call(t.Context(), c, []byte{1}); !errors.As(err, new(Failure)) {
		t.Errorf("after a panic: %v", err)
	}
	late, cancel := context.WithDeadline(t.Context(), time.Now().Add(-time.Second))
	defer cancel()
	_, expired := echo.Call(late, c, nil)
	if must(echo.Call(t.Context(), c, nil)); expired == nil || ran != 3 {
		t.Errorf("past its deadline: %v, with %d runs in all", expired, ran)
	}
	if _, err := (Endpoint[None, None]{"absent"}).Call(t.Context(), c, None{}); !errors.Is(err, ErrNoService) {
		t.Error(err)
	}
}

func TestWhatASiteWritesCannotExhaustTheReader(t *testing.T) {
	for _, body := range []string{"\x81\xa1x" + strings.Repeat("\x91", 1<<20), "\x81\xa4Gone\xdd\xff\xff\xff\xff", "\x81\xa4Rows\xdf\x01\x00\x00\x00", ""} {
		if decodeForeign([]byte(body), new(InventoryChange)) == nil {
			t.Errorf("%.20q is accepted", body)
		}
	}
}

// Otherwise a peer would hand the master its own records back after a restart, and it would store them twice.
func TestMarksCoverWhatTheirMasterWroteWhileTheyWaited(t *testing.T) {
	dir := t.TempDir()
	n := openTest(t, dir)
	stale := n.Events.marksRecord(n.Events.copies.snapshot())
	batch := n.Records(NewEvent("own", map[string]int{}))
	for i := range 10 {
		batch = append(batch, Record{ID: RecordID{"peer", TickOf(time.Now()) + Tick(i)}, Subject: "job.x"})
	}
	must(0, n.Events.Append(t.Context(), append(batch, stale)...))
	own := must(n.Events.Read(t.Context(), "ev.own", 0))[0].ID
	n.Close()
	if held := openTest(t, dir).Events.copies.snapshot().Newest[own.Boot]; held < own.Tick {
		t.Fatalf("the marks end at %d, before %d", held, own.Tick)
	}
}
