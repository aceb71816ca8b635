package pyhost

import (
	"bytes"
	"testing"

	"github.com/natron-salt/natron/internal/python/value"
)

// FuzzUnpack wants no panic, and that whatever is read can be sent back unchanged.
func FuzzUnpack(f *testing.F) {
	whole, err := pack(value.NewDict("a", value.Tuple{1, value.Bytes("b")}, 2.5, value.NewList(nil, true)))
	if err != nil {
		f.Fatal(err)
	}
	f.Add([]byte(whole))
	f.Add([]byte(whole[:len(whole)-1]))
	f.Add([]byte{0xdd, 0xff, 0xff, 0xff, 0xff}) // a list that claims four billion items
	f.Add(bytes.Repeat([]byte{0x91}, 100_000))  // lists within lists
	f.Fuzz(func(t *testing.T, data []byte) {
		v, err := unpack(data)
		if err != nil {
			return
		}
		again, err := pack(v)
		if err != nil {
			t.Fatal(err)
		}
		if back, err := unpack(again); err != nil || value.Repr(back) != value.Repr(v) {
			t.Errorf("%s came back as %s, with the error %v", value.Repr(v), value.Repr(back), err)
		}
	})
}
