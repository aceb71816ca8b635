package daemon

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// By default Go lets the heap double between collections. That is too often for a small heap, since each
// collection scans every connection's stack, and too much for a large one. So the garbage may grow
// to garbageBytes, or to garbagePercent of what is in use if that is more.
const (
	garbageBytes   = 16 << 20
	garbagePercent = 35
)

// paceCollector sets the collector's pace after each collection, until ctx ends. The operator's GOGC wins.
func paceCollector(ctx context.Context) {
	if ctx.Err() != nil || os.Getenv("GOGC") != "" {
		return
	}
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/stack:bytes"}, {Name: "/gc/scan/globals:bytes"}}
	metrics.Read(samples)
	inUse := uint64(1)
	for _, sample := range samples {
		inUse += sample.Value.Uint64()
	}
	debug.SetGCPercent(max(garbagePercent, int(100*garbageBytes/inUse)))
	runtime.AddCleanup(new([64]byte), paceCollector, ctx)
}
