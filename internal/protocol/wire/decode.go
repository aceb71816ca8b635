package wire

import (
	"errors"
	"fmt"
	"math"
	"math/big"
	"time"

	"github.com/vmihailenco/msgpack/v5/msgpcode"

	"github.com/natron-salt/natron/internal/python/value"
)

// MaxElements bounds the values in one message, since one byte on the network
// becomes sixteen or more in memory.
const MaxElements = 8 << 20

var (
	errTruncated = errors.New("msgpack: a value runs past the end of the message")
	errTrailing  = errors.New("msgpack: bytes follow the value")
	errTooDeep   = fmt.Errorf("msgpack: nested deeper than %d levels", value.MaxDepth+2)
	errTooMany   = fmt.Errorf("msgpack: more than %d elements", MaxElements)
	errKey       = errors.New("msgpack: a list or map is used as a key")
)

// Unmarshal decodes one value. Like Salt, it reads str and bin alike: valid
// UTF-8 becomes text, and anything else bytes.
func Unmarshal(b []byte) (any, error) {
	d := decoder{rest: b}
	v, err := d.value(0)
	if err == nil && len(d.rest) > 0 {
		return nil, errTrailing
	}
	return v, err
}

// UnmarshalDict decodes a map. Nothing at all, or nil, is an empty one.
func UnmarshalDict(b []byte) (*value.Dict, error) {
	if Raw(b).IsNil() {
		return value.NewDict(), nil
	}
	v, err := Unmarshal(b)
	if err != nil {
		return nil, err
	}
	d, ok := v.(*value.Dict)
	if !ok {
		return nil, fmt.Errorf("msgpack: expected a map, found %s", value.TypeName(v))
	}
	return d, nil
}

type kind uint8

const (
	kindNil kind = iota
	kindBool
	kindUint
	kindInt
	kindFloat
	kindText
	kindExt
	kindList
	kindMap
)

// token is the head of a value: n holds a scalar's bits, a container's length
// or an extension's type, and body the bytes of a text or extension.
type token struct {
	kind kind
	n    uint64
	body []byte
}

type decoder struct {
	rest     []byte
	elements int
}

func (d *decoder) take(n uint64) ([]byte, error) {
	if n > uint64(len(d.rest)) {
		return nil, errTruncated
	}
	b := d.rest[:n:n]
	d.rest = d.rest[n:]
	return b, nil
}

func (d *decoder) uint(size uint64) (uint64, error) {
	b, err := d.take(size)
	var n uint64
	for _, c := range b {
		n = n<<8 | uint64(c)
	}
	return n, err
}

func (d *decoder) next() (t token, err error) {
	if len(d.rest) == 0 {
		return t, errTruncated
	}
	c := d.rest[0]
	d.rest = d.rest[1:]
	switch {
	case msgpcode.IsFixedNum(c):
		t.kind, t.n = kindInt, uint64(int8(c))
	case msgpcode.IsFixedString(c):
		t.kind, t.n = kindText, uint64(c&msgpcode.FixedStrMask)
	case msgpcode.IsFixedMap(c):
		t.kind, t.n = kindMap, uint64(c&msgpcode.FixedMapMask)
	case msgpcode.IsFixedArray(c):
		t.kind, t.n = kindList, uint64(c&msgpcode.FixedArrayMask)
	case c == msgpcode.Nil:
	case c == msgpcode.False || c == msgpcode.True:
		t.kind, t.n = kindBool, uint64(c-msgpcode.False)
	default:
		t, err = d.sized(c)
	}
	switch {
	case err != nil:
	case t.kind == kindText:
		t.body, err = d.take(t.n)
	case t.kind == kindExt:
		size := t.n
		if t.n, err = d.uint(1); err == nil {
			t.body, err = d.take(size)
		}
	case t.kind >= kindList && t.n > uint64(len(d.rest)):
		err = errTruncated
	case t.kind >= kindList:
		if d.elements += int(t.n); d.elements > MaxElements {
			err = errTooMany
		}
	}
	return t, err
}

// sized reads the forms whose code is followed by a number of 1, 2, 4 or 8 bytes.
func (d *decoder) sized(c byte) (t token, err error) {
	var size uint64
	switch {
	case c >= msgpcode.Str8 && c <= msgpcode.Str32:
		t.kind, size = kindText, 1<<(c-msgpcode.Str8)
	case msgpcode.IsBin(c):
		t.kind, size = kindText, 1<<(c-msgpcode.Bin8)
	case c >= msgpcode.Uint8 && c <= msgpcode.Uint64:
		t.kind, size = kindUint, 1<<(c-msgpcode.Uint8)
	case c >= msgpcode.Int8 && c <= msgpcode.Int64:
		t.kind, size = kindInt, 1<<(c-msgpcode.Int8)
	case c == msgpcode.Float || c == msgpcode.Double:
		t.kind, size = kindFloat, 4<<(c-msgpcode.Float)
	case c == msgpcode.Array16 || c == msgpcode.Array32:
		t.kind, size = kindList, 2<<(c-msgpcode.Array16)
	case c == msgpcode.Map16 || c == msgpcode.Map32:
		t.kind, size = kindMap, 2<<(c-msgpcode.Map16)
	case c >= msgpcode.Ext8 && c <= msgpcode.Ext32:
		t.kind, size = kindExt, 1<<(c-msgpcode.Ext8)
	case msgpcode.IsFixedExt(c):
		return token{kind: kindExt, n: 1 << (c - msgpcode.FixExt1)}, nil
	default:
		return t, fmt.Errorf("msgpack: unknown code %#x", c)
	}
	t.n, err = d.uint(size)
	if shift := 64 - 8*size; t.kind == kindInt {
		t.n = uint64(int64(t.n<<shift) >> shift)
	} else if c == msgpcode.Float {
		t.n = math.Float64bits(float64(math.Float32frombits(uint32(t.n))))
	}
	return t, err
}

func (d *decoder) value(depth int) (any, error) {
	t, err := d.next()
	if err != nil {
		return nil, err
	}
	if depth > value.MaxDepth+2 {
		return nil, errTooDeep
	}
	switch t.kind {
	case kindBool:
		return t.n == 1, nil
	case kindUint:
		if t.n <= math.MaxInt {
			return int(t.n), nil
		}
		return new(big.Int).SetUint64(t.n), nil
	case kindInt:
		if n := int64(t.n); int64(int(n)) != n {
			return big.NewInt(n), nil
		}
		return int(int64(t.n)), nil
	case kindFloat:
		return math.Float64frombits(t.n), nil
	case kindText:
		return value.TextOrBytes(string(t.body)), nil
	case kindExt:
		return extension(t), nil
	case kindList:
		items := make([]any, t.n)
		for i := range items {
			if items[i], err = d.value(depth + 1); err != nil {
				return nil, err
			}
		}
		return value.NewList(items...), nil
	case kindMap:
		return d.dict(int(t.n), depth)
	}
	return nil, nil
}

func (d *decoder) dict(n, depth int) (any, error) {
	dict := value.SizedDict(n)
	for range n {
		k, err := d.value(depth + 1)
		if err != nil {
			return nil, err
		}
		if !value.Hashable(k) {
			return nil, errKey
		}
		v, err := d.value(depth + 1)
		if err != nil {
			return nil, err
		}
		dict.Set(k, v)
	}
	return dict, nil
}

func extension(t token) any {
	switch t.n {
	case extDatetime:
		if when, err := time.Parse(datetimeLayout, string(t.body)); err == nil {
			return when
		}
	case extConstant:
		// A named constant is [name, value], and Salt prints it by name.
		d := decoder{rest: t.body}
		if list, err := d.next(); err == nil && list.kind == kindList {
			if name, err := d.next(); err == nil && name.kind == kindText {
				return value.TextOrBytes("<Constant.name=" + string(name.body) + ">")
			}
		}
	}
	return value.TextOrBytes(string(t.body))
}
