package doctor

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/python/value"
)

// detectSwitch finds out whether Natron has already taken Salt's place, and connects to it if it runs.
// Natron's store alone does not prove that, since it stays after a way back to salt-master.
func (e *exam) detectSwitch() {
	e.live, _ = rpc.Dial(e.cfg.SockDir) // there is none before the switch
	_, noStore := os.Stat(e.cfg.StoreDir())
	_, noMaster := os.Stat(e.masterProcess())
	e.switched = e.live != nil || noStore == nil && noMaster != nil
	if e.switched {
		e.add(Finding{
			Level: Note, Area: areaPillar,
			Problem: "Natron has already taken Salt's place, so no pillar was compiled or compared with Salt's",
			Remedy:  "`salt-run pillar.show_pillar ID` compiles one, and `natron status` checks the running masters",
		})
	}
}

// masterProcess returns the folder in /proc of the process that the pidfile names, or "".
func (e *exam) masterProcess() string {
	text, _ := os.ReadFile(e.cfg.Pidfile) // a master that is stopped has none
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil {
		return ""
	}
	return fmt.Sprintf("/proc/%d", pid)
}

// checkSwitchedMinion goes by the grains and the last pillar that the running master has stored.
func (e *exam) checkSwitchedMinion(ctx context.Context, id string, checks hostChecks) Minion {
	m := Minion{ID: id, Pillar: NotChecked, Native: NativeUnknown}
	if e.live == nil {
		return m
	}
	query := subject.DataQuery{Target: subject.ListTarget([]string{id}), Grains: true, Pillar: true}
	stored, err := subject.DataOf.Call(ctx, e.live, query)
	if err != nil {
		e.add(Finding{Level: Unchecked, Area: areaCache, Problem: "the master gave no grains: " + err.Error()}, id)
	}
	if len(stored) == 0 { // as for a syndic
		return m
	}
	grains, _ := stored[0].Grains.Value().(*value.Dict)
	pillar, _ := stored[0].Pillar.Value().(*value.Dict)
	if grains != nil && pillar != nil {
		for _, settings := range e.minionSettings(id, pillar) {
			e.checkFailover(settings, id)
		}
		checks.natives.check(ctx, &m, grains, pillar)
	}
	return m
}
