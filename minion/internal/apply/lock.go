package apply

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/state"
	"github.com/natron-salt/natron/internal/python/pyjson"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/atomicfile"
	"github.com/natron-salt/natron/minion/internal/account"
	"github.com/natron-salt/natron/minion/internal/env"
	"github.com/natron-salt/natron/minion/internal/proc"
)

const (
	// maxQueue bounds the runs that wait under queue=True.
	maxQueue = 1000
	// pollInterval is how often a waiting or paused run looks again. One far back in the queue does so less often.
	pollInterval = 50 * time.Millisecond
	longestPoll  = 3 * time.Second
)

// holding marks the context of a run, so that a state which applies more states does not wait for itself.
type holding struct{}

func describeJob(fun string, pid any, jid string) string {
	started := jid
	if len(jid) >= 20 {
		if t, err := time.Parse("20060102150405.000000", jid[:14]+"."+jid[14:20]); err == nil {
			started = t.Format("2006, Jan 02 15:04:05.000000")
		}
	}
	return fmt.Sprintf(`The function "%s" is running as PID %v and was started at %s with jid %s`, fun, pid, started, jid)
}

// others returns the other jobs that apply states or wait to, oldest first.
func others(e *env.Env) []*value.Dict {
	applying := []string{"apply", "highstate", "sls", "sls_id", "single", "top", "test", "high", "low", "template",
		"template_str", "request", "run_request"}
	return slices.DeleteFunc(proc.Running(e.Config.Cachedir), func(job *value.Dict) bool {
		name, isState := strings.CutPrefix(job.Text("fun"), "state.")
		return !isState || !slices.Contains(applying, name) || job.Text("jid") == e.Job.JID
	})
}

// lock takes the right to apply states. If another run has it, the error is state.Errors, unless the call queues.
func lock(ctx context.Context, e *env.Env, o options) (_ context.Context, unlock func(), err error) {
	if o.Concurrent || ctx.Value(holding{}) != nil {
		return ctx, func() {}, nil
	}
	if err := os.MkdirAll(e.Config.Cachedir, 0o755); err != nil {
		return nil, nil, err
	}
	file, err := os.OpenFile(filepath.Join(e.Config.Cachedir, "state.lock"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, nil, fmt.Errorf("cannot take the lock for state runs: %w", err)
	}
	if err := acquire(ctx, e, file, queueLength(e, o)); err != nil {
		file.Close()
		return nil, nil, err
	}
	// Only for the message that others get, so a full disk must not stop the run.
	_ = file.Truncate(0)
	_, _ = file.WriteString(describeJob(e.Job.Fun, os.Getpid(), e.Job.JID))
	return context.WithValue(ctx, holding{}, true), func() {
		os.Remove(pauseFile(e, e.Job.JID))
		_ = syscall.Flock(int(file.Fd()), syscall.LOCK_UN) // a child that has yet to exec holds the file open
		file.Close()
	}, nil
}

// queueLength returns how many runs ahead, the one under way included, are too many.
func queueLength(e *env.Env, o options) int {
	queue := o.Queue
	if queue == nil {
		queue = e.Opts.Get("state_queue")
	}
	if n, ok := queue.(int); ok && n > 0 {
		return n
	} else if value.Truth(queue) {
		return 1 + maxQueue
	}
	return 0
}

func tryLock(file *os.File) (busy bool, err error) {
	if err = syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); errors.Is(err, syscall.EWOULDBLOCK) {
		return true, nil
	}
	return false, err
}

// acquire lets the waiting runs go in the order of their ids. A job that has no turn
// under process_count_max yet is not among them, since those that hold the turns would wait for it for ever.
func acquire(ctx context.Context, e *env.Env, file *os.File, queue int) error {
	if queue <= 1 {
		return acquireNow(file)
	}
	place, err := proc.Join(filepath.Join(e.Config.Cachedir, "state_waiting"), e.Job.JID)
	defer place.Leave()
	if err != nil {
		e.Log.Warn("cannot record this run's place in the queue, so later runs may overtake it: "+err.Error(), "jid", e.Job.JID)
	}
	if 1+place.Ahead() >= queue && 1+place.Count() >= queue {
		return append(underWay(file), fmt.Sprintf("The queue of state runs is full, at its limit of %d waiting: try again later, or see state.running and saltutil.kill_job", queue-1))
	}
	for {
		ahead := place.Ahead()
		if ahead == 0 {
			if busy, err := tryLock(file); !busy {
				return err
			}
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(min(max(pollInterval, time.Duration(ahead)*pollInterval), longestPoll)):
		}
	}
}

func acquireNow(file *os.File) error {
	if busy, err := tryLock(file); !busy {
		return err
	}
	return underWay(file)
}

func underWay(file *os.File) state.Errors {
	if holder, _ := os.ReadFile(file.Name()); len(holder) > 0 {
		return state.Errors{string(holder)}
	}
	return state.Errors{"Another state run is starting; try again, or pass queue=True"}
}

// allStates stands in a pause file for whichever state is next.
const allStates = "__all__"

func pauseFile(e *env.Env, jid string) string {
	return filepath.Join(e.Config.Cachedir, "state_pause", filepath.Base("/job-"+jid))
}

// pauses returns what is ordered for a run, by the ID of the state before which it applies.
func pauses(e *env.Env, jid string) *value.Dict {
	text, err := os.ReadFile(pauseFile(e, jid))
	if err != nil {
		return nil
	}
	parsed, _ := pyjson.Loads(string(text))
	orders, _ := parsed.(*value.Dict)
	return orders
}

// mayRun waits while the run is paused before a state, and reports false if it is to end there.
func (s *session) mayRun(ctx context.Context, c *state.Chunk) bool {
	account.ForgetMisses()
	for started := time.Now(); ctx.Err() == nil; time.Sleep(pollInterval) {
		orders := pauses(s.Env, s.Job.JID)
		order := orders.Dict(c.ID)
		if order == nil {
			order = orders.Dict(allStates)
		}
		if seconds, limited := order.Get("duration").(int); order == nil || order.Has("kill") || limited && time.Since(started).Seconds() > float64(seconds) {
			return !order.Has("kill")
		}
	}
	return true
}

type pauseArgs struct {
	JID      string `arg:"jid,required" doc:"The state run."`
	ID       string `arg:"state_id" default:"__all__" doc:"The state before which it applies; the next by default."`
	Duration int    `arg:"duration" doc:"Seconds after which a pause ends by itself."`
}

func pauseFunctions() []*env.Func {
	order := func(change func(orders *value.Dict, a pauseArgs)) func(context.Context, *env.Env, pauseArgs) (any, error) {
		return func(_ context.Context, e *env.Env, a pauseArgs) (any, error) {
			orders, path := pauses(e, a.JID).Clone(), pauseFile(e, a.JID)
			change(orders, a)
			text, err := pyjson.Append(nil, orders, pyjson.Options{})
			return nil, errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o700), atomicfile.Write(path, text, 0o600))
		}
	}
	return []*env.Func{
		function.Define("state.pause", "Pause a state run.", order(func(orders *value.Dict, a pauseArgs) {
			if orders.Set(a.ID, value.NewDict()); a.Duration > 0 {
				orders.Dict(a.ID).Set("duration", a.Duration)
			}
		})),
		function.Define("state.resume", "Let a paused state run go on.", order(func(orders *value.Dict, a pauseArgs) {
			if orders.Delete(a.ID); a.ID == allStates {
				orders.Clear()
			}
		})),
		function.Define("state.soft_kill", "End a state run between two states.", order(func(orders *value.Dict, a pauseArgs) {
			orders.Set(a.ID, value.NewDict("kill", true))
		})),
		function.Define("state.get_pauses", "Return the pauses of the running state runs.", func(_ context.Context, e *env.Env, a struct {
			JIDs []string `arg:"jid" doc:"Only these runs."`
		}) (*value.Dict, error) {
			all := value.NewDict()
			for _, job := range others(e) {
				if jid := job.Text("jid"); pauses(e, jid) != nil && (a.JIDs == nil || slices.Contains(a.JIDs, jid)) {
					all.Set(jid, pauses(e, jid))
				}
			}
			return all, nil
		}),
		function.Define("state.running", "Describe the state runs in progress.", func(_ context.Context, e *env.Env, _ function.None) (all []string, _ error) {
			for _, job := range others(e) {
				all = append(all, describeJob(job.Text("fun"), job.Get("pid"), job.Text("jid")))
			}
			return all, nil
		}),
	}
}
