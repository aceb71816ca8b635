package rpc

import (
	"bytes"
	"fmt"
	"io"
	"reflect"
	"sync"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/natron-salt/natron/internal/protocol/wire"
)

// Encoded is a message that is in its final form. See ServeEncoded.
type Encoded []byte

// Codec is a message that encodes itself. It is for those that are so frequent that reflection would show.
type Codec interface {
	// EncodeMessage returns new bytes.
	EncodeMessage() []byte
}

// Sized is a message that may be large, and that estimates its size so that its buffer need not grow.
type Sized interface{ EncodedSize() int }

// Sharing is a message whose parts are used and dropped together, so that each wire.Raw can stay in the message's bytes.
type Sharing interface{ SharesBytes() }

// Decoder is a pointer to a Codec. It may keep the bytes.
type Decoder interface{ DecodeMessage(body []byte) error }

// Encode returns a value as new bytes. Structs are written as maps, so that a later version can add fields.
func Encode(v any) ([]byte, error) {
	switch v := v.(type) {
	case Encoded:
		return v, nil
	case given:
		return Encode(v.request)
	case Codec:
		return v.EncodeMessage(), nil
	case wire.Raw:
		if len(v) > 0 {
			return bytes.Clone(v), nil
		}
	case Sized:
		buffer := bytes.NewBuffer(make([]byte, 0, v.EncodedSize()))
		err := msgpack.NewEncoder(buffer).Encode(v)
		return buffer.Bytes(), err
	}
	buffer := scratch.Get().(*bytes.Buffer)
	buffer.Reset()
	encoder := msgpack.GetEncoder()
	defer msgpack.PutEncoder(encoder)
	encoder.Reset(buffer)
	err := encoder.Encode(v)
	if buffer.Cap() > maxScratch {
		return buffer.Bytes(), err
	}
	defer scratch.Put(buffer)
	return bytes.Clone(buffer.Bytes()), err
}

// scratch holds buffers of up to maxScratch bytes that have grown already.
var scratch = sync.Pool{New: func() any { return new(bytes.Buffer) }}

const maxScratch = 4 << 20

// encodeMessage is Encode within MaxMessage.
func encodeMessage(v any) ([]byte, error) {
	body, err := Encode(v)
	if len(body) > MaxMessage {
		return nil, fmt.Errorf("a message of %d bytes is over the bus's limit of 2 GiB: ask for less at once",
			len(body))
	}
	return body, err
}

// Decode undoes Encode. The result may keep parts of body.
func Decode(body []byte, into any) error {
	switch into := into.(type) {
	case *wire.Raw:
		*into = body
		return nil
	case Decoder:
		return into.DecodeMessage(body)
	}
	_, shares := into.(Sharing)
	d := msgpack.GetDecoder()
	defer msgpack.PutDecoder(d)
	d.Reset(&source{Reader: *bytes.NewReader(body), body: body, shared: shares})
	if err := d.Decode(into); err != nil {
		return fmt.Errorf("cannot read a %T from the bus: %w", into, err)
	}
	return nil
}

// DecodeForeign is Decode for what a site or an unprivileged user has written.
// The library trusts lengths and nesting, so they are checked first.
func DecodeForeign(body []byte, into any) error {
	if err := CheckForeign(body); err != nil {
		return err
	}
	return Decode(body, into)
}

// CheckForeign returns an error unless the bytes are one value of msgpack.
func CheckForeign(body []byte) error {
	_, err := wire.Split(append([]byte{0x81, 0xa0}, body...))
	return err
}

// source is a message while it is decoded.
type source struct {
	bytes.Reader
	body   []byte
	shared bool
}

// The library would grow a large wire.Raw step by step, since it cannot know that the bytes are all there.
func init() { msgpack.Register(wire.Raw(nil), nil, decodeRaw) }

func decodeRaw(d *msgpack.Decoder, into reflect.Value) error {
	from, ok := d.Buffered().(*source)
	if !ok {
		raw, err := d.DecodeBytes()
		into.SetBytes(raw)
		return err
	}
	n, err := d.DecodeBytesLen()
	if err != nil || n < 0 {
		into.SetZero()
		return err
	}
	if n > from.Len() {
		return io.ErrUnexpectedEOF
	}
	at := len(from.body) - from.Len()
	raw := from.body[at : at+n : at+n]
	if n < len(from.body)/2 && !from.shared { // or it would keep the whole message in memory
		raw = bytes.Clone(raw)
	}
	into.SetBytes(raw)
	_, err = from.Seek(int64(n), io.SeekCurrent)
	return err
}

// Format is the version of what masters and sites say to one another, and of everything in their logs.
const Format = 2
