package jinja

import (
	"slices"
	"strings"
)

// template is a parsed file. It is never changed afterwards.
type template struct {
	source string
	body   []stmt
	blocks []*blockStmt
}

// scope is a stretch of a template with local variables of its own. The top
// level has none (nil): its variables live in the instance, where blocks and
// importers find them.
type scope struct {
	parent *scope
	names  []string
}

func (s *scope) declare(name string) int {
	if !slices.Contains(s.names, name) {
		s.names = append(s.names, name)
	}
	return slices.Index(s.names, name)
}

// The bounds that keep parsing and evaluating off the end of the stack.
const (
	maxNesting = 2000
	maxLocals  = 2000
)

type parser struct {
	r      *run
	t      *template
	tokens []token
	tok    token
	depth  int

	scope       *scope
	reads       []*nameExpr // resolved at the end, when every scope knows its names
	conditional int         // within an if, an unknown filter fails only when it is reached
	inLoop      bool
	detached    bool // within a macro, block or set block, whose output counts even after extends
}

func parse(r *run, t *template, syntax Syntax) {
	p := &parser{r: r, t: t, tokens: lex(r, t.source, syntax)}
	p.tok = p.tokens[0]
	t.body = p.statements("")
	for _, n := range p.reads {
		for s, up := n.scope, 0; s != nil; s, up = s.parent, up+1 {
			r.spend(len(s.names) + itemCost)
			if i := slices.Index(s.names, n.name); i >= 0 {
				n.slots = append(n.slots, slot{up, i})
			}
		}
	}
}

func (p *parser) fail(format string, args ...any) { p.failAt(p.tok.offset, format, args...) }

func (p *parser) failAt(offset int, format string, args ...any) {
	p.r.offset = offset
	failAs(SyntaxError, format, args...)
}

func (p *parser) next() token {
	current := p.tok
	if len(p.tokens) > 1 {
		p.tokens = p.tokens[1:]
		p.tok = p.tokens[0]
	}
	return current
}

func (p *parser) peek() token { return p.tokens[min(1, len(p.tokens)-1)] }

func (t token) is(word string) bool {
	return (t.kind == tokName || t.kind == tokOperator) && t.text == word
}

func (p *parser) take(word string) bool {
	found := p.tok.is(word)
	if found {
		p.next()
	}
	return found
}

func (p *parser) expected(what string) {
	if p.tok.kind == tokEOF {
		p.fail("unexpected end of template, expected '%s'.", what)
	}
	p.fail("expected token '%s', got '%s'", what, p.tok)
}

func (p *parser) expect(word string) {
	if !p.take(word) {
		p.expected(word)
	}
}

func (p *parser) expectKind(kind tokenKind) {
	if p.tok.kind != kind {
		p.expected(token{kind: kind}.String())
	}
	p.next()
}

func (p *parser) name() string {
	if p.tok.kind != tokName {
		p.expected("name")
	}
	return p.next().text
}

// deeper counts one level of the tree. The caller puts p.depth back.
func (p *parser) deeper() {
	if p.depth++; p.depth > maxNesting {
		p.fail("the template nests deeper than %d levels", maxNesting)
	}
}

func (p *parser) restoreDepth(depth int) { p.depth = depth }

// within parses inside a new scope, and returns it.
func (p *parser) within(parse func()) *scope {
	s := &scope{parent: p.scope}
	p.scope = s
	parse()
	p.scope = s.parent
	return s
}

// function is within, for a scope that runs apart from what surrounds it.
func (p *parser) function(parse func()) *scope {
	inLoop, detached := p.inLoop, p.detached
	p.inLoop, p.detached = false, true
	s := p.within(parse)
	p.inLoop, p.detached = inLoop, detached
	return s
}

// statements parses up to one of the end tags, whose name is left as the current token.
func (p *parser) statements(opening string, ends ...string) []stmt {
	defer p.restoreDepth(p.depth)
	p.deeper()
	start := p.tok.offset
	var body []stmt
	for {
		switch tok := p.next(); tok.kind {
		case tokEOF:
			if opening != "" {
				p.failAt(start-1, "Unexpected end of template. %s", lookingFor(opening, ends))
			}
			return body
		case tokText:
			body = append(body, &textStmt{tok.text, tok.offset, !p.detached})
		case tokVariableStart:
			at := p.tok.offset
			body = append(body, &printStmt{at, p.tuple(p.expression), !p.detached})
			p.expectKind(tokVariableEnd)
		default:
			if p.tok.kind != tokName {
				p.fail("tag name expected")
			}
			if slices.Contains(ends, p.tok.text) {
				return body
			}
			s := p.statement()
			if s == nil {
				p.failAt(tok.offset, "Encountered unknown tag '%s'. %s", p.tok.text, lookingFor(opening, ends))
			}
			body = append(body, s)
			p.expectKind(tokBlockEnd)
		}
	}
}

func lookingFor(opening string, ends []string) string {
	if opening == "" {
		return "No block is open here."
	}
	return "Jinja was looking for the following tags: '" + strings.Join(ends, "' or '") +
		"'. The innermost block that needs to be closed is '" + opening + "'."
}

// body parses from the end of an opening tag, and returns the name of the tag that closed it.
func (p *parser) body(opening string, ends ...string) ([]stmt, string) {
	p.take(":")
	p.expectKind(tokBlockEnd)
	body := p.statements(opening, ends...)
	return body, p.next().text
}

// statement returns nil, and takes nothing, for an unknown tag.
func (p *parser) statement() stmt {
	tokens, tag := p.tokens, p.next()
	switch at := tag.offset; tag.text {
	case "if":
		return p.ifStmt()
	case "for":
		return p.forStmt()
	case "set":
		return p.setStmt(at)
	case "do":
		return &doStmt{p.tuple(p.expression)}
	case "print":
		return &printStmt{at, &concatExpr{at, p.commaList(p.expression)}, !p.detached}
	case "break", "continue":
		if !p.inLoop {
			p.failAt(at, "'%s' outside loop", tag.text)
		}
		return jumpStmt{tag.text == "break"}
	case "macro":
		name := p.name()
		return &setStmt{at, p.variable(name), p.macro(name, true, "macro", func() {})}
	case "call":
		return p.callStmt(at)
	case "filter":
		s := &captureExpr{}
		filtered := p.filters(s, true)
		s.scope = p.within(func() { s.body, _ = p.body("filter", "endfilter") })
		return &printStmt{at, filtered, !p.detached}
	case "with":
		return p.withStmt(at)
	case "autoescape":
		s := &autoescapeStmt{enabled: p.expression()}
		s.scope = p.within(func() { s.body, _ = p.body("autoescape", "endautoescape") })
		return s
	case "block":
		return p.blockStmt(at)
	case "extends":
		if p.scope != nil {
			p.failAt(at, "cannot use extend from a non top-level scope")
		}
		return &extendsStmt{at, p.expression()}
	case "include":
		s := &includeStmt{at: at, path: p.expression(), guarded: !p.detached}
		if s.optional = p.tok.is("ignore") && p.peek().is("missing"); s.optional {
			p.next()
			p.next()
		}
		s.withContext, _ = p.context(true)
		return s
	case "import", "import_yaml", "import_json", "import_text":
		return p.importStmt(tag)
	case "from":
		return p.fromStmt(at)
	case "load_yaml", "load_json", "load_text":
		p.expect("as")
		return &setStmt{at, p.targets(), p.filterNamed(at, tag.text, p.capture(tag.text, "endload"))}
	case "profile":
		p.expect("as")
		label := &doStmt{p.expression()}
		body, _ := p.body("profile", "endprofile")
		return sequence(append([]stmt{label}, body...))
	}
	p.tokens, p.tok = tokens, tag
	return nil
}

func (p *parser) commaList(item func() expr) []expr {
	list := []expr{item()}
	for p.take(",") {
		list = append(list, item())
	}
	return list
}

func (p *parser) ifStmt() stmt {
	p.conditional++
	s := &ifStmt{}
	end := "elif"
	for end == "elif" {
		b := branch{at: p.tok.offset}
		b.test = p.tuple(p.or)
		b.body, end = p.body("if", "elif", "else", "endif")
		s.branches = append(s.branches, b)
	}
	if end == "else" {
		s.otherwise, _ = p.body("if", "endif")
	}
	p.conditional--
	return s
}

func (p *parser) forStmt() stmt {
	s := &forStmt{}
	var end string
	outer := p.scope
	s.scope = p.within(func() {
		p.scope.declare("loop")
		at := p.tok.offset
		if s.target = p.targets(); s.target.holds("loop") {
			p.failAt(at, "Can't assign to special loop variable in for-loop target")
		}
		p.expect("in")
		own := p.scope
		p.scope, s.at = outer, p.tok.offset
		s.items = p.tuple(p.or)
		p.scope = own
		if p.take("if") { // it sees the loop's targets, in a frame of its own
			s.test = p.expression()
		}
		s.recursive = p.take("recursive")
		inLoop := p.inLoop
		p.inLoop = true
		s.body, end = p.body("for", "endfor", "else")
		p.inLoop = inLoop
	})
	if end == "else" {
		s.elseScope = p.within(func() { s.otherwise, _ = p.body("for", "endfor") })
	}
	return s
}

func (p *parser) variable(name string) *target {
	if _, isConstant := constantNamed(name); isConstant {
		p.fail("can't assign to '%s'", name)
	}
	if p.scope == nil {
		return &target{name: name, index: -1}
	}
	index := p.scope.declare(name)
	if len(p.scope.names) > maxLocals {
		p.fail("a block may have %d variables at most", maxLocals)
	}
	return &target{name: name, index: index}
}

// targets parses what is assigned to: a name, namespace.attribute, or a tuple of those.
func (p *parser) targets() *target {
	defer p.restoreDepth(p.depth)
	p.deeper()
	var parts []*target
	for {
		at := p.tok.offset
		switch {
		case p.take("("):
			parts = append(parts, p.targets())
			p.expect(")")
		case p.tok.kind != tokName:
			p.fail("can't assign to '%s'", p.tok)
		case p.peek().is("."):
			owner := p.read(at, p.name())
			p.next()
			parts = append(parts, &target{owner: owner, name: p.name()})
		default:
			parts = append(parts, p.variable(p.name()))
		}
		if !p.take(",") {
			if len(parts) == 1 {
				return parts[0]
			}
			return &target{parts: parts}
		}
		if p.tok.is("in") || p.tok.is("=") || p.tok.is(")") {
			return &target{parts: parts}
		}
	}
}

func (p *parser) setStmt(at int) stmt {
	s := &setStmt{at: at, target: p.targets()}
	if p.take("=") {
		s.value = p.tuple(p.expression)
		return s.orAppend()
	}
	text := &captureExpr{}
	s.value = p.filters(text, false)
	*text = *p.capture("set", "endset")
	return s
}

func (p *parser) capture(opening, end string) *captureExpr {
	c, detached := &captureExpr{}, p.detached
	p.detached = true
	c.scope = p.within(func() { c.body, _ = p.body(opening, end) })
	p.detached = detached
	return c
}

func (p *parser) withStmt(at int) stmt {
	s := &withStmt{at: at}
	s.scope = p.within(func() {
		for own := p.scope; p.tok.kind != tokBlockEnd; {
			if len(s.targets) > 0 {
				p.expect(",")
			}
			s.targets = append(s.targets, p.targets())
			p.expect("=")
			p.scope = own.parent
			s.values = append(s.values, p.expression())
			p.scope = own
		}
		s.body, _ = p.body("with", "endwith")
	})
	return s
}

// macro parses a signature, then calls between in the outer scope, then parses the body.
func (p *parser) macro(name string, signed bool, tag string, between func()) *macroExpr {
	m := &macroExpr{name: name}
	m.scope = p.function(func() {
		firstRead := len(p.reads)
		if signed {
			p.signature(m)
		}
		own := p.scope
		p.scope = own.parent
		between()
		p.scope = own
		m.body, _ = p.body(tag, "end"+tag)
		p.r.spend(len(p.reads) - firstRead)
		special := func(name string) int {
			if slices.Contains(m.params, name) || !slices.ContainsFunc(p.reads[firstRead:], func(n *nameExpr) bool { return n.name == name }) {
				return -1
			}
			return own.declare(name)
		}
		m.caller, m.varargs, m.kwargs = special("caller"), special("varargs"), special("kwargs")
	})
	return m
}

func (p *parser) signature(m *macroExpr) {
	p.expect("(")
	p.delimited(")", func() {
		name := p.name()
		if slices.Contains(m.params, name) {
			p.fail("duplicate argument '%s' in macro definition", name)
		}
		p.variable(name)
		var fallback expr
		if p.take("=") {
			fallback = p.expression()
		} else if n := len(m.defaults); n > 0 && m.defaults[n-1] != nil {
			p.fail("non-default argument follows default argument")
		}
		m.params, m.defaults = append(m.params, name), append(m.defaults, fallback)
	})
}

func (p *parser) callStmt(at int) stmt {
	var call *callExpr
	caller := p.macro("caller", p.tok.is("("), "call", func() {
		if call, _ = p.expression().(*callExpr); call == nil {
			p.failAt(at, "expected call")
		}
	})
	call.keywords = append(call.keywords, keyword{"caller", caller})
	return &printStmt{at, call, !p.detached}
}

func (p *parser) blockStmt(at int) stmt {
	b := &blockStmt{at: at, name: p.name(), scoped: p.take("scoped"), required: p.take("required"), guarded: !p.detached}
	if p.tok.is("-") {
		p.fail("Block names in Jinja have to be valid Python identifiers and may not contain hyphens, use an underscore instead.")
	}
	if slices.ContainsFunc(p.t.blocks, func(other *blockStmt) bool { return other.name == b.name }) {
		p.failAt(at, "block '%s' defined twice", b.name)
	}
	p.r.spend(len(p.t.blocks))
	p.t.blocks = append(p.t.blocks, b)
	outer := p.scope
	p.scope = nil
	b.scope = p.function(func() {
		p.scope.declare("super")
		b.body, _ = p.body("block", "endblock")
	})
	p.scope = outer
	p.take(b.name)
	return b
}

// context takes "with context" or "without context".
func (p *parser) context(fallback bool) (with, found bool) {
	if (p.tok.is("with") || p.tok.is("without")) && p.peek().is("context") {
		with = p.next().text == "with"
		p.next()
		return with, true
	}
	return fallback, false
}

func (p *parser) importStmt(tag token) stmt {
	module := &importExpr{at: tag.offset, path: p.expression()}
	p.expect("as")
	s := &setStmt{at: tag.offset, target: p.variable(p.name()), value: module}
	module.withContext, _ = p.context(false)
	if format, ok := strings.CutPrefix(tag.text, "import_"); ok {
		s.value = p.filterNamed(tag.offset, "load_"+format, module)
	} else {
		s.target.imported = true
	}
	return s
}

func (p *parser) fromStmt(at int) stmt {
	s := &fromStmt{module: &importExpr{at: at, path: p.expression()}}
	p.expect("import")
	for more := true; more; more = p.take(",") {
		var done bool
		if s.module.withContext, done = p.context(false); done {
			return s
		}
		name := p.name()
		if strings.HasPrefix(name, "_") {
			p.fail("names starting with an underline can not be imported")
		}
		s.names = append(s.names, name)
		if p.take("as") {
			name = p.name()
		}
		t := p.variable(name)
		t.imported = true
		s.targets = append(s.targets, t)
	}
	s.module.withContext, _ = p.context(false)
	return s
}
