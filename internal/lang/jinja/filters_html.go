package jinja

import (
	"fmt"
	"html"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/python/pyre"
	"github.com/natron-salt/natron/internal/python/pytext"
	"github.com/natron-salt/natron/internal/python/value"
)

func htmlFilters() library {
	return library{
		"e|escape(s)":                func(c *call) any { return c.escape(c.text(0)) },
		"forceescape(s)":             func(c *call) any { return c.markSafe(escapeHTML(c.text(0))) },
		"safe(value)":                func(c *call) any { return c.markSafe(c.text(0)) },
		"striptags(value)":           onText(stripTags),
		"urlencode(value)":           filterURLEncode,
		"xmlattr(d, autospace=True)": filterXMLAttr,
		"urlize(value, trim_url_limit=None, nofollow=False, target=None, rel=None, extra_schemes=None)": filterURLize,
	}
}

// markup marks generated text as safe, where that matters.
func (r *run) markup(s string) string {
	if r.autoescape {
		return r.markSafe(s)
	}
	return s
}

func stripTags(s string) string {
	for _, pair := range [][2]string{{"<!--", "-->"}, {"<", ">"}} {
		var out strings.Builder
		for {
			before, rest, _ := strings.Cut(s, pair[0])
			_, after, closed := strings.Cut(rest, pair[1])
			if !closed {
				break
			}
			out.WriteString(before)
			s = after
		}
		s = out.String() + s
	}
	return html.UnescapeString(strings.Join(strings.FieldsFunc(s, pytext.IsSpace), " "))
}

func urlQuote(s string, inQuery bool) string {
	var out strings.Builder
	for _, b := range []byte(s) {
		switch {
		case b < 0x80 && isWordRune(rune(b)) || strings.IndexByte(".-~", b) >= 0 || b == '/' && !inQuery:
			out.WriteByte(b)
		case b == ' ' && inQuery:
			out.WriteByte('+')
		default:
			fmt.Fprintf(&out, "%%%02X", b)
		}
	}
	return out.String()
}

func filterURLEncode(c *call) any {
	v := c.args[0]
	if _, isString := v.(string); isString || !iterable(v) {
		return urlQuote(c.text(0), false)
	}
	if d, ok := v.(*value.Dict); ok {
		v = &view{"items", d}
	}
	c.weigh(c.args[0])
	pairs := c.items(v)
	for i, item := range pairs {
		pair := c.items(item)
		if len(pair) != 2 {
			fail("urlencode() needs pairs of key and value")
		}
		pairs[i] = urlQuote(c.str(pair[0]), true) + "=" + urlQuote(c.str(pair[1]), true)
	}
	return c.join(pairs, "&", false)
}

func filterXMLAttr(c *call) any {
	out := printer{r: c.run}
	for key, v := range c.mapping(0).All() {
		if v == nil || isUndefined(v) {
			continue
		}
		if strings.ContainsAny(c.asString(key), " \t\n\r\f\v/>=") {
			fail("Invalid character in attribute name: %s", value.Repr(key))
		}
		if out.Len() > 0 || c.flag(1) {
			out.write(" ")
		}
		out.write(c.escape(c.str(key)) + `="` + c.escape(c.str(v)) + `"`)
	}
	return c.markup(out.String())
}

func filterURLize(c *call) any {
	rel := []string{"noopener"}
	if c.flag(2) {
		rel = append(rel, "nofollow")
	}
	if c.flag(4) {
		rel = append(rel, strings.Fields(c.text(4))...)
	}
	slices.Sort(rel)
	attributes := ` rel="` + escapeHTML(strings.Join(slices.Compact(rel), " ")) + `"`
	if c.flag(3) {
		attributes += ` target="` + escapeHTML(c.text(3)) + `"`
	}
	// A word: opening brackets, what may be a link, and closing punctuation.
	words := must(pyre.Compile(`(?<!\S)((?:\(|&lt;)*)(\S+?)((?:[).,]|&gt;)*)(?!\S)`, 0))
	text, _, err := words.SubFunc(func(m *pyre.Match) (string, error) {
		middle, tail := m.Group(2), m.Group(3)
		for strings.Count(middle, "(") > strings.Count(middle, ")") && strings.Contains(tail, ")") {
			end := strings.Index(tail, ")") + 1
			middle, tail = middle+tail[:end], tail[end:]
		}
		return m.Group(1) + c.link(middle, attributes) + tail, nil
	}, c.escape(c.text(0)), 0)
	return c.markup(must(text, err))
}

func (c *call) link(word, attributes string) string {
	is := func(pattern, s string) bool {
		return must(must(pyre.Compile(pattern, pyre.IgnoreCase)).FullMatch(s)) != nil
	}
	const (
		anyHost   = `(https?://|www\.)([\w%-]+\.)*([a-z]{2,63}|xn--[\w%]{2,59})`
		knownHost = `([\w%-]{2,63}\.)+(com|net|int|edu|gov|org|info|mil)`
		address   = `https?://(\d{1,3}(\.\d{1,3}){3}|\[[\da-f:]+\])`
	)
	if is(`(`+anyHost+`|`+knownHost+`|`+address+`)(:\d{1,5})?([/?#]\S*)?`, word) {
		href := word
		if !strings.HasPrefix(word, "http://") && !strings.HasPrefix(word, "https://") {
			href = "https://" + word
		}
		if c.args[1] != nil && c.length(word) > c.int(1) {
			word = substring(word, 0, max(0, c.int(1))) + "..."
		}
		return `<a href="` + href + `"` + attributes + ">" + word + "</a>"
	}
	mail, explicit := strings.CutPrefix(word, "mailto:")
	if (explicit || !strings.HasPrefix(word, "www.") && !strings.Contains(word, ":")) && is(`[^@]\S*@\w[\w.-]*\.\w+`, mail) {
		return `<a href="mailto:` + mail + `">` + mail + "</a>"
	}
	if c.args[5] != nil && slices.ContainsFunc(c.list(5), func(scheme any) bool { return word != scheme && strings.HasPrefix(word, c.asString(scheme)) }) {
		return `<a href="` + word + `"` + attributes + ">" + word + "</a>"
	}
	return word
}
