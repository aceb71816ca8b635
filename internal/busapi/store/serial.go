package store

import (
	"fmt"
	"time"
)

// Serial numbers a publication. A minion drops one whose number is not above the last that it saw under the same
// fleet key. So numbers rise within an era, and the fleet key changes with the era.
//
// A master that cannot prove how far its era has got begins a new one. Masters that meet go on in the oldest.
type Serial struct {
	// Era is the tick at which it began, in hexadecimal, and the boot that began it. So the oldest sorts first.
	Era string `msgpack:"era" json:"era"`
	// N counts microseconds.
	N Tick `msgpack:"n" json:"n"`
}

// SkewLimit is the difference between two clocks that is warned of.
const SkewLimit = 5 * time.Second

type serials struct {
	last      Serial
	ahead     time.Duration // of the uptime
	wallAhead time.Duration // the same for the wall clock, at the last look
	// vouched is the uptime until which another master's word for the era holds.
	vouched time.Duration
}

func wallAhead(wall time.Time, uptime time.Duration) time.Duration {
	return time.Duration(wall.UnixNano()) - uptime
}

func (s *serials) enter(at Serial, uptime time.Duration) {
	s.last = at
	s.ahead = time.Duration(at.N)*time.Microsecond - uptime
}

func (c *Clock) enter(at Serial, uptime time.Duration) {
	if at.Era != c.serials.last.Era {
		select {
		case c.newEra <- struct{}{}:
		default:
		}
	}
	c.serials.enter(at, uptime)
}

// Serial returns a serial above all earlier ones of its era.
func (c *Clock) Serial() Serial {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.serial()
}

func (c *Clock) serial() Serial {
	s, uptime := &c.serials, c.host.Uptime()
	ahead := wallAhead(c.host.Wall(), uptime)
	// When the wall clock leaps ahead of the uptime, the machine may have been put back to a snapshot of its memory.
	leapt := ahead-s.wallAhead > SkewLimit && uptime > s.vouched
	s.wallAhead = ahead
	if s.last.Era == "" || leapt {
		now := c.now()
		c.enter(Serial{Era: fmt.Sprintf("%016x%s", now, c.boot), N: now}, uptime)
	}
	s.last.N = max(s.last.N+1, Tick((uptime + s.ahead).Microseconds()))
	return s.last
}

// HearSerial takes in the serial of another master's heartbeat.
func (c *Clock) HearSerial(heard Serial) {
	c.mu.Lock()
	defer c.mu.Unlock()
	own, uptime := c.serial(), c.host.Uptime()
	if heard.Era != "" && heard.Era < own.Era || heard.Era == own.Era && heard.N > own.N {
		c.enter(heard, uptime)
	}
	c.serials.vouched = uptime + MemberSilence
}

// HasEra reports whether the clock goes on in an era, and need not begin one.
func (c *Clock) HasEra() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.serials.last.Era != ""
}
