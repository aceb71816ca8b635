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
		if !ok {
			return "", fmt.Errorf("%s can only serialize dictionaries, not %s", format, value.TypeName(data))
		}
		if format == "configparser" {
			return dumpINI(d, options)
		}
		if err := function.Bind(format, function.Args{Keywords: options}, &function.None{}); err != nil {
			return "", err
		}
		return dumpTOML(d)
	}
	return "", fmt.Errorf("The %s serializer could not be found. Natron has yaml, json, configparser, toml and python.", format)
}

// Load is the reverse of Dump.
func Load(format, text string, options *value.Dict) (any, error) {
	if format == "configparser" {
		return loadSections(text, options)
	}
	if err := function.Bind(format, function.Args{Keywords: options}, &function.None{}); err != nil {
		return nil, err
	}
	switch format {
	case "yaml":
		return yaml.LoadWith(text, yaml.LoadOptions{LastKeyWins: true})
	case "json":
		return pyjson.Loads(text)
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
