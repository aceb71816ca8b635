package jinja

import (
	"slices"

	"github.com/natron-salt/natron/internal/python/value"
)

type macroExpr struct {
	name                    string
	params                  []string // in the first slots of scope
	defaults                []expr   // nil where there is none
	caller, varargs, kwargs int      // their slots, or -1 if the body does not use them
	scope                   *scope
	body                    []stmt
}

func (e *macroExpr) eval(r *run, f *frame) any { return &macro{e, f, r.file} }

type macro struct {
	*macroExpr
	outer *frame
	file  *file
}

func (m *macro) TypeName() string { return "Macro" }
func (m *macro) Repr() string     { return "<Macro '" + m.name + "'>" }
func (m *macro) Truth() bool      { return true }

func (m *macro) attr(_ *run, name string) (any, bool) {
	switch name {
	case "name":
		return m.name, true
	case "arguments":
		return value.Tuple(value.StringList(m.params).Items), true
	case "catch_varargs":
		return m.varargs >= 0, true
	case "catch_kwargs":
		return m.kwargs >= 0, true
	case "caller":
		return m.caller >= 0, true
	}
	return nil, false
}

func (m *macro) call(r *run, args []any, keywords *value.Dict) any {
	f := m.outer.child(m.scope)
	m.bind(r, f, args, keywords)
	r.enter(m.file, "called")
	for i, fallback := range m.defaults {
		switch {
		case f.slots[i] != nil:
		case fallback != nil:
			f.store(i, fallback.eval(r, f))
		default:
			f.store(i, r.undefined("parameter '"+m.params[i]+"' was not provided"))
		}
	}
	text := r.capture(func() { r.exec(m.body, f) })
	r.leave()
	return text
}

func (m *macro) bind(r *run, f *frame, args []any, keywords *value.Dict) {
	given := min(len(args), len(m.params))
	for i, arg := range args[:given] {
		f.store(i, arg)
	}
	if m.varargs >= 0 {
		f.store(m.varargs, value.Tuple(args[given:]))
	} else if len(args) > given {
		fail("macro '%s' takes not more than %d argument(s)", m.name, len(m.params))
	}
	if m.caller >= 0 {
		f.store(m.caller, r.undefined("No caller defined"))
	}
	var extra *value.Dict
	if m.kwargs >= 0 {
		extra = &value.Dict{}
		f.store(m.kwargs, extra)
	}
	for key, v := range keywords.All() {
		switch i := slices.Index(m.params, key.(string)); {
		case i >= given:
			f.store(i, v)
		case key == "caller" && m.caller >= 0:
			f.store(m.caller, v)
		case extra != nil:
			extra.Set(key, v)
		default:
			fail("macro '%s' takes no keyword argument '%s'", m.name, key)
		}
	}
}
