// Package streamfiles reads the files in which JetStream keeps one stream, and
// never writes them.
//
// JetStream does not report damage. At a start it cuts a block off at the first
// bad record, and while it runs it answers a read of one with "not found". So
// Natron checks the files itself before JetStream starts, and can take what is whole out of damaged ones.
// The layout is that of nats-server's server/filestore.go.
package streamfiles

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"hash"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/minio/highwayhash"
)

// A record is its length (4 bytes), position (8), time (8) and subject's length (2), the subject,
// the headers' length (4) if it has any, the headers, the data, and a checksum (8).
const (
	headSize   = 22
	sumSize    = 8
	hasHeaders = 1 << 31 // in the length
	erased     = 1 << 63 // in the position
	tombstone  = 1 << 62
)

// Stream is the folder of one stream. It serves one goroutine at a time.
type Stream struct {
	dir    string
	name   string
	hash   hash.Hash64 // of the block that was read last
	buffer bytes.Buffer
}

// Open reads nothing yet. name is the stream's, which keys its checksums.
func Open(dir, name string) *Stream {
	return &Stream{dir: dir, name: name}
}

func hashFor(name string) hash.Hash64 {
	key := sha256.Sum256([]byte(name))
	h, _ := highwayhash.New64(key[:]) // the key has the right size
	return h
}

// Blocks returns the paths of the files of records, oldest first.
func (s *Stream) Blocks() ([]string, error) {
	entries, err := os.ReadDir(filepath.Join(s.dir, "msgs"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var numbers []int
	for _, entry := range entries {
		if text, ok := strings.CutSuffix(entry.Name(), ".blk"); ok {
			if n, err := strconv.Atoi(text); err == nil {
				numbers = append(numbers, n)
			}
		}
	}
	slices.Sort(numbers)
	var paths []string
	for _, n := range numbers {
		paths = append(paths, filepath.Join(s.dir, "msgs", strconv.Itoa(n)+".blk"))
	}
	return paths, err
}

// Read returns a block's bytes, as far as they can be read. They are for Entries, and hold until the next Read.
func (s *Stream) Read(path string) ([]byte, error) {
	s.hash = hashFor(s.name + "-" + strings.TrimSuffix(filepath.Base(path), ".blk"))
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	s.buffer.Reset()
	if info, err := file.Stat(); err == nil {
		s.buffer.Grow(int(info.Size()) + bytes.MinRead)
	}
	_, err = s.buffer.ReadFrom(file)
	return s.buffer.Bytes(), err
}

// Kind says what an Entry is.
type Kind int

// The kinds.
const (
	Message   Kind = iota
	Erased         // a position that holds nothing any more
	Tombstone      // says that the message at Seq was removed
	Corrupt        // bytes that are no record
)

// Entry is one stretch of a block.
type Entry struct {
	Kind          Kind
	Offset, Size  int
	Seq           uint64
	Subject       []byte
	Headers, Data []byte
}

// Entries yields all of a block. Behind corrupt bytes it carries on at the next record that is whole.
func (s *Stream) Entries(block []byte) iter.Seq[Entry] {
	return func(yield func(Entry) bool) {
		var near uint64
		for at := 0; at < len(block); {
			e, whole := s.entry(block[at:])
			if !whole {
				e = Entry{Kind: Corrupt, Size: s.skip(block[at:], near)}
			} else {
				near = e.Seq
			}
			e.Offset = at
			if !yield(e) {
				return
			}
			at += e.Size
		}
	}
}

// maxLeap bounds how far a position can lie beyond an earlier one of its stream.
// It spares skip a checksum at nearly every byte.
const maxLeap = 1 << 40

func (s *Stream) skip(rest []byte, near uint64) int {
	for at := 1; at+headSize+sumSize <= len(rest); at++ {
		if seq := binary.LittleEndian.Uint64(rest[at+4:]) &^ (erased | tombstone); seq > 0 && seq < near+maxLeap {
			if _, whole := s.entry(rest[at:]); whole {
				return at
			}
		}
	}
	return len(rest)
}

func declaredSize(rest []byte) int { return int(binary.LittleEndian.Uint32(rest) &^ hasHeaders) }

func (s *Stream) entry(rest []byte) (e Entry, whole bool) {
	if len(rest) < headSize+sumSize {
		return e, false
	}
	le := binary.LittleEndian
	size := declaredSize(rest)
	subject := int(le.Uint16(rest[20:]))
	if size > len(rest) || size < headSize+subject+sumSize {
		return e, false
	}
	body, headers := rest[headSize+subject:size-sumSize], 0
	if le.Uint32(rest)&hasHeaders != 0 {
		if len(body) < 4 || int(le.Uint32(body)) > len(body)-4 {
			return e, false
		}
		headers = int(le.Uint32(body))
		body = body[4:]
	}
	seq := le.Uint64(rest[4:])
	e = Entry{
		Size: size, Seq: seq &^ (erased | tombstone), Subject: rest[headSize : headSize+subject],
		Headers: body[:headers], Data: body[headers:],
	}
	if !sums(s.hash, rest[size-sumSize:size], rest[4:20], e.Subject, body) {
		return e, false
	}
	switch {
	case seq&tombstone != 0:
		e.Kind = Tombstone
	case seq&erased != 0 || seq == 0:
		e.Kind = Erased
	case headers > 0 && bytes.Index(e.Headers, []byte("\r\n\r\n")) != headers-4: // the checksum leaves their length out
		return e, false
	}
	return e, true
}

func sums(h hash.Hash64, sum []byte, parts ...[]byte) bool {
	h.Reset()
	for _, part := range parts {
		h.Write(part)
	}
	var own [sumSize]byte
	return bytes.Equal(h.Sum(own[:0]), sum)
}
