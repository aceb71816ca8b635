package wire

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"math"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/vmihailenco/msgpack/v5/msgpcode"

	"github.com/natron-salt/natron/internal/value"
)

// jsonDepth is the nesting that AppendJSON writes out. Common JSON readers stop near 128.
const jsonDepth = 100

// AppendJSON appends r as compact, strict JSON without building a tree, and
// reports whether FromJSON gives the same value back. It does not for bytes
// (written as base64), datetimes and keys other than text (as their text), and
// NaN, infinities and nesting past 100 levels (as null).
func AppendJSON(b []byte, r Raw) (out []byte, exact bool) {
	if r.IsNil() {
		return append(b, "null"...), true
	}
	w := jsonWriter{decoder: decoder{rest: r}, out: b, exact: true}
	if err := w.write(0); err != nil {
		return append(b, "null"...), false
	}
	return w.out, w.exact
}

// IndentedJSON is AppendJSON with the layout of Python's json.dumps(indent=4).
func IndentedJSON(r Raw) (out []byte, exact bool) {
	w := jsonWriter{decoder: decoder{rest: r}, out: make([]byte, 0, 2*len(r)), exact: true, indent: "    "}
	err := w.write(0)
	return w.out, w.exact && err == nil
}

func (w *jsonWriter) newline(depth int) {
	if w.indent != "" {
		w.out = append(w.out, '\n')
		for range depth {
			w.out = append(w.out, w.indent...)
		}
	}
}

type jsonWriter struct {
	decoder
	out   []byte
	exact bool
	// indent, if set, is that of each level, and makes the text as Python writes it.
	indent string
}

func (w *jsonWriter) write(depth int) error {
	if depth > jsonDepth {
		w.out, w.exact = append(w.out, "null"...), false
		_, err := w.skip(depth)
		return err
	}
	t, err := w.next()
	if err != nil {
		return err
	}
	switch t.kind {
	case kindNil:
		w.out = append(w.out, "null"...)
	case kindBool:
		w.out = strconv.AppendBool(w.out, t.n == 1)
	case kindUint:
		w.out = strconv.AppendUint(w.out, t.n, 10)
	case kindInt:
		w.out = strconv.AppendInt(w.out, int64(t.n), 10)
	case kindFloat:
		if f := math.Float64frombits(t.n); math.IsNaN(f) || math.IsInf(f, 0) {
			w.out, w.exact = append(w.out, "null"...), false
		} else {
			w.out = append(w.out, value.FormatFloat(f)...)
		}
	case kindText:
		if isPlain(t.body) {
			w.out = append(append(append(w.out, '"'), t.body...), '"')
			break
		}
		if !utf8.Valid(t.body) {
			t.body, w.exact = base64.StdEncoding.AppendEncode(nil, t.body), false
		}
		w.out = appendQuoted(w.out, t.body)
	case kindExt:
		w.out, w.exact = appendQuoted(w.out, []byte(value.Str(extension(t)))), false
	default:
		return w.container(t, depth)
	}
	return nil
}

func (w *jsonWriter) container(t token, depth int) error {
	brackets := "[]"
	if t.kind == kindMap {
		brackets = "{}"
	}
	w.out = append(w.out, brackets[0])
	for i := range t.n {
		if i > 0 {
			w.out = append(w.out, ',')
		}
		if w.newline(depth + 1); t.kind == kindMap {
			start := len(w.out)
			if err := w.write(depth); err != nil {
				return err
			}
			if w.out[start] != '"' {
				w.out, w.exact = appendQuoted(w.out[:start], []byte(string(w.out[start:]))), false
			}
			if w.out = append(w.out, ':'); w.indent != "" {
				w.out = append(w.out, ' ')
			}
		}
		if err := w.write(depth + 1); err != nil {
			return err
		}
	}
	if t.n > 0 {
		w.newline(depth)
	}
	w.out = append(w.out, brackets[1])
	return nil
}

const (
	hexDigits = "0123456789abcdef"
	// The characters with a short escape, and those escapes.
	escaped, escapes = "\"\\\n\r\t\b\f", `"\nrtbf`
)

// isPlain reports whether text is ASCII that needs no escape. It looks at eight bytes at a time.
func isPlain(text []byte) bool {
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	for ; len(text) >= 8; text = text[8:] {
		x := binary.LittleEndian.Uint64(text)
		if (x|(x-ones*' ')|((x^ones*'"')-ones)|((x^ones*'\\')-ones))&highs != 0 {
			return false
		}
	}
	for _, c := range text {
		if c < ' ' || c >= utf8.RuneSelf || c == '"' || c == '\\' {
			return false
		}
	}
	return true
}

func appendQuoted(b, text []byte) []byte {
	b = append(b, '"')
	start := 0
	for i, c := range text {
		if c >= ' ' && c != '"' && c != '\\' {
			continue
		}
		b, start = append(b, text[start:i]...), i+1
		if k := strings.IndexByte(escaped, c); k >= 0 {
			b = append(b, '\\', escapes[k])
		} else {
			b = append(b, '\\', 'u', '0', '0', hexDigits[c>>4], hexDigits[c&15])
		}
	}
	return append(append(b, text[start:]...), '"')
}

var errJSON = errors.New("the JSON is not in the form that Natron writes")

// FromJSON turns what AppendJSON wrote back into msgpack. It is no general JSON
// reader: it takes no white space, and only the escapes that AppendJSON uses.
func FromJSON(text []byte) (Raw, error) {
	r := jsonReader{rest: text, out: make([]byte, 0, len(text)+len(text)/8)}
	if !r.read(0) || len(r.rest) > 0 {
		return nil, errJSON
	}
	return r.out, nil
}

type jsonReader struct {
	rest, out, scratch []byte
}

func (r *jsonReader) eat(c byte) bool {
	if len(r.rest) == 0 || r.rest[0] != c {
		return false
	}
	r.rest = r.rest[1:]
	return true
}

func (r *jsonReader) read(depth int) bool {
	switch {
	case depth > 2*jsonDepth:
		return false
	case r.eat('"'):
		return r.text()
	case r.eat('['):
		return r.container(msgpcode.Array32, ']', depth)
	case r.eat('{'):
		return r.container(msgpcode.Map32, '}', depth)
	}
	n := 0
	for n < len(r.rest) && r.rest[n] != ',' && r.rest[n] != ']' && r.rest[n] != '}' {
		n++
	}
	word := string(r.rest[:n])
	r.rest = r.rest[n:]
	return r.scalar(word)
}

func (r *jsonReader) scalar(word string) bool {
	var err error
	switch {
	case word == "null":
		r.out = append(r.out, msgpcode.Nil)
	case word == "true":
		r.out = append(r.out, msgpcode.True)
	case word == "false":
		r.out = append(r.out, msgpcode.False)
	case strings.ContainsAny(word, ".e"):
		var f float64
		f, err = strconv.ParseFloat(word, 64)
		r.out = binary.BigEndian.AppendUint64(append(r.out, msgpcode.Double), math.Float64bits(f))
	case len(word) > 18 && word[0] != '-':
		var n uint64
		n, err = strconv.ParseUint(word, 10, 64)
		r.out = binary.BigEndian.AppendUint64(append(r.out, msgpcode.Uint64), n)
	default:
		var n int64
		n, err = strconv.ParseInt(word, 10, 64)
		r.out = appendInt(r.out, n)
	}
	return err == nil
}

func (r *jsonReader) container(code, closing byte, depth int) bool {
	r.out = append(r.out, code, 0, 0, 0, 0)
	lengthAt, n := len(r.out)-4, uint32(0)
	for ; !r.eat(closing); n++ {
		if n > 0 && !r.eat(',') {
			return false
		}
		if code == msgpcode.Map32 && (!r.eat('"') || !r.text() || !r.eat(':')) || !r.read(depth+1) {
			return false
		}
	}
	binary.BigEndian.PutUint32(r.out[lengthAt:], n)
	return true
}

func (r *jsonReader) text() bool {
	r.scratch = r.scratch[:0]
	for quote := -1; ; {
		if quote < 0 { // found once, or a text of many escapes would be searched again for each
			quote = bytes.IndexByte(r.rest, '"')
		}
		if quote < 0 {
			return false
		}
		n, before := quote, len(r.rest)
		if escape := bytes.IndexByte(r.rest[:quote], '\\'); escape >= 0 {
			n = escape
		}
		plain := r.rest[:n]
		if r.rest = r.rest[n:]; r.eat('"') {
			r.out = append(append(new(encoder).textHeader(r.out, len(r.scratch)+n), r.scratch...), plain...)
			return true
		}
		if !r.eat('\\') || len(r.rest) == 0 {
			return false
		}
		r.scratch = append(r.scratch, plain...)
		if k := strings.IndexByte(escapes, r.rest[0]); k >= 0 {
			r.scratch, r.rest = append(r.scratch, escaped[k]), r.rest[1:]
			quote -= before - len(r.rest)
			continue
		}
		if !r.eat('u') || len(r.rest) < 4 {
			return false
		}
		c, err := strconv.ParseUint(string(r.rest[:4]), 16, 7)
		if err != nil {
			return false
		}
		r.scratch, r.rest = append(r.scratch, byte(c)), r.rest[4:]
		quote -= before - len(r.rest)
	}
}
