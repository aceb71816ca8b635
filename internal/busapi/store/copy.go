package store

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/sys/sleep"
)

// Each master pulls every other's logs into its own, which thus holds copied
// records beside its own. Any survivor can relay a dead master's records and
// refill a wiped one. JetStream's mirrors are not used, because they silently
// miss records when their origin comes back from an older copy.

// These subjects are a master's private notes in a log, and are never copied.
const (
	marksSubject = "local.marks"
	probeSubject = "local.probe"
)

const (
	pullWait = 500 * time.Millisecond // how long an empty pull is held
	// MemberSilence is how long a master may go unheard before it counts as gone.
	MemberSilence = 3 * time.Second
	copyTimeout   = 250 * time.Millisecond // how long AwaitCopy waits
	metTimeout    = time.Minute            // how long after a meeting awaitMet waits for that master
)

// Marks is how far a master has got with the others' records. It is stored
// behind each copied batch, so a stream that loses its tail loses both.
type Marks struct {
	// Newest is the last tick held of each boot. A boot's records travel in order.
	Newest  map[rpc.BootID]Tick `msgpack:"newest"`
	Cursors map[string]Cursor   `msgpack:"cursors"` // by the peer's name
}

// maxSources bounds the cursors that are kept for the masters of one site, whose names may be new at every deployment.
const maxSources = 32

// Place sets a Cursor, and past the bound drops the oldest of that site. That only costs reading a stream again.
func (m Marks) Place(source string, at Cursor) {
	siteOf := func(name string) string {
		rest, below := strings.CutPrefix(name, "site/")
		if site, _, _ := strings.Cut(rest, "/"); below {
			return site
		}
		return ""
	}
	if _, known := m.Cursors[source]; !known {
		others := slices.DeleteFunc(slices.Collect(maps.Keys(m.Cursors)), func(name string) bool {
			return siteOf(name) != siteOf(source)
		})
		if len(others) >= maxSources {
			delete(m.Cursors, slices.MinFunc(others, func(a, b string) int {
				return cmp.Compare(m.Cursors[a].Check.Tick, m.Cursors[b].Check.Tick)
			}))
		}
	}
	m.Cursors[source] = at
}

// Cursor is a place in a peer's stream.
type Cursor struct {
	Boot rpc.BootID `msgpack:"run"` // the peer's run that Seq is known to hold for
	Seq  uint64     `msgpack:"seq"`
	// Check is a record that was seen at CheckSeq. A later boot that still has it there has the same stream.
	Check    RecordID `msgpack:"check"`
	CheckSeq uint64   `msgpack:"check_seq"`
}

// PullRequest asks a master for the records that the asker lacks.
type PullRequest struct {
	From   rpc.BootID          `msgpack:"from"`
	Cursor Cursor              `msgpack:"cursor"`
	Newest map[rpc.BootID]Tick `msgpack:"newest"`
}

// PullReply answers it.
type PullReply struct {
	Records []Record `msgpack:"records"`
	Cursor  Cursor   `msgpack:"cursor"`
	Behind  uint64   `msgpack:"behind"`
}

type copyState struct {
	// admit, if set, says whether a copied record adds anything. It takes the
	// place of marks.Newest in a log whose records replace one another.
	admit func(Record) bool

	storing sync.Mutex // one copied batch at a time, or two peers would deliver the same record

	mu     sync.Mutex
	marks  Marks
	behind map[rpc.BootID]uint64
	pulled map[rpc.BootID]pulled
	// The masters whose log has not been read to its end since they were first met, and when that was.
	unread map[rpc.BootID]time.Time
}

// pulled is what a peer's last pull proved to be on its disk.
type pulled struct {
	seq uint64
	at  time.Time
}

// Private reports whether the record is a note of this master, which is never copied.
func (r Record) Private() bool { return r.Subject == marksSubject || r.Subject == probeSubject }

func (c *copyState) note(r Record) {
	if c.admit != nil || r.Private() {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.marks.Newest == nil {
		c.marks.Newest = map[rpc.BootID]Tick{}
	}
	c.marks.Newest[r.ID.Boot] = max(c.marks.Newest[r.ID.Boot], r.ID.Tick)
}

func (c *copyState) snapshot() Marks {
	c.mu.Lock()
	defer c.mu.Unlock()
	m := Marks{map[rpc.BootID]Tick{}, map[string]Cursor{}}
	maps.Copy(m.Newest, c.marks.Newest)
	maps.Copy(m.Cursors, c.marks.Cursors)
	return m
}

// resume restores the marks. Behind the last stored ones lie only the previous
// run's own records, and the copied ones of a batch that was cut short, so the
// stream's last records complete them. They are stored again to keep that true.
func (l *Log) resume(ctx context.Context, end uint64) error {
	l.copies.behind = map[rpc.BootID]uint64{}
	l.copies.pulled = map[rpc.BootID]pulled{}
	l.copies.unread = map[rpc.BootID]time.Time{}
	if end == 0 {
		return nil
	}
	stored, found, err := l.Last(ctx, marksSubject)
	if err == nil && found {
		// The marks were noted before they were queued, so their own id is what covers their master's records ahead of
		// them.
		err = rpc.Decode(stored.Data, &l.copies.marks)
		l.copies.note(Record{ID: stored.ID})
	}
	if err != nil {
		return err
	}
	for r, err := range l.Scan(ctx, Everything,
		max(end-min(end, copyRecords+1), stored.Seq-min(stored.Seq, plainLimit))) {
		if err != nil {
			return err
		}
		l.owner.Clock.observeRecord(r.ID)
		l.copies.note(r)
	}
	if l.copies.admit == nil && !l.shared {
		l.Offer(l.marksRecord(l.copies.snapshot()))
	}
	return nil
}

func (l *Log) marksRecord(m Marks) Record {
	maps.DeleteFunc(m.Newest, func(_ rpc.BootID, t Tick) bool { return l.TooOld(t) })
	data, _ := rpc.Encode(m) // plain maps always encode
	return Record{Subject: marksSubject, Data: data}
}

// TooOld is asked of copied records, whose age the stream would count from their arrival.
func (l *Log) TooOld(t Tick) bool { return l.maxAge > 0 && time.Since(t.Time()) > l.maxAge }

// Verified returns a cursor as it holds for this boot: where it was if the stream is still the same, and otherwise at
// the start.
func (l *Log) Verified(ctx context.Context, at Cursor) (Cursor, error) {
	if at.Boot == l.owner.options.Boot {
		return at, nil
	}
	if at.CheckSeq > 0 {
		r, _, err := l.one(ctx, directGet{Seq: at.CheckSeq})
		if err != nil || r.ID == at.Check {
			return Cursor{l.owner.options.Boot, at.CheckSeq, at.Check, at.CheckSeq}, err
		}
	}
	return Cursor{Boot: l.owner.options.Boot}, nil
}

// Past returns the cursor behind records.
func (at Cursor) Past(records []Record) Cursor {
	for _, r := range records {
		at.Seq = r.Seq
		if !r.Private() {
			at.Check, at.CheckSeq = r.ID, r.Seq
		}
	}
	return at
}

// ServePull answers another master.
func (l *Log) ServePull(ctx context.Context, request PullRequest) (PullReply, error) {
	at, err := l.Verified(ctx, request.Cursor)
	if err != nil {
		return PullReply{}, err
	}
	l.copies.mu.Lock()
	l.copies.pulled[request.From] = pulled{at.Seq, time.Now()}
	l.copies.mu.Unlock()

	records, err := l.Await(ctx, Everything, at.Seq, pullWait)
	if err != nil {
		return PullReply{}, err
	}
	at = at.Past(records)
	records = slices.DeleteFunc(records, func(r Record) bool {
		return r.Private() || r.ID.Boot == request.From || r.ID.Tick <= request.Newest[r.ID.Boot]
	})
	return PullReply{records, at, l.End() - min(l.End(), at.Seq)}, nil
}

// Meet notes a master whose log is about to be followed, unless that has been done before.
func (l *Log) Meet(peer rpc.BootID, name string) {
	l.copies.mu.Lock()
	defer l.copies.mu.Unlock()
	if _, known := l.copies.marks.Cursors[name]; known {
		return
	}
	maps.DeleteFunc(l.copies.unread, func(_ rpc.BootID, met time.Time) bool { return time.Since(met) > metTimeout })
	l.copies.unread[peer] = time.Now()
}

// StoreCopies stores those records of a reply that the log lacks.
func (l *Log) StoreCopies(ctx context.Context, source string, reply PullReply) error {
	c := &l.copies
	c.storing.Lock()
	defer c.storing.Unlock()
	m := c.snapshot()
	var fresh []Record
	for _, r := range reply.Records {
		switch {
		case c.admit != nil && c.admit(r):
		case c.admit == nil && r.ID.Tick > m.Newest[r.ID.Boot] && !l.TooOld(r.ID.Tick):
			m.Newest[r.ID.Boot] = r.ID.Tick
		default:
			continue
		}
		fresh = append(fresh, r)
	}
	m.Place(source, reply.Cursor)
	stored := 0
	for batch := range slices.Chunk(fresh, copyRecords) {
		stored += len(batch)
		// Each batch is followed by marks, but only the last by marks that cover the whole reply.
		upTo := m
		if stored < len(fresh) {
			upTo = c.snapshot()
			for _, r := range batch {
				if c.admit == nil {
					upTo.Newest[r.ID.Boot] = r.ID.Tick
				}
			}
		}
		if err := l.Append(ctx, append(batch, l.marksRecord(upTo))...); err != nil {
			return err
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.marks.Cursors = m.Cursors
	return nil
}

// AwaitCopy waits briefly until another master has all that this log holds now.
// It returns at once if no other master is following.
func (l *Log) AwaitCopy(ctx context.Context) {
	end := l.End()
	for start := time.Now(); time.Since(start) < copyTimeout; {
		following, copied := false, false
		l.copies.mu.Lock()
		for _, p := range l.copies.pulled {
			following = following || time.Since(p.at) < MemberSilence
			copied = copied || p.seq >= end
		}
		l.copies.mu.Unlock()
		if copied || !following || !sleep.For(ctx, 2*time.Millisecond) {
			return
		}
	}
}

// Behind returns how many records of a master the log has yet to read.
func (l *Log) Behind(peer rpc.BootID) uint64 {
	l.copies.mu.Lock()
	defer l.copies.mu.Unlock()
	return l.copies.behind[peer]
}

// Marks returns how far the log has got with the records of others.
func (l *Log) Marks() Marks { return l.copies.snapshot() }

// AwaitMet waits until the log has all that each new master in reach had when it was met, and reports whether it has.
func (l *Log) AwaitMet(ctx context.Context, timeout time.Duration, alive func(rpc.BootID) bool) bool {
	for start := time.Now(); ; {
		l.copies.mu.Lock()
		unread := maps.Clone(l.copies.unread)
		l.copies.mu.Unlock()
		maps.DeleteFunc(unread, func(peer rpc.BootID, met time.Time) bool {
			return time.Since(met) > metTimeout || !alive(peer)
		})
		if len(unread) == 0 || time.Since(start) > timeout || !sleep.For(ctx, 5*time.Millisecond) {
			return len(unread) == 0
		}
	}
}

// NotePull records how far the log is behind a master, and whether it has read all that this had when it was met.
func (l *Log) NotePull(peer rpc.BootID, behind uint64, caughtUp bool) {
	l.copies.mu.Lock()
	defer l.copies.mu.Unlock()
	l.copies.behind[peer] = behind
	if caughtUp {
		delete(l.copies.unread, peer)
	}
}

// ForgetPeer ends what NotePull and ServePull have recorded.
func (l *Log) ForgetPeer(peer rpc.BootID) {
	l.copies.mu.Lock()
	defer l.copies.mu.Unlock()
	delete(l.copies.behind, peer)
	delete(l.copies.pulled, peer)
}

// Level reports whether the log has read each of some other masters' to its end.
// One alone may have just been emptied itself.
func (l *Log) Level(peers []rpc.BootID) bool {
	l.copies.mu.Lock()
	defer l.copies.mu.Unlock()
	return len(peers) > 0 && !slices.ContainsFunc(peers, func(p rpc.BootID) bool {
		behind, heard := l.copies.behind[p]
		return behind > 0 || !heard
	})
}
