package bus

import (
	"strings"

	"github.com/natron-salt/natron/internal/protocol/wire"
)

// What salt-master ran before the switch is stored under subjects of its own. It
// is history alone: no reactor, sink, reader or level above sees it as news.
const pastPrefix = "past."

// SaltMaster is the origin of such a job.
const SaltMaster BootID = "salt-master"

// PastJobSubject is JobSubject for such a job.
func PastJobSubject(jid JID) string { return pastPrefix + JobSubject(jid) }

// IsPastJob reports whether a record is such a job.
func IsPastJob(r Record) bool { return strings.HasPrefix(r.Subject, pastPrefix+"job.") }

// AllReturnsOf is the filter for a job's returns, from before the switch and after.
func AllReturnsOf(jid JID) string { return "*" + strings.TrimPrefix(ReturnsOf(jid), "ev") }

// PastReturnRecords is ReturnRecords for such a job.
func (n *Node) PastReturnRecords(jid JID, minion MinionID, load wire.Fields) []Record {
	records := n.ReturnRecords(jid, minion, Event{Tag: "salt/job/" + jid + "/ret/" + minion, Sender: minion}, load)
	last := &records[len(records)-1]
	last.Subject, last.live = pastPrefix+strings.TrimPrefix(last.Subject, "ev."), ""
	return records
}
