package streamfiles

import (
	"encoding/binary"
	"slices"
	"testing"
)

// FuzzBlock puts any bytes between two records of a block, both as they are and under a true checksum.
// The entries must cover the block, and both records must be found.
func FuzzBlock(f *testing.F) {
	s := &Stream{hash: hashFor("EVENTS-1")}
	record := func(flags uint32, seq uint64, body []byte) []byte {
		le := binary.LittleEndian
		b := le.AppendUint32(nil, flags|uint32(headSize+1+len(body)+sumSize))
		b = le.AppendUint16(le.AppendUint64(le.AppendUint64(b, seq), 1), 1)
		b = append(append(b, 's'), body...)
		s.hash.Reset()
		s.hash.Write(b[4:20])
		s.hash.Write(b[headSize:])
		return s.hash.Sum(b)
	}
	f.Add([]byte("\x0c\x00\x00\x00NATS/1.0\r\n\r\ndata"))
	f.Add(record(0, 2, []byte("data")))
	f.Fuzz(func(t *testing.T, b []byte) {
		block := slices.Concat(record(0, 1, nil), b, record(hasHeaders, 3, b), record(0, 4, nil))
		covered, found := 0, []uint64{}
		for entry := range s.Entries(block) {
			if entry.Offset != covered || entry.Size <= 0 {
				t.Fatalf("after %d bytes of a block comes %+v", covered, entry)
			}
			if covered += entry.Size; entry.Kind == Message {
				found = append(found, entry.Seq)
			}
		}
		if covered != len(block) || !slices.Contains(found, 1) || !slices.Contains(found, 4) {
			t.Fatalf("the entries cover %d of %d bytes, and hold the records %v", covered, len(block), found)
		}
	})
}
