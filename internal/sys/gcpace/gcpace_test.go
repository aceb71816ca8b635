package gcpace

import (
	"runtime"
	"runtime/metrics"
	"testing"
	"time"
)

func percent() uint64 {
	sample := []metrics.Sample{{Name: "/gc/gogc:percent"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}

func TestOnlyASmallHeapGetsHeadroomAndOnlyDuringJobs(t *testing.T) {
	t.Setenv("GOGC", "")
	usual := percent()
	await := func(want uint64) {
		for deadline := time.Now().Add(time.Minute); percent() != want; runtime.GC() {
			if time.Now().After(deadline) {
				t.Fatalf("the pace is %d%%, want %d%%", percent(), want)
			}
		}
	}
	first, second := Job.Hold(), Job.Hold()
	await(800)
	large := make([]byte, 2*Job.Headroom)
	await(100)
	runtime.KeepAlive(large)
	first()
	await(800)
	second()
	await(usual)
}
