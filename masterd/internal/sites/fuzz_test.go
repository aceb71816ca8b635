package sites

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
)

// FuzzRecords feeds the same bytes to all that reads what a site, a user or a minion can supply.
func FuzzRecords(f *testing.F) {
	f.Add([]byte(`{"id":"r-01","tag":"salt/job/1/ret/a.b","site":"s","sender":"m","data":{"a":[1,2.5]},"msgpack":"gA==","parts":{"subject":"part.x"}}`))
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
		if _, rest, ok := parseForeign(b); ok && !json.Valid(append([]byte(`{"data":`), append(rest, '}')...)) {
			t.Fatalf("a site's event would be stored as %q", rest)
		}
		text := string(b)
		if name := subject.TagSubject(text); rpc.Untoken(rpc.Token(text)) != text ||
			strings.ContainsAny(name, " \t\r\n*>") || strings.Contains(name+".", "..") {
			t.Fatalf("%q became the token %q and the subject %q", text, rpc.Token(text), name)
		}
	})
}
