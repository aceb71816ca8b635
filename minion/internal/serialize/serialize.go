// Package serialize writes and reads the formats of Salt's serializers: yaml,
// json and configparser both ways, and toml and python for writing.
package serialize

import (
	"fmt"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/yaml"
	"github.com/natron-salt/natron/internal/python/pyjson"
	"github.com/natron-salt/natron/internal/python/pytext"
	"github.com/natron-salt/natron/internal/python/value"
)

const maxIndent = 64

// Dump returns data in a format. The options are those of the Python library behind it.
func Dump(format string, data any, options *value.Dict) (string, error) {
	switch format {
	case "yaml":
		return dumpYAML(data, options)
	case "json":
		return dumpJSON(data, options)
	case "python":
		return pytext.Pformat(data, 1), function.Bind(format, function.Args{Keywords: options}, &function.None{})
	case "configparser", "toml":
		d, ok := data.(*value.Dict)
		if err := function.Bind(format, function.Args{Keywords: options}, &function.None{}); err != nil {
			return "", err
		} else if !ok {
			return "", fmt.Errorf("%s can only serialize dictionaries, not %s", format, value.TypeName(data))
		} else if format == "toml" {
			return dumpTOML(d)
		}
		return dumpINI(d)
	}
	return "", fmt.Errorf("The %s serializer could not be found. Natron has yaml, json, configparser, toml and python.", format)
}

// Load is the reverse of Dump.
func Load(format, text string) (any, error) {
	switch format {
	case "yaml":
		return yaml.LoadWith(text, yaml.LoadOptions{LastKeyWins: true})
	case "json":
		return pyjson.Loads(text)
	case "configparser":
		return loadINI(text)
	}
	return nil, fmt.Errorf("Natron reads yaml, json and configparser, but not %s", format)
}

func dumpYAML(data any, options *value.Dict) (string, error) {
	var o struct {
		FlowStyle any    `arg:"default_flow_style"`
		Quote     string `arg:"default_style"`
		Unicode   bool   `arg:"allow_unicode"`
		Indent    int    `arg:"indent"`
		Width     int    `arg:"width"`
		SortKeys  bool   `arg:"sort_keys" default:"true"`
		Start     bool   `arg:"explicit_start"`
		End       bool   `arg:"explicit_end"`
	}
	if err := function.Bind("yaml", function.Args{Keywords: options}, &o); err != nil {
		return "", err
	}
	opts := yaml.DumpOptions{
		Style: yaml.StyleOf(o.FlowStyle), Indent: o.Indent, Width: o.Width, ASCII: !o.Unicode,
		KeepOrder: !o.SortKeys, SortOrdered: true, ExplicitStart: o.Start, ExplicitEnd: o.End,
	}
	if o.Quote == `"` || o.Quote == "'" {
		opts.Quote = o.Quote[0]
	} else if o.Quote != "" {
		return "", &function.LacksError{Function: "the yaml serializer", Argument: "default_style: " + o.Quote}
	}
	text, err := yaml.Dump(data, opts)
	return strings.TrimSuffix(strings.TrimSuffix(text, "\n...\n"), "\n"), err
}

func dumpJSON(data any, options *value.Dict) (string, error) {
	var o struct {
		Indent     any      `arg:"indent"`
		SortKeys   bool     `arg:"sort_keys"`
		ASCII      bool     `arg:"ensure_ascii"`
		Separators []string `arg:"separators"`
	}
	if err := function.Bind("json", function.Args{Keywords: options}, &o); err != nil {
		return "", err
	}
	opts := pyjson.Options{SortKeys: o.SortKeys, ASCII: o.ASCII, Lines: o.Indent != nil}
	if n, ok := o.Indent.(int); ok {
		opts.Indent = strings.Repeat(" ", max(0, min(n, maxIndent)))
	} else {
		opts.Indent, _ = o.Indent.(string)
	}
	if len(o.Separators) == 2 {
		opts.ItemSeparator, opts.KeySeparator = o.Separators[0], o.Separators[1]
	}
	return pyjson.Dumps(data, opts)
}

func dumpINI(sections *value.Dict) (string, error) {
	ordered := value.NewDict()
	if sections.Has("DEFAULT") {
		ordered.Set("DEFAULT", nil)
	}
	ordered.Update(sections)
	var b strings.Builder
	for name := range ordered.All() {
		if ordered.Dict(name) == nil {
			return "", fmt.Errorf("the section %s must be a dictionary", value.Repr(name))
		}
		fmt.Fprintf(&b, "[%s]\n", value.Str(name))
		for key, v := range ordered.Dict(name).All() {
			fmt.Fprintf(&b, "%s = %s\n", strings.ToLower(value.Str(key)), strings.ReplaceAll(value.Str(v), "\n", "\n\t"))
		}
		b.WriteByte('\n')
	}
	return b.String(), nil
}

func loadINI(text string) (*value.Dict, error) {
	sections := value.NewDict()
	var section *value.Dict
	var key string
	for number, line := range strings.Split(text, "\n") {
		bare := strings.TrimSpace(line)
		switch separator := strings.IndexAny(bare, "=:"); {
		case bare == "" || bare[0] == '#' || bare[0] == ';':
		case key != "" && line[0] != bare[0]:
			section.Set(key, section.Text(key)+"\n"+bare)
		case bare[0] == '[' && strings.HasSuffix(bare, "]"):
			section, key = value.NewDict(), ""
			sections.Set(bare[1:len(bare)-1], section)
		case section != nil && separator > 0:
			key = strings.ToLower(strings.TrimSpace(bare[:separator]))
			section.Set(key, strings.TrimSpace(bare[separator+1:]))
		default:
			return nil, fmt.Errorf("line %d is neither a [section] nor a key within one", number+1)
		}
	}
	return sections, nil
}
