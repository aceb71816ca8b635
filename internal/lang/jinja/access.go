package jinja

import (
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/natron-salt/natron/internal/python/value"
)

// getAttr is owner.name: an attribute or method if there is one, and otherwise an item.
func (r *run) getAttr(owner any, name string) any {
	if v, ok := r.attribute(owner, name); ok {
		return v
	}
	if d, ok := owner.(*value.Dict); ok {
		if v, ok := d.Lookup(name); ok {
			return v
		}
	}
	if strings.HasPrefix(name, "__") {
		return r.undefined("access to attribute '" + name + "' of '" + value.TypeName(owner) + "' object is unsafe.")
	}
	return r.missing(owner, name)
}

func (r *run) attribute(owner any, name string) (any, bool) {
	switch o := owner.(type) {
	case *undefined:
		o.fail()
	case attributed:
		return o.attr(r, name)
	case time.Time:
		if v, ok := timeField(o, name); ok {
			return v, true
		}
	case value.Tuple:
		if i := slices.Index([]string{"grouper", "list"}, name); i >= 0 && len(o) == 2 && r.groups[&o[0]] {
			return o[i], true
		}
	}
	if b := tables().methodsOf(owner)[name]; b != nil {
		return &method{builtin: b, owner: owner}, true
	}
	return nil, false
}

// getItem is owner[key]: an item if there is one, and otherwise an attribute.
func (r *run) getItem(owner, key any) any {
	if v, ok := r.item(owner, key); ok {
		return v
	}
	if name, ok := key.(string); ok {
		return r.getAttr(owner, name)
	}
	return r.missing(owner, key)
}

func (r *run) item(owner, key any) (any, bool) {
	r.needDefined(owner)
	if d, ok := owner.(*value.Dict); ok {
		if blank(key) || !r.hashable(key) {
			return nil, false
		}
		return d.Lookup(key)
	}
	i, ok := smallInt(key)
	if !ok {
		blank(key)
		return nil, false
	}
	index := func(n int) bool {
		if i < 0 {
			i += n
		}
		return 0 <= i && i < n
	}
	switch o := owner.(type) {
	case string:
		if r.spend(len(o) / 8); index(utf8.RuneCountInString(o)) {
			return r.markedLike(o, substring(o, i, i+1)), true
		}
	case value.Bytes:
		if index(len(o)) {
			return int(o[i]), true
		}
	case intRange:
		if index(o.count) {
			return o.start + i*o.step, true
		}
	default:
		if items, _ := value.Items(owner); index(len(items)) {
			return items[i], true
		}
	}
	return nil, false
}

// smallInt reads an int or a bool.
func smallInt(v any) (int, bool) {
	if v == true {
		return 1, true
	}
	n, ok := v.(int)
	return n, ok || v == false
}

// substring cuts s by characters, with 0 <= from <= to.
func substring(s string, from, to int) string {
	start, n := len(s), 0
	for offset := range s {
		if n == from {
			start = offset
		}
		if n == to {
			return s[start:offset]
		}
		n++
	}
	return s[start:]
}

// sliceOf resolves a slice's bounds for a sequence of n items.
func (r *run) sliceOf(n int, start, stop, step any) intRange {
	read := func(v any, fallback int) int {
		i, ok := smallInt(v)
		if r.needDefined(v); !ok && v != nil {
			fail("slice indices must be integers or None, not %s", value.TypeName(v))
		}
		if v == nil {
			return fallback
		}
		return i
	}
	by := max(-n-1, min(n+1, read(step, 1)))
	if by == 0 {
		fail("slice step cannot be zero")
	}
	low, high, first, last := 0, n, 0, n
	if by < 0 {
		low, high, first, last = -1, n-1, n, -n-1
	}
	bound := func(i int) int {
		if i < 0 {
			i += n
		}
		return max(low, min(high, i))
	}
	return newRange(bound(read(start, first)), bound(read(stop, last)), by)
}

func newRange(start, stop, step int) intRange {
	n := intRange{start, stop, step, 0}
	if step > 0 && start < stop {
		n.count = int(min(uint(stop-start-1)/uint(step), MaxText)) + 1
	} else if step < 0 && start > stop {
		n.count = int(min(uint(start-stop-1)/uint(-step), MaxText)) + 1
	}
	return n
}

func pick[T any](items []T, n intRange) []T {
	out := make([]T, n.count)
	for i := range out {
		out[i] = items[n.start+i*n.step]
	}
	return out
}

func (r *run) slice(owner, start, stop, step any) any {
	switch o := owner.(type) {
	case string:
		r.spend(len(o) / 8)
		n := r.sliceOf(utf8.RuneCountInString(o), start, stop, step)
		if n.step == 1 {
			return r.markedLike(o, substring(o, n.start, n.start+n.count))
		}
		r.spend(len(o))
		return r.markedLike(o, string(pick([]rune(o), n)))
	case value.Bytes:
		r.spend(len(o))
		return value.Bytes(pick([]byte(o), r.sliceOf(len(o), start, stop, step)))
	case intRange:
		n := r.sliceOf(o.count, start, stop, step)
		return newRange(o.start+n.start*o.step, o.start+n.stop*o.step, n.step*o.step)
	}
	items, ok := value.Items(owner)
	if r.needDefined(owner); !ok {
		fail("'%s' object is not subscriptable", value.TypeName(owner))
	}
	n := r.sliceOf(len(items), start, stop, step)
	r.spend(n.count * itemCost)
	return like(owner, pick(items, n))
}

// like returns items as a tuple if model is one, and as a list otherwise.
func like(model any, items []any) any {
	if _, ok := model.(value.Tuple); ok {
		return value.Tuple(items)
	}
	return value.NewList(items...)
}

func (r *run) hashable(v any) bool {
	if _, ok := v.(value.Tuple); ok {
		r.weigh(v)
	}
	return value.Hashable(v)
}

// key checks that v may be the key of a dict.
func (r *run) key(v any) any {
	if blank(v); !r.hashable(v) {
		fail("unhashable type: '%s'", value.TypeName(v))
	}
	return v
}

func (r *run) dict(v any, what string) *value.Dict {
	d, ok := v.(*value.Dict)
	if r.needDefined(v); !ok {
		fail("%s must be a mapping, not %s", what, value.TypeName(v))
	}
	return d
}

// size is len(v), if v has one.
func size(v any) (int, bool) {
	switch v := v.(type) {
	case string:
		return utf8.RuneCountInString(v), true
	case value.Bytes:
		return len(v), true
	case *value.Dict:
		return v.Len(), true
	case *view:
		return v.dict.Len(), true
	case intRange:
		return v.count, true
	}
	items, ok := value.Items(v)
	return len(items), ok || blank(v)
}

func (r *run) length(v any) int {
	if l, ok := v.(*loop); ok {
		return l.index + 1 + l.remaining(r)
	}
	n, ok := size(v)
	if !ok {
		fail("object of type '%s' has no len()", value.TypeName(v))
	}
	return n
}

func iterable(v any) bool {
	switch v.(type) {
	case string, *generator, *saltTable:
		return true
	}
	_, ok := size(v)
	return ok
}

// iterate walks v. As in Python, it sees what is appended to a list meanwhile.
func (r *run) iterate(v any) iterator {
	i := -1
	switch v := v.(type) {
	case *value.List:
		return func() (any, bool) {
			if i++; i < v.Len() {
				return v.Items[i], true
			}
			return nil, false
		}
	case value.Tuple:
		return overSlice(v)
	case *value.Dict:
		return (&view{"keys", v}).iterate()
	case *view:
		return v.iterate()
	case *generator:
		return v.take
	case *saltTable:
		return r.iterate(value.StringList(v.names()))
	case intRange:
		return func() (any, bool) {
			i++
			return v.start + i*v.step, i < v.count
		}
	case value.Bytes:
		return func() (any, bool) {
			if i++; i < len(v) {
				return int(v[i]), true
			}
			return nil, false
		}
	case string:
		return func() (any, bool) {
			_, n := utf8.DecodeRuneInString(v)
			char := v[:n]
			v = v[n:]
			return char, n > 0
		}
	}
	if !blank(v) {
		fail("'%s' object is not iterable", value.TypeName(v))
	}
	return overSlice(nil)
}

// items returns what iterating over v gives, in a new slice.
func (r *run) items(v any) []any {
	if items, ok := value.Items(v); ok {
		r.spend(len(items) * itemCost)
		return slices.Clone(items)
	}
	var items []any
	next := r.iterate(v)
	for item, ok := next(); ok; item, ok = next() {
		items = r.push(items, item)
	}
	return items
}

// push appends within the limits.
func (r *run) push(items []any, more ...any) []any {
	if len(items)+len(more) > MaxText/itemCost {
		fail("the list would pass the size limit of %d items", MaxText/itemCost)
	}
	r.spend(len(more) * 2 * itemCost)
	return append(items, more...)
}
