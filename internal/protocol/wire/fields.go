package wire

import (
	"fmt"
	"slices"

	"github.com/vmihailenco/msgpack/v5/msgpcode"

	"github.com/natron-salt/natron/internal/python/value"
)

// MaxFields bounds the keys of a map that Split takes apart.
const MaxFields = 1024

// Fields is a map with text keys whose values stay encoded.
type Fields []Field

// Field is one entry of Fields.
type Field struct {
	Key   string
	Value Raw
}

// Split takes a map apart by one level. It checks the whole of b, so that
// Unmarshal accepts every value of the result. The values share b's memory.
func Split(b []byte) (Fields, error) {
	d := decoder{rest: b}
	t, err := d.next()
	if err != nil {
		return nil, err
	}
	if t.kind != kindMap || t.n > MaxFields {
		return nil, fmt.Errorf("msgpack: expected a map of at most %d keys", MaxFields)
	}
	fields := make(Fields, 0, t.n+1)
	for range t.n {
		key, err := d.next()
		if err != nil {
			return nil, err
		}
		if key.kind != kindText {
			return nil, fmt.Errorf("msgpack: key %d of the map is not text", len(fields)+1)
		}
		start := d.rest
		if _, err := d.skip(1); err != nil {
			return nil, err
		}
		n := len(start) - len(d.rest)
		fields.setRaw(string(key.body), start[:n:n])
	}
	if len(d.rest) > 0 {
		return nil, errTrailing
	}
	return fields, nil
}

// Get returns the value of key, or an empty Raw.
func (f Fields) Get(key string) Raw {
	for i := range f {
		if f[i].Key == key {
			return f[i].Value
		}
	}
	return nil
}

// Has reports whether key is there.
func (f Fields) Has(key string) bool { return f.Get(key) != nil }

// Text returns the value of key if it is text or bytes, and "" otherwise.
func (f Fields) Text(key string) string { return string(f.Get(key).Bytes()) }

// Set gives key the encoding of v. A key that is already there keeps its place.
func (f *Fields) Set(key string, v any) {
	raw, ok := v.(Raw)
	if !ok || len(raw) == 0 {
		raw = Marshal(v)
	}
	f.setRaw(key, raw)
}

func (f *Fields) setRaw(key string, raw Raw) {
	for i := range *f {
		if (*f)[i].Key == key {
			(*f)[i].Value = raw
			return
		}
	}
	*f = append(*f, Field{key, raw})
}

// Without returns a copy that lacks the given keys.
func (f Fields) Without(keys ...string) Fields {
	return slices.DeleteFunc(slices.Clone(f), func(x Field) bool { return slices.Contains(keys, x.Key) })
}

// Size returns about how long the encoded map is.
func (f Fields) Size() (size int) {
	for _, x := range f {
		size += 3 + len(x.Key) + len(x.Value)
	}
	return size
}

// Marshal encodes the map.
func (f Fields) Marshal() Raw { return Marshal(f) }

// IsNil reports whether r is absent or None.
func (r Raw) IsNil() bool { return len(r) == 0 || r[0] == msgpcode.Nil }

// IsMap reports whether r is a map.
func (r Raw) IsMap() bool { return r.head().kind == kindMap }

// IsText reports whether r is text or bytes.
func (r Raw) IsText() bool { return r.head().kind == kindText }

// Bytes returns the content of a text or bytes value, sharing r's memory, and nil for any other.
func (r Raw) Bytes() []byte {
	if len(r) > 0 && r[0] == msgpcode.FixedStrLow+byte(len(r)-1) && len(r) <= 1+int(msgpcode.FixedStrMask) {
		return slices.Clip(r[1:]) // as nearly every key is
	}
	if t := r.head(); t.kind == kindText {
		return t.body
	}
	return nil
}

// Int returns the value of an integer, and whether r is one.
func (r Raw) Int() (int64, bool) {
	t := r.head()
	if t.kind == kindInt || t.kind == kindUint && int64(t.n) >= 0 {
		return int64(t.n), true
	}
	return 0, false
}

// Value decodes r, which has passed Split or came from Marshal. It is nil for an absent value.
func (r Raw) Value() any {
	v, _ := Unmarshal(r)
	return v
}

// Truth is Python's bool of the value.
func (r Raw) Truth() bool {
	if t := r.head(); t.kind != kindFloat && t.kind != kindExt {
		return t.n != 0
	}
	return value.Truth(r.Value())
}

// Items takes a list apart by one level, and returns nil for any other value.
func (r Raw) Items() []Raw {
	d := decoder{rest: r}
	t, err := d.next()
	if err != nil || t.kind != kindList {
		return nil
	}
	items := make([]Raw, 0, t.n)
	for range t.n {
		start := d.rest
		if _, err := d.skip(1); err != nil {
			return nil
		}
		items = append(items, start[:len(start)-len(d.rest)])
	}
	return items
}

func (r Raw) head() token {
	d := decoder{rest: r}
	t, err := d.next()
	if err != nil {
		return token{}
	}
	return t
}
