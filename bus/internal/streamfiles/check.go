package streamfiles

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"
)

// Damage is the error for files that have lost something. Other errors say only that the check could not be made.
type Damage string

func (d Damage) Error() string { return string(d) }

func damagef(format string, args ...any) Damage { return Damage(fmt.Sprintf(format, args...)) }

// unreadable takes a failing disk for damage, and no other reason why a file cannot be read.
func unreadable(err error) error {
	if slices.ContainsFunc([]error{syscall.EIO, syscall.EBADMSG, syscall.EUCLEAN, syscall.EISDIR, syscall.ENOTDIR}, func(cause error) bool {
		return errors.Is(err, cause)
	}) {
		return Damage(err.Error())
	}
	return err
}

// Metadata returns that of the stream's settings. It is nil for a stream that has not been made yet.
func (s *Stream) Metadata() (map[string]string, error) {
	path := filepath.Join(s.dir, "meta.inf")
	text, err := os.ReadFile(path)
	sum, sumErr := os.ReadFile(filepath.Join(s.dir, "meta.sum"))
	if errors.Is(err, fs.ErrNotExist) || errors.Is(sumErr, fs.ErrNotExist) {
		if blocks, err := s.Blocks(); len(blocks) == 0 {
			return nil, unreadable(err)
		}
		return nil, damagef("%s or meta.sum is missing", path)
	}
	if err := errors.Join(err, sumErr); err != nil {
		return nil, unreadable(err)
	}
	var settings struct {
		Metadata map[string]string `json:"metadata"`
	}
	if sum, err = hex.DecodeString(string(sum)); err != nil || !sums(hashFor(s.name), sum, text) ||
		json.Unmarshal(text, &settings) != nil {
		return nil, damagef("%s does not match meta.sum", path)
	}
	return settings.Metadata, nil
}

// IndexedEnd returns the last position that JetStream's index has seen, and when that was written.
// An index that is missing or damaged gives zeros: JetStream makes it anew, and nothing is lost.
func (s *Stream) IndexedEnd() (uint64, time.Time) {
	const magic = 11
	path := filepath.Join(s.dir, "msgs", "index.db")
	text, err := os.ReadFile(path)
	info, statErr := os.Stat(path)
	if err != nil || statErr != nil || len(text) < 2+sumSize || text[0] != magic ||
		!sums(hashFor(s.name), text[len(text)-sumSize:], text[:len(text)-sumSize]) {
		return 0, time.Time{}
	}
	var end uint64
	fields := bytes.NewReader(text[2:])
	for range 5 { // messages, bytes, the first position, its time, the last position
		if end, err = binary.ReadUvarint(fields); err != nil {
			return 0, time.Time{}
		}
	}
	return end, info.ModTime()
}

// summary is what is known of a block that was found whole.
type summary struct {
	first, last uint64 // of its messages; 0 if it has none
	end         uint64 // the highest position that it names
	torn        bool
}

// Check says what to look at, and what must be there.
type Check struct {
	// End is a position that the stream is known to have reached.
	End uint64
	// Dense streams lose messages only at their start.
	Dense bool
	// Newest, unless 0, leaves out all but so many blocks.
	Newest int
}

// Check returns a Damage if the blocks have lost something. torn says that the last one ends in
// half a record, as a write leaves it that was never acknowledged.
func (s *Stream) Check(ctx context.Context, c Check) (torn bool, _ error) {
	defer func() { s.buffer = bytes.Buffer{} }()
	blocks, err := s.Blocks()
	if err != nil {
		return false, unreadable(err)
	}
	if c.Newest > 0 {
		blocks = blocks[max(0, len(blocks)-c.Newest):]
	}
	var last, end uint64
	for i, path := range blocks {
		block, err := s.summarize(path, c.Dense)
		switch {
		case ctx.Err() != nil:
			return false, ctx.Err()
		case err != nil:
			return false, unreadable(err)
		case block.torn && i < len(blocks)-1:
			return false, damagef("%s is cut short", path)
		case c.Dense && last > 0 && block.first > last+1:
			return false, damagef("the records %d to %d are missing before %s", last+1, block.first-1, path)
		}
		last = max(last, block.last)
		end = max(end, block.end)
		torn = block.torn
	}
	if end < c.End {
		return false, damagef("%s had reached record %d, and now ends at %d", s.dir, c.End, end)
	}
	return torn, nil
}

func (s *Stream) summarize(path string, dense bool) (summary, error) {
	block, err := s.Read(path)
	if err != nil {
		return summary{}, err
	}
	var found summary
	for e := range s.Entries(block) {
		found.end = max(found.end, e.Seq)
		switch {
		case e.Kind == Corrupt && e.Offset+e.Size == len(block) &&
			(e.Size < headSize || declaredSize(block[e.Offset:]) > e.Size):
			found.torn = true
		case e.Kind == Corrupt:
			return found, damagef("%s has %d unreadable bytes at offset %d", path, e.Size, e.Offset)
		case e.Kind == Tombstone || e.Seq == 0:
		case dense && found.last > 0 && e.Seq > found.last+1:
			return found, damagef("the records %d to %d are missing from %s", found.last+1, e.Seq-1, path)
		case found.first == 0:
			found.first, found.last = e.Seq, e.Seq
		default:
			found.last = max(found.last, e.Seq)
		}
	}
	return found, nil
}

// ChangedSince reports whether a block was written after a moment.
func (s *Stream) ChangedSince(moment time.Time) bool {
	blocks, err := s.Blocks()
	return err != nil || slices.ContainsFunc(blocks, func(path string) bool {
		info, err := os.Stat(path)
		return err != nil || info.ModTime().After(moment)
	})
}
