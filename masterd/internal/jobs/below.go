package jobs

import (
	"context"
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

// eachGroup splits minions by the way to them, and runs f for the groups side by side. job may be nil.
func (s *Service) eachGroup(job *subject.Job, names []subject.MinionID, f func(group)) {
	groups := map[string]group{}
	for _, name := range names {
		id, site := s.Sites.FindIn(job, name)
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
	s.eachGroup(nil, asked.Minions, func(g group) {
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
