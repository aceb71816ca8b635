package wire

import (
	"encoding/binary"
	"errors"
	"math"
	"strconv"
	"strings"

	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

var errJSON = errors.New("the JSON is not in the form that Natron writes")

// FromJSON turns what AppendJSON wrote back into msgpack. It is no general JSON
// reader: it takes no white space, and only the escapes that AppendJSON uses.
func FromJSON(text []byte) (Raw, error) {
	out, at := readJSON(make([]byte, 0, len(text)+32), text, 0, 0)
	if at != len(text) {
		return nil, errJSON
	}
	return out, nil
}

// unreadable stands for the position after a fault.
const unreadable = math.MaxInt

// readJSON appends the value at a position of text, and returns the position after it.
func readJSON(out, text []byte, at, depth int) ([]byte, int) {
	if at >= len(text) || depth > 2*jsonDepth {
		return nil, unreadable
	}
	code, closing := msgpcode.Array32, byte(']')
	switch text[at] {
	case '"':
		return readText(out, text, at)
	case '{':
		code, closing = msgpcode.Map32, '}'
	case '[':
	default:
		return readScalar(out, text, at)
	}
	out, at = append(out, code, 0, 0, 0, 0), at+1
	lengthAt, n := len(out)-4, uint32(0)
	for ; at < len(text) && text[at] != closing; n++ {
		if n > 0 && text[at] != ',' {
			return nil, unreadable
		} else if n > 0 {
			at++
		}
		if code == msgpcode.Map32 {
			if out, at = readText(out, text, at); at >= len(text) || text[at] != ':' {
				return nil, unreadable
			}
			at++
		}
		out, at = readJSON(out, text, at, depth+1)
	}
	if at >= len(text) {
		return nil, unreadable
	}
	binary.BigEndian.PutUint32(out[lengthAt:], n)
	return out, at + 1
}

func readScalar(out, text []byte, at int) ([]byte, int) {
	end, isFloat := at, false
	for ; end < len(text) && text[end] != ',' && text[end] != ']' && text[end] != '}'; end++ {
		isFloat = isFloat || text[end] == '.' || text[end] == 'e'
	}
	var err error
	switch word := text[at:end]; {
	case string(word) == "null":
		out = append(out, msgpcode.Nil)
	case string(word) == "true":
		out = append(out, msgpcode.True)
	case string(word) == "false":
		out = append(out, msgpcode.False)
	case isFloat:
		var f float64
		f, err = strconv.ParseFloat(string(word), 64)
		out = binary.BigEndian.AppendUint64(append(out, msgpcode.Double), math.Float64bits(f))
	case len(word) > 18 && word[0] != '-':
		var n uint64
		n, err = strconv.ParseUint(string(word), 10, 64)
		out = binary.BigEndian.AppendUint64(append(out, msgpcode.Uint64), n)
	default:
		var n int64
		n, err = strconv.ParseInt(string(word), 10, 64)
		out = appendInt(out, n)
	}
	if err != nil {
		return nil, unreadable
	}
	return out, end
}

func readText(out, text []byte, at int) ([]byte, int) {
	if at >= len(text) || text[at] != '"' {
		return nil, unreadable
	}
	var unescaped []byte
	for at++; ; {
		end := at + plainPrefixOf(text[at:])
		for end < len(text) && text[end] != '"' && text[end] != '\\' { // past what is not ASCII
			end += 1 + plainPrefixOf(text[end+1:])
		}
		switch {
		case end < len(text) && text[end] == '"':
			if out = new(encoder).textHeader(out, len(unescaped)+end-at); unescaped != nil {
				out = append(out, unescaped...)
			}
			return append(out, text[at:end]...), end + 1
		case end+1 >= len(text):
			return nil, unreadable
		}
		unescaped = append(unescaped, text[at:end]...)
		if k := strings.IndexByte(escapes, text[end+1]); k >= 0 {
			unescaped, at = append(unescaped, escaped[k]), end+2
			continue
		}
		if at = end + 6; at > len(text) || text[end+1] != 'u' {
			return nil, unreadable
		}
		c, err := strconv.ParseUint(string(text[end+2:at]), 16, 7)
		if err != nil {
			return nil, unreadable
		}
		unescaped = append(unescaped, byte(c))
	}
}
