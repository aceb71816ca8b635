// Package gcpace lets a small heap grow further between collections.
//
// Go collects whenever the heap has grown by some percentage. A minion or a small master holds only a few MiB, so work
// that makes much garbage, such as a download or a template, would be collected hundreds of times a second.
package gcpace

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
)

// Pace says how much garbage may gather: Headroom bytes, or Percent of the live heap if that is more.
type Pace struct{ Headroom, Percent uint64 }

var (
	// Job is for a minion while it runs a job. A large heap keeps Go's usual pace.
	Job = Pace{Headroom: 32 << 20, Percent: 100}
	// Master is for a master's whole life. Go's usual pace would double a large estate's memory.
	Master = Pace{Headroom: 16 << 20, Percent: 60}
)

// The pace is a setting of the whole process.
var current struct {
	sync.Mutex
	pace     Pace
	holders  int
	usual    int  // the percentage before the first holder
	watching bool // adjust runs after the next collection
}

// Hold keeps a pace until restore is called. Of several at once, the first counts.
// It does nothing if the operator has set GOGC.
func (p Pace) Hold() (restore func()) {
	if os.Getenv("GOGC") != "" {
		return func() {}
	}
	current.Lock()
	defer current.Unlock()
	current.holders++
	if current.holders == 1 {
		current.pace = p
		current.usual = adjust()
	}
	return func() {
		current.Lock()
		defer current.Unlock()
		current.holders--
		if current.holders == 0 {
			debug.SetGCPercent(current.usual)
		}
	}
}

// adjust sets the pace for the heap as it is, and again after the next collection. It returns the percentage before.
func adjust() int {
	if !current.watching {
		current.watching = true
		runtime.AddCleanup(new(*int), afterCollection, 0)
	}
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	return debug.SetGCPercent(current.pace.percentFor(live[0].Value.Uint64()))
}

func afterCollection(int) {
	current.Lock()
	defer current.Unlock()
	current.watching = false
	if current.holders > 0 {
		adjust()
	}
}

// percentFor counts a heap as at least 4 MiB, as Go does.
func (p Pace) percentFor(live uint64) int {
	return int(max(p.Percent, 100*p.Headroom/max(live, 4<<20)))
}
