// Package gcpace lets a small heap grow further between collections while a job runs.
//
// Go collects whenever the heap has doubled. A minion holds only a few MiB, so a job that makes much garbage, such as a
// download or a template, would be collected hundreds of times a second. A large heap keeps Go's usual pace.
package gcpace

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
)

// headroom is how many bytes of garbage a small heap may gather.
const headroom = 32 << 20

// The pace is a setting of the whole process.
var pace struct {
	sync.Mutex
	jobs     int
	usual    int  // the percentage before the first job
	watching bool // adjust runs after the next collection
}

// Relax gives the heap its headroom until restore is called. It does nothing if the operator has set GOGC.
func Relax() (restore func()) {
	if os.Getenv("GOGC") != "" {
		return func() {}
	}
	pace.Lock()
	defer pace.Unlock()
	pace.jobs++
	if pace.jobs == 1 {
		pace.usual = adjust()
	}
	return func() {
		pace.Lock()
		defer pace.Unlock()
		pace.jobs--
		if pace.jobs == 0 {
			debug.SetGCPercent(pace.usual)
		}
	}
}

// adjust sets the pace for the heap as it is, and again after the next collection. It returns the percentage before.
func adjust() int {
	if !pace.watching {
		pace.watching = true
		runtime.AddCleanup(new(*int), afterCollection, 0)
	}
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	return debug.SetGCPercent(percentFor(live[0].Value.Uint64()))
}

func afterCollection(int) {
	pace.Lock()
	defer pace.Unlock()
	pace.watching = false
	if pace.jobs > 0 {
		adjust()
	}
}

// percentFor counts a heap as at least 4 MiB, as Go does.
func percentFor(live uint64) int { return int(max(100, 100*headroom/max(live, 4<<20))) }
