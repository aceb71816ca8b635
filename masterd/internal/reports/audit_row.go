package reports

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
)

func (q *query) auditRow(e foundEntry) subject.AuditRow {
	fields := wire.Entries(e.Data)
	row := subject.AuditRow{
		When: subject.InstantOf(e.time.Time()), Kind: e.Kind, User: userOf(fields), Claimed: fields.Has("claimed_user"),
		Login: fields.Text("login"), From: fields.Text("from"), Site: cmp.Or(e.Site, q.Sites.Own()),
		Master: fields.Text("master"), What: describe(e.Kind, fields), JID: fields.Text("jid"), Details: map[string]any{},
	}
	for _, field := range fields.Without("user", "claimed_user", "login", "from", "master", "jid") {
		row.Details[field.Key] = msgpack.RawMessage(field.Value)
	}
	return row
}

// some returns the first few of some words.
func some(words []string) string {
	const shown = 5
	if len(words) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(words[:shown], ", "), len(words)-shown)
	}
	return strings.Join(words, ", ")
}

// describe says an entry in a line.
func describe(kind subject.AuditKind, fields wire.Fields) string {
	switch kind {
	case subject.AuditJob:
		functions := some(texts(fields.Get("fun")))
		minions, _ := fields.Get("minions").Int()
		if form, _, _ := strings.Cut(functions, "."); minions == 0 && (form == "runner" || form == "wheel") {
			return cut(functions)
		}
		return fmt.Sprintf("%s on %s (%d matched)", cut(functions), cut(some(texts(fields.Get("tgt")))), minions)
	case subject.AuditKey:
		ids := map[string]bool{}
		for _, key := range wire.Entries(fields.Get("keys")) {
			ids[key.Key] = true
		}
		return fields.Text("act") + " " + cmp.Or(some(slices.Sorted(maps.Keys(ids))), "many keys")
	case subject.AuditLogin:
		return "got the token " + fields.Text("token_id")
	case subject.AuditRevoke:
		return "revoked tokens of " + fields.Text("owner")
	case subject.AuditHook:
		return "fired " + cut(fields.Text("tag"))
	case subject.AuditControl:
		return fields.Text("action") + " " + fields.Text("jid")
	}
	return fields.Text("action") + ": " + fields.Text("reason")
}
