package pyre

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// Match is one match of a pattern. Group 0 is the whole of it.
type Match struct {
	re    *Regexp
	text  string
	spans [][2]int
}

// Span returns the byte offsets of a group, or -1, -1 if it took no part.
func (m *Match) Span(group int) (start, end int) { return m.spans[group][0], m.spans[group][1] }

// Group returns the text of a group, or "" if it took no part.
func (m *Match) Group(group int) string {
	if start, end := m.Span(group); start >= 0 {
		return m.text[start:end]
	}
	return ""
}

// Groups is Python's m.groups(): a string for each group from 1 on, or nil for
// one that took no part.
func (m *Match) Groups() []any {
	groups := make([]any, len(m.spans)-1)
	for i := range groups {
		if m.spans[i+1][0] >= 0 {
			groups[i] = m.Group(i + 1)
		}
	}
	return groups
}

// Expand is Python's m.expand.
func (m *Match) Expand(template string) (string, error) {
	parts, err := m.re.parseTemplate(template)
	if err != nil {
		return "", err
	}
	return m.expand(parts)
}

// templatePart is text followed by a group, or by none if group is negative.
type templatePart struct {
	text  string
	group int
}

func (m *Match) expand(parts []templatePart) (string, error) {
	var out strings.Builder
	for _, part := range parts {
		out.WriteString(part.text)
		if part.group >= 0 {
			out.WriteString(m.Group(part.group))
		}
		if out.Len() > len(m.text)+maxGrowth {
			return "", errGrowth
		}
	}
	return out.String(), nil
}

func (re *Regexp) parseTemplate(template string) ([]templatePart, error) {
	var parts []templatePart
	for {
		before, rest, found := strings.Cut(template, `\`)
		if !found {
			return append(parts, templatePart{before, -1}), nil
		}
		part, size, err := re.templateEscape(rest)
		if err != nil {
			return nil, fmt.Errorf("invalid replacement: %w", err)
		}
		parts = append(parts, templatePart{before + part.text, part.group})
		template = rest[size:]
	}
}

// templateEscape reads what follows a backslash, and returns how many bytes that took.
func (re *Regexp) templateEscape(s string) (templatePart, int, error) {
	if s == "" {
		return templatePart{}, 0, errors.New("bad escape (end of pattern)")
	}
	if r, size := octal(s); size > 0 {
		return templatePart{string(r), -1}, size, nil
	}
	var name string
	var size int
	switch c := s[0]; {
	case c == 'g':
		end := strings.IndexByte(s, '>')
		if !strings.HasPrefix(s, "g<") || end < 0 {
			return templatePart{}, 0, errors.New(`\g needs a group in <>`)
		}
		name, size = s[2:end], end+1
	case isDigit(c):
		size = digits(s, 2)
		name = s[:size]
	case strings.IndexByte(`abfnrtv\`, c) >= 0:
		return templatePart{string("\a\b\f\n\r\t\v\\"[strings.IndexByte(`abfnrtv\`, c)]), -1}, 1, nil
	case isLetter(c):
		return templatePart{}, 0, fmt.Errorf(`bad escape \%c`, c)
	default:
		return templatePart{`\`, -1}, 0, nil
	}
	group, err := strconv.Atoi(name)
	if err != nil {
		group = re.GroupIndex(name)
	}
	if group < 0 || group > re.groups {
		return templatePart{}, 0, fmt.Errorf("invalid group reference %s", name)
	}
	return templatePart{group: group}, size, nil
}

// octal reads an octal escape: a leading 0, or three octal digits.
func octal(s string) (r rune, size int) {
	for size < 3 && size < len(s) && '0' <= s[size] && s[size] <= '7' {
		r = r*8 + rune(s[size]-'0')
		size++
	}
	if size == 3 || size > 0 && s[0] == '0' {
		return r, size
	}
	return 0, 0
}

func digits(s string, limit int) int {
	n := 0
	for n < limit && n < len(s) && isDigit(s[n]) {
		n++
	}
	return n
}

func isDigit(c byte) bool  { return '0' <= c && c <= '9' }
func isLetter(c byte) bool { return 'a' <= c|0x20 && c|0x20 <= 'z' }
