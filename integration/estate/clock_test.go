package estate

import (
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/natron-salt/natron/integration/internal/harness"
)

const year = 365 * 24 * time.Hour

// giveClocks gives each master and its syndic a clock of their own.
func (s *storm) giveClocks() {
	programs := harness.WithClocks(s.t)
	for _, at := range s.sites {
		for _, m := range at.masters {
			s.clocks[m] = harness.NewClock(s.t, programs, at.host(m)...)
		}
	}
}

// offset draws from two seconds to ten years, either way. Each order of magnitude is as likely as the next.
func (s *storm) offset() time.Duration {
	size := 2 * math.Pow(5*year.Seconds(), s.random.Float64())
	return time.Duration(size) * pick(s.random.IntN, []time.Duration{time.Second, -time.Second})
}

// jumpClock steps the clock of a running master. Half of the time it stays wrong, through the faults that follow.
func (s *storm) jumpClock(at *site) (string, func()) {
	m, offset := pick(s.random.IntN, at.masters), s.offset()
	s.clocks[m].Set(offset)
	if s.random.IntN(2) == 0 {
		return fmt.Sprintf("%s, off by %s from now on", m.Address, offset), func() {}
	}
	return fmt.Sprintf("%s, off by %s", m.Address, offset), func() { s.clocks[m].Set(0) }
}

// bootWithOtherClock starts a master and its syndic again with a clock that is wrong, or at times right again.
func (s *storm) bootWithOtherClock(at *site) (string, func()) {
	m, offset := pick(s.random.IntN, at.masters), s.offset()
	if s.random.IntN(4) == 0 {
		offset = 0
	}
	end := killAll(at.host(m))
	s.clocks[m].Set(offset)
	return fmt.Sprintf("%s, off by %s from now on", m.Address, offset), end
}

func TestARunningMasterFollowsItsClock(t *testing.T) {
	if !*withClocks {
		t.Skip("it needs a build of its own: add -clocks")
	}
	m := harness.NewMaster(t, harness.Natron(t), "")
	clock := harness.NewClock(t, harness.WithClocks(t), m)
	m.Start()
	for i, offset := range []time.Duration{3 * year, -3 * year} {
		clock.Set(offset)
		tag := fmt.Sprint("step/", i)
		m.Run("salt-run", "event.send", tag).Want(0)
		events, err := stored(t.Context(), m, tag)
		if harness.Check(t, err); len(events) != 1 {
			t.Fatalf("there are %d events", len(events))
		}
		harness.Check(t, harness.Holds(string(events[0].Data), time.Now().Add(offset).UTC().Format("2006-01-")))
	}
}
