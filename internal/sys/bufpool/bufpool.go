// Package bufpool keeps large buffers for reuse. Serving files would otherwise
// spend a quarter of its time on clearing memory and collecting it again.
// What nobody takes is dropped by the collector.
package bufpool

import (
	"math/bits"
	"sync"
)

// A kept buffer holds a power of two from smallest to largest, and slack for an envelope around that.
const (
	smallest = 1 << 15
	largest  = 1 << 20
	slack    = 8 << 10
)

var pools [bits.UintSize]sync.Pool

func class(size int) int { return bits.Len(uint(size - slack - 1)) }

// Get returns an empty buffer with room for size bytes.
func Get(size int) []byte {
	if size < smallest || size > largest+slack {
		return make([]byte, 0, size)
	}
	if kept, ok := pools[class(size)].Get().(*[]byte); ok {
		return (*kept)[:0]
	}
	return make([]byte, 0, 1<<class(size)+slack)
}

// Put takes a buffer that nobody uses any more. It need not come from Get.
func Put(b []byte) {
	if size := cap(b); size >= smallest && size <= largest+slack && size == 1<<class(size)+slack {
		pools[class(size)].Put(&b)
	}
}
