package subject

import (
	"strings"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
)

// What salt-master ran before the switch is stored under subjects of its own. It
// is history alone: no reactor, sink, reader or level above sees it as news.
const PastPrefix = "past."

// SaltMaster is the origin of such a job.
const SaltMaster rpc.BootID = "salt-master"

// PastJobSubject is JobSubject for such a job.
func PastJobSubject(jid JID) string { return PastPrefix + JobSubject(jid) }

// IsPastJob reports whether a record is such a job.
func IsPastJob(r store.Record) bool { return strings.HasPrefix(r.Subject, PastPrefix+"job.") }

// AllReturnsOf is the filter for a job's returns, from before the switch and after.
func AllReturnsOf(jid JID) string { return "*" + strings.TrimPrefix(ReturnsOf(jid), "ev") }
