package store

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
)

const (
	// A segment ends past a share of the log's bounds, or past segmentBytes or segmentRecords.
	segmentShare   = 64
	segmentBytes   = 4 << 20
	segmentRecords = 16384
	// The index remembers the expired ids of maxRetired boots that have no record left, and maxDroppedSpans of each
	// boot.
	// A record that is forgotten beyond that could be stored again. None could be lost.
	maxRetired      = 256
	maxDroppedSpans = 1024
)

// index is what a history, a log whose records expire, knows of its stream. It is only a summary of the records: its
// file is believed if the stream still has the last record that it names, and is otherwise made anew.
type index struct {
	Segments []*segment `msgpack:"segments"`
	// Dropped has the ids that have expired. Retired has those of its boots that have no record left, oldest first.
	// If the file was lost, a made-up boot stands for the records that had expired by then.
	Dropped Position     `msgpack:"dropped"`
	Retired []rpc.BootID `msgpack:"retired"`
	End     uint64       `msgpack:"end"`
	Check   RecordID     `msgpack:"check"` // of the record at End

	mu       sync.Mutex
	clock    *Clock
	maxAge   time.Duration
	maxBytes int64
	held     Position // Dropped, and the ids of all segments
	bytes    int64
	// What only the writer uses: End as the file has it, when that was written, and the start of the stream itself.
	saved   uint64
	savedAt time.Duration
	purged  uint64
}

// segment is a stretch of the stream. Records expire by whole segments, so none goes before its time.
type segment struct {
	First uint64   `msgpack:"first"`
	Last  uint64   `msgpack:"last"`
	IDs   Position `msgpack:"ids"`
	Bytes int64    `msgpack:"bytes"`
	// Opened and Renewed are the readings of Clock.lived from which its first and its longest-lived record count.
	Opened  time.Duration `msgpack:"opened"`
	Renewed time.Duration `msgpack:"renewed"`
	// Youngest is the latest birth, with the claimed time.
	Youngest time.Duration `msgpack:"youngest"`
}

// indexFile returns the name of the file that holds a history's index.
func (l *Log) indexFile() string {
	if l.config.Digest {
		return "index-" + strings.ToLower(l.config.Name)
	}
	return "index"
}

func (s *Store) openHistory(ctx context.Context, config StreamConfig, age time.Duration, bytes int64) (*Log, error) {
	l, err := s.openLog(ctx, config)
	if err != nil {
		return nil, err
	}
	info, err := l.stream.Info(ctx)
	if err == nil {
		l.index, err = l.loadIndex(ctx, info)
	}
	if err != nil {
		return nil, fmt.Errorf("reading the stream %s: %w", config.Name, err)
	}
	x := l.index
	x.clock, x.maxAge, x.maxBytes = s.Clock, age, bytes
	x.saved, x.purged = x.End, info.First
	x.held = Union(x.Dropped)
	for _, segment := range x.Segments {
		x.held.Join(segment.IDs)
		x.bytes += segment.Bytes
	}
	x.End = max(x.End+1, info.First) - 1
	l.contents = x
	l.applied.Store(x.End)
	l.reopened = info.Last > 0
	if err := errors.Join(l.forgetBefore(ctx, info.First), l.CatchUp(ctx)); err != nil {
		return nil, err
	}
	if x.saved == 0 && !config.Transient { // a file that did not fit must not be left to fit by chance later
		l.saveIndex()
	}
	return l, nil
}

func (l *Log) loadIndex(ctx context.Context, info StreamInfo) (*index, error) {
	kept, empty := &index{Dropped: Position{}}, &index{Dropped: Position{}}
	data, _ := l.owner.options.Disk.ReadFile(l.owner.options.file(l.indexFile())) // without it the index is made anew
	whole := decodeChecked(data, kept)
	if !whole && !l.config.Transient && info.First > 1 && l.owner.ID != string(l.Boot()) {
		empty.Dropped[l.Boot()+unknownMark] = Spans{{First: 1, Last: info.First - 1}}
		return empty, nil
	}
	if l.config.Transient || !whole || kept.End > info.Last {
		return empty, nil
	}
	if kept.End < info.First {
		return kept, nil
	}
	r, _, err := l.stream.Next(ctx, kept.End)
	if r.ID != kept.Check {
		return empty, err
	}
	l.clock.observeBirth(r.Born)
	return kept, nil
}

// decodeChecked reads what ends in its own checksum.
func decodeChecked(data []byte, into any) bool {
	n := len(data) - crc32.Size
	return n > 0 && crc32.ChecksumIEEE(data[:n]) == binary.BigEndian.Uint32(data[n:]) &&
		rpc.Decode(data[:n], into) == nil
}

func (l *Log) saveIndex() {
	x := l.index
	x.mu.Lock()
	data, _ := rpc.Encode(x) // plain values always encode
	x.saved, x.savedAt = x.End, l.clock.Uptime()
	x.mu.Unlock()
	l.owner.saveFile(l.indexFile(), binary.BigEndian.AppendUint32(data, crc32.ChecksumIEEE(data)))
}

func (x *index) first() uint64 {
	if len(x.Segments) == 0 {
		return x.End + 1
	}
	return x.Segments[0].First
}

func (x *index) add(r Record) {
	// A record that arrives too old still stays for a while, so that the consumers and the next level get it.
	renewed := r.Born.Measured
	if x.clock.shared {
		renewed = x.clock.lived()
	} else if x.maxAge > 0 {
		renewed = max(renewed, x.clock.Age().Measured-x.maxAge*7/8)
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	if n := len(x.Segments); n == 0 || x.ends(x.Segments[n-1], r.Seq, renewed) {
		x.Segments = append(x.Segments, &segment{
			First: r.Seq, IDs: Position{}, Opened: renewed, Renewed: renewed, Youngest: r.Born.Total(),
		})
	}
	s := x.Segments[len(x.Segments)-1]
	s.Last = r.Seq
	s.IDs.Add(r)
	s.Bytes += int64(r.Size())
	s.Renewed = max(s.Renewed, renewed)
	s.Youngest = max(s.Youngest, r.Born.Total())
	x.held.Add(r)
	x.bytes += int64(r.Size())
	x.End, x.Check = r.Seq, r.ID
}

// ends reports whether the next record begins a new segment.
func (x *index) ends(s *segment, seq uint64, renewed time.Duration) bool {
	return seq != s.Last+1 || seq-s.First >= segmentRecords || s.Bytes >= segmentBytes ||
		x.maxBytes > 0 && s.Bytes >= x.maxBytes/segmentShare || x.maxAge > 0 && renewed-s.Opened > x.maxAge/segmentShare
}

func (x *index) admit(records []Record) (fresh []Record, exact bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	fresh = make([]Record, 0, len(records))
	batch := Position{}
	for _, r := range records {
		if !x.held.Holds(r) && !batch.Holds(r) {
			fresh = append(fresh, r)
			batch.Add(r)
		}
	}
	return fresh, false
}

func (x *index) position() Position {
	x.mu.Lock()
	defer x.mu.Unlock()
	return Union(x.held)
}

// PositionUnder is Position for the boots of a history that start with a prefix.
func (l *Log) PositionUnder(prefix string) Position {
	l.index.mu.Lock()
	defer l.index.mu.Unlock()
	p := Position{}
	for boot, spans := range l.index.held {
		if strings.HasPrefix(string(boot), prefix) {
			p[boot] = slices.Clone(spans)
		}
	}
	return p
}

// Spans is Position for one boot of a history.
func (l *Log) Spans(boot rpc.BootID) Spans {
	l.index.mu.Lock()
	defer l.index.mu.Unlock()
	return slices.Clone(l.index.held[boot])
}

// Lately is Position for the boots that have written lately. It is nil for STATE.
func (l *Log) Lately() Position {
	if l.index == nil {
		return nil
	}
	l.index.mu.Lock()
	defer l.index.mu.Unlock()
	p := Position{}
	for _, s := range l.index.Segments[max(len(l.index.Segments)-1, 0):] {
		for boot := range s.IDs {
			held := l.index.held[boot]
			p[boot] = slices.Clone(held[max(len(held)-1, 0):])
		}
	}
	return p
}

func (x *index) start(have Position) (first uint64, gone Position) {
	x.mu.Lock()
	defer x.mu.Unlock()
	gone = x.Dropped.Without(have)
	for _, s := range x.Segments {
		if !have.Covers(s.IDs) {
			return s.First, gone
		}
	}
	return x.End + 1, gone
}
