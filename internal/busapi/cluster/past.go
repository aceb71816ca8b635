package cluster

import (
	"strings"

	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
)

// PastReturnRecords is ReturnRecords for such a job.
func (ev *Events) PastReturnRecords(jid subject.JID, minion subject.MinionID, load wire.Fields) []store.Record {
	records := ev.ReturnRecords(jid, minion, subject.Event{Tag: "salt/job/" + jid + "/ret/" + minion, Sender: minion},
		load)
	last := &records[len(records)-1]
	last.Subject = subject.PastPrefix + strings.TrimPrefix(last.Subject, "ev.")
	last.News = false
	return records
}
