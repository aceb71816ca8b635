package jinja

import (
	"errors"
	"strings"

	"github.com/natron-salt/natron/internal/lang/yaml"
	"github.com/natron-salt/natron/internal/python/pyjson"
	"github.com/natron-salt/natron/internal/python/value"
)

// serializing checks the subject first. As in Salt, one that holds an undefined
// value gives that value, so that default can follow.
func serializing(fn func(c *call) any) func(*call) any {
	return func(c *call) any {
		c.weigh(c.args[0])
		if u := firstUndefined(c.args[0]); u != nil {
			return u
		}
		return fn(c)
	}
}

func firstUndefined(v any) *undefined {
	switch v := v.(type) {
	case *undefined:
		if !v.lenient {
			return v
		}
	case *value.Dict:
		for _, item := range v.All() {
			if u := firstUndefined(item); u != nil {
				return u
			}
		}
	}
	items, _ := value.Items(v)
	for _, item := range items {
		if u := firstUndefined(item); u != nil {
			return u
		}
	}
	return nil
}

func serializerFilters() library {
	return library{
		"yaml(value, flow_style=True)": serializing(func(c *call) any { return c.yaml(c.args[0], c.args[1]) }),
		"dict_to_sls_yaml_params(value, flow_style=False)": serializing(func(c *call) any {
			params := value.NewList()
			for key, v := range c.mapping(0).All() {
				params.Append(value.NewDict(key, v))
			}
			return c.yaml(params, c.args[1])
		}),
		"json(value, sort_keys=True, indent=None)": serializing(func(c *call) any {
			return c.markup(c.json(pyjson.Options{SortKeys: c.flag(1)}, c.args[2]))
		}),
		"tojson(value, indent=None, sort_keys=False, ensure_ascii=True, separators=None)": serializing(func(c *call) any {
			opts := pyjson.Options{SortKeys: c.flag(2), ASCII: c.flag(3)}
			if c.args[4] != nil {
				opts.ItemSeparator, opts.KeySeparator = c.str(c.getItem(c.args[4], 0)), c.str(c.getItem(c.args[4], 1))
			}
			text := c.json(opts, c.args[1])
			for _, pair := range [...][2]string{{"<", `\u003c`}, {">", `\u003e`}, {"&", `\u0026`}, {"'", `\u0027`}} {
				text = strings.ReplaceAll(text, pair[0], pair[1])
			}
			return text
		}),
		"python(value)": serializing(func(c *call) any { return c.markup(c.pprint(c.args[0])) }),
		"xml(value)":    serializing(filterXML),
		"load_text(value)": serializing(func(c *call) any {
			if m, ok := c.args[0].(*module); ok {
				return m.text
			}
			return c.args[0]
		}),
		"load_yaml(value)": serializing(func(c *call) any {
			return c.loaded("yaml", func(text string) (any, error) { return yaml.LoadRecurring(text, false) })
		}),
		"load_json(value)":  serializing(func(c *call) any { return c.loaded("json", pyjson.Loads) }),
		"yaml_dquote(text)": onText(doubleQuoted),
		"yaml_squote(text)": onText(singleQuoted),
		"yaml_encode(data)": filterYAMLEncode,
	}
}

func (r *run) yaml(v, flowStyle any) string {
	text := strings.TrimSpace(must(yaml.Dump(v, yaml.DumpOptions{Style: yaml.StyleOf(flowStyle)})))
	return r.markup(strings.TrimSuffix(text, "\n..."))
}

func (c *call) json(opts pyjson.Options, indent any) string {
	if text, ok := indent.(string); ok {
		opts.Indent, opts.Lines = text, true
	} else if indent != nil {
		opts.Indent, opts.Lines = c.repeated(" ", c.asInt(indent)), true
	}
	c.reserve(value.Size(c.args[0], MaxText)/8, len(opts.Indent)+len(opts.ItemSeparator)+len(opts.KeySeparator))
	return must(pyjson.Dumps(c.args[0], opts))
}

func (c *call) loaded(format string, load func(string) (any, error)) any {
	text, ok := value.Text(c.args[0])
	origin := ""
	if m, isModule := c.args[0].(*module); isModule {
		text, origin = m.text, " from "+m.name
	} else if !ok {
		fail("Unable to load %s from a %s", format, value.TypeName(c.args[0]))
	}
	c.spend(len(text) * itemCost)
	data, err := load(text)
	if fault, ok := errors.AsType[*yaml.Error](err); ok {
		fail("Encountered error loading yaml%s: %s, in line %d of the YAML", origin, fault.Problem, fault.Line)
	} else if err != nil {
		fail("Unable to load %s%s: %v", format, origin, err)
	}
	return value.Copy(data) // as in Salt, an alias becomes a value of its own
}

func doubleQuoted(s string) string {
	const special, letters = "\x00\a\b\t\n\v\f\r\x1b\"\\\u0085\u00a0\u2028\u2029", `0abtnvfre"\N_LP`
	out := []byte{'"'}
	for _, r := range s {
		if i := strings.IndexRune(special, r); i >= 0 {
			out = append(out, '\\', letters[len([]rune(special[:i]))])
		} else if r < ' ' || r > '~' {
			out = append(out, hexEscape(r, "X")...)
		} else {
			out = append(out, byte(r))
		}
	}
	return string(append(out, '"'))
}

// singleQuoted adds a line to each run of line breaks, since YAML folds one away.
func singleQuoted(s string) string {
	out := []byte{'\''}
	for i := range len(s) {
		if s[i] == '\'' || s[i] == '\n' && (i == 0 || s[i-1] != '\n') {
			out = append(out, s[i])
		}
		out = append(out, s[i])
	}
	return string(append(out, '\''))
}

func filterYAMLEncode(c *call) any {
	v := c.args[0]
	if s, ok := v.(string); ok {
		return doubleQuoted(s)
	}
	if c.needDefined(v); v != nil && !value.IsNumber(v) {
		fail("yaml_encode() only works with YAML scalar data; failed for %s", value.TypeName(v))
	}
	return c.yaml(v, true)
}

// filterXML writes a dict of one root element. Within a dict, scalars are
// attributes and the rest are elements; a list repeats its element.
func filterXML(c *call) any {
	d := c.mapping(0)
	if d.Len() == 0 {
		fail("xml() needs a dict with a root element")
	}
	p := printer{r: c.run}
	p.write("<?xml version=\"1.0\" ?>\n")
	tag, content := d.At(d.Len() - 1)
	p.element(c.str(tag), content, "")
	return c.markup(p.String())
}

func (p *printer) element(tag string, content any, indent string) {
	escape := func(v any) string {
		return strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;", `"`, "&quot;").Replace(p.r.str(v))
	}
	if items, ok := value.Items(content); ok {
		for _, item := range items {
			p.element(tag, item, indent)
		}
		return
	}
	p.write(indent + "<" + tag)
	d, isDict := content.(*value.Dict)
	if content == nil {
		fail("Value is not a dict or list. Cannot render as XML")
	}
	if !isDict && content != "" {
		p.write(">" + escape(content) + "</" + tag + ">\n")
		return
	}
	var children []any
	for key, v := range d.All() {
		if kind := value.TypeName(v); kind == "dict" || kind == "list" {
			children = append(children, key)
		} else {
			p.write(" " + p.r.str(key) + `="` + escape(v) + `"`)
		}
	}
	if children == nil {
		p.write("/>\n")
		return
	}
	p.write(">\n")
	for _, key := range children {
		p.element(p.r.str(key), d.Get(key), indent+" ")
	}
	p.write(indent + "</" + tag + ">\n")
}
