package wire

import (
	"bytes"
	"strings"
	"testing"

	"github.com/natron-salt/natron/internal/python/value"
)

func TestACompactMapKeepsItsBytesAndPicksAsARawOne(t *testing.T) {
	long := strings.Repeat("x", 3000)
	picker := NewPicker(func(key []byte, _ bool) bool { return key[0] == 'w' })
	for _, c := range []struct{ whole, picked *value.Dict }{
		{value.NewDict(), value.NewDict()},
		{value.NewDict("a", long, "w", 1, "b", 2), value.NewDict("w", 1)},
		{value.NewDict("a", long+"y", "w", long, "b", 3), value.NewDict("w", long)},
		{value.NewDict(7, nil, "w", value.NewDict("a", 1, "w2", value.NewList(value.NewDict("a", 1)))),
			value.NewDict(7, nil, "w", value.NewDict("w2", value.NewList(value.NewDict("a", 1))))},
	} {
		raw := Marshal(c.whole)
		compact := NewCompact(raw)
		if !bytes.Equal(compact.Raw(), raw) {
			t.Errorf("%.80s came back as %.80s", value.Repr(c.whole), value.Repr(compact.Raw().Value()))
		}
		for _, picked := range []*value.Dict{picker.Pick(compact), picker.Pick(compact), Pick(raw, picker.wanted)} {
			if value.Repr(picked) != value.Repr(c.picked) {
				t.Errorf("picked %.80s, want %.80s", value.Repr(picked), value.Repr(c.picked))
			}
		}
	}
	for _, other := range []Raw{nil, Marshal("text"), {0x81, 0xa1, 'a'}, {0x81, 0xa1, 'a', elsewhere}} {
		if c := NewCompact(other); c.IsMap() || c.Raw() != nil || picker.Pick(c) != nil {
			t.Errorf("%x passes for a map", other)
		}
	}
}
