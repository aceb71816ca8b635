package modules

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/fnmatch"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/env"
	"github.com/natron-salt/natron/minion/internal/files"
	"github.com/natron-salt/natron/minion/internal/proc"
)

type jidArgs struct {
	JID string `arg:"jid,required"`
}

type refreshArgs struct {
	Wait       bool    `arg:"wait" doc:"Accepted; a refresh is always complete when it returns."`
	Timeout    float64 `arg:"timeout" default:"30"`
	CleanCache bool    `arg:"clean_cache" default:"true"`
}

func saltutilFunctions() []*env.Func {
	one := func(signal syscall.Signal) func(context.Context, *Env, jidArgs) (string, error) {
		return func(ctx context.Context, e *Env, a jidArgs) (string, error) { return signalJob(ctx, e, a.JID, signal) }
	}
	all := func(signal syscall.Signal) func(context.Context, *Env, none) ([]string, error) {
		return func(ctx context.Context, e *Env, _ none) (reports []string, problem error) {
			for _, job := range otherJobs(e) {
				report, err := signalJob(ctx, e, value.Str(job.Get("jid")), signal)
				reports, problem = append(reports, report), errors.Join(problem, err)
			}
			return reports, problem
		}
	}
	return append(syncFunctions(),
		function.Define("saltutil.running", "Return the other jobs that run on this minion.", func(_ context.Context, e *Env, _ none) ([]*value.Dict, error) {
			return otherJobs(e), nil
		}),
		function.Define("saltutil.is_running", "Return the running jobs whose function matches a glob.", func(_ context.Context, e *Env, a struct {
			Fun string `arg:"fun,required"`
		}) ([]*value.Dict, error) {
			return slices.DeleteFunc(otherJobs(e), func(job *value.Dict) bool { return !fnmatch.Match(a.Fun, job.Text("fun")) }), nil
		}),
		function.Define("saltutil.find_job", "Return a running job, or {}.", func(_ context.Context, e *Env, a jidArgs) (*value.Dict, error) {
			return findJob(e, a.JID), nil
		}),
		function.Define("saltutil.kill_job", "End a job and the programs that it runs.", one(syscall.SIGKILL)),
		function.Define("saltutil.term_job", "End a job and the programs that it runs.", one(syscall.SIGTERM)),
		function.Define("saltutil.kill_all_jobs", "End every other job.", all(syscall.SIGKILL)),
		function.Define("saltutil.term_all_jobs", "End every other job.", all(syscall.SIGTERM)),
		function.Define("saltutil.signal_job", "Send a signal to a job. The daemon's jobs take only those that end them.", func(ctx context.Context, e *Env, a struct {
			jidArgs
			Signal int `arg:"sig,required"`
		}) (string, error) {
			return signalJob(ctx, e, a.JID, syscall.Signal(a.Signal))
		}),
		function.Define("saltutil.refresh_pillar", "Compile the pillar afresh and keep it in memory.", refreshPillar).Alias("saltutil.pillar_refresh"),
		function.Define("saltutil.refresh_grains", "Detect the grains afresh.", func(ctx context.Context, e *Env, a struct {
			RefreshPillar bool `arg:"refresh_pillar,keyword" default:"true"`
			CleanCache    bool `arg:"clean_pillar_cache,keyword"`
		}) (bool, error) {
			e.DetectGrains()
			e.RenewGrains()
			return true, grainsChanged(ctx, e, a.RefreshPillar)
		}),
		function.Define("saltutil.refresh_modules", "Look for executable extensions afresh.", func(ctx context.Context, e *Env, _ struct {
			Async bool `arg:"async,keyword" default:"true"`
		}) (bool, error) {
			e.ReloadExtensions()
			return true, tellDaemon(ctx, e, "saltutil.refresh_modules", nil)
		}).Alias("sys.reload_modules"),
		function.Define("saltutil.refresh_beacons", "Have the beacons follow the pillar in memory.", func(ctx context.Context, e *Env, _ none) (bool, error) {
			if e.Daemon != nil {
				e.Daemon.Reconfigure()
			}
			return true, tellDaemon(ctx, e, "saltutil.refresh_beacons", nil)
		}),
		function.Define("saltutil.clear_cache", "Delete the cached files and extensions.", func(_ context.Context, e *Env, _ none) (bool, error) {
			defer e.ReloadExtensions()
			return true, errors.Join(os.RemoveAll(filepath.Join(e.Config.Cachedir, "files")),
				os.RemoveAll(filepath.Join(e.Config.Cachedir, "extrn_files")), os.RemoveAll(filepath.Join(e.Config.Cachedir, "extmods")))
		}),
		function.Define("saltutil.revoke_auth", "Have the master delete this minion's key.", func(ctx context.Context, e *Env, a struct {
			Preserve bool `arg:"preserve_minion_cache"`
		}) (bool, error) {
			answer, err := e.Request(ctx, "revoke_auth", value.NewDict("preserve_minion_cache", a.Preserve))
			return value.Truth(answer), err
		}),
	)
}

func otherJobs(e *Env) []*value.Dict {
	return slices.DeleteFunc(proc.Running(e.Config.Cachedir), func(job *value.Dict) bool { return value.Str(job.Get("jid")) == e.Job.JID })
}

func findJob(e *Env, jid string) *value.Dict {
	if jid == e.Job.JID {
		return nil
	}
	return proc.Find(e.Config.Cachedir, jid)
}

func signalJob(ctx context.Context, e *Env, jid string, signal syscall.Signal) (string, error) {
	job := findJob(e, jid)
	pid, _ := job.Get("pid").(int)
	if pid <= 0 {
		return "", nil
	}
	report := fmt.Sprintf("Signal %d sent to job %s at pid %d", int(signal), jid, pid)
	ends := slices.Contains([]syscall.Signal{syscall.SIGKILL, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGQUIT}, signal)
	switch {
	case job.Text("tgt") == "salt-call" && ends:
		return report, syscall.Kill(pid, syscall.SIGTERM) // on which salt-call kills its programs, as it could not after SIGKILL
	case job.Text("tgt") == "salt-call":
		return report, syscall.Kill(pid, signal)
	case !ends:
		return "", function.Invalid("job %s has no process of its own, so it takes only a signal that ends it", jid)
	case e.Daemon == nil:
		_, err := e.AskDaemon(ctx, "saltutil.kill_job", function.Args{Positional: []any{jid}})
		return report, err
	case !e.Daemon.KillJob(jid):
		return "", nil
	}
	return report, nil
}

// tellDaemon has a running daemon repeat what salt-call has just done for itself.
func tellDaemon(ctx context.Context, e *Env, name string, kwargs *value.Dict) error {
	if e.Daemon != nil || e.Config.Dir == "" {
		return nil
	}
	if _, err := e.AskDaemon(ctx, name, function.Args{Keywords: kwargs}); !errors.Is(err, env.ErrNoDaemon) {
		return err
	}
	return nil
}

func refreshPillar(ctx context.Context, e *Env, a refreshArgs) (bool, error) {
	if remote, ok := e.Files.Source.(*files.Remote); ok {
		remote.Forget()
	}
	return true, cmp.Or(e.LoadPillar(ctx, a.CleanCache), tellDaemon(ctx, e, "saltutil.refresh_pillar", nil))
}

// grainsChanged brings the pillar, and with it the master's idea of the grains, up to date.
func grainsChanged(ctx context.Context, e *Env, withPillar bool) error {
	if e.Daemon == nil {
		return tellDaemon(ctx, e, "saltutil.refresh_grains", value.NewDict("refresh_pillar", withPillar))
	} else if withPillar {
		return e.LoadPillar(ctx, false)
	}
	return nil
}
