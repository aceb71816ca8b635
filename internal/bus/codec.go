package bus

import (
	"bytes"
	"fmt"
	"io"
	"reflect"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/natron-salt/natron/internal/protocol/wire"
)

// encode writes structs as maps, so that a later version can add fields.
func encode(v any) ([]byte, error) {
	if raw, ok := v.(wire.Raw); ok && len(raw) > 0 {
		return raw, nil
	}
	return msgpack.Marshal(v)
}

func decode(body []byte, into any) error {
	if raw, ok := into.(*wire.Raw); ok {
		*raw = body
		return nil
	}
	d := msgpack.GetDecoder()
	defer msgpack.PutDecoder(d)
	d.Reset(&source{*bytes.NewReader(body), body})
	if err := d.Decode(into); err != nil {
		return fmt.Errorf("cannot read a %T from the bus: %w", into, err)
	}
	return nil
}

// decodeForeign is decode for what a site or a guest has written. The library trusts lengths and nesting, so they are checked first.
func decodeForeign(body []byte, into any) error {
	if _, err := wire.Split(append([]byte{0x81, 0xa0}, body...)); err != nil {
		return err
	}
	return decode(body, into)
}

// source is a message while it is decoded.
type source struct {
	bytes.Reader
	body []byte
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
	if n < len(from.body)/2 { // or it would keep the whole message in memory
		raw = bytes.Clone(raw)
	}
	into.SetBytes(raw)
	_, err = from.Seek(int64(n), io.SeekCurrent)
	return err
}
