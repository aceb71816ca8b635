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

// appendStmt is {% set ns.name = ns.name + more %}.
type appendStmt struct {
	*setStmt
	sum *binaryExpr
}

// orAppend returns the statement as an [appendStmt], if it has that form.
func (s *setStmt) orAppend() stmt {
	sum, isSum := s.value.(*binaryExpr)
	if !isSum || sum.op != "+" || s.target.owner == nil {
		return s
	}
	if left, isAttr := sum.left.(*attrExpr); isAttr && left.name == s.target.name {
		if owner, isName := left.owner.(*nameExpr); isName && owner.name == s.target.owner.name {
			return &appendStmt{s, sum}
		}
	}
	return s
}

func (s *appendStmt) exec(r *run, f *frame) flow {
	name := s.target.name
	ns, list := heldList(r, f, s.sum.left)
	if list == nil {
		return s.setStmt.exec(r, f)
	}
	unshared := ns.unshared[name] == list
	ns.unshared[name] = nil // stays so, unless the right side reads or sets the attribute
	right := s.sum.right.eval(r, f)
	mark, marked := ns.unshared[name]
	r.offset = s.sum.at
	if more, isList := right.(*value.List); isList && unshared && marked && mark == nil && list.Len()+more.Len() <= MaxText/itemCost {
		r.spend(more.Len() * 2 * itemCost)
		list.Append(more.Items...)
	} else {
		list = r.binary("+", list, right).(*value.List)
		ns.attrs.Set(name, list)
	}
	ns.unshared[name] = list
	return onward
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
