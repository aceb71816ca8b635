package subscriptions

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/sys/sleep"
)

// passTimeout is how long the master that keeps the count has to answer. After that this one counts by itself.
const passTimeout = 2 * time.Second

// reaction is one that a rate has allowed. A list of them is stored, under the rule and the minion.
type reaction struct {
	Event string `msgpack:"event"`
	// Left is how much longer it counted when the list was written.
	Left time.Duration `msgpack:"left"`
}

// rates counts the reactions of the rules that have a rate. The counts are stored, and so outlast any process.
type rates struct {
	table *store.Table[[]reaction]
	mu    sync.Mutex
}

// claimRate leaves the count to the first master in reach, so that a rate holds for the whole cluster.
func (s *Service) claimRate(ctx context.Context, claim subject.RateClaim) (string, error) {
	keeper := s.Members.Boot
	for _, peer := range s.Members.Peers() {
		keeper = min(keeper, peer.Boot)
	}
	if keeper != s.Members.Boot && !claim.Passed {
		claim.Passed = true
		passing, cancel := context.WithTimeout(ctx, passTimeout)
		defer cancel()
		if held, err := subject.ClaimRate.CallNode(passing, s.conn, keeper, claim); err == nil {
			return held, nil
		}
	}
	s.rates.mu.Lock()
	defer s.rates.mu.Unlock()
	var records []store.Record
	for _, bound := range []struct {
		subject.Rate
		row, whom string
	}{
		{claim.Each, subject.Digest(claim.Rule, claim.Sender), senderText(claim.Sender)},
		{claim.All, subject.Digest(claim.Rule), "all minions"},
	} {
		counted := s.rates.current(bound.row)
		isRepeat := slices.ContainsFunc(counted, func(r reaction) bool { return r.Event == claim.Event })
		if bound.Count == 0 || isRepeat {
			continue
		}
		if len(counted) >= bound.Count {
			return fmt.Sprintf("held back by the rate of %s for %s, which allows the next reaction in %s", bound.Text,
				bound.whom, counted[len(counted)-bound.Count].Left.Round(time.Second)), nil
		}
		records = append(records, s.rates.table.Record(bound.row, append(counted, reaction{claim.Event, bound.Per})))
	}
	if len(records) == 0 {
		return "", nil
	}
	if err := s.State.Append(ctx, records...); err != nil {
		return "", rpc.Errorf(rpc.Unavailable, "%v", err)
	}
	return "", nil
}

func senderText(sender subject.MinionID) string {
	if sender == "" {
		return "the master's own events"
	}
	return sender
}

// current returns the reactions that still count.
func (r *rates) current(row string) (counted []reaction) {
	stored, _ := r.table.Get(row)
	age := r.table.Age(row)
	for _, one := range stored {
		if one.Left > age {
			counted = append(counted, reaction{one.Event, one.Left - age})
		}
	}
	return counted
}

// forgetOld drops the rows in which nothing counts any more, until ctx ends.
func (r *rates) forgetOld(ctx context.Context) {
	for sleep.For(ctx, time.Hour) {
		for row := range r.table.All() {
			r.mu.Lock()
			if len(r.current(row)) == 0 {
				_ = r.table.Forget(ctx, row) // the next round tries again
			}
			r.mu.Unlock()
		}
	}
}
