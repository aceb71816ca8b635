package rollouts

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/klauspost/compress/s2"

	"github.com/natron-salt/natron/internal/busapi/cluster"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

const (
	// maxEntry bounds an entry as it is stored.
	maxEntry = store.MaxRecord / 2
	// journalLife is how long a journal stays after its rollout has ended, for those who follow it.
	journalLife = 10 * time.Minute
)

// request is the first entry of a journal: a batch with its job, or the call of an orchestration.
type request struct {
	Batch *subject.Batch `msgpack:"batch,omitempty"`
	// Groups has the minions of a batch in their order, in groups of which each ends before the next begins.
	Groups [][]subject.MinionID `msgpack:"groups,omitempty"`
	Job    subject.Job          `msgpack:"job"`
	Call   subject.RunnerCall   `msgpack:"call"`
}

// journal is what a rollout has done so far.
type journal struct {
	request
	steps []subject.Step
	// damage says why it cannot be read to its end.
	damage error
}

func entryName(jid subject.JID, n int) string { return jid + "/" + strconv.Itoa(n) }

// seal returns the nth entry of a rollout. Any of them may hold a secret.
func (s *Service) seal(row subject.Rollout, n int, content any) (subject.JournalEntry, error) {
	plain, err := rpc.Encode(content)
	packed := s2.Encode(nil, plain)
	if len(packed) > maxEntry {
		err = rpc.Errorf(rpc.OverShare, "it is %d bytes when compressed, and a step of a rollout may have %d",
			len(packed), maxEntry)
	}
	sealed := s.Secrets()[0].Seal(sealOwner(row.JID, n), packed)
	return subject.JournalEntry{Term: row.Term, Boot: row.Driver.Boot, Sealed: sealed}, err
}

// sealOwner ties an entry to its place. No minion has such an id, so it cannot pass for a pillar.
func sealOwner(jid subject.JID, n int) string { return "rollout/" + entryName(jid, n) }

var errSealed = errors.New("it was sealed under a bus key that has since been retired")

func (s *Service) open(jid subject.JID, n int, into any) error {
	entry, ok := s.Journals.Get(entryName(jid, n))
	if !ok {
		return fmt.Errorf("the journal of the rollout %s has left the store", jid)
	}
	for _, secret := range s.Secrets() {
		packed, err := secret.Open(sealOwner(jid, n), entry.Sealed)
		if err != nil {
			continue
		}
		plain, err := s2.Decode(nil, packed)
		if err != nil {
			return err
		}
		return rpc.Decode(plain, into)
	}
	return fmt.Errorf("the journal of the rollout %s cannot be read: %w", jid, errSealed)
}

// lengthOf counts the entries of a journal.
func (s *Service) lengthOf(jid subject.JID) int { return s.lengthAfter(jid, 0) }

// lengthAfter is lengthOf for a caller who knows of n entries.
// What a driver wrote after it had lost the rollout was never acted on, and is no part of the journal.
func (s *Service) lengthAfter(jid subject.JID, n int) int {
	last, _ := s.Journals.Get(entryName(jid, n-1))
	for ; ; n++ {
		entry, ok := s.Journals.Get(entryName(jid, n))
		if !ok || entry.Compare(last) < 0 {
			return n
		}
		last = entry
	}
}

// read returns a journal up to a length.
func (s *Service) read(jid subject.JID, length int) (j journal) {
	if j.damage = s.open(jid, 0, &j.request); j.damage == nil {
		j.steps, j.damage = s.steps(jid, 1, length)
	}
	return j
}

// steps returns the entries from one number up to another.
func (s *Service) steps(jid subject.JID, from, to int) (steps []subject.Step, _ error) {
	for n := from; n < to; n++ {
		var step subject.Step
		if err := s.open(jid, n, &step); err != nil {
			return steps, err
		}
		step.Age = s.Journals.Age(entryName(jid, n))
		steps = append(steps, step)
	}
	return steps, nil
}

// markExpired marks the steps whose jobs the store may have dropped. It is then unknown whom those were sent to.
func (s *Service) markExpired(ctx context.Context, steps []subject.Step) error {
	log := s.Events.Log
	if log.Start() <= 1 {
		return nil
	}
	oldest, found, err := log.At(ctx, log.Start())
	for i, step := range steps {
		steps[i].Expired = !found || step.Age > log.AgeOf(oldest).Total()
	}
	return err
}

// sweep forgets what is left of the rollouts that have ended. Each master does so by itself.
func (s *Service) sweep(ctx context.Context) {
	over := func(name string, age time.Duration) bool {
		row, known := s.Rollouts.Get(jidOf(name))
		if known {
			return row.Ended && s.Rollouts.Age(row.JID) > journalLife
		}
		return age > journalLife
	}
	var errs []error
	for name := range s.Journals.All() {
		if over(name, s.Journals.Age(name)) {
			errs = append(errs, s.Journals.Forget(ctx, name))
		}
	}
	for name := range s.Controls.All() {
		if over(name, s.Controls.Age(name)) {
			errs = append(errs, s.Controls.Forget(ctx, name))
		}
	}
	// The record stays until a copy that a master brings back from before the end would be stale.
	for jid, row := range s.Rollouts.All() {
		if row.Ended && s.Rollouts.Age(jid) > cluster.Horizon(s.cfg.KeepJobsSeconds) {
			errs = append(errs, s.Rollouts.Forget(ctx, jid))
		}
	}
	if err := errors.Join(errs...); err != nil {
		s.log.Debug("cannot forget rollouts that have ended", "error", err)
	}
	s.wakeAll() // which frees the channels of those that nobody waits for
}
