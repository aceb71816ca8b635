package simulation

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"maps"
	"slices"
	"sort"
	"strconv"
	"time"

	"github.com/natron-salt/natron/internal/busapi/store"
)

var (
	errDisk  = errors.New("the disk has failed")
	errPower = errors.New("the power has gone")
	errLost  = errors.New("the message was lost")
)

// stream is what a disk holds of one stream.
type stream struct {
	records     []store.Record
	first, last uint64
	latest      bool
	taken       map[string]time.Duration // until when an outside cluster remembers an id
}

func (s *stream) clone() *stream {
	c := *s
	c.records = slices.Clone(s.records)
	return &c
}

func (s *stream) put(r store.Record) {
	if s.latest {
		s.records = slices.DeleteFunc(s.records, func(old store.Record) bool { return old.Subject == r.Subject })
	}
	s.last++
	s.first = max(s.first, 1)
	r.Seq, r.Age, r.News = s.last, store.Age{}, false
	s.records = append(s.records, r)
}

func (s *stream) after(seq uint64) []store.Record {
	return s.records[sort.Search(len(s.records), func(i int) bool { return s.records[i].Seq > seq }):]
}

// disk is what survives a crash. Masters on an outside cluster have the same streams, and files of their own.
type disk struct {
	streams map[string]*stream
	files   map[string][]byte
	made    time.Duration
}

func newDisk(now time.Duration) *disk {
	return &disk{streams: map[string]*stream{}, files: map[string][]byte{}, made: now}
}

func (d *disk) clone() *disk {
	c := &disk{streams: map[string]*stream{}, files: maps.Clone(d.files), made: d.made}
	for name, s := range d.streams {
		c.streams[name] = s.clone()
	}
	return c
}

// mishap is what the next write does in place of working.
type mishap int

const (
	works    mishap = iota
	refused         // nothing is stored
	unheard         // all is stored, and the writer hears of a failure
	powerCut        // some of it has been synced, and the master is gone
)

// mount is a disk as one boot sees it. It implements store.Disk.
type mount struct {
	m     *master
	next  mishap
	dead  bool
	moved int // appends in a row that were refused for their end
}

func (d *mount) ReadFile(name string) ([]byte, error) {
	if data, ok := d.m.disk.files[name]; ok {
		return data, nil
	}
	return nil, fs.ErrNotExist
}

func (d *mount) WriteFile(name string, data []byte) error {
	if d.dead {
		return errPower
	}
	d.m.disk.files[name] = data
	return nil
}

func (d *mount) Open(_ context.Context, config store.StreamConfig) (store.Stream, error) {
	streams := d.m.disk.streams
	if streams[config.Name] == nil {
		streams[config.Name] = &stream{latest: config.Latest, taken: map[string]time.Duration{}}
	}
	return &openStream{streams[config.Name], d}, nil
}

type openStream struct {
	*stream
	disk *mount
}

func messageID(r store.Record) string {
	if r.Void() {
		return fmt.Sprint(r.ID, r.Skips)
	}
	return r.ID.String()
}

func (s *openStream) Append(_ context.Context, records []store.Record, end uint64) (uint64, error) {
	d, shared, w := s.disk, s.disk.m.site.shared, s.disk.m.site.w
	switch {
	case d.dead:
		w.now += store.SharedTimeout // so that it stops trying
		return 0, errPower
	case end != store.AnyEnd && end != s.last:
		if d.moved++; d.moved > 10 { // nobody else writes meanwhile
			w.breach("%s does not find the end of its stream", d.m.name)
		}
		return 0, store.ErrMoved
	case shared && slices.ContainsFunc(records, func(r store.Record) bool { return s.taken[messageID(r)] > w.now }):
		w.now += 100 * time.Millisecond
		return 0, store.ErrRepeated
	}
	mishap := d.next
	d.next, d.moved = works, 0
	switch {
	case mishap == refused:
		return 0, errDisk
	case mishap == powerCut && !shared:
		records = records[:w.random.IntN(len(records)+1)]
	}
	for _, r := range records {
		s.put(r)
		if shared {
			s.taken[messageID(r)] = w.now + time.Minute
		}
	}
	switch mishap {
	case unheard:
		return 0, errLost
	case powerCut:
		d.dead = true
		return 0, errPower
	}
	return s.last, nil
}

// Read brings few records at a time, so that faults fall between the batches of a copy.
func (s *openStream) Read(_ context.Context, filter string, after uint64) (records []store.Record, _ error) {
	for _, r := range s.after(after) {
		if filter == store.Everything || filter == r.Subject {
			records = append(records, r)
		}
		if len(records) == 16 {
			break
		}
	}
	return records, nil
}

func (s *openStream) Poll(ctx context.Context, after uint64) ([]store.Record, error) {
	return s.Read(ctx, store.Everything, after)
}

// Load breaks off at a place that varies with the stream, so that a start goes on with reads from there.
func (s *openStream) Load(context.Context) iter.Seq2[store.Record, error] {
	return func(yield func(store.Record, error) bool) {
		for i, r := range s.records {
			if i == int(s.last)%(len(s.records)+1) {
				yield(store.Record{}, errLost)
				return
			}
			if !yield(r, nil) {
				return
			}
		}
	}
}

func (s *openStream) Next(_ context.Context, seq uint64) (store.Record, bool, error) {
	if rest := s.after(max(seq, 1) - 1); len(rest) > 0 {
		return rest[0], true, nil
	}
	return store.Record{}, false, nil
}

func (s *openStream) Last(_ context.Context, subject string) (store.Record, bool, error) {
	for _, r := range slices.Backward(s.records) {
		if r.Subject == subject {
			return r, true, nil
		}
	}
	return store.Record{}, false, nil
}

func (s *openStream) Info(context.Context) (store.StreamInfo, error) {
	return store.StreamInfo{First: s.first, Last: s.last, Records: uint64(len(s.records))}, nil
}

func (s *openStream) Purge(_ context.Context, filter string, before uint64) error {
	if s.disk.dead {
		return errPower
	}
	s.records = slices.DeleteFunc(s.records, func(r store.Record) bool {
		return r.Seq < before && (filter == store.Everything || filter == r.Subject)
	})
	if filter == store.Everything {
		s.first = max(s.first, before)
	}
	return nil
}

func (*openStream) MaxRecord() int { return store.MaxRecord }

// host implements store.Host.
type host struct {
	w      *world
	off    time.Duration // its wall clock
	booted time.Duration
	kernel int
}

func (h *host) Wall() time.Time {
	return time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC).Add(h.w.now + h.off)
}
func (h *host) Uptime() time.Duration { return h.w.now - h.booted }
func (h *host) Kernel() string        { return strconv.Itoa(h.kernel) }
