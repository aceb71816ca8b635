package store

import (
	"testing"
	"time"
)

type fakeHost struct {
	wall   time.Time
	uptime time.Duration
	kernel string
}

func (h *fakeHost) Wall() time.Time       { return h.wall }
func (h *fakeHost) Uptime() time.Duration { return h.uptime }
func (h *fakeHost) Kernel() string        { return h.kernel }

func (h *fakeHost) pass(d time.Duration) { h.wall, h.uptime = h.wall.Add(d), h.uptime+d }

func newHost() *fakeHost { return &fakeHost{time.Unix(1.8e9, 0), time.Hour, "first"} }

const year = 365 * 24 * time.Hour

func TestAgesAreMeasuredWhateverTheWallClockDoes(t *testing.T) {
	host := newHost()
	clock := NewClock(host)
	host.wall = host.wall.Add(year)
	host.pass(time.Minute)
	left := clock.anchor()
	host.pass(time.Minute)
	if age := newClock(host, "next", left, false).Age(); age != (Age{Measured: 2 * time.Minute}) {
		t.Errorf("after a restart of the process the age is %+v", age)
	}
	host.kernel = "second"
	if age := newClock(host, "next", left, false).Age(); age != (Age{Measured: time.Minute, Claimed: time.Minute}) {
		t.Errorf("after a restart of the host the age is %+v", age)
	}
}

func TestTicksKeepTheirPaceAfterTheWallClockHasGoneBack(t *testing.T) {
	host := newHost()
	clock := NewClock(host)
	before := clock.Now()
	host.wall = host.wall.Add(-year)
	host.pass(time.Second)
	if passed := clock.Now() - before; passed != 1e6 {
		t.Errorf("%d ticks in a second", passed)
	}
}

func TestAnEraLastsWhileItsSerialsSurelyRise(t *testing.T) {
	host := newHost()
	clock := NewClock(host)
	left := clock.anchor()
	host.wall = host.wall.Add(-year)
	host.pass(time.Second)
	last := clock.Serial()
	host.pass(time.Second)
	if next := newClock(host, "next", left, false).Serial(); next.Era != last.Era || next.N <= last.N {
		t.Errorf("after a restart from an older file, %+v follows %+v", next, last)
	}
	host.wall = host.wall.Add(time.Minute) // as when a snapshot of its memory goes on
	if next := clock.Serial(); next.Era == last.Era {
		t.Error("the era outlives a leap of the wall clock")
	}
	host.kernel = "second"
	rebooted := newClock(host, "next", left, false)
	if rebooted.Serial().Era == last.Era {
		t.Error("the era outlives the host's restart")
	}
	if rebooted.HearSerial(last); rebooted.Serial() != (Serial{Era: last.Era, N: last.N + 1}) {
		t.Error("it has not joined the older era")
	}
}

func TestAClaimIsTakenBackWhenTheWallClockIsPutRight(t *testing.T) {
	host := newHost()
	left := NewClock(host).anchor()
	host.kernel, host.wall = "second", host.wall.Add(year+time.Minute)
	clock := newClock(host, "next", left, false)
	host.wall = host.wall.Add(-year)
	if age := clock.Age(); age != (Age{Claimed: time.Minute}) {
		t.Errorf("the age is %+v", age)
	}
}

// As when the whole cluster has been put back to a snapshot of its memory.
func TestAllMastersLeaveAnEraInWhichOneHasLeapt(t *testing.T) {
	hosts := []*fakeHost{newHost(), newHost()}
	a, b := NewClock(hosts[0]), NewClock(hosts[1])
	a.HearSerial(b.Serial())
	b.HearSerial(a.Serial())
	old := b.Serial()
	hosts[0].wall = hosts[0].wall.Add(time.Hour)
	a.HearSerial(old)
	b.HearSerial(a.Serial())
	if era := b.Serial().Era; era == old.Era || era != a.Serial().Era || a.lastLeap() == 0 {
		t.Errorf("after %s they are in %s and %s", old.Era, a.Serial().Era, era)
	}
}
