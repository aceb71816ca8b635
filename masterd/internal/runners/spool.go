package runners

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"

	"github.com/klauspost/compress/s2"

	"github.com/natron-salt/natron/internal/protocol/wire"
)

// A spool takes entries in any order, and gives them back sorted. It keeps each value as an S2 block.
// What exceeds a page even so goes to a file that has no name.
type spool struct {
	dir     string
	secret  bool     // keeps all in memory
	file    *os.File // nil while all is in buffer
	written int
	buffer  []byte // what follows the bytes in the file
	entries map[string]extent
	size    int    // of all values, unpacked
	block   []byte // for packing the next value
	err     error  // after which it is of no use
}

type extent struct{ start, size int }

func newSpool(dir string) *spool { return &spool{dir: dir, entries: map[string]extent{}} }

func (s *spool) add(key string, v wire.Raw) error {
	if s.err != nil {
		return s.err
	}
	s.block = s2.Encode(s.block[:cap(s.block)], v)
	s.size += len(v)
	if len(s.buffer)+len(s.block) > pageBytes && len(s.buffer) > 0 && !s.secret {
		if err := s.flush(); err != nil {
			s.err = fmt.Errorf("a large result needs room in cachedir while it is sorted: %w", err)
			return s.err
		}
	}
	s.entries[key] = extent{start: s.written + len(s.buffer), size: len(s.block)}
	s.buffer = append(s.buffer, s.block...)
	return nil
}

func (s *spool) flush() (err error) {
	if s.file == nil {
		if s.file, err = os.CreateTemp(s.dir, ".natron-result-"); err != nil {
			return err
		}
		if err := os.Remove(s.file.Name()); err != nil {
			return err
		}
	}
	n, err := s.file.Write(s.buffer)
	s.written += n
	s.buffer = s.buffer[:0]
	return err
}

func (s *spool) close() {
	if s.file != nil {
		_ = s.file.Close()
	}
}

// overflows reports whether the entries are more than a page.
func (s *spool) overflows() bool { return s.size > pageBytes }

// keys returns those of the entries, sorted.
func (s *spool) keys() []string { return slices.Sorted(maps.Keys(s.entries)) }

// listing hands the spool over.
func (s *spool) listing() *listing {
	return &listing{keys: s.keys(), batch: 1, load: s.load, loadPacked: s.loadPacked, release: s.close}
}

func (s *spool) load(_ context.Context, keys []string) (wire.Fields, error) {
	block, err := s.blockOf(keys[0])
	if err != nil {
		return nil, err
	}
	v, err := s2.Decode(nil, block)
	return wire.Fields{{Key: keys[0], Value: v}}, err
}

func (s *spool) loadPacked(_ context.Context, keys []string) (wire.Fields, error) {
	block, err := s.blockOf(keys[0])
	return wire.Fields{{Key: keys[0], Value: wire.Marshal(block)}}, err
}

func (s *spool) blockOf(key string) ([]byte, error) {
	at := s.entries[key]
	if at.start >= s.written {
		return s.buffer[at.start-s.written:][:at.size], nil
	}
	block := make([]byte, at.size)
	_, err := s.file.ReadAt(block, int64(at.start))
	return block, err
}
