package jinja

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/python/value"
)

type callable interface {
	call(r *run, args []any, keywords *value.Dict) any
}

type attributed interface {
	attr(r *run, name string) (any, bool)
}

// object makes a type a value.Object that has nothing to say for itself.
type object struct{}

func (object) TypeName() string { return "object" }
func (object) Repr() string     { return "<object>" }
func (object) Truth() bool      { return true }

// undefined stands for what is not there. It can be stored and passed on; any
// other use fails, except that a lenient one is empty and false.
type undefined struct {
	owner   string // the type that lacks key; empty for a variable
	key     any
	hint    string // replaces the message
	lenient bool
	// function is the name, if salt was asked for it.
	function string
}

func (u *undefined) TypeName() string { return "Undefined" }
func (u *undefined) Repr() string     { return "Undefined" }
func (u *undefined) Truth() bool      { return false }

func (u *undefined) fail() {
	message := fmt.Sprintf("%.2000s", u.message())
	panic(&Error{Kind: UndefinedError, Message: message, Missing: Missing{Function: u.function}})
}

func (u *undefined) message() string {
	_, isName := u.key.(string)
	switch {
	case u.hint != "":
		return u.hint
	case u.owner == "":
		return fmt.Sprintf("'%s' is undefined", u.key)
	case isName:
		return fmt.Sprintf("'%s' has no attribute %s", u.owner, value.Repr(u.key))
	}
	return fmt.Sprintf("%s has no element %s", u.owner, value.Repr(u.key))
}

func (r *run) undefined(hint string) *undefined {
	return &undefined{hint: hint, lenient: r.env.AllowUndefined}
}

func (r *run) missing(owner, key any) *undefined {
	u := &undefined{owner: "None", key: key, lenient: r.env.AllowUndefined}
	if owner != nil {
		u.owner = value.TypeName(owner) + " object"
	}
	if _, isSalt := owner.(*saltTable); isSalt {
		u.function, _ = key.(string)
	}
	return u
}

func isUndefined(v any) bool {
	_, ok := v.(*undefined)
	return ok
}

// needDefined fails for any undefined value.
func (r *run) needDefined(v any) {
	if u, ok := v.(*undefined); ok {
		u.fail()
	}
}

// blank reports whether v is a lenient undefined value, and fails for a strict one.
func blank(v any) bool {
	u, ok := v.(*undefined)
	if ok && !u.lenient {
		u.fail()
	}
	return ok
}

func (r *run) truth(v any) bool {
	if b, ok := v.(bool); ok {
		return b
	}
	return !blank(v) && value.Truth(v)
}

// module is an imported template.
type module struct {
	object
	name, text string
	*instance
}

func (m *module) TypeName() string { return "TemplateModule" }
func (m *module) Repr() string     { return "<TemplateModule '" + m.name + "'>" }
func (m *module) String() string   { return m.text }

func (m *module) attr(_ *run, name string) (any, bool) {
	v, ok := m.vars[name]
	return v, ok && !m.imported[name] && !strings.HasPrefix(name, "_")
}

type namespace struct {
	object
	attrs *value.Dict
	// unshared has the attributes whose list nothing else refers to. See [appendStmt].
	unshared map[string]*value.List
}

func (n *namespace) TypeName() string { return "Namespace" }
func (n *namespace) Repr() string     { return "<Namespace>" }

func (n *namespace) attr(r *run, name string) (any, bool) {
	if n.unshared[name] == summed {
		n.attrs.Set(name, r.binary("+", n.attrs.Get(name), value.NewList()))
	}
	delete(n.unshared, name)
	return n.attrs.Lookup(name)
}

type cycler struct {
	object
	items []any
	index int
}

func (c *cycler) attr(_ *run, name string) (any, bool) {
	switch name {
	case "current":
		return c.items[c.index], true
	case "next":
		return closure(name, func([]any) any {
			item := c.items[c.index]
			c.index = (c.index + 1) % len(c.items)
			return item
		}), true
	case "reset":
		return closure(name, func([]any) any {
			c.index = 0
			return nil
		}), true
	}
	return nil, false
}

// iterator returns the next item, and false at the end.
type iterator func() (any, bool)

// generator is Python's: it is always true, has no length, and yields each item once.
type generator struct {
	object
	next    iterator
	running bool
	depth   int // of the generators it draws on
}

func (g *generator) TypeName() string { return "generator" }
func (g *generator) Repr() string     { return "<generator object>" }

func (g *generator) take() (any, bool) {
	if g.running {
		fail("generator already executing")
	}
	g.running = true
	item, ok := g.next()
	g.running = false
	return item, ok
}

// derive returns a generator that draws on source.
func derive(source any, next iterator) *generator {
	g := &generator{next: next}
	if inner, ok := source.(*generator); ok {
		if g.depth = inner.depth + 1; g.depth > maxNesting {
			fail("maximum recursion depth exceeded: more than %d filters are chained; put |list between them", maxNesting)
		}
	}
	return g
}

func generate(items []any) *generator { return &generator{next: overSlice(items)} }

func overSlice(items []any) iterator {
	return func() (item any, ok bool) {
		if ok = len(items) > 0; ok {
			item, items = items[0], items[1:]
		}
		return item, ok
	}
}

// view is what a dict's keys, values and items methods return, or a set, which is the keys of a dict.
type view struct {
	kind string // keys, values, items or set
	dict *value.Dict
}

func (r *run) newSet(items []any) *view {
	set := &view{"set", &value.Dict{}}
	for _, item := range items {
		set.dict.Set(r.key(item), nil)
	}
	return set
}

func (v *view) TypeName() string {
	if v.kind == "set" {
		return v.kind
	}
	return "dict_" + v.kind
}

// Repr leaves the content to the printer, which has the limits at hand.
func (v *view) Repr() string { return "<" + v.TypeName() + ">" }
func (v *view) Truth() bool  { return v.dict.Len() > 0 }

func (v *view) at(i int) any {
	key, item := v.dict.At(i)
	switch v.kind {
	case "values":
		return item
	case "items":
		return value.Tuple{key, item}
	}
	return key
}

func (v *view) iterate() iterator {
	i, size := -1, v.dict.Len()
	return func() (any, bool) {
		if i >= size {
			return nil, false
		}
		if v.dict.Len() != size {
			fail("dictionary changed size during iteration")
		}
		if i++; i == size {
			return nil, false
		}
		return v.at(i), true
	}
}

type intRange struct{ start, stop, step, count int }

func (n intRange) TypeName() string { return "range" }
func (n intRange) Truth() bool      { return n.count > 0 }

func (n intRange) Repr() string {
	if n.step == 1 {
		return fmt.Sprintf("range(%d, %d)", n.start, n.stop)
	}
	return fmt.Sprintf("range(%d, %d, %d)", n.start, n.stop, n.step)
}

// Salt returns the value of the variable salt, which answers to salt['a.b'] and to salt.a.b.
func Salt(functions Functions) any { return &saltTable{functions: functions} }

type saltTable struct {
	object
	functions Functions
	prefix    string // for salt.a, "a."
}

func (s *saltTable) TypeName() string { return "salt" }
func (s *saltTable) Repr() string     { return "<salt " + s.prefix + "functions>" }

func (s *saltTable) has(name string) bool { return s.functions != nil && s.functions.Has(name) }

func (s *saltTable) names() []string {
	if s.functions == nil {
		return nil
	}
	return s.functions.Names()
}

func (s *saltTable) attr(r *run, name string) (any, bool) {
	if full := s.prefix + name; strings.Contains(full, ".") {
		if !s.has(full) {
			u := r.undefined("'salt' has no attribute '" + full + "': there is no such function here")
			u.function = full
			return u, true
		}
		return &saltFunction{table: s, name: full}, true
	}
	switch name {
	case "get":
		return closure(name, func(args []any) any {
			if len(args) > 0 && s.has(r.str(args[0])) {
				return &saltFunction{table: s, name: r.str(args[0])}
			}
			return append(args, nil, nil)[1]
		}), true
	case "keys":
		return closure(name, func([]any) any { return value.StringList(s.names()) }), true
	}
	found := false
	if s.functions != nil {
		r.outside(func() { found = HasModule(s.functions, name) })
	}
	return &saltTable{functions: s.functions, prefix: name + "."}, found
}

// HasModule reports whether any function's name begins with a module's. Functions that can tell without listing all
// have a method of this name.
func HasModule(functions Functions, module string) bool {
	if quick, ok := functions.(interface{ HasModule(string) bool }); ok {
		return quick.HasModule(module)
	}
	return slices.ContainsFunc(functions.Names(), func(name string) bool { return strings.HasPrefix(name, module+".") })
}

type saltFunction struct {
	object
	table *saltTable
	name  string
}

func (f *saltFunction) TypeName() string { return "function" }
func (f *saltFunction) Repr() string     { return "<function " + f.name + ">" }

func (f *saltFunction) call(r *run, args []any, keywords *value.Dict) any {
	return r.callOutside(f.name, func(ctx context.Context, args []any, keywords *value.Dict) (any, error) {
		return f.table.functions.Call(ctx, f.name, args, keywords)
	}, args, keywords)
}

// callOutside calls a function or a filter from outside this package.
func (r *run) callOutside(name string, call OutsideFilter, args []any, keywords *value.Dict) any {
	r.spend(16 * stepCost)
	for i, arg := range args {
		args[i] = r.exported(arg)
	}
	for key, arg := range keywords.All() {
		keywords.Set(key, r.exported(arg))
	}
	var result any
	var err error
	r.outside(func() { result, err = call(r.ctx, args, keywords) })
	if err != nil {
		for _, arg := range args { // the likelier cause
			blank(arg)
		}
		panic(&Error{Kind: FunctionError, Message: fmt.Sprintf("%s: %v", name, err), Cause: err, Function: name})
	}
	result = value.Of(result)
	r.weigh(result)
	return result
}

// exported turns an argument into what code outside this package understands.
func (r *run) exported(v any) any {
	switch o := v.(type) {
	case *generator, *view, intRange:
		v = value.NewList(r.items(v)...)
	case *module:
		v = o.text
	}
	r.weigh(v)
	return v
}

// callSalt calls a function of the variable salt on behalf of a filter.
func (r *run) callSalt(name string, args []any, keywords *value.Dict) any {
	table, _ := r.global("salt")
	return r.call(r.getItem(table, name), args, keywords)
}
