package pyjson

import (
	"fmt"
	"math"
	"math/big"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/natron-salt/natron/internal/python/value"
)

// maxDigits bounds an integer's text, as Python does, since reading it takes quadratic time.
const maxDigits = 4300

// Error is a fault in JSON text, worded as Python's. Line and Column count from 1.
type Error struct {
	Problem              string
	Line, Column, Offset int
}

func (e *Error) Error() string {
	return fmt.Sprintf("%s: line %d column %d (char %d)", e.Problem, e.Line, e.Column, e.Offset)
}

// Loads reads one JSON value. Of a key that occurs twice, the last value counts.
func Loads(text string) (any, error) {
	r := reader{text: text}
	if !utf8.ValidString(text) {
		for c, size := utf8.DecodeRuneInString(text); c != utf8.RuneError || size != 1; c, size = utf8.DecodeRuneInString(text[r.at:]) {
			r.at += size
		}
		return nil, r.fault("The text is not in UTF-8")
	}
	v, err := r.value(0)
	if err != nil {
		return nil, err
	}
	if r.skip(); r.at < len(text) {
		return nil, r.fault("Extra data")
	}
	return v, nil
}

type reader struct {
	text string
	at   int
}

func (r *reader) fault(problem string) error {
	before := r.text[:r.at]
	return &Error{
		Problem: problem,
		Line:    1 + strings.Count(before, "\n"),
		Column:  1 + utf8.RuneCountInString(before[strings.LastIndexByte(before, '\n')+1:]),
		Offset:  utf8.RuneCountInString(before),
	}
}

// skip passes white space and returns the next byte, or 0 at the end.
func (r *reader) skip() byte {
	for ; r.at < len(r.text); r.at++ {
		if c := r.text[r.at]; c != ' ' && c != '\n' && c != '\t' && c != '\r' {
			return c
		}
	}
	return 0
}

func (r *reader) take(word string) bool {
	if !strings.HasPrefix(r.text[r.at:], word) {
		return false
	}
	r.at += len(word)
	return true
}

func (r *reader) value(depth int) (any, error) {
	if depth > value.MaxDepth {
		return nil, r.fault(fmt.Sprintf("Nested deeper than %d levels", value.MaxDepth))
	}
	switch c := r.skip(); {
	case c == '"':
		return r.string()
	case c == '[':
		list := value.NewList()
		return list, r.container("]", func() error {
			item, err := r.value(depth + 1)
			list.Append(item)
			return err
		})
	case c == '{':
		d := &value.Dict{}
		return d, r.container("}", func() error { return r.pair(d, depth) })
	case r.take("true"):
		return true, nil
	case r.take("false"):
		return false, nil
	case r.take("null"):
		return nil, nil
	case r.take("NaN"):
		return math.NaN(), nil
	case r.take("Infinity"):
		return math.Inf(1), nil
	case r.take("-Infinity"):
		return math.Inf(-1), nil
	}
	return r.number()
}

func (r *reader) container(closing string, item func() error) error {
	r.at++
	if r.skip(); r.take(closing) {
		return nil
	}
	for {
		if err := item(); err != nil {
			return err
		}
		if r.skip(); r.take(closing) {
			return nil
		}
		if !r.take(",") {
			return r.fault("Expecting ',' delimiter")
		}
	}
}

func (r *reader) pair(d *value.Dict, depth int) error {
	if r.skip() != '"' {
		return r.fault("Expecting property name enclosed in double quotes")
	}
	key, err := r.string()
	if err != nil {
		return err
	}
	if r.skip(); !r.take(":") {
		return r.fault("Expecting ':' delimiter")
	}
	v, err := r.value(depth + 1)
	d.Set(key, v)
	return err
}

func (r *reader) digits() bool {
	start := r.at
	for r.at < len(r.text) && '0' <= r.text[r.at] && r.text[r.at] <= '9' {
		r.at++
	}
	return r.at > start
}

func (r *reader) number() (any, error) {
	start := r.at
	if r.take("-"); !r.take("0") && !r.digits() {
		r.at = start
		return nil, r.fault("Expecting value")
	}
	whole := r.at
	if r.take(".") && !r.digits() {
		r.at = whole
	}
	if end := r.at; r.take("e") || r.take("E") {
		if _ = r.take("+") || r.take("-"); !r.digits() {
			r.at = end
		}
	}
	text := r.text[start:r.at]
	if r.at > whole {
		// The only possible fault is an overflow, and its result is the infinity Python gives.
		f, _ := strconv.ParseFloat(text, 64)
		return f, nil
	}
	if n, err := strconv.Atoi(text); err == nil {
		return n, nil
	}
	if len(text) > maxDigits {
		return nil, r.fault(fmt.Sprintf("Integer of more than %d digits", maxDigits))
	}
	n, _ := new(big.Int).SetString(text, 10)
	return n, nil
}

func (r *reader) string() (string, error) {
	opening := r.at
	r.at++
	var b []byte
	for start := r.at; r.at < len(r.text); {
		switch c := r.text[r.at]; {
		case c == '"':
			r.at++
			return string(b) + r.text[start:r.at-1], nil
		case c < 0x20:
			return "", r.fault("Invalid control character at")
		case c == '\\':
			b = append(b, r.text[start:r.at]...)
			char, ok := r.escape()
			if !ok {
				return "", r.fault(`Invalid \escape`)
			}
			b, start = utf8.AppendRune(b, char), r.at
		default:
			r.at++
		}
	}
	r.at = opening
	return "", r.fault("Unterminated string starting at")
}

func (r *reader) escape() (rune, bool) {
	if r.at+1 < len(r.text) {
		if i := strings.IndexByte(`"\/bfnrt`, r.text[r.at+1]); i >= 0 {
			r.at += 2
			return rune("\"\\/\b\f\n\r\t"[i]), true
		}
	}
	char, ok := r.codeUnit()
	if after := r.at; utf16.IsSurrogate(char) {
		low, _ := r.codeUnit()
		if char = utf16.DecodeRune(char, low); char == utf8.RuneError {
			r.at = after
		}
	}
	return char, ok
}

func (r *reader) codeUnit() (rune, bool) {
	rest := r.text[r.at:]
	if len(rest) < 6 || rest[:2] != `\u` {
		return 0, false
	}
	n, err := strconv.ParseUint(rest[2:6], 16, 16)
	if err != nil {
		return 0, false
	}
	r.at += 6
	return rune(n), true
}
