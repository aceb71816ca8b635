package store

import (
	"fmt"
	"math"
	"time"
)

// Serial numbers a publication. A minion drops one whose number is not above the last that it saw under the same
// fleet key. So numbers rise within an era, and the fleet key changes with the era.
//
// A master that cannot prove how far its era has got begins a new one. Masters that meet go on in the one that sorts
// first: the oldest, in its latest renewal.
type Serial struct {
	// Era is the tick at which it began and a count down of its renewals, in hexadecimal, and then a unique text.
	Era string `msgpack:"era" json:"era"`
	// N counts microseconds.
	N Tick `msgpack:"n" json:"n"`
}

type serials struct {
	last  Serial
	ahead time.Duration // of the uptime
}

func (s *serials) enter(at Serial, uptime time.Duration) {
	s.last = at
	s.ahead = time.Duration(at.N)*time.Microsecond - uptime
}

func (c *Clock) enter(at Serial) {
	if at.Era != c.serials.last.Era {
		select {
		case c.newEra <- struct{}{}:
		default:
		}
	}
	c.serials.enter(at, c.host.Uptime())
}

func (c *Clock) era(began Tick, renewals uint32) string {
	return fmt.Sprintf("%016x %08x %s%x", began, renewals, c.boot, c.leapt)
}

// renewEra has all masters leave the era, since this one may have gone back in it.
func (c *Clock) renewEra() {
	var began Tick
	var renewals uint32
	if _, err := fmt.Sscanf(c.serials.last.Era, "%x %x", &began, &renewals); err == nil {
		c.enter(Serial{Era: c.era(began, renewals-1), N: c.next()})
	}
}

func (c *Clock) next() Tick {
	return max(c.serials.last.N+1, Tick((c.host.Uptime() + c.serials.ahead).Microseconds()))
}

// Serial returns a serial above all earlier ones of its era.
func (c *Clock) Serial() Serial {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.serial()
}

func (c *Clock) serial() Serial {
	c.watchWall()
	if c.serials.last.Era == "" {
		now := c.now()
		c.enter(Serial{Era: c.era(now, math.MaxUint32), N: now})
	}
	c.serials.last.N = c.next()
	return c.serials.last
}

// HearSerial takes in the serial of another master's heartbeat.
func (c *Clock) HearSerial(heard Serial) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if own := c.serial(); heard.Era != "" && heard.Era < own.Era || heard.Era == own.Era && heard.N > own.N {
		c.enter(heard)
	}
}

// HasEra reports whether the clock goes on in an era, and need not begin one.
func (c *Clock) HasEra() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.serials.last.Era != ""
}
