package jinja

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/natron-salt/natron/internal/python/value"
)

// library declares built-in functions by their Python signatures, such as
// "d|default(value, fallback=”, boolean=False)". A default is None, a bool, a
// number or a quoted word; *rest and **rest collect further arguments. For a
// filter, a test or a method, the first parameter is the subject.
type library map[string]func(c *call) any

type builtin struct {
	object
	name           string
	params         []string
	defaults       []any // of the last parameters
	variadic, open bool
	ofString       bool // a method of strings
	fn             func(c *call) any
}

type table map[string]*builtin

func newTable(libraries ...library) table {
	t := table{}
	for _, lib := range libraries {
		for signature, fn := range lib {
			names, params, _ := strings.Cut(strings.TrimSuffix(signature, ")"), "(")
			for name := range strings.SplitSeq(names, "|") {
				t[name] = newBuiltin(name, params, fn)
			}
		}
	}
	return t
}

func newBuiltin(name, params string, fn func(c *call) any) *builtin {
	b := &builtin{name: name, fn: fn}
	for param := range strings.SplitSeq(params, ", ") {
		param, text, hasDefault := strings.Cut(param, "=")
		switch {
		case strings.HasPrefix(param, "**"):
			b.open = true
		case strings.HasPrefix(param, "*"):
			b.variadic = true
		case param != "":
			b.params = append(b.params, param)
		}
		if hasDefault {
			b.defaults = append(b.defaults, defaultValue(text))
		}
	}
	return b
}

func defaultValue(text string) any {
	if text[0] == '\'' {
		return strings.Trim(text, "'")
	}
	if v, ok := constantNamed(text); ok {
		return v
	}
	if n, err := strconv.Atoi(text); err == nil {
		return n
	}
	return must(strconv.ParseFloat(text, 64))
}

type builtins struct {
	filters, tests, globals, queries                 table
	str, bytes, list, tuple, dict, set, number, time table
}

var (
	builtinsOnce sync.Once
	allBuiltins  builtins
)

// tables builds the tables on first use, which keeps it out of a command's start.
func tables() *builtins {
	builtinsOnce.Do(func() {
		allBuiltins = builtins{
			filters: newTable(textFilters(), htmlFilters(), numberFilters(), sequenceFilters(),
				serializerFilters(), saltTextFilters(), saltDataFilters(), saltSystemFilters(), networkFilters()),
			tests: newTable(tests()), globals: newTable(globals()), queries: newTable(queryFunctions()),
			str: newTable(stringMethods()), bytes: newTable(bytesMethods()), tuple: newTable(tupleMethods()),
			list: newTable(tupleMethods(), listMethods()), dict: newTable(dictMethods()), set: newTable(setMethods()),
			number: newTable(numberMethods()), time: newTable(timeMethods()),
		}
		for _, method := range allBuiltins.str {
			method.ofString = true
		}
	})
	return &allBuiltins
}

func (b *builtins) methodsOf(v any) table {
	switch v := v.(type) {
	case *value.Dict:
		return b.dict
	case string:
		return b.str
	case *value.List:
		return b.list
	case value.Tuple, intRange:
		return b.tuple
	case value.Bytes:
		return b.bytes
	case time.Time:
		return b.time
	case *view:
		if v.kind == "set" {
			return b.set
		}
	}
	if value.IsNumber(v) {
		return b.number
	}
	return nil
}

func (b *builtin) TypeName() string { return "function" }
func (b *builtin) Repr() string     { return "<function " + b.name + ">" }

// call takes over args and keywords.
func (b *builtin) call(r *run, args []any, keywords *value.Dict) any {
	c := &call{run: r, name: b.name, args: args, keywords: keywords}
	if n := len(b.params); len(args) > n {
		if !b.variadic {
			fail("%s() takes at most %d arguments (%s), but %d were given", b.name, n, strings.Join(b.params, ", "), len(args))
		}
		c.args, c.rest = args[:n], args[n:]
	}
	for i := len(c.args); i < len(b.params); i++ {
		v, ok := keywords.Delete(b.params[i])
		if !ok {
			j := i - len(b.params) + len(b.defaults)
			if j < 0 {
				fail("%s() missing required argument: '%s'", b.name, b.params[i])
			}
			v = b.defaults[j]
		}
		c.args = append(c.args, v)
	}
	if keywords.Len() > 0 && !b.open {
		key, _ := keywords.At(0)
		if slices.Contains(b.params, key.(string)) {
			fail("%s() got multiple values for argument '%s'", b.name, key)
		}
		fail("%s() got an unexpected keyword argument '%s'", b.name, key)
	}
	r.step()
	var subject string
	if len(c.args) > 0 {
		subject, _ = c.args[0].(string)
		r.spend(len(subject) / 8)
	}
	var result any
	if r.safe != nil && subject != "" {
		result = c.callWithMarkup(b, subject)
	} else {
		result = b.fn(c)
	}
	if s, ok := result.(string); ok && (len(c.args) == 0 || c.args[0] != result) {
		r.reserve(1, len(s))
	}
	return result
}

// call is one use of a builtin, with its arguments in the order of the signature.
type call struct {
	*run
	name     string
	args     []any
	rest     []any
	keywords *value.Dict
}

func (c *call) wrongType(v any, want string) {
	c.needDefined(v)
	fail("%s() needs %s, not %s", c.name, want, value.TypeName(v))
}

// text is str of an argument.
func (c *call) text(i int) string { return c.str(c.args[i]) }

// string is an argument that must be a string.
func (c *call) string(i int) string { return c.asString(c.args[i]) }

func (c *call) asString(v any) string {
	s, ok := value.Text(v)
	if !ok {
		c.wrongType(v, "a str")
	}
	return s
}

func (c *call) int(i int) int { return c.asInt(c.args[i]) }

func (c *call) asInt(v any) int {
	n, ok := smallInt(v)
	if !ok {
		c.wrongType(v, "an integer")
	}
	return n
}

func (c *call) flag(i int) bool  { return c.truth(c.args[i]) }
func (c *call) list(i int) []any { return c.items(c.args[i]) }

func (c *call) mapping(i int) *value.Dict {
	d, ok := c.args[i].(*value.Dict)
	if !ok {
		c.wrongType(c.args[i], "a dict")
	}
	return d
}

// strings returns a list of texts, and counts it.
func (c *call) strings(texts []string) *value.List {
	c.reserve(len(texts), itemCost)
	return value.StringList(texts)
}

// method is a builtin with its first argument given.
type method struct {
	*builtin
	owner any
}

func (m *method) Repr() string {
	return "<built-in method " + m.name + " of " + value.TypeName(m.owner) + " object>"
}

func (m *method) call(r *run, args []any, keywords *value.Dict) any {
	all := append(make([]any, 0, max(len(m.params), 1+len(args))), m.owner)
	return m.builtin.call(r, append(all, args...), keywords)
}

// closure returns a function of any positional arguments.
func closure(name string, fn func(args []any) any) *builtin {
	return &builtin{name: name, variadic: true, fn: func(c *call) any { return fn(c.rest) }}
}

// fullContext is show_full_context(): every variable, with objects as their repr.
func (r *run) fullContext(f *frame) any {
	vars := f.visible(r)
	for name := range r.env.Globals {
		if _, ok := vars[name]; !ok {
			vars[name], _ = r.global(name)
		}
	}
	out := &value.Dict{}
	for _, name := range slices.Sorted(maps.Keys(vars)) {
		out.Set(name, vars[name])
		if o, ok := vars[name].(value.Object); ok {
			out.Set(name, o.Repr())
		}
	}
	return out
}
