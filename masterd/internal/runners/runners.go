// Package runners runs Salt's runner and wheel functions on the master, as jobs
// with their events. A runner that is not declared here is looked for on the
// bus, where any part may serve one.
//
// A caller's grants are checked before anything runs. A recorded call fires one new and one ret event, and a result
// that may hold a secret reaches only its caller.
package runners

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sync/semaphore"

	"github.com/natron-salt/natron/internal/busapi/cluster"
	"github.com/natron-salt/natron/internal/busapi/jobclient"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/lang/fileserver"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/pillar"
	"github.com/natron-salt/natron/internal/lang/pyhost"
	"github.com/natron-salt/natron/internal/lang/render"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/masterd/internal/runnerjob"
	"github.com/natron-salt/natron/masterd/internal/wheel"
)

// Deps is what the package uses of its master's store and cluster.
type Deps struct {
	Members *cluster.Members
	Sites   *cluster.Sites
	Events  *cluster.Events
	Budget  *cluster.Budget
}

// Env is what a runner works with.
type Env struct {
	Config *config.Master
	Conn   *rpc.Conn
	Deps
	Files  *fileserver.Server
	Pillar *pillar.Compiler
	// Functions returns the execution functions as they run on the master, over a pillar that may be nil.
	Functions func(pillar *value.Dict) render.Functions
	// ReloadModules has those look for executable modules again.
	ReloadModules func()
	// Python runs the plug-ins. It may be nil.
	Python *pyhost.Host
	// Served holds the help of the runners that other parts serve, by name.
	Served map[string]string
	// Out takes what a runner prints as it goes.
	Out io.Writer

	atWork   *sync.Map // the calls that run as jobs
	caller   subject.Caller
	jid      subject.JID
	function string // the name that the runner was called by
	notes    *[]string
	local    bool // it leaves out the minions of the sites below
	secret   bool // a runner sets it to keep its result out of the store
	// encoded, if a runner sets it, is its result. A large one is thus never decoded.
	encoded wire.Raw
	// pages is set if the caller can fetch a result in pages, and more says where they wait.
	pages *openListings
	more  subject.MoreResult
}

// note adds a line for the caller's standard error.
func (e *Env) note(format string, args ...any) {
	if e.notes != nil {
		*e.notes = append(*e.notes, fmt.Sprintf(format, args...))
	}
}

type runner = *function.Func[*Env]

// Table returns the runners.
func Table() *function.Table[*Env] {
	return function.NewTable(jobRunners(), manageRunners(), cacheRunners(), fileRunners(), eventRunners(),
		saltRunners(), sdbRunners(), syncRunners(), surveyRunners(), sshRunners(), queueRunners(), rolloutRunners(),
		reportRunners(), siteRunners())
}

// atOnce bounds the runners that work here at each depth. Those that other parts serve have bounds of their own.
const atOnce = 1024

// Service is the runners service.
type Service struct {
	env     Env
	runners *function.Table[*Env]
	wheel   *function.Table[wheel.Env]
	log     hclog.Logger

	listings openListings
	underWay *semaphore.Weighted
	slots    jobclient.RunnerSlots

	async     sync.WaitGroup
	life      context.Context
	stopAsync context.CancelFunc
}

// New subscribes.
func New(env Env, log hclog.Logger) (*Service, error) {
	env.atWork = new(sync.Map)
	s := &Service{
		env: env, runners: Table(), wheel: wheel.Table(), log: log,
		underWay: semaphore.NewWeighted(jobclient.MaxRunners), slots: jobclient.NewRunnerSlots(atOnce),
	}
	s.listings.open = map[string]*openListing{}
	if env.Python != nil {
		OfferEstate(&s.env)
	}
	s.life, s.stopAsync = context.WithCancel(context.Background())
	return s, errors.Join(
		subject.RunRunner.Serve(env.Conn, jobclient.MaxRunners+atOnce, s.run), // with room to refuse
		subject.RunAtSite.Serve(env.Conn, atOnce, s.runAtSite),
		subject.RunFromAbove.Serve(env.Conn, atOnce, s.runFromAbove),
		rpc.ServeEncoded(subject.ReadResult, env.Conn, 2*maxOpenListings, s.listings.serve),
		rpc.ServeEncoded(subject.ReadPackedResult, env.Conn, 2*maxOpenListings, s.listings.servePacked),
		subject.SyncExtensions.Serve(env.Conn, 1, s.env.syncHere),
		subject.ServeCommands(env.Conn, 256,
			map[subject.Command]subject.CommandHandler{subject.CmdPeerRunner: s.runForPeer}),
	)
}

// Run waits for ctx to end, and then ends the runners that nobody waits for.
func (s *Service) Run(ctx context.Context) error {
	<-ctx.Done()
	s.stopAsync()
	s.async.Wait()
	return nil
}

func (s *Service) run(ctx context.Context, call subject.RunnerCall) (subject.RunnerResult, error) {
	if call.Args.IsNil() {
		call.Args = wire.Marshal(value.NewList())
	}
	if !call.Caller.Trusted() {
		permission, err := subject.Authorize.Call(ctx, s.env.Conn, subject.AccessRequest{
			Caller: call.Caller, Runner: true, Wheel: call.Wheel, Functions: []string{call.Function},
			Args: []wire.Raw{call.Args},
		})
		if err != nil {
			return subject.RunnerResult{}, err
		}
		if permission.Refusal != "" {
			return subject.RunnerResult{}, subject.Refused(permission.Refusal)
		}
	}
	unrecorded := call.Unrecorded || takesSecret(call)
	if call.JID == "" && !unrecorded {
		var err error
		if call.JID, err = subject.NewJID.Call(ctx, s.env.Conn, rpc.None{}); err != nil {
			return subject.RunnerResult{}, err
		}
	}
	if !unrecorded && s.isRollout(call) {
		return subject.Orchestrate.Call(ctx, s.env.Conn, call)
	}
	if !s.underWay.TryAcquire(1) {
		return subject.RunnerResult{}, fmt.Errorf(
			"%.200s was not run, since %d runners are under way on this master: wait for some to end", call.Function,
			jobclient.MaxRunners)
	}
	if unrecorded || !call.Async {
		defer s.underWay.Release(1)
		if unrecorded {
			return s.call(ctx, call), nil
		}
		return s.recorded(ctx, call), nil
	}
	s.async.Go(func() {
		defer s.underWay.Release(1)
		ctx, cancel := context.WithTimeout(s.life, jobclient.RunnerTimeout)
		defer cancel()
		s.recorded(ctx, call)
	})
	return subject.RunnerResult{JID: call.JID}, nil
}

// takesSecret reports whether a call's arguments hold a password or a token: an auth runner, here or at a site.
func takesSecret(call subject.RunnerCall) bool {
	if call.Function != subject.SiteRunner {
		return strings.HasPrefix(call.Function, "auth.")
	}
	items, _ := value.Items(call.Args.Value())
	args := function.FromWire(items)
	name := args.Keywords.Get("runner")
	if len(args.Positional) > 1 {
		name = args.Positional[1]
	}
	return strings.HasPrefix(value.Str(function.Scalar(name)), "auth.")
}

// recorded runs a call as a job.
// A store that fails does not stop it, since runners are how an operator looks into that.
func (s *Service) recorded(ctx context.Context, call subject.RunnerCall) subject.RunnerResult {
	job := runnerjob.New(call, s.env.Config, s.env.Members.Boot)
	s.env.Events.Log.Offer(job.Opening(s.env.Events)...)
	s.env.atWork.Store(job, call)
	result := s.call(ctx, call)
	s.env.atWork.Delete(job)
	result.JID = call.JID
	job.Interrupted = result.Retcode != 0 && s.life.Err() != nil
	store, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	if err := s.env.Events.Returns.Append(store, s.env.Events.Records(job.Ret(result))...); err != nil {
		result.Notes = append(result.Notes, "the result was not stored: "+err.Error())
	}
	return result
}

// isRollout reports whether a call is of an orchestration, which the rollouts service runs unless a plug-in
// replaces the runner.
func (s *Service) isRollout(call subject.RunnerCall) bool {
	if call.Wheel || !subject.IsOrchestration(call.Function) {
		return false
	}
	if findExecutable(runnerDirs(s.env.Config), "state") != "" {
		return false
	}
	python, err := s.env.Python.Resolve(pyhost.Runners, call.Function, true)
	return err == nil && python == nil
}

// call finds who does a call's work.
func (s *Service) call(ctx context.Context, call subject.RunnerCall) subject.RunnerResult {
	module, _, _ := strings.Cut(call.Function, ".")
	executable := ""
	if !call.Wheel {
		executable = findExecutable(runnerDirs(s.env.Config), module)
	}
	if executable == "" {
		_, isWheel := s.wheel.Lookup(call.Function)
		switch python, err := s.env.Python.Resolve(kindOf(call), call.Function, isWheel || !call.Wheel); {
		case err != nil:
			return jobclient.RunnerFailure(err)
		case python != nil:
			return s.runPython(ctx, call)
		}
	}
	if _, own := s.runners.Lookup(call.Function); own || call.Wheel || executable != "" {
		return s.slots.Run(ctx, call, func(ctx context.Context) subject.RunnerResult {
			return s.work(ctx, call, executable)
		})
	}
	served, err := subject.Runner(call.Function).Call(ctx, s.env.Conn, call)
	switch {
	case err == nil:
		return served
	case !errors.Is(err, rpc.ErrNoService):
		return jobclient.RunnerFailure(err)
	case module == "reactor" && s.env.Served[call.Function] != "":
		return jobclient.RunnerFailure(fmt.Errorf("%s needs a process of reactors, and none is connected: "+
			"start `natron reactors`", call.Function))
	}
	if _, err = s.env.Python.Resolve(pyhost.Runners, call.Function, false); err == nil {
		return s.runPython(ctx, call)
	}
	failed := jobclient.RunnerFailure(&function.UnavailableError{Name: call.Function})
	failed.Unknown = true
	if missing, ok := errors.AsType[*function.UnavailableError](err); ok && missing.Reason != "" {
		failed.Notes = []string{missing.Reason}
	} else if near := config.Nearest(call.Function,
		append(s.runners.Names(), slices.Collect(maps.Keys(s.env.Served))...)); near != "" {
		failed.Notes = []string{"did you mean " + near + "?"}
	}
	return failed
}

// work runs a wheel function, an executable, or a runner of this package.
func (s *Service) work(ctx context.Context, call subject.RunnerCall, executable string) subject.RunnerResult {
	items, _ := value.Items(call.Args.Value())
	var notes []string
	env := s.env
	env.caller = call.Caller
	env.jid = call.JID
	env.function = call.Function
	// Templates and minions see the data of their own site alone, as they do in the mine.
	env.local = call.Local || call.Unrecorded || call.Caller.Minion != ""
	env.secret = call.Local
	var stdout printed
	env.Out = &stdout
	env.notes = &notes
	if call.Pages && !call.Async && call.Caller.Cause == "" { // the event of a reaction keeps all of the result
		env.pages = &s.listings
	}
	if call.Function == "doc.runner" {
		env.Served = withExecutables(env.Served, runnerDirs(env.Config))
	}
	var result function.Result
	var err error
	switch args := function.FromWire(items); {
	case call.Wheel:
		result, err = s.wheel.Call(ctx, wheel.Env{Config: env.Config, Conn: env.Conn, Caller: call.Caller},
			call.Function, args)
	case executable != "":
		result, err = s.runExecutable(ctx, executable, call, args)
	default:
		result, err = s.runners.Call(ctx, &env, call.Function, args)
	}
	if fault, ok := errors.AsType[*function.PanicError](err); ok {
		s.log.Error("a runner panicked", "function", call.Function, "panic", fault.Cause, "stack", fault.Stack)
	}
	if err != nil {
		return jobclient.RunnerFailure(err)
	}
	if env.encoded == nil {
		env.encoded = wire.Marshal(result.Value)
	}
	return stdout.addTo(subject.RunnerResult{
		Value: env.encoded, Retcode: result.Retcode, Outputter: result.Outputter, Notes: notes,
		Secret: env.secret || call.Wheel && wheel.Secret(call.Function),
		More:   env.more,
	})
}

func (s *Service) runForPeer(ctx context.Context, id subject.MinionID, load wire.Fields) (any, error) {
	items, _ := value.Items(load.Get("arg").Value())
	var noParse []string
	_ = function.Convert(load.Get("no_parse").Value(), &noParse) // without it, all is parsed
	call := subject.RunnerCall{
		Caller: subject.Caller{Minion: id}, Function: load.Text("fun"),
		Args: wire.Marshal(function.ParseInput(items, noParse...).Wire()),
	}
	call.Unrecorded = !s.env.Budget.Afford(id, 3*len(call.Args)+1024)
	result, err := s.run(ctx, call)
	if rpc.CodeOf(err) == rpc.Forbidden {
		return value.NewDict(), nil
	}
	return result.Value, err
}
