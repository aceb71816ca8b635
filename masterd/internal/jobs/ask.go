package jobs

import (
	"context"
	"slices"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

// question is a quiet job that waits for its answers.
type question struct {
	delivery *dispatch
	answers  map[subject.MinionID]wire.Raw
	// lacking counts, by minion, the hosts that have yet to answer.
	lacking  map[subject.MinionID]int
	complete chan struct{}
}

// listLimit is the most minions that a quiet job names. To more it goes as "*",
// which is the same since it is written to their connections only, and does not grow with them.
const listLimit = 16

// ask asks minions of this master or, through a relay, those below a stock syndic.
func (s *Service) ask(
	ctx context.Context, asked subject.Question, relay []subject.MinionID,
) (map[subject.MinionID]wire.Raw, error) {
	ids := slices.Compact(slices.Sorted(slices.Values(asked.Minions)))
	if len(ids) == 0 {
		return nil, nil
	}
	record := subject.Job{
		JID:    subject.QuietJID(subject.QuietQuestion, s.Members.Boot, subject.NewQuietToken()),
		Caller: subject.Caller{User: "natron"}, Origin: s.Members.Boot,
		Target: subject.ListTarget(ids), Function: wire.Marshal(asked.Function), Args: asked.Args,
	}
	if len(ids) > listLimit && relay == nil {
		record.Target = subject.Target{Expression: wire.Marshal("*")}
	}
	if record.Args.IsNil() {
		record.Args = wire.Marshal(value.NewList())
	}
	load, err := s.loadOf(record)
	if err != nil {
		return nil, err
	}
	d := s.newDispatch(record)
	d.quiet, d.deadline = true, time.Now().Add(asked.Timeout)
	d.offer.Load, d.offer.To = load.Marshal(), ids
	if relay != nil {
		d.offer.To = relay
	}
	offer := d.offer
	q := &question{
		delivery: d, answers: map[subject.MinionID]wire.Raw{}, lacking: make(map[subject.MinionID]int, len(ids)),
		complete: make(chan struct{}),
	}
	for _, id := range ids {
		q.lacking[id] = s.hosts(id)
	}
	s.mu.Lock()
	s.open[record.JID], s.questions[record.JID] = q.delivery, q
	s.mu.Unlock()
	s.send(ctx, offer)
	select {
	case <-q.complete:
	case <-time.After(time.Until(q.delivery.deadline)):
	case <-ctx.Done():
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.open, record.JID)
	delete(s.questions, record.JID)
	return q.answers, nil
}

func (s *Service) answered(_ context.Context, answer subject.Answer) (rpc.None, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	q := s.questions[answer.JID]
	from := answer.Minion
	answers := wire.Fields{{Key: answer.Minion, Value: answer.Value}}
	if answer.Relayed {
		from = subject.Relay(answer.Minion)
		answers = wire.Entries(answer.Value)
	}
	if q == nil || !q.delivery.expects(from) {
		return rpc.None{}, nil
	}
	for _, a := range answers {
		if answer.Relayed {
			ret, _ := wire.Split(a.Value)
			a.Value = ret.Get("return")
		}
		if q.lacking[a.Key] == 0 {
			continue
		}
		if !q.answers[a.Key].Truth() { // of a cloned id, the host that has something to say
			q.answers[a.Key] = a.Value
		}
		q.lacking[a.Key]--
		if q.lacking[a.Key] == 0 {
			delete(q.lacking, a.Key)
		}
		if len(q.lacking) == 0 {
			close(q.complete)
		}
	}
	return rpc.None{}, nil
}
