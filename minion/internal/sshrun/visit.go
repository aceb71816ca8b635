// Package sshrun is the minion that salt-ssh starts on a host. It runs one job,
// and asks for files and pillar over its standard streams.
package sshrun

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/cli"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/protocol/sshrpc"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/env"
	"github.com/natron-salt/natron/minion/internal/proc"
)

// stopGrace is how long a cancelled job has to end its programs.
const stopGrace = 4 * time.Second

// Main serves one job, or checks an upload. It starts in the private folder that holds its binary.
func Main(ctx context.Context, args []string, stdio cli.Stdio, functions *env.Table) int {
	var err error
	switch {
	case len(args) == 3 && args[0] == "check":
		err = settleUpload(os.Args[0], args[1], args[2])
	case len(args) == 4 && args[0] == "serve":
		err = serve(ctx, args[1], args[2], args[3] != "", stdio, functions)
	default:
		err = errors.New("this command is for salt-ssh to run")
	}
	if err != nil {
		fmt.Fprintln(stdio.Err, err)
		return cli.ExitFailure
	}
	return cli.ExitOK
}

// serve runs the job. once says that the folder is this run's alone.
func serve(ctx context.Context, word, loginDir string, once bool, stdio cli.Stdio, functions *env.Table) error {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // a lost connection must not skip the wipe
	home, err := enter()
	if err != nil {
		return err
	}
	if once {
		defer os.RemoveAll(home.path) // also if the job never comes
	}
	if os.Chdir(loginDir) != nil { // sudo_user may not be allowed there
		_ = os.Chdir("/")
	}
	fmt.Fprint(stdio.Out, sshrpc.Mark(word)+sshrpc.Ready+";")
	stream := sshrpc.NewStream(stdio.In, stdio.Out)
	first, err := stream.Receive()
	if err != nil {
		return err
	}
	job, err := first.Job()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	master := newMaster(stream, cancel)
	ended := make(chan sshrpc.Result, 1)
	go func() { ended <- run(ctx, home, job, master, functions) }()
	result := sshrpc.Result{Error: "the job was interrupted", Retcode: 1}
	select {
	case result = <-ended:
	case <-ctx.Done():
		select {
		case <-ended:
		case <-time.After(stopGrace):
		}
	}
	if job.Wipe {
		if err := home.wipe(job); err != nil {
			master.log(false).Error("--wipe has left files behind: " + err.Error())
		}
	}
	if err := stream.Send(result.Frame()); err != nil {
		return stream.Send(sshrpc.Result{Error: "the job ran, but " + err.Error(), Retcode: 1}.Frame())
	}
	return nil
}

func run(ctx context.Context, home *folder, job sshrpc.Job, master *master, functions *env.Table) sshrpc.Result {
	cfg, err := configure(home, job)
	if err != nil {
		return sshrpc.Result{Error: err.Error(), Retcode: 1}
	}
	minion := env.NewMinion(cfg, master.log(job.Debug), functions)
	defer minion.Python.Close()
	minion.Master = master
	var noPillar atomic.Pointer[error]
	minion.NoPillar = func(err error) { noPillar.Store(&err) }
	load := value.NewDict("fun", job.Function, "arg", job.Args.Value(), "pid", os.Getpid(), "jid", job.JID, "tgt", job.ID, "user", job.User)
	e := minion.NewEnv(env.Job{JID: job.JID, Fun: job.Function, Load: load})
	items, _ := value.Items(job.Args.Value())
	args := function.FromWire(items)

	var result function.Result
	if err := syncFor(ctx, e, job.Function, args); err != nil {
		return sshrpc.Result{Error: "the tree's extensions cannot be fetched: " + err.Error(), Retcode: 1}
	}
	f, err := e.Lookup(job.Function)
	if job.Function == sshrpc.Bootstrap {
		f = bootstrapFunc(filepath.Join(home.path, filepath.Base(os.Args[0])), job.Master)
		result, err = f.Call(ctx, e, args)
	} else if err != nil {
		return sshrpc.Result{Error: err.Error(), Retcode: 255}
	} else {
		if done, err := proc.Announce(cfg.Cachedir, load); err == nil {
			defer done()
		}
		if module, _, _ := strings.Cut(job.Function, "."); module == "pillar" || module == "config" {
			result, err = e.Invoke(ctx, job.Function, args) // Salt's salt-ssh masks no pillar
		} else {
			result, err = e.RunJob(ctx, job.Function, args)
		}
	}
	// The words are salt-call's, which is what Salt runs on the host.
	switch cause := noPillar.Load(); {
	case err == nil && result.Retcode == 0 && cause != nil: // its defaults must not pass for the pillar's values
		return sshrpc.Result{Error: fmt.Sprintf("the job ran, but without its pillar: %v", *cause), Retcode: 1}
	case err == nil:
		return sshrpc.Result{Value: wire.Marshal(result.Value), Retcode: result.Retcode, Outputter: result.Outputter}
	case errors.As(err, new(*function.ArgumentError)):
		return sshrpc.Result{Error: fmt.Sprintf("\nPassed invalid arguments: %v.\n\nUsage:", err), Usage: f.Help(), Retcode: 1}
	case errors.As(err, new(*function.InvocationError)):
		return sshrpc.Result{Error: err.Error(), Retcode: 1}
	}
	return sshrpc.Result{Error: fmt.Sprintf("Error running '%s': %v", job.Function, err), Retcode: 1}
}

// syncFor fetches the tree's extensions before a job that may use them. Salt's salt-ssh sends them with every job.
func syncFor(ctx context.Context, e *env.Env, name string, args function.Args) error {
	_, isBuiltIn := e.Functions.Lookup(name)
	if isBuiltIn && !strings.HasPrefix(name, "state.") || name == sshrpc.Bootstrap || !e.Has("saltutil.sync_all") {
		return nil
	}
	saltenvs := value.NewList("base")
	if chosen := e.SaltenvOr(args.Keywords.Text("saltenv")); chosen != "base" {
		saltenvs = value.NewList(chosen, "base")
	}
	_, err := e.Call(ctx, "saltutil.sync_all", []any{saltenvs}, value.NewDict("refresh", false))
	return err
}

// configure gives each id a configuration and a cache of its own, apart from any minion on the host.
func configure(home *folder, job sshrpc.Job) (*config.Minion, error) {
	if job.Path != "" {
		old := os.Getenv("PATH")
		if err := os.Setenv("PATH", strings.NewReplacer("${PATH}", old, "$PATH", old).Replace(job.Path)); err != nil {
			return nil, fmt.Errorf("set_path: %w", err)
		}
	}
	dir := filepath.Join(home.path, "data-"+wire.Topic(job.ID)[:16])
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	given, _ := job.Options.Value().(*value.Dict)
	options := cmp.Or(given, value.NewDict())
	options.Update(value.NewDict("id", job.ID, "root_dir", dir, "file_client", "remote", "master_type", "str", "__cli", "salt-ssh"))
	cfg, err := config.LoadMinion(config.Source{Dir: dir, Overrides: options})
	if fault, ok := errors.AsType[*config.OptionError](err); ok && options.Has(strings.Split(fault.Option, ":")[0]) {
		fault.Where = "minion_opts"
	}
	return cfg, err
}

// log returns a log whose lines go to salt-ssh.
func (m *master) log(debug bool) hclog.Logger {
	level := hclog.Warn
	if debug {
		level = hclog.Debug
	}
	return hclog.New(&hclog.LoggerOptions{Level: level, Output: m, DisableTime: true})
}
