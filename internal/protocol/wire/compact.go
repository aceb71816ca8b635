package wire

import (
	"encoding/binary"
	"errors"
	"unique"

	"github.com/natron-salt/natron/internal/python/value"
)

// Compact is a map for when there are many like it, as with grains.
// The process holds each list of keys once, and each large value. The zero value is no map.
type Compact struct {
	keys   unique.Handle[string] // the map's head, and then its keys, each after its length
	values []byte                // in order, with elsewhere in place of each large one
	large  []unique.Handle[string]
}

const (
	// largeValue is the size from which a value is worth looking up.
	largeValue = 96
	// elsewhere is the one byte that starts no value of msgpack.
	elsewhere = 0xc1
)

// NewCompact copies a map. For anything else it returns the zero value.
func NewCompact(r Raw) (c Compact) {
	d := decoder{rest: r}
	head, err := d.next()
	if err != nil || head.kind != kindMap {
		return Compact{}
	}
	var keyBuffer, valueBuffer [4096]byte
	keys := appendPart(keyBuffer[:0], r[:len(r)-len(d.rest)])
	values := valueBuffer[:0]
	for range head.n {
		key, item := d.raw(), d.raw()
		if key == nil || item == nil {
			return Compact{}
		}
		keys = appendPart(keys, key)
		if len(item) < largeValue {
			values = append(values, item...)
			continue
		}
		values = append(values, elsewhere)
		c.large = append(c.large, unique.Make(string(item)))
	}
	c.keys = unique.Make(string(keys))
	c.values = append([]byte{}, values...)
	return c
}

// raw takes the next value as it is. It is nil for a damaged one.
func (d *decoder) raw() Raw {
	start := d.rest
	if len(start) > 0 {
		if size := int(scalarSize[start[0]]); size > 0 && size <= len(start) {
			d.rest = start[size:]
			return start[:size]
		}
	}
	if _, err := d.skip(1); err != nil {
		return nil
	}
	return start[:len(start)-len(d.rest)]
}

// IsMap is false for the zero value.
func (c Compact) IsMap() bool { return c.values != nil }

// items reads the values of a Compact in order.
type items struct {
	values decoder
	large  []unique.Handle[string]
}

// next returns a small value, or else a large one.
func (i *items) next() (small Raw, large string) {
	if i.values.rest[0] != elsewhere {
		return i.values.raw(), ""
	}
	large = i.large[0].Value()
	i.values.rest, i.large = i.values.rest[1:], i.large[1:]
	return nil, large
}

// appendPart adds a head or a key to a list of keys.
func appendPart(list, part []byte) []byte {
	return append(binary.BigEndian.AppendUint32(list, uint32(len(part))), part...)
}

// cutPart takes the first part off a list of keys.
func cutPart(list string) (part, rest string) {
	end := 4 + binary.BigEndian.Uint32([]byte(list[:4]))
	return list[4:end], list[end:]
}

// Raw returns the bytes that the map was made of, and nil for the zero value.
func (c Compact) Raw() Raw {
	if !c.IsMap() {
		return nil
	}
	size := len(c.keys.Value()) + len(c.values)
	for _, large := range c.large {
		size += len(large.Value())
	}
	return c.AppendRaw(make(Raw, 0, size))
}

// AppendRaw appends the bytes that a map was made of.
func (c Compact) AppendRaw(r Raw) Raw {
	head, keys := cutPart(c.keys.Value())
	r = append(r, head...)
	values := items{decoder{rest: c.values}, c.large}
	for keys != "" {
		var key string
		key, keys = cutPart(keys)
		small, large := values.next()
		r = append(append(append(r, key...), small...), large...)
	}
	return r
}

// EncodeMessage returns the map as msgpack.
func (c Compact) EncodeMessage() []byte { return c.Raw() }

// DecodeMessage reads what EncodeMessage wrote.
func (c *Compact) DecodeMessage(body []byte) error {
	if *c = NewCompact(body); !c.IsMap() {
		return errors.New("it is no map")
	}
	return nil
}

// Picker is Pick for many maps in a row. It is for one goroutine.
type Picker struct {
	wanted Wanted
	// keys has, for a list of keys, those that are wanted in their places, up to the last of them.
	keys map[unique.Handle[string]][]Raw
	// decoded has what was picked before, by its bytes.
	decoded map[string]*value.Dict
	buffer  []byte
	// touched keeps the compiler from dropping what Prefetch reads.
	touched byte
}

// maxRemembered bounds each of a Picker's maps.
const maxRemembered = 1024

// NewPicker returns a Picker of the wanted keys.
func NewPicker(wanted Wanted) *Picker {
	return &Picker{wanted: wanted, keys: map[unique.Handle[string]][]Raw{}, decoded: map[string]*value.Dict{}}
}

// Prefetch starts to bring a map into the processor's cache. Among many maps, the wait for memory is half of what a
// Pick costs. A few calls in a row share one wait.
func (p *Picker) Prefetch(c Compact) {
	const cacheLine = 64
	if len(c.values) > cacheLine {
		p.touched += c.values[0] + c.values[cacheLine]
	}
}

// Pick is nil for the zero value. Equal parts may be one dict, which must not be changed.
func (p *Picker) Pick(c Compact) *value.Dict {
	if !c.IsMap() {
		return nil
	}
	part, entries := p.buffer[:0], 0
	values := items{decoder{rest: c.values}, c.large}
	for _, key := range p.wantedKeys(c) {
		if small, large := values.next(); key != nil {
			part = append(append(append(part, key...), small...), large...)
			entries++
		}
	}
	p.buffer = part
	if known := p.decoded[string(part)]; known != nil {
		return known
	}
	d := decoder{rest: append([]byte{}, part...)}
	picked := d.pick(entries, p.wanted, 0)
	if len(p.decoded) < maxRemembered {
		p.decoded[string(part)] = picked
	}
	return picked
}

func (p *Picker) wantedKeys(c Compact) []Raw {
	keys, known := p.keys[c.keys]
	if known {
		return keys
	}
	for _, list := cutPart(c.keys.Value()); list != ""; {
		var key string
		key, list = cutPart(list)
		keys = append(keys, Raw(key))
	}
	end := 0
	for i, key := range keys {
		if key.IsText() && !p.wanted(key.Bytes(), false) {
			keys[i] = nil
		} else {
			end = i + 1
		}
	}
	if len(p.keys) < maxRemembered {
		p.keys[c.keys] = keys[:end]
	}
	return keys[:end]
}
