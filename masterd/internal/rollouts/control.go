package rollouts

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/masterd/internal/audit"
)

const (
	// maxHolds bounds the states at which one orchestration is to pause or end, and maxStateID the id of one.
	maxHolds   = 1000
	maxStateID = 1000
	// maxAncestors is more than runners can be deep.
	maxAncestors = 32
	passTimeout  = 3 * time.Second
)

// Each kind of control has a row of its own, so that a pause on one master cannot undo a stop on another.
func stopRow(jid subject.JID) string  { return jid + "/stop" }
func killRow(jid subject.JID) string  { return jid + "/kill" }
func holdsRow(jid subject.JID) string { return jid + "/holds" }

// lineage returns a rollout, and then the orchestrations that have led to it.
func (s *Service) lineage(jid subject.JID) (rows []subject.Rollout) {
	for len(rows) < maxAncestors {
		row, known := s.Rollouts.Get(jid)
		if !known {
			break
		}
		rows = append(rows, row)
		jid = row.Caller.Parent
	}
	return rows
}

// controlOf returns what has been asked of a rollout, or of one that has led to it.
func (s *Service) controlOf(jid subject.JID) subject.Control {
	control, _ := s.Controls.Get(holdsRow(jid))
	for _, row := range s.lineage(jid) {
		for _, name := range []string{stopRow(row.JID), killRow(row.JID)} {
			stop, _ := s.Controls.Get(name)
			control.StoppedBy = cmp.Or(control.StoppedBy, stop.StoppedBy)
			control.Kill = control.Kill || stop.Kill
		}
	}
	return control
}

func sameControl(a, b subject.Control) bool {
	return a.StoppedBy == b.StoppedBy && a.Kill == b.Kill && maps.Equal(a.Holds, b.Holds)
}

// refusal says why a caller could not start what a request asks for, or returns "".
func (s *Service) refusal(ctx context.Context, caller subject.Caller, r request, quiet bool) (string, error) {
	if caller.Trusted() {
		return "", nil
	}
	access := subject.AccessRequest{
		Caller: caller, Runner: true, Functions: []string{r.Call.Function}, Args: []wire.Raw{r.Call.Args},
	}
	if r.Batch != nil {
		access = subject.AccessTo(caller, r.Job)
		access.Matched = r.Batch.Up
	}
	access.Quiet = quiet
	permission, err := subject.Authorize.Call(ctx, s.conn, access)
	return permission.Refusal, err
}

// withdrawn says why the orchestrations that have led to a rollout, or it is, may start nothing more, or returns "".
// The grant for a batch's own job is checked each time that it is sent.
func (s *Service) withdrawn(ctx context.Context, jid subject.JID) (string, error) {
	for _, row := range s.lineage(jid) {
		if row.Batch || row.Ended || row.Caller.Trusted() {
			continue
		}
		var r request
		if err := s.open(row.JID, 0, &r); err != nil {
			return "", err
		}
		if why, err := s.refusal(ctx, row.Caller, r, false); why != "" || err != nil {
			return "its caller's grant has been withdrawn: " + why, err
		}
	}
	return "", nil
}

// mayControl reports whether a rollout is the caller's own, or one that the caller could have started.
func (s *Service) mayControl(ctx context.Context, caller subject.Caller, row subject.Rollout) (bool, error) {
	if caller.Trusted() || row.Caller.Is(caller) {
		return true, nil
	}
	var r request
	if s.open(row.JID, 0, &r) != nil {
		return false, nil //nolint:nilerr // nothing shows that the caller could have
	}
	why, err := s.refusal(ctx, caller, r, true)
	return why == "" && err == nil, err
}

func (s *Service) control(ctx context.Context, asked subject.ControlRequest) (reply subject.ControlReply, _ error) {
	row, known := s.Rollouts.Get(asked.JID)
	if stops := asked.Action == subject.ActionStop || asked.Action == subject.ActionKill; !known && stops && !asked.OfBatch {
		return s.cancelJob(ctx, asked)
	}
	if !known || asked.OfBatch && !row.Batch {
		return reply, nil
	}
	if row.Ended {
		return subject.ControlReply{Found: true, Ended: true}, nil
	}
	if s.driven(row) && !asked.Passed { // so that it holds when the caller hears of it
		if reply, err := s.passToDriver(ctx, row, asked); err == nil || rpc.CodeOf(err) != "" {
			return reply, err
		}
	}
	if may, err := s.mayControl(ctx, asked.Caller, row); err != nil {
		return reply, err
	} else if !may {
		const reason = "the rollout is another user's, and your grants would not let you start it"
		audit.Record(ctx, s.conn, s.log, subject.RefusalEntry(asked.Caller, string(asked.Action)+" "+row.JID, reason))
		return reply, subject.Refused(reason)
	}
	done, err := s.apply(ctx, row, asked)
	if err != nil {
		return reply, err
	}
	s.State.AwaitCopy(ctx)
	audit.Record(ctx, s.conn, s.log, subject.NewAuditEntry(subject.AuditControl, asked.Caller,
		"jid", row.JID, "action", string(asked.Action), "state", asked.State))
	reply = subject.ControlReply{Found: true, Done: done}
	if asked.Action != subject.ActionTakeOver {
		reply.Waiting = s.waiting(row)
	}
	return reply, nil
}

func (s *Service) passToDriver(
	ctx context.Context, row subject.Rollout, asked subject.ControlRequest,
) (subject.ControlReply, error) {
	ctx, cancel := context.WithTimeout(ctx, passTimeout)
	defer cancel()
	asked.Passed = true
	return subject.ControlRollout.CallNode(ctx, s.conn, row.Driver.Boot, asked)
}

// apply stores an action, and reports whether that has changed anything.
func (s *Service) apply(ctx context.Context, row subject.Rollout, asked subject.ControlRequest) (bool, error) {
	s.controlling.Lock()
	defer s.controlling.Unlock()
	before := s.controlOf(row.JID)
	stop := subject.Control{StoppedBy: cmp.Or(asked.Caller.User, asked.Caller.Minion, "root")}
	switch asked.Action {
	case subject.ActionStop:
		if before.StoppedBy != "" {
			return false, nil
		}
		return true, s.stop(ctx, row, stopRow(row.JID), stop)
	case subject.ActionKill:
		stop.Kill = true
		return !before.Kill, s.stop(ctx, row, killRow(row.JID), stop)
	case subject.ActionTakeOver:
		return true, s.forceAll(ctx, row.JID)
	}
	holds, err := changedHolds(before.Holds, row, asked)
	if err != nil {
		return false, err
	}
	return !maps.Equal(holds, before.Holds), s.Controls.Put(ctx, holdsRow(row.JID), subject.Control{Holds: holds})
}

func (s *Service) stop(ctx context.Context, row subject.Rollout, name string, stop subject.Control) error {
	if row.Batch {
		s.Events.Note(subject.NewEvent(batchTag(row.JID, "stop"), value.NewDict("jid", row.JID, "reason", "stop")))
	}
	return s.Controls.Put(ctx, name, stop)
}

// changedHolds returns the holds after a pause, a resumption or a soft kill.
func changedHolds(
	before map[string]subject.Hold, row subject.Rollout, asked subject.ControlRequest,
) (map[string]subject.Hold, error) {
	holds := map[string]subject.Hold{}
	maps.Copy(holds, before)
	state := cmp.Or(asked.State, subject.AllStates)
	switch {
	case row.Batch && (state != subject.AllStates || asked.Duration != 0 || asked.Action == subject.ActionSoftKill):
		return nil, fmt.Errorf("%s is a batch, which has no states: use batch.pause, batch.resume or batch.stop", row.JID)
	case len(state) > maxStateID || len(holds) >= maxHolds && asked.Action != subject.ActionResume:
		return nil, fmt.Errorf("an orchestration can be held at %d states, with ids of up to %d bytes", maxHolds,
			maxStateID)
	case asked.Action == subject.ActionPause:
		holds[state] = subject.Hold{Duration: asked.Duration, End: holds[state].End}
	case asked.Action == subject.ActionSoftKill:
		holds[state] = subject.Hold{End: true}
	case asked.Action == subject.ActionResume && state == subject.AllStates:
		clear(holds)
	case asked.Action == subject.ActionResume:
		delete(holds, state)
	default:
		return nil, fmt.Errorf("a rollout has no action %.100q", asked.Action)
	}
	return holds, nil
}

// forceAll takes over a rollout and those that it has started, as far as they wait for masters.
func (s *Service) forceAll(ctx context.Context, jid subject.JID) (err error) {
	rows := slices.DeleteFunc(s.unfinished(), func(row subject.Rollout) bool {
		related := slices.ContainsFunc(s.lineage(row.JID), func(elder subject.Rollout) bool { return elder.JID == jid })
		return !related || s.waitingForMasters(row) == ""
	})
	if len(rows) == 0 {
		return fmt.Errorf("the rollout %s does not wait for a master, so there is nothing to take over", jid)
	}
	for _, row := range rows {
		err = cmp.Or(err, s.force(ctx, row))
	}
	return err
}

// force takes a rollout over on an operator's word that the masters it waits for are down.
func (s *Service) force(ctx context.Context, row subject.Rollout) error {
	if d := s.driveFor(row.JID); d != nil {
		d.forced.Store(true)
		return nil
	}
	s.takeOver(row, true)
	taken := s.await(ctx, row.JID, dropTime, func() bool {
		now, _ := s.Rollouts.Get(row.JID)
		return now.Term > row.Term
	})
	if !taken {
		return errors.New("this master is still copying the rollout from another: try again")
	}
	return nil
}
