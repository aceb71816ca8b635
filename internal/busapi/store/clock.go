package store

import (
	"sync"
	"time"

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
	// revocable is the part of claimed that the wall clock has added at this start.
	// It is taken back if that steps back.
	revocable time.Duration
	wallAhead time.Duration // of the uptime, at the last look
	// leapt is the wall clock's reading after its last leap ahead, if any.
	leapt Tick
	// Masters that share their streams share the births in them, and so the store's age, to which each may have to
	// leap. Expiry there goes by how long this master has lived, which never leaps.
	shared     bool
	livedAhead time.Duration
	serials    serials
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
	c.watchWall()
	return Age{Measured: c.host.Uptime() + c.ageAhead, Claimed: c.claimed}
}

// AgeOf returns the age of a record of this store.
func (c *Clock) AgeOf(r Record) Age { return c.Age().minus(r.Born).bounded() }

// SkewLimit is the difference between two clocks that is warned of, and the least that counts as a step of one.
const SkewLimit = 5 * time.Second

func wallAhead(wall time.Time, uptime time.Duration) time.Duration {
	return time.Duration(wall.UnixNano()) - uptime
}

// watchWall notices steps of the wall clock. A leap ahead is also how a machine looks that has been put back to a
// snapshot of its memory. It may then have given out its next ids and serials already, so it takes new ones.
func (c *Clock) watchWall() {
	ahead := wallAhead(c.host.Wall(), c.host.Uptime())
	step := ahead - c.wallAhead
	c.wallAhead = ahead
	switch {
	case step > SkewLimit:
		c.leap()
	case step < -SkewLimit:
		revoked := min(-step, c.revocable)
		c.claimed, c.revocable = c.claimed-revoked, c.revocable-revoked
	}
}

func (c *Clock) leap() {
	c.leapt = max(TickOf(c.host.Wall()), c.leapt+1)
	c.renewEra()
}

// rewound is called when others have ids that have never left this master.
func (c *Clock) rewound() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.leap()
}

// lastLeap returns what tells the ids given since the last leap from all earlier ones, or 0.
func (c *Clock) lastLeap() Tick {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.watchWall()
	return c.leapt
}

// lived returns the time by which records expire.
func (c *Clock) lived() time.Duration {
	if c.shared {
		return c.host.Uptime() + c.livedAhead
	}
	return c.Age().Measured
}

// HearAge takes in the store's age from the heartbeat of another master.
func (c *Clock) HearAge(age Age) {
	if c.shared {
		c.observeBirth(age)
	}
}

// observeBirth keeps the store at least as old as it was when it took a record.
func (c *Clock) observeBirth(born Age) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ageAhead = max(c.ageAhead, born.Measured-c.host.Uptime())
	if c.shared {
		c.claimed = max(c.claimed, born.Claimed)
	}
}

// anchor lets a clock go on after a restart. It is stored.
type anchor struct {
	Kernel string        `json:"kernel"`
	Uptime time.Duration `json:"uptime"`
	Wall   time.Time     `json:"wall"`
	Age    Age           `json:"age"`
	Lived  time.Duration `json:"lived"`
	Tick   Tick          `json:"tick"`
	Serial Serial        `json:"serial"`
}

func (c *Clock) anchor() anchor {
	return anchor{
		Kernel: c.host.Kernel(), Age: c.Age(), Lived: c.lived(), Tick: c.Now(), Serial: c.Serial(),
		Uptime: c.host.Uptime(), Wall: c.host.Wall(),
	}
}

// newClock goes on from an anchor, which is zero for a new store.
func newClock(host Host, boot rpc.BootID, from anchor, shared bool) *Clock {
	uptime := host.Uptime()
	c := &Clock{host: host, boot: boot, last: from.Tick, shared: shared, newEra: make(chan struct{}, 1)}
	c.wallAhead = wallAhead(host.Wall(), uptime)
	if from.continues(host) {
		c.serials.enter(from.Serial, from.Uptime)
	}
	c.livedAhead = from.Lived + from.since(host).Measured - uptime
	c.ageAhead = -uptime
	if !shared {
		c.resumeAge(from)
	}
	return c
}

// continues reports whether the host's uptime has gone on since the anchor.
func (a anchor) continues(host Host) bool {
	return a.Kernel != "" && a.Kernel == host.Kernel() && a.Uptime <= host.Uptime()
}

// since returns the time that has passed since the anchor.
func (a anchor) since(host Host) Age {
	switch {
	case a.continues(host):
		return Age{Measured: host.Uptime() - a.Uptime}
	case a.Wall.IsZero():
		return Age{}
	}
	return Age{Claimed: host.Wall().Sub(a.Wall)}.bounded()
}

// resumeAge has the store's age go on from an anchor.
func (c *Clock) resumeAge(from anchor) {
	passed := from.since(c.host)
	c.observeBirth(Age{Measured: from.Age.Measured + passed.Measured})
	if !c.shared {
		c.claimed, c.revocable = from.Age.Claimed+passed.Claimed, passed.Claimed
	}
}

// NewClock returns a clock that has no past.
func NewClock(host Host) *Clock { return newClock(host, rpc.NewBootID(), anchor{}, false) }
