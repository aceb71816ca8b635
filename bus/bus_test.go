package bus_test

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/natron-salt/natron/bus"
	"github.com/natron-salt/natron/bus/internal/streams"
	"github.com/natron-salt/natron/internal/busapi/bustest"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/sys/unixsock"
)

func must[T any](v T, err error) T { return bustest.Must(v, err) }

func TestTheStoreIsWholeAfterReopening(t *testing.T) {
	dir := t.TempDir()
	n := bustest.Open(t, bustest.In(dir))
	var writers sync.WaitGroup
	for i := range 3000 {
		writers.Go(func() {
			must(0, n.Events.Fire(t.Context(), subject.NewEvent(fmt.Sprint("n/", i), map[string]int{"i": i})))
		})
	}
	writers.Wait()
	large := make([]byte, 3<<20)
	must(rand.Read(large))
	must(0, n.Events.Fire(t.Context(), subject.NewEvent("large", map[string]any{"bytes": large})))
	notes := store.OpenTable[string](n.State, "note")
	must(0, errors.Join(notes.Put(t.Context(), "a.b c", "old"), notes.Put(t.Context(), "a.b c", "new"),
		notes.Put(t.Context(), "gone", "x"), notes.Forget(t.Context(), "gone")))
	before := n.Clock.Now()
	n.Close()

	n = bustest.Open(t, bustest.In(dir))
	tags, last := map[string]bool{}, subject.Event{}
	for r, err := range n.Events.Log.Scan(t.Context(), "ev.>", 0) {
		last = must(n.Events.Decode(t.Context(), n.Events.Log, must(r, err)))
		tags[last.Tag] = true
	}
	if got := must(wire.Split(last.Data)).Get("bytes").Bytes(); len(tags) != 3001 || !bytes.Equal(got, large) {
		t.Errorf("%d events, and %d bytes in the last", len(tags), len(got))
	}
	notes = store.OpenTable[string](n.State, "note")
	note, _ := notes.Get("a.b c")
	if _, there := notes.Get("gone"); note != "new" || there || n.Clock.Now() <= before {
		t.Errorf("the note is %q, and the forgotten one is there: %t", note, there)
	}
}

// Otherwise a peer would hand the master its own records back after a restart, and it would store them twice.
func TestThePositionHoldsWithAnyIndex(t *testing.T) {
	dir := t.TempDir()
	index, older := filepath.Join(dir, "index"), []byte(nil)
	for name, content := range map[string]func() []byte{
		"none": func() []byte { return nil }, "damaged": func() []byte { return []byte("something else") },
		"older": func() []byte { return older },
	} {
		older, _ = os.ReadFile(index)
		n := bustest.Open(t, bustest.In(dir))
		must(0, n.Events.Fire(t.Context(), subject.NewEvent("own", map[string]int{})))
		must(0, n.Events.Log.Import(t.Context(), []store.Record{{ID: store.RecordID{Boot: rpc.BootID(name), N: 7}, Subject: "job.x"}}))
		want := n.Events.Log.Position()
		n.Close()
		must(0, os.WriteFile(index, content(), 0o600))
		n = bustest.Open(t, bustest.In(dir))
		if got := n.Events.Log.Position(); !reflect.DeepEqual(got, want) {
			t.Errorf("%s: the position is %v, want %v", name, got, want)
		}
		n.Close()
	}
}

func TestAStoreOfAnotherFormatIsRefused(t *testing.T) {
	dir := t.TempDir()
	n := bustest.Open(t, bustest.In(dir))
	sockets := t.TempDir()
	must(0, n.Listen(sockets))
	nc := must(nats.Connect("", nats.SkipHostLookup(),
		nats.SetCustomDialer(unixDialer(filepath.Join(sockets, rpc.SocketName)))))
	js := must(jetstream.New(nc))
	config := must(js.Stream(t.Context(), "STATE")).CachedInfo().Config
	config.Metadata[streams.FormatKey] = "99"
	must(js.UpdateStream(t.Context(), config))
	nc.Close()
	n.Close()
	if _, err := bus.Open(t.Context(), bus.Options{Dir: dir, Log: hclog.NewNullLogger()}); err == nil ||
		!strings.Contains(err.Error(), `format "99"`) {
		t.Fatal(err)
	}
}

type unixDialer string

func (d unixDialer) Dial(_, _ string) (net.Conn, error) { return unixsock.Dial(string(d)) }

func TestTwoMinesThatAreTooLargeTogetherHoldNothingUp(t *testing.T) {
	n := bustest.Open(t)
	mine := func(function string) subject.Mine {
		return subject.Mine{}.With(wire.Fields{{Key: function, Value: wire.Marshal(make([]byte, 5<<20))}}, n.Clock.Now())
	}
	must(0, n.Mines.Put(t.Context(), "web", mine("first")))
	copied := n.Mines.Record("web", mine("second"))
	copied.ID, copied.Tick = store.RecordID{Boot: "peer", N: 1}, n.Clock.Now()
	must(0, n.State.Import(t.Context(), []store.Record{copied}))
	if kept, _ := n.Mines.Get("web"); !kept.Fields().Has("second") {
		t.Error("the later one is not kept")
	}
}
