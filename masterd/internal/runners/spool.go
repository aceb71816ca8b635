package runners

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"

	"github.com/natron-salt/natron/internal/protocol/wire"
)

// A spool takes entries in any order, and gives them back sorted. What exceeds a page goes to a file that has no name.
type spool struct {
	dir     string
	file    *os.File // nil while all is in buffer
	written int
	buffer  []byte // what follows the bytes in the file
	entries map[string]extent
}

type extent struct{ start, size int }

func newSpool(dir string) *spool { return &spool{dir: dir, entries: map[string]extent{}} }

func (s *spool) add(key string, v wire.Raw) error {
	if len(s.buffer)+len(v) > pageBytes && len(s.buffer) > 0 {
		if err := s.flush(); err != nil {
			return fmt.Errorf("a large result needs room in cachedir while it is sorted: %w", err)
		}
	}
	s.entries[key] = extent{start: s.written + len(s.buffer), size: len(v)}
	s.buffer = append(s.buffer, v...)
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
func (s *spool) overflows() bool { return s.written+len(s.buffer) > pageBytes }

// keys returns those of the entries, sorted.
func (s *spool) keys() []string { return slices.Sorted(maps.Keys(s.entries)) }

// listing hands the spool over.
func (s *spool) listing() *listing {
	return &listing{keys: s.keys(), batch: 1, load: s.load, release: s.close}
}

func (s *spool) load(_ context.Context, keys []string) (wire.Fields, error) {
	at := s.entries[keys[0]]
	if at.start >= s.written {
		return wire.Fields{{Key: keys[0], Value: s.buffer[at.start-s.written:][:at.size]}}, nil
	}
	v := make(wire.Raw, at.size)
	_, err := s.file.ReadAt(v, int64(at.start))
	return wire.Fields{{Key: keys[0], Value: v}}, err
}
