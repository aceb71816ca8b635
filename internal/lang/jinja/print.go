package jinja

import (
	"strings"

	"github.com/natron-salt/natron/internal/lang/yaml"
	"github.com/natron-salt/natron/internal/python/pytext"
	"github.com/natron-salt/natron/internal/python/value"
)

// str is Python's str(v).
func (r *run) str(v any) string {
	switch v := v.(type) {
	case string:
		return v
	case *value.Dict, *value.List, value.Tuple, *view, *namespace:
		return r.repr(v)
	}
	if blank(v) {
		return ""
	}
	return value.Str(v)
}

func (r *run) repr(v any) string {
	p := printer{r: r}
	p.print(v)
	return p.String()
}

// printed is what {{ v }} writes. It differs from str within dicts, where Salt
// quotes text with line breaks so that YAML reads it back.
func (r *run) printed(v any) string {
	switch v := v.(type) {
	case *value.Dict:
		for _, item := range v.All() {
			blank(item)
		}
	case *value.List, value.Tuple:
	default:
		return r.str(v)
	}
	p := printer{r: r, forYAML: true}
	p.print(v)
	return p.String()
}

func (r *run) pprint(v any) string {
	r.weigh(v)
	return pytext.Pformat(v, 1)
}

type printer struct {
	strings.Builder
	r       *run
	forYAML bool
	depth   int
}

func (p *printer) write(s string) {
	if p.Len()+len(s) > MaxText {
		fail("the value would pass the size limit of %d MiB", MaxText>>20)
	}
	p.r.spend(len(s) + itemCost)
	p.WriteString(s)
}

func (p *printer) print(v any) {
	if p.depth++; p.depth > value.MaxDepth {
		fail("maximum recursion depth exceeded: the value holds itself, or nests beyond the limit of %d", value.MaxDepth)
	}
	switch v := v.(type) {
	case *value.Dict:
		p.dict(v)
	case *value.List:
		p.items("[", v.Items, "]")
	case value.Tuple:
		if len(v) == 1 {
			p.items("(", v, ",)")
		} else {
			p.items("(", v, ")")
		}
	case *namespace:
		p.items("<Namespace ", []any{v.attrs}, ">")
	case *view:
		if v.kind != "set" {
			p.items(v.TypeName()+"([", p.r.items(v), "])")
		} else if v.Truth() {
			p.items("{", p.r.items(v), "}")
		} else {
			p.write("set()")
		}
	default:
		p.write(value.Repr(v))
	}
	p.depth--
}

func (p *printer) items(opening string, items []any, closing string) {
	p.write(opening)
	for i, item := range items {
		if i > 0 {
			p.write(", ")
		}
		p.print(item)
	}
	p.write(closing)
}

func (p *printer) dict(d *value.Dict) {
	p.write("{")
	for i := range d.Len() {
		if i > 0 {
			p.write(", ")
		}
		key, v := d.At(i)
		p.print(key)
		p.write(": ")
		if s, ok := v.(string); ok && p.forYAML && strings.ContainsAny(s, "\n\r\t") {
			p.write(strings.TrimRight(must(yaml.Dump(s, yaml.DumpOptions{Style: yaml.Flow, Quote: '"'})), ".\n"))
		} else {
			p.print(v)
		}
	}
	p.write("}")
}

func escapeHTML(s string) string {
	for _, pair := range [...][2]string{{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"'", "&#39;"}, {`"`, "&#34;"}} {
		s = strings.ReplaceAll(s, pair[0], pair[1])
	}
	return s
}
