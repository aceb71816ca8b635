package env

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/lang/fileserver/pyfs"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/pyhost"
	"github.com/natron-salt/natron/internal/python/fnmatch"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/extension"
	"github.com/natron-salt/natron/minion/internal/files"
)

// pythonIdleTimeout is how long a minion keeps Salt in memory after its last use.
const pythonIdleTimeout = time.Minute

// daemonFunctions work on what the daemon holds. Salt's own would look for salt-minion's sockets and files, so
// plug-ins get Go's, and Salt's never stand in for one that Go lacks.
var daemonFunctions = strings.Fields(`beacons.* event.* mine.* publish.* saltutil.* schedule.* state.*
	grains.append grains.del* grains.remove grains.set* pillar.data pillar.ext pillar.items sys.reload_modules`)

// IsDaemonFunction reports whether a name is one of those.
func IsDaemonFunction(name string) bool {
	return slices.ContainsFunc(daemonFunctions, func(pattern string) bool { return fnmatch.Match(pattern, name) })
}

// PackageFamilies are the values of os_family on which Go manages packages. On any other, Salt's modules do.
var PackageFamilies = []string{"Debian", "RedHat", "Suse"}

// LeavesToSalt reports whether one of Go's functions or states cannot work on this host, where Salt's may.
func (e *Env) LeavesToSalt(kind pyhost.Kind, name string) bool {
	module, _, _ := strings.Cut(name, ".")
	if module != "pkg" && module != "pkgrepo" || !e.Python.Available() {
		return false
	}
	if slices.Contains(PackageFamilies, e.SharedGrains().Text("os_family")) {
		return false
	}
	installed, _ := e.Python.Resolve(kind, name, false)
	return installed != nil
}

// newPython returns the Python host of a minion.
func (m *Minion) newPython() *pyhost.Host {
	host := pyhost.New(m.Config.Opts, m.Log.Named("python"))
	host.IdleTimeout = pythonIdleTimeout
	host.OwnView = func() pyhost.View { return pyhost.View{Grains: m.SharedGrains(), Pillar: m.HeldPillar()} }
	return host
}

// PythonHost returns the host of plug-ins. With PythonView it lets templates use Python renderers and filters.
func (e *Env) PythonHost() *pyhost.Host { return e.Python }

// PythonView returns the job as a plug-in sees it.
func (e *Env) PythonView() pyhost.View {
	return pyhost.View{Opts: e.Opts, Grains: e.Grains(), Pillar: e.Pillar(), Answers: e.PythonAnswers()}
}

// PythonAnswers returns what the job's plug-ins may ask for.
func (e *Env) PythonAnswers() pyhost.Answers {
	answers := pyhost.Answers{}
	e.Python.Offer(answers, pyhost.Modules, pyhost.Natives{
		Preferred: e.preferredFunctions, Call: e.Invoke,
		Has: func(name string) bool {
			f, _ := e.native(name)
			return f != nil
		},
	})
	if e.Host != nil {
		for kind, isWheel := range map[pyhost.Kind]bool{pyhost.Runners: false, pyhost.Wheel: true} {
			e.Python.Offer(answers, kind, pyhost.Natives{
				Call: func(ctx context.Context, name string, args function.Args) (function.Result, error) {
					run := func() (function.Result, error) { return e.Host.Run(ctx, name, isWheel, args) }
					if intercept, ok := ctx.Value(interceptorKey{}).(Interceptor); ok && !isWheel {
						through := []any{name, value.NewList(args.Positional...), args.Keywords}
						return intercept("saltutil.runner", function.Args{Positional: through}, run)
					}
					return run()
				},
			})
		}
	}
	if local, ok := e.Files.Source.(*files.Local); ok {
		pyfs.Offer(answers, local.Server)
	}
	answers["master.request"] = func(ctx context.Context, args pyhost.Values) (any, error) {
		return e.requestForPython(ctx, args.Dict(0).Clone())
	}
	return answers
}

// requestForPython sends one of Salt's requests under this minion's own session.
func (e *Env) requestForPython(ctx context.Context, load *value.Dict) (any, error) {
	cmd := load.Text("cmd")
	for _, key := range []string{"cmd", "id", "tok"} {
		load.Delete(key)
	}
	if cmd == "_pillar" && e.Master != nil {
		return e.Master.Pillar(ctx, load)
	}
	return e.Request(ctx, cmd, load)
}

// PythonArgs are those of a Python function, which also gets the job's __pub_ keywords if it takes any.
type PythonArgs struct {
	Args   []any       `arg:"*args"`
	Kwargs *value.Dict `arg:"**kwargs,private"`
}

func pythonFunc(f *pyhost.Function) *Func {
	return function.Define(f.Name, strings.TrimSpace(f.Doc), func(ctx context.Context, e *Env, a PythonArgs) (any, error) {
		result, err := e.Python.Invoke(ctx, pyhost.Invocation{
			Kind: pyhost.Modules, Name: f.Name, Args: function.Args{Positional: a.Args, Keywords: a.Kwargs},
			View: e.PythonView(),
		})
		function.SetRetcode(ctx, result.Retcode)
		if result.Outputter != "" {
			function.SetOutputter(ctx, result.Outputter)
		}
		return result.Value, err
	})
}

// orPython returns Salt's function in place of Go's for a call with an argument that only Salt implements.
func (e *Env) orPython(f *Func, args function.Args) *Func {
	if f.Lacked(args.Keywords) == nil || IsDaemonFunction(f.Name) {
		return f
	}
	if installed, _ := e.Python.Resolve(pyhost.Modules, f.Name, false); installed != nil {
		return pythonFunc(installed)
	}
	return f
}

// HasModule reports whether salt.NAME means anything. Unlike Names, it starts Python only for a name that Go lacks.
func (e *Env) HasModule(name string) bool {
	if slices.Contains(e.moduleNames(), name) || e.Extensions().Has(extension.Modules, name) {
		return true
	}
	module, err := e.Python.Describe(pyhost.Modules, name)
	return err == nil && len(module.Functions) > 0
}
