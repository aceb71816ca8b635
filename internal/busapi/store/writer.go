package store

import (
	"maps"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/natron-salt/natron/internal/busapi/rpc"
)

// writer gives the ids of the records that are written here.
type writer struct {
	boot rpc.BootID
	leap Tick // Clock.lastLeap when it began
	// given is the last counter that it has given, and written the last that has been applied.
	given, written atomic.Uint64
	reserved       atomic.Uint64 // the last counter of Log.Reserve
}

// renewWriter begins counting anew, under another name, if the clock has leapt.
func (l *Log) renewWriter() {
	leap := l.clock.lastLeap()
	if w := l.writer.Load(); w != nil && w.leap == leap {
		return
	}
	w := &writer{boot: l.owner.options.Boot, leap: leap}
	if l.config.Transient {
		w.boot += transientMark
	}
	if l.config.Digest {
		w.boot += digestMark
	}
	if leap != 0 {
		w.boot += rpc.BootID("x" + strconv.FormatInt(int64(leap), 36))
	}
	l.departures.begin(w.boot)
	l.writer.Store(w)
}

// Wrote reports whether an id is of this boot.
func (l *Log) Wrote(id RecordID) bool { return id.WrittenBy(l.owner.options.Boot) }

// departures knows how far the ids of this boot have left the master. If somebody else has a later one, the machine
// has gone back to a snapshot of its memory, and an id of that writer may stand for two records.
type departures struct {
	mu     sync.Mutex
	sent   map[rpc.BootID]uint64 // the highest counter, by writer
	reused map[rpc.BootID]bool
}

func (d *departures) begin(boot rpc.BootID) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.sent[boot] = 0
}

// NoteSent must be told of records before they leave the master.
func (l *Log) NoteSent(records []Record) {
	d := &l.departures
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, r := range records {
		if sent, own := d.sent[r.ID.Boot]; own {
			d.sent[r.ID.Boot] = max(sent, r.ID.N)
		}
	}
}

// NoteCopied is told that all records so far may have left the master, in a copy of its disk.
func (s *Store) NoteCopied() {
	for _, l := range s.logs {
		w := l.writer.Load()
		l.NoteSent([]Record{{ID: RecordID{Boot: w.boot, N: w.given.Load()}}})
	}
}

// NoteHeld is told which ids another master has, at this level or above.
func (l *Log) NoteHeld(have Position) {
	if l.owner.options.Shared { // records leave as they are stored
		return
	}
	l.departures.mu.Lock()
	sent := maps.Clone(l.departures.sent)
	l.departures.mu.Unlock()
	for boot, highest := range sent {
		if have[boot].Highest() > highest {
			l.noteReuse(boot)
		}
	}
}

// OnReuse sets what is called when others turn out to have ids that this master has given twice.
// It must not wait for an Append.
func (l *Log) OnReuse(f func()) { l.onReuse.Store(&f) }

func (l *Log) noteReuse(boot rpc.BootID) {
	l.departures.mu.Lock()
	known := l.departures.reused[boot]
	l.departures.reused[boot] = true
	l.departures.mu.Unlock()
	if known {
		return
	}
	l.clock.rewound()
	if tell := l.onReuse.Load(); tell != nil {
		(*tell)()
	}
}

// trusted returns a position of STATE without the ids that may stand for two records.
// Masters thus exchange those rows, and settle them by their ticks.
func (l *Log) trusted(have Position) Position {
	if l.index != nil {
		return have
	}
	l.departures.mu.Lock()
	defer l.departures.mu.Unlock()
	have = maps.Clone(have)
	maps.DeleteFunc(have, func(boot rpc.BootID, _ Spans) bool { return l.departures.reused[boot] })
	return have
}
