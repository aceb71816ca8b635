package store

import (
	"testing"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
)

func TestAClockThatWasSetBackNeverRepeats(t *testing.T) {
	var c Clock
	future := TickOf(time.Now().Add(time.Hour))
	c.observeRecord(RecordID{SitePrefix + "ams", future})
	if c.Now() >= future {
		t.Error("a site has moved the clock")
	}
	c.observeRecord(RecordID{"own", future})
	if behind := c.resume(); behind < time.Minute || c.Now() < future+Tick(time.Minute.Microseconds()) {
		t.Errorf("behind by %s, now %d", behind, c.Now()-future)
	}
}

func TestAHoleWaitsForEveryMasterInReach(t *testing.T) {
	l := &Log{copies: copyState{behind: map[rpc.BootID]uint64{"emptied": 0, "whole": 7000}}}
	level := func(peers ...rpc.BootID) bool { return l.Level(peers) }
	if level("emptied", "whole") || level("emptied", "unread") || level() || !level("emptied") {
		t.Error("the records behind a hole are taken in at the wrong time")
	}
}

// That master's STATE may say that its records have gone up to the level above already.
func TestTheStateOfAMasterJustMetIsWaitedFor(t *testing.T) {
	for met, want := range map[time.Time]bool{time.Now(): false, time.Now().Add(-metTimeout): true} {
		l := &Log{copies: copyState{unread: map[rpc.BootID]time.Time{"peer": met}}}
		if got := l.AwaitMet(t.Context(), 0, func(rpc.BootID) bool { return true }); got != want {
			t.Errorf("met %s ago: %t", time.Since(met), got)
		}
	}
}
