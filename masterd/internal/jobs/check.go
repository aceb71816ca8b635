package jobs

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/natron-salt/natron/internal/busapi/cluster"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
)

const stillRunning = "the job was delivered and is still running"

func findJob(request subject.CheckRequest) subject.Question {
	return subject.Question{
		Minions: request.Minions, Function: "saltutil.find_job", Args: wire.Marshal([]any{request.JID}),
		Timeout: request.Timeout,
	}
}

// checkAnywhere answers Check, or has the master answer that decides on the job.
func (s *Service) checkAnywhere(ctx context.Context, request subject.CheckRequest) (all []subject.JobState, err error) {
	j, err := s.job(ctx, request.JID)
	if err != nil {
		return nil, err
	}
	d, err := s.dispatchOf(ctx, j)
	if err != nil {
		return nil, err
	}
	all = s.unstarted(j, d, &request)
	if states, passed := s.passCheck(ctx, d, request); passed {
		return append(all, states...), nil
	}
	s.mu.Lock()
	record := j.record
	s.mu.Unlock()
	var mu sync.Mutex
	s.eachGroup(record, request.Minions, func(g group) {
		part := request
		part.Minions = g.there()
		check := s.checkSite
		if g.branch == "" {
			check = s.check
		}
		states, failed := check(ctx, d, g, part)
		mu.Lock()
		defer mu.Unlock()
		err = cmp.Or(err, failed)
		for _, state := range states {
			state.Minion = g.names[state.Minion]
			all = append(all, state)
		}
	})
	return all, err
}

func (s *Service) passCheck(
	ctx context.Context, d *dispatch, request subject.CheckRequest,
) (_ []subject.JobState, passed bool) {
	if d == nil || d.batch || request.Passed { // any master may be the one that drives a batch
		return nil, false
	}
	decider := d.offer.Origin
	if !s.Members.Alive(decider) {
		decider = s.Members.Heir()
	}
	if decider == "" || decider == s.Members.Boot {
		return nil, false
	}
	request.Passed = true
	ctx, cancel := context.WithTimeout(ctx, request.Timeout+2*linkTimeout)
	defer cancel()
	states, err := subject.Check.CallNode(ctx, s.conn, decider, request)
	return states, err == nil // otherwise this master tells what the log says
}

// stages returns how far a job has got by its ledger, for some minions or sites.
// Unless the caller only peeks, it first closes the job to those it has not reached: what the caller is told must stay true.
func (s *Service) stages(
	ctx context.Context, d *dispatch, entries []subject.MinionID, peek bool,
) (stages []subject.Stage, err error) {
	stages = slices.Repeat([]subject.Stage{subject.StageUnknown}, len(entries))
	if d == nil {
		return stages, nil
	}
	mayBar, held := s.mayBar(), s.held() != ""
	var records []store.Record
	s.mu.Lock()
	held = held && !s.Members.Alive(d.offer.Origin)
	open := time.Now().Before(d.deadline)
	if d.batch && !peek || !d.batch && mayBar(d) && (!open || !peek && !d.queued) {
		records = d.Bar(slices.DeleteFunc(slices.Clone(entries), d.mayBeAtSite))
	}
	s.mu.Unlock()
	if err := s.note(ctx, d, records); err != nil {
		return nil, err
	}
	united := d.Heritable() &&
		(d.alone == s.Members.Meetings()+1 || s.Members.Complete() && s.Events.Log.InsistOnCopy(ctx))
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, entry := range entries {
		switch {
		case d.NeverSent(entry, united):
			stages[i] = subject.StageNeverSent
		case open && !held && d.Owes(entry) && (d.queued || !d.mayBeAtSite(entry)):
			stages[i] = subject.StageQueued
		}
	}
	return stages, nil
}

// mayBeAtSite reports whether an entry is a site that may have the job without the log saying so.
// An order is not recorded as a delivery before it is sent, since the site's own log keeps it from running twice.
func (d *dispatch) mayBeAtSite(entry subject.MinionID) bool {
	site, isSite := subject.SyndicOf(entry)
	e := d.siteDeliveries[site]
	return isSite && (e == nil || e.sent || e.inherited || d.batch)
}

// check tells the truth about minions of this site that have not returned.
func (s *Service) check(
	ctx context.Context, d *dispatch, _ group, request subject.CheckRequest,
) ([]subject.JobState, error) {
	stages, err := s.stages(ctx, d, request.Minions, request.Peek)
	if err != nil {
		return nil, err
	}
	places, err := subject.ReadReachability.Call(ctx, s.conn, request.Minions)
	if err != nil {
		return nil, err
	}
	find := findJob(request)
	find.Minions = nil
	for i, id := range request.Minions {
		if stages[i] == subject.StageUnknown && request.Timeout > 0 && (places[i].Connected || !request.Peek) {
			find.Minions = append(find.Minions, id)
		}
	}
	answers, err := s.ask(ctx, find, nil)
	if err == nil && len(answers) < len(find.Minions) { // time has passed
		places, err = subject.ReadReachability.Call(ctx, s.conn, request.Minions)
	}
	if err != nil {
		return nil, err
	}
	held := s.held()
	states := make([]subject.JobState, len(stages))
	s.mu.Lock()
	defer s.mu.Unlock()
	rejoining := d != nil && s.Members.Rejoining(d.offer.Origin)
	for i, id := range request.Minions {
		state, place := subject.JobState{Minion: id, Stage: stages[i]}, places[i]
		answer, answered := answers[id]
		state.OutOfSight = rejoining && !answered && !state.Undelivered()
		switch {
		case state.Undelivered() && place.Connected:
			state.Reason = d.undelivered(state.Stage, "it was not within reach in the job's time")
		case state.Undelivered():
			state.Reason = d.undelivered(state.Stage, place.Reason)
		case answer.IsMap() && answer.Truth():
			state.Stage, state.Reason = subject.StageRunning, stillRunning
		case d != nil && d.queued && !d.Written(id) && held != "":
			state.Reason = "the job is held back: " + held
		case d != nil && !d.Written(id) && d.Own():
			state.Reason = cmp.Or(place.Reason, "it is not running the job") +
				"; this master has not sent it the job, but one that is out of reach may have"
		case d == nil || !d.Granted(id) && d.offer.Origin != s.Members.Boot:
			state.Reason = cmp.Or(place.Reason, "it is not running the job") +
				"; the master that sent the job is gone, so it is unknown whether it ran"
		case answered:
			state.Reason = "the job was delivered, and is not running, but no return has come: " +
				"the minion may have restarted, or judged that the target does not match it"
		case place.Connected && place.Reason != "":
			state.Reason = place.Reason
		case place.Connected:
			state.Reason = "the job was written to its connection, but it answers nothing, " +
				"so it is unknown whether the job ran: the host may be frozen or cut off"
		default:
			state.Reason = place.Reason + "; the job had been written to it before, so it is unknown whether it ran"
		}
		states[i] = state
	}
	return states, nil
}

// checkSite has a state for each minion, whatever the site says.
func (s *Service) checkSite(
	ctx context.Context, d *dispatch, g group, request subject.CheckRequest,
) (states []subject.JobState, _ error) {
	stages, err := s.stages(ctx, d, []subject.MinionID{subject.Relay(g.branch)}, request.Peek)
	if err != nil {
		return nil, err
	}
	unreachable := s.Sites.Unreachable(g.branch)
	usual := subject.JobState{Stage: stages[0], Reason: "no return has come, and its site says nothing of it"}
	s.mu.Lock()
	overtaken := d != nil && d.ordering[g.branch] > 0 // the question may reach the site before the job
	if usual.Undelivered() {
		usual.Reason = d.undelivered(usual.Stage, cmp.Or(unreachable, "site "+g.branch+" unreachable"))
	} else if refusal := d.refusalOf(g.branch); refusal != "" {
		usual.Stage = subject.StageNeverSent
		usual.Reason = fmt.Sprintf("site %s did not take the job: %s", g.branch, refusal)
	}
	s.mu.Unlock()
	told := map[subject.MinionID]subject.JobState{}
	switch {
	case usual.Undelivered():
	case g.stock && request.Timeout > 0:
		usual.Reason = cmp.Or(unreachable, "it is below a stock syndic, which does not tell why")
		usual.OutOfSight, usual.Away = unreachable != "", s.Sites.Away(g.branch)
		answers, _ := s.askGroup(ctx, g, findJob(request)) // no answer says as much as an error
		for id, answer := range answers {
			if answer.IsMap() && answer.Truth() {
				told[id] = subject.JobState{Stage: subject.StageRunning, Reason: stillRunning}
			}
		}
	case !g.stock:
		ctx, cancel := context.WithTimeout(ctx, request.Timeout+linkTimeout)
		defer cancel()
		request.Passed = false
		answers, err := cluster.AskSite(ctx, s.Sites, g.branch, subject.CheckBelow, request)
		if err != nil {
			usual.Reason = cmp.Or(s.Sites.Unreachable(g.branch), err.Error()) +
				"; the job may have reached it before, and any return will come up with the link"
			usual.OutOfSight, usual.Away = true, s.Sites.Away(g.branch)
		}
		for _, state := range answers {
			state.OutOfSight = state.OutOfSight || overtaken && state.Stage == subject.StageUnknown
			told[state.Minion] = state
		}
	}
	for _, id := range request.Minions {
		state := cmp.Or(told[id], usual)
		state.Minion = id
		states = append(states, state)
	}
	return states, nil
}

// refusalOf returns why a site has refused a job for good, or "". The caller holds s.mu.
func (d *dispatch) refusalOf(site string) string {
	if d == nil || d.batch || d.siteDeliveries[site] == nil || !d.siteDeliveries[site].done {
		return ""
	}
	return d.siteDeliveries[site].refusal
}
