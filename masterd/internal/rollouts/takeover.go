package rollouts

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/busapi/cluster"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/sleep"
)

// staleAge is how long a rollout may be without a driver. It is then ended, since nobody expects it to go on.
const staleAge = 24 * time.Hour

// meetingTime is how long a master that has just started waits to meet the others.
const meetingTime = 10 * time.Second

// review sees to it that each rollout has a driver, and reports whether there are any.
func (s *Service) review(ctx context.Context) bool {
	if len(s.unfinished()) == 0 {
		return false
	}
	s.contacts.refresh(ctx)
	for _, row := range s.unfinished() {
		switch d := s.driveFor(row.JID); {
		case d != nil:
			d.reviewVoters()
		case s.driven(row):
		case s.inherits(row):
			s.takeOver(row, false)
		case s.isStale(row) && time.Since(s.Members.Started) > cluster.RejoinTime:
			s.takeOver(row, true)
		}
		s.tellOfWait(row)
	}
	return true
}

func (s *Service) isStale(row subject.Rollout) bool { return s.Rollouts.Age(row.JID) > staleAge }

// driven reports whether another master in reach drives a rollout.
func (s *Service) driven(row subject.Rollout) bool {
	latest, reach, _ := s.contacts.of(row.Driver)
	return reach == present && latest.Boot == row.Driver.Boot && latest.ID != s.self.ID
}

// inherits reports whether this master is to take over a rollout that has no driver in reach.
// The voters in reach must outnumber the silent ones, and then the one with the lowest id does.
func (s *Service) inherits(row subject.Rollout) bool {
	if _, reach, _ := s.contacts.of(row.Driver); reach == dead && s.Members.Alive(row.Driver.Boot) {
		return false // it is stopping, and has yet to hand over its jobs
	}
	if !s.Members.Informed() && (time.Since(s.Members.Started) < meetingTime || !s.Members.CaughtUp()) {
		return false // a master that has come back with an old disk must first hear of what has happened since
	}
	var ids []string
	for _, voter := range row.Voters {
		if _, reach, _ := s.contacts.of(voter); reach == present {
			ids = append(ids, voter.ID)
		}
	}
	_, unheard := s.contacts.count(row.Voters)
	return len(ids) > unheard && slices.Min(ids) == s.self.ID
}

// waiting says why a rollout does not go on, as this master sees it, or returns "".
func (s *Service) waiting(row subject.Rollout) string {
	if d := s.driveFor(row.JID); d != nil && !row.Ended {
		if why := d.blocked.Load(); why != nil {
			return *why
		}
	}
	return s.waitingForMasters(row)
}

func (s *Service) driveFor(jid subject.JID) *drive {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.drives[jid]
}

// waitingForMasters is waiting for the cases that an operator's takeover ends.
func (s *Service) waitingForMasters(row subject.Rollout) string {
	d := s.driveFor(row.JID)
	if row.Ended || d != nil && !d.stuck.Load() || d == nil && s.driven(row) {
		return ""
	}
	here, unheard := s.contacts.count(row.Voters)
	var away []string
	for _, voter := range row.Voters {
		if _, reach, silence := s.contacts.of(voter); (reach == silent || here == 0) && silence > proofTime {
			away = append(away, voter.Name)
		}
	}
	if away == nil || here > unheard {
		return ""
	}
	cause := "it may be going on at"
	if here == 0 {
		cause = "its last steps may be known only to"
	}
	return fmt.Sprintf("the rollout %s waits on %s, since %s %s, which is out of reach or has lost its store; "+
		"if that is for good, run `salt-run jobs.takeover %[1]s`", row.JID, s.self.Name, cause, strings.Join(away, " or "))
}

// maxWarnings bounds the rollouts that natron status names.
const maxWarnings = 20

func (s *Service) waitingRollouts(context.Context, rpc.None) (warnings []string, _ error) {
	for _, row := range s.unfinished() {
		if why := s.waiting(row); why != "" && len(warnings) < maxWarnings {
			warnings = append(warnings, why)
		}
	}
	return warnings, nil
}

// tellOfWait says once that a rollout waits.
func (s *Service) tellOfWait(row subject.Rollout) {
	why := s.waiting(row)
	s.mu.Lock()
	told := s.told[row.JID]
	if why == "" {
		delete(s.told, row.JID)
	} else {
		s.told[row.JID] = true
	}
	s.mu.Unlock()
	if why == "" || told {
		return
	}
	s.log.Warn(why)
	s.Events.Note(subject.NewEvent("natron/rollout/"+row.JID+"/waiting",
		value.NewDict("jid", row.JID, "master", s.self.Name, "reason", why)))
	s.wake(row.JID)
}

// takeOver begins a new term. Forced, it does so without the voters that are out of reach.
func (s *Service) takeOver(row subject.Rollout, forced bool) {
	claim := row
	claim.Term++
	claim.Revision = 0
	claim.Driver = s.self
	claim.Voters = []subject.Voter{s.self}
	for _, voter := range row.Voters {
		if latest, reach, _ := s.contacts.of(voter); reach == present && voter.ID != s.self.ID {
			claim.Voters = append(claim.Voters, latest)
		}
	}
	d, _ := s.reserve(claim) // if it cannot, there is nothing to take
	if d == nil {
		return
	}
	d.stale = s.isStale(row)
	if !forced {
		d.agreed = row.Voters
	}
	go func() {
		j, err := d.claim(row)
		if err != nil {
			sleep.For(d.ctx, retryInterval)
			d.release()
			return
		}
		s.log.Info("took over a rollout", "jid", row.JID, "from", row.Driver.Name)
		if row.Driver.Boot != s.self.Boot {
			s.contacts.noteLoss()
		}
		s.Events.Note(subject.NewEvent("natron/rollout/"+row.JID+"/takeover",
			value.NewDict("jid", row.JID, "master", s.self.Name, "from", row.Driver.Name)))
		d.run(j)
	}()
}

// claim stores the record of a new term in place of earlier, and returns the journal.
func (d *drive) claim(earlier subject.Rollout) (journal, error) {
	d.writing.Lock()
	defer d.writing.Unlock()
	if !d.knowsAll(earlier) {
		return journal{}, errTermOver
	}
	if err := d.revise(); err != nil {
		return journal{}, err
	}
	// From now on the voters confirm nothing to the earlier driver. What they have confirmed to it must be here.
	for {
		if err := d.confirm(); err != nil {
			return journal{}, err
		}
		if d.knowsAll(d.row) {
			break
		}
		if !sleep.For(d.ctx, retryInterval) {
			return journal{}, errTermOver
		}
	}
	d.length = d.lengthOf(d.jid)
	return d.read(d.jid, d.length), nil
}

// knowsAll reports whether no master in reach has a later record than row, or more of the journal than this one.
func (d *drive) knowsAll(row subject.Rollout) bool {
	for _, master := range d.contacts.others() {
		answer, err := d.contacts.sync(d.ctx, master.Boot, subject.Rollout{JID: d.jid}, 0)
		if err != nil || answer.Rollout.Compare(row) > 0 || answer.Length > d.lengthOf(d.jid) {
			return false
		}
	}
	stored, _ := d.Rollouts.Get(d.jid)
	return stored.Same(row)
}

func (s *Service) answerSync(ctx context.Context, word subject.RolloutSync) (subject.RolloutSync, error) {
	s.contacts.hear(word)
	answer, jid := s.contacts.word(), word.Rollout.JID
	if jid == "" {
		return answer, nil
	}
	s.await(ctx, jid, syncTimeout, func() bool {
		answer.Rollout, _ = s.Rollouts.Get(jid)
		answer.Length = s.lengthFrom(jid, word)
		return word.Rollout.Term == 0 || answer.Rollout.Compare(word.Rollout) >= 0 && answer.Length >= word.Length
	})
	return answer, nil
}

// lengthFrom is lengthOf for a driver's word, which spares reading the whole journal at each step:
// records are copied in order, so whoever has a driver's latest entry has the earlier ones.
func (s *Service) lengthFrom(jid subject.JID, word subject.RolloutSync) int {
	if word.Length == 0 {
		return s.lengthOf(jid)
	}
	last, ok := s.Journals.Get(entryName(jid, word.Length-1))
	if ok && last.Term == word.Rollout.Term && last.Boot == word.From.Boot {
		return word.Length
	}
	if !ok {
		return 0
	}
	return s.lengthOf(jid)
}
