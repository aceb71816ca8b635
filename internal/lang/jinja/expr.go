package jinja

import (
	"fmt"
	"strings"

	"github.com/natron-salt/natron/internal/python/value"
)

// expr is an expression. One that can fail sets r.offset once its operands are evaluated.
type expr interface {
	eval(r *run, f *frame) any
}

type constant struct{ value any }

func (e constant) eval(*run, *frame) any { return e.value }

// slot is a local variable: so many frames up, at an index.
type slot struct{ up, index int }

// nameExpr reads the first of its slots that is set, and then the instance's variables.
type nameExpr struct {
	at    int
	name  string
	scope *scope
	slots []slot
}

func (e *nameExpr) eval(r *run, f *frame) any {
	for _, s := range e.slots {
		owner := f
		for range s.up {
			owner = owner.parent
		}
		if v := owner.slots[s.index]; v != nil {
			return fromSlot(v)
		}
	}
	if v, ok := f.vars[e.name]; ok {
		return v
	}
	if v, ok := f.inherited[e.name]; ok {
		return v
	}
	if v, ok := r.global(e.name); ok {
		return v
	}
	if b := tables().globals[e.name]; b != nil {
		return b
	}
	switch e.name {
	case "self":
		return &self{in: f.instance}
	case "show_full_context":
		return closure(e.name, func([]any) any { return r.fullContext(f) })
	}
	return &undefined{key: e.name, lenient: r.env.AllowUndefined}
}

func evalAll(r *run, f *frame, exprs []expr) []any {
	r.spend(len(exprs) * itemCost)
	items := make([]any, len(exprs))
	for i, e := range exprs {
		items[i] = e.eval(r, f)
	}
	return items
}

type (
	tupleExpr []expr
	listExpr  []expr
)

func (e tupleExpr) eval(r *run, f *frame) any { return value.Tuple(evalAll(r, f, e)) }
func (e listExpr) eval(r *run, f *frame) any  { return value.NewList(evalAll(r, f, e)...) }

type dictExpr struct {
	at           int
	keys, values []expr
}

func (e *dictExpr) eval(r *run, f *frame) any {
	r.spend((len(e.keys) + 2) * 2 * itemCost)
	d := value.SizedDict(len(e.keys))
	for i := range e.keys {
		key, v := e.keys[i].eval(r, f), e.values[i].eval(r, f)
		r.offset = e.at
		d.Set(r.key(key), v)
	}
	return d
}

type attrExpr struct {
	at    int
	owner expr
	name  string
}

func (e *attrExpr) eval(r *run, f *frame) any {
	owner := e.owner.eval(r, f)
	r.offset = e.at
	return r.getAttr(owner, e.name)
}

type itemExpr struct {
	at         int
	owner, key expr
}

func (e *itemExpr) eval(r *run, f *frame) any {
	owner, key := e.owner.eval(r, f), e.key.eval(r, f)
	r.offset = e.at
	return r.getItem(owner, key)
}

type sliceExpr struct {
	at                       int
	owner, start, stop, step expr
}

func (e *sliceExpr) eval(r *run, f *frame) any {
	owner, start, stop, step := e.owner.eval(r, f), e.start.eval(r, f), e.stop.eval(r, f), e.step.eval(r, f)
	r.offset = e.at
	return r.slice(owner, start, stop, step)
}

type unaryExpr struct {
	at      int
	op      string
	operand expr
}

func (e *unaryExpr) eval(r *run, f *frame) any {
	v := e.operand.eval(r, f)
	if r.offset = e.at; e.op == "not" {
		return !r.truth(v)
	}
	if r.needDefined(v); !value.IsNumber(v) {
		fail("bad operand type for unary %s: '%s'", e.op, value.TypeName(v))
	}
	if e.op == "-" {
		return r.binary("*", -1, v)
	}
	return r.binary("*", 1, v)
}

type binaryExpr struct {
	at          int
	op          string
	left, right expr
}

func (e *binaryExpr) eval(r *run, f *frame) any {
	left, right := e.left.eval(r, f), e.right.eval(r, f)
	r.offset = e.at
	return r.binary(e.op, left, right)
}

type logicalExpr struct {
	at          int
	or          bool
	left, right expr
}

func (e *logicalExpr) eval(r *run, f *frame) any {
	left := e.left.eval(r, f)
	if r.offset = e.at; r.truth(left) == e.or {
		return left
	}
	return e.right.eval(r, f)
}

type comparand struct {
	at    int
	op    string
	value expr
}

type compareExpr struct {
	first expr
	rest  []comparand
}

func (e *compareExpr) eval(r *run, f *frame) any {
	left := e.first.eval(r, f)
	if c := e.rest[0]; len(e.rest) == 1 {
		right := peek(r, f, c.value)
		r.offset = c.at
		return r.relation(c.op, left, right)
	}
	for _, c := range e.rest {
		right := c.value.eval(r, f)
		if r.offset = c.at; !r.relation(c.op, left, right) {
			return false
		}
		left = right
	}
	return true
}

type concatExpr struct {
	at    int
	parts []expr
}

func (e *concatExpr) eval(r *run, f *frame) any {
	parts := evalAll(r, f, e.parts)
	r.offset = e.at
	return r.join(parts, "", r.autoescape)
}

// join joins the text of items. With markup, one that is safe makes the others escaped.
func (r *run) join(items []any, separator string, markup bool) string {
	texts, size, anySafe := make([]string, len(items)), 0, markup && r.isSafe(separator)
	for i, item := range items {
		texts[i] = r.str(item)
		size += len(texts[i]) + len(separator)
		anySafe = anySafe || markup && r.isSafe(texts[i])
		if size > MaxText {
			break
		}
	}
	if !anySafe && separator == "" && len(texts) > 1 && len(texts[0]) >= minGrowingText {
		return r.concat(texts, size)
	}
	r.reserve(1, size)
	if !anySafe {
		return r.plain(strings.Join(texts, separator))
	}
	for i := range texts {
		texts[i] = r.escape(texts[i])
	}
	return r.markSafe(strings.Join(texts, r.escape(separator)))
}

type conditionalExpr struct {
	at                    int
	test, then, otherwise expr
}

func (e *conditionalExpr) eval(r *run, f *frame) any {
	if r.holds(e.test, e.at, f) {
		return e.then.eval(r, f)
	}
	if e.otherwise == nil {
		return &undefined{hint: "the inline if-expression evaluated to false and no else section was defined.", lenient: true}
	}
	return e.otherwise.eval(r, f)
}

// captureExpr is the text of a set, filter or load block.
type captureExpr struct {
	scope *scope
	body  []stmt
}

func (e *captureExpr) eval(r *run, f *frame) any {
	return r.capture(func() { f.interrupted = r.exec(e.body, f.child(e.scope)) })
}

type keyword struct {
	name  string
	value expr
}

type arguments struct {
	positional         []expr
	keywords           []keyword
	more, moreKeywords expr // *args and **kwargs
}

// evaluate appends the positional arguments to args.
func (a *arguments) evaluate(r *run, f *frame, at int, args []any) ([]any, *value.Dict) {
	for _, e := range a.positional {
		args = append(args, e.eval(r, f))
	}
	var keywords *value.Dict
	if a.keywords != nil || a.moreKeywords != nil {
		keywords = value.SizedDict(len(a.keywords))
	}
	for _, k := range a.keywords {
		keywords.Set(k.name, k.value.eval(r, f))
	}
	if a.more != nil {
		more := a.more.eval(r, f)
		r.offset = at
		args = append(args, r.items(more)...)
	}
	if a.moreKeywords != nil {
		more := a.moreKeywords.eval(r, f)
		r.offset = at
		for key, v := range r.dict(more, "the argument after **").All() {
			if _, ok := key.(string); !ok {
				fail("keywords must be strings")
			}
			if keywords.Has(key) {
				fail("got multiple values for keyword argument '%s'", key)
			}
			r.spend(itemCost)
			keywords.Set(key, v)
		}
	}
	r.offset = at
	return args, keywords
}

type callExpr struct {
	at     int
	callee expr
	arguments
}

func (e *callExpr) eval(r *run, f *frame) any {
	callee := e.callee.eval(r, f)
	args, keywords := e.evaluate(r, f, e.at, make([]any, 0, len(e.positional)))
	return r.call(callee, args, keywords)
}

func (r *run) call(callee any, args []any, keywords *value.Dict) any {
	c, ok := callee.(callable)
	if !ok {
		r.needDefined(callee)
		fail("'%s' object is not callable", value.TypeName(callee))
	}
	return c.call(r, args, keywords)
}

// filterExpr applies a filter or a test.
type filterExpr struct {
	at         int
	kind, name string
	builtin    *builtin // nil if there is none of that name
	subject    expr
	arguments
}

// outsideFilter returns a filter that the environment adds, or nil.
func (r *run) outsideFilter(kind, name string) (filter OutsideFilter) {
	if kind == "filter" && r.env.Filter != nil {
		r.outside(func() { filter = r.env.Filter(name) })
	}
	return filter
}

func (e *filterExpr) evalOutside(r *run, f *frame) any {
	filter := r.outsideFilter(e.kind, e.name)
	if filter == nil {
		r.offset = e.at
		failUnknown(RuntimeError, fmt.Sprintf("No %s named '%s' found.", e.kind, e.name), e.kind, e.name)
	}
	args, keywords := e.evaluate(r, f, e.at, []any{e.subject.eval(r, f)})
	return r.callOutside(e.name, filter, args, keywords)
}

func (e *filterExpr) eval(r *run, f *frame) any {
	if r.gate != nil {
		r.offset = e.at
		check(r.gate(e.name))
	}
	if e.builtin == nil {
		return e.evalOutside(r, f)
	}
	var subject any
	if e.name == "length" || e.name == "count" {
		subject = peek(r, f, e.subject)
	} else {
		subject = e.subject.eval(r, f)
	}
	args := append(make([]any, 0, max(len(e.builtin.params), 1+len(e.positional))), subject)
	args, keywords := e.evaluate(r, f, e.at, args)
	return e.builtin.call(r, args, keywords)
}
