package bus_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/natron-salt/natron/bus"
	"github.com/natron-salt/natron/bus/internal/streamfiles"
	"github.com/natron-salt/natron/internal/busapi/bustest"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

// filled returns the folder of a closed store with the events e/0 to e/99, and the notes n0 to n9, of which n3 has
// changed.
func filled(t *testing.T) string {
	dir := t.TempDir()
	n := bustest.Open(t, bustest.In(dir))
	var events []subject.Event
	for i := range 100 {
		events = append(events,
			subject.NewEvent(fmt.Sprint("e/", i), map[string]string{"text": fmt.Sprintf("<event %d>", i)}))
	}
	must(0, n.Events.Fire(t.Context(), events...))
	notes := store.OpenTable[string](n.State, "note")
	for i := range 10 {
		must(0, notes.Put(t.Context(), fmt.Sprint("n", i), fmt.Sprintf("<note %d>", i)))
	}
	must(0, errors.Join(notes.Put(t.Context(), "n3", "<newer>"),
		n.Tokens.Put(t.Context(), "t", subject.Token{User: "fred"})))
	n.Close()
	return dir
}

func tagsOf(t *testing.T, n *bustest.Bus) (tags []string) {
	for n.Health.Salvaging() {
		time.Sleep(time.Millisecond)
	}
	for r, err := range n.Events.Log.Scan(t.Context(), "ev.e.>", 0) {
		tags = append(tags, subject.TagOf(must(r, err)))
	}
	return tags
}

func edit(dir, stream, file string, change func([]byte) []byte) {
	path := filepath.Join(dir, "jetstream/$G/streams", stream, file)
	if text := change(must(os.ReadFile(path))); text == nil {
		must(0, os.Remove(path))
	} else {
		must(0, os.WriteFile(path, text, 0o600))
	}
}

func flip(at string, offset int) func([]byte) []byte {
	return func(b []byte) []byte { b[bytes.Index(b, []byte(at))+offset] ^= 0x40; return b }
}

func TestDamagedEventsAreSetAsideAndSalvaged(t *testing.T) {
	for name, c := range map[string]struct {
		file              string
		change            func([]byte) []byte
		quarantines, kept int
	}{
		"a bit of data":     {"msgs/1.blk", flip("<event 50>", 1), 1, 99},
		"a bit of a length": {"msgs/1.blk", flip("ev.e.50", -20), 1, 99},
		"the first record":  {"msgs/1.blk", flip("ev.e.0", -22), 1, 99},
		"a stretch of zeros": {"msgs/1.blk", func(b []byte) []byte {
			clear(b[bytes.Index(b, []byte("<event 20>")) : bytes.Index(b, []byte("<event 29>"))+5])
			return b
		}, 1, 90},
		"cut short": {
			"msgs/1.blk", func(b []byte) []byte { return b[:bytes.Index(b, []byte("<event 70>"))] }, 1, 70,
		},
		"a missing block": {"msgs/1.blk", func([]byte) []byte { return nil }, 1, 0},
		"the settings":    {"meta.inf", flip("LOG", 0), 1, 100},
		"no settings":     {"meta.sum", func([]byte) []byte { return nil }, 1, 100},
		"the index":       {"msgs/index.db", flip("ev.e.", 0), 0, 100},
		"half a write":    {"msgs/1.blk", func(b []byte) []byte { return append(b, b[:40]...) }, 0, 100},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := filled(t)
			edit(dir, store.LogStream, c.file, c.change)
			for range 2 { // the second start finds nothing new
				n := bustest.Open(t, bustest.In(dir))
				if tags := tagsOf(t, n); len(tags) != c.kept || len(n.Health.Quarantines()) != c.quarantines {
					t.Fatalf("%d events and %v, want %d and %d set aside", len(tags), n.Health.Quarantines(), c.kept,
						c.quarantines)
				}
				n.Close()
			}
		})
	}
}

func TestSalvageKeepsTheNewestValuesAndNoToken(t *testing.T) {
	t.Parallel()
	dir := filled(t)
	edit(dir, store.StateStream, "msgs/1.blk", flip("<note 5>", 1))
	n := bustest.Open(t, bustest.In(dir))
	var notes []string
	for name := range store.OpenTable[string](n.State, "note").All() {
		notes = append(notes, name)
	}
	slices.Sort(notes)
	if changed, _ := store.OpenTable[string](n.State, "note").Get("n3"); changed != "<newer>" {
		t.Errorf("n3 is %q", changed)
	}
	if _, token := n.Tokens.Get("t"); token || strings.Join(notes, " ") != "n0 n1 n2 n3 n4 n6 n7 n8 n9" ||
		len(tagsOf(t, n)) != 100 {
		t.Errorf("notes %v, token %v, %d events", notes, token, len(tagsOf(t, n)))
	}
}

// What JetStream does to its files by itself must never pass for damage.
func TestExpiryAndRemovalAreNoDamage(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	small := func(o *bus.Options) { o.Dir, o.MaxAge, o.MaxBytes = dir, 300*time.Millisecond, 1<<20 }
	n := bustest.Open(t, small)
	check := func() {
		t.Helper()
		for _, l := range n.Store.Logs() {
			// JetStream may be removing a file just now.
			bustest.Await(t, "a check that finds nothing in "+l.Name(), func() bool {
				name := strings.Replace(l.Name(), store.EventsName, store.LogStream, 1)
				files := streamfiles.Open(filepath.Join(dir, "jetstream/$G/streams", name), name)
				_, err := files.Check(t.Context(), streamfiles.Check{End: l.End(), Dense: l == n.Store.Events})
				return err == nil
			})
		}
	}
	notes := store.OpenTable[[]byte](n.State, "note")
	for i := range 60 {
		must(0, errors.Join(notes.Put(t.Context(), fmt.Sprint(i%3), make([]byte, 200<<10)),
			n.Events.Log.Append(t.Context(), store.Record{Subject: "x", Data: make([]byte, 100<<10)})))
	}
	check()
	must(0, errors.Join(notes.Forget(t.Context(), "2"), notes.Forget(t.Context(), "1"), notes.Forget(t.Context(), "0")))
	for n.Events.Log.Start() <= n.Events.Log.End() {
		time.Sleep(10 * time.Millisecond)
	}
	check()
	n.Close()
	n = bustest.Open(t, small)
	if check(); len(n.Health.Quarantines()) > 0 {
		t.Error(n.Health.Quarantines())
	}
}

func TestABatchThatWasCutShortIsNotCopiedAgain(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	n := bustest.Open(t, bustest.In(dir))
	var batch []store.Record
	for i := range 100 {
		batch = append(batch, store.Record{
			ID: store.RecordID{Boot: rpc.BootID(fmt.Sprint("run", i/10)), N: uint64(i%10 + 1)}, Subject: "copy",
			Data: fmt.Append(nil, "<copy ", i, ">"),
		})
	}
	must(0, n.Events.Log.Import(t.Context(), batch))
	n.Close()
	edit(dir, store.LogStream, "msgs/index.db", func([]byte) []byte { return nil }) // as after a kill
	edit(dir, store.LogStream, "msgs/1.blk", func(b []byte) []byte { return b[:bytes.Index(b, []byte("<copy 70>"))] })

	n = bustest.Open(t, bustest.In(dir))
	must(0, n.Events.Log.Import(t.Context(), batch))
	if held := must(n.Events.Log.Read(t.Context(), "copy", 0)); len(held) != len(batch) {
		t.Errorf("%d records, want %d", len(held), len(batch))
	}
}

func TestALoneMasterGivesUpQueuedJobsWhoseDeliveriesMayBeLost(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	n := bustest.Open(t, bustest.In(dir))
	queued := subject.Queued{Offer: subject.Offer{JID: "1"}, For: time.Hour}
	must(0, n.Events.Log.Append(t.Context(), store.NewRecord(subject.QueuedSubject("1"), queued),
		store.NewRecord(subject.DeliveredSubject("1"), []subject.MinionID{"<web>"})))
	must(0, n.Events.Fire(t.Context(), subject.NewEvent("e/later", map[string]int{})))
	n.Close()
	edit(dir, store.LogStream, "msgs/1.blk", flip("<web>", 1))
	n = bustest.Open(t, bustest.In(dir))
	tags := tagsOf(t, n)
	if _, found, err := n.Events.Log.Last(t.Context(), subject.QueuedSubject("1")); found || err != nil ||
		len(tags) != 1 {
		t.Errorf("still queued: %v, error %v, events %v", found, err, tags)
	}
}
