package rollouts

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
)

const (
	maxFollowTimeout = 30 * time.Second
	// maxPage bounds the steps in one answer.
	maxPage = 256
)

// statusOf returns how far a rollout has got.
func (s *Service) statusOf(row subject.Rollout, j journal) subject.RolloutStatus {
	control := s.controlOf(row.JID)
	status := subject.RolloutStatus{
		JID: row.JID, Caller: row.Caller, Function: wire.Marshal("runner." + j.Call.Function), Args: j.Call.Args,
		Target:  subject.Target{Expression: wire.Marshal(s.cfg.ID), Type: "list"},
		Created: row.Created, Idle: s.Journals.Age(entryName(row.JID, len(j.steps))), Master: row.Driver.Name,
		Ended: row.Ended, Paused: len(control.Holds) > 0 && !row.Ended, Waiting: s.waiting(row),
	}
	if control.StoppedBy != "" {
		status.Halted = string(subject.HaltStop)
	}
	for _, step := range j.steps {
		if step.Summary != "" {
			status.Steps = append(status.Steps, step.Summary)
		}
	}
	if j.Batch != nil {
		p := replay(j)
		counts := p.status()
		status.Function, status.Args, status.Target = j.Job.Function, j.Job.Args, j.Job.Target
		status.Batch = &counts
		if p.halt != nil {
			status.Halted = string(p.halt.Reason)
		} else if row.Ended {
			status.Halted = ""
		}
	}
	return status
}

func (s *Service) get(ctx context.Context, query subject.RolloutQuery) (*subject.RolloutStatus, error) {
	row, known := s.Rollouts.Get(query.JID)
	if !known {
		return nil, nil
	}
	if may, err := s.mayControl(ctx, query.Caller, row); !may {
		return nil, err
	}
	if row.Final != nil {
		final := *row.Final
		final.Idle = s.Rollouts.Age(row.JID)
		return &final, nil
	}
	status := s.statusOf(row, s.read(row.JID, s.lengthOf(row.JID)))
	return &status, nil
}

func (s *Service) list(ctx context.Context, caller subject.Caller) (all []subject.RolloutStatus, _ error) {
	for _, row := range s.unfinished() {
		status, err := s.get(ctx, subject.RolloutQuery{Caller: caller, JID: row.JID})
		if err != nil {
			return nil, err
		}
		if status != nil && !status.Ended {
			all = append(all, *status)
		}
	}
	return all, nil
}

// follow shows a rollout to its own caller.
func (s *Service) follow(ctx context.Context, query subject.RolloutQuery) (page subject.RolloutPage, err error) {
	row, known := s.Rollouts.Get(query.JID)
	if !known || !query.Caller.Trusted() && !row.Caller.Is(query.Caller) {
		return page, fmt.Errorf("there is no batch or orchestration %.150q of yours", query.JID)
	}
	from, length := max(query.After, 0)+1, 0
	waited := s.waiting(row)
	s.await(ctx, row.JID, min(query.Timeout, maxFollowTimeout), func() bool {
		row, _ = s.Rollouts.Get(query.JID)
		length = cmp.Or(row.Length, s.lengthAfter(row.JID, from))
		page.Waiting = s.waiting(row)
		return row.Ended || length > from || page.Waiting != waited
	})
	if !query.Whole {
		length = min(length, from+maxPage)
	}
	page.Ended = row.Ended && length == row.Length
	if page.Steps, err = s.steps(row.JID, from, length); err != nil && !row.Batch && row.Ended {
		page.Ended = true // its result can still be had
	} else if err != nil {
		return page, err
	}
	if query.Whole {
		return page, s.markExpired(ctx, page.Steps)
	}
	for i := range page.Steps {
		page.Steps[i].Data = nil
	}
	if page.Ended && !row.Batch {
		page.Result = s.resultOf(ctx, row)
	}
	return page, nil
}
