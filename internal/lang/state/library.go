package state

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/value"
)

// Step is what a state function knows of the call it serves.
type Step struct {
	*Chunk
	// Test asks for a dry run: report what would change, and change nothing.
	Test bool
	// Saltenv is the environment that salt:// means.
	Saltenv string
	// Watched are, for mod_watch, the watched states that changed.
	Watched []*Chunk
	// Resumed says that an earlier run has begun this attempt, so that its guards have let it through.
	Resumed bool

	run   *run
	needs []*requisite
}

// Chunks returns every chunk of the run.
func (s *Step) Chunks() []*Chunk { return s.run.chunks }

// Finished returns the outcomes of the run so far, in order.
func (s *Step) Finished() (report Report) {
	for n, slot := range s.run.slots {
		select {
		case <-slot.done:
			if n.real == nil {
				report = append(report, slot.outcome)
			}
		default:
		}
	}
	slices.SortFunc(report, func(a, b *Outcome) int { return a.Number - b.Number })
	return report
}

// Required returns the states that this one requires or watches.
func (s *Step) Required() (chunks []*Chunk) {
	for _, need := range s.needs {
		if base := need.kind.base(); base == require || base == watch {
			for _, target := range need.targets {
				chunks = append(chunks, target.Chunk)
			}
		}
	}
	return distinct(chunks)
}

// PerRun returns the one T of this run, which starts as its zero value. States
// keep there what they do or learn once per run. Parallel states share it, so T brings its own lock.
func PerRun[T any](s *Step) *T {
	v, _ := s.run.shared.LoadOrStore((*T)(nil), new(T))
	return v.(*T)
}

// Function is a state function, as the engine calls it.
type Function interface {
	Params() []function.Param
	Knows(keyword string) bool
	TakesKeywords() bool
	// Strict reports whether an unknown argument fails the state.
	Strict() bool
	Apply(ctx context.Context, step *Step, keywords *value.Dict) (Result, error)
}

// Functions finds state functions by their full name.
type Functions interface {
	Lookup(name string) (Function, bool)
}

// Library serves a table of functions that return a Result, or a dict in Salt's form.
//
// A function that collects keywords gets every argument that is not the engine's.
// For any other, an unknown argument is left out with a warning, unless it is listed in Strict.
type Library[E any] struct {
	Table *function.Table[E]
	// Env returns what a function receives for one call.
	Env func(*Step) E
	// Strict names the functions for which Salt refuses an unknown argument.
	Strict []string
}

// Lookup implements Functions.
func (l *Library[E]) Lookup(name string) (Function, bool) {
	f, ok := l.Table.Lookup(name)
	return bound[E]{f, l}, ok
}

type bound[E any] struct {
	*function.Func[E]
	library *Library[E]
}

func (b bound[E]) Strict() bool { return slices.Contains(b.library.Strict, b.Name) }

func (b bound[E]) Apply(ctx context.Context, step *Step, keywords *value.Dict) (Result, error) {
	out, err := b.Run(ctx, b.library.Env(step), function.Args{Keywords: keywords})
	if err != nil {
		return Result{}, err
	}
	if result, ok := out.Value.(Result); ok {
		return result, nil
	}
	return ResultOf(out.Value)
}

// engineKeyword reports whether an argument is one that any state takes.
func engineKeyword(key string) bool {
	switch key {
	case "state", "fun", "order", "check_cmd", "cmd_opts_exclude", "failhard", "onlyif", "unless", "creates", "retry",
		"parallel", "reload_modules", "force_reload_modules", "reload_grains", "reload_pillar", "runas", "runas_password",
		"no_log", "fire_event", "saltenv", "umask", "onfail_stop", "listen_in", "aggregate":
		return true
	}
	return isRequisite(key) || inverted(key) || strings.HasPrefix(key, "__")
}

// arguments returns the keywords of a call, and warnings for those it leaves out.
func arguments(c *Chunk, f Function) (keywords *value.Dict, warnings []string, err error) {
	keywords = value.SizedDict(c.Low.Len())
	var unknown []string
	guarded := c.Low.Has("onlyif") || c.Low.Has("unless")
	for k, v := range c.Low.All() {
		switch key := value.Str(k); {
		case f.Knows(key) && key != "state" && key != "fun":
			keywords.Set(key, value.Copy(v))
		case (key == "provider" || key == "beacon") && value.Truth(v):
			return nil, nil, &function.LacksError{Function: c.FullName(), Argument: key}
		case engineKeyword(key):
		case f.TakesKeywords():
			keywords.Set(key, value.Copy(v))
		case c.Function != "mod_watch" && (!guarded || !IsCommandOption(key)):
			unknown = append(unknown, "'"+key+"'")
		}
	}
	switch last := len(unknown) - 1; {
	case last < 0:
	case !f.Strict():
		warnings = []string{Ignored(c.FullName(), unknown...)}
	case last == 0:
		err = fmt.Errorf("%s is an invalid keyword argument for '%s'", unknown[0], c.FullName())
	default:
		err = fmt.Errorf("%s and %s are invalid keyword arguments for '%s'", strings.Join(unknown[:last], ", "), unknown[last], c.FullName())
	}
	return keywords, warnings, err
}

// Ignored returns the warning for arguments, already quoted, that a function does not take.
func Ignored(function string, arguments ...string) string {
	return fmt.Sprintf("%s has no argument %s, and ignores it.", function, strings.Join(arguments, " or "))
}

// Check returns the function of a chunk, or the reasons why it cannot be called, as Errors.
func (e *Engine) Check(c *Chunk) (Function, error) {
	var problems Errors
	name := c.Low.Get("name")
	if _, isText := name.(string); !isText && value.Truth(name) {
		problems.add("ID '%s' in SLS '%s' is not formed as a string, but is a %s", c.Name, c.SLS, value.TypeName(name))
	}
	if umask, ok := c.Low.Lookup("umask"); ok && umask != nil && strings.Trim(value.Str(umask), "01234567") != "" {
		problems.add("Invalid umask: %s", value.Str(umask))
	}
	f, ok := e.States.Lookup(c.FullName())
	switch {
	case !ok && !c.Low.Has("__sls__"):
		problems.add("Specified state '%s' was not found", c.FullName())
	case !ok:
		problems.add("State '%s' was not found in SLS '%s'", c.FullName(), c.SLS)
		reason := error(&function.UnavailableError{Name: c.FullName()})
		if e.WhyMissing != nil {
			reason = e.WhyMissing(c.FullName())
		}
		problems.add("Reason: %v", reason)
	default:
		for _, p := range f.Params() {
			if p.Required && !c.Low.Has(p.Name) {
				problems.add("Missing parameter %s for state %s", p.Name, c.FullName())
			}
		}
	}
	return f, problems.orNil()
}

// failure turns an error into the result of a state.
func failure(err error) Result {
	if crash, ok := errors.AsType[*function.PanicError](err); ok {
		return Fail("An exception occurred in this state: %s\n%s", crash.Cause, crash.Stack)
	}
	return Fail("%v", err)
}
