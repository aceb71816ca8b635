package rollouts

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/natron-salt/natron/internal/busapi/jobclient"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/sleep"
)

// Minions that end close together are replaced in one step. The first waits for the others for a twentieth of its
// own time, within these bounds.
const (
	minGather = 20 * time.Millisecond
	maxGather = 500 * time.Millisecond
)

// blindLimit is how long a batch waits while all its places are taken by minions that are out of sight.
const blindLimit = 5 * time.Minute

// batchRun is one term of a batch. Only its own goroutine touches it; the watchers send it endings.
type batchRun struct {
	*drive
	*progress
	journal journal
	job     subject.Job
	watch   *watch

	// next is the step that is being put together, and gathered when it is due.
	next     subject.Step
	gathered time.Time
	since    map[subject.MinionID]time.Time // when each active minion was started
	resting  []time.Time                    // when each place that a minion has left is free
	killed   bool
}

func (d *drive) runBatch(j journal) error {
	if j.damage != nil {
		d.log.Error("a batch cannot go on", "jid", d.jid, "error", j.damage)
		halted := value.NewDict("jid", d.jid, "reason", string(subject.HaltCorrupt))
		if err := d.fireOnce(d.Events.Log, subject.NewEvent(batchTag(d.jid, "halted"), halted)); err != nil {
			return err
		}
		return d.finish(journal{}, subject.RunnerResult{})
	}
	b := &batchRun{drive: d, progress: replay(j), journal: j, job: j.Job, since: map[subject.MinionID]time.Time{}}
	ctx, cancel := context.WithCancel(d.ctx)
	defer cancel()
	b.watch = d.startWatch(ctx, j)
	if err := b.begin(); err != nil {
		return err
	}
	for {
		changed := d.changed(d.jid)
		if err := b.advance(); err != nil {
			return err
		}
		b.watch.crowded.Store(b.crowded())
		if b.over() {
			return b.conclude()
		}
		if err := b.await(changed); err != nil {
			return err
		}
	}
}

// begin announces the batch, and picks up the minions that an earlier term has started.
func (b *batchRun) begin() error {
	if b.total > 0 {
		if err := b.fireOnce(b.Events.Log, b.newEvent()); err != nil {
			return err
		}
	}
	if b.term == 1 {
		return nil
	}
	b.Events.Note(b.recoverEvent())
	if err := b.markExpired(b.ctx, b.journal.steps); err != nil {
		return err
	}
	defer b.watch.again(b.activeMinions())
	var owed []subject.MinionID
	for _, step := range b.journal.steps {
		if step.Age < b.options.Wait {
			free := time.Now().Add(b.options.Wait - step.Age)
			b.resting = append(b.resting, slices.Repeat([]time.Time{free}, len(step.Ended))...)
		}
		active := slices.DeleteFunc(slices.Clone(step.Started), func(id subject.MinionID) bool { return !b.active[id] })
		b.noteStarted(active, time.Now().Add(-step.Age))
		if !step.Expired {
			owed = append(owed, active...)
		}
	}
	if b.halt != nil {
		return b.fireOnce(b.Events.Log, b.haltedEvent())
	}
	if owed == nil || b.stale || b.controlOf(b.jid).StoppedBy != "" {
		return nil
	}
	// The jobs service leaves out those that have been sent it. If it refuses, so it will the next step.
	_, err := b.send(owed, true)
	return err
}

func (b *batchRun) noteStarted(ids []subject.MinionID, at time.Time) {
	for _, id := range ids {
		b.since[id] = at
	}
	b.watch.add(ids, at)
}

// advance records what has happened, and starts the minions for which there is room.
func (b *batchRun) advance() error {
	control := b.controlOf(b.jid)
	if control.Kill && !b.killed {
		b.kill()
	}
	blind := b.reviewSight()
	if b.halt == nil && len(b.ended) < b.total {
		b.halt = cmp.Or(b.haltFor(control), blind)
		b.next.Halt = b.halt
	}
	if time.Now().Before(b.gathered) && len(b.active) > 0 && b.next.Halt == nil {
		return nil
	}
	b.resting = slices.DeleteFunc(b.resting, func(free time.Time) bool { return !time.Now().Before(free) })
	if n := b.room(len(b.resting)); n > 0 && len(control.Holds) == 0 {
		why, err := b.withdrawn(b.ctx, b.jid)
		if err != nil {
			return err
		}
		if why == "" {
			b.next.Started = b.start(n)
		} else {
			b.halt = &subject.Halt{Reason: subject.HaltRefused, Text: why}
			b.next.Halt = b.halt
		}
	}
	started := b.next.Started
	if err := b.commit(); err != nil || started == nil {
		return err
	}
	b.noteStarted(started, time.Now())
	refusal, err := b.send(started, false)
	if refusal == "" {
		b.watch.again(started)
		return err
	}
	b.watch.drop(started)
	b.next = subject.Step{Withdrawn: started, Halt: &subject.Halt{Reason: subject.HaltRefused, Text: refusal}}
	b.apply(b.next)
	return b.commit()
}

// haltFor returns why no further minion is to start, or nil.
func (b *batchRun) haltFor(control subject.Control) *subject.Halt {
	switch {
	case control.StoppedBy != "":
		return &subject.Halt{Reason: subject.HaltStop, Text: control.StoppedBy + " has stopped the batch"}
	case b.stale:
		text := fmt.Sprintf("no master has driven the batch for %v", staleAge)
		return &subject.Halt{Reason: subject.HaltStale, Text: text}
	}
	if halt := absences(b.journal.Batch); halt != nil {
		return halt
	}
	return b.tooManyFailures()
}

// reviewSight says that the batch waits for minions that are out of sight. After blindLimit it returns a halt.
func (b *batchRun) reviewSight() *subject.Halt {
	lasted, why := b.watch.blindness()
	if why == "" || !b.crowded() {
		b.blocked.Store(nil)
		return nil
	}
	b.blocked.Store(new(fmt.Sprintf("the batch %s waits, since all its places are taken by minions that are out of "+
		"reach and may be at work; `salt-run jobs.cancel %[1]s` ends it", b.jid)))
	if lasted < blindLimit {
		return nil
	}
	text := fmt.Sprintf("for %v all minions at work have been out of reach, such as %s", blindLimit, why)
	return &subject.Halt{Reason: subject.HaltUnreachable, Text: text}
}

// commit adds the next step to the journal, if it holds anything.
func (b *batchRun) commit() error {
	step := b.next
	b.next, b.gathered = subject.Step{}, time.Time{}
	if step.Ended == nil && step.Started == nil && step.Halt == nil {
		return nil
	}
	if err := b.append(step); err != nil {
		return err
	}
	b.journal.steps = append(b.journal.steps, step)
	b.Events.Note(b.progressEvent())
	if step.Halt != nil {
		return b.fireOnce(b.Events.Log, b.haltedEvent())
	}
	return nil
}

// send gives the job to some minions, or returns why that is refused. again says that some may have it.
func (b *batchRun) send(ids []subject.MinionID, again bool) (refusal string, _ error) {
	request := b.requestOf(b.job)
	request.Caller, request.JID, request.Target = b.job.Caller, b.jid, subject.ListTarget(ids)
	request.Wave, request.Resend = true, again
	request.Timeout = max(b.job.Timeout, b.contacts.rejoining())
	if isFirst := len(b.journal.steps) == 1; isFirst && !again {
		for _, down := range b.journal.Batch.Down {
			request.Barred = append(request.Barred, down.Minion)
		}
	}
	for {
		_, err := subject.Publish.Call(b.ctx, b.conn, request)
		switch code := rpc.CodeOf(err); {
		case err == nil:
			return "", nil
		case code == rpc.Forbidden:
			return err.Error(), nil
		case code == rpc.Failed: // those that it has not reached are found out by the watch
			b.warnings.Warn(b.log, "wave", "a batch's job was not sent to some minions", "jid", b.jid, "error", err)
			return "", nil
		case !sleep.For(b.ctx, time.Second):
			return "", errTermOver
		}
	}
}

func (b *batchRun) kill() {
	err := jobclient.Kill(b.ctx, b.conn, b.job.Caller.Delegate(), b.jid, b.activeMinions())
	if err != nil {
		b.warnings.Warn(b.log, "kill", "cannot kill a batch's job on its minions", "jid", b.jid, "error", err)
	}
	b.killed = err == nil
}

// await waits until there may be something to do.
func (b *batchRun) await(changed <-chan struct{}) error {
	var due <-chan time.Time
	if !b.gathered.IsZero() {
		due = time.After(time.Until(b.gathered))
	} else if len(b.resting) > 0 {
		due = time.After(time.Until(b.resting[0]))
	}
	select {
	case endings := <-b.watch.endings:
		b.take(endings)
	case <-due:
	case <-time.After(time.Second): // minions may have gone out of sight
	case <-changed:
	case <-b.ctx.Done():
		return errTermOver
	}
	return nil
}

func (b *batchRun) take(endings []subject.Ending) {
	for _, ending := range endings {
		if !b.active[ending.Minion] {
			continue
		}
		if b.gathered.IsZero() {
			took := time.Since(b.since[ending.Minion])
			b.gathered = time.Now().Add(min(max(took/20, minGather), maxGather))
		}
		delete(b.since, ending.Minion)
		b.end(ending)
		b.next.Ended = append(b.next.Ended, ending)
		if b.options.Wait > 0 {
			b.resting = append(b.resting, time.Now().Add(b.options.Wait))
		}
	}
}

// conclude fires the last events, and ends the rollout.
func (b *batchRun) conclude() error {
	var events []subject.Event
	if b.halt == nil && b.total > 0 {
		events = append(events, b.completeEvent())
	}
	if b.cfg.JobDoneEvents {
		events = append(events, b.doneEvent())
	}
	if err := b.fireOnce(b.Events.Log, events...); err != nil {
		return err
	}
	return b.finish(b.journal, subject.RunnerResult{})
}
