package reports

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/sys/loglimit"
	"github.com/natron-salt/natron/internal/sys/sleep"
)

const (
	// writeInterval lies between two writes, unless maxWaiting records or names of states have gathered.
	writeInterval = 250 * time.Millisecond
	maxWaiting    = 20_000
	// positionInterval lies between two writes that only say how far the events have been read. One follows sooner
	// after positionRuns runs of states, which a start after a crash would have to read again.
	positionInterval = 10 * time.Minute
	positionRuns     = 100
	// peerTimeout is how long a master that has just started waits to copy what the others have made meanwhile.
	peerTimeout = 3 * time.Second
	// stopTimeout bounds the last write of a master that is stopping.
	stopTimeout = 2 * time.Second
)

// follower reads one log of events.
type follower struct {
	*Service
	source *store.Log
	loop   store.Loop[store.Batch]
	// stored is the number up to which all that the events yield is in the store.
	stored atomic.Uint64

	// Only the follower's goroutine uses the rest.
	read           uint64
	wait           time.Duration
	changes, audit digest
	runs           []*run
	deletions      []deletion
	waiting        int // the records and names that have gathered
	runsRead       int // since the position was last written
	users          map[subject.JID]string
}

func newFollower(s *Service, source *store.Log) *follower {
	f := &follower{
		Service: s, source: source, changes: digest{log: s.Changes}, audit: digest{log: s.Audit},
		users: map[subject.JID]string{},
	}
	f.loop = store.Loop[store.Batch]{
		Where: func(context.Context) (store.Position, error) {
			changes := s.Changes.Position()
			onlyInChanges := changes.Without(s.Audit.Position())
			return changes.Without(onlyInChanges), nil // what both logs account for
		},
		Read: func(ctx context.Context, q store.Query) (store.Batch, store.Hint, error) {
			batch, err := source.Next(ctx, q, f.wait)
			return batch, batch.Hint, err
		},
		Take: f.take,
	}
	return f
}

func (f *follower) run(ctx context.Context) {
	f.awaitPeers(ctx)
	var written time.Time
	positioned := time.Now()
	for ctx.Err() == nil {
		var err error
		switch due := writeInterval - time.Since(written); {
		case time.Since(positioned) > positionInterval || f.waiting == 0 && len(f.audit.records) > maxWaiting:
			positioned = time.Now()
			err = f.write(ctx, true)
		case f.waiting == 0:
			f.stored.Store(f.read)
			f.wait = time.Minute
			err = f.loop.Step(ctx)
		case due > 0 && f.waiting < maxWaiting:
			f.wait = due
			err = f.loop.Step(ctx)
		default:
			err = f.write(ctx, f.runsRead >= positionRuns)
			written = time.Now()
		}
		if err != nil && !errors.Is(err, store.ErrAskAgain) && ctx.Err() == nil {
			f.warnings.Warn(f.log, "follow", "cannot bring the reports up to date, and will try again", "error", err)
			sleep.For(ctx, time.Second)
		}
	}
	last, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopTimeout)
	defer cancel()
	if f.waiting == 0 { // otherwise the next start reads them again, when the sites can be asked
		_ = f.write(last, true) // the same holds after a failure
	}
}

// awaitPeers gives a master that has just started the time to copy the others' records. They read each return while
// its minion's pillar was still the same, so they have masked it better.
func (f *follower) awaitPeers(ctx context.Context) {
	deadline := time.Now().Add(peerTimeout)
	for f.Members.ExpectedPeers() > 0 && !f.Members.Informed() && time.Now().Before(deadline) {
		if !sleep.For(ctx, 100*time.Millisecond) {
			return
		}
	}
}

func (f *follower) take(ctx context.Context, batch store.Batch) error {
	for _, r := range batch.Records {
		found, entry, err := f.examine(ctx, r)
		if errors.Is(err, subject.ErrExpired) || errors.Is(err, subject.ErrDamaged) {
			f.warnings.Warn(f.log, "lost", "an event is missing from the reports", "error", err,
				"dropped", loglimit.DroppedRecord)
		} else if err != nil {
			return err
		}
		if found == nil {
			f.changes.skip(r)
		} else {
			found.place = f.changes.add(r.Voided(), r)
			f.runs = append(f.runs, found)
			f.runsRead++
			f.waiting += 1 + len(found.names())
		}
		if entry == nil {
			f.audit.skip(r)
		} else {
			f.audit.add(store.NewRecord(auditSubject, entry), r)
			f.waiting++
		}
	}
	f.read = batch.Hint.Seq
	return nil
}

// examine returns the run of states or the audit entry that a record holds, if any. It notes a deleted key.
func (f *follower) examine(ctx context.Context, r store.Record) (*run, *entry, error) {
	if subject.IsReturn(r.Subject) {
		found, err := f.readRun(ctx, f.source, r)
		if found != nil {
			found.User = f.userOf(ctx, found)
			found.comments = nil
		}
		return found, nil, err
	}
	if !strings.Contains(r.Subject, ".natron.audit.") && !strings.HasSuffix(r.Subject, ".salt.key") {
		return nil, nil, nil
	}
	e, err := f.Events.Decode(ctx, f.source, r)
	tag, site := mastersTag(e)
	fields := wire.Entries(e.Data)
	if kind, isAudit := strings.CutPrefix(tag, subject.AuditTag); isAudit {
		if err != nil && !errors.Is(err, subject.ErrExpired) && !errors.Is(err, subject.ErrDamaged) {
			return nil, nil, err
		}
		// Of a large entry that has expired in part, the small fields are still worth keeping.
		return nil, f.admitEntry(r, subject.AuditKind(kind), site, fields), nil
	}
	if id := fields.Text("id"); tag == "salt/key" && fields.Text("act") == string(subject.DeleteKey) && wire.ValidID(id) {
		f.deletions = append(f.deletions, deletion{source: r, key: subject.Returner(id, site)})
		f.waiting++
	}
	return nil, nil, err
}

// write stores what has gathered: the rows first, since the logs say that an event has been dealt with.
func (f *follower) write(ctx context.Context, all bool) error {
	f.maskRuns(ctx, f.runs)
	if err := f.writeRows(ctx); err != nil {
		return err
	}
	halfFull := sync.OnceValue(func() bool { return f.changesHalfFull(ctx) })
	for _, r := range f.runs {
		if !r.recorded() {
			continue
		}
		if data := store.NewRecord(runSubject, r.stored()).Data; f.admitRun(r, len(data), halfFull) {
			waiting := &f.changes.records[r.place]
			waiting.Subject = runSubject
			waiting.Sender = r.key
			waiting.Data = data
		}
	}
	f.runs = nil
	f.deletions = nil
	if err := errors.Join(f.changes.write(ctx, all), f.audit.write(ctx, all)); err != nil {
		return err
	}
	if all {
		f.runsRead = 0
	}
	f.waiting = 0
	f.stored.Store(f.read)
	return nil
}
