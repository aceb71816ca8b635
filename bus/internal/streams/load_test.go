package streams

import (
	"bytes"
	"fmt"
	"os"
	"reflect"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/natron-salt/natron/bus/internal/streamfiles"
	"github.com/natron-salt/natron/internal/busapi/store"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestTheFilesGiveWhatJetStreamGives(t *testing.T) {
	dir := t.TempDir()
	embedded, err := server.NewServer(&server.Options{
		DontListen: true, NoSigs: true, JetStream: true, StoreDir: dir, SyncAlways: true, MaxPayload: 4 << 20,
	})
	check(t, err)
	embedded.Start()
	defer embedded.WaitForShutdown()
	defer embedded.Shutdown()
	embedded.ReadyForConnections(time.Minute)
	conn, err := nats.Connect("", nats.InProcessServer(embedded))
	check(t, err)
	defer conn.Close()
	disk := Disk{NATS: conn, Dir: dir, Health: store.NewHealth()}
	opened, err := disk.Open(t.Context(), store.StreamConfig{Name: store.StateStream, Latest: true})
	check(t, err)
	s := opened.(*Stream)

	var last uint64
	put := func(subject string, size int) {
		r := store.Record{
			ID: store.RecordID{Boot: "a", N: last + 1}, Subject: subject, Data: bytes.Repeat([]byte{byte(last)}, size),
		}
		last, err = s.Append(t.Context(), []store.Record{r}, store.AnyEnd)
		check(t, err)
	}
	forget := func(subject string) { check(t, s.Purge(t.Context(), subject, last+1)) }
	compare := func(when string, want int) {
		var loaded, read []string
		describe := func(r store.Record) string {
			return fmt.Sprintf("%d %s %s %d %.1x", r.Seq, r.ID, r.Subject, len(r.Data), r.Data)
		}
		for records, err := range s.Load(t.Context()) {
			check(t, err)
			for _, r := range records {
				loaded = append(loaded, describe(r))
			}
		}
		for r, err := range s.Scan(t.Context(), store.Everything, 0) {
			check(t, err)
			read = append(read, describe(r))
		}
		if len(loaded) != want || !reflect.DeepEqual(loaded, read) {
			t.Errorf("%s: the files give %q, and JetStream %q", when, loaded, read)
		}
	}
	compare("when it is empty", 0)
	for _, subject := range []string{"key.a", "key.b", "key.c", "token.t", "key.a", "void"} {
		put(subject, 10)
	}
	put("key.c", 0)
	compare("after replacements", 5)
	forget("token.t")
	compare("after a purge", 4)

	// Each of these fills a block, and the middle one goes with its only record.
	const large = 3 << 20
	put("mine.first", large)
	put("key.b", large)
	put("mine.last", large)
	forget("key.b")
	files := streamfiles.Open(streamfiles.Folder(dir, s.name), s.name)
	blocks, err := files.Blocks()
	check(t, err)
	if kinds, _ := newestByKind(files, blocks); len(kinds["key.>"]) != 3 {
		t.Fatalf("the files no longer show the replaced key.b as its newest: %v", kinds)
	}
	compare("after the purge of a replacement", 5)

	check(t, os.Rename(blocks[0], blocks[0]+".gone"))
	for records, err := range s.Load(t.Context()) {
		if err == nil && len(records) > 0 {
			t.Errorf("without the first block it begins at the record %d", records[0].Seq)
		}
	}
}
