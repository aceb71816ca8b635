package function

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/python/value"
)

func (f *Func[E]) publicParams() []Param {
	var params []Param
	for _, p := range f.Params() {
		if !strings.HasPrefix(p.Name, "__") {
			params = append(params, p)
		}
	}
	return params
}

// Signature returns the function's name and parameters as Python writes them.
func (f *Func[E]) Signature() string {
	var parts, keywords []string
	for _, p := range f.publicParams() {
		text := p.Name
		if !p.Required {
			text += "=" + value.Repr(p.Default)
		}
		if p.KeywordOnly {
			keywords = append(keywords, text)
		} else {
			parts = append(parts, text)
		}
	}
	s := f.signature()
	if s.rest != nil {
		parts = append(parts, "*"+s.rest.Name)
	} else if len(keywords) > 0 {
		parts = append(parts, "*")
	}
	parts = append(parts, keywords...)
	if s.keywords != nil {
		parts = append(parts, "**"+s.keywords.Name)
	}
	return f.Name + "(" + strings.Join(parts, ", ") + ")"
}

func (f *Func[E]) documented() []Param {
	var params []Param
	all := f.publicParams()
	for _, p := range []*Param{f.signature().rest, f.signature().keywords} {
		if p != nil {
			all = append(all, *p)
		}
	}
	for _, p := range all {
		if p.Doc != "" {
			params = append(params, p)
		}
	}
	return params
}

// Help returns the text that sys.doc shows, indented as a Python docstring is.
func (f *Func[E]) Help() string {
	var b strings.Builder
	fmt.Fprintf(&b, "\n    %s\n\n    %s\n", strings.ReplaceAll(f.Doc, "\n", "\n    "), f.Signature())
	for _, p := range f.documented() {
		fmt.Fprintf(&b, "\n    %s\n        %s\n", p.Name, p.Doc)
	}
	if len(f.lacks) > 0 {
		fmt.Fprintf(&b, "\n    Not implemented: %s\n", strings.Join(f.lacks, ", "))
	}
	if f.example != "" {
		fmt.Fprintf(&b, "\n    CLI Example:\n\n        %s\n", f.example)
	}
	return b.String()
}

// Argspec returns the function's entry in the result of sys.argspec.
func (f *Func[E]) Argspec() *value.Dict {
	var names, defaults []any
	for _, p := range f.publicParams() {
		names = append(names, p.Name)
		if !p.Required || len(defaults) > 0 {
			defaults = append(defaults, p.Default)
		}
	}
	orNone := func(v any) any {
		if value.Truth(v) {
			return v
		}
		return nil
	}
	return value.NewDict(
		"args", orNone(value.NewList(names...)), "defaults", orNone(value.Tuple(defaults)),
		"varargs", orNone(f.signature().rest != nil), "kwargs", orNone(f.TakesKeywords()))
}

// Reference holds the entries of functions in a reference page, as Markdown by name.
// Those of several tables can be joined.
type Reference map[string]string

// Reference returns the entries of the table's functions. An alias is named in its function's entry.
func (t *Table[E]) Reference() Reference {
	entries := Reference{}
	for _, f := range t.byName {
		entries[f.Name] = f.markdown()
	}
	return entries
}

// Markdown returns the entries in order, with a heading of the given level for each module.
func (r Reference) Markdown(level int) string {
	var b strings.Builder
	last := ""
	for _, name := range slices.Sorted(maps.Keys(r)) {
		if module, _, _ := strings.Cut(name, "."); module != last {
			fmt.Fprintf(&b, "%s %s\n\n", strings.Repeat("#", level), module)
			last = module
		}
		b.WriteString(r[name])
	}
	return b.String()
}

func (f *Func[E]) markdown() string {
	var b strings.Builder
	fmt.Fprintf(&b, "**`%s`**\n\n%s", f.Signature(), f.Doc)
	if len(f.aliases) > 0 {
		fmt.Fprintf(&b, " Also called `%s`.", strings.Join(f.aliases, "`, `"))
	}
	if len(f.lacks) > 0 {
		fmt.Fprintf(&b, " Not implemented: `%s`.", strings.Join(f.lacks, "`, `"))
	}
	b.WriteString("\n\n")
	params := f.documented()
	for _, p := range params {
		fmt.Fprintf(&b, "- `%s`: %s\n", p.Name, p.Doc)
	}
	if len(params) > 0 {
		b.WriteString("\n")
	}
	if f.example != "" {
		fmt.Fprintf(&b, "```\n%s\n```\n\n", f.example)
	}
	return b.String()
}
