package jinja

import (
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/python/value"
)

func globals() library {
	return library{
		"range(*bounds)":         globalRange,
		"dict(*items, **kwargs)": func(c *call) any { return c.update(&value.Dict{}, c.rest, c.keywords) },
		"odict(*items, **kwargs)": func(c *call) any {
			return c.update(&value.Dict{Ordered: true}, c.rest, c.keywords)
		},
		"namespace(*items, **kwargs)": func(c *call) any {
			return &namespace{attrs: c.update(&value.Dict{}, c.rest, c.keywords), unshared: map[string]*value.List{}}
		},
		"cycler(*items)": func(c *call) any {
			if len(c.rest) == 0 {
				fail("at least one item has to be provided")
			}
			return &cycler{items: c.rest}
		},
		"joiner(sep=None)": func(c *call) any {
			next, separator := any(""), c.args[0]
			if separator == nil {
				separator = ", "
			}
			return closure("joiner", func([]any) (text any) {
				text, next = next, separator
				return text
			})
		},
		"lipsum(n=5, html=True, min=20, max=100)": globalLipsum,
		"raise(msg)": func(c *call) any {
			fail("%s", c.text(0))
			return nil
		},
		"ifelse(*args, **kwargs)": globalIfElse,
	}
}

// attr gives dict.fromkeys, and nothing else.
func (b *builtin) attr(r *run, name string) (any, bool) {
	if b.name != "dict" || name != "fromkeys" {
		return nil, false
	}
	return r.attribute(&value.Dict{}, name)
}

func globalRange(c *call) any {
	bounds := []int{0, 0, 1}
	if len(c.rest) == 0 || len(c.rest) > 3 {
		fail("range expected 1 to 3 arguments, got %d", len(c.rest))
	}
	for i, v := range c.rest {
		if _, ok := smallInt(v); !ok {
			c.needDefined(v)
			fail("'%s' object cannot be interpreted as an integer", value.TypeName(v))
		}
		bounds[i] = c.asInt(v)
	}
	if len(c.rest) == 1 {
		bounds[0], bounds[1] = 0, bounds[0]
	}
	if bounds[2] == 0 {
		fail("range() arg 3 must not be zero")
	}
	n := newRange(bounds[0], bounds[1], bounds[2])
	if n.count > MaxRange {
		fail("Range too big. The sandbox blocks ranges larger than MAX_RANGE (%d), which is the limit.", MaxRange)
	}
	return n
}

func globalLipsum(c *call) any {
	words := strings.Fields("lorem ipsum dolor sit amet consectetur adipiscing elit sed do eiusmod tempor ut labore et magna aliqua")
	var paragraphs []any
	for range c.int(0) {
		var text []any
		for range c.int(2) + rand.IntN(max(1, c.int(3)-c.int(2))) {
			text = c.push(text, words[rand.IntN(len(words))])
		}
		paragraph := capitalize(c.join(text, " ", false)) + "."
		if c.flag(1) {
			paragraph = "<p>" + paragraph + "</p>"
		}
		paragraphs = c.push(paragraphs, paragraph)
	}
	if c.flag(1) {
		return c.markSafe(c.join(paragraphs, "\n", false))
	}
	return c.join(paragraphs, "\n\n", false)
}

// globalIfElse returns the value after the first target that matches, or the last argument.
func globalIfElse(c *call) any {
	if len(c.rest)%2 == 0 {
		fail("The ifelse function must have an odd number of arguments!")
	}
	const fallback = "SALT_IFELSE_FUNCTION_DEFAULT"
	lookup := &value.Dict{}
	for i := 0; i+1 < len(c.rest); i += 2 {
		tgt := c.rest[i]
		if tgt == true {
			tgt = "*"
		}
		if tgt != false && !lookup.Has(c.key(tgt)) {
			lookup.Set(tgt, c.rest[i+1])
		}
	}
	lookup.Set(fallback, c.rest[len(c.rest)-1])
	keywords := c.keywords.Clone()
	keywords.Set("default", fallback)
	return c.callSalt("match.filter_by", []any{lookup}, keywords)
}

func ofType(names ...string) func(*call) any {
	return func(c *call) any { return slices.Contains(names, value.TypeName(c.args[0])) }
}

func related(op string) func(*call) any {
	return func(c *call) any { return c.relation(op, c.args[0], c.args[1]) }
}

func tests() library {
	remainder := func(c *call, divisor any, want int) any { return c.equal(c.binary("%", c.args[0], divisor), want) }
	return library{
		"defined(value)":          func(c *call) any { return !isUndefined(c.args[0]) },
		"undefined(value)":        func(c *call) any { return isUndefined(c.args[0]) },
		"none(value)":             func(c *call) any { return c.args[0] == nil },
		"true(value)":             func(c *call) any { return c.args[0] == true },
		"false(value)":            func(c *call) any { return c.args[0] == false },
		"boolean(value)":          ofType("bool"),
		"integer(value)":          ofType("int"),
		"float(value)":            ofType("float"),
		"number(value)":           ofType("int", "float", "bool"),
		"string(value)":           ofType("str"),
		"mapping(value)":          ofType("dict"),
		"list(value)":             ofType("list"),
		"iterable(value)":         func(c *call) any { return iterable(c.args[0]) },
		"odd(value)":              func(c *call) any { return remainder(c, 2, 1) },
		"even(value)":             func(c *call) any { return remainder(c, 2, 0) },
		"divisibleby(value, num)": func(c *call) any { return remainder(c, c.args[1], 0) },
		"lower(value)":            func(c *call) any { return isLower(c.text(0)) },
		"upper(value)":            func(c *call) any { return isUpper(c.text(0)) },
		"sameas(value, other)":    func(c *call) any { return same(c.args[0], c.args[1]) },
		"filter(value)":           func(c *call) any { return tables().filters[c.text(0)] != nil },
		"test(value)":             func(c *call) any { return tables().tests[c.text(0)] != nil },
		"sequence(value)": func(c *call) any {
			if u, ok := c.args[0].(*undefined); ok {
				return u.lenient
			}
			return ofType("str", "bytes", "list", "tuple", "dict", "range")(c)
		},
		"callable(value)": func(c *call) any {
			_, ok := c.args[0].(callable)
			return ok || isUndefined(c.args[0])
		},
		"escaped(value)": func(c *call) any {
			s, _ := c.args[0].(string)
			return c.isSafe(s)
		},
		"in(value, seq)":                 related("in"),
		"==|eq|equalto(value, other)":    related("=="),
		"!=|ne(value, other)":            related("!="),
		">|gt|greaterthan(value, other)": related(">"),
		">=|ge(value, other)":            related(">="),
		"<|lt|lessthan(value, other)":    related("<"),
		"<=|le(value, other)":            related("<="),
		"match(txt, rgx, ignorecase=False, multiline=False)": func(c *call) any {
			return must(c.regexp(2).Match(c.string(0))) != nil
		},
	}
}
