// Package pyjson reads and writes JSON as Python's json module does: objects
// keep their order, integers stay exact, 1.0 stays a float, and NaN and
// Infinity are allowed. Nesting is bounded by value.MaxDepth, and written text
// by MaxBytes.
package pyjson

import (
	"fmt"
	"math"
	"math/big"
	"slices"
	"strconv"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/natron-salt/natron/internal/python/value"
)

// MaxBytes bounds the text of one value.
const MaxBytes = 1 << 30

// Options are the arguments of json.dumps. The zero value is one line with
// ", " and ": " and non-ASCII text kept, as salt.utils.json.dumps writes.
type Options struct {
	// Indent is one level's indentation. Lines asks for line breaks without any (indent=0).
	Indent string
	Lines  bool

	SortKeys bool
	ASCII    bool // ensure_ascii

	// ItemSeparator and KeySeparator replace the defaults where not empty.
	ItemSeparator, KeySeparator string

	// Default gives a stand-in for a value with no JSON form. Without it, such a value is an error.
	Default func(any) any
}

// Compact is JSON without spaces.
func Compact() Options { return Options{ItemSeparator: ",", KeySeparator: ":"} }

// Repr is an Options.Default that writes Python's repr, as Salt's json outputter does.
func Repr(v any) any { return value.Repr(v) }

// Dumps returns v as JSON.
func Dumps(v any, opts Options) (string, error) {
	b, err := Append(nil, v, opts)
	return string(b), err
}

// Append adds v to b as JSON.
func Append(b []byte, v any, opts Options) ([]byte, error) {
	opts.Lines = opts.Lines || opts.Indent != ""
	if opts.KeySeparator == "" {
		opts.KeySeparator = ": "
	}
	if opts.ItemSeparator == "" {
		if opts.ItemSeparator = ", "; opts.Lines {
			opts.ItemSeparator = ","
		}
	}
	w := writer{Options: opts, b: b}
	if err := w.value(v, 0); err != nil {
		return b, err
	}
	return w.b, nil
}

type writer struct {
	Options
	b []byte
}

func (w *writer) value(v any, depth int) error {
	if depth > value.MaxDepth || len(w.b) > MaxBytes {
		return fmt.Errorf("cannot write JSON deeper than %d levels or longer than %d MiB; does the value hold itself?",
			value.MaxDepth, MaxBytes>>20)
	}
	var ok bool
	switch x := v.(type) {
	case string:
		w.b = AppendString(w.b, x, w.ASCII)
		return nil
	case *value.Dict:
		return w.object(x, depth)
	case *value.List, value.Tuple:
		items, _ := value.Items(x)
		return w.container('[', ']', len(items), depth, func(i int) error { return w.value(items[i], depth+1) })
	}
	if w.b, ok = appendLiteral(w.b, v); ok {
		return nil
	}
	if w.Default == nil {
		return fmt.Errorf("Object of type %s is not JSON serializable", value.TypeName(v))
	}
	return w.value(w.Default(v), depth+1)
}

func appendLiteral(b []byte, v any) ([]byte, bool) {
	switch v := v.(type) {
	case nil:
		return append(b, "null"...), true
	case bool:
		return strconv.AppendBool(b, v), true
	case int:
		return strconv.AppendInt(b, int64(v), 10), true
	case *big.Int:
		return v.Append(b, 10), true
	case float64:
		switch {
		case math.IsNaN(v):
			return append(b, "NaN"...), true
		case math.IsInf(v, 1):
			return append(b, "Infinity"...), true
		case math.IsInf(v, -1):
			return append(b, "-Infinity"...), true
		}
		return append(b, value.FormatFloat(v)...), true
	}
	return b, false
}

func (w *writer) container(opening, closing byte, n, depth int, item func(int) error) error {
	w.b = append(w.b, opening)
	for i := range n {
		if i > 0 {
			w.b = append(w.b, w.ItemSeparator...)
		}
		w.newline(depth + 1)
		if err := item(i); err != nil {
			return err
		}
	}
	if n > 0 {
		w.newline(depth)
	}
	w.b = append(w.b, closing)
	return nil
}

func (w *writer) newline(depth int) {
	if w.Lines {
		w.b = append(w.b, '\n')
		for range depth {
			w.b = append(w.b, w.Indent...)
		}
	}
}

func (w *writer) object(d *value.Dict, depth int) error {
	at := d.At
	if w.SortKeys && d.Len() > 1 {
		var failed error
		keys := d.Keys()
		slices.SortStableFunc(keys, func(a, b any) int {
			order, err := value.Compare(a, b)
			if err != nil {
				failed = err
			}
			return order
		})
		if failed != nil {
			return failed
		}
		at = func(i int) (any, any) { return keys[i], d.Get(keys[i]) }
	}
	return w.container('{', '}', d.Len(), depth, func(i int) error {
		key, v := at(i)
		if err := w.key(key); err != nil {
			return err
		}
		w.b = append(w.b, w.KeySeparator...)
		return w.value(v, depth+1)
	})
}

func (w *writer) key(key any) error {
	text, ok := key.(string)
	if !ok {
		if literal, ok := appendLiteral(nil, key); ok {
			text = string(literal)
		} else if w.Default != nil {
			text = value.Str(w.Default(key))
		} else {
			return fmt.Errorf("keys must be str, int, float, bool or None, not %s", value.TypeName(key))
		}
	}
	w.b = AppendString(w.b, text, w.ASCII)
	return nil
}

// AppendString adds s to b in quotes. Bytes that are not UTF-8 become U+FFFD.
func AppendString(b []byte, s string, ascii bool) []byte {
	b = append(b, '"')
	start := 0
	for i := 0; i < len(s); {
		c := s[i]
		if c >= 0x20 && c < 0x7f && c != '"' && c != '\\' {
			i++
			continue
		}
		r, size := utf8.DecodeRuneInString(s[i:])
		if c >= 0x7f && !ascii && (r != utf8.RuneError || size > 1) {
			i += size
			continue
		}
		b = appendEscape(append(b, s[start:i]...), r)
		i += size
		start = i
	}
	return append(append(b, s[start:]...), '"')
}

func appendEscape(b []byte, r rune) []byte {
	switch r {
	case '"', '\\':
		return append(b, '\\', byte(r))
	case '\b', '\t', '\n', '\f', '\r':
		return append(b, '\\', "btn.fr"[r-'\b'])
	}
	if r > 0xffff {
		high, low := utf16.EncodeRune(r)
		return appendEscape(appendEscape(b, high), low)
	}
	const hex = "0123456789abcdef"
	return append(b, '\\', 'u', hex[r>>12], hex[r>>8&15], hex[r>>4&15], hex[r&15])
}
