package wire

import (
	"encoding/base64"
	"encoding/binary"
	"io"
	"math"
	"math/bits"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/vmihailenco/msgpack/v5/msgpcode"

	"github.com/natron-salt/natron/internal/python/value"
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
	w := jsonWriter{in: r, exact: true}
	if out, _ = w.write(b, 0, 0); w.err != nil {
		return append(b, "null"...), false
	}
	return out, w.exact
}

// AppendJSON is the function of that name for a map that has been taken apart. The text is of use only if it is exact.
func (f Fields) AppendJSON(b []byte) (out []byte, exact bool) {
	b = append(b, '{')
	for i, field := range f {
		if i > 0 {
			b = append(b, ',')
		}
		w := jsonWriter{in: field.Value, exact: utf8.ValidString(field.Key)}
		if b, _ = w.write(append(appendQuoted(b, []byte(field.Key)), ':'), 0, 1); !w.exact || w.err != nil {
			return b, false
		}
	}
	return append(b, '}'), true
}

// jsonPiece is how much IndentedJSON gathers for one write.
const jsonPiece = 128 << 10

// IndentedJSON writes a map as Python's json.dumps(indent=4) does, and a newline. It never holds much more
// than one entry's text. An entry that has no exact JSON goes, as a map of its own, to inexact for its text.
func IndentedJSON(to io.Writer, r Raw, inexact func(entry Raw) (string, error)) error {
	if !r.IsMap() {
		text, err := inexact(r)
		if err == nil {
			_, err = io.WriteString(to, text+"\n")
		}
		return err
	}
	m := JSONMap{To: to, Inexact: inexact}
	if err := m.Add(r); err != nil {
		return err
	}
	return m.Close()
}

// JSONMap is IndentedJSON for a map whose entries come in several pieces.
type JSONMap struct {
	To      io.Writer
	Inexact func(entry Raw) (string, error)

	out    []byte
	opened bool
}

// Add writes the entries of a map.
func (m *JSONMap) Add(r Raw) error {
	d := decoder{rest: r}
	t, err := d.next()
	if err != nil {
		return err
	}
	out := slices.Grow(m.out, max(min(2*len(r), 2*jsonPiece)-len(m.out), 0))
	at := len(r) - len(d.rest)
	for range t.n {
		if len(out) > jsonPiece {
			if _, err := m.To.Write(out); err != nil {
				return err
			}
			out = out[:0]
		}
		w, start, from := jsonWriter{in: r, exact: true, indented: true}, len(out), at
		if out, at = w.container(out, at, 0, true, 1); w.err != nil {
			return w.err
		}
		if !w.exact {
			text, err := m.Inexact(append(appendMapHeader(nil, 1), r[from:at]...))
			if err != nil {
				return err
			}
			out = append(out[:start], text...)
		}
		if m.opened {
			out[start] = ','
		}
		m.opened = true
		out = out[:len(out)-len("\n}")]
	}
	m.out = out
	return nil
}

// Close ends the map.
func (m *JSONMap) Close() error {
	end := "{}\n"
	if m.opened {
		end = "\n}\n"
	}
	_, err := m.To.Write(append(m.out, end...))
	return err
}

// jsonWriter's methods append what lies at a position of in, and return the
// position after it. Both are passed along, since that keeps them in registers.
type jsonWriter struct {
	in       []byte
	exact    bool
	indented bool
	elements int
	err      error
}

func (w *jsonWriter) write(out []byte, at, depth int) ([]byte, int) {
	if in := w.in; at+3 <= len(in) && depth <= jsonDepth {
		start, end := at+1, math.MaxInt
		if c := in[at]; msgpcode.IsFixedString(c) {
			end = start + int(c&msgpcode.FixedStrMask)
		} else if c == msgpcode.Str16 {
			start, end = at+3, at+3+int(in[at+1])<<8+int(in[at+2])
		}
		if end <= len(in) && plainPrefixOf(in[start:min(end+7, len(in))]) >= end-start {
			return append(append(append(out, '"'), in[start:end]...), '"'), end
		}
	}
	d := decoder{rest: w.in[at:], elements: w.elements}
	var t token
	var err error
	if depth > jsonDepth {
		_, err = d.skip(depth)
		w.exact = false
	} else {
		t, err = d.next()
	}
	if at, w.elements = len(w.in)-len(d.rest), d.elements; err != nil {
		w.err = err
		return out, at
	}
	switch t.kind {
	case kindNil:
		out = append(out, "null"...)
	case kindBool:
		out = strconv.AppendBool(out, t.n == 1)
	case kindUint:
		out = strconv.AppendUint(out, t.n, 10)
	case kindInt:
		out = strconv.AppendInt(out, int64(t.n), 10)
	case kindFloat:
		if f := math.Float64frombits(t.n); math.IsNaN(f) || math.IsInf(f, 0) {
			out, w.exact = append(out, "null"...), false
		} else {
			out = value.AppendFloat(out, f)
		}
	case kindText:
		if !utf8.Valid(t.body) {
			t.body, w.exact = base64.StdEncoding.AppendEncode(nil, t.body), false
		}
		out = appendQuoted(out, t.body)
	case kindExt:
		out, w.exact = appendQuoted(out, []byte(value.Str(extension(t)))), false
	default:
		return w.container(out, at, depth, t.kind == kindMap, t.n)
	}
	return out, at
}

func (w *jsonWriter) container(out []byte, at, depth int, isMap bool, n uint64) ([]byte, int) {
	brackets := "[]"
	if isMap {
		brackets = "{}"
	}
	out = append(out, brackets[0])
	for i := uint64(0); i < n && w.err == nil; i++ {
		if i > 0 {
			out = append(out, ',')
		}
		if w.indented {
			out = newline(out, depth+1)
		}
		if isMap {
			start := len(out)
			if out, at = w.write(out, at, depth); w.err != nil {
				break
			}
			if out[start] != '"' {
				out, w.exact = appendQuoted(out[:start], []byte(string(out[start:]))), false
			}
			if out = append(out, ':'); w.indented {
				out = append(out, ' ')
			}
		}
		out, at = w.write(out, at, depth+1)
	}
	if n > 0 && w.indented {
		out = newline(out, depth)
	}
	return append(out, brackets[1]), at
}

var margin = "\n" + strings.Repeat("    ", jsonDepth+1)

func newline(out []byte, depth int) []byte { return append(out, margin[:1+4*depth]...) }

const (
	hexDigits = "0123456789abcdef"
	// The characters with a short escape, and those escapes.
	escaped, escapes = "\"\\\n\r\t\b\f", `"\nrtbf`
)

// plainPrefixOf returns how many bytes at the start of text are ASCII that needs no escape. It looks at eight at a time.
func plainPrefixOf(text []byte) int {
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	n := 0
	for ; n+8 <= len(text); n += 8 {
		x := binary.LittleEndian.Uint64(text[n:])
		if odd := (x | (x - ones*' ') | ((x ^ ones*'"') - ones) | ((x ^ ones*'\\') - ones)) & highs; odd != 0 {
			return n + bits.TrailingZeros64(odd)/8
		}
	}
	for n < len(text) && text[n] >= ' ' && text[n] < utf8.RuneSelf && text[n] != '"' && text[n] != '\\' {
		n++
	}
	return n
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
