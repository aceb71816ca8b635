package wire

import "github.com/natron-salt/natron/internal/python/value"

// Entries takes apart a map that Split has checked, whatever its size, such as
// one by minion id. Keys that are not text are left out, and repeated ones are kept.
func Entries(r Raw) (entries Fields) {
	d := decoder{rest: r}
	t, err := d.next()
	if err != nil || t.kind != kindMap {
		return nil
	}
	for range t.n {
		var pair [2]Raw
		for i := range pair {
			start := d.rest
			if _, err := d.skip(1); err != nil {
				return nil
			}
			pair[i] = start[:len(start)-len(d.rest)]
		}
		if pair[0].IsText() {
			entries = append(entries, Field{string(pair[0].Bytes()), pair[1]})
		}
	}
	return entries
}

// Pick decodes a part of a map: the text keys that are wanted, and all other keys. It is nil for anything but a map.
func Pick(r Raw, wanted func(key []byte) bool) *value.Dict {
	d := decoder{rest: r}
	t, err := d.next()
	if err != nil || t.kind != kindMap {
		return nil
	}
	picked := value.NewDict()
	for range t.n {
		entry := d
		if key, err := d.next(); err == nil && key.kind == kindText && !wanted(key.body) {
			if _, err := d.skip(1); err != nil {
				return nil
			}
			continue
		}
		d = entry
		one, err := d.dict(1, 0)
		if err != nil {
			return nil
		}
		picked.Update(one.(*value.Dict))
	}
	return picked
}
