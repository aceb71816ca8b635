package subject

import (
	"fmt"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

// Audit adds an entry to the audit trail, and answers once it is stored.
var Audit = rpc.NewEndpoint[AuditEntry, rpc.None]("audit.add")

// AuditTag is the start of the tags of the audit trail. The kind follows.
const AuditTag = "natron/audit/"

// AuditKind says what an entry of the audit trail is about.
type AuditKind string

// The kinds of entry.
const (
	AuditJob     AuditKind = "job"
	AuditKey     AuditKind = "key"
	AuditLogin   AuditKind = "login"
	AuditRevoke  AuditKind = "revoke"
	AuditControl AuditKind = "control"
	AuditHook    AuditKind = "hook"
	AuditRefused AuditKind = "refused"
)

// AuditEntry is something that a caller did, or was refused.
type AuditEntry struct {
	Kind   AuditKind
	Caller Caller
	// Unproved says that Caller is only who the client claimed to be.
	Unproved bool
	Details  wire.Raw // a map
}

// NewAuditEntry returns an entry whose details are alternating keys and values.
func NewAuditEntry(kind AuditKind, caller Caller, details ...any) AuditEntry {
	return AuditEntry{Kind: kind, Caller: caller, Details: wire.Marshal(value.NewDict(details...))}
}

// RefusalEntry returns the entry for a refusal. Its texts are cut, since the client chose them.
func RefusalEntry(caller Caller, action, reason string) AuditEntry {
	return NewAuditEntry(AuditRefused, caller, "action", fmt.Sprintf("%.500s", action),
		"reason", fmt.Sprintf("%.500s", reason))
}

// Claimed returns the entry with its caller marked as unproved.
func (e AuditEntry) Claimed() AuditEntry {
	e.Caller.User = fmt.Sprintf("%.256s", e.Caller.User)
	e.Caller.Login = fmt.Sprintf("%.64s", e.Caller.Login)
	e.Unproved = true
	return e
}
