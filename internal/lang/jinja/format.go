package jinja

import (
	"cmp"
	"fmt"
	"math"
	"math/big"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/natron-salt/natron/internal/python/value"
)

// spec is a parsed format specification, of % or of str.format.
type spec struct {
	fill             string
	align, sign      byte
	alternate        bool
	width, precision int // precision is -1 if not given
	grouping, kind   byte
}

// takeNumber reads leading digits.
func takeNumber(s string) (n int, rest string, ok bool) {
	rest = strings.TrimLeft(s, decimal)
	n, err := strconv.Atoi(s[:len(s)-len(rest)])
	if len(rest) < len(s) && (err != nil || n > MaxText) {
		fail("the width or precision passes the size limit")
	}
	return n, rest, len(rest) < len(s)
}

// percent is format % args.
func (r *run) percent(format string, args any) string {
	positional, isTuple := args.(value.Tuple)
	if !isTuple {
		positional = value.Tuple{args}
	}
	next := func() any {
		if len(positional) == 0 {
			fail("not enough arguments for format string")
		}
		arg := positional[0]
		positional = positional[1:]
		return arg
	}
	out := printer{r: r}
	for {
		text, rest, found := strings.Cut(format, "%")
		if out.write(text); !found {
			break
		}
		if strings.HasPrefix(rest, "%") {
			out.write("%")
			format = rest[1:]
			continue
		}
		if key, after, ok := strings.Cut(rest, ")"); ok && key != "" && key[0] == '(' {
			positional, rest = value.Tuple{r.lookup(r.dict(args, "the argument of a format with names"), key[1:])}, after
		}
		var s spec
		s, format = r.percentSpec(rest, next)
		out.write(r.percentField(s, next()))
	}
	_, isDict := args.(*value.Dict)
	_, isList := args.(*value.List)
	if len(positional) > 0 && !isDict && !isList {
		fail("not all arguments converted during string formatting")
	}
	return out.String()
}

func (r *run) lookup(d *value.Dict, key any) any {
	v, ok := d.Lookup(r.key(key))
	if !ok {
		fail("KeyError: %s", r.repr(key))
	}
	return v
}

func (r *run) percentSpec(text string, next func() any) (spec, string) {
	s := spec{fill: " ", align: '>', precision: -1}
	rest := strings.TrimLeft(text, "-+ #0")
	flags := text[:len(text)-len(rest)]
	number := func() (n int) {
		if after, ok := strings.CutPrefix(rest, "*"); ok {
			rest = after
			if n, ok = smallInt(next()); !ok || n > MaxText || n < -MaxText {
				fail("* wants an int within the size limit")
			}
			return n
		}
		n, rest, _ = takeNumber(rest)
		return n
	}
	s.width = number()
	if after, ok := strings.CutPrefix(rest, "."); ok {
		rest = after
		s.precision = max(0, number())
	}
	if rest = strings.TrimLeft(rest, "hlL"); rest == "" {
		fail("incomplete format")
	}
	s.kind, s.alternate = rest[0], strings.Contains(flags, "#")
	if strings.Contains(flags, "+") {
		s.sign = '+'
	} else if strings.Contains(flags, " ") {
		s.sign = ' '
	}
	if strings.Contains(flags, "-") || s.width < 0 {
		s.align, s.width = '<', max(s.width, -s.width)
	} else if strings.Contains(flags, "0") && strings.IndexByte("srac", s.kind) < 0 {
		s.fill, s.align = "0", '='
	}
	return s, rest[1:]
}

func (r *run) percentField(s spec, v any) string {
	switch s.kind {
	case 's', 'r', 'a':
		return r.formatText(s, r.convert(s.kind, v))
	case 'c':
		if text, ok := v.(string); ok {
			return r.formatText(s, text)
		}
	case 'd', 'i', 'u':
		if s.kind = 'd'; value.TypeName(v) == "float" {
			v = truncate(toFloat(v))
		}
	case 'o', 'x', 'X', 'e', 'E', 'f', 'F', 'g', 'G':
	default:
		fail("unsupported format character '%c'", s.kind)
	}
	if r.needDefined(v); !value.IsNumber(v) {
		fail("%%%c format: a real number is required, not %s", s.kind, value.TypeName(v))
	}
	return r.formatNumber(s, v)
}

func (r *run) convert(conversion byte, v any) string {
	switch conversion {
	case 's':
		return r.str(v)
	case 'r':
		return r.repr(v)
	case 'a':
		var out strings.Builder
		for _, c := range r.repr(v) {
			if c < utf8.RuneSelf {
				out.WriteRune(c)
			} else {
				out.WriteString(hexEscape(c, "x"))
			}
		}
		return out.String()
	}
	fail("Unknown conversion specifier %c", conversion)
	return ""
}

// hexEscape writes \xNN, \uNNNN or \UNNNNNNNN; verb is x or X.
func hexEscape(c rune, verb string) string {
	switch {
	case c < 0x100:
		return fmt.Sprintf(`\x%02`+verb, c)
	case c < 0x10000:
		return fmt.Sprintf(`\u%04`+verb, c)
	}
	return fmt.Sprintf(`\U%08`+verb, c)
}

// formatter is one call of str.format.
type formatter struct {
	*run
	args      []any
	keywords  *value.Dict
	automatic int
}

func (f *formatter) format(format string, depth int) string {
	if depth > 2 {
		fail("Max string recursion exceeded")
	}
	out := printer{r: f.run}
	for {
		i := strings.IndexAny(format, "{}")
		if i < 0 {
			out.write(format)
			return out.String()
		}
		out.write(format[:i])
		if format = format[i:]; len(format) > 1 && format[1] == format[0] {
			out.write(format[:1])
			format = format[2:]
			continue
		}
		end := 1
		for open := 1; open > 0; end++ {
			if format[0] == '}' || end == len(format) {
				fail("Single '%c' encountered in format string", format[0])
			}
			open += strings.Count(format[end:end+1], "{") - strings.Count(format[end:end+1], "}")
		}
		out.write(f.field(format[1:end-1], depth))
		format = format[end:]
	}
}

func (f *formatter) field(field string, depth int) string {
	cut := func(stops string) (part string) {
		i := strings.IndexAny(field+stops[:1], stops)
		part, field = field[:i], field[i:]
		return part
	}
	v := f.argument(cut(".[!:"))
	for field != "" && (field[0] == '.' || field[0] == '[') {
		isAttr := field[0] == '.'
		if field = field[1:]; isAttr {
			v = f.getAttr(v, cut(".[!:"))
		} else {
			v = f.getItem(v, indexOrName(cut("]")))
			field = strings.TrimPrefix(field, "]")
		}
	}
	if len(field) > 1 && field[0] == '!' {
		v, field = f.convert(field[1], v), field[2:]
	}
	if field != "" && field[0] != ':' {
		fail("expected ':' after conversion specifier")
	}
	return f.formatValue(v, f.format(strings.TrimPrefix(field, ":"), depth+1))
}

func indexOrName(s string) any {
	if n, err := strconv.Atoi(s); err == nil && strings.Trim(s, decimal) == "" {
		return n
	}
	return s
}

func (f *formatter) argument(name string) any {
	i, numbered := indexOrName(name).(int)
	if name == "" {
		i = f.automatic
		f.automatic++
	} else if !numbered {
		return f.lookup(f.keywords, name)
	}
	if i >= len(f.args) {
		fail("Replacement index %d out of range for positional args tuple", i)
	}
	return f.args[i]
}

func parseSpec(text string, isNumber bool) spec {
	s, whole := spec{precision: -1}, text
	one := func(set string) (c byte) {
		if text != "" && strings.IndexByte(set, text[0]) >= 0 {
			c, text = text[0], text[1:]
		}
		return c
	}
	if _, n := utf8.DecodeRuneInString(text); n < len(text) && strings.IndexByte("<>=^", text[n]) >= 0 {
		s.fill, text = text[:n], text[n:]
	}
	s.align, s.sign, s.alternate = one("<>=^"), one("+- "), one("#") != 0
	usual := byte('<')
	if isNumber {
		usual = '>'
	}
	if one("0") != 0 {
		if s.fill = cmp.Or(s.fill, "0"); isNumber {
			usual = '='
		}
	}
	s.fill, s.align = cmp.Or(s.fill, " "), cmp.Or(s.align, usual)
	s.width, text, _ = takeNumber(text)
	if s.grouping = one(",_"); one(".") != 0 {
		s.precision, text, _ = takeNumber(text)
	}
	if len(text) > 1 {
		fail("Invalid format specifier '%s'", whole)
	}
	s.kind = one(text)
	return s
}

// formatValue is Python's format(v, text).
func (r *run) formatValue(v any, text string) string {
	if text == "" {
		return r.str(v)
	}
	if t, ok := v.(time.Time); ok {
		return strftime(t, text)
	}
	s := parseSpec(text, value.IsNumber(v))
	str, isString := v.(string)
	switch r.needDefined(v); {
	case isString && (s.kind == 0 || s.kind == 's'):
		return r.formatText(s, str)
	case isString:
		fail("Unknown format code '%c' for object of type 'str'", s.kind)
	case !value.IsNumber(v):
		fail("unsupported format string passed to %s.__format__", value.TypeName(v))
	}
	return r.formatNumber(s, v)
}

func (r *run) formatText(s spec, text string) string {
	if s.precision >= 0 {
		text = substring(text, 0, s.precision)
	}
	return r.pad(s, "", text)
}

func (r *run) pad(s spec, prefix, text string) string {
	missing := s.width - len(prefix) - utf8.RuneCountInString(text)
	switch s.align {
	case '<':
		return prefix + text + r.repeated(s.fill, missing)
	case '^':
		return r.repeated(s.fill, missing/2) + prefix + text + r.repeated(s.fill, missing-missing/2)
	case '=':
		return prefix + r.repeated(s.fill, missing) + text
	}
	return r.repeated(s.fill, missing) + prefix + text
}

func (r *run) formatNumber(s spec, v any) string {
	r.reserve(1, s.width+s.precision)
	var prefix, digits string
	var negative bool
	groupSize := 3
	switch n := toBig(v); {
	case n != nil && s.kind == 'c':
		return r.pad(s, "", string(rune(n.Int64())))
	case n != nil && strings.IndexByte("\x00dnboxX", s.kind) >= 0:
		base := 10
		if i := strings.IndexByte("box", s.kind|0x20); i >= 0 {
			if base, groupSize = [...]int{2, 8, 16}[i], 4; s.alternate {
				prefix = "0" + string(s.kind)
			}
		}
		negative, digits = n.Sign() < 0, new(big.Int).Abs(n).Text(base)
		digits = r.repeated("0", s.precision-len(digits)) + digits
	case strings.IndexByte("\x00neEfFgG%", s.kind) >= 0:
		f := toFloat(v)
		negative, digits = math.Signbit(f) && !math.IsNaN(f), formatFloat(s, math.Abs(f))
	default:
		fail("Unknown format code '%c' for object of type '%s'", s.kind, value.TypeName(v))
	}
	if 'A' <= s.kind && s.kind <= 'Z' {
		digits = strings.ToUpper(digits)
	}
	if negative {
		prefix = "-" + prefix
	} else if s.sign == '+' || s.sign == ' ' {
		prefix = string(s.sign) + prefix
	}
	if s.grouping != 0 {
		digits = r.group(s, digits, groupSize, len(prefix))
	}
	return r.pad(s, prefix, digits)
}

// group puts separators into the whole part of a number, and into its leading zeros.
func (r *run) group(s spec, digits string, size, prefixLen int) string {
	whole, rest := digits, ""
	if size == 3 {
		rest = strings.TrimLeft(digits, decimal)
		whole = digits[:len(digits)-len(rest)]
	}
	count := len(whole)
	for s.fill == "0" && s.align == '=' && prefixLen+count+(count-1)/size+len(rest) < s.width {
		count++
	}
	whole = r.repeated("0", count-len(whole)) + whole
	var out strings.Builder
	for i := range count {
		if i > 0 && (count-i)%size == 0 {
			out.WriteByte(s.grouping)
		}
		out.WriteByte(whole[i])
	}
	return out.String() + rest
}

// formatFloat writes a number that is not negative.
func formatFloat(s spec, f float64) string {
	precision := s.precision
	if precision < 0 {
		precision = 6
	}
	switch {
	case s.kind == '%':
		s.kind = 'f'
		return formatFloat(s, f*100) + "%"
	case math.IsNaN(f) || math.IsInf(f, 0) || s.kind == 0 && s.precision < 0:
		return value.FormatFloat(f)
	case s.kind|0x20 == 'e' || s.kind|0x20 == 'f':
		return strconv.FormatFloat(f, s.kind|0x20, precision, 64)
	}
	precision = max(1, precision)
	text, exponent, _ := strings.Cut(strconv.FormatFloat(f, 'e', precision-1, 64), "e")
	power, _ := strconv.Atoi(exponent)
	exponent = "e" + exponent
	if -4 <= power && power < precision && (s.kind != 0 || power < precision-1) {
		text, exponent = strconv.FormatFloat(f, 'f', precision-1-power, 64), ""
	}
	if strings.Contains(text, ".") && !s.alternate {
		text = strings.TrimSuffix(strings.TrimRight(text, "0"), ".")
	}
	if s.kind == 0 && exponent == "" && !strings.Contains(text, ".") {
		text += ".0"
	}
	return text + exponent
}
