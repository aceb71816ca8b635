package bus

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"

	"github.com/natron-salt/natron/internal/protocol/wire"
)

// FuzzRecords feeds the same bytes to all that reads what a site, a guest or a minion can supply.
func FuzzRecords(f *testing.F) {
	f.Add([]byte(`{"id":"r-01","tag":"salt/job/1/ret/a.b","site":"s","sender":"m","data":{"a":[1,2.5]},"msgpack":"gA==","parts":{"subject":"part.x"}}`))
	for _, message := range []any{
		Job{JID: "1", Function: wire.Marshal("test.ping")}, frame{ID: 1, Name: "n", Body: []byte{1}},
		FeedBatch{}, InventoryChange{}, []Record{{Subject: "ev.a", Data: []byte("{}")}},
	} {
		body, _ := encode(message)
		f.Add(body)
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		for _, into := range []any{new(Job), new(Queued), new(frame), new(Feed), new(FeedBatch), new(InventoryChange), new(Order), new(JobRequest), new([]Record)} {
			_ = decodeForeign(b, into)
		}
		_, _ = readFrame(bytes.NewReader(b), int64(len(b)))
		_ = Record{Subject: "ev.a", Data: b}.Tag()
		if _, rest, ok := parseForeign(b); ok && !json.Valid(append([]byte(`{"data":`), rest...)) {
			t.Fatalf("a site's event would be stored as %q", rest)
		}
		text := string(b)
		if subject := TagSubject(text); untoken(token(text)) != text || strings.ContainsAny(subject, " \t\r\n*>") || strings.Contains(subject+".", "..") {
			t.Fatalf("%q became the token %q and the subject %q", text, token(text), subject)
		}
	})
}
