package jinja

import (
	"slices"
	"strconv"
	"strings"

	"github.com/natron-salt/natron/internal/python/pyjson"
	"github.com/natron-salt/natron/internal/python/value"
)

// This file is JMESPath, for the filter json_query. The Go libraries work on
// unordered maps and floats, and so would change the order of keys and the type of numbers.

// query is a compiled JMESPath expression.
type query func(current any) any

// queryRef is the value of &expression.
type queryRef struct {
	object
	query query
}

func identity(current any) any { return current }

// queryParser parses by operator precedence. The current token is the start of rest.
type queryParser struct {
	*run
	source, rest string
	depth        int
}

func filterJSONQuery(c *call) any {
	c.weigh(c.args[0])
	p := &queryParser{run: c.run, source: c.string(1), rest: c.string(1)}
	if len(p.source) > 1<<16 {
		fail("json_query: the expression passes the size limit of 64 KiB")
	}
	q := p.expression(0)
	if p.token() != "" {
		p.unexpected()
	}
	return q(c.exported(c.args[0]))
}

func (p *queryParser) unexpected() {
	fail("json_query: invalid JMESPath at column %d of %s", len(p.source)-len(p.rest)+1, value.Repr(p.source))
}

func (p *queryParser) token() string {
	p.rest = strings.TrimLeft(p.rest, " \t\r\n")
	if p.rest == "" {
		return ""
	}
	for _, operator := range []string{"[]", "[?", "||", "&&", "==", "!=", "<=", ">="} {
		if strings.HasPrefix(p.rest, operator) {
			return operator
		}
	}
	end := 1
	switch first := p.rest[0]; {
	case first == '\'' || first == '"' || first == '`':
		for ; end < len(p.rest) && p.rest[end] != first; end++ {
			if p.rest[end] == '\\' {
				end++
			}
		}
		if end++; end > len(p.rest) {
			p.unexpected()
		}
	case first == '-' || isWordRune(rune(first)):
		end = len(p.rest) - len(strings.TrimLeftFunc(p.rest[1:], isWordRune))
	}
	return p.rest[:end]
}

func (p *queryParser) next() string {
	token := p.token()
	p.rest = p.rest[len(token):]
	return token
}

func (p *queryParser) take(token string) bool { return p.token() == token && p.next() == token }

func (p *queryParser) expect(token string) {
	if !p.take(token) {
		p.unexpected()
	}
}

// The binding powers that are named below; a token under projectionStop ends a projection.
const (
	powerFlatten   = 9
	projectionStop = 10
	powerStar      = 20
	powerFilter    = 21
	powerDot       = 40
	powerNot       = 45
)

func bindingPower(token string) int {
	switch token {
	case "==", "!=", "<", "<=", ">", ">=":
		return 5
	}
	return map[string]int{"|": 1, "||": 2, "&&": 3, "[]": powerFlatten, "[?": powerFilter, ".": powerDot, "[": 55}[token]
}

func (p *queryParser) expression(power int) query {
	if p.depth++; p.depth > maxNesting {
		p.unexpected()
	}
	left := p.prefix()
	for power < bindingPower(p.token()) {
		left = p.infix(p.next(), left)
	}
	p.depth--
	return left
}

func (p *queryParser) identifier() string {
	token := p.token()
	if token == "" || token[0] != '"' && (!isWordRune(rune(token[0])) || strings.Contains(decimal, token[:1])) {
		p.unexpected()
	}
	if p.next(); token[0] == '"' {
		return value.Str(must(pyjson.Loads(token)))
	}
	return token
}

func (p *queryParser) prefix() query {
	switch token := p.token(); {
	case p.take("@"):
		return identity
	case p.take("*"):
		return p.project(identity, dictValues, powerStar)
	case p.take("[]") || p.take("[?"):
		return p.infix(token, identity)
	case p.take("["):
		after, star := strings.CutPrefix(strings.TrimSpace(p.rest), "*")
		if star && strings.HasPrefix(strings.TrimSpace(after), "]") || strings.IndexAny(p.token(), decimal+"-:") == 0 {
			return p.infix(token, identity)
		}
		return p.multiSelect("]")
	case p.take("{"):
		return p.multiSelect("}")
	case p.take("("):
		inner := p.expression(0)
		p.expect(")")
		return inner
	case p.take("!"):
		operand := p.expression(powerNot)
		return func(current any) any { return !queryTruth(operand(current)) }
	case p.take("&"):
		reference := &queryRef{query: p.expression(0)}
		return func(any) any { return reference }
	case strings.IndexAny(token, "'`") == 0:
		var literal any = strings.ReplaceAll(p.next()[1:len(token)-1], `\`+token[:1], token[:1])
		if data, err := pyjson.Loads(literal.(string)); err == nil && token[0] == '`' { // otherwise it is bare text
			literal = data
		}
		return func(any) any { return literal }
	}
	name := p.identifier()
	if p.take("(") {
		return p.function(name)
	}
	return func(current any) any {
		d, _ := current.(*value.Dict)
		return d.Get(name)
	}
}

func queryTruth(v any) bool { return value.Truth(v) || value.IsNumber(v) && v != false }

func (p *queryParser) infix(operator string, left query) query {
	then := func(right query) query { return func(current any) any { return right(left(current)) } }
	switch operator {
	case ".":
		if p.take("*") {
			return p.project(left, dictValues, powerDot)
		}
		return then(p.afterDot(powerDot))
	case "[":
		return p.bracket(left)
	case "[]":
		return p.project(left, p.flattenOnce, powerFlatten)
	case "[?":
		test := p.expression(0)
		p.expect("]")
		return p.project(left, func(v any) ([]any, bool) {
			items, ok := value.Items(v)
			p.spend(len(items) * itemCost)
			return slices.DeleteFunc(slices.Clone(items), func(item any) bool { return !queryTruth(test(item)) }), ok
		}, powerFilter)
	}
	right := p.expression(bindingPower(operator))
	if operator == "|" {
		return then(right)
	}
	return func(current any) any {
		a := left(current)
		if operator == "||" || operator == "&&" {
			if queryTruth(a) == (operator == "||") {
				return a
			}
			return right(current)
		}
		b := right(current)
		kind, alike := queryType(a), queryType(a) == queryType(b)
		if operator == "==" || operator == "!=" {
			return (alike && p.equal(a, b)) == (operator == "==")
		}
		if alike && (kind == "number" || kind == "string") {
			return p.relation(operator, a, b)
		}
		return nil
	}
}

func (p *queryParser) afterDot(power int) query {
	if p.take("[") {
		return p.multiSelect("]")
	}
	return p.expression(power)
}

func dictValues(v any) ([]any, bool) {
	d, ok := v.(*value.Dict)
	var items []any
	for _, item := range d.All() {
		items = append(items, item)
	}
	return items, ok
}

func (p *queryParser) flattenOnce(v any) (flat []any, ok bool) {
	items, ok := value.Items(v)
	for _, item := range items {
		inner, isList := value.Items(item)
		if !isList {
			inner = []any{item}
		}
		flat = p.push(flat, inner...)
	}
	return flat, ok
}

// project applies what follows to each member of left, and drops the nulls.
func (p *queryParser) project(left query, members func(any) ([]any, bool), power int) query {
	each := query(identity)
	if p.take(".") {
		each = p.afterDot(power)
	} else if bindingPower(p.token()) >= projectionStop {
		each = p.expression(power)
	}
	return func(current any) any {
		items, ok := members(left(current))
		if !ok {
			return nil
		}
		var results []any
		for _, item := range items {
			p.spend(itemCost)
			if result := each(item); result != nil {
				results = p.push(results, result)
			}
		}
		return value.NewList(results...)
	}
}

// bracket parses [*], an index or a slice.
func (p *queryParser) bracket(left query) query {
	if p.take("*") {
		p.expect("]")
		return p.project(left, value.Items, powerStar)
	}
	var bounds [3]any
	colons := 0
	for !p.take("]") {
		if n, err := strconv.Atoi(p.token()); err == nil && bounds[colons] == nil {
			bounds[colons] = n
		} else if colons++; p.token() != ":" || colons > 2 {
			p.unexpected()
		}
		p.next()
	}
	if colons > 0 {
		return p.project(left, func(v any) ([]any, bool) {
			items, ok := value.Items(v)
			return pick(items, p.sliceOf(len(items), bounds[0], bounds[1], bounds[2])), ok
		}, powerStar)
	}
	return func(current any) any {
		items, _ := value.Items(left(current))
		item, _ := p.item(value.Tuple(items), bounds[0])
		return item
	}
}

func (p *queryParser) multiSelect(closing string) query {
	var keys []string
	var parts []query
	for more := true; more; more = p.take(",") {
		if closing == "}" {
			keys = append(keys, p.identifier())
			p.expect(":")
		}
		parts = append(parts, p.expression(0))
	}
	p.expect(closing)
	return func(current any) any {
		if p.spend(len(parts) * stepCost); current == nil {
			return nil
		}
		list, d := value.NewList(), &value.Dict{}
		for i, part := range parts {
			if list.Append(part(current)); keys != nil {
				d.Set(keys[i], list.Items[i])
			}
		}
		if keys != nil {
			return d
		}
		return list
	}
}

func (p *queryParser) function(name string) query {
	b := tables().queries[name]
	if b == nil {
		fail("json_query: Unknown function: %s()", name)
	}
	var args []query
	for !p.take(")") {
		args = append(args, p.expression(0))
		p.take(",")
	}
	return func(current any) any {
		values := make([]any, len(args))
		for i, arg := range args {
			values[i] = arg(current)
		}
		return b.call(p.run, values, nil)
	}
}

func queryType(v any) string {
	if _, ok := v.(*queryRef); ok {
		return "expression"
	}
	return map[string]string{
		"NoneType": "null", "bool": "boolean", "int": "number", "float": "number", "str": "string", "list": "array", "tuple": "array", "dict": "object",
	}[value.TypeName(v)]
}

func queryFunctions() library {
	filter := func(name string) func(*call) any {
		return func(c *call) any { return tables().filters[name].call(c.run, c.args[:1], nil) }
	}
	reference := func(c *call, i int) query {
		q, ok := c.args[i].(*queryRef)
		if !ok {
			c.wrongType(c.args[i], "an &expression")
		}
		return q.query
	}
	// first returns the first of the subject's items in the order of their keys.
	first := func(c *call, key query) any {
		return append(c.sorted(c.list(0), key, strings.HasPrefix(c.name, "max")), nil)[0]
	}
	return library{
		"abs(n)": filter("abs"), "length(subject)": filter("length"), "sum(numbers)": filter("sum"),
		"avg(numbers)": func(c *call) any {
			if !c.flag(0) {
				return nil
			}
			return filter("avg")(c)
		},
		"ceil|floor(n)": func(c *call) any {
			return truncate(toFloat(tables().filters["round"].call(c.run, []any{c.args[0], 0, c.name}, nil)))
		},
		"contains(subject, search)":    func(c *call) any { return c.contains(c.args[0], c.args[1]) },
		"starts_with(subject, prefix)": func(c *call) any { return strings.HasPrefix(c.string(0), c.string(1)) },
		"ends_with(subject, suffix)":   func(c *call) any { return strings.HasSuffix(c.string(0), c.string(1)) },
		"join(glue, strings)":          func(c *call) any { return c.call(c.getAttr(c.string(0), "join"), c.args[1:], nil) },
		"keys|values(object)":          func(c *call) any { return value.NewList(c.items(&view{c.name, c.mapping(0)})...) },
		"max|min(items)":               func(c *call) any { return first(c, identity) },
		"max_by|min_by(items, key)":    func(c *call) any { return first(c, reference(c, 1)) },
		"sort(items)":                  func(c *call) any { return value.NewList(c.sorted(c.list(0), identity, false)...) },
		"sort_by(items, key)":          func(c *call) any { return value.NewList(c.sorted(c.list(0), reference(c, 1), false)...) },
		"reverse(subject)":             func(c *call) any { return c.slice(c.args[0], nil, nil, -1) },
		"type(subject)":                func(c *call) any { return queryType(c.args[0]) },
		"map(expression, items)": func(c *call) any {
			items := c.list(1)
			for i, item := range items {
				items[i] = reference(c, 0)(item)
			}
			return value.NewList(items...)
		},
		"merge(*objects)": func(c *call) any {
			merged := &value.Dict{}
			for _, d := range c.rest {
				c.update(merged, []any{c.dict(d, "an argument of merge()")}, nil)
			}
			return merged
		},
		"not_null(*values)": func(c *call) any {
			return append(slices.DeleteFunc(c.rest, func(v any) bool { return v == nil }), nil)[0]
		},
		"to_array(subject)": func(c *call) any {
			if queryType(c.args[0]) == "array" {
				return c.args[0]
			}
			return value.NewList(c.args[0])
		},
		"to_string(subject)": func(c *call) any {
			if c.weigh(c.args[0]); queryType(c.args[0]) == "string" {
				return c.args[0]
			}
			return c.json(pyjson.Options{ASCII: true, ItemSeparator: ",", KeySeparator: ":"}, nil)
		},
		"to_number(subject)": func(c *call) any {
			v := c.args[0]
			if queryType(v) == "string" {
				v = c.toNumber(v)
			}
			if queryType(v) != "number" {
				return nil
			}
			return v
		},
	}
}
