package store

import (
	"strings"
	"sync/atomic"
	"time"
)

// Tick is a reading of a Clock, in microseconds since 1970.
type Tick int64

// TickOf returns the reading that a right clock has at t.
func TickOf(t time.Time) Tick { return Tick(t.UnixMicro()) }

// Time returns the moment of the reading.
func (t Tick) Time() time.Time { return time.UnixMicro(int64(t)) }

// Clock is a hybrid clock. It follows the wall clock, but never repeats or goes
// back, and stays ahead of every record that this master has seen.
type Clock struct{ last atomic.Int64 }

// Now returns a reading above all earlier ones.
func (c *Clock) Now() Tick {
	for {
		last := c.last.Load()
		if next := max(last+1, time.Now().UnixMicro()); c.last.CompareAndSwap(last, next) {
			return Tick(next)
		}
	}
}

// Observe makes later readings exceed t.
func (c *Clock) Observe(t Tick) {
	for {
		if last := c.last.Load(); int64(t) <= last || c.last.CompareAndSwap(last, int64(t)) {
			return
		}
	}
}

// SitePrefix starts the boot ids of records from a site below.
const SitePrefix = "s"

// observeRecord leaves out the records of sites, which must not be able to move the clock above.
func (c *Clock) observeRecord(id RecordID) {
	if !strings.HasPrefix(string(id.Boot), SitePrefix) {
		c.Observe(id.Tick)
	}
}

// resume is called once the stored records have been observed. If they lie in
// the future, the wall clock was set back. Serials given out after the last
// record are not stored, so the clock then skips well past them.
func (c *Clock) resume() (behind time.Duration) {
	last := Tick(c.last.Load()).Time()
	behind = time.Until(last)
	if behind > 0 {
		c.Observe(TickOf(last.Add(time.Minute)))
	}
	return behind
}
