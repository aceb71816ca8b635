package jinja

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/python/value"
)

func sequenceFilters() library {
	return library{
		"length|count(obj)": func(c *call) any { return c.length(c.args[0]) },
		"list(value)":       func(c *call) any { return value.NewList(c.list(0)...) },
		"items(value)": func(c *call) any {
			if isUndefined(c.args[0]) {
				return generate(nil)
			}
			return &generator{next: (&view{"items", c.mapping(0)}).iterate()}
		},
		"first(seq)": func(c *call) any {
			if item, ok := c.iterate(c.args[0])(); ok {
				return item
			}
			return c.undefined("No first item, sequence was empty.")
		},
		"last(seq)": func(c *call) any {
			items, ok := value.Items(c.args[0])
			if !ok {
				items = c.list(0)
			}
			if len(items) == 0 {
				return c.undefined("No last item, sequence was empty.")
			}
			return items[len(items)-1]
		},
		"random(seq)": func(c *call) any {
			if n := c.length(c.args[0]); n > 0 {
				return c.getItem(c.args[0], rand.IntN(n))
			}
			return c.undefined("No random item, sequence was empty.")
		},
		"reverse(value)": func(c *call) any {
			if s, ok := c.args[0].(string); ok {
				return c.slice(s, nil, nil, -1)
			}
			items := c.list(0)
			slices.Reverse(items)
			if _, ok := c.args[0].(*generator); ok {
				return value.NewList(items...)
			}
			return generate(items)
		},
		"join(value, d='', attribute=None)": func(c *call) any {
			items, get := c.list(0), c.getter(c.args[2], nil, true)
			for i := range items {
				items[i] = get(items[i])
			}
			return c.join(items, c.text(1), c.autoescape)
		},
		"sum(iterable, attribute=None, start=0)": func(c *call) any {
			total, get := c.args[2], c.getter(c.args[1], nil, true)
			for _, item := range c.list(0) {
				total = c.binary("+", total, get(item))
			}
			return total
		},
		"sort(value, reverse=False, case_sensitive=False, attribute=None)": filterSort,
		"dictsort(value, case_sensitive=False, by='key', reverse=False)":   filterDictSort,
		"groupby(value, attribute, default=None, case_sensitive=False)":    filterGroupBy,
		"batch(value, linecount, fill_with=None)":                          filterBatch,
		"slice(value, slices, fill_with=None)":                             filterSlice,
		"map(value, *args, **kwargs)":                                      filterMap,
		"select|reject|selectattr|rejectattr(value, *args, **kwargs)":      filterSelect,
	}
}

// getter returns what follows a path such as "a.b.0" from an item, lower-cased unless keepCase.
func (r *run) getter(attribute, fallback any, keepCase bool) func(any) any {
	var path []any
	if dotted, ok := attribute.(string); ok {
		for part := range strings.SplitSeq(dotted, ".") {
			path = r.push(path, indexOrName(part))
		}
	} else if attribute != nil {
		path = []any{attribute}
	}
	return func(item any) any {
		r.spend(len(path))
		for _, key := range path {
			if item = r.getItem(item, key); fallback != nil && isUndefined(item) {
				item = fallback
			}
		}
		if s, ok := item.(string); ok && !keepCase {
			r.spend(len(s))
			return strings.ToLower(s)
		}
		return item
	}
}

func filterSort(c *call) any {
	key := c.getter(c.args[3], nil, c.flag(2))
	if several, _ := c.args[3].(string); strings.Contains(several, ",") {
		var getters []func(any) any
		for attribute := range strings.SplitSeq(several, ",") {
			getters = append(getters, c.getter(attribute, nil, c.flag(2)))
		}
		key = func(item any) any {
			var keys []any
			for _, get := range getters {
				keys = c.push(keys, get(item))
				blank(keys[len(keys)-1])
			}
			return value.Tuple(keys)
		}
	}
	return value.NewList(c.sortedLoosely(c.list(0), key, c.flag(1))...)
}

// sortedLoosely accepts equal keys of a type that has no order, such as None:
// Jinja's sort wraps each key in a list.
func (r *run) sortedLoosely(items []any, key func(any) any, reverse bool) []any {
	return r.sorted(items, func(item any) any {
		k := key(item)
		if _, isString := k.(string); isString || value.IsNumber(k) || isUndefined(k) {
			return k
		}
		return value.Tuple{k}
	}, reverse)
}

func filterDictSort(c *call) any {
	by := slices.Index([]any{"key", "value"}, any(c.text(2)))
	if by < 0 {
		fail(`You can only sort by either "key" or "value"`)
	}
	return value.NewList(c.sorted(c.items(&view{"items", c.mapping(0)}), c.getter(by, nil, c.flag(1)), c.flag(3))...)
}

func filterGroupBy(c *call) any {
	key, label := c.getter(c.args[1], c.args[2], c.flag(3)), c.getter(c.args[1], c.args[2], true)
	groups := value.NewList()
	var members *value.List
	if c.groups == nil {
		c.groups = map[*any]bool{}
	}
	for _, item := range c.sorted(c.list(0), key, false) {
		if members == nil || !c.equal(key(members.Items[0]), key(item)) {
			members = value.NewList()
			pair := value.Tuple{label(item), members}
			groups.Append(pair)
			c.groups[&pair[0]] = true
		}
		members.Append(item)
	}
	return groups
}

func filterBatch(c *call) any {
	size := c.int(1)
	if size < 1 {
		fail("batch() needs a positive size")
	}
	var batches []any
	for batch := range slices.Chunk(c.list(0), size) {
		for c.args[2] != nil && len(batch) < size {
			batch = c.push(batch, c.args[2])
		}
		batches = c.push(batches, value.NewList(batch...))
	}
	return generate(batches)
}

func filterSlice(c *call) any {
	items, count := c.list(0), c.int(1)
	if count < 1 {
		fail("slice() needs a positive number of slices")
	}
	var columns []any
	for size, longer := len(items)/count, len(items)%count; len(columns) < count; longer-- {
		n := size + max(0, min(1, longer))
		column := value.NewList(items[:n:n]...)
		if items = items[n:]; c.args[2] != nil && longer <= 0 {
			column.Append(c.args[2])
		}
		columns = c.push(columns, column)
	}
	return generate(columns)
}

// applier returns what applies the filter or test that args name, with the rest of them.
func (c *call) applier(kind string, from table, args []any) func(any) any {
	return func(item any) any {
		b := from[c.asString(args[0])]
		if b == nil {
			failUnknown(RuntimeError, fmt.Sprintf("No %s named %s.", kind, c.repr(args[0])), kind, value.Str(args[0]))
		}
		var keywords *value.Dict
		if c.keywords.Len() > 0 {
			keywords = c.keywords.Clone()
		}
		return b.call(c.run, append([]any{item}, args[1:]...), keywords)
	}
}

// source iterates over the subject, of which anything false counts as empty.
func (c *call) source() iterator {
	if !c.flag(0) {
		return overSlice(nil)
	}
	return c.iterate(c.args[0])
}

func filterMap(c *call) any {
	apply := c.applier("filter", tables().filters, c.rest)
	if len(c.rest) == 0 {
		attribute, ok := c.keywords.Delete("attribute")
		fallback, _ := c.keywords.Delete("default")
		if !ok || c.keywords.Len() > 0 {
			fail("map requires a filter argument, or attribute= with an optional default=")
		}
		apply = c.getter(attribute, fallback, true)
	}
	next := c.source()
	return derive(c.args[0], func() (any, bool) {
		if item, ok := next(); ok {
			return apply(item), true
		}
		return nil, false
	})
}

func filterSelect(c *call) any {
	args, get := c.rest, c.getter(nil, nil, true)
	if strings.HasSuffix(c.name, "attr") {
		if len(args) == 0 {
			fail("Missing parameter for attribute name")
		}
		args, get = args[1:], c.getter(args[0], nil, true)
	}
	test := func(item any) any { return item }
	if len(args) > 0 {
		test = c.applier("test", tables().tests, args)
	}
	next, want := c.source(), strings.HasPrefix(c.name, "select")
	return derive(c.args[0], func() (any, bool) {
		for item, ok := next(); ok; item, ok = next() {
			if c.spend(1); c.truth(test(get(item))) == want {
				return item, true
			}
		}
		return nil, false
	})
}
