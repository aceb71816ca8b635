// Package wire holds the formats of Salt's network protocol: its dialect of
// msgpack, its cryptography, its envelopes and its key files. It opens no
// connection; package zmtp carries what this one makes.
//
// Everything here may be given a stranger's bytes. A length is never believed
// beyond the bytes at hand, and depth and element counts are bounded.
package wire

import (
	"encoding/binary"
	"math"
	"math/big"
	"time"

	"github.com/vmihailenco/msgpack/v5/msgpcode"

	"github.com/natron-salt/natron/internal/python/value"
)

// Raw is one value that is already msgpack. It may stand anywhere in what is
// given to Marshal, so a payload that is only passed on is never decoded.
type Raw []byte

const (
	extDatetime    = 78
	extConstant    = 79
	datetimeLayout = "20060102T15:04:05.000000"
)

// Marshal encodes v as Salt does on the network: text and bytes are both str,
// and neither str8 nor bin appears. Go data goes through value.Of. An object of
// a foreign type is written as its text, and what lies deeper than
// value.MaxDepth, or inside itself, as a marker text.
func Marshal(v any) Raw { return new(encoder).append(make([]byte, 0, roomFor(v, 3)), v, 0) }

// Append is Marshal into a buffer of the caller's.
func Append(b []byte, v any) Raw { return new(encoder).append(b, v, 0) }

// roomFor guesses the size of v from its first levels, so that large parts are copied only once.
func roomFor(v any, levels int) int {
	room := 9
	switch v := v.(type) {
	case Raw:
		room += len(v)
	case []byte:
		room += len(v)
	case string:
		room += len(v)
	case Fields:
		room += v.Size()
	case []string:
		for _, text := range v {
			room += 3 + len(text)
		}
	case *value.Dict:
		if levels > 0 {
			for k, item := range v.All() {
				room += roomFor(k, 0) + roomFor(item, levels-1) - 12
			}
		}
	}
	return room
}

// MarshalModern encodes v with str8 and bin, as Salt does for what it signs
// under minion_sign_messages and for its local event socket.
func MarshalModern(v any) Raw { return (&encoder{modern: true}).append(nil, v, 0) }

type encoder struct {
	modern bool
	open   map[any]bool // containers being written, from cycleDepth on
}

const cycleDepth = 16

func (e *encoder) append(b []byte, v any, depth int) []byte {
	switch v := v.(type) {
	case nil:
		return append(b, msgpcode.Nil)
	case Raw:
		if len(v) == 0 {
			return append(b, msgpcode.Nil)
		}
		return append(b, v...)
	case Fields:
		b = appendMapHeader(b, len(v))
		for _, f := range v {
			b = e.append(e.append(b, f.Key, depth), f.Value, depth)
		}
		return b
	case bool:
		if v {
			return append(b, msgpcode.True)
		}
		return append(b, msgpcode.False)
	case int:
		return appendInt(b, int64(v))
	case *big.Int:
		if v.IsInt64() {
			return appendInt(b, v.Int64())
		}
		if v.IsUint64() {
			return binary.BigEndian.AppendUint64(append(b, msgpcode.Uint64), v.Uint64())
		}
		return e.append(b, v.String(), depth)
	case float64:
		return binary.BigEndian.AppendUint64(append(b, msgpcode.Double), math.Float64bits(v))
	case string:
		return append(e.textHeader(b, len(v)), v...)
	case value.Bytes:
		return append(e.bytesHeader(b, len(v)), v...)
	case []byte:
		return append(e.bytesHeader(b, len(v)), v...)
	case time.Time:
		return v.AppendFormat(append(b, msgpcode.Ext8, byte(len(datetimeLayout)), extDatetime), datetimeLayout)
	case value.Tuple:
		return e.items(b, v, depth)
	case []any:
		return e.items(b, v, depth)
	case []string: // a listing may have millions, which value.Of would copy one by one
		b = appendListHeader(b, len(v))
		for _, text := range v {
			b = append(e.textHeader(b, len(text)), text...)
		}
		return b
	case *value.List, *value.Dict:
		return e.container(b, v, depth)
	case value.Object:
		return e.append(b, value.Str(v), depth)
	}
	return e.append(b, value.Of(v), depth)
}

func (e *encoder) container(b []byte, v any, depth int) []byte {
	if depth >= cycleDepth {
		if depth > value.MaxDepth || e.open[v] {
			return e.append(b, "<Recursion on "+value.TypeName(v)+">", depth)
		}
		if e.open == nil {
			e.open = map[any]bool{}
		}
		e.open[v] = true
		defer delete(e.open, v)
	}
	d, ok := v.(*value.Dict)
	if !ok {
		items, _ := value.Items(v)
		return e.items(b, items, depth)
	}
	b = appendMapHeader(b, d.Len())
	for k, item := range d.All() {
		b = e.append(e.append(b, k, depth+1), item, depth+1)
	}
	return b
}

func appendListHeader(b []byte, n int) []byte {
	if n < 16 {
		return append(b, msgpcode.FixedArrayLow|byte(n))
	}
	return appendLength(b, msgpcode.Array16, n)
}

func (e *encoder) items(b []byte, items []any, depth int) []byte {
	b = appendListHeader(b, len(items))
	for _, item := range items {
		b = e.append(b, item, depth+1)
	}
	return b
}

func (e *encoder) textHeader(b []byte, n int) []byte {
	switch {
	case n < 32:
		return append(b, msgpcode.FixedStrLow|byte(n))
	case n < 256 && e.modern:
		return append(b, msgpcode.Str8, byte(n))
	}
	return appendLength(b, msgpcode.Str16, n)
}

func (e *encoder) bytesHeader(b []byte, n int) []byte {
	switch {
	case !e.modern:
		return e.textHeader(b, n)
	case n < 256:
		return append(b, msgpcode.Bin8, byte(n))
	}
	return appendLength(b, msgpcode.Bin16, n)
}

func appendMapHeader(b []byte, n int) []byte {
	if n < 16 {
		return append(b, msgpcode.FixedMapLow|byte(n))
	}
	return appendLength(b, msgpcode.Map16, n)
}

// appendLength writes a 16-bit length, or a 32-bit one under the next code.
func appendLength(b []byte, code16 byte, n int) []byte {
	if n <= math.MaxUint16 {
		return binary.BigEndian.AppendUint16(append(b, code16), uint16(n))
	}
	return binary.BigEndian.AppendUint32(append(b, code16+1), uint32(n))
}

func appendInt(b []byte, n int64) []byte {
	switch {
	case n >= -32 && n <= math.MaxInt8:
		return append(b, byte(n))
	case n > math.MaxUint32:
		return binary.BigEndian.AppendUint64(append(b, msgpcode.Uint64), uint64(n))
	case n > math.MaxUint16:
		return binary.BigEndian.AppendUint32(append(b, msgpcode.Uint32), uint32(n))
	case n > math.MaxUint8:
		return binary.BigEndian.AppendUint16(append(b, msgpcode.Uint16), uint16(n))
	case n > 0:
		return append(b, msgpcode.Uint8, byte(n))
	case n >= math.MinInt8:
		return append(b, msgpcode.Int8, byte(n))
	case n >= math.MinInt16:
		return binary.BigEndian.AppendUint16(append(b, msgpcode.Int16), uint16(n))
	case n >= math.MinInt32:
		return binary.BigEndian.AppendUint32(append(b, msgpcode.Int32), uint32(n))
	}
	return binary.BigEndian.AppendUint64(append(b, msgpcode.Int64), uint64(n))
}
