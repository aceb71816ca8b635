package jinja

import (
	"fmt"
	"slices"
	"strings"
)

func (p *parser) atTupleEnd() bool {
	return p.tok.kind == tokVariableEnd || p.tok.kind == tokBlockEnd || p.tok.is(")")
}

// tuple parses one item, or several with commas and no parentheses.
func (p *parser) tuple(item func() expr) expr {
	if p.atTupleEnd() {
		p.fail("Expected an expression, got '%s'", p.tok)
	}
	first := item()
	if !p.tok.is(",") {
		return first
	}
	items := []expr{first}
	for p.take(",") && !p.atTupleEnd() {
		items = append(items, item())
	}
	return tupleExpr(items)
}

// delimited parses items up to a closing bracket. A comma may follow the last.
func (p *parser) delimited(closing string, item func()) {
	for !p.take(closing) {
		if item(); !p.tok.is(closing) {
			p.expect(",")
		}
	}
}

func (p *parser) expression() expr {
	defer p.restoreDepth(p.depth)
	e := p.or()
	for p.tok.is("if") {
		p.deeper()
		p.next()
		p.conditional++
		c := &conditionalExpr{then: e, at: p.tok.offset}
		if c.test = p.or(); p.take("else") {
			c.otherwise = p.expression()
		}
		p.conditional--
		e = c
	}
	return e
}

// chain parses operands joined by operators that group to the left.
func (p *parser) chain(operand func() expr, join func(op token, left, right expr) expr, operators ...string) expr {
	defer p.restoreDepth(p.depth)
	left := operand()
	for slices.ContainsFunc(operators, p.tok.is) {
		p.deeper()
		op := p.next()
		left = join(op, left, operand())
	}
	return left
}

func logical(op token, left, right expr) expr {
	return &logicalExpr{op.offset, op.text == "or", left, right}
}

func arithmetic(op token, left, right expr) expr { return &binaryExpr{op.offset, op.text, left, right} }

func (p *parser) or() expr      { return p.chain(p.and, logical, "or") }
func (p *parser) and() expr     { return p.chain(p.not, logical, "and") }
func (p *parser) sum() expr     { return p.chain(p.concat, arithmetic, "+", "-") }
func (p *parser) product() expr { return p.chain(p.power, arithmetic, "*", "/", "//", "%") }
func (p *parser) power() expr {
	return p.chain(func() expr { return p.unary(true) }, arithmetic, "**")
}

func (p *parser) not() expr {
	if !p.tok.is("not") {
		return p.comparison()
	}
	defer p.restoreDepth(p.depth)
	p.deeper()
	return &unaryExpr{p.next().offset, "not", p.not()}
}

func (p *parser) comparison() expr {
	c := &compareExpr{first: p.sum()}
	for {
		op := p.tok
		switch {
		case slices.ContainsFunc([]string{"==", "!=", "<", "<=", ">", ">=", "in"}, op.is):
		case op.is("not") && p.peek().is("in"):
			op.text = "not in"
			p.next()
		case c.rest == nil:
			return c.first
		default:
			return c
		}
		p.next()
		c.rest = append(c.rest, comparand{op.offset, op.text, p.sum()})
	}
}

func (p *parser) concat() expr {
	at := p.tok.offset
	first := p.product()
	if !p.tok.is("~") {
		return first
	}
	parts := []expr{first}
	for p.take("~") {
		parts = append(parts, p.product())
	}
	return &concatExpr{at, parts}
}

func (p *parser) unary(withFilters bool) expr {
	defer p.restoreDepth(p.depth)
	p.deeper()
	var e expr
	if op := p.tok; p.take("-") || p.take("+") {
		e = &unaryExpr{op.offset, op.text, p.unary(false)}
	} else {
		e = p.postfix(p.primary())
	}
	for withFilters {
		switch p.deeper(); {
		case p.tok.is("|"):
			e = p.filters(e, false)
		case p.take("is"):
			e = p.test(e)
		case p.tok.is("("):
			e = p.call(e)
		default:
			return e
		}
	}
	return e
}

func constantNamed(name string) (any, bool) {
	switch name {
	case "true", "True":
		return true, true
	case "false", "False":
		return false, true
	case "none", "None":
		return nil, true
	}
	return nil, false
}

func (p *parser) read(at int, name string) *nameExpr {
	n := &nameExpr{at: at, name: name, scope: p.scope}
	p.reads = append(p.reads, n)
	return n
}

func (p *parser) primary() expr {
	switch tok := p.next(); {
	case tok.kind == tokName:
		if v, ok := constantNamed(tok.text); ok {
			return constant{v}
		}
		return p.read(tok.offset, tok.text)
	case tok.kind == tokString:
		for p.tok.kind == tokString {
			p.r.spend(len(tok.text))
			tok.text += p.next().text
		}
		return constant{tok.text}
	case tok.kind == tokNumber:
		return constant{tok.number}
	case tok.is("("):
		if p.take(")") {
			return tupleExpr{}
		}
		e := p.tuple(p.expression)
		p.expect(")")
		return e
	case tok.is("["):
		list := listExpr{}
		p.delimited("]", func() { list = append(list, p.expression()) })
		return list
	case tok.is("{"):
		d := &dictExpr{at: tok.offset}
		p.delimited("}", func() {
			d.keys = append(d.keys, p.expression())
			p.expect(":")
			d.values = append(d.values, p.expression())
		})
		return d
	default:
		p.failAt(tok.offset, "unexpected '%s'", tok)
		return nil
	}
}

func (p *parser) postfix(e expr) expr {
	for {
		switch at := p.tok.offset; {
		case p.take("."):
			tok := p.next()
			if _, isIndex := tok.number.(int); isIndex {
				e = &itemExpr{at, e, constant{tok.number}}
			} else if tok.kind == tokName {
				e = &attrExpr{tok.offset, e, tok.text}
			} else {
				p.failAt(tok.offset, "expected name or number")
			}
		case p.take("["):
			e = p.subscript(at, e)
			p.expect("]")
		case p.tok.is("("):
			e = p.call(e)
		default:
			return e
		}
		p.deeper()
	}
}

func (p *parser) subscript(at int, owner expr) expr {
	bound := func() expr {
		if p.tok.is(":") || p.tok.is("]") {
			return constant{}
		}
		return p.expression()
	}
	s := &sliceExpr{at: at, owner: owner, start: bound(), step: constant{}}
	if p.take(":") {
		if s.stop = bound(); p.take(":") {
			s.step = bound()
		}
		return s
	}
	if p.take(",") {
		return &itemExpr{at, owner, append(tupleExpr{s.start}, p.commaList(p.expression)...)}
	}
	return &itemExpr{at, owner, s.start}
}

func (p *parser) call(callee expr) expr {
	at := p.tok.offset
	return &callExpr{at: at, callee: callee, arguments: p.arguments()}
}

func (p *parser) arguments() (a arguments) {
	p.expect("(")
	p.delimited(")", func() {
		valid := a.moreKeywords == nil
		switch {
		case p.take("*"):
			valid = valid && a.more == nil
			a.more = p.expression()
		case p.take("**"):
			a.moreKeywords = p.expression()
		case p.tok.kind == tokName && p.peek().is("="):
			name := p.name()
			p.next()
			a.keywords = append(a.keywords, keyword{name, p.expression()})
		default:
			valid = valid && a.more == nil && a.keywords == nil
			a.positional = append(a.positional, p.expression())
		}
		if !valid {
			p.fail("invalid syntax for function call expression")
		}
	})
	return a
}

func (p *parser) dottedName() string {
	parts := []string{p.name()}
	for p.take(".") {
		parts = append(parts, p.name())
	}
	return strings.Join(parts, ".")
}

// filters parses "|a|b(c)"; with inline, the first bar is left out.
func (p *parser) filters(e expr, inline bool) expr {
	defer p.restoreDepth(p.depth)
	for ; inline || p.take("|"); inline = false {
		p.deeper()
		at := p.tok.offset
		f := p.filterNamed(at, p.dottedName(), e)
		if p.tok.is("(") {
			f.arguments = p.arguments()
		}
		e = f
	}
	return e
}

func (p *parser) filterNamed(at int, name string, subject expr) *filterExpr {
	return p.applied(at, "filter", name, tables().filters[name], subject)
}

func (p *parser) applied(at int, kind, name string, b *builtin, subject expr) *filterExpr {
	if b == nil && p.conditional == 0 && !p.beforeInlineIf() && p.r.outsideFilter(kind, name) == nil {
		p.r.offset = at
		failUnknown(SyntaxError, fmt.Sprintf("No %s named '%s'.", kind, name), kind, name)
	}
	return &filterExpr{at: at, kind: kind, name: name, builtin: b, subject: subject}
}

// beforeInlineIf reports whether an "if" follows within this tag.
func (p *parser) beforeInlineIf() bool {
	for _, tok := range p.tokens {
		p.r.spend(1)
		if tok.kind == tokVariableEnd || tok.kind == tokBlockEnd || tok.is("if") {
			return tok.is("if")
		}
	}
	return false
}

func (p *parser) test(subject expr) expr {
	negated := p.take("not")
	at, name := p.tok.offset, p.dottedName()
	t := p.applied(at, "test", name, tables().tests[name], subject)
	switch tok := p.tok; {
	case tok.is("("):
		t.arguments = p.arguments()
	case tok.is("is"):
		p.fail("You cannot chain multiple tests with is")
	case tok.is("else") || tok.is("or") || tok.is("and") || tok.is("if"):
	case tok.kind == tokName || tok.kind == tokString || tok.kind == tokNumber || tok.is("[") || tok.is("{"):
		t.positional = []expr{p.postfix(p.primary())}
	}
	if negated {
		return &unaryExpr{at, "not", t}
	}
	return t
}
