package bufpool

import "testing"

func TestABufferIsEmptyAndLargeEnoughWhateverWasPut(t *testing.T) {
	for size := 0; size < 2*largest; size += 4099 {
		Put(make([]byte, size))
		b := Get(size)
		if len(b) != 0 || cap(b) < size || cap(b) > 2*size+slack {
			t.Fatalf("for %d bytes: length %d, room %d", size, len(b), cap(b))
		}
		Put(b[:size])
	}
}
