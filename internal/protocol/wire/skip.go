package wire

import (
	"github.com/vmihailenco/msgpack/v5/msgpcode"

	"github.com/natron-salt/natron/internal/python/value"
)

// scalarSize is the size of a value by its first byte, where that byte alone tells it, and otherwise 0.
var scalarSize = func() (sizes [256]uint8) {
	for c := range sizes {
		switch c := byte(c); {
		case msgpcode.IsFixedNum(c), c == msgpcode.Nil, c == msgpcode.False, c == msgpcode.True:
			sizes[c] = 1
		case msgpcode.IsFixedString(c):
			sizes[c] = 1 + c&msgpcode.FixedStrMask
		case c >= msgpcode.Uint8 && c <= msgpcode.Int64:
			sizes[c] = 1 + 1<<((c-msgpcode.Uint8)%4)
		case c == msgpcode.Double:
			sizes[c] = 9
		}
	}
	return sizes
}()

// skip passes one value, and refuses exactly what value would refuse.
func (d *decoder) skip(depth int) (kind, error) {
	t, err := d.next()
	if err == nil && depth > value.MaxDepth+2 {
		err = errTooDeep
	}
	if err != nil || t.kind < kindList {
		return t.kind, err
	}
	items, isMap := t.n, t.kind == kindMap
	if isMap {
		items *= 2
	}
	// Nearly all of a message is short scalars. They are passed by an index, which costs far less than d.next.
	rest, at := d.rest, 0
	for i := range items {
		if at+3 <= len(rest) && depth <= value.MaxDepth {
			size := int(scalarSize[rest[at]])
			switch rest[at] {
			case msgpcode.Str8:
				size = 2 + int(rest[at+1])
			case msgpcode.Str16:
				size = 3 + int(rest[at+1])<<8 + int(rest[at+2])
			}
			if size > 0 && at+size <= len(rest) {
				at += size
				continue
			}
		}
		d.rest = rest[at:]
		if k, err := d.skip(depth + 1); err != nil {
			return 0, err
		} else if isMap && i%2 == 0 && k >= kindList {
			return 0, errKey
		}
		rest, at = d.rest, 0
	}
	d.rest = rest[at:]
	return t.kind, nil
}
