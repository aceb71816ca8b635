package subject

import (
	"bytes"
	"errors"
	"slices"
	"sync"

	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"
)

// Packed data is one S2 block or one zstd frame. For a state run zstd takes a third less room, and three times the CPU.
// Below zstdFrom it saves too little. Its magic number is the start of no S2 block.
const (
	zstdFrom = 8 << 10
	zstdUpTo = 2 * InlineLimit
)

var zstdMagic = []byte{0x28, 0xb5, 0x2f, 0xfd}

// The options are valid, so neither fails. The store has checksums of its own.
var (
	zstdEncoder = sync.OnceValue(func() *zstd.Encoder {
		encoder, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderCRC(false),
			zstd.WithWindowSize(256<<10))
		return encoder
	})
	zstdDecoder = sync.OnceValue(func() *zstd.Decoder {
		decoder, _ := zstd.NewReader(nil, zstd.WithDecoderMaxMemory(zstdUpTo))
		return decoder
	})
)

// Pack compresses data. It writes over a buffer, if that has the capacity.
func Pack(buffer, data []byte) []byte {
	if len(data) < zstdFrom || len(data) > zstdUpTo {
		return s2.Encode(buffer[:cap(buffer)], data)
	}
	return zstdEncoder().EncodeAll(data, buffer[:0])
}

// UnpackedSize returns the size that packed data claims to hold.
func UnpackedSize(packed []byte) (int, error) {
	if !bytes.HasPrefix(packed, zstdMagic) {
		return s2.DecodedLen(packed)
	}
	var header zstd.Header
	if err := header.Decode(packed); err != nil || header.FrameContentSize > zstdUpTo {
		return 0, errPacked
	}
	return int(header.FrameContentSize), nil
}

var errPacked = errors.New("its compressed data is damaged, or too large")

// Unpack undoes Pack, for data of at most limit bytes.
func Unpack(packed []byte, limit int) ([]byte, error) { return UnpackInto(nil, packed, limit) }

// UnpackInto is Unpack that writes over a buffer, if that has the capacity.
func UnpackInto(buffer, packed []byte, limit int) ([]byte, error) {
	size, err := UnpackedSize(packed)
	if err != nil || size > limit {
		return nil, errPacked
	}
	if !bytes.HasPrefix(packed, zstdMagic) {
		return s2.Decode(buffer, packed)
	}
	data, err := zstdDecoder().DecodeAll(packed, slices.Grow(buffer[:0], size))
	if err != nil || len(data) != size {
		return nil, errPacked
	}
	return data, nil
}
