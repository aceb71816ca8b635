package streams

import (
	"fmt"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/natron-salt/natron/internal/busapi/store"
)

func TestALoadGivesWhatReadsGive(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	ctx, dir := t.Context(), t.TempDir()
	embedded, err := server.NewServer(&server.Options{
		DontListen: true, NoSigs: true, JetStream: true, StoreDir: dir, MaxPayload: store.MaxRecord + 64<<10,
	})
	check(err)
	embedded.Start()
	t.Cleanup(embedded.Shutdown)
	embedded.ReadyForConnections(time.Minute)
	conn, err := nats.Connect("", nats.InProcessServer(embedded))
	check(err)
	t.Cleanup(conn.Close)
	disk := Disk{NATS: conn, Dir: dir, Health: store.NewHealth()}
	opened, err := disk.Open(ctx, store.StreamConfig{Name: store.StateStream, Latest: true})
	check(err)
	s := opened.(*Stream)

	// Some records are replaced, some are deletions, two have the largest size, and the last is removed.
	const subjects = store.ReadRecords + 500
	var records []store.Record
	for i := range subjects + 300 {
		r := store.Record{ID: store.RecordID{Boot: "a", N: uint64(i + 1)}, Subject: fmt.Sprint("note.", i%subjects), Tick: 7}
		if i%10 > 0 {
			r.Data = fmt.Append(nil, i)
		}
		if i == 1001 || i == 2001 {
			r.Data = make([]byte, s.MaxRecord())
		}
		records = append(records, r)
	}
	for batch := range slices.Chunk(records, 500) {
		_, err := s.Append(ctx, batch, store.AnyEnd)
		check(err)
	}
	check(s.Purge(ctx, records[len(records)-1].Subject, uint64(len(records)+1)))

	var loaded, read []store.Record
	for r, err := range s.Load(ctx) {
		check(err)
		loaded = append(loaded, r)
	}
	for r, err := range s.Scan(ctx, store.Everything, 0) {
		check(err)
		read = append(read, r)
	}
	if len(loaded) != subjects-1 || !reflect.DeepEqual(loaded, read) {
		t.Errorf("%d records are loaded and %d read, of %d, or they differ", len(loaded), len(read), subjects-1)
	}
	stream, err := s.js.Stream(ctx, s.name)
	check(err)
	if left := stream.CachedInfo().State.Consumers; left > 0 {
		t.Errorf("%d consumers are left", left)
	}
}
