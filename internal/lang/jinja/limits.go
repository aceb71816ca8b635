package jinja

import (
	"context"
	"math"
	"runtime"
	"runtime/metrics"
	"time"

	"github.com/natron-salt/natron/internal/python/value"
)

// The prices under MaxWork.
const (
	itemCost = 16
	stepCost = 64
)

// spend counts work, and looks at the clock now and then.
func (r *run) spend(units int) {
	if r.work += units; r.work >= r.nextCheck {
		r.checkLimits(units)
	}
}

// step counts a turn of a loop, or a call.
func (r *run) step() {
	r.steps++
	r.spend(stepCost)
}

// largeWork is the work between two looks at the heap.
const largeWork = MaxWork / 16

// forgiveGarbage takes what has been dropped since out of the work, so that a template may copy a value many times.
// It reports whether that leaves room. The heap is that of the whole process, so it may also count what others hold.
func (r *run) forgiveGarbage(coming int) bool {
	kept := func() int {
		return largeWork + coming + max(0, heapBytes("/memory/classes/heap/objects:bytes")-r.leastHeap)
	}
	if kept() > MaxWork/2 {
		runtime.GC()
	}
	left := kept()
	r.forgiven += int64(r.work - left)
	r.work, r.heapSeenAt = left, left
	return r.work <= MaxWork/2
}

func heapBytes(metric string) int {
	sample := []metrics.Sample{{Name: metric}}
	metrics.Read(sample)
	return int(min(sample[0].Value.Uint64(), math.MaxInt/2))
}

// checkLimits is told the last units spent, whose memory may be yet to come.
func (r *run) checkLimits(units int) {
	if r.work > r.heapSeenAt+largeWork {
		live := heapBytes("/gc/heap/live:bytes")
		if r.heapSeenAt == 0 || live < r.leastHeap {
			r.leastHeap = live
		}
		r.heapSeenAt = r.work
	}
	switch {
	case r.steps > MaxSteps:
		fail("the template does too much work: it passed the limit of %d million loop turns and calls", MaxSteps/1_000_000)
	case r.forgiven+int64(r.work) > MaxCopying:
		fail("the template does too much work: it passed the limit of %d GiB of text and lists copied", MaxCopying>>30)
	case r.work > MaxWork && !r.forgiveGarbage(units):
		fail("the template does too much work: it passed the limit of %d MiB of text and lists made", MaxWork>>20)
	case time.Now().After(r.deadline):
		fail("the template passed its time limit of %v: give it less to do, or move that work to an execution function", MaxTime)
	}
	r.nextCheck = r.work + 256*stepCost
	check(context.Cause(r.ctx))
}

// reserve checks and counts count pieces of text or list, each of the given size, before they are made.
func (r *run) reserve(count, size int) {
	if count > 0 && size > MaxText/count {
		fail("the value would pass the size limit of %d MiB", MaxText>>20)
	}
	r.spend(max(0, count*size))
}

// weigh makes sure that v can be walked in full, and counts doing so.
func (r *run) weigh(v any) {
	switch v.(type) {
	case *value.Dict, *value.List, value.Tuple:
		size := value.Size(v, MaxText)
		if size > MaxText {
			fail("the value holds itself, or passes the size limit of %d MiB", MaxText>>20)
		}
		r.spend(size / 4)
	}
}
