package jinja

import (
	"math"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/python/value"
)

// scan returns the subject's items for reading, and counts a walk over them.
func (c *call) scan() []any {
	items, ok := value.Items(c.args[0])
	if !ok {
		return c.list(0)
	}
	c.spend(len(items))
	return items
}

func (c *call) position(items []any) int {
	i := slices.IndexFunc(items, func(item any) bool { return c.equal(item, c.args[1]) })
	if i < 0 {
		fail("%s(x): x is not in the %s", c.name, value.TypeName(c.args[0]))
	}
	return i
}

func tupleMethods() library {
	return library{
		"count(items, value)": func(c *call) any {
			n := 0
			for _, item := range c.scan() {
				if c.equal(item, c.args[1]) {
					n++
				}
			}
			return n
		},
		"index(items, value, start=None, stop=None)": func(c *call) any {
			items := c.scan()
			n := c.sliceOf(len(items), c.args[2], c.args[3], nil)
			return n.start + c.position(items[n.start:n.start+n.count])
		},
	}
}

// changing makes a method that replaces a list's items and returns None.
func changing(change func(c *call, items []any) []any) func(*call) any {
	return func(c *call) any {
		list := c.args[0].(*value.List)
		list.Items = change(c, list.Items)
		return nil
	}
}

func listMethods() library {
	return library{
		"append(list, item)":     changing(func(c *call, items []any) []any { return c.push(items, c.args[1]) }),
		"extend(list, iterable)": changing(func(c *call, items []any) []any { return c.push(items, c.list(1)...) }),
		"clear(list)":            changing(func(*call, []any) []any { return nil }),
		"copy(list)":             func(c *call) any { return value.NewList(c.list(0)...) },
		"insert(list, index, item)": changing(func(c *call, items []any) []any {
			at := c.sliceOf(len(c.scan()), c.int(1), nil, nil).start
			return slices.Insert(c.push(items, nil)[:len(items)], at, c.args[2])
		}),
		"remove(list, value)": changing(func(c *call, items []any) []any {
			i := c.position(c.scan())
			return slices.Delete(items, i, i+1)
		}),
		"reverse(list)": changing(func(c *call, items []any) []any {
			slices.Reverse(c.scan())
			return items
		}),
		"sort(list, key=None, reverse=False)": changing(func(c *call, _ []any) []any {
			return c.sorted(c.list(0), func(item any) any {
				if c.args[1] == nil {
					return item
				}
				return c.call(c.args[1], []any{item}, nil)
			}, c.flag(2))
		}),
		"pop(list, index=-1)": func(c *call) any {
			list, i := c.args[0].(*value.List), c.int(1)
			item, ok := c.item(list, i)
			if list.Len() == 0 {
				fail("pop from empty list")
			} else if !ok {
				fail("pop index out of range")
			}
			i = (i + list.Len()) % list.Len()
			c.spend(list.Len() - i)
			list.Items = slices.Delete(list.Items, i, i+1)
			return item
		},
	}
}

// update is dict.update: each source is a dict or holds pairs.
func (r *run) update(d *value.Dict, sources []any, keywords *value.Dict) *value.Dict {
	if len(sources) > 1 {
		fail("expected at most 1 argument, got %d", len(sources))
	}
	for _, source := range sources {
		if other, ok := source.(*value.Dict); ok {
			r.spend(other.Len() * 4 * itemCost)
			d.Update(other)
			continue
		}
		for i, item := range r.items(source) {
			pair := r.items(item)
			if len(pair) != 2 {
				fail("dictionary update sequence element #%d has length %d; 2 is required", i, len(pair))
			}
			d.Set(r.key(pair[0]), pair[1])
		}
	}
	d.Update(keywords)
	return d
}

func dictMethods() library {
	return library{
		"keys|values|items(d)": func(c *call) any { return &view{c.name, c.mapping(0)} },
		"get|setdefault(d, key, default=None)": func(c *call) any {
			if v, ok := c.mapping(0).Lookup(c.key(c.args[1])); ok {
				return v
			}
			if c.name == "setdefault" {
				c.mapping(0).Set(c.args[1], c.args[2])
			}
			return c.args[2]
		},
		"update(d, *other, **kwargs)": func(c *call) any {
			c.update(c.mapping(0), c.rest, c.keywords)
			return nil
		},
		"pop(d, key, *default)": func(c *call) any {
			d := c.mapping(0)
			if len(c.rest) > 0 && !d.Has(c.key(c.args[1])) {
				return c.rest[0]
			}
			v := c.lookup(d, c.args[1])
			c.spend(d.Len())
			d.Delete(c.args[1])
			return v
		},
		"popitem(d, last=True)": func(c *call) any {
			d, i := c.mapping(0), 0
			if d.Len() == 0 {
				fail("popitem(): dictionary is empty")
			}
			if c.flag(1) {
				i = d.Len() - 1
			}
			key, v := d.At(i)
			c.spend(d.Len() - i)
			d.Delete(key)
			return value.Tuple{key, v}
		},
		"copy(d)": func(c *call) any {
			c.spend(c.mapping(0).Len() * 4 * itemCost)
			return c.mapping(0).Clone()
		},
		"clear(d)": func(c *call) any {
			c.mapping(0).Clear()
			return nil
		},
		"fromkeys(d, keys, value=None)": func(c *call) any { return c.fromKeys(c.args[1], c.args[2]) },
	}
}

func (r *run) fromKeys(keys, v any) *value.Dict {
	d := &value.Dict{}
	for _, key := range r.items(keys) {
		d.Set(r.key(key), v)
	}
	return d
}

// combine applies a set operation to lists, keeping their order and any repeats.
func (r *run) combine(operation string, a, b any) []any {
	those := func(from, other any, in bool) []any {
		has := r.searcher(other)
		return slices.DeleteFunc(r.items(from), func(item any) bool { return has(item) != in })
	}
	switch operation {
	case "union":
		return append(r.items(a), r.items(b)...)
	case "difference":
		return those(a, b, false)
	case "symmetric_difference":
		return append(those(a, b, false), those(b, a, false)...)
	}
	return those(a, b, true)
}

// searcher returns [run.contains] for a container that is searched many times. It indexes a list of strings and integers.
func (r *run) searcher(container any) func(item any) bool {
	indexable := func(item any) bool {
		_, isString := item.(string)
		_, isInt := item.(int)
		return isString || isInt
	}
	var index map[any]bool
	if items, isList := value.Items(container); isList && !slices.ContainsFunc(items, func(item any) bool { return !indexable(item) }) {
		r.spend(len(items) * 2 * itemCost)
		index = make(map[any]bool, len(items))
		for _, item := range items {
			index[item] = true
		}
	}
	return func(item any) bool {
		if index != nil && indexable(item) {
			return index[item]
		}
		return r.contains(container, item)
	}
}

func (r *run) setOperation(operation string, a, b any) *view {
	return r.orderedSet(r.combine(operation, r.newSet(r.items(a)), r.newSet(r.items(b))))
}

// orderedSet puts integers in the order in which a Python set holds small ones.
// Python's order of strings changes from run to run; ours is that of their arrival.
func (r *run) orderedSet(items []any) *view {
	if !slices.ContainsFunc(items, func(item any) bool { return value.TypeName(item) != "int" }) {
		items = r.sorted(items, func(item any) any { return item }, false)
	}
	return r.newSet(items)
}

func setMethods() library {
	return library{
		"union|intersection|difference|symmetric_difference(set, other)": func(c *call) any {
			return c.setOperation(c.name, c.args[0], c.args[1])
		},
		"issubset(set, other)":   func(c *call) any { return !c.setOperation("difference", c.args[0], c.args[1]).Truth() },
		"issuperset(set, other)": func(c *call) any { return !c.setOperation("difference", c.args[1], c.args[0]).Truth() },
		"isdisjoint(set, other)": func(c *call) any { return !c.setOperation("intersection", c.args[0], c.args[1]).Truth() },
		"add(set, item)": func(c *call) any {
			c.args[0].(*view).dict.Set(c.key(c.args[1]), nil)
			return nil
		},
		"discard(set, item)": func(c *call) any {
			c.spend(c.length(c.args[0]))
			c.args[0].(*view).dict.Delete(c.key(c.args[1]))
			return nil
		},
	}
}

func numberMethods() library {
	integer := func(c *call) string {
		n := toBig(c.args[0])
		if n == nil {
			c.wrongType(c.args[0], "an integer")
		}
		return strings.TrimLeft(n.Text(2), "-0")
	}
	return library{
		"bit_length(n)": func(c *call) any { return len(integer(c)) },
		"bit_count(n)":  func(c *call) any { return strings.Count(integer(c), "1") },
		"is_integer(n)": func(c *call) any { return math.Mod(toFloat(c.args[0]), 1) == 0 },
	}
}
