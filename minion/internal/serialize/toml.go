package serialize

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/python/pyjson"
	"github.com/natron-salt/natron/internal/python/value"
)

type tomlTable struct {
	path string
	*value.Dict
}

// dumpTOML lays tables out level by level, as Python's toml package does. None has no form, and is left out.
func dumpTOML(root *value.Dict) (string, error) {
	if !value.Within(root, pyjson.MaxBytes) {
		return "", errors.New("the data is too large, or contains a reference to itself")
	}
	var b strings.Builder
	writeTables(&b, tomlTable{"", root})
	return b.String(), nil
}

func tomlHeading(b *strings.Builder, heading string) {
	if b.Len() > 0 && !strings.HasSuffix(b.String(), "\n\n") {
		b.WriteByte('\n')
	}
	b.WriteString(heading + "\n")
}

// writeTables writes the content of top, whose heading is already there, and all tables below it.
func writeTables(b *strings.Builder, top tomlTable) {
	for queue := []tomlTable{top}; len(queue) > 0; queue = queue[1:] {
		table := queue[0]
		var lines []string
		var arrays []tomlTable
		for key, v := range table.All() {
			path := strings.TrimPrefix(table.path+"."+tomlKey(key), ".")
			items, _ := value.Items(v)
			if d, ok := v.(*value.Dict); ok {
				queue = append(queue, tomlTable{path, d})
			} else if len(items) > 0 && !slices.ContainsFunc(items, func(item any) bool { return value.TypeName(item) != "dict" }) {
				for _, item := range items {
					arrays = append(arrays, tomlTable{path, item.(*value.Dict)})
				}
			} else if v != nil {
				lines = append(lines, tomlKey(key)+" = "+tomlValue(v)+"\n")
			}
		}
		if table != top && (lines != nil || arrays != nil || table.Len() == 0) {
			tomlHeading(b, "["+table.path+"]")
		}
		b.WriteString(strings.Join(lines, ""))
		for _, element := range arrays {
			tomlHeading(b, "[["+element.path+"]]")
			writeTables(b, element)
		}
	}
}

func tomlKey(key any) string {
	text := value.Str(key)
	if text == "" || strings.Trim(strings.ToLower(text), "abcdefghijklmnopqrstuvwxyz0123456789_-") != "" {
		return tomlValue(text)
	}
	return text
}

func tomlValue(v any) string {
	var parts []string
	switch v := v.(type) {
	case bool:
		return fmt.Sprint(v)
	case *value.Dict:
		for key, item := range v.All() {
			parts = append(parts, tomlKey(key)+" = "+tomlValue(item))
		}
		return "{" + strings.Join(parts, ", ") + "}"
	case *value.List, value.Tuple:
		items, _ := value.Items(v)
		for _, item := range items {
			parts = append(parts, " "+tomlValue(item)+",")
		}
		return "[" + strings.Join(parts, "") + "]"
	}
	if value.IsNumber(v) {
		return value.Str(v)
	}
	return string(pyjson.AppendString(nil, value.Str(v), false))
}
