package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/target"
	"github.com/natron-salt/natron/internal/masterconn"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/env"
	"github.com/natron-salt/natron/minion/internal/proc"
)

// scheduledJobFailed is Salt's retcode for a scheduled job whose function gave no result.
const scheduledJobFailed = 254

// Job implements link.Listener.
func (a *Agent) Job(from masterconn.Address, load *value.Dict) {
	jid := value.Str(load.Get("jid"))
	if !load.Has("jid") || !load.Has("fun") || !load.Has("tgt") || !wire.ValidID(jid) {
		a.Log.Warn("dropped a message from the master that is not a job", "master", from)
		return
	}
	matcher, err := target.Compile(load.Get("tgt"), load.Text("tgt_type"), target.Options{Delimiter: load.Text("delimiter"), Nodegroups: a.Config.Nodegroups})
	if err != nil {
		a.Log.Error("cannot tell whether a job's target matches this minion: "+err.Error(), "jid", jid)
		return
	}
	fromMaster := masterconn.Prefer(a.life, from)
	grains := func() *value.Dict { return a.NewEnvFor(fromMaster, env.Job{}).CurrentGrains() }
	judge := func() target.Verdict {
		return matcher.Judge(target.Minion{ID: a.Config.ID, Grains: grains, Pillar: a.HeldPillar})
	}
	verdict := judge()
	if verdict == target.NoMatch || a.journal.has(jid) || !a.jobs.first(jid) {
		return
	}
	a.start(fromMaster, jid, func(ctx context.Context, refusal error) {
		if verdict == target.Unknown { // the first pillar is still on its way
			if refusal != nil || a.awaitPillar(ctx) != nil || judge() != target.Match {
				return
			}
		}
		defer a.enterJob(jid, from, load)()
		if value.Truth(load.Get("start_event")) {
			data := pick(load, "jid", "fun", "tgt", "tgt_type", "user", "master_id", "metadata")
			data.Set("id", a.Config.ID)
			event := env.EventLoad("salt/job/"+jid+"/start/"+a.Config.ID, data)
			if _, err := a.link.Request(ctx, "_minion_event", event); err != nil {
				a.Log.Warn("a job's start event was not sent: "+err.Error(), "jid", jid)
			}
		}
		ret := a.execute(ctx, jid, load, refusal)
		defer a.startReturners(load, ret)()
		a.spool.deliver(a.life, from, ret)
	})
}

// startOwn runs a job that no master has published, and calls done after it.
func (a *Agent) startOwn(load *value.Dict, report bool, done func()) {
	jid := a.jobs.newJID()
	load.Set("jid", jid)
	a.start(a.life, jid, func(ctx context.Context, refusal error) {
		ret := a.execute(ctx, jid, load, refusal)
		done()
		defer a.startReturners(load, ret)()
		if report && a.spool != nil {
			ret.Set("jid", "req") // the master gives it a job of its own
			a.spool.deliver(a.life, "", ret)
		}
	})
}

// startReturners gives a return to the job's returners. They and the master do not wait for each other.
func (a *Agent) startReturners(load, ret *value.Dict) (wait func()) {
	returners := env.Returners(a.Config.Opts, load)
	if len(returners) == 0 || isMastersQuestion(load) {
		return func() {}
	}
	job, ret := env.Job{JID: ret.Text("jid"), Fun: load.Text("fun"), Load: load}, ret.Clone()
	var giving sync.WaitGroup
	giving.Go(func() {
		if err := a.NewEnv(job).GiveToReturners(a.life, returners, ret); err != nil {
			a.Log.Error(err.Error(), "jid", job.JID)
		}
	})
	return giving.Wait
}

func (a *Agent) start(ctx context.Context, jid string, run func(ctx context.Context, refusal error)) {
	ctx, kill := context.WithCancelCause(ctx)
	leave, refusal := a.jobs.enter(jid, kill)
	go func() {
		defer leave()
		defer kill(nil)
		run(ctx, refusal)
	}()
}

// KillJob implements env.Daemon.
func (a *Agent) KillJob(jid string) bool { return a.jobs.kill(jid) }

func pick(from *value.Dict, keys ...string) *value.Dict {
	picked := value.NewDict()
	for _, key := range keys {
		if v, ok := from.Lookup(key); ok {
			picked.Set(key, v)
		}
	}
	return picked
}

// execute runs a job's function, or each of its functions, and returns the load of its return.
func (a *Agent) execute(ctx context.Context, jid string, load *value.Dict, refusal error) *value.Dict {
	a.Log.Info("running a job", "jid", jid, "fun", value.Str(load.Get("fun")), "user", load.Text("user"))
	ret := pick(load, "jid", "fun", "user", "master_id", "schedule", "pid")
	ret.Set("fun_args", cmp.Or(load.Get("fun_args"), load.Get("arg"), any(value.NewList())))
	if metadata := load.Dict("metadata"); metadata != nil {
		ret.Set("metadata", metadata)
	}
	if executors := load.Get("module_executors"); value.Truth(executors) && !strings.Contains(" direct_call ['direct_call'] ", " "+value.Str(executors)+" ") {
		refusal = errors.New("natron-minion has no module executors; run the job without --module-executors")
	}
	// One that only asks after other jobs is not itself news, and must not wait behind them.
	if !urgent(load) && refusal == nil {
		if unlist, err := proc.Announce(a.Config.Cachedir, load); err != nil {
			a.Log.Warn("cannot record the job, so saltutil.running will not show it: "+err.Error(), "jid", jid)
		} else {
			defer unlist()
		}
		var done func()
		if done, refusal = a.jobs.turn(ctx); refusal == nil {
			defer done()
		}
	}

	args, _ := value.Items(value.Copy(load.Get("arg")))
	if funs, several := value.Items(load.Get("fun")); several {
		returns, retcodes, successes := value.NewDict(), value.NewDict(), value.NewDict()
		for i, fun := range funs {
			var own []any
			if i < len(args) {
				own, _ = value.Items(args[i])
			}
			result := a.call(ctx, env.Job{JID: jid, Fun: value.Str(fun), Load: load, Published: load.Has("tgt")}, own, refusal)
			returns.Set(value.Str(fun), result.Value)
			retcodes.Set(value.Str(fun), result.Retcode)
			successes.Set(value.Str(fun), result.Retcode == 0)
		}
		ret.Update(value.NewDict("return", returns, "retcode", retcodes, "success", successes))
	} else {
		result := a.call(ctx, env.Job{JID: jid, Fun: load.Text("fun"), Load: load, Published: load.Has("tgt")}, args, refusal)
		ret.Update(value.NewDict("return", result.Value, "retcode", result.Retcode, "success", result.Retcode == 0))
		if result.Outputter != "" {
			ret.Set("out", result.Outputter)
		}
	}
	ret.Set("_stamp", wire.Stamp(time.Now()))
	return ret
}

// isMastersQuestion reports whether a job is one that a master sends by itself. Those have ids with a suffix.
func isMastersQuestion(load *value.Dict) bool {
	fun := load.Text("fun")
	return load.Text("user") == "natron" && strings.Contains(load.Text("jid"), "_") &&
		(fun == wire.ProbeFunction || fun == "test.echo")
}

// urgent reports whether a job only asks whether the minion is there, or concerns other jobs.
func urgent(load *value.Dict) bool {
	return isMastersQuestion(load) || slices.Contains([]string{
		"test.ping", "saltutil.find_job", "saltutil.running", "saltutil.is_running", "saltutil.kill_job",
		"saltutil.term_job", "saltutil.signal_job", "saltutil.kill_all_jobs", "saltutil.term_all_jobs",
	}, load.Text("fun"))
}

// call turns every failure into a result, worded as Salt words it.
func (a *Agent) call(ctx context.Context, job env.Job, args []any, err error) function.Result {
	e := a.NewEnvFor(ctx, job)
	if err == nil {
		err = a.admit(ctx, job)
	}
	var result function.Result
	if err == nil {
		if result, err = runUntilKilled(ctx, e, args); err == nil {
			return result
		}
	}
	text := "ERROR: " + err.Error()
	if unavailable, ok := errors.AsType[*function.UnavailableError](err); ok && unavailable.Name == job.Fun {
		text = err.Error()
		if docs := e.Docs(job.Fun); docs.Len() > 0 {
			docs.Set(job.Fun, text)
			return function.Result{Value: docs, Retcode: 1, Outputter: "nested"}
		}
	} else if errors.As(err, new(*function.ArgumentError)) {
		text = fmt.Sprintf("Passed invalid arguments to %s: %v\n%s", job.Fun, err, e.Docs(job.Fun).Text(job.Fun))
	} else if errors.As(err, new(*function.InvocationError)) {
		text = fmt.Sprintf("ERROR executing '%s': %v", job.Fun, err)
	} else if errors.As(err, new(*function.PanicError)) {
		text = exceptionMessage + ": " + err.Error()
		a.announceException(ctx, e)
	}
	a.Log.Warn("a job failed; its return says why", "jid", job.JID, "fun", job.Fun)
	if job.Load.Has("schedule") {
		return function.Result{Value: text, Retcode: scheduledJobFailed, Outputter: "nested"}
	}
	return function.Result{Value: text, Retcode: 1, Outputter: "nested"}
}

const exceptionMessage = "The minion function caused an exception"

// announceException fires _salt_error, which reactors use to hear of a crash in any job.
func (a *Agent) announceException(ctx context.Context, e *env.Env) {
	data := value.NewDict("message", exceptionMessage, "args", value.NewList(exceptionMessage))
	if err := e.Announce(ctx, env.EventLoad("_salt_error", data)); err != nil {
		a.Log.Warn("the _salt_error event was not sent: " + err.Error())
	}
}

// runUntilKilled stops waiting for a function that is stuck where no context
// reaches, such as on a dead NFS mount.
func runUntilKilled(ctx context.Context, e *env.Env, args []any) (function.Result, error) {
	type outcome struct {
		result function.Result
		err    error
	}
	ended := make(chan outcome, 1)
	go func() {
		result, err := e.RunJob(ctx, e.Job.Fun, function.FromWire(args))
		ended <- outcome{result, err}
	}()
	select {
	case o := <-ended:
		return o.result, o.err
	case <-ctx.Done():
	}
	select {
	case o := <-ended:
		return o.result, o.err
	case <-time.After(stopGrace / 2):
		return function.Result{}, context.Cause(ctx)
	}
}

func (a *Agent) awaitPillar(ctx context.Context) error {
	select {
	case <-a.prepared:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// admit applies minion_blackout, for which it needs the pillar.
func (a *Agent) admit(ctx context.Context, job env.Job) error {
	fun := job.Fun
	if fun == "saltutil.refresh_pillar" {
		return nil
	}
	if !urgent(job.Load) {
		if err := a.awaitPillar(ctx); err != nil {
			return err
		}
	}
	for _, source := range []*value.Dict{a.HeldPillar(), a.SharedGrains()} {
		allowed, _ := value.Items(source.Get("minion_blackout_whitelist"))
		if value.Truth(source.Get("minion_blackout")) && !slices.ContainsFunc(allowed, func(v any) bool { return value.Equal(v, fun) }) {
			return function.Invalid("Minion in blackout mode. Set 'minion_blackout' to False in pillar or grains to resume operations. " +
				"Only saltutil.refresh_pillar allowed in blackout mode.")
		}
	}
	return nil
}
