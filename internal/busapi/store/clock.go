package store

import (
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/natron-salt/natron/internal/busapi/rpc"
)

// Host is where a Clock gets its readings.
type Host interface {
	// Wall may be anything, and may jump.
	Wall() time.Time
	// Uptime never jumps, and goes on across the restarts of a process for as long as Kernel stays the same.
	Uptime() time.Duration
	Kernel() string
}

// Tick is a number of microseconds. Where all clocks are right, it counts from 1970.
type Tick int64

// TickOf returns the tick of a moment.
func TickOf(t time.Time) Tick { return Tick(t.UnixMicro()) }

// Time undoes TickOf.
func (t Tick) Time() time.Time { return time.UnixMicro(int64(t)) }

// Age is a sum of durations, each of which one host has taken by itself. No two hosts' clocks are compared.
type Age struct {
	// Measured has surely passed. Only it lets a record expire.
	Measured time.Duration `msgpack:"m,omitempty" json:"measured"`
	// Claimed is the time that hosts were switched off, for which there is only their wall clock's word.
	Claimed time.Duration `msgpack:"c,omitempty" json:"claimed"`
}

// MaxAge bounds each part of an age that comes from elsewhere.
const MaxAge = 20 * 365 * 24 * time.Hour

// Total is the best guess.
func (a Age) Total() time.Duration { return a.Measured + a.Claimed }

func (a Age) minus(b Age) Age {
	return Age{Measured: a.Measured - b.Measured, Claimed: a.Claimed - b.Claimed}
}

func (a Age) bounded() Age {
	return Age{Measured: min(max(a.Measured, 0), MaxAge), Claimed: min(max(a.Claimed, 0), MaxAge)}
}

// Clock gives a store what it needs in the place of the time: an order, ages, and job serials.
// Each is the host's uptime plus an offset that only grows.
type Clock struct {
	host Host
	boot rpc.BootID

	mu        sync.Mutex
	last      Tick
	tickAhead time.Duration
	ageAhead  time.Duration
	claimed   time.Duration
	serials   serials
	// newEra has an element when the era has changed.
	newEra chan struct{}
}

// Wall returns the time for a label.
func (c *Clock) Wall() time.Time { return c.host.Wall() }

// Uptime is for timing things within one process.
func (c *Clock) Uptime() time.Duration { return c.host.Uptime() }

// Now returns a logical time, above all that this master has given or seen. It is compared only with other ticks.
// It follows the wall clock forward, so that of two writes that knew nothing of each other the later tends to win.
func (c *Clock) Now() Tick {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.now()
}

func (c *Clock) now() Tick {
	uptime := c.host.Uptime()
	c.last = max(c.last+1, Tick((uptime + c.tickAhead).Microseconds()), TickOf(c.host.Wall()))
	c.tickAhead = max(c.tickAhead, time.Duration(c.last)*time.Microsecond-uptime)
	return c.last
}

// Observe makes later ticks exceed t.
func (c *Clock) Observe(t Tick) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.last = max(c.last, t)
}

// Age returns the age of the store.
func (c *Clock) Age() Age {
	c.mu.Lock()
	defer c.mu.Unlock()
	return Age{Measured: c.host.Uptime() + c.ageAhead, Claimed: c.claimed}
}

// AgeOf returns the age of a record of this store.
func (c *Clock) AgeOf(r Record) Age { return c.Age().minus(r.Born).bounded() }

// observeBirth keeps the store at least as old as it was when it took a record.
func (c *Clock) observeBirth(born Age) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ageAhead = max(c.ageAhead, born.Measured-c.host.Uptime())
	c.claimed = max(c.claimed, born.Claimed)
}

// anchor lets a clock go on after a restart. It is stored.
type anchor struct {
	Kernel string        `json:"kernel"`
	Uptime time.Duration `json:"uptime"`
	Wall   time.Time     `json:"wall"`
	Age    Age           `json:"age"`
	Tick   Tick          `json:"tick"`
	Serial Serial        `json:"serial"`
}

func (c *Clock) anchor() anchor {
	return anchor{
		Kernel: c.host.Kernel(), Age: c.Age(), Tick: c.Now(), Serial: c.Serial(), Uptime: c.host.Uptime(),
		Wall: c.host.Wall(),
	}
}

// newClock goes on from an anchor, which is zero for a new store.
// Masters that share their streams share the births in them, so none of them may claim time of its own.
func newClock(host Host, boot rpc.BootID, from anchor, shared bool) *Clock {
	uptime := host.Uptime()
	c := &Clock{
		host: host, boot: boot, last: from.Tick, ageAhead: from.Age.Measured - uptime, claimed: from.Age.Claimed,
		newEra: make(chan struct{}, 1),
	}
	switch {
	case from.Kernel != "" && from.Kernel == host.Kernel() && from.Uptime <= uptime:
		c.ageAhead += uptime - from.Uptime
		c.serials.enter(from.Serial, from.Uptime)
		c.serials.wallAhead = wallAhead(from.Wall, from.Uptime)
	case !from.Wall.IsZero() && !shared:
		c.claimed += min(max(host.Wall().Sub(from.Wall), 0), MaxAge)
	}
	return c
}

// System returns the clocks of this machine.
func System() Host {
	var uptime unix.Timespec
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil || unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime) != nil {
		return system{started: time.Now()} // no kernel is the same as this one
	}
	offsets, _ := os.ReadFile("/proc/self/timens_offsets") // only a kernel with time namespaces has them
	kernel := strings.Join(strings.Fields(string(boot)+string(offsets)), " ")
	return system{started: time.Now(), uptime: time.Duration(uptime.Nano()), kernel: kernel}
}

type system struct {
	started time.Time
	uptime  time.Duration // at that moment
	kernel  string
}

func (system) Wall() time.Time         { return time.Now().Round(0) }
func (s system) Uptime() time.Duration { return s.uptime + time.Since(s.started) }
func (s system) Kernel() string        { return s.kernel }

// NewClock returns a clock that has no past.
func NewClock(host Host) *Clock { return newClock(host, rpc.NewBootID(), anchor{}, false) }
