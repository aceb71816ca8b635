// Package env is what execution functions and states receive: the minion's
// options, grains and pillar, its other functions, its files, its programs and
// its master.
//
// A Minion lives as long as the process, and an Env as long as one job. A job
// works on its own copies of grains and pillar, made at their first use, so
// what a template does to them reaches no other job. An Env may be used from
// several goroutines as long as none changes those dicts.
package env

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/pyhost"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/account"
	"github.com/natron-salt/natron/minion/internal/command"
	"github.com/natron-salt/natron/minion/internal/extension"
	"github.com/natron-salt/natron/minion/internal/files"
)

type (
	// Func is an execution function.
	Func = function.Func[*Env]
	// Table holds execution functions.
	Table = function.Table[*Env]
)

// Job says which job a function runs for.
type Job struct {
	JID, Fun string
	// Load is the whole publication, or what stands for it in salt-call.
	Load *value.Dict
	// Published is true if a master sent the job.
	Published bool
}

// Env is one job's view of the minion. To vary it, copy the struct.
type Env struct {
	*Minion
	Job   Job
	Files *files.Client

	// Opts is the dict that config.get and templates see. It is shared with
	// other jobs: replace it with a clone instead of changing it.
	Opts *value.Dict
	// Saltenv is where salt:// leads when a call names no environment; "" is base.
	Saltenv string
	// Direct is true only for the function that the job itself names. That one
	// masks pillar and runs commands through a shell, as in Salt.
	Direct bool
	// RunAs and Umask are those of the state being applied, for programs that ask for none.
	RunAs, Umask string

	grains, pillar *slot
	memo           *sync.Map
}

// slot holds a job's copy of a dict.
type slot struct {
	mu   sync.Mutex
	dict *value.Dict
}

func (s *slot) get(load func() *value.Dict) *value.Dict {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.dict == nil {
		s.dict = load()
	}
	return s.dict
}

// renew refills the dict in place, since templates of the job may hold it.
func (s *slot) renew(from *value.Dict) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.dict != nil {
		s.dict.Clear()
		s.dict.Update(from.Copy())
	}
}

// NewEnv returns the view of one job.
func (m *Minion) NewEnv(job Job) *Env { return m.NewEnvFor(context.Background(), job) }

// NewEnvFor is NewEnv for a job whose context may prefer one of several masters. Its options and grains name that one.
func (m *Minion) NewEnvFor(ctx context.Context, job Job) *Env {
	account.Forget()
	opts := m.Config.Opts
	if m.Master != nil {
		opts = opts.Clone()
		opts.Update(m.Master.InUse(ctx))
	}
	source := m.Source
	if source == nil {
		source = files.NewRemote(m.Master)
	}
	return &Env{
		Minion: m, Job: job, Files: files.New(m.Config, source), Opts: opts, Saltenv: m.Config.Saltenv,
		grains: &slot{}, pillar: &slot{}, memo: &sync.Map{},
	}
}

// Grains returns the job's grains.
func (e *Env) Grains() *value.Dict {
	return e.grains.get(func() *value.Dict { return e.CurrentGrains().Copy() })
}

// CurrentGrains is SharedGrains, in which the grain master names the job's master, unless the operator has set it.
func (e *Env) CurrentGrains() *value.Dict {
	grains, inUse := e.SharedGrains(), e.Opts.Get("master")
	configured := e.Config.Opts.Get("master")
	if value.Equal(inUse, configured) || !value.Equal(grains.Get("master"), configured) {
		return grains
	}
	grains = grains.Clone()
	grains.Set("master", inUse)
	return grains
}

// Pillar returns the job's pillar. One that could not be had holds only _errors.
func (e *Env) Pillar() *value.Dict {
	return e.pillar.get(func() *value.Dict {
		if e.HeldPillar() == nil {
			if err := e.LoadPillar(context.Background(), false); err != nil {
				e.Log.Error("there is no pillar: " + err.Error())
				if e.NoPillar != nil {
					e.NoPillar(err)
				}
				return value.NewDict("_errors", value.NewList(err.Error()))
			}
		}
		return e.HeldPillar().Copy()
	})
}

// WithGrains returns a copy of e that has the given grains, and takes them over.
func (e *Env) WithGrains(grains *value.Dict) *Env {
	varied := *e
	varied.grains = &slot{dict: cmp.Or(grains, value.NewDict())}
	return &varied
}

// WithPillar returns a copy of e that has the given pillar, and takes it over.
func (e *Env) WithPillar(pillar *value.Dict) *Env {
	varied := *e
	varied.pillar = &slot{dict: cmp.Or(pillar, value.NewDict())}
	return &varied
}

// RenewGrains replaces the job's grains with the minion's current ones.
func (e *Env) RenewGrains() { e.grains.renew(e.CurrentGrains()) }

// SaltenvOr returns the environment that a call means by its saltenv argument.
func (e *Env) SaltenvOr(given string) string { return cmp.Or(given, e.Saltenv, "base") }

// Memo returns the job's one value of type T, which starts as the zero value.
// It is Salt's __context__: a place for what is worth remembering during a run.
func Memo[T any](e *Env) *T {
	held, _ := e.memo.LoadOrStore((*T)(nil), new(T))
	return held.(*T)
}

// Lookup returns an execution function, or an *function.UnavailableError. Of those of one name an executable comes
// first, then the operator's Python, then Go's, then the installed Salt's.
func (e *Env) Lookup(name string) (*Func, error) {
	module, _, _ := strings.Cut(name, ".")
	listed := func(list []string) bool { return slices.Contains(list, module) || slices.Contains(list, name) }
	if listed(e.Config.DisableModules) || len(e.Config.WhitelistModules) > 0 && !listed(e.Config.WhitelistModules) {
		return nil, &function.UnavailableError{Name: name}
	}
	f, missing := e.native(name)
	if e.Extensions().Has(extension.Modules, module) {
		return f, missing
	}
	inGo := f != nil && !e.LeavesToSalt(pyhost.Modules, name) || IsDaemonFunction(name)
	described, err := e.Python.Resolve(pyhost.Modules, name, inGo)
	switch {
	case err != nil:
		return nil, err
	case described != nil:
		return pythonFunc(described), nil
	}
	return f, missing
}

// native returns the function of an executable, or else Go's.
func (e *Env) native(name string) (*Func, error) {
	program, err := e.Extensions().Find(extension.Modules, name)
	if err == nil {
		return extensionFunc(program, name), nil
	}
	if f, ok := e.Functions.Lookup(name); ok {
		return f, nil
	}
	return nil, err
}

// Has reports whether there is such an execution function.
func (e *Env) Has(name string) bool {
	_, err := e.Lookup(name)
	return err == nil
}

// Names returns the names of all execution functions but the installed Salt's, sorted.
func (e *Env) Names() []string {
	names := e.Functions.Names()
	for _, program := range e.Extensions().All(extension.Modules) {
		functions, _ := program.Functions() // Lookup tells why one has none
		for name := range functions.All() {
			names = append(names, program.Name+"."+value.Str(name))
		}
	}
	for _, f := range e.Python.OwnFunctions(pyhost.Modules) {
		names = append(names, f.Name)
	}
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool { return !e.Has(name) })
}

// Invoke calls an execution function on behalf of another, and returns its retcode too.
func (e *Env) Invoke(ctx context.Context, name string, args function.Args) (function.Result, error) {
	f, err := e.Lookup(name)
	if err != nil {
		return function.Result{}, err
	}
	if e.Direct {
		nested := *e
		nested.Direct = false
		e = &nested
	}
	if intercept, ok := ctx.Value(interceptorKey{}).(Interceptor); ok {
		return intercept(name, args, func() (function.Result, error) { return e.dispatch(ctx, f, args) })
	}
	return e.dispatch(ctx, f, args)
}

// Interceptor answers a call itself, or lets it through with run.
type Interceptor func(name string, args function.Args, run func() (function.Result, error)) (function.Result, error)

type interceptorKey struct{}

// WithInterceptor puts intercept before every function that a template or another function calls under ctx.
func WithInterceptor(ctx context.Context, intercept Interceptor) context.Context {
	return context.WithValue(ctx, interceptorKey{}, intercept)
}

// Call is Invoke for the value alone. With Has and Names it makes an Env the
// salt[...] of templates. Kwargs may be nil.
func (e *Env) Call(ctx context.Context, name string, args []any, kwargs *value.Dict) (any, error) {
	result, err := e.Invoke(ctx, name, function.Args{Positional: args, Keywords: kwargs})
	return result.Value, err
}

// ExtensionArgs are the arguments of a function that an extension offers.
type ExtensionArgs struct {
	Args   []any       `arg:"*args"`
	Kwargs *value.Dict `arg:"**kwargs"`
}

// ExtensionRequest returns what an extension is told about a call.
func (e *Env) ExtensionRequest(name string, a ExtensionArgs) *value.Dict {
	_, fun, _ := strings.Cut(name, ".")
	return value.NewDict("function", fun, "args", value.NewList(a.Args...), "kwargs", a.Kwargs, "id", e.Opts.Text("id"),
		"saltenv", e.SaltenvOr(""), "test", value.Truth(e.Opts.Get("test")), "grains", e.Grains(), "pillar", e.Pillar())
}

func extensionFunc(program *extension.Program, name string) *Func {
	functions, _ := program.Functions()
	doc := functions.Text(strings.TrimPrefix(name, program.Name+"."))
	return function.Define(name, doc, func(ctx context.Context, e *Env, a ExtensionArgs) (any, error) {
		reply, err := program.Call(ctx, e.ExtensionRequest(name, a))
		if code, ok := reply.Get("retcode").(int); ok {
			function.SetRetcode(ctx, code)
		}
		return reply.Get("return"), err
	})
}

// Run runs a program. It fails only if the program could not start or ctx ended.
func (e *Env) Run(ctx context.Context, spec command.Spec) (command.Result, error) {
	spec.User, spec.Umask = cmp.Or(spec.User, e.RunAs), cmp.Or(spec.Umask, e.Umask)
	spec.Inherited = e.Environ()
	return e.Runner.Run(ctx, spec)
}

// Exec runs a program without a shell.
func (e *Env) Exec(ctx context.Context, args ...string) (command.Result, error) {
	return e.Run(ctx, command.Spec{Args: args})
}

// Output runs a program without a shell and returns what it prints. A status other than 0 is an error.
func (e *Env) Output(ctx context.Context, args ...string) (string, error) {
	result, err := e.Exec(ctx, args...)
	return result.Stdout, cmp.Or(err, result.Err(args[0]))
}

// ErrNoMaster is the error of a request from a minion that has no master.
var ErrNoMaster = errors.New("this needs a master, and the minion runs without one (file_client: local or --local)")

// Request sends one of Salt's commands to the master.
func (e *Env) Request(ctx context.Context, cmd string, load *value.Dict) (any, error) {
	if e.Master == nil {
		return nil, ErrNoMaster
	}
	return e.Master.Request(ctx, cmd, load)
}

// Announce sends a _minion_event to every master. Without a master there is nobody to hear it, which is no error.
func (e *Env) Announce(ctx context.Context, load *value.Dict) error {
	if e.Master == nil {
		return nil
	}
	return e.Master.Announce(ctx, load)
}

// FireForJob sends an event about the job itself to the master that published it, as Salt does, and to every master if
// none did.
func (e *Env) FireForJob(ctx context.Context, load *value.Dict) error {
	if e.Master == nil || !e.Job.Published {
		return e.Announce(ctx, load)
	}
	_, err := e.Master.Request(ctx, "_minion_event", load)
	return err
}

// EventLoad returns the load of a _minion_event.
func EventLoad(tag string, data any) *value.Dict {
	return value.NewDict("tag", tag, "data", data, "pretag", nil)
}
