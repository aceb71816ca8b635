package pytext

import (
	"cmp"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/python/value"
)

const pageWidth = 80

// Pformat is pprint.pformat, whose default indent is 1.
func Pformat(v any, indent int) string {
	p := pretty{step: indent}
	p.format(p.sorted(v, 0), 0, 0, 0)
	return p.String()
}

type pretty struct {
	strings.Builder
	step int
	open []any
}

// sorted copies v with every dict in order of its keys, and cuts cycles.
func (p *pretty) sorted(v any, depth int) any {
	switch v.(type) {
	case *value.Dict, *value.List:
		if depth > value.MaxDepth || slices.Contains(p.open, v) {
			return "..."
		}
		p.open = append(p.open, v)
		defer func() { p.open = p.open[:len(p.open)-1] }()
	}
	if d, ok := v.(*value.Dict); ok {
		keys := d.Keys()
		slices.SortStableFunc(keys, func(a, b any) int {
			if order, err := value.Compare(a, b); err == nil {
				return order
			}
			return cmp.Compare(value.TypeName(a), value.TypeName(b))
		})
		out := value.SizedDict(len(keys))
		for _, key := range keys {
			out.Set(key, p.sorted(d.Get(key), depth+1))
		}
		return out
	}
	items, ok := value.Items(v)
	if !ok {
		return v
	}
	out := make([]any, len(items))
	for i, item := range items {
		out[i] = p.sorted(item, depth+1)
	}
	if _, ok := v.(value.Tuple); ok {
		return value.Tuple(out)
	}
	return value.NewList(out...)
}

// format writes v at a column, leaving room for the closing marks that follow it.
func (p *pretty) format(v any, column, closing, depth int) {
	text := value.Repr(v)
	if width(text) <= pageWidth-column-closing {
		p.WriteString(text)
		return
	}
	switch v := v.(type) {
	case *value.Dict:
		p.container("{", "}", v.Len(), column, closing, func(i, column, closing int) {
			key, item := v.At(i)
			label := value.Repr(key) + ": "
			p.WriteString(label)
			p.format(item, column+width(label), closing, depth+1)
		})
	case *value.List, value.Tuple:
		items, _ := value.Items(v)
		end := text[len(text)-1:]
		if end == ")" && len(items) == 1 {
			end = ",)"
		}
		p.container(text[:1], end, len(items), column, closing, func(i, column, closing int) {
			p.format(items[i], column, closing, depth+1)
		})
	case string:
		p.text(v, column, closing, depth == 0)
	default:
		p.WriteString(text)
	}
}

func (p *pretty) container(start, end string, n, column, closing int, item func(i, column, closing int)) {
	p.WriteString(start)
	p.WriteString(strings.Repeat(" ", max(p.step-1, 0)))
	column += p.step
	for i := range n {
		if i > 0 {
			p.WriteString(",\n")
			p.WriteString(strings.Repeat(" ", column))
		}
		if i == n-1 {
			item(i, column, closing+len(end))
		} else {
			item(i, column, 1)
		}
	}
	p.WriteString(end)
}

// text writes a long string as several literals, split after lines and words.
func (p *pretty) text(s string, column, closing int, outermost bool) {
	if outermost {
		column, closing = column+1, closing+1
	}
	var literals []string
	lines := SplitLines(s, true)
	for i, line := range lines {
		current := ""
		for line != "" {
			rest := strings.TrimLeftFunc(strings.TrimLeftFunc(line, func(r rune) bool { return !IsSpace(r) }), IsSpace)
			word := line[:len(line)-len(rest)]
			room := pageWidth - column
			if line = rest; line == "" && i == len(lines)-1 {
				room -= closing
			}
			if current != "" && width(value.Repr(current+word)) > room {
				literals, current = append(literals, value.Repr(current)), ""
			}
			current += word
		}
		literals = append(literals, value.Repr(current))
	}
	joined := cmp.Or(strings.Join(literals, "\n"+strings.Repeat(" ", column)), "''")
	if outermost && len(literals) > 1 {
		joined = "(" + joined + ")"
	}
	p.WriteString(joined)
}
