// Package output holds Salt's outputters, which turn returns into the text that
// operators read and scripts parse. The text is that of Salt 3008.2, byte for
// byte, except that bytes which are not UTF-8 and dates are shown, not dropped.
package output

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/lang/yaml"
	"github.com/natron-salt/natron/internal/python/pyjson"
	"github.com/natron-salt/natron/internal/python/pytext"
	"github.com/natron-salt/natron/internal/python/value"
)

// Options are the settings that outputters read. The zero value is Salt's defaults, without colour.
type Options struct {
	Color       bool
	KeepEscapes bool // strip_colors: False
	Indent      *int // output_indent, for json, yaml and pprint; negative for one line
	SortKeys    bool // output_indent: pretty
	// NestedIndent is the column at which nested starts.
	NestedIndent int
	// Failed paints the keys of nested red. Salt 3008.2 never passes it from the salt command.
	Failed bool

	// StateOutput is full, terse, mixed, changes or filter, each also with the ending _id.
	StateOutput   string
	HideUnchanged bool // state_verbose: False, or state_output_diff
	NoProfile     bool // state_output_profile: False
	Percent       bool // state_output_pct
	Tabular       bool // state_tabular
	CompressIDs   bool // state_compress_ids
	// The results ("True", "False", "None") that the filter mode shortens or leaves out.
	Terse, Exclude []string
}

// OptionsFrom reads Options from a Salt configuration. Color is left to the caller, who knows the terminal.
func OptionsFrom(config *value.Dict) Options {
	off := func(key string) bool { return config.Has(key) && !value.Truth(config.Get(key)) }
	on := func(key string) bool { return value.Truth(config.Get(key)) }
	opts := Options{
		KeepEscapes:   off("strip_colors"),
		SortKeys:      config.Text("output_indent") == "pretty",
		StateOutput:   config.Text("state_output"),
		HideUnchanged: off("state_verbose") || on("state_output_diff"),
		NoProfile:     off("state_output_profile"),
		Percent:       on("state_output_pct"),
		Tabular:       on("state_tabular"),
		CompressIDs:   on("state_compress_ids"),
		Terse:         Results(config.Get("state_output_terse")),
		Exclude:       Results(config.Get("state_output_exclude")),
	}
	opts.NestedIndent, _ = config.Get("nested_indent").(int)
	if indent, ok := config.Get("output_indent").(int); ok {
		opts.Indent = &indent
	}
	return opts
}

// Results reads a value for Options.Terse or Options.Exclude: a list, or text with commas.
func Results(v any) []string {
	items, ok := value.Items(v)
	if !ok && v != nil {
		return strings.Split(value.Str(v), ",")
	}
	var results []string
	for _, item := range items {
		results = append(results, value.Str(item))
	}
	return results
}

// UnknownError reports a name that is no outputter.
type UnknownError struct{ Name string }

func (e *UnknownError) Error() string {
	return fmt.Sprintf("invalid outputter %s specified, fall back to nested (known: %s)", e.Name, strings.Join(Names(), ", "))
}

// An outputter reports false for data that has not the shape it needs.
type outputter func(p *printer, data any) (string, bool, error)

func outputters() map[string]outputter {
	total := func(f func(*printer, any) string) outputter {
		return func(p *printer, data any) (string, bool, error) { return f(p, data), true, nil }
	}
	partial := func(f func(*printer, any) (string, bool)) outputter {
		return func(p *printer, data any) (string, bool, error) {
			text, ok := f(p, data)
			return text, ok, nil
		}
	}
	return map[string]outputter{
		"nested":              total(func(p *printer, data any) string { return p.nested(data, p.NestedIndent) }),
		"highstate":           partial(func(p *printer, data any) (string, bool) { return p.highstate(data, 1) }),
		"key":                 partial((*printer).keys),
		"json":                (*printer).json,
		"yaml":                (*printer).yaml,
		"txt":                 total((*printer).txt),
		"text":                total((*printer).txt),
		"raw":                 total(func(_ *printer, data any) string { return value.Str(data) }),
		"pprint":              total((*printer).pprint),
		"no_return":           total((*printer).noReturn),
		"table":               total((*printer).table),
		"newline_values_only": total((*printer).valuesOnly),
		"quiet":               total(func(*printer, any) string { return "" }),
	}
}

// Names lists the outputters.
func Names() []string { return slices.Sorted(maps.Keys(outputters())) }

// Format returns data as the named outputter shows it, with no white space at
// the end. Salt prints the text and a newline, or nothing for empty text.
//
// No name means nested, and so does data of a shape that the outputter cannot
// show. For an unknown name Format returns nested text and an *UnknownError.
func Format(name string, data any, opts Options) (string, error) {
	text, err := format(name, data, opts)
	return trimEnd(text), err
}

// ShowsEntries reports whether an outputter shows a map as the texts of its entries, one after the other.
func ShowsEntries(name string, opts Options) bool {
	switch name {
	case "nested", "highstate":
		return opts.NestedIndent == 0
	case "yaml":
		return opts.Indent == nil
	}
	return name == "txt" || name == "text"
}

// FormatEntries is Format for some entries of a map, under an outputter that ShowsEntries.
// The text ends in a newline, and the next entries' text follows it.
func FormatEntries(name string, entries any, opts Options) (string, error) {
	text, err := format(name, entries, opts)
	if name == "highstate" { // the others end each entry's line
		text += "\n"
	}
	return text, err
}

func format(name string, data any, opts Options) (string, error) {
	p := &printer{Options: opts}
	var text string
	var ok bool
	var err error
	if show := outputters()[name]; show != nil {
		text, ok, err = show(p, data)
	} else if name != "" && name != "grains" {
		err = &UnknownError{name}
	}
	if !ok {
		text = p.nested(data, opts.NestedIndent)
	}
	return text, err
}

func trimEnd(text string) string { return strings.TrimRightFunc(text, pytext.IsSpace) }

type printer struct{ Options }

func (p *printer) json(data any) (string, bool, error) {
	opts := pyjson.Options{Indent: "    ", SortKeys: p.SortKeys, Default: pyjson.Repr}
	if p.Indent != nil {
		opts.Indent, opts.Lines = spaces(*p.Indent), *p.Indent >= 0
	}
	text, err := pyjson.Dumps(data, opts)
	return text, true, err
}

func (p *printer) yaml(data any) (string, bool, error) {
	opts := yaml.DumpOptions{NoAnchors: true, SortOrdered: true}
	if p.Indent != nil {
		if opts.Indent = *p.Indent; opts.Indent < 0 {
			opts.Style = yaml.Flow
		}
	}
	text, err := yaml.Dump(data, opts)
	return text, true, err
}

func (p *printer) pprint(data any) string {
	if p.Indent != nil && *p.Indent >= 0 {
		return pytext.Pformat(data, *p.Indent)
	}
	return pytext.Pformat(data, 1)
}

func (p *printer) txt(data any) string {
	switch data := data.(type) {
	case string:
		return data
	case *value.Dict:
		var b strings.Builder
		for key, v := range data.All() {
			lines := []string{value.Str(v)}
			if text, ok := v.(string); ok {
				lines = pytext.SplitLines(text, false)
			}
			for _, line := range lines {
				fmt.Fprintf(&b, "%s: %s\n", value.Str(key), line)
			}
		}
		return b.String()
	}
	return pytext.Pformat(data, 1)
}

func (p *printer) valuesOnly(data any) string {
	values := []any{data}
	if d, ok := data.(*value.Dict); ok {
		values = nil
		for _, v := range d.All() {
			values = append(values, v)
		}
	}
	var lines []string
	for _, v := range values {
		items, ok := value.Items(v)
		if !ok {
			items = []any{v}
		}
		for _, item := range items {
			lines = append(lines, value.Str(item))
		}
	}
	return strings.Join(lines, "\n")
}

func (p *printer) keys(data any) (string, bool) {
	folders, ok := data.(*value.Dict)
	if !ok {
		return "", false
	}
	type look struct {
		heading string
		color   Color
	}
	looks := map[any]look{
		"minions": {"Accepted Keys:", Green}, "minions_pre": {"Unaccepted Keys:", Red}, "local": {"Local Keys:", Magenta},
		"minions_denied": {"Denied Keys:", Magenta}, "minions_rejected": {"Rejected Keys:", Blue},
	}
	var lines []string
	for _, folder := range sortedKeys(folders) {
		look, ok := looks[value.Str(folder)]
		if !ok {
			return "", false
		}
		lines = append(lines, p.paint(look.color.Light(), look.heading))
		details := folders.Dict(folder)
		ids, _ := value.Items(folders.Get(folder))
		for _, id := range sorted(slices.Concat(ids, details.Keys())) {
			line := p.strip(value.Str(id))
			if details != nil {
				line += ":  " + value.Str(details.Get(id))
			}
			lines = append(lines, p.paint(look.color, line))
		}
	}
	return strings.Join(lines, "\n"), true
}

func sortedKeys(d *value.Dict) []any { return sorted(d.Keys()) }

// sorted orders items in place, by their text if Python cannot compare them.
func sorted(items []any) []any {
	comparable := true
	slices.SortStableFunc(items, func(a, b any) int {
		order, err := value.Compare(a, b)
		comparable = comparable && err == nil
		return order
	})
	if !comparable {
		slices.SortStableFunc(items, func(a, b any) int { return strings.Compare(value.Str(a), value.Str(b)) })
	}
	return items
}

func spaces(n int) string { return strings.Repeat(" ", max(n, 0)) }
