package apache

import (
	"context"
	"fmt"
	"strings"

	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/env"
	"github.com/natron-salt/natron/minion/internal/fsedit"
)

// Config is a configuration as data.
type Config struct {
	Path       string        `arg:"name,required"`
	Directives []*value.Dict `arg:"config,required" doc:"Directives. A dict or a list with the key this is a section."`
}

// Text returns the configuration, with blank lines just where Salt puts them, so that its files stay as they are.
func (c Config) Text() (string, error) {
	var parts []string
	for _, entry := range c.Directives {
		for name, v := range entry.All() {
			text, err := directive(value.Str(name), v)
			if err != nil {
				return "", err
			}
			parts = append(parts, text)
		}
	}
	return strings.Join(parts, "\n"), nil
}

// directive writes a single directive without a line break, and a section or a list with one.
func directive(name string, v any) (string, error) {
	type child struct {
		name string
		v    any
	}
	var children []child
	var header any
	items, isList := value.Items(v)
	dict, isDict := v.(*value.Dict)
	switch {
	case isDict && !dict.Has("this"):
		return "", fmt.Errorf(`Apache section container "<%s>" expects attribute. Specify it using key "this".`, name)
	case isDict:
		items = []any{dict}
	case v == true:
		return name + " On", nil // YAML has read On as True
	case v == false:
		return name + " Off", nil
	case v == nil:
		return name, nil
	case !isList:
		return name + " " + value.Str(v), nil
	}
	for _, item := range items {
		entries, _ := item.(*value.Dict)
		if entries.Has("this") {
			header = entries.Get("this")
		}
		for key, v := range entries.All() {
			if key != "this" {
				children = append(children, child{value.Str(key), v})
			}
		}
	}
	if header == nil || isList && len(items) > 1 && allSections(items) { // the directive or the section is repeated
		header, children = nil, nil
		for _, item := range items {
			children = append(children, child{name, item})
		}
	}
	var text strings.Builder
	for _, c := range children {
		line, err := directive(c.name, c.v)
		if err != nil {
			return "", err
		}
		text.WriteString(line + "\n")
	}
	if header == nil {
		return text.String(), nil
	}
	return fmt.Sprintf("<%s %s>\n%s</%[1]s>\n", name, value.Str(header), &text), nil
}

func allSections(items []any) bool {
	for _, item := range items {
		if entries, _ := item.(*value.Dict); !entries.Has("this") {
			return false
		}
	}
	return true
}

func writeConfig(_ context.Context, _ *env.Env, a struct {
	Config
	Edit bool `arg:"edit" default:"true" doc:"False writes nothing."`
}) (string, error) {
	text, err := a.Text()
	if err == nil && a.Edit {
		err = fsedit.WriteText(a.Path, "# This file is managed by Salt.\n"+text, fsedit.Perms{})
	}
	return text, err
}
