package pyhost

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/big"
	"time"

	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"

	"github.com/natron-salt/natron/internal/python/value"
)

// A message is a msgpack list behind its length in four bytes. Salt's own dialect would lose tuples, bytes and large
// integers, so these extension types keep them. link.py has the other half.
const (
	extTuple    = 1 // a packed list
	extInteger  = 2 // decimal digits
	extDatetime = 3 // in datetimeLayout

	datetimeLayout = "2006-01-02T15:04:05.000000"
)

// MaxMessage bounds each message in either direction.
const MaxMessage = 256 << 20

var errTooLarge = fmt.Errorf("the data between Natron and Python passes %d MiB, or contains a reference to itself", MaxMessage>>20)

// packed is a value that is encoded already.
type packed []byte

func pack(v any) (packed, error) {
	var out bytes.Buffer
	e := encoder{msgpack.NewEncoder(&out), &out}
	err := e.value(v, 0)
	return out.Bytes(), err
}

type encoder struct {
	*msgpack.Encoder
	out *bytes.Buffer
}

func (e encoder) value(v any, depth int) error {
	if depth > value.MaxDepth || e.out.Len() > MaxMessage {
		return errTooLarge
	}
	switch v := v.(type) {
	case nil:
		return e.EncodeNil()
	case packed:
		_, err := e.out.Write(v)
		return err
	case bool:
		return e.EncodeBool(v)
	case int:
		return e.EncodeInt(int64(v))
	case float64:
		return e.EncodeFloat64(v)
	case string:
		return e.EncodeString(v)
	case value.Bytes:
		return e.EncodeBytes([]byte(v))
	case *big.Int:
		return e.extension(extInteger, []byte(v.String()))
	case time.Time:
		return e.extension(extDatetime, []byte(v.Format(datetimeLayout)))
	case value.Tuple:
		var inner bytes.Buffer
		if err := (encoder{msgpack.NewEncoder(&inner), &inner}).items(v, depth); err != nil {
			return err
		}
		return e.extension(extTuple, inner.Bytes())
	case []any:
		return e.items(v, depth)
	case *value.List:
		items, _ := value.Items(v)
		return e.items(items, depth)
	case *value.Dict:
		return e.dict(v, depth)
	case value.Object:
		return fmt.Errorf("a %s cannot be passed to Python", v.TypeName())
	}
	return e.value(value.Of(v), depth)
}

func (e encoder) extension(kind int8, body []byte) error {
	err := e.EncodeExtHeader(kind, len(body))
	e.out.Write(body)
	return err
}

func (e encoder) items(items []any, depth int) error {
	err := e.EncodeArrayLen(len(items))
	for i := 0; i < len(items) && err == nil; i++ {
		err = e.value(items[i], depth+1)
	}
	return err
}

func (e encoder) dict(d *value.Dict, depth int) error {
	err := e.EncodeMapLen(d.Len())
	for i := 0; i < d.Len() && err == nil; i++ {
		key, item := d.At(i)
		if err = e.value(key, depth+1); err == nil {
			err = e.value(item, depth+1)
		}
	}
	return err
}

var errMalformed = errors.New("the Python host sent a malformed message")

func unpack(data []byte) (any, error) {
	in := bytes.NewReader(data)
	return decoder{msgpack.NewDecoder(in), in}.value(0)
}

type decoder struct {
	*msgpack.Decoder
	in *bytes.Reader
}

func (d decoder) value(depth int) (any, error) {
	code, err := d.PeekCode()
	switch {
	case err != nil:
		return nil, err
	case depth > value.MaxDepth:
		return nil, errTooLarge
	case code == msgpcode.Nil:
		return nil, d.DecodeNil()
	case code == msgpcode.True, code == msgpcode.False:
		return d.DecodeBool()
	case code == msgpcode.Double:
		return d.DecodeFloat64()
	case code == msgpcode.Uint64:
		n, err := d.DecodeUint64()
		return value.Of(n), err
	case msgpcode.IsString(code):
		return d.DecodeString()
	case msgpcode.IsBin(code):
		text, err := d.DecodeString()
		return value.Bytes(text), err
	case msgpcode.IsExt(code):
		return d.extension(depth)
	case msgpcode.IsFixedArray(code), code == msgpcode.Array16, code == msgpcode.Array32:
		items, err := d.items(depth)
		return value.NewList(items...), err
	case msgpcode.IsFixedMap(code), code == msgpcode.Map16, code == msgpcode.Map32:
		return d.dict(depth)
	}
	n, err := d.DecodeInt64()
	if int64(int(n)) != n {
		return big.NewInt(n), err
	}
	return int(n), err
}

func (d decoder) items(depth int) ([]any, error) {
	n, err := d.DecodeArrayLen()
	if err != nil || n < 0 || n > d.in.Len() {
		return nil, errMalformed
	}
	items := make([]any, n)
	for i := 0; i < n && err == nil; i++ {
		items[i], err = d.value(depth + 1)
	}
	return items, err
}

func (d decoder) dict(depth int) (any, error) {
	n, err := d.DecodeMapLen()
	if err != nil || n < 0 || n > d.in.Len() {
		return nil, errMalformed
	}
	dict := value.SizedDict(n)
	for range n {
		key, err := d.value(depth + 1)
		if err != nil || !value.Hashable(key) {
			return nil, errMalformed
		}
		item, err := d.value(depth + 1)
		if err != nil {
			return nil, err
		}
		dict.Set(key, item)
	}
	return dict, nil
}

func (d decoder) extension(depth int) (any, error) {
	kind, size, err := d.DecodeExtHeader()
	if err != nil || size < 0 || size > d.in.Len() {
		return nil, errMalformed
	}
	if kind == extTuple {
		items, err := d.items(depth)
		return value.Tuple(items), err
	}
	body := make([]byte, size)
	if err := d.ReadFull(body); err != nil {
		return nil, err
	}
	if kind == extDatetime {
		return time.Parse(datetimeLayout, string(body))
	}
	if n, ok := new(big.Int).SetString(string(body), 10); ok && kind == extInteger {
		return value.Int(n), nil
	}
	return nil, errMalformed
}

// frame returns a message as it is sent.
func frame(parts ...any) ([]byte, error) {
	out := bytes.NewBuffer(make([]byte, 4, 256))
	if err := (encoder{msgpack.NewEncoder(out), out}).items(parts, 0); err != nil {
		return nil, err
	}
	if out.Len() > MaxMessage {
		return nil, errTooLarge
	}
	binary.BigEndian.PutUint32(out.Bytes(), uint32(out.Len()-4))
	return out.Bytes(), nil
}

func send(to io.Writer, parts ...any) error {
	data, err := frame(parts...)
	if err == nil {
		_, err = to.Write(data)
	}
	return err
}

// Values are the parts of a message or the arguments of a question. One that is missing reads as None.
type Values []any

// At returns one of them.
func (v Values) At(i int) any {
	if i < len(v) {
		return v[i]
	}
	return nil
}

// Text returns one as text, or "".
func (v Values) Text(i int) string {
	text, _ := value.Text(v.At(i))
	return text
}

// Dict returns one as a dict, or nil.
func (v Values) Dict(i int) *value.Dict {
	d, _ := v.At(i).(*value.Dict)
	return d
}

// List returns the items of one.
func (v Values) List(i int) Values {
	items, _ := value.Items(v.At(i))
	return items
}

// Texts returns each as text.
func (v Values) Texts() []string {
	texts := make([]string, len(v))
	for i, item := range v {
		texts[i] = value.Str(item)
	}
	return texts
}

func receive(from io.Reader) (Values, error) {
	var head [4]byte
	if _, err := io.ReadFull(from, head[:]); err != nil {
		return nil, err
	}
	size := binary.BigEndian.Uint32(head[:])
	if size > MaxMessage {
		return nil, errTooLarge
	}
	data := make([]byte, size)
	if _, err := io.ReadFull(from, data); err != nil {
		return nil, err
	}
	message, err := unpack(data)
	parts, _ := value.Items(message)
	return parts, err
}
