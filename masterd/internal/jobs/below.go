package jobs

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/natron-salt/natron/internal/busapi/cluster"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
)

// linkTimeout is what a site gets to answer in, besides the time for which it asks its minions.
const linkTimeout = 3 * time.Second

// group is the minions of a request that are reached through one direct site, or are this master's own.
type group struct {
	branch string
	stock  bool
	names  map[subject.MinionID]subject.MinionID // from the name there to the one that was asked for
}

func (g group) there() []subject.MinionID { return slices.Sorted(maps.Keys(g.names)) }

// eachGroup splits minions by the way to them, and runs f for the groups side by side.
func (s *Service) eachGroup(names []subject.MinionID, f func(group)) {
	groups := map[string]group{}
	for _, name := range names {
		id, site := s.Sites.Find(name)
		head, below := s.Sites.Get(site)
		g, known := groups[head.Branch]
		if !known {
			g = group{head.Branch, head.Stock && head.Parent == "", map[subject.MinionID]subject.MinionID{}}
			groups[head.Branch] = g
		}
		if below && !g.stock {
			id += "@" + site
		}
		g.names[id] = name
	}
	var work sync.WaitGroup
	for _, g := range groups {
		work.Go(func() { f(g) })
	}
	work.Wait()
}

// askAnywhere answers Ask. A minion of a site that cannot be reached just has no answer.
func (s *Service) askAnywhere(
	ctx context.Context, asked subject.Question,
) (all map[subject.MinionID]wire.Raw, err error) {
	var mu sync.Mutex
	all = map[subject.MinionID]wire.Raw{}
	s.eachGroup(asked.Minions, func(g group) {
		answers, failed := s.askGroup(ctx, g, asked)
		mu.Lock()
		defer mu.Unlock()
		if g.branch == "" {
			err = failed
		}
		for there, name := range g.names {
			if answer, ok := answers[there]; ok {
				all[name] = answer
			}
		}
	})
	return all, err
}

func (s *Service) askGroup(
	ctx context.Context, g group, asked subject.Question,
) (map[subject.MinionID]wire.Raw, error) {
	asked.Minions = g.there()
	if g.branch == "" {
		return s.ask(ctx, asked, nil)
	}
	if relays := s.Sites.RelayOf(g.branch); len(relays) > 0 {
		return s.ask(ctx, asked, relays[:1])
	}
	ctx, cancel := context.WithTimeout(ctx, asked.Timeout+linkTimeout)
	defer cancel()
	return cluster.AskSite(ctx, s.Sites, g.branch, subject.AskBelow, asked)
}

// checkAnywhere answers Check.
func (s *Service) checkAnywhere(ctx context.Context, request subject.CheckRequest) (all []subject.JobState, err error) {
	j, err := s.job(ctx, request.JID)
	if err != nil {
		return nil, err
	}
	var mu sync.Mutex
	s.eachGroup(request.Minions, func(g group) {
		part := request
		part.Minions = g.there()
		var states []subject.JobState
		var failed error
		if g.branch == "" {
			states, failed = s.check(ctx, j, part)
		} else {
			states = s.checkSite(ctx, j, g, part)
		}
		mu.Lock()
		defer mu.Unlock()
		if failed != nil {
			err = failed
		}
		for _, state := range states {
			state.Minion = g.names[state.Minion]
			all = append(all, state)
		}
	})
	return all, err
}

// checkSite has a state for each minion, whatever the site says.
func (s *Service) checkSite(
	ctx context.Context, j *job, g group, request subject.CheckRequest,
) (states []subject.JobState) {
	unreachable := s.Sites.Unreachable(g.branch)
	usual := subject.JobState{Reason: "no return has come, and its site says nothing of it"}
	s.mu.Lock()
	if d := j.delivery; d != nil && d.siteDeliveries[g.branch] != nil {
		if e := d.siteDeliveries[g.branch]; e.refusal != "" && e.done {
			usual = subject.JobState{
				Undelivered: true, Reason: fmt.Sprintf("site %s did not take the job: %s", g.branch, e.refusal),
			}
		} else if !e.sent {
			e.done = e.done || !d.queued // what the caller is told must stay true
			usual = subject.JobState{
				Undelivered: true, Reason: d.undelivered(cmp.Or(unreachable, "site "+g.branch+" unreachable")),
			}
		}
	}
	s.mu.Unlock()
	told := map[subject.MinionID]subject.JobState{}
	switch {
	case usual.Undelivered:
	case g.stock && request.Timeout > 0:
		usual.Reason = cmp.Or(unreachable, "it is below a stock syndic, which does not tell why")
		answers, _ := s.askGroup(ctx, g, findJob(request)) // no answer says as much as an error
		for id, answer := range answers {
			if answer.IsMap() && answer.Truth() {
				told[id] = subject.JobState{Running: true, Reason: stillRunning}
			}
		}
	case !g.stock:
		ctx, cancel := context.WithTimeout(ctx, request.Timeout+linkTimeout)
		defer cancel()
		answers, err := cluster.AskSite(ctx, s.Sites, g.branch, subject.CheckBelow, request)
		if err != nil {
			usual.Reason = cmp.Or(s.Sites.Unreachable(g.branch), err.Error()) +
				"; the job may have reached it before, and any return will come up with the link"
		}
		for _, state := range answers {
			told[state.Minion] = state
		}
	}
	for _, id := range request.Minions {
		state := cmp.Or(told[id], usual)
		state.Minion = id
		states = append(states, state)
	}
	return states
}
