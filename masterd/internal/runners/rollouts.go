package runners

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/masterd/internal/runnerjob"
)

func rolloutRunners() []runner {
	return []runner{
		function.Define("batch.status", "Count the minions of a batch by how far they are, or return None.", batchStatus),
		function.Define("batch.list_active", "Return the status of each batch that is going on.", activeBatches),
		function.Define("batch.stop", "Start no further minion of a batch. Return False if it had halted or ended.",
			stopBatch),
		function.Define("batch.pause", "Start no further minion of a batch until it is resumed.",
			onBatch(subject.ActionPause)),
		function.Define("batch.resume", "Let a batch go on.", onBatch(subject.ActionResume)),
		function.Define("state.pause", "Have an orchestration wait before a state.", pauseStates).
			Alias("state.set_pause"),
		function.Define("state.resume", "Let an orchestration go on.", onStates(subject.ActionResume)).
			Alias("state.rm_pause"),
		function.Define("state.soft_kill", "Have an orchestration end before a state.", onStates(subject.ActionSoftKill)),
		function.Define("jobs.cancel", "Stop a batch, an orchestration or a queued job from starting anything more.",
			cancelJob),
		function.Define("jobs.takeover",
			"Carry on a rollout that waits for masters which are down for good. If they are not, steps may run twice.",
			takeOver),
		function.Define("jobs.master", "List the runners at work on this master, and the orchestrations on any.",
			masterJobs),
	}
}

type killArgs struct {
	jidArgs
	Kill bool `arg:"kill" doc:"Also kill what is running."`
}

func (a killArgs) action() subject.Action {
	if a.Kill {
		return subject.ActionKill
	}
	return subject.ActionStop
}

func (e *Env) control(ctx context.Context, request subject.ControlRequest) (subject.ControlReply, error) {
	request.Caller = e.caller
	reply, err := subject.ControlRollout.Call(ctx, e.Conn, request)
	if reply.Waiting != "" {
		e.note("%s", reply.Waiting)
	}
	return reply, err
}

// controlRunning is control for a rollout that must be going on.
func (e *Env) controlRunning(ctx context.Context, request subject.ControlRequest) error {
	reply, err := e.control(ctx, request)
	if err != nil || reply.Found && !reply.Ended {
		return err
	}
	remedy := "`salt-run jobs.active` lists them"
	if status, _ := e.rollout(ctx, request.JID); status != nil && status.Batch != nil && status.Halted != "" {
		remedy = fmt.Sprintf("it has halted (%s), and `salt --retry %s` does the rest", status.Halted, request.JID)
	}
	return fmt.Errorf("no batch or orchestration is going on under the id %.150s: %s", request.JID, remedy)
}

func (e *Env) rollout(ctx context.Context, jid subject.JID) (*subject.RolloutStatus, error) {
	return subject.GetRollout.Call(ctx, e.Conn, subject.RolloutQuery{Caller: e.caller, JID: jid})
}

// summarize returns a batch's status in the form of salt/runners/batch.py, and then Natron's own fields.
func (e *Env) summarize(status subject.RolloutStatus) *value.Dict {
	e.secret = true // others who may read this job may not see that batch
	counts := status.Batch
	seconds := func(t time.Time) float64 { return float64(t.UnixMicro()) / 1e6 }
	d := value.NewDict("jid", status.JID, "fun", status.Function, "tgt", status.Target.Expression,
		"tgt_type", cmp.Or(status.Target.Type, "glob"), "total", counts.Total, "completed", counts.Returned,
		"active", len(counts.Active), "pending", counts.Pending, "failed", counts.Silent, "batch_size", counts.Size,
		"halted", status.Halted != "", "halted_reason", nil, "driver", subject.BatchDriver(counts.Options.Attended),
		"user", cmp.Or(status.Caller.User, "root"), "created", seconds(status.Created),
		"last_progress", seconds(time.Now().Add(-status.Idle)), "age_seconds", status.Idle.Seconds(),
		"errors", counts.Errors, "paused", status.Paused, "master", status.Master)
	if status.Halted != "" {
		d.Set("halted_reason", status.Halted)
	}
	if status.Waiting != "" {
		d.Set("waiting", status.Waiting)
	}
	return d
}

func batchStatus(ctx context.Context, e *Env, a jidArgs) (any, error) {
	status, err := e.rollout(ctx, a.JID)
	if status == nil || status.Batch == nil {
		return nil, err
	}
	return e.summarize(*status), nil
}

func activeBatches(ctx context.Context, e *Env, _ function.None) (*value.List, error) {
	all, err := subject.ListRollouts.Call(ctx, e.Conn, e.caller)
	active := value.NewList()
	for _, status := range all {
		if status.Batch != nil && status.Halted == "" {
			active.Append(e.summarize(status))
		}
	}
	return active, err
}

func stopBatch(ctx context.Context, e *Env, a killArgs) (bool, error) {
	reply, err := e.control(ctx, subject.ControlRequest{JID: a.JID, Action: a.action(), OfBatch: true})
	if err == nil && !reply.Found {
		e.note("there is no batch %.150s", a.JID)
	}
	return reply.Done, err
}

func onBatch(action subject.Action) func(context.Context, *Env, jidArgs) (bool, error) {
	return func(ctx context.Context, e *Env, a jidArgs) (bool, error) {
		return true, e.controlRunning(ctx, subject.ControlRequest{JID: a.JID, Action: action, OfBatch: true})
	}
}

type stateArgs struct {
	jidArgs
	State string `arg:"state_id" doc:"The state's id; by default whichever comes next."`
}

func onStates(action subject.Action) func(context.Context, *Env, stateArgs) (any, error) {
	return func(ctx context.Context, e *Env, a stateArgs) (any, error) {
		return nil, e.controlRunning(ctx, subject.ControlRequest{JID: a.JID, Action: action, State: a.State})
	}
}

func pauseStates(ctx context.Context, e *Env, a struct {
	stateArgs
	Seconds float64 `arg:"duration" doc:"Seconds after which it goes on by itself."`
},
) (any, error) {
	if !(a.Seconds >= 0) {
		return nil, function.Invalid("duration must be a number of seconds")
	}
	duration := time.Duration(min(a.Seconds, 1e9) * float64(time.Second))
	return nil, e.controlRunning(ctx,
		subject.ControlRequest{JID: a.JID, Action: subject.ActionPause, State: a.State, Duration: duration})
}

func takeOver(ctx context.Context, e *Env, a jidArgs) (bool, error) {
	return true, e.controlRunning(ctx, subject.ControlRequest{JID: a.JID, Action: subject.ActionTakeOver})
}

func cancelJob(ctx context.Context, e *Env, a killArgs) (bool, error) {
	reply, err := e.control(ctx, subject.ControlRequest{JID: a.JID, Action: a.action()})
	switch {
	case err != nil:
		return false, err
	case !reply.Found:
		return false, fmt.Errorf("there is no job %.150s that you may cancel", a.JID)
	case reply.Ended:
		e.note("nothing of %s is running or waiting", a.JID)
	case len(reply.Running) > 0:
		e.note("it keeps running on these minions, unless you add kill=True: %.2000s", strings.Join(reply.Running, ", "))
		return reply.Done, nil
	}
	return !reply.Ended, nil
}

// addRollouts adds the rollouts that are going on to the result of jobs.active.
func (e *Env) addRollouts(ctx context.Context, active *value.Dict) error {
	all, err := subject.ListRollouts.Call(ctx, e.Conn, e.caller)
	for _, status := range all {
		entry := idle(subject.Job{
			JID: status.JID, Caller: status.Caller, Function: status.Function, Args: status.Args, Target: status.Target,
		})
		if running := active.Dict(status.JID); running != nil {
			entry.Set("Running", running.Get("Running"))
		}
		entry.Set("Rollout", describeRollout(status))
		active.Set(status.JID, entry)
	}
	return err
}

func describeRollout(status subject.RolloutStatus) *value.Dict {
	d := value.NewDict("kind", "orchestration", "master", status.Master, "state", "running")
	switch {
	case status.Waiting != "":
		d.Update(value.NewDict("state", "waiting", "reason", status.Waiting))
	case status.Halted != "":
		d.Update(value.NewDict("state", "halted", "reason", status.Halted))
	case status.Paused:
		d.Set("state", "paused")
	}
	if counts := status.Batch; counts != nil {
		d.Update(value.NewDict("kind", "batch", "total", counts.Total, "active", len(counts.Active),
			"pending", counts.Pending))
	} else {
		d.Set("steps", value.StringList(status.Steps))
	}
	return d
}

// masterJobs shows a caller with grants only their own runners.
func masterJobs(ctx context.Context, e *Env, _ function.None) (*value.List, error) {
	e.secret = true // it holds the arguments of other jobs
	var calls []subject.RunnerCall
	e.atWork.Range(func(_, held any) bool {
		calls = append(calls, held.(subject.RunnerCall))
		return true
	})
	all, err := subject.ListRollouts.Call(ctx, e.Conn, e.caller)
	for _, status := range all {
		if name, isRunner := strings.CutPrefix(string(status.Function.Bytes()), "runner."); isRunner && status.Batch == nil {
			calls = append(calls,
				subject.RunnerCall{JID: status.JID, Caller: status.Caller, Function: name, Args: status.Args})
		}
	}
	if !e.caller.IsRoot() {
		calls = slices.DeleteFunc(calls, func(call subject.RunnerCall) bool { return !call.Caller.Is(e.caller) })
	}
	slices.SortFunc(calls, func(a, b subject.RunnerCall) int { return strings.Compare(a.JID, b.JID) })
	listing := value.NewList()
	for _, call := range calls {
		data := runnerjob.New(call, e.Config, e.Members.Boot).Data()
		started, _ := wire.JIDTime(call.JID)
		data.Update(value.NewDict("pid", os.Getpid(), "_stamp", wire.Stamp(started)))
		listing.Append(data)
	}
	return listing, err
}
