package jinja

import (
	"cmp"
	"fmt"
	"math"
	"math/big"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/natron-salt/natron/internal/python/pytext"
	"github.com/natron-salt/natron/internal/python/value"
)

func textFilters() library {
	return library{
		"default|d(value, default_value='', boolean=False)": func(c *call) any {
			if isUndefined(c.args[0]) || c.flag(2) && !c.flag(0) {
				return c.args[1]
			}
			return c.args[0]
		},
		"attr(obj, name)": func(c *call) any {
			if v, ok := c.attribute(c.args[0], c.text(1)); ok {
				return v
			}
			return c.missing(c.args[0], c.text(1))
		},
		"string(value)":           func(c *call) any { return c.text(0) },
		"upper(s)":                onText(upper),
		"lower(s)":                onText(strings.ToLower),
		"capitalize(s)":           onText(capitalize),
		"trim(value, chars=None)": stringStrip,
		"center(value, width=80)": func(c *call) any { return c.center(c.text(0), c.int(1), " ") },
		"title(s)": onText(func(s string) string {
			first := true
			return strings.Map(func(r rune) rune {
				change := unicode.ToLower
				if first {
					change = unicode.ToUpper
				}
				first = pytext.IsSpace(r) || strings.ContainsRune("-({[<", r)
				return change(r)
			}, s)
		}),
		"wordcount(s)": func(c *call) any {
			n := 0
			for range strings.FieldsFuncSeq(c.text(0), func(r rune) bool { return !isWordRune(r) }) {
				n++
			}
			return n
		},
		"replace(s, old, new, count=None)": func(c *call) any {
			count := -1
			if c.args[3] != nil {
				count = c.int(3)
			}
			return c.replace(c.text(0), c.text(1), c.text(2), count)
		},
		"format(value, *args, **kwargs)": func(c *call) any {
			if c.keywords.Len() == 0 {
				return c.percent(c.text(0), value.Tuple(c.rest))
			}
			if len(c.rest) > 0 {
				fail("can't handle positional and keyword arguments at the same time")
			}
			return c.percent(c.text(0), c.keywords)
		},
		"indent(s, width=4, first=False, blank=False)":                                         filterIndent,
		"truncate(s, length=255, killwords=False, end='...', leeway=None)":                     filterTruncate,
		"wordwrap(s, width=79, break_long_words=True, wrapstring=None, break_on_hyphens=True)": filterWordwrap,
		"pprint(value)": func(c *call) any { return c.pprint(c.args[0]) },
	}
}

func filterIndent(c *call) any {
	indent, ok := c.args[1].(string)
	if !ok {
		indent = c.repeated(" ", c.int(1))
	}
	lines := c.splitLines(c.string(0)+"\n", false)
	c.reserve(len(lines), len(indent))
	for i, line := range lines {
		if i == 0 && c.flag(2) || i > 0 && (line != "" || c.flag(3)) {
			lines[i] = indent + line
		}
	}
	return strings.Join(lines, "\n")
}

func filterTruncate(c *call) any {
	length, end, leeway := c.int(1), c.string(3), 5
	if c.args[4] != nil {
		leeway = c.int(4)
	}
	if length < c.length(end) {
		fail("expected length >= %d, got %d", c.length(end), length)
	}
	if c.length(c.args[0])-leeway <= length {
		return c.args[0]
	}
	s := substring(c.string(0), 0, length-c.length(end))
	if i := strings.LastIndexByte(s, ' '); i >= 0 && !c.flag(2) {
		s = s[:i]
	}
	return s + end
}

func filterWordwrap(c *call) any {
	w := wrapper{run: c.run, width: c.int(1), breakWords: c.flag(2), breakHyphens: c.flag(4)}
	if w.width <= 0 {
		fail("invalid width %d (must be > 0)", w.width)
	}
	separator := cmp.Or(c.env.Syntax.Newline, "\n")
	if c.args[3] != nil {
		separator = c.string(3)
	}
	var lines []any
	for _, paragraph := range c.splitLines(c.string(0), false) {
		wrapped := w.wrap([]rune(paragraph))
		if wrapped == nil {
			wrapped = []any{""}
		}
		lines = c.push(lines, wrapped...)
	}
	return c.join(lines, separator, false)
}

// wrapper fills lines as Python's textwrap does.
type wrapper struct {
	*run
	width                    int
	breakWords, breakHyphens bool
}

// chunks cuts text into runs of white space and words; a word also ends after an
// inner hyphen, and on both sides of a dash.
func (w wrapper) chunks(text []rune) [][]rune {
	is := func(i int, class func(rune) bool) bool { return 0 <= i && i < len(text) && class(text[i]) }
	letter := func(i int) bool { return is(i, isWordRune) && !is(i, unicode.IsDigit) }
	hyphen := func(i int) bool { return is(i, func(r rune) bool { return r == '-' }) }
	space := func(i int) bool { return is(i, func(r rune) bool { return r == ' ' || r == '\t' }) }
	var chunks [][]rune
	start, dashEnd := 0, 0
	for i := 1; i <= len(text); i++ {
		cut := i == len(text) || space(i) != space(i-1) || i == dashEnd
		if w.breakHyphens && hyphen(i-1) && letter(i-2) && (letter(i-3) || hyphen(i-3) && letter(i-4)) {
			cut = cut || letter(i) && (letter(i+1) || hyphen(i+1) && letter(i+2))
		}
		if w.breakHyphens && hyphen(i) && hyphen(i+1) && is(i-1, func(r rune) bool { return isWordRune(r) || strings.ContainsRune(`!"'&.,?`, r) }) {
			end := i
			for hyphen(end) {
				end++
			}
			if is(end, isWordRune) {
				cut, dashEnd = true, end
			}
		}
		if cut {
			w.spend(2 * itemCost)
			chunks, start = append(chunks, text[start:i]), i
		}
	}
	return chunks
}

func (w wrapper) wrap(text []rune) (lines []any) {
	isBlank := func(chunk []rune) bool { return len(chunk) == 0 || pytext.IsSpace(chunk[0]) }
	for chunks := w.chunks(text); len(chunks) > 0; {
		if len(lines) > 0 && isBlank(chunks[0]) {
			chunks = chunks[1:]
		}
		var line [][]rune
		room := w.width
		for len(chunks) > 0 && len(chunks[0]) <= room {
			line, room, chunks = append(line, chunks[0]), room-len(chunks[0]), chunks[1:]
		}
		if len(chunks) > 0 && len(chunks[0]) > w.width {
			if long := chunks[0]; w.breakWords {
				fits := string(long[:room])
				if i := strings.LastIndexByte(fits, '-'); w.breakHyphens && i > 0 && strings.Trim(fits[:i], "-") != "" {
					room = w.length(fits[:i]) + 1
				}
				line, chunks[0] = append(line, long[:room]), long[room:]
			} else if line == nil {
				line, chunks = append(line, long), chunks[1:]
			}
		}
		if n := len(line); n > 0 && isBlank(line[n-1]) {
			line = line[:n-1]
		}
		if len(line) > 0 {
			lines = w.push(lines, string(slices.Concat(line...)))
		}
	}
	return lines
}

// parseInt is int(s, base).
func parseInt(s string, base int) (any, bool) {
	s = strings.ToLower(strings.TrimFunc(s, pytext.IsSpace))
	sign := ""
	if strings.IndexAny(s, "+-") == 0 {
		sign, s = s[:1], s[1:]
	}
	for i, prefix := range []string{"0b", "0o", "0x"} {
		if own := [...]int{2, 8, 16}[i]; (base == own || base == 0) && strings.HasPrefix(s, prefix) {
			s, base = strings.TrimPrefix(s[2:], "_"), own
			break
		}
	}
	base = cmp.Or(base, 10)
	if base < 2 || base > 36 || len(s) > maxIntDigits || strings.Contains("_"+s+"_", "__") || strings.ContainsAny(s, "+-") {
		return nil, false
	}
	n, ok := new(big.Int).SetString(sign+strings.ReplaceAll(s, "_", ""), base)
	if !ok {
		return nil, false
	}
	return value.Int(n), true
}

// parseFloat is float(v).
func parseFloat(v any) (float64, bool) {
	if blank(v); value.IsNumber(v) {
		return toFloat(v), true
	}
	s, _ := value.Text(v)
	s = strings.TrimFunc(s, pytext.IsSpace)
	if strings.ContainsAny(s, "xX") || strings.Contains("_"+s+"_", "__") {
		return 0, false
	}
	f, err := strconv.ParseFloat(strings.ReplaceAll(s, "_", ""), 64)
	return f, err == nil || math.IsInf(f, 0)
}

func numberFilters() library {
	return library{
		"abs(x)": func(c *call) any {
			if !value.IsNumber(c.args[0]) {
				c.wrongType(c.args[0], "a number")
			}
			if f, ok := c.args[0].(float64); ok {
				return math.Abs(f)
			}
			return value.Int(new(big.Int).Abs(toBig(c.args[0])))
		},
		"int(value, default=0, base=10)": func(c *call) any {
			if n := toBig(c.args[0]); n != nil {
				return value.Int(n)
			}
			if s, ok := value.Text(c.args[0]); ok {
				if n, ok := parseInt(s, c.int(2)); ok {
					return n
				}
			}
			if f, ok := parseFloat(c.args[0]); ok && f-f == 0 {
				return truncate(f)
			}
			return c.args[1]
		},
		"float(value, default=0.0)": func(c *call) any {
			if f, ok := parseFloat(c.args[0]); ok {
				return f
			}
			return c.args[1]
		},
		"round(value, precision=0, method='common')": filterRound,
		"filesizeformat(value, binary=False)":        filterFileSize,
	}
}

func filterRound(c *call) any {
	if f, ok := c.args[0].(float64); ok && c.args[1] == nil {
		return truncate(math.RoundToEven(f))
	}
	v, digits := c.args[0], max(-400, min(400, c.int(1)))
	if !value.IsNumber(v) {
		c.wrongType(v, "a number")
	}
	switch scale := math.Pow10(digits); c.text(2) {
	case "ceil":
		return (math.Ceil(toFloat(v)*scale) + 0) / scale
	case "floor":
		return math.Floor(toFloat(v)*scale) / scale
	case "common":
	default:
		fail("method must be common, ceil or floor")
	}
	if digits < 0 {
		unit := c.binary("**", 10, -digits)
		return c.binary("*", sameKind(v, math.RoundToEven(toFloat(c.binary("/", v, unit)))), unit)
	}
	f, ok := v.(float64)
	if !ok {
		return value.Int(toBig(v))
	}
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(f, 'f', digits, 64), 64)
	return rounded
}

// sameKind returns a whole number as a float if model is one, and as an int otherwise.
func sameKind(model any, whole float64) any {
	if _, ok := model.(float64); ok {
		return whole
	}
	return truncate(whole)
}

func filterFileSize(c *call) any {
	size, ok := parseFloat(c.args[0])
	if !ok {
		c.wrongType(c.args[0], "a number")
	}
	base, letters, suffix := 1000.0, "kMGTPEZY", "B"
	if c.flag(1) {
		base, letters, suffix = 1024, "KMGTPEZY", "iB"
	}
	if size == 1 {
		return "1 Byte"
	}
	if size < base {
		return value.Str(truncate(size)) + " Bytes"
	}
	i := 0
	for i < len(letters)-1 && size >= math.Pow(base, float64(i+2)) {
		i++
	}
	return fmt.Sprintf("%.1f %c%s", size/math.Pow(base, float64(i+1)), letters[i], suffix)
}
