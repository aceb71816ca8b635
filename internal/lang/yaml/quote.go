package yaml

import (
	"encoding/base64"
	"fmt"
	"math"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/natron-salt/natron/internal/python/value"
)

// represent returns the text of a scalar, and its tag.
func represent(v any) (text, tag string) {
	switch v := v.(type) {
	case nil:
		return "null", "!!null"
	case bool:
		return strconv.FormatBool(v), "!!bool"
	case int, *big.Int:
		return value.Str(v), "!!int"
	case float64:
		text = value.FormatFloat(v)
		if math.IsNaN(v) || math.IsInf(v, 0) {
			text = text[:len(text)-3] + "." + text[len(text)-3:]
		} else if !strings.Contains(text, ".") {
			text = strings.Replace(text, "e", ".0e", 1)
		}
		return text, "!!float"
	case string:
		return v, "!!str"
	case value.Bytes:
		var lines strings.Builder
		for part := range slices.Chunk([]byte(v), 57) {
			lines.WriteString(base64.StdEncoding.EncodeToString(part))
			lines.WriteByte('\n')
		}
		return lines.String(), "!!binary"
	case time.Time:
		return value.Str(v), "!!timestamp"
	}
	return "NULL", "!!null"
}

var timestamp = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^\d{4}-(\d\d-\d\d|\d\d?-\d\d?([Tt]|[ \t]+)\d\d?:\d\d:\d\d(\.\d*)?([ \t]*(Z|[-+]\d\d?(:\d\d)?))?)$`)
})

// readsAsText reports whether any YAML 1.1 reader takes the plain scalar s for a string.
func readsAsText(s string) bool {
	if _, ok := resolve(s); ok || s == "=" || s == "<<" {
		return false
	}
	if _, digits := cutSign(s); len(digits) > 2 && (digits[:2] == "0x" || digits[:2] == "0b") && only(digits[2:], "_") {
		return false // PyYAML takes this for an int, and then fails on it
	}
	return len(s) < 10 || s[4] != '-' || !timestamp().MatchString(s)
}

func isBreak(r rune) bool { return r == '\n' || r == '\r' || r == 0x85 || r == 0x2028 || r == 0x2029 }

func hasBreak(s string) bool { return strings.ContainsFunc(s, isBreak) }

func (e *emitter) printable(r rune) bool {
	if r < 0x80 || e.ASCII {
		return r == '\n' || 0x20 <= r && r <= 0x7e
	}
	return 0xa0 <= r && r <= 0xfffd && r != 0xfeff
}

// allowed says which of the lighter styles can hold chars unchanged.
func (e *emitter) allowed(chars []rune) (plain, singleQuoted bool) {
	if len(chars) == 0 {
		return false, true
	}
	blank := func(i int) bool {
		return i < 0 || i >= len(chars) || chars[i] == ' ' || chars[i] == '\t' || isBreak(chars[i])
	}
	start := string(chars[:min(3, len(chars))])
	plain = !blank(0) && !blank(len(chars)-1) && start != "---" && start != "..." &&
		!strings.ContainsRune("#,[]{}&*!|>'\"%@`", chars[0]) &&
		(!strings.ContainsRune("-?", chars[0]) || !blank(1))
	for i, r := range chars {
		switch {
		case !e.printable(r):
			return false, false
		case isBreak(r):
			if i > 0 && chars[i-1] == ' ' || i+1 < len(chars) && chars[i+1] == ' ' {
				return false, false
			}
			plain = false
		case r == ':' && blank(i+1), r == '#' && blank(i-1), e.flowDepth > 0 && strings.ContainsRune(",?[]{}:", r):
			plain = false
		}
	}
	return plain, true
}

func (e *emitter) scalar(v any, at place) {
	text, tag := represent(v)
	chars := []rune(text)
	plain, single := e.allowed(chars)
	plain = plain && e.Quote == 0 && (tag != "!!str" || readsAsText(text))
	fold := !at.simpleKey
	if tag == "!!binary" {
		e.indicator(tag, spaced)
		if e.flowDepth > 0 || at.simpleKey || text == "" {
			e.doubleQuoted(chars, fold)
		} else {
			e.literal(text)
		}
		return
	}
	if !plain && tag != "!!str" {
		e.indicator("!", spaced)
	}
	switch {
	case plain:
		e.indicator("", spaced)
		e.folded(chars, fold, false)
	case single && e.Quote != '"':
		e.indicator("'", spaced)
		e.folded(chars, fold, true)
		e.indicator("'", 0)
	default:
		e.doubleQuoted(chars, fold)
	}
}

// foldsAt reports whether the space at chars[i] becomes a line break.
func (e *emitter) foldsAt(chars []rune, i int) bool {
	return chars[i] == ' ' && e.column > e.Width && i > 0 && i < len(chars)-1 && chars[i-1] != ' '
}

// folded writes a plain scalar, or the inside of a single-quoted one.
func (e *emitter) folded(chars []rune, fold, quoted bool) {
	afterBreak := false
	for i, r := range chars {
		switch {
		case fold && e.foldsAt(chars, i) && chars[i+1] != ' ':
			e.startLine()
		case isBreak(r):
			if !afterBreak && r == '\n' {
				e.lineBreak(r)
			}
			e.lineBreak(r)
			e.inIndent, afterBreak = true, true
		default:
			if afterBreak {
				e.startLine()
			}
			if quoted && r == '\'' {
				e.put(r)
			}
			e.put(r)
			e.inIndent, afterBreak = false, false
		}
	}
	if afterBreak {
		e.startLine()
	}
	e.afterSpace = false
}

func (e *emitter) doubleQuoted(chars []rune, fold bool) {
	e.indicator(`"`, spaced)
	for i, r := range chars {
		switch {
		case !e.printable(r) || isBreak(r) || r == '"' || r == '\\':
			e.ascii(escape(r))
		case fold && e.foldsAt(chars, i):
			e.startLine()
			e.inIndent = false
			if chars[i+1] == ' ' {
				e.put('\\')
			}
		default:
			e.put(r)
		}
	}
	e.indicator(`"`, 0)
}

func escape(r rune) string {
	const names = `0abtnvfre"\N_LP`
	switch i := slices.Index([]rune("\x00\a\b\t\n\v\f\r\x1b\"\\\u0085\u00a0\u2028\u2029"), r); {
	case i >= 0:
		return `\` + names[i:i+1]
	case r <= 0xff:
		return fmt.Sprintf(`\x%02X`, r)
	case r <= 0xffff:
		return fmt.Sprintf(`\u%04X`, r)
	}
	return fmt.Sprintf(`\U%08X`, r)
}

// literal writes lines of base64 as a | block.
func (e *emitter) literal(text string) {
	e.indicator("|", spaced)
	for line := range strings.Lines(text) {
		e.startLine()
		e.ascii(strings.TrimSuffix(line, "\n"))
		e.inIndent = false
	}
	e.lineBreak('\n')
	e.afterSpace, e.inIndent = true, true
}
