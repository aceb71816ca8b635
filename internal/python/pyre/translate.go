package pyre

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"
)

// translator rewrites Python's syntax as that of regexp2, which is .NET's.
type translator struct {
	rest   string
	flags  Flags
	out    []byte
	atom   int   // where in out the last thing that can repeat starts
	groups []int // where in out the open groups start
}

const maxNesting = 200

func translate(pattern string, flags Flags) (string, Flags, error) {
	t := translator{rest: pattern, flags: flags}
	for t.rest != "" {
		if err := t.next(); err != nil {
			return "", 0, err
		}
	}
	return string(t.out), t.flags, nil
}

func (t *translator) emit(text string, consumed int) {
	t.out = append(t.out, text...)
	t.rest = t.rest[consumed:]
}

func (t *translator) next() error {
	c := t.rest[0]
	if t.flags&Verbose != 0 {
		if c == '#' {
			_, t.rest, _ = strings.Cut(t.rest, "\n")
			return nil
		}
		if strings.IndexByte(" \t\n\r\v\f", c) >= 0 {
			t.rest = t.rest[1:]
			return nil
		}
	}
	if text, size := quantifier(t.rest); size > 0 {
		t.emit(text, size)
		if strings.HasPrefix(t.rest, "+") { // possessive
			repeated := string(t.out[t.atom:])
			t.out = t.out[:t.atom]
			t.emit("(?>"+repeated+")", 1)
		}
		return nil
	}
	t.atom = len(t.out)
	switch c {
	case '\\':
		return t.escape(false)
	case '[':
		return t.class()
	case '(':
		return t.group()
	case ')':
		if n := len(t.groups); n > 0 {
			t.atom, t.groups = t.groups[n-1], t.groups[:n-1]
		}
	case '{':
		t.emit(`\`, 0)
	}
	_, size := utf8.DecodeRuneInString(t.rest)
	t.emit(t.rest[:size], size)
	return nil
}

func quantifier(s string) (text string, size int) {
	if strings.IndexByte("*+?", s[0]) >= 0 {
		return s[:1], 1
	}
	if s[0] != '{' {
		return "", 0
	}
	end := 1 + digits(s[1:], len(s))
	if strings.HasPrefix(s[end:], ",") {
		end += 1 + digits(s[end+1:], len(s))
	}
	if end == 1 || !strings.HasPrefix(s[end:], "}") {
		return "", 0
	}
	return strings.Replace(s[:end+1], "{,", "{0,", 1), end + 1
}

func (t *translator) group() error {
	body, after, closed := strings.Cut(t.rest, ")")
	switch {
	case strings.HasPrefix(body, "(?#") && closed:
		t.rest = after
		return nil
	case strings.HasPrefix(body, "(?P=") && closed:
		t.emit(`\k<`+body[4:]+">", len(body)+1)
		return nil
	case len(body) > 2 && body[1] == '?' && closed && strings.Trim(body[2:], "aiLmsux") == "":
		for _, letter := range body[2:] {
			flag, _ := FlagNamed(string(letter))
			t.flags |= flag
		}
		t.rest = after
		return nil
	}
	if t.groups = append(t.groups, len(t.out)); len(t.groups) > maxNesting {
		return fmt.Errorf("groups nest deeper than %d", maxNesting)
	}
	switch {
	case strings.HasPrefix(body, "(?P<"):
		t.emit("(?<", 4)
	case strings.HasPrefix(body, "(?"):
		t.emit("(?", 2)
	default:
		t.emit("(", 1)
	}
	return nil
}

func (t *translator) class() error {
	t.emit("[", 1)
	if strings.HasPrefix(t.rest, "^") {
		t.emit("^", 1)
	}
	for first := true; t.rest != ""; first = false {
		switch c := t.rest[0]; {
		case c == ']' && !first:
			t.emit("]", 1)
			return nil
		case c == '\\':
			if err := t.escape(true); err != nil {
				return err
			}
		case c == '[' || c == ']':
			t.emit(`\`+t.rest[:1], 1)
		default:
			t.emit(t.rest[:1], 1)
		}
	}
	return errors.New("unterminated character set")
}

func (t *translator) escape(inClass bool) error {
	s := t.rest[1:]
	if s == "" {
		return errors.New("bad escape (end of pattern)")
	}
	if r, size := octal(s); size > 0 {
		t.emit(fmt.Sprintf(`\u%04x`, r), 1+size)
		return nil
	}
	switch c := s[0]; {
	case isDigit(c) && !inClass:
		size := digits(s, 2)
		t.emit(`\k<`+s[:size]+">", 1+size)
	case c == 'U' && len(s) > 8:
		code, err := strconv.ParseUint(s[1:9], 16, 21)
		if err != nil {
			return fmt.Errorf(`bad escape \%s`, s[:9])
		}
		t.emit(fmt.Sprintf(`\x{%x}`, code), 10)
	case (c == 'Z' || c == 'z') && !inClass:
		t.emit(`\z`, 2)
	case t.flags&ASCII != 0 && asciiClass(c, inClass) != "":
		t.emit(asciiClass(c, inClass), 2)
	case c == '_' || c >= utf8.RuneSelf:
		t.emit("", 1)
	case isLetter(c) && strings.IndexByte("abfnrtvxuABdDsSwW", c) < 0:
		return fmt.Errorf(`bad escape \%c`, c)
	case c == '<' || c == '\'':
		t.emit(s[:1], 2)
	default:
		t.emit(t.rest[:2], 2)
	}
	return nil
}

// asciiClass spells out an escape whose meaning the ASCII flag narrows.
func asciiClass(c byte, inClass bool) string {
	const word, top = "[0-9A-Z_a-z]", `\x{10ffff}`
	var set string
	switch c {
	case 'd':
		set = "0-9"
	case 'D':
		set = `\x00-/:-` + top
	case 's':
		set = `\t-\r\x20`
	case 'S':
		set = `\x00-\x08\x0e-\x1f!-` + top
	case 'w':
		set = "0-9A-Z_a-z"
	case 'W':
		set = `\x00-/:-@\x5b-\x5e\x60\x7b-` + top
	case 'b':
		if !inClass {
			return "(?:(?<=" + word + ")(?!" + word + ")|(?<!" + word + ")(?=" + word + "))"
		}
	}
	if inClass || set == "" {
		return set
	}
	return "[" + set + "]"
}
