package jinja

import "github.com/natron-salt/natron/internal/python/value"

type flow uint8

const (
	onward flow = iota
	breaking
	continuing
)

type stmt interface {
	exec(r *run, f *frame) flow
}

func (r *run) exec(body []stmt, f *frame) flow {
	r.spend(len(body))
	for _, s := range body {
		if next := s.exec(r, f); next != onward {
			return next
		}
	}
	return onward
}

// silent reports whether guarded output is dropped, as it is after an extends tag.
func (f *frame) silent(guarded bool) bool { return guarded && f.extends != nil }

type sequence []stmt

func (s sequence) exec(r *run, f *frame) flow { return r.exec(s, f) }

type textStmt struct {
	text    string
	at      int
	guarded bool
}

func (s *textStmt) exec(r *run, f *frame) flow {
	if !f.silent(s.guarded) {
		r.offset = s.at
		r.write(s.text)
	}
	return onward
}

type printStmt struct {
	at      int
	value   expr
	guarded bool
}

func (s *printStmt) exec(r *run, f *frame) flow {
	if f.silent(s.guarded) {
		return onward
	}
	v := s.value.eval(r, f)
	if f.interrupted != onward {
		return f.takeInterruption()
	}
	r.offset = s.at
	text := r.printed(v)
	if r.autoescape {
		text = r.escape(text)
	}
	r.write(text)
	return onward
}

type doStmt struct{ value expr }

func (s *doStmt) exec(r *run, f *frame) flow {
	s.value.eval(r, f)
	return onward
}

type jumpStmt struct{ breaks bool }

func (s jumpStmt) exec(*run, *frame) flow {
	if s.breaks {
		return breaking
	}
	return continuing
}

type branch struct {
	at   int
	test expr
	body []stmt
}

type ifStmt struct {
	branches  []branch
	otherwise []stmt
}

func (s *ifStmt) exec(r *run, f *frame) flow {
	for i := range s.branches {
		if b := &s.branches[i]; r.holds(b.test, b.at, f) {
			return r.exec(b.body, f)
		}
	}
	return r.exec(s.otherwise, f)
}

func (r *run) holds(test expr, at int, f *frame) bool {
	v := peek(r, f, test)
	r.offset = at
	return r.truth(v)
}

// target is what a value is assigned to.
type target struct {
	name     string
	index    int       // the slot, or -1 at the top level
	owner    *nameExpr // the namespace, if name is an attribute
	parts    []*target // for a tuple
	imported bool
}

func (t *target) holds(name string) bool {
	for _, part := range t.parts {
		if part.holds(name) {
			return true
		}
	}
	return t.name == name
}

func (t *target) assign(r *run, f *frame, v any) {
	switch {
	case t.parts != nil:
		items := r.items(v)
		if len(items) > len(t.parts) {
			fail("too many values to unpack (expected %d)", len(t.parts))
		}
		if len(items) < len(t.parts) {
			fail("not enough values to unpack (expected %d, got %d)", len(t.parts), len(items))
		}
		for i, part := range t.parts {
			part.assign(r, f, items[i])
		}
	case t.owner != nil:
		ns, ok := t.owner.eval(r, f).(*namespace)
		if !ok {
			fail("cannot assign attribute on non-namespace object")
		}
		delete(ns.unshared, t.name)
		ns.attrs.Set(t.name, v)
	case t.index >= 0:
		f.store(t.index, v)
	default:
		if f.vars == nil {
			f.vars, f.imported = map[string]any{}, map[string]bool{}
		}
		if f.vars[t.name] = v; t.imported {
			f.imported[t.name] = true
		} else {
			delete(f.imported, t.name)
		}
	}
}

type setStmt struct {
	at     int
	target *target
	value  expr
}

func (s *setStmt) exec(r *run, f *frame) flow {
	v := s.value.eval(r, f)
	if f.interrupted != onward {
		return f.takeInterruption()
	}
	r.offset = s.at
	s.target.assign(r, f, v)
	return onward
}

type withStmt struct {
	at      int
	scope   *scope
	targets []*target
	values  []expr
	body    []stmt
}

func (s *withStmt) exec(r *run, f *frame) flow {
	inner := f.child(s.scope)
	for i, t := range s.targets {
		v := s.values[i].eval(r, f)
		r.offset = s.at
		t.assign(r, inner, v)
	}
	return r.exec(s.body, inner)
}

type autoescapeStmt struct {
	enabled expr
	scope   *scope
	body    []stmt
}

func (s *autoescapeStmt) exec(r *run, f *frame) flow {
	outer := r.autoescape
	r.autoescape = r.truth(s.enabled.eval(r, f))
	next := r.exec(s.body, f.child(s.scope))
	r.autoescape = outer
	return next
}

type includeStmt struct {
	at                             int
	path                           expr
	optional, withContext, guarded bool
}

func (s *includeStmt) exec(r *run, f *frame) flow {
	names := s.path.eval(r, f)
	r.offset = s.at
	switch file := r.load(names, s.optional); {
	case file == nil:
	case s.withContext:
		autoescape := r.autoescape
		r.autoescape = false
		r.renderFile(file, &instance{inherited: f.visible(r)})
		r.autoescape = autoescape
	default:
		r.write(r.sharedModule(file).text)
	}
	return onward
}

type importExpr struct {
	at          int
	path        expr
	withContext bool
}

func (e *importExpr) eval(r *run, f *frame) any {
	name := e.path.eval(r, f)
	r.offset = e.at
	file := r.load(name, false)
	if e.withContext {
		return r.module(file, f.visible(r))
	}
	return r.sharedModule(file)
}

type fromStmt struct {
	module  *importExpr
	names   []string
	targets []*target
}

func (s *fromStmt) exec(r *run, f *frame) flow {
	m := s.module.eval(r, f).(*module)
	for i, name := range s.names {
		v, ok := m.attr(r, name)
		if !ok {
			v = r.undefined("the template " + value.Repr(m.name) + " does not export the requested name '" + name + "'")
		}
		s.targets[i].assign(r, f, v)
	}
	return onward
}

type extendsStmt struct {
	at   int
	path expr
}

func (s *extendsStmt) exec(r *run, f *frame) flow {
	name := s.path.eval(r, f)
	if r.offset = s.at; f.extends != nil {
		fail("extended multiple times")
	}
	f.extends = r.load(name, false)
	f.addBlocks(f.extends)
	return onward
}

type blockStmt struct {
	at                        int
	name                      string
	scoped, required, guarded bool
	scope                     *scope
	body                      []stmt
}

// block is one definition of a block. Those of a name are listed from child to parent.
type block struct {
	*blockStmt
	file *file
}

func (in *instance) addBlocks(f *file) {
	for _, b := range f.blocks {
		if in.blocks == nil {
			in.blocks = map[string][]block{}
		}
		in.blocks[b.name] = append(in.blocks[b.name], block{b, f})
	}
}

func (s *blockStmt) exec(r *run, f *frame) flow {
	if f.silent(s.guarded) {
		return onward
	}
	r.offset = s.at
	in := f.instance
	if s.required && len(in.blocks[s.name]) <= 1 {
		fail("Required block '%s' not found", s.name)
	}
	if s.scoped {
		in = &instance{inherited: f.visible(r), blocks: in.blocks}
	}
	(&blockRef{in: in, definitions: in.blocks[s.name]}).render(r)
	return onward
}

// blockRef is super or self.name: the first of some definitions of a block.
type blockRef struct {
	object
	in          *instance
	definitions []block
}

func (b *blockRef) render(r *run) {
	first := b.definitions[0]
	f := (&frame{instance: b.in}).child(first.scope)
	super, _ := b.attr(r, "super")
	f.store(0, super)
	r.enter(first.file, "called")
	r.exec(first.body, f)
	r.leave()
}

func (b *blockRef) attr(r *run, name string) (any, bool) {
	if name != "super" {
		return nil, false
	}
	if len(b.definitions) == 1 {
		return r.undefined("there is no parent block called '" + b.definitions[0].name + "'."), true
	}
	return &blockRef{in: b.in, definitions: b.definitions[1:]}, true
}

func (b *blockRef) call(r *run, _ []any, _ *value.Dict) any {
	return r.capture(func() { b.render(r) })
}

// self is the variable through which a template calls its blocks.
type self struct {
	object
	in *instance
}

func (s *self) attr(_ *run, name string) (any, bool) {
	return &blockRef{in: s.in, definitions: s.in.blocks[name]}, s.in.blocks[name] != nil
}
