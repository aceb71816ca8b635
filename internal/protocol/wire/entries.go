package wire

import (
	"iter"

	"github.com/natron-salt/natron/internal/python/value"
)

// Entries takes apart a map that Split has checked, whatever its size, such as
// one by minion id. Keys that are not text are left out, and repeated ones are kept.
func Entries(r Raw) (entries Fields) {
	d := decoder{rest: r}
	t, err := d.next()
	if err != nil || t.kind != kindMap {
		return nil
	}
	for range t.n {
		key, item := d.raw(), d.raw()
		if key == nil || item == nil {
			return nil
		}
		if key.IsText() {
			entries = append(entries, Field{string(key.Bytes()), item})
		}
	}
	return entries
}

// Pairs yields the keys and values of a map that Split has checked, also where a key is no text.
func Pairs(r Raw) iter.Seq2[Raw, Raw] {
	return func(yield func(key, item Raw) bool) {
		d := decoder{rest: r}
		t, err := d.next()
		if err != nil || t.kind != kindMap {
			return
		}
		for range t.n {
			if key, item := d.raw(), d.raw(); key == nil || item == nil || !yield(key, item) {
				return
			}
		}
	}
}

// Wanted says whether a text key of a map is of use. nested is for the maps that are values of maps.
type Wanted func(key []byte, nested bool) bool

// Pick decodes a part of a map: the text keys that are wanted, and all other keys. It is nil for anything but a map.
func Pick(r Raw, wanted Wanted) *value.Dict {
	d := decoder{rest: r}
	t, err := d.next()
	if err != nil || t.kind != kindMap {
		return nil
	}
	return d.pick(int(t.n), wanted, 0)
}

func (d *decoder) pick(entries int, wanted Wanted, depth int) *value.Dict {
	picked := value.NewDict()
	for range entries {
		entry := *d
		key, err := d.next()
		isText := err == nil && key.kind == kindText
		if isText && !wanted(key.body, depth > 0) {
			if d.raw() == nil {
				return nil
			}
			continue
		}
		if head, err := d.next(); isText && err == nil && head.kind == kindMap && depth < value.MaxDepth {
			inner := d.pick(int(head.n), wanted, depth+1)
			if inner == nil {
				return nil
			}
			picked.Set(string(key.body), inner)
			continue
		}
		*d = entry
		one, err := d.dict(1, depth)
		if err != nil {
			return nil
		}
		picked.Update(one.(*value.Dict))
	}
	return picked
}
