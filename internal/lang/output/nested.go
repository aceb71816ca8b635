package output

import (
	"strings"
	"unicode/utf8"

	"github.com/natron-salt/natron/internal/python/pytext"
	"github.com/natron-salt/natron/internal/python/value"
)

func (p *printer) nested(data any, indent int) string {
	n := nester{printer: p, listColor: Green, keyColor: Cyan}
	if p.Failed {
		n.listColor, n.keyColor = Red, Red
	}
	n.show(data, indent, "", 0)
	return n.String()
}

type nester struct {
	*printer
	strings.Builder
	listColor, keyColor Color
}

func (n *nester) line(indent int, color Color, text, suffix string) {
	n.WriteString(spaces(indent))
	n.WriteString(n.paint(color, text))
	n.WriteString(suffix)
	n.WriteByte('\n')
}

func (n *nester) show(v any, indent int, prefix string, depth int) {
	if depth > value.MaxDepth {
		v = "..."
	}
	if b, ok := v.(value.Bytes); ok && utf8.ValidString(string(b)) {
		v = string(b)
	}
	switch v := v.(type) {
	case string:
		for _, line := range pytext.SplitLines(v, false) {
			n.line(indent, Green, prefix+n.strip(line), "")
			prefix = spaces(len(prefix))
		}
	case *value.List, value.Tuple:
		items, _ := value.Items(v)
		for _, item := range items {
			switch item.(type) {
			case *value.Dict:
				n.line(indent, n.listColor, "|_", "")
				n.show(item, indent+2, "", depth+1)
			case *value.List, value.Tuple:
				n.line(indent, n.listColor, "|_", "")
				n.show(item, indent+2, "- ", depth+1)
			default:
				n.show(item, indent, "- ", depth+1)
			}
		}
	case *value.Dict:
		if indent > 0 {
			n.line(indent, n.keyColor, "----------", "")
		}
		for _, key := range sortedKeys(v) {
			n.line(indent, n.keyColor, prefix+n.strip(value.Str(key)), ":")
			n.show(v.Get(key), indent+4, "", depth+1)
		}
	default:
		n.line(indent, Yellow.Light(), prefix+value.Str(v), "")
	}
}

func (p *printer) noReturn(data any) string {
	var b strings.Builder
	var show func(v any, depth int)
	show = func(v any, depth int) {
		if text, ok := v.(string); ok {
			for line := range strings.SplitSeq(text, "\n") {
				b.WriteString(p.paint(Red, spaces(4*depth)+line) + "\n")
			}
		} else if d, ok := v.(*value.Dict); ok && depth < value.MaxDepth {
			for _, key := range sortedKeys(d) {
				b.WriteString(p.paint(Cyan, spaces(4*depth)+value.Str(key)) + ":\n")
				show(d.Get(key), depth+1)
			}
		}
	}
	show(data, 0)
	return b.String()
}
