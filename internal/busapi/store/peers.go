package store

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/sys/sleep"
)

// Each master pulls every other's logs into its own, which thus holds copied records beside its own.
// Any survivor can relay a dead master's records, and refill a wiped one.

const (
	// MemberSilence is how long a master may go unheard before it counts as gone.
	MemberSilence = 3 * time.Second
	copyTimeout   = 250 * time.Millisecond // how long AwaitCopy waits
	// stateTimeout is how long copied records wait for the STATE that goes before them, until they are asked for anew.
	stateTimeout = 30 * time.Second
)

// Pull is a Query of another master.
type Pull struct {
	From  rpc.BootID `msgpack:"from"` // as its next records will have it
	Query Query      `msgpack:"query"`
	// End is the end of its own stream, which holds all that the query's hint stands for.
	End Hint `msgpack:"end"`
}

// followers knows how much of the stream each master that pulls it has on its disk.
type followers struct {
	mu     sync.Mutex
	copied map[rpc.BootID]copied
}

type copied struct {
	seq uint64
	at  time.Time
	// lagging says that it has been told that it is behind.
	lagging bool
}

func (f *followers) note(peer rpc.BootID, seq uint64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	maps.DeleteFunc(f.copied, func(_ rpc.BootID, c copied) bool { return time.Since(c.at) > MemberSilence })
	if f.copied == nil {
		f.copied = map[rpc.BootID]copied{}
	}
	f.copied[peer] = copied{seq: seq, at: time.Now()}
}

func (f *followers) noteLag(peer rpc.BootID) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if c, known := f.copied[peer]; known {
		c.lagging = true
		f.copied[peer] = c
	}
}

// reached reports whether some master has the log up to a number, and whether some master keeps up with it.
func (f *followers) reached(seq uint64) (copied, following bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, c := range f.copied {
		copied = copied || c.seq >= seq
		following = following || time.Since(c.at) < MemberSilence && !c.lagging
	}
	return copied, following
}

// ServePull answers another master.
func (l *Log) ServePull(ctx context.Context, pull Pull, wait time.Duration) (Batch, error) {
	if hint := pull.Query.Hint; hint.Boot == l.owner.options.Boot || hint.Boot == "" {
		l.followers.note(pull.From, hint.Seq)
	}
	if pull.Query.Hint.Boot == l.Boot() && pull.End.Boot != "" {
		l.peerPlaces.note(pull.End, pull.Query.Hint.Seq)
	}
	if pull.Query.Hint.Boot == "" {
		l.owner.State.Barrier()
	}
	l.NoteHeld(pull.Query.Have)
	pull.Query.Have = l.trusted(pull.Query.Have)
	batch, err := l.Next(ctx, pull.Query, wait)
	l.NoteSent(batch.Records)
	if batch.Behind > 0 {
		l.followers.noteLag(pull.From)
	}
	if l.index != nil {
		batch.State = l.owner.State.barrier.Load()
	}
	batch.Gone = nil // the other master's consumers leave those records to this one's
	if pull.Query.Hint.Boot != "" {
		// It has written them since it said what it has.
		batch.Records = slices.DeleteFunc(batch.Records, func(r Record) bool { return r.ID.Boot == pull.From })
	}
	return batch, err
}

// Barrier has every master store what STATE holds now before it stores any record that the other logs take from now on.
// STATE says which of those have been reacted to, and which have gone up.
func (s *State) Barrier() { s.barrier.Store(s.End()) }

// Follow returns the loops that copy another master's logs, in the order of Logs.
// taken is told how far behind that master a log then is.
func (s *Store) Follow(
	pull func(ctx context.Context, l *Log, pull Pull) (Batch, error), taken func(log int, behind uint64),
) (loops []*Loop[Batch]) {
	var stateCopied atomic.Uint64
	for i, l := range s.logs {
		var barrier uint64
		var leap Tick
		loops = append(loops, &Loop[Batch]{
			Where: func(context.Context) (Position, error) {
				leap = l.clock.lastLeap()
				return l.trusted(l.Position()), nil
			},
			Read: func(ctx context.Context, q Query) (Batch, Hint, error) {
				if leap != l.clock.lastLeap() { // it may have claimed ids that it has given twice
					return Batch{}, Hint{}, ErrAskAgain
				}
				if q.Hint.Boot != "" {
					q.Have = l.Lately()
				}
				batch, err := pull(ctx, l, Pull{From: l.writer.Load().boot, Query: q, End: Hint{Boot: l.Boot(), Seq: l.End()}})
				return batch, batch.Hint, err
			},
			Take: func(ctx context.Context, batch Batch) error {
				if len(batch.Records) > 0 && batch.State != barrier {
					if !s.await(ctx, func() bool { return stateCopied.Load() >= batch.State }) {
						return ErrAskAgain
					}
					barrier = batch.State
					s.State.Barrier() // for a third master that copies them from here
				}
				if err := l.Import(ctx, batch.Records); err != nil {
					return err
				}
				if l == s.State.Log {
					stateCopied.Store(max(stateCopied.Load(), batch.Hint.Seq))
				}
				taken(i, batch.Behind)
				return nil
			},
		})
	}
	return loops
}

func (s *Store) await(ctx context.Context, condition func() bool) bool {
	for start := time.Now(); !condition(); {
		if s.options.Stepped || time.Since(start) > stateTimeout || !sleep.For(ctx, time.Millisecond) {
			return false
		}
	}
	return true
}

// AwaitCopy waits briefly until another master has all that this log holds now.
// It returns at once if no other master is following, or none is connected.
func (l *Log) AwaitCopy(ctx context.Context) {
	if alone := l.owner.options.Alone; alone == nil || !alone() {
		l.awaitCopy(ctx, copyTimeout)
	}
}

// InsistOnCopy is AwaitCopy for a record that a master must have if it is to take over.
// It waits until the other masters count as gone, and reports whether one has the copy or none was following.
func (l *Log) InsistOnCopy(ctx context.Context) bool { return l.awaitCopy(ctx, MemberSilence) }

func (l *Log) awaitCopy(ctx context.Context, limit time.Duration) bool {
	end := l.End()
	copied, following := l.followers.reached(end)
	if !following {
		return true
	}
	for start := time.Now(); !copied && following && time.Since(start) < limit && sleep.For(ctx, time.Millisecond); {
		copied, following = l.followers.reached(end)
	}
	return copied
}

// Copied reports whether each log is whole on some other master too.
func (s *Store) Copied() bool {
	return !slices.ContainsFunc(s.logs, func(l *Log) bool {
		copied, _ := l.followers.reached(l.End())
		return !copied
	})
}
