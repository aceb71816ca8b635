package rollouts

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/busapi/jobclient"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
)

func (s *Service) prepareBatch(ctx context.Context, asked subject.BatchRequest) (batch subject.Batch, _ error) {
	job := asked.Job
	if _, started := s.Rollouts.Get(job.JID); started {
		var r request
		if err := s.open(job.JID, 0, &r); err != nil || r.Batch == nil {
			return batch, cmp.Or(err, jobclient.ErrJIDTaken)
		}
		r.Batch.Cursor = 0
		return *r.Batch, nil
	}
	if err := asked.Options.Check(); err != nil {
		return batch, err
	}
	job.Timeout = cmp.Or(job.Timeout, s.cfg.Timeout)
	job.Hold = true
	published, err := subject.Publish.Call(ctx, s.conn, job)
	if err != nil {
		return batch, err
	}
	found := published.Resolution
	batch = subject.Batch{
		Caller: job.Caller, JID: published.JID, Options: asked.Options, Resolution: found, Cursor: published.Cursor,
		KnownRetries: job.KnownRetries,
	}
	batch.Options.Gather = cmp.Or(batch.Options.Gather, s.cfg.GatherJobTimeout)
	batch.Resolution.Matched, batch.Resolution.Away = nil, nil
	switch {
	case batch.JID == "":
	case published.Linger > 0: // minions may answer of which the master does not know
		job.Target = found.Target
		timeouts := jobclient.Timeouts{Timeout: job.Timeout, Gather: batch.Options.Gather}
		publish := func(ctx context.Context, ping subject.JobRequest) (subject.Published, error) {
			ping.Caller = ping.Caller.Delegate()
			return subject.Publish.Call(ctx, s.conn, ping)
		}
		batch.Up, batch.Down, err = jobclient.RollCall(ctx, s.conn, publish, job, timeouts)
	default:
		batch.Up, batch.Down, err = s.callQuietly(ctx, found, job.Timeout, batch.Options.Gather)
	}
	return batch, err
}

// callQuietly is a roll call that stores nothing. A minion that is connected and silent gets a second time to answer.
func (s *Service) callQuietly(
	ctx context.Context, found subject.Resolution, timeouts ...time.Duration,
) (up []subject.MinionID, down []subject.Silence, _ error) {
	asked := map[subject.MinionID]bool{}
	for _, id := range found.Matched {
		asked[id] = true
	}
	for _, away := range found.Away {
		delete(asked, away.Minion)
	}
	down = found.Away
	unheard := slices.Sorted(maps.Keys(asked))
	for round, timeout := range timeouts {
		answers, err := s.ping(ctx, unheard, timeout)
		if err != nil {
			return nil, nil, err
		}
		up = slices.AppendSeq(up, maps.Keys(answers))
		silent := slices.DeleteFunc(unheard, func(id subject.MinionID) bool { return answers[id] != nil })
		if len(silent) == 0 {
			break
		}
		places, err := subject.ReadReachability.Call(ctx, s.conn, silent)
		if err != nil {
			return nil, nil, err
		}
		unheard = nil
		for i, id := range silent {
			_, site := s.Sites.Find(id)
			if site != s.Sites.Own() {
				places[i] = subject.Reachability{Reason: s.Sites.Unreachable(site)}
				places[i].Connected = places[i].Reason == ""
			}
			if places[i].Connected && round < len(timeouts)-1 {
				unheard = append(unheard, id)
			} else {
				down = append(down, subject.Silence{Minion: id, Reason: cmp.Or(places[i].Reason, "it answers no ping")})
			}
		}
	}
	for _, id := range found.Missing {
		down = append(down, subject.Silence{Minion: id, Reason: "it has no accepted key"})
	}
	slices.Sort(up)
	return up, down, nil
}

// ping returns the answers of those minions that give one.
func (s *Service) ping(
	ctx context.Context, ids []subject.MinionID, timeout time.Duration,
) (map[subject.MinionID]wire.Raw, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout+rpc.DefaultTimeout)
	defer cancel()
	return subject.Ask.Call(ctx, s.conn, subject.Question{Minions: ids, Function: "test.ping", Timeout: timeout})
}

func (s *Service) startBatch(ctx context.Context, batch subject.Batch) (none rpc.None, _ error) {
	if _, started := s.Rollouts.Get(batch.JID); started {
		return none, nil
	}
	if err := batch.Options.Check(); err != nil {
		return none, err
	}
	job, err := subject.GetJob.Call(ctx, s.conn, batch.JID)
	if err != nil {
		return none, err
	}
	if job == nil || !job.Batch || !batch.Caller.Trusted() && !job.Caller.Is(batch.Caller) {
		return none, fmt.Errorf("no batch of yours has been prepared under the id %.150q", batch.JID)
	}
	if job.Retries != "" {
		claim := subject.RetryClaim{JID: job.JID, First: job.Retries, Known: batch.KnownRetries}
		if _, err := s.claimRetry(ctx, claim); err != nil {
			return none, err
		}
	}
	batch.Up = slices.Compact(slices.Sorted(slices.Values(batch.Up)))
	job.Minions, job.Homes = nil, nil
	opening := request{Batch: &batch, Groups: s.group(batch), Job: *job}
	return none, s.create(ctx, subject.Rollout{JID: batch.JID, Batch: true, Caller: job.Caller}, opening)
}

// group returns a batch's minions in groups. By site, the master's own come first, and then the others by name.
func (s *Service) group(batch subject.Batch) (groups [][]subject.MinionID) {
	if batch.Options.By != subject.BySite {
		return [][]subject.MinionID{batch.Up}
	}
	bySite := map[string][]subject.MinionID{}
	for _, name := range batch.Up {
		_, site := s.Sites.Find(name)
		if site == s.Sites.Own() {
			site = ""
		}
		bySite[site] = append(bySite[site], name)
	}
	for _, site := range slices.Sorted(maps.Keys(bySite)) {
		groups = append(groups, bySite[site])
	}
	return groups
}

// absences returns the halt of a batch that needs all its minions and lacks some, or nil.
func absences(batch *subject.Batch) *subject.Halt {
	const shown = 10
	var names []string
	for _, down := range batch.Down[:min(len(batch.Down), shown)] {
		names = append(names, down.Minion)
	}
	if more := len(batch.Down) - shown; more > 0 {
		names = append(names, fmt.Sprint(more, " more"))
	}
	if !batch.Options.RequireAll || names == nil {
		return nil
	}
	text := "all minions are required, and there is no answer from " + strings.Join(names, ", ")
	return &subject.Halt{Reason: subject.HaltRequireAll, Text: text}
}
