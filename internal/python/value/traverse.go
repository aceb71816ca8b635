package value

import (
	"strconv"
	"strings"
)

// Traverse follows a path such as "a:b:0" through dicts and lists, as Salt's
// traverse_dict_and_list does, and reports whether it leads anywhere. An empty
// delimiter means ":".
func Traverse(data any, path, delimiter string) (any, bool) {
	if delimiter == "" {
		delimiter = ":"
	}
	for key := range strings.SplitSeq(path, delimiter) {
		var ok bool
		if data, ok = Step(data, key); !ok {
			return nil, false
		}
	}
	return data, true
}

// Step is one step of [Traverse]. In a list, the first dict that holds the key
// answers before the index does. In a dict, text also finds the number, bool or
// None that it spells.
func Step(data, key any) (any, bool) {
	text, isText := key.(string)
	switch data := data.(type) {
	case *Dict:
		if v, ok := data.Lookup(key); ok || !isText {
			return v, ok
		}
		if scalar, ok := spelledKey(text); ok {
			return data.Lookup(scalar)
		}
	case *List:
		if n, err := strconv.Atoi(strings.TrimSpace(text)); err == nil {
			key = n
		}
		items, _ := Items(data)
		for _, item := range items {
			if d, ok := item.(*Dict); ok {
				if v, ok := d.Lookup(key); ok {
					return v, true
				}
			}
		}
		if n, ok := key.(int); ok && -len(items) <= n && n < len(items) {
			return items[(n+len(items))%len(items)], true
		}
	}
	return nil, false
}

func spelledKey(text string) (any, bool) {
	switch text {
	case "":
		return nil, false
	case "true", "True", "TRUE", "yes", "Yes", "YES", "on", "On", "ON":
		return true, true
	case "false", "False", "FALSE", "no", "No", "NO", "off", "Off", "OFF":
		return false, true
	case "None", "null", "Null", "NULL", "~":
		return nil, true
	}
	if !strings.Contains("0123456789+-.", text[:1]) {
		return nil, false
	}
	if n, err := strconv.Atoi(text); err == nil {
		return n, true
	}
	if f, err := strconv.ParseFloat(text, 64); err == nil && strings.Contains(text, ".") {
		return f, true
	}
	return nil, false
}

// Within reports whether v, written out in full, stays within about maxBytes and
// within MaxDepth. It takes time in proportion to the bound at most, so it is
// the check to make before printing what may hold itself or share its parts.
func Within(v any, maxBytes int) bool { return Size(v, maxBytes) <= maxBytes }

// Size returns about how many bytes v takes when written out, or more than
// maxBytes if it is not [Within] them.
func Size(v any, maxBytes int) int { return maxBytes - spend(v, maxBytes, 0) }

func spend(v any, left, depth int) int {
	const overhead = 4
	left -= overhead
	if depth > MaxDepth {
		return -1
	}
	switch v := v.(type) {
	case string:
		return left - len(v)
	case Bytes:
		return left - len(v)
	case *Dict:
		for i := 0; i < v.Len() && left >= 0; i++ {
			left = spend(v.entries[i].value, spend(v.entries[i].key, left, depth+1), depth+1)
		}
	case *List, Tuple:
		items, _ := Items(v)
		for i := 0; i < len(items) && left >= 0; i++ {
			left = spend(items[i], left, depth+1)
		}
	}
	return left
}
