package feed

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/klauspost/compress/s2"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
)

// FuzzRecords feeds the same bytes to all that reads what a site, a user or a minion can supply.
func FuzzRecords(f *testing.F) {
	f.Add(subject.Envelope{Tag: "a/b", Packed: s2.Encode(nil, wire.Marshal(map[string]any{"a": 2.5}))}.Record().Data)
	for _, message := range []any{
		subject.Job{JID: "1", Function: wire.Marshal("test.ping")},
		subject.FeedBatch{}, subject.InventoryChange{}, []store.Record{{Subject: "ev.a", Data: []byte("{}")}},
	} {
		body, _ := rpc.Encode(message)
		f.Add(body)
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		for _, into := range []any{
			new(subject.Job), new(subject.Queued), new(subject.Feed), new(subject.FeedBatch),
			new(subject.InventoryChange), new(subject.Order), new(subject.JobRequest), new([]store.Record),
		} {
			_ = rpc.DecodeForeign(b, into)
		}
		_ = subject.TagOf(store.Record{Subject: "ev.a", Data: b})
		if e, sound := openForeign(b); sound && !json.Valid(must(e.JSON(store.RecordID{}))) {
			t.Fatalf("readers would get a site's event as %q", must(e.JSON(store.RecordID{})))
		}
		text := string(b)
		if name := subject.TagSubject(text); rpc.Untoken(rpc.Token(text)) != text ||
			strings.ContainsAny(name, " \t\r\n*>") || strings.Contains(name+".", "..") {
			t.Fatalf("%q became the token %q and the subject %q", text, rpc.Token(text), name)
		}
	})
}
