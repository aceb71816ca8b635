package value

import (
	"fmt"
	"math"
	"math/big"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// Str is Python's str(v).
func Str(v any) string {
	switch v := v.(type) {
	case string:
		return v
	case int:
		return strconv.Itoa(v)
	case time.Time:
		if v.Nanosecond() < 1000 {
			return v.Format(time.DateTime)
		}
		return v.Format(time.DateTime + ".000000")
	case *big.Int:
		return v.String()
	case fmt.Stringer:
		return v.String()
	}
	return Repr(v)
}

// Repr is Python's repr(v).
func Repr(v any) string {
	var p printer
	p.repr(v)
	return p.String()
}

type printer struct {
	strings.Builder
	open []any // the containers being printed, to notice one that holds itself
}

func (p *printer) repr(v any) {
	switch v := v.(type) {
	case nil:
		p.WriteString("None")
	case bool:
		if v {
			p.WriteString("True")
		} else {
			p.WriteString("False")
		}
	case int:
		p.WriteString(strconv.Itoa(v))
	case *big.Int:
		p.WriteString(v.String())
	case float64:
		p.WriteString(FormatFloat(v))
	case string:
		p.quote(v, []rune(v), unicode.MaxRune)
	case Bytes:
		chars := make([]rune, len(v))
		for i := range chars {
			chars[i] = rune(v[i])
		}
		p.WriteByte('b')
		p.quote(string(v), chars, unicode.MaxASCII)
	case time.Time:
		p.datetime(v)
	case Tuple:
		closing := ")"
		if len(v) == 1 {
			closing = ",)"
		}
		p.container(new(int), "(", closing, len(v), func(i int) { p.repr(v[i]) })
	case *List:
		p.container(v, "[", "]", v.Len(), func(i int) { p.repr(v.Items[i]) })
	case *Dict:
		p.container(v, "{", "}", v.Len(), func(i int) {
			p.repr(v.entries[i].key)
			p.WriteString(": ")
			p.repr(v.entries[i].value)
		})
	case Object:
		p.WriteString(v.Repr())
	default:
		fmt.Fprintf(p, "<%T>", v)
	}
}

func (p *printer) container(identity any, opening, closing string, n int, item func(int)) {
	p.WriteString(opening)
	if len(p.open) > MaxDepth || slices.Contains(p.open, identity) {
		p.WriteString("...")
	} else {
		p.open = append(p.open, identity)
		for i := range n {
			if i > 0 {
				p.WriteString(", ")
			}
			item(i)
		}
		p.open = p.open[:len(p.open)-1]
	}
	p.WriteString(closing)
}

func (p *printer) quote(s string, chars []rune, lastPrintable rune) {
	mark := '\''
	if strings.Contains(s, "'") && !strings.Contains(s, `"`) {
		mark = '"'
	}
	p.WriteRune(mark)
	for _, r := range chars {
		switch {
		case r == mark || r == '\\':
			p.WriteByte('\\')
			p.WriteRune(r)
		case r == '\n':
			p.WriteString(`\n`)
		case r == '\r':
			p.WriteString(`\r`)
		case r == '\t':
			p.WriteString(`\t`)
		case r <= lastPrintable && unicode.IsPrint(r):
			p.WriteRune(r)
		case r < 0x100:
			fmt.Fprintf(p, `\x%02x`, r)
		case r < 0x10000:
			fmt.Fprintf(p, `\u%04x`, r)
		default:
			fmt.Fprintf(p, `\U%08x`, r)
		}
	}
	p.WriteRune(mark)
}

func (p *printer) datetime(t time.Time) {
	fmt.Fprintf(p, "datetime.datetime(%d, %d, %d, %d, %d", t.Year(), t.Month(), t.Day(), t.Hour(), t.Minute())
	if micro := t.Nanosecond() / 1000; micro != 0 {
		fmt.Fprintf(p, ", %d, %d", t.Second(), micro)
	} else if t.Second() != 0 {
		fmt.Fprintf(p, ", %d", t.Second())
	}
	p.WriteByte(')')
}

// FormatFloat is Python's repr of a float: the shortest digits that read back
// as f, with an exponent below 1e-4 and from 1e16.
func FormatFloat(f float64) string { return string(AppendFloat(make([]byte, 0, 24), f)) }

// AppendFloat appends what FormatFloat returns.
func AppendFloat(b []byte, f float64) []byte {
	switch abs := math.Abs(f); {
	case math.IsNaN(f):
		return append(b, "nan"...)
	case math.IsInf(f, 1):
		return append(b, "inf"...)
	case math.IsInf(f, -1):
		return append(b, "-inf"...)
	case abs != 0 && (abs < 1e-4 || abs >= 1e16):
		return strconv.AppendFloat(b, f, 'e', -1, 64)
	}
	if b = strconv.AppendFloat(b, f, 'f', -1, 64); f == math.Trunc(f) {
		b = append(b, ".0"...)
	}
	return b
}
