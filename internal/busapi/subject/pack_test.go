package subject

import (
	"bytes"
	"slices"
	"testing"
)

func TestPackedDataComesBackWholeOrNotAtAll(t *testing.T) {
	for _, size := range []int{0, 40, zstdFrom - 1, zstdFrom, InlineLimit, zstdUpTo, zstdUpTo + 1} {
		data := bytes.Repeat([]byte("state "), size/6+1)[:size]
		packed := Pack(nil, data)
		if got, err := Unpack(packed, size); err != nil || !bytes.Equal(got, data) {
			t.Errorf("%d bytes came back as %d: %v", size, len(got), err)
		}
		for name, bad := range map[string][]byte{"cut off": packed[:len(packed)-1], "doubled": slices.Concat(packed, packed)} {
			if _, err := Unpack(bad, 4*zstdUpTo); err == nil {
				t.Errorf("%d bytes were unpacked though %s", size, name)
			}
		}
		if _, err := Unpack(packed, size-1); err == nil {
			t.Errorf("%d bytes were unpacked past the limit", size)
		}
	}
}
