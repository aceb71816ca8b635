package reactor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"strings"
	"sync"
	"time"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/lang/fileserver"
	"github.com/natron-salt/natron/internal/lang/pyhost"
	"github.com/natron-salt/natron/internal/lang/render"
	"github.com/natron-salt/natron/internal/lang/state"
	"github.com/natron-salt/natron/internal/python/fnmatch"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/subprocess"
	"github.com/natron-salt/natron/internal/sys/textfile"
)

// renderLimit bounds the time of one rule's templates for one event.
const renderLimit = 5 * time.Minute

var errRenderLimit = fmt.Errorf("rendering passed its time limit of %v: move slow work into a runner or a script",
	renderLimit)

// file is a reactor file or a script, as found on this master's disk for one event.
type file struct {
	name, path, saltenv string
	script              bool
}

// find looks for the files of a ref. Nothing is remembered, so an edit counts from the next event on.
func (r *Reactor) find(ref ref, mayBeScript bool) (files []file, err error) {
	if rest, served := strings.CutPrefix(ref.path, "salt://"); served {
		files, err = r.findServed(rest)
	} else {
		for _, path := range fileserver.Glob(ref.path) {
			files = append(files, file{name: path, path: path})
		}
	}
	if err == nil && len(files) == 0 {
		err = fmt.Errorf("there is no file %s: create it, or take it out of the reactor option", ref.path)
	}
	for i := 0; i < len(files) && mayBeScript && err == nil; i++ {
		if f := &files[i]; ref.script || !strings.HasSuffix(f.name, ".sls") {
			f.script, err = isScript(*f, ref.script)
		}
	}
	return files, err
}

func (r *Reactor) findServed(rest string) (files []file, err error) {
	saltenv, pattern := fileserver.SplitQuery("base", rest)
	names := []string{pattern}
	if fnmatch.HasWildcard(pattern) {
		if names, err = r.env.Files.Files(saltenv, ""); err != nil {
			return nil, err
		}
	}
	for _, name := range names {
		if name != pattern && (!fnmatch.Match(pattern, name) ||
			strings.Count(name, "/") != strings.Count(pattern, "/")) {
			continue
		}
		found, err := r.env.Files.Find(saltenv, "|"+name)
		if err != nil {
			return nil, err
		}
		if found != nil {
			files = append(files, file{name: "salt://" + name, path: found.Path, saltenv: saltenv})
		}
	}
	return files, nil
}

// isScript goes by the first bytes, since an SLS file may have any name and be executable by accident.
func isScript(f file, declared bool) (bool, error) {
	info, err := os.Stat(f.path)
	if err != nil || !declared && !subprocess.Is(f.path) {
		return false, err
	}
	if info.Mode()&0o111 == 0 {
		return false, fmt.Errorf("%s is a script but not executable: run chmod +x on it", f.name)
	}
	return true, nil
}

// render returns the reactions of SLS files. As in Salt, a file that fails leaves the others to react,
// an ID replaces the same one of an earlier file, and the order is that of states without state_auto_order.
func (r *Reactor) render(
	ctx context.Context, files []file, e subject.Event, functions render.Functions,
) (reactions []reaction, faults []error) {
	ctx, cancel := context.WithTimeoutCause(ctx, renderLimit, errRenderLimit)
	defer cancel()
	defer func() { // a minion chooses the data, and the event would come again after a restart
		if fault := recover(); fault != nil {
			r.log.Error("rendering a reaction panicked", "event", e.ID, "panic", fault, "stack", string(debug.Stack()))
			reactions = nil
			faults = append(faults, errors.New("internal error; the master's log has the details"))
		}
	}()
	scope := &render.Scope{
		Opts: r.env.Config.Opts, Grains: r.grains(), Files: render.FilesOf(r.env.Files), Functions: functions,
		Log: r.log,
	}
	vars := value.NewDict("tag", e.Tag, "data", e.Data.Value(), "sender", e.Sender, "site", e.Site, "event_id", e.ID)
	all := state.High{Dict: value.NewDict()}
	for _, f := range files {
		if high, err := renderFile(ctx, scope, f, vars); err != nil {
			faults = append(faults, fmt.Errorf("%s: %w", f.name, err))
		} else {
			all.Update(high.Dict)
		}
	}
	if all.Len() == 0 {
		return nil, faults
	}
	plan, err := (&state.Engine{States: noStates{}}).Order(all)
	if err != nil {
		return nil, append(faults, err)
	}
	for _, chunk := range plan.Chunks() {
		arguments := chunk.Low.Clone()
		for _, key := range arguments.Keys() {
			if text := value.Str(key); strings.HasPrefix(text, "__") || ownKeys[text] ||
				key == "name" && chunk.Name == chunk.ID {
				arguments.Delete(key)
			}
		}
		if parsed, err := parseReaction(chunk.ID, chunk.Module, chunk.Function, arguments); err != nil {
			faults = append(faults, fmt.Errorf("%s: %w", chunk.SLS, err))
		} else {
			parsed.key = chunk.Tag()
			reactions = append(reactions, parsed)
		}
	}
	return reactions, faults
}

// ownKeys only say what a reaction is and where it stands in the order.
var ownKeys = map[string]bool{"state": true, "fun": true, "order": true, "name_order": true, "require": true}

func renderFile(ctx context.Context, scope *render.Scope, f file, vars *value.Dict) (high state.High, err error) {
	text, err := textfile.Read(f.path)
	if err != nil {
		return high, err
	}
	data, err := scope.Render(ctx, render.Source{
		Text: text, Name: f.name, Path: f.path, Saltenv: f.saltenv, Vars: vars,
	})
	if err != nil {
		return high, err
	}
	for _, key := range []string{"include", "extend", "exclude"} {
		if d, _ := data.(*value.Dict); d.Has(key) {
			return high, fmt.Errorf(
				"a reactor file cannot have %s: list the other file in the reactor option, or use Jinja's include", key)
		}
	}
	if high, err = (&state.Compiler{NoAutoOrder: true}).Adopt(ctx, "base", f.name, data); err == nil {
		err = high.Verify()
	}
	return high, err
}

type noStates struct{}

func (noStates) Lookup(string) (state.Function, bool) { return nil, false }

// lazyFunctions is the salt[...] of one event. Most templates call nothing, and then no options or grains are copied.
type lazyFunctions struct {
	render.Functions
	own func() render.Functions
	// prepare is given each call's context and name first, and may refuse it.
	prepare func(ctx context.Context, name string) (context.Context, error)
}

func (r *Reactor) functions(prepare func(context.Context, string) (context.Context, error)) render.Functions {
	return lazyFunctions{r.catalog, sync.OnceValue(func() render.Functions {
		return r.env.Functions(r.env.Config.Opts.Copy(), r.grains().Copy(), nil)
	}), prepare}
}

// PythonHost and PythonView let a file use Python renderers and filters.
func (l lazyFunctions) PythonHost() *pyhost.Host {
	return (&render.Scope{Functions: l.Functions}).PythonHost()
}

func (l lazyFunctions) PythonView() pyhost.View {
	view := (&render.Scope{Functions: l.own()}).PythonView()
	for question, answer := range view.Answers {
		if !strings.HasSuffix(question, ".call") {
			continue
		}
		view.Answers[question] = func(ctx context.Context, args pyhost.Values) (any, error) {
			ctx, err := l.prepare(ctx, args.Text(0))
			if err != nil {
				return nil, err
			}
			return answer(ctx, args)
		}
	}
	return view
}

func (l lazyFunctions) Call(ctx context.Context, name string, args []any, kwargs *value.Dict) (any, error) {
	ctx, err := l.prepare(ctx, name)
	if err != nil {
		return nil, err
	}
	return l.own().Call(ctx, name, args, kwargs)
}
