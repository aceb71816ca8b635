package jinja

import (
	"cmp"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/python/value"
)

func saltDataFilters() library {
	return library{
		"sequence(data)": func(c *call) any {
			if ofType("list", "tuple", "set", "dict")(c) == true {
				return c.args[0]
			}
			return value.NewList(c.args[0])
		},
		"is_list(value)": ofType("list"),
		"is_iter(thing)": func(c *call) any { return isCollection(c.args[0]) },
		// Unlike Jinja's own, Salt's min, max and unique tell case apart.
		"min|max(obj, case_sensitive=True, attribute=None)": func(c *call) any {
			items, key, better := c.list(0), c.getter(c.args[2], nil, c.flag(1)), map[string]string{"min": "<", "max": ">"}[c.name]
			if len(items) == 0 {
				fail("%s() arg is an empty sequence", c.name)
			}
			best := items[0]
			for _, item := range items[1:] {
				if c.relation(better, key(item), key(best)) {
					best = item
				}
			}
			return best
		},
		"avg(lst)": func(c *call) any {
			if f, ok := parseFloat(c.args[0]); ok {
				return f
			}
			total, items := any(0), c.list(0)
			for _, item := range items {
				total = c.binary("+", total, item)
			}
			return c.binary("/", total, len(items))
		},
		"unique(values, case_sensitive=True, attribute=None)": func(c *call) any {
			if !c.flag(1) || c.args[2] != nil {
				return c.uniqueBy(c.list(0), c.getter(c.args[2], nil, c.flag(1)))
			}
			if givesSet(c.args[0]) {
				return c.orderedSet(c.list(0))
			}
			return c.unique(c.list(0))
		},
		"union|intersect|difference|symmetric_difference(lst1, lst2)": func(c *call) any {
			a, b := c.args[0], c.args[1]
			if givesSet(a) && givesSet(b) {
				return c.setOperation(c.name, a, b)
			}
			if _, isString := b.(string); !isString {
				b = value.NewList(c.list(1)...)
			}
			return c.unique(c.combine(c.name, value.NewList(c.list(0)...), b))
		},
		"sorted_ignorecase(to_sort)": func(c *call) any {
			return value.NewList(c.sorted(c.list(0), c.getter(nil, nil, false), false)...)
		},
		"exactly_n_true|exactly_one_true(iterable, amount=1)": func(c *call) any {
			return len(slices.DeleteFunc(c.list(0), func(item any) bool { return !c.truth(item) })) == c.int(1)
		},
		"substring_in_list(string_to_search_for, list_to_search)": func(c *call) any {
			return slices.ContainsFunc(c.list(1), func(item any) bool { return c.contains(item, c.args[0]) })
		},
		"method_call(obj, f_name, *f_args, **f_kwargs)": func(c *call) any {
			if method, ok := c.attribute(c.args[0], c.string(1)); ok {
				return c.call(method, c.rest, c.keywords)
			}
			return nil
		},
		"flatten(data, levels=None, preserve_nulls=False)": func(c *call) any {
			levels := value.MaxDepth
			if c.weigh(c.args[0]); c.args[1] != nil {
				levels = min(levels, c.int(1))
			}
			return value.NewList(c.flatten(nil, c.args[0], levels, c.flag(2))...)
		},
		"traverse(data, key, default=None, delimiter=':')": filterTraverse,
		"compare_lists(old=None, new=None)": func(c *call) any {
			changes := &value.Dict{}
			for i, side := range []string{"new", "old"} {
				if only := c.combine("difference", c.args[1-i], c.args[i]); len(only) > 0 {
					changes.Set(side, value.NewList(only...))
				}
			}
			return changes
		},
		"compare_dicts(old=None, new=None)": filterCompareDicts,
		"set_dict_key_value|update_dict_key_value|append_dict_key_value|extend_dict_key_value" +
			"(in_dict, keys, value, delimiter=':', ordered_dict=False)": filterDictKeyValue,
		"json_encode_list|json_decode_list|json_encode_dict|json_decode_dict(data)": func(c *call) any {
			c.weigh(c.args[0])
			return encodeStrings(c.args[0])
		},
		"json_query(data, expr)":                                  filterJSONQuery,
		"to_entries(data)":                                        filterToEntries,
		"from_entries(entries)":                                   filterFromEntries,
		"mysql_to_dict(data, key)":                                filterMySQLToDict,
		"random_sample(value, size, seed=None)":                   func(c *call) any { return c.sample(c.list(0), c.int(1), c.args[2]) },
		"random_shuffle(value, seed=None)":                        func(c *call) any { return c.sample(c.list(0), c.length(c.args[0]), c.args[1]) },
		"zip(first, *others)":                                     serializing(func(c *call) any { return c.zip(false, nil) }),
		"zip_longest(first, *others, **fillvalue)":                serializing(func(c *call) any { return c.zip(true, c.keywords.Get("fillvalue")) }),
		"product(first, *others, **repeat)":                       serializing(filterProduct),
		"permutations(iterable, r=None)":                          serializing(filterArrangements),
		"combinations|combinations_with_replacement(iterable, r)": serializing(filterArrangements),
		"compress(data, selectors)": serializing(func(c *call) any {
			var kept []any
			data, selectors := c.list(0), c.list(1)
			for i := range min(len(data), len(selectors)) {
				if c.truth(selectors[i]) {
					kept = append(kept, data[i])
				}
			}
			return generate(kept)
		}),
	}
}

func isCollection(v any) bool { return value.TypeName(v) != "str" && iterable(v) }

// givesSet reports whether Python can hash v, for which Salt's filters return a set in place of a list.
func givesSet(v any) bool {
	return !slices.Contains([]string{"list", "dict", "set", "dict_keys", "dict_items"}, value.TypeName(v))
}

func (r *run) unique(items []any) *value.List { return r.uniqueBy(items, r.getter(nil, nil, true)) }

func (r *run) uniqueBy(items []any, keyOf func(any) any) *value.List {
	kept, unhashable, seen := value.NewList(), value.NewList(), &value.Dict{}
	for _, item := range items {
		key := keyOf(item)
		switch blank(key); {
		case r.hashable(key) && !seen.Has(key):
			seen.Set(key, nil)
		case !r.hashable(key) && !r.contains(unhashable, key):
			unhashable.Append(key)
		default:
			continue
		}
		kept.Append(item)
	}
	return kept
}

func (r *run) flatten(out []any, data any, levels int, keepNulls bool) []any {
	for _, item := range r.items(data) {
		switch {
		case !keepNulls && (item == nil || item == "None" || item == "null"):
		case levels > 0 && isCollection(item):
			out = r.flatten(out, item, levels-1, keepNulls)
		default:
			out = r.push(out, item)
		}
	}
	return out
}

// path splits the second argument at the fourth.
func (c *call) path() []any {
	if c.string(3) == "" {
		fail("empty separator")
	}
	return c.strings(strings.Split(c.string(1), c.string(3))).Items
}

func filterTraverse(c *call) any {
	data, keys := c.args[0], []any{c.args[1]}
	if c.needDefined(data); value.TypeName(c.args[1]) == "str" {
		keys = c.path()
	} else if iterable(c.args[1]) {
		keys = c.list(1)
	}
	for _, key := range keys {
		if items, isList := value.Items(data); isList {
			c.spend(len(items))
		}
		var ok bool
		if data, ok = value.Step(data, c.key(key)); !ok {
			return c.args[2]
		}
	}
	return data
}

func filterCompareDicts(c *call) any {
	before, after, changes := c.mapping(0), c.mapping(1), &value.Dict{}
	for _, key := range c.unique(c.combine("union", after, before)).Items {
		old, had := before.Lookup(key)
		now, has := after.Lookup(key)
		switch {
		case !had:
			changes.Set(key, value.NewDict("old", "", "new", now))
		case !has:
			changes.Set(key, value.NewDict("new", "", "old", old))
		case !c.equal(old, now):
			changes.Set(key, value.NewDict("old", old, "new", now))
		}
	}
	return changes
}

func filterDictKeyValue(c *call) any {
	d, keys := c.mapping(0), c.path()
	for _, key := range keys[:len(keys)-1] {
		if d.Dict(key) == nil {
			d.Set(key, &value.Dict{Ordered: c.flag(4)})
		}
		d = d.Dict(key)
	}
	last := keys[len(keys)-1]
	switch verb, _, _ := strings.Cut(c.name, "_"); {
	case verb == "set":
		d.Set(last, c.args[2])
	case d.Get(last) == nil && verb == "update":
		d.Set(last, c.update(&value.Dict{Ordered: c.flag(4)}, c.args[2:3], nil))
	default:
		if d.Get(last) == nil {
			d.Set(last, value.NewList())
		}
		method, ok := c.attribute(d.Get(last), verb)
		if !ok {
			fail("The last key contains a %s, which cannot %s.", value.TypeName(d.Get(last)), verb)
		}
		c.call(method, c.args[2:3], nil)
	}
	return c.args[0]
}

func encodeStrings(v any) any {
	switch v := v.(type) {
	case string:
		return value.Bytes(v)
	case *value.Dict:
		out := &value.Dict{}
		for key, item := range v.All() {
			if s, ok := key.(string); ok {
				key = value.Bytes(s)
			}
			out.Set(key, encodeStrings(item))
		}
		return out
	}
	items, ok := value.Items(v)
	if !ok {
		return v
	}
	out := value.NewList()
	for _, item := range items {
		out.Append(encodeStrings(item))
	}
	return out
}

func filterToEntries(c *call) any {
	if c.needDefined(c.args[0]); ofType("dict", "list")(c) == false {
		fail("Input data must be a dict or list")
	}
	entries := c.list(0)
	c.spend(len(entries) * stepCost)
	for i, item := range entries {
		if d, ok := c.args[0].(*value.Dict); ok {
			entries[i] = value.NewDict("key", item, "value", d.Get(item))
		} else {
			entries[i] = value.NewDict("key", i, "value", item)
		}
	}
	return value.NewList(entries...)
}

func filterFromEntries(c *call) any {
	out := &value.Dict{}
	for _, item := range c.list(0) {
		entry := &value.Dict{}
		for key, v := range c.dict(item, "an entry").All() {
			entry.Set(strings.ToLower(c.str(key)), v)
			c.spend(itemCost)
		}
		for _, name := range []string{"key", "name"} {
			if key := entry.Get(name); c.truth(key) {
				out.Set(c.key(key), entry.Get("value"))
				break
			}
		}
	}
	return out
}

func filterMySQLToDict(c *call) any {
	rows := &value.Dict{}
	var headers []string
	for _, item := range c.list(0) {
		line := c.asString(item)
		if c.spend(len(line) * itemCost); line == "" || line[0] == '+' {
			continue
		}
		cells := strings.Split(line, "|")
		if len(headers) < 2 {
			headers = cells
			continue
		}
		row := &value.Dict{}
		for i := 1; i < min(len(headers)-1, len(cells)); i++ {
			row.Set(strings.TrimSpace(headers[i]), c.toNumber(strings.TrimSpace(cells[i])))
		}
		rows.Set(c.lookup(row, c.args[1]), row)
	}
	return rows
}

func (c *call) pools() [][]any {
	pools := [][]any{c.list(0)}
	for _, other := range c.rest {
		pools = append(pools, c.items(other))
	}
	return pools
}

func (c *call) zip(longest bool, fill any) any {
	pools := c.pools()
	byLength := func(a, b []any) int { return cmp.Compare(len(a), len(b)) }
	n := len(slices.MinFunc(pools, byLength))
	if longest {
		n = len(slices.MaxFunc(pools, byLength))
	}
	c.reserve(n, len(pools)*itemCost)
	rows := make([]any, n)
	for i := range rows {
		row := slices.Repeat(value.Tuple{fill}, len(pools))
		for j, pool := range pools {
			if i < len(pool) {
				row[j] = pool[i]
			}
		}
		rows[i] = row
	}
	return generate(rows)
}

func filterProduct(c *call) any {
	pools := c.pools()
	if repeat, ok := c.keywords.Lookup("repeat"); ok {
		c.reserve(c.asInt(repeat), len(pools)*stepCost)
		pools = slices.Repeat(pools, max(0, c.asInt(repeat)))
	}
	return c.tuples(pools, func([]int, int) bool { return true })
}

func filterArrangements(c *call) any {
	pool := c.list(0)
	length := len(pool)
	if c.args[1] != nil {
		length = max(0, c.int(1))
	}
	c.reserve(length, stepCost)
	return c.tuples(slices.Repeat([][]any{pool}, length), func(chosen []int, next int) bool {
		switch n := len(chosen); c.name {
		case "permutations":
			return !slices.Contains(chosen, next)
		case "combinations":
			return (n == 0 || next > chosen[n-1]) && len(pool)-next >= length-n
		default:
			return n == 0 || next >= chosen[n-1]
		}
	})
}

// tuples returns every way to take one item from each pool in which allowed accepts each index.
func (r *run) tuples(pools [][]any, allowed func(chosen []int, next int) bool) *generator {
	if len(pools) > maxNesting {
		fail("the tuples would pass the size limit of %d items", maxNesting)
	}
	var all []any
	var extend func(chosen []int)
	extend = func(chosen []int) {
		if r.spend(stepCost + len(chosen)*itemCost); len(chosen) == len(pools) {
			tuple := make(value.Tuple, len(chosen))
			for i, index := range chosen {
				tuple[i] = pools[i][index]
			}
			all = r.push(all, tuple)
			return
		}
		for next := range pools[len(chosen)] {
			if r.spend(1); allowed(chosen, next) {
				extend(append(chosen, next))
			}
		}
	}
	extend(nil)
	return generate(all)
}
