package jobs

import (
	"cmp"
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
	minions  []subject.MinionID // sorted
	delivery *delivery
	answers  map[subject.MinionID]wire.Raw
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
		Caller: subject.Caller{User: "natron"},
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
	offer := subject.Offer{JID: record.JID, Origin: s.Members.Boot, Load: load.Marshal(), To: ids, Again: true}
	if relay != nil {
		offer.To = relay
	}
	q := &question{ids, newDelivery(offer), map[subject.MinionID]wire.Raw{}, make(chan struct{})}
	q.delivery.deadline = time.Now().Add(asked.Timeout)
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
		_, again := q.answers[a.Key]
		if _, asked := slices.BinarySearch(q.minions, a.Key); !asked || again {
			continue
		}
		q.answers[a.Key] = a.Value
		if len(q.answers) == len(q.minions) {
			close(q.complete)
		}
	}
	return rpc.None{}, nil
}

const stillRunning = "the job was delivered and is still running"

func findJob(request subject.CheckRequest) subject.Question {
	return subject.Question{
		Minions: request.Minions, Function: "saltutil.find_job", Args: wire.Marshal([]any{request.JID}),
		Timeout: request.Timeout,
	}
}

// check tells the truth about the minions that have not returned.
func (s *Service) check(ctx context.Context, j *job, request subject.CheckRequest) (_ []subject.JobState, err error) {
	states := make([]subject.JobState, len(request.Minions))
	written := make([]bool, len(states))
	var reachable []subject.MinionID
	s.mu.Lock()
	d := j.delivery
	for i, id := range request.Minions {
		written[i] = d != nil && d.written[id]
		states[i] = subject.JobState{Minion: id, Undelivered: d != nil && !written[i] && len(d.blind) == 0}
		if !states[i].Undelivered {
			reachable = append(reachable, id)
		} else if !d.queued {
			d.barred[id] = true // what the caller is told must stay true
		}
	}
	s.mu.Unlock()
	var answers map[subject.MinionID]wire.Raw
	if request.Timeout > 0 {
		find := findJob(request)
		find.Minions = reachable
		if answers, err = s.ask(ctx, find, nil); err != nil {
			return nil, err
		}
	}
	places, err := subject.ReadReachability.Call(ctx, s.conn, request.Minions)
	if err != nil {
		return nil, err
	}
	for i, place := range places {
		state := &states[i]
		answer, answered := answers[state.Minion]
		switch {
		case state.Undelivered && place.Connected:
			state.Reason = d.undelivered("it was not within reach in the job's time")
		case state.Undelivered:
			state.Reason = d.undelivered(place.Reason)
		case answer.IsMap() && answer.Truth():
			state.Running, state.Reason = true, stillRunning
		case d == nil:
			state.Reason = cmp.Or(place.Reason, "it is not running the job") +
				"; the master that sent the job is gone, so it is unknown whether it ran"
		case answered && written[i]:
			state.Reason = "the job was delivered, and is not running, but no return has come: " +
				"the minion may have restarted, or judged that the target does not match it"
		case place.Connected && place.Reason != "":
			state.Reason = place.Reason
		case place.Connected && written[i]:
			state.Reason = "the job was written to its connection, but it answers nothing, " +
				"so it is unknown whether the job ran: the host may be frozen or cut off"
		case written[i]:
			state.Reason = place.Reason + "; the job had been written to it before, so it is unknown whether it ran"
		case place.Connected:
			state.Reason = "it identified itself only after the job's time, and it is unknown whether the job reached it"
		default:
			state.Reason = place.Reason + "; the job was not delivered, unless it is behind a connection that has " +
				"not said who it is"
		}
	}
	return states, nil
}
