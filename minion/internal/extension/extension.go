// Package extension finds and runs executable extensions: programs in
// _modules, _states or _grains that read one JSON request on standard input
// and write one JSON reply on standard output. docs/reference/extensions.md has the format.
package extension

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/pyhost"
	"github.com/natron-salt/natron/internal/python/pyjson"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/command"
)

// Kind is a kind of extension, and the name of its folder.
type Kind string

// The kinds.
const (
	Modules Kind = "modules"
	States  Kind = "states"
	Grains  Kind = "grains"
)

// quickTimeout bounds the requests that no job waits for: describe and grains.
const quickTimeout = 30 * time.Second

// Program is one extension.
type Program struct {
	Name, Path string

	set       *Set
	once      sync.Once
	functions *value.Dict
	problem   error
}

// Set holds the extensions that were on disk when it first looked. It is safe for concurrent use.
type Set struct {
	runner   command.Runner
	log      hclog.Logger
	programs map[Kind]func() map[string]*Program
}

// NewSet returns the extensions in extension_modules and the options module_dirs, states_dirs and grains_dirs.
func NewSet(cfg *config.Minion, runner command.Runner, log hclog.Logger) *Set {
	s := &Set{runner: runner, log: log, programs: map[Kind]func() map[string]*Program{}}
	for kind, dirs := range map[Kind][]string{Modules: cfg.ModuleDirs, States: cfg.StatesDirs, Grains: cfg.GrainsDirs} {
		s.programs[kind] = sync.OnceValue(func() map[string]*Program {
			return s.scan(append(slices.Clip(dirs), filepath.Join(cfg.ExtensionModules, string(kind))))
		})
	}
	return s
}

// scan prefers the first folder. It leaves Python modules to the Python host.
func (s *Set) scan(dirs []string) map[string]*Program {
	programs := map[string]*Program{}
	for _, dir := range dirs {
		entries, _ := os.ReadDir(dir) // most hosts have none
		for _, entry := range entries {
			name, _, _ := strings.Cut(entry.Name(), ".")
			path := filepath.Join(dir, entry.Name())
			info, err := os.Stat(path)
			isProgram := err == nil && !info.IsDir() && info.Mode()&0o111 != 0 && !pyhost.IsSource(path)
			if isProgram && name != "" && name[0] != '_' && programs[name] == nil {
				programs[name] = &Program{Name: name, Path: path, set: s}
			}
		}
	}
	return programs
}

// Has reports whether a program serves a module. It then beats its Python twin, so that one tree can serve a
// minion that has no Python.
func (s *Set) Has(kind Kind, module string) bool { return s.programs[kind]()[module] != nil }

// All returns the extensions of a kind, by name.
func (s *Set) All(kind Kind) []*Program {
	return slices.SortedFunc(maps.Values(s.programs[kind]()), func(a, b *Program) int { return strings.Compare(a.Name, b.Name) })
}

// Functions returns the names that the program offers, without its own, and their descriptions.
func (p *Program) Functions() (*value.Dict, error) {
	p.once.Do(func() {
		var reply *value.Dict
		reply, p.problem = p.ask(context.Background(), value.NewDict("action", "describe"), quickTimeout)
		if p.functions = reply.Dict("functions"); p.functions == nil && p.problem == nil {
			p.problem = fmt.Errorf(`%s must answer "describe" with {"functions": {name: description}}`, p.Path)
		}
	})
	return p.functions, p.problem
}

// Find returns the program that offers a function such as "acme.deploy". With
// none, the error says so, and why if a file has the module's name.
func (s *Set) Find(kind Kind, name string) (*Program, error) {
	module, fun, _ := strings.Cut(name, ".")
	p := s.programs[kind]()[module]
	if p == nil {
		return nil, &function.UnavailableError{Name: name}
	}
	functions, err := p.Functions()
	if err != nil {
		return nil, &function.UnavailableError{Name: name, Reason: err.Error()}
	} else if !functions.Has(fun) {
		return nil, &function.UnavailableError{Name: name}
	}
	return p, nil
}

// Call runs one of the program's functions. The request gets its action here.
func (p *Program) Call(ctx context.Context, request *value.Dict) (*value.Dict, error) {
	request.Set("action", "call")
	return p.ask(ctx, request, 0)
}

func (p *Program) ask(ctx context.Context, request *value.Dict, timeout time.Duration) (*value.Dict, error) {
	text, err := pyjson.Dumps(request, pyjson.Options{Default: pyjson.Repr})
	if err != nil {
		return nil, err
	}
	result, err := p.set.runner.Run(ctx, command.Spec{Args: []string{p.Path}, Dir: "/", Stdin: text + "\n", KeepLocale: true, Timeout: timeout})
	if err != nil {
		return nil, err
	} else if result.TimedOut {
		return nil, fmt.Errorf("%s gave no answer within %v", p.Path, timeout)
	} else if err := result.Err(p.Path); err != nil {
		return nil, err
	}
	if result.Stderr != "" {
		p.set.log.Info("an extension wrote to standard error", "path", p.Path, "text", result.Stderr)
	}
	answer, err := pyjson.Loads(result.Stdout)
	reply, ok := answer.(*value.Dict)
	if err != nil || !ok {
		return nil, fmt.Errorf("%s must write one JSON object to standard output, and anything else to standard error", p.Path)
	}
	if problem := reply.Get("error"); problem != nil {
		return nil, errors.New(value.Str(problem))
	}
	return reply, nil
}

// Grains asks every grains extension, in the order of their names. One that
// fails is logged and left out, as in Salt.
func (s *Set) Grains(ctx context.Context, core *value.Dict) []*value.Dict {
	var layers []*value.Dict
	for _, p := range s.All(Grains) {
		reply, err := p.ask(ctx, value.NewDict("action", "grains", "grains", core), quickTimeout)
		if err == nil && reply.Dict("grains") == nil {
			err = fmt.Errorf(`%s must answer with {"grains": {name: value}}`, p.Path)
		}
		if err != nil {
			s.log.Error("custom grains are missing: " + err.Error())
			continue
		}
		layers = append(layers, reply.Dict("grains"))
	}
	return layers
}
