package jinja

import (
	"cmp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/natron-salt/natron/internal/python/pytext"
	"github.com/natron-salt/natron/internal/python/value"
)

func isCased(r rune) bool { return unicode.IsUpper(r) || unicode.IsLower(r) || unicode.IsTitle(r) }

func isWordRune(r rune) bool { return r == '_' || unicode.IsLetter(r) || unicode.IsNumber(r) }

func upper(s string) string { return strings.ReplaceAll(strings.ToUpper(s), "ß", "SS") }

func capitalize(s string) string {
	_, n := utf8.DecodeRuneInString(s)
	return strings.ToTitle(s[:n]) + strings.ToLower(s[n:])
}

func title(s string) string {
	inWord := false
	return strings.Map(func(r rune) rune {
		first := !inWord
		if inWord = isCased(r); first {
			return unicode.ToTitle(r)
		}
		return unicode.ToLower(r)
	}, s)
}

func isLower(s string) bool { return strings.ContainsFunc(s, isCased) && s == strings.ToLower(s) }
func isUpper(s string) bool { return strings.ContainsFunc(s, isCased) && s == upper(s) }

func onText(fn func(string) string) func(*call) any {
	return func(c *call) any { return fn(c.text(0)) }
}

func onString[T any](fn func(string) T) func(*call) any {
	return func(c *call) any { return fn(c.string(0)) }
}

func allRunes(is func(rune) bool) func(string) bool {
	return func(s string) bool { return s != "" && strings.TrimLeftFunc(s, is) == "" }
}

func stringMethods() library {
	return library{
		"upper(s)":      onText(upper),
		"lower(s)":      onText(strings.ToLower),
		"casefold(s)":   onText(func(s string) string { return strings.ToLower(upper(s)) }),
		"capitalize(s)": onText(capitalize),
		"title(s)":      onText(title),
		"swapcase(s)": onText(func(s string) string {
			return strings.Map(func(r rune) rune {
				if unicode.IsUpper(r) {
					return unicode.ToLower(r)
				}
				return unicode.ToUpper(r)
			}, s)
		}),
		"islower(s)":   onString(isLower),
		"isupper(s)":   onString(isUpper),
		"istitle(s)":   onString(func(s string) bool { return strings.ContainsFunc(s, isCased) && s == title(s) }),
		"isalpha(s)":   onString(allRunes(unicode.IsLetter)),
		"isalnum(s)":   onString(allRunes(func(r rune) bool { return r != '_' && isWordRune(r) })),
		"isdecimal(s)": onString(allRunes(unicode.IsDigit)),
		"isdigit(s)": onString(allRunes(func(r rune) bool {
			return unicode.IsDigit(r) || strings.ContainsRune("⁰¹²³⁴⁵⁶⁷⁸⁹₀₁₂₃₄₅₆₇₈₉", r)
		})),
		"isnumeric(s)":    onString(allRunes(unicode.IsNumber)),
		"isspace(s)":      onString(allRunes(pytext.IsSpace)),
		"isascii(s)":      onString(isASCII),
		"isprintable(s)":  onString(func(s string) bool { return s == "" || allRunes(unicode.IsPrint)(s) }),
		"isidentifier(s)": onString(func(s string) bool { return allRunes(isNameRune)(s) && !unicode.IsDigit(rune(s[0])) }),

		"strip|lstrip|rstrip(s, chars=None)":                    stringStrip,
		"removeprefix(s, prefix)":                               func(c *call) any { return strings.TrimPrefix(c.string(0), c.string(1)) },
		"removesuffix(s, suffix)":                               func(c *call) any { return strings.TrimSuffix(c.string(0), c.string(1)) },
		"split|rsplit(s, sep=None, maxsplit=-1)":                stringSplit,
		"splitlines(s, keepends=False)":                         func(c *call) any { return c.strings(c.splitLines(c.string(0), c.flag(1))) },
		"partition|rpartition(s, sep)":                          stringPartition,
		"startswith|endswith(s, affix, start=None, end=None)":   stringHasAffix,
		"find|rfind|index|rindex(s, sub, start=None, end=None)": stringFind,
		"count(s, sub, start=None, end=None)": func(c *call) any {
			window, start := c.window()
			if start < 0 {
				return 0
			}
			return strings.Count(window, c.string(1))
		},
		"replace(s, old, new, count=-1)": func(c *call) any { return c.replace(c.string(0), c.string(1), c.string(2), c.int(3)) },
		"join(s, iterable)": func(c *call) any {
			items := c.list(1)
			for i, item := range items {
				if _, ok := item.(string); !ok {
					c.needDefined(item)
					fail("sequence item %d: expected str instance, %s found", i, value.TypeName(item))
				}
			}
			return c.join(items, c.string(0), false)
		},
		"center(s, width, fillchar=' ')": func(c *call) any { return c.center(c.string(0), c.int(1), c.fill()) },
		"ljust(s, width, fillchar=' ')": func(c *call) any {
			return c.pad(spec{fill: c.fill(), align: '<', width: max(0, c.int(1))}, "", c.string(0))
		},
		"rjust(s, width, fillchar=' ')": func(c *call) any {
			return c.pad(spec{fill: c.fill(), align: '>', width: max(0, c.int(1))}, "", c.string(0))
		},
		"zfill(s, width)": func(c *call) any {
			sign, digits := "", c.string(0)
			if strings.IndexAny(digits, "+-") == 0 {
				sign, digits = digits[:1], digits[1:]
			}
			return c.pad(spec{fill: "0", align: '=', width: max(0, c.int(1))}, sign, digits)
		},
		"expandtabs(s, tabsize=8)": stringExpandTabs,
		"format(s, *args, **kwargs)": func(c *call) any {
			return (&formatter{run: c.run, args: c.rest, keywords: c.keywords}).format(c.string(0), 0)
		},
		"format_map(s, mapping)":                       func(c *call) any { return (&formatter{run: c.run, keywords: c.mapping(1)}).format(c.string(0), 0) },
		"encode(s, encoding='utf-8', errors='strict')": func(c *call) any { return recode(c.string(0), c.string(1), c.string(2), true) },
		"maketrans(s, x, y=None, z='')":                stringMakeTrans,
		"translate(s, table)":                          stringTranslate,
	}
}

func (c *call) fill() string {
	if c.length(c.string(2)) != 1 {
		fail("The fill character must be exactly one character long")
	}
	return c.string(2)
}

func (r *run) center(s string, width int, fill string) string {
	missing := max(0, max(0, width)-utf8.RuneCountInString(s))
	left := missing/2 + missing&width&1
	return r.repeated(fill, left) + s + r.repeated(fill, missing-left)
}

func (r *run) replace(s, old, replacement string, count int) string {
	found := strings.Count(s, old)
	if count >= 0 {
		found = min(found, count)
	}
	r.reserve(found, len(replacement))
	return strings.Replace(s, old, replacement, count)
}

func stringStrip(c *call) any {
	s, unwanted := c.text(0), pytext.IsSpace
	if c.args[1] != nil {
		chars := c.string(1)
		unwanted = func(r rune) bool {
			c.spend(len(chars) / 16)
			return strings.ContainsRune(chars, r)
		}
	}
	if c.name != "rstrip" {
		s = strings.TrimLeftFunc(s, unwanted)
	}
	if c.name != "lstrip" {
		s = strings.TrimRightFunc(s, unwanted)
	}
	return s
}

func stringSplit(c *call) any {
	s, limit, fromRight := c.string(0), c.int(2), c.name == "rsplit"
	var parts []any
	find := func() (start, end int) {
		start = strings.IndexFunc(s, pytext.IsSpace)
		if fromRight {
			start = strings.LastIndexFunc(s, pytext.IsSpace)
		}
		_, n := utf8.DecodeRuneInString(s[max(0, start):])
		return start, start + n
	}
	onSpace := c.args[1] == nil
	if !onSpace {
		sep := c.separator()
		find = func() (start, end int) {
			start = indexFrom(s, sep, fromRight)
			return start, start + len(sep)
		}
	}
	for {
		if onSpace && fromRight {
			s = strings.TrimRightFunc(s, pytext.IsSpace)
		} else if onSpace {
			s = strings.TrimLeftFunc(s, pytext.IsSpace)
		}
		start, end := find()
		if start < 0 || len(parts) == limit {
			break
		}
		part, rest := s[:start], s[end:]
		if fromRight {
			part, rest = rest, part
		}
		parts, s = c.push(parts, part), rest
	}
	if s != "" || !onSpace {
		parts = append(parts, s)
	}
	if fromRight {
		slices.Reverse(parts)
	}
	return value.NewList(parts...)
}

func (c *call) separator() string {
	if c.string(1) == "" {
		fail("empty separator")
	}
	return c.string(1)
}

func indexFrom(s, sub string, right bool) int {
	if right {
		return strings.LastIndex(s, sub)
	}
	return strings.Index(s, sub)
}

func (r *run) splitLines(s string, keepEnds bool) []string {
	var lines []string
	for s != "" {
		r.spend(itemCost)
		end := strings.IndexFunc(s, func(c rune) bool {
			return '\n' <= c && c <= '\r' || 0x1c <= c && c <= 0x1e || c == 0x85 || c == 0x2028 || c == 0x2029
		})
		if end < 0 {
			return append(lines, s)
		}
		_, n := utf8.DecodeRuneInString(s[end:])
		if strings.HasPrefix(s[end:], "\r\n") {
			n = 2
		}
		next := end + n
		if keepEnds {
			end = next
		}
		lines, s = append(lines, s[:end]), s[next:]
	}
	return lines
}

func stringPartition(c *call) any {
	s, sep, fromRight := c.string(0), c.separator(), c.name == "rpartition"
	if i := indexFrom(s, sep, fromRight); i >= 0 {
		return value.Tuple{s[:i], sep, s[i+len(sep):]}
	}
	if fromRight {
		return value.Tuple{"", "", s}
	}
	return value.Tuple{s, "", ""}
}

// window cuts the subject to the arguments start and end, and returns where it starts: -1 if beyond its end.
func (c *call) window() (string, int) {
	s := c.string(0)
	if c.args[2] == nil && c.args[3] == nil {
		return s, 0
	}
	n := c.sliceOf(c.length(s), c.args[2], c.args[3], nil)
	if start, _ := smallInt(c.args[2]); start > n.start || n.stop < n.start {
		return "", -1
	}
	return substring(s, n.start, n.start+n.count), n.start
}

func stringHasAffix(c *call) any {
	s, start := c.window()
	affixes, ok := c.args[1].(value.Tuple)
	if !ok {
		affixes = value.Tuple{c.args[1]}
	}
	has := strings.HasPrefix
	if c.name == "endswith" {
		has = strings.HasSuffix
	}
	c.spend(len(affixes))
	return start >= 0 && slices.ContainsFunc(affixes, func(affix any) bool { return has(s, c.asString(affix)) })
}

func stringFind(c *call) any {
	s, start := c.window()
	if i := indexFrom(s, c.string(1), c.name[0] == 'r'); i >= 0 && start >= 0 {
		return start + utf8.RuneCountInString(s[:i])
	}
	if strings.HasSuffix(c.name, "index") {
		fail("substring not found")
	}
	return -1
}

func stringExpandTabs(c *call) any {
	out, column, size := printer{r: c.run}, 0, max(0, c.int(1))
	for _, r := range c.string(0) {
		text := string(r)
		if r == '\t' {
			text = c.repeated(" ", size-column%cmp.Or(size, 1))
		}
		if column += utf8.RuneCountInString(text); r == '\n' || r == '\r' {
			column = 0
		}
		out.write(text)
	}
	return out.String()
}

func stringMakeTrans(c *call) any {
	table := &value.Dict{}
	if c.args[2] == nil {
		for key, v := range c.mapping(1).All() {
			if s, ok := key.(string); ok {
				r, _ := utf8.DecodeRuneInString(s)
				key = int(r)
			}
			table.Set(key, v)
		}
		return table
	}
	from, to := []rune(c.string(1)), []rune(c.string(2))
	if c.spend(len(from) + len(c.string(3))); len(from) != len(to) {
		fail("the first two maketrans arguments must have equal length")
	}
	for i := range from {
		table.Set(int(from[i]), int(to[i]))
	}
	for _, r := range c.string(3) {
		table.Set(int(r), nil)
	}
	return table
}

func stringTranslate(c *call) any {
	out := printer{r: c.run}
	for _, r := range c.string(0) {
		to, found := c.mapping(1).Lookup(int(r))
		if code, isCode := to.(int); isCode {
			out.write(string(rune(code)))
		} else if !found {
			out.write(string(r))
		} else if to != nil {
			out.write(c.asString(to))
		}
	}
	return out.String()
}
