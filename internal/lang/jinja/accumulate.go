package jinja

import (
	"slices"
	"strings"
	"unsafe"

	"github.com/natron-salt/natron/internal/python/value"
)

// A template builds a value in a loop with {% set ns.s = ns.s ~ x %} or {% set ns.l = ns.l + [x] %}. Copying
// the value at each turn would take quadratic time, so this file appends in place where no template can tell.

const (
	// minGrowingText is the length from which a text is worth appending to.
	minGrowingText = 1024
	// maxGrowingTexts bounds the texts that grow at once.
	maxGrowingTexts = 16
)

// concat joins texts of a total size. If the first is a recent result, its buffer takes the others. That leaves the
// first as it is, since a string knows its length.
func (r *run) concat(texts []string, size int) string {
	first := texts[0]
	i := slices.IndexFunc(r.growing, func(b *strings.Builder) bool {
		return b.Len() == len(first) && unsafe.StringData(b.String()) == unsafe.StringData(first)
	})
	buffer := new(strings.Builder)
	if i >= 0 {
		buffer, texts = r.growing[i], texts[1:]
		r.growing = slices.Delete(r.growing, i, i+1)
	} else if len(r.growing) == maxGrowingTexts {
		r.growing = slices.Delete(r.growing, 0, 1)
	}
	if size > buffer.Cap() || size > MaxText {
		r.reserve(1, size)
		r.spend(buffer.Cap()) // it doubles
		buffer.Grow(size - buffer.Len())
	}
	for _, text := range texts {
		buffer.WriteString(text)
	}
	r.growing = append(r.growing, buffer)
	return buffer.String()
}

// appendStmt is {% set ns.name = ns.name + more + ... %}.
type appendStmt struct {
	*setStmt
	sums []*binaryExpr // from the left
}

// orAppend returns the statement as an [appendStmt], if it has that form.
func (s *setStmt) orAppend() stmt {
	var sums []*binaryExpr
	left := s.value
	for sum, isSum := left.(*binaryExpr); isSum && sum.op == "+"; sum, isSum = left.(*binaryExpr) {
		sums = append(sums, sum)
		left = sum.left
	}
	attr, isAttr := left.(*attrExpr)
	if sums == nil || !isAttr || s.target.owner == nil || attr.name != s.target.name {
		return s
	}
	if owner, isName := attr.owner.(*nameExpr); !isName || owner.name != s.target.owner.name {
		return s
	}
	slices.Reverse(sums)
	return &appendStmt{s, sums}
}

func (s *appendStmt) exec(r *run, f *frame) flow {
	name := s.target.name
	ns, list := heldList(r, f, s.sums[0].left)
	if list == nil {
		return s.setStmt.exec(r, f)
	}
	if ns.unshared[name] == summed { // by a statement that has called this one
		return s.setStmt.exec(r, f)
	}
	unshared := ns.unshared[name] == list
	ns.unshared[name] = nil // stays so, unless the operand reads or sets the attribute
	first := s.sums[0].right.eval(r, f)
	r.offset = s.sums[0].at
	if mark, marked := ns.unshared[name]; unshared && marked && mark == nil {
		ns.unshared[name] = summed
		more := s.addRest(r, f, r.binary("+", value.NewList(), first))
		if list.Len()+more.Len() > MaxText/itemCost {
			r.reserve(list.Len()+more.Len(), itemCost) // fails
		}
		list.Append(more.Items...)
	} else {
		list = s.addRest(r, f, r.binary("+", list, first))
	}
	ns.attrs.Set(name, list)
	ns.unshared[name] = list
	return onward
}

// summed marks a list that already counts as a part of a sum. Whoever reads it from its namespace gets a copy.
var summed = new(value.List)

// addRest adds the operands after the first to a new list.
func (s *appendStmt) addRest(r *run, f *frame, list any) *value.List {
	for _, sum := range s.sums[1:] {
		right := sum.right.eval(r, f)
		r.offset = sum.at
		list = r.binary("+", list, right)
	}
	return list.(*value.List)
}

// peek evaluates an expression whose value is only looked at, and at once. See [heldList].
func peek(r *run, f *frame, e expr) any {
	if _, list := heldList(r, f, e); list != nil {
		return list
	}
	return e.eval(r, f)
}

// heldList returns the list that an expression such as ns.name stands for, without counting it as shared, or nil.
// The caller must not let a template get hold of it.
func heldList(r *run, f *frame, e expr) (*namespace, *value.List) {
	attr, isAttr := e.(*attrExpr)
	if !isAttr {
		return nil, nil
	}
	if owner, isName := attr.owner.(*nameExpr); isName {
		if ns, isNamespace := owner.eval(r, f).(*namespace); isNamespace {
			list, _ := ns.attrs.Get(attr.name).(*value.List)
			return ns, list
		}
	}
	return nil, nil
}
