package rollouts

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/sys/sleep"
)

const (
	retryInterval = 200 * time.Millisecond
	// renewInterval lies between two writes of the record of a rollout that is idle, which tell that it is not stale.
	renewInterval = time.Hour
)

// errTermOver ends a drive whose master is stopping, or has lost the rollout to another.
var errTermOver = rpc.Errorf(rpc.Unavailable, "this master no longer drives the rollout")

// drive is one term of a rollout on this master.
type drive struct {
	*Service
	jid     subject.JID
	term    uint64
	created time.Time
	ctx     context.Context
	cancel  context.CancelFunc
	// stale says that it was taken over only to be ended.
	stale bool
	// stuck says that it has been waiting for voters.
	stuck atomic.Bool
	// blocked says why a batch has no room for its next minion, or is nil.
	blocked atomic.Pointer[string]
	// forced is an operator's word that those are down.
	forced    atomic.Bool
	reviewing atomic.Bool

	writing sync.Mutex
	row     subject.Rollout
	length  int
	// agreed are the voters as all of them last knew them.
	agreed []subject.Voter
	// eventIDs has the Events of all steps. Only the goroutine of run uses it.
	eventIDs map[string]store.RecordID
	// lagging has since when each voter that answers has lacked an entry, by id.
	lagging map[string]time.Time
}

func newDrive(s *Service, row subject.Rollout) *drive {
	d := &drive{
		Service: s, jid: row.JID, term: row.Term, created: row.Created, row: row, agreed: row.Voters,
		lagging: map[string]time.Time{}, eventIDs: map[string]store.RecordID{},
	}
	d.ctx, d.cancel = context.WithCancel(s.life)
	return d
}

// supersededBy reports whether a version of the rollout's record ends this term.
func (d *drive) supersededBy(row subject.Rollout) bool {
	own := subject.Rollout{Term: d.term, Driver: d.self}
	return (row.Term != d.term || row.Driver.Boot != d.self.Boot) && row.Compare(own) > 0
}

func (d *drive) release() {
	d.cancel()
	d.mu.Lock()
	delete(d.drives, d.jid)
	d.mu.Unlock()
	d.driving.Done()
}

// run drives the rollout from the end of its journal, until it or the term ends.
func (d *drive) run(j journal) {
	defer d.release()
	work := d.runOrchestration
	if row, _ := d.Rollouts.Get(d.jid); row.Batch {
		work = d.runBatch
	}
	j.steps = d.takeEventIDs(j.steps)
	err := d.settle()
	if err == nil {
		err = work(j)
	}
	if err != nil && d.ctx.Err() == nil && !errors.Is(err, errTermOver) {
		d.warnings.Warn(d.log, "drive "+d.jid, "a rollout has met a fault, and is taken up again", "jid", d.jid,
			"error", err)
		sleep.For(d.ctx, dropTime)
	}
}

// append adds a step to the journal. When it returns nil, no master can take over without knowing of the step.
func (d *drive) append(step subject.Step) error {
	d.writing.Lock()
	defer d.writing.Unlock()
	entry, err := d.seal(d.row, d.length, step)
	if err != nil {
		return err
	}
	if err := d.store(d.Journals.Record(entryName(d.jid, d.length), entry)); err != nil {
		return err
	}
	d.length++
	return d.confirm()
}

// store tries until the record is on disk or the term is over.
func (d *drive) store(record store.Record) error {
	for d.ctx.Err() == nil {
		err := d.State.Append(d.ctx, record)
		if err == nil {
			return nil
		}
		if sleep.For(d.ctx, time.Second) {
			d.warnings.Warn(d.log, "store", "a rollout waits, since the store takes no writes", "jid", d.jid,
				"error", err)
		}
	}
	return errTermOver
}

// revise stores a change to the rollout's record. The caller holds d.writing.
func (d *drive) revise() error {
	d.row.Revision++
	return d.store(d.Rollouts.Record(d.jid, d.row))
}

// settle is confirm for a caller that has written nothing.
func (d *drive) settle() error {
	d.writing.Lock()
	defer d.writing.Unlock()
	return d.confirm()
}

// confirm waits until every voter has the record and the journal. The caller holds d.writing.
func (d *drive) confirm() error {
	defer d.stuck.Store(false)
	for began := time.Now(); d.ctx.Err() == nil; {
		if d.syncVoters() {
			d.agreed = d.row.Voters
			d.forced.Store(false)
			return nil
		}
		if remaining, ok := d.withoutLost(); ok {
			d.row.Voters = remaining
			if err := d.revise(); err != nil {
				return err
			}
			continue
		}
		d.stuck.Store(time.Since(began) > dropTime+time.Second)
		sleep.For(d.ctx, retryInterval)
	}
	return errTermOver
}

// syncVoters reports whether all voters have all that this master has written.
func (d *drive) syncVoters() (all bool) {
	answers := make([]subject.RolloutSync, len(d.row.Voters))
	var asking sync.WaitGroup
	for i, voter := range d.row.Voters {
		if latest, reach, _ := d.contacts.of(voter); voter.ID != d.self.ID && reach == present {
			asking.Go(func() { answers[i], _ = d.contacts.sync(d.ctx, latest.Boot, d.row, d.length) }) // or none
		}
	}
	asking.Wait()
	all = true
	for i, voter := range d.row.Voters {
		switch answer := answers[i]; {
		case voter.ID == d.self.ID:
		case d.supersededBy(answer.Rollout):
			d.cancel()
			return false
		case answer.Rollout.Same(d.row) && answer.Length >= d.length:
			delete(d.lagging, voter.ID)
		default:
			all = false
			if answer.From.ID != "" && d.lagging[voter.ID].IsZero() {
				d.lagging[voter.ID] = time.Now()
			}
		}
	}
	return all
}

// withoutLost returns the voters that remain, if some are lost and the rollout may go on without them.
// It may if those that are silent could not take it over among themselves.
func (d *drive) withoutLost() (remaining []subject.Voter, ok bool) {
	for _, voter := range d.row.Voters {
		_, reach, silence := d.contacts.of(voter)
		since, lags := d.lagging[voter.ID]
		lost := reach == dead || silence > dropTime || lags && time.Since(since) > dropTime
		if !lost {
			remaining = append(remaining, voter)
		}
	}
	for _, voters := range [][]subject.Voter{d.row.Voters, d.agreed} {
		if here, unheard := d.contacts.count(voters); here < unheard && !d.forced.Load() {
			return nil, false
		}
	}
	return remaining, len(remaining) < len(d.row.Voters)
}

// reviewVoters keeps the voters up to date between steps.
func (d *drive) reviewVoters() {
	if !d.reviewing.CompareAndSwap(false, true) {
		return
	}
	go func() {
		defer d.reviewing.Store(false)
		d.writing.Lock()
		defer d.writing.Unlock()
		if d.length == 0 || d.row.Ended {
			return
		}
		joining := d.joining()
		here, _ := d.contacts.count(d.row.Voters)
		if joining != nil || d.Rollouts.Age(d.jid) > renewInterval {
			d.row.Voters = slices.Concat(d.row.Voters, joining)
			_ = d.revise() // it fails only at the end of the term, as does confirm
		} else if here == len(d.row.Voters) {
			return
		}
		_ = d.confirm()
	}()
}

// joining returns the masters that are no voters, and have the whole journal.
func (d *drive) joining() (masters []subject.Voter) {
	for _, master := range d.contacts.others() {
		if slices.ContainsFunc(d.row.Voters, func(voter subject.Voter) bool { return voter.ID == master.ID }) {
			continue
		}
		if since, lags := d.lagging[master.ID]; lags && time.Since(since) < 2*dropTime {
			continue
		}
		answer, _ := d.contacts.sync(d.ctx, master.Boot, d.row, d.length) // no answer has nothing
		if d.supersededBy(answer.Rollout) {
			d.cancel()
			return nil
		}
		d.lagging[master.ID] = time.Now()
		if answer.Rollout.Same(d.row) && answer.Length >= d.length {
			delete(d.lagging, master.ID)
			masters = append(masters, master)
		}
	}
	return masters
}

// finish marks the rollout as ended. Its last event must be stored.
func (d *drive) finish(j journal, result subject.RunnerResult) error {
	d.Events.Returns.AwaitCopy(d.ctx)
	d.writing.Lock()
	defer d.writing.Unlock()
	d.row.Ended = true
	final := d.statusOf(d.row, j)
	final.Args, final.Steps = nil, nil
	d.row.Final = &final
	d.row.Length = d.length
	d.row.Result = result
	d.row.Result.Value = nil
	return d.revise()
}
