package jinja

import (
	"fmt"
	"slices"

	"github.com/natron-salt/natron/internal/python/value"
)

type forStmt struct {
	at               int
	target           *target
	items, test      expr
	recursive        bool
	scope, elseScope *scope // slot 0 of scope is the variable loop
	body, otherwise  []stmt
}

func (s *forStmt) exec(r *run, f *frame) flow { return s.run(r, f, s.items.eval(r, f), 0) }

func (s *forStmt) run(r *run, outer *frame, items any, depth int) flow {
	r.offset = s.at
	l := &loop{stmt: s, outer: outer, file: r.file, next: r.iterate(items), depth: depth, index: -1}
	if s.test != nil {
		l.next = s.filtered(r, outer, l.next)
	}
	f := outer.child(s.scope)
	completed := false // as in Jinja, a turn that ends in break or continue does not hold off the else
	for l.advance() {
		r.offset = s.at
		r.step()
		clear(f.slots)
		f.slots[0] = l
		s.target.assign(r, f, l.current)
		next := r.exec(s.body, f)
		if next == breaking {
			break
		}
		completed = completed || next == onward
		r.offset = s.at
	}
	if completed || s.elseScope == nil {
		return onward
	}
	return r.exec(s.otherwise, outer.child(s.elseScope))
}

// filtered tests each item only when the loop asks for it, since the test may
// look at what earlier turns did.
func (s *forStmt) filtered(r *run, outer *frame, next iterator) iterator {
	f := outer.child(s.scope)
	return func() (any, bool) {
		for item, ok := next(); ok; item, ok = next() {
			r.step()
			if s.target.assign(r, f, item); r.holds(s.test, s.at, f) {
				return item, true
			}
		}
		return nil, false
	}
}

// loop is the variable of that name.
type loop struct {
	stmt              *forStmt
	outer             *frame
	file              *file
	next              iterator
	ahead             []any // items taken early, to answer last or length
	current, previous any
	index, depth      int
	changed           value.Tuple
}

func (l *loop) TypeName() string { return "LoopContext" }
func (l *loop) Repr() string     { return fmt.Sprintf("<LoopContext %d>", l.index+1) }
func (l *loop) Truth() bool      { return true }

func (l *loop) advance() bool {
	var item any
	if ok := len(l.ahead) > 0; ok {
		item, l.ahead = l.ahead[0], l.ahead[1:]
	} else if item, ok = l.next(); !ok {
		return false
	}
	l.previous, l.current = l.current, item
	l.index++
	return true
}

func (l *loop) readAhead() bool {
	item, ok := l.next()
	if ok {
		l.ahead = append(l.ahead, item)
	}
	return ok
}

func (l *loop) remaining(r *run) int {
	for l.readAhead() {
		r.spend(itemCost)
	}
	return len(l.ahead)
}

func (l *loop) attr(r *run, name string) (any, bool) {
	switch name {
	case "index":
		return l.index + 1, true
	case "index0":
		return l.index, true
	case "revindex":
		return l.remaining(r) + 1, true
	case "revindex0":
		return l.remaining(r), true
	case "length":
		return l.index + 1 + l.remaining(r), true
	case "first":
		return l.index == 0, true
	case "last":
		return len(l.ahead) == 0 && !l.readAhead(), true
	case "depth":
		return l.depth + 1, true
	case "depth0":
		return l.depth, true
	case "previtem":
		if l.index == 0 {
			return r.undefined("there is no previous item"), true
		}
		return l.previous, true
	case "nextitem":
		if len(l.ahead) == 0 && !l.readAhead() {
			return r.undefined("there is no next item"), true
		}
		return l.ahead[0], true
	case "cycle":
		return closure(name, func(args []any) any {
			if len(args) == 0 {
				fail("no items for cycling given")
			}
			return args[l.index%len(args)]
		}), true
	case "changed":
		return closure(name, func(args []any) any {
			changed := l.changed == nil || !r.equal(l.changed, value.Tuple(args))
			l.changed = append(value.Tuple{}, slices.Clone(args)...)
			return changed
		}), true
	}
	return nil, false
}

func (l *loop) call(r *run, args []any, _ *value.Dict) any {
	if !l.stmt.recursive {
		fail("The loop must have the 'recursive' marker to be called recursively.")
	}
	if len(args) != 1 {
		fail("loop() takes the items to loop over")
	}
	r.enter(l.file, "called")
	text := r.capture(func() { l.stmt.run(r, l.outer, args[0], l.depth+1) })
	r.leave()
	return text
}
