package agent

import (
	"time"

	"github.com/natron-salt/natron/internal/masterconn"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

// enterJob records that a job from a master starts, and returns what records its end.
// A full disk stops no job, since a job may be what frees it.
func (a *Agent) enterJob(jid string, from masterconn.Address, load *value.Dict) (end func()) {
	if urgent(load) {
		return func() {}
	}
	started := entry{JID: jid, Master: from, Fun: []string{load.Text("fun")}}
	if funs, several := value.Items(load.Get("fun")); several {
		started.Fun = nil
		for _, fun := range funs {
			started.Fun = append(started.Fun, value.Str(fun))
		}
	}
	a.note(started)
	return func() { a.note(entry{JID: jid, Ended: true}) }
}

func (a *Agent) note(e entry) {
	if err := a.journal.write(e); err != nil {
		a.Log.Warn("a job is not recorded on disk, so a restart would forget it: "+err.Error(), "jid", e.JID)
	}
}

// reportCutOff gives each job that the last run left unfinished an error as its return.
func (a *Agent) reportCutOff() {
	for _, e := range a.journal.unended() {
		if !a.spool.holds(e.JID) {
			a.Log.Warn("a job was cut off when the minion last stopped", "jid", e.JID)
			if err := a.spool.store(a.spool.newName(e.JID), e.Master, cutOffReturn(e)); err != nil {
				a.Log.Warn("the error of a job that was cut off cannot be stored: "+err.Error(), "jid", e.JID)
				continue
			}
		}
		a.note(entry{JID: e.JID, Ended: true})
	}
}

func cutOffReturn(e entry) *value.Dict {
	var fun any = value.StringList(e.Fun)
	if len(e.Fun) == 1 {
		fun = e.Fun[0]
	}
	return value.NewDict("jid", e.JID, "fun", fun, "fun_args", value.NewList(), "return", wire.CutOff, "retcode", 1,
		"success", false, "out", "nested", "_stamp", wire.Stamp(time.Now()))
}
