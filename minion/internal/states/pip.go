package states

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/state"
	"github.com/natron-salt/natron/minion/internal/pip"
)

type pipArgs struct {
	named
	Pkgs []string `arg:"pkgs" doc:"Several requirements in place of name."`
	pip.Place
	pip.Options
}

func pipStates() []*Func {
	return []*Func{
		function.Define("pip.installed", "Keep Python packages installed.", pipInstalled).
			Lacks(pip.Lacks()...).Lacks("repo", "use_wheel", "no_use_wheel"),
		function.Define("pip.removed", "Keep a Python package removed.", pipRemoved).Lacks("requirements", "log"),
		function.Define("virtualenv.managed", "Keep a Python virtual environment, with its packages.", virtualenvManaged).Alias("virtualenv.manage").
			Lacks("clear", "distribute", "extra_search_dir", "never_download").
			Lacks("pip_download", "pip_download_cache", "use_wheel", "no_use_wheel").
			Lacks(pip.Lacks()...).Lacks("pip", "symlinks"),
	}
}

func pipInstalled(ctx context.Context, e *Env, a pipArgs) (state.Result, error) {
	a.Saltenv = e.Saltenv
	fromFiles := len(a.Requirements)+len(a.Editable) > 0
	if a.Pkgs == nil && !fromFiles {
		a.Pkgs = []string{a.Name}
	}
	before, err := a.List(ctx, e.Env)
	if err != nil && !e.Test { // in a dry run, an earlier state may be about to provide pip
		return state.Fail("Error installing '%s': %v", a.Name, err), nil
	}
	var due, comments []string
	for _, text := range a.Pkgs {
		r := pip.ParseRequirement(text)
		if have, ok := before[pip.Key(r.Name)]; ok && r.MetBy(have.Version) && !a.Upgrade && !a.ForceReinstall && !a.IgnoreInstalled {
			comments = append(comments, fmt.Sprintf("Python package %s was already installed", text))
		} else {
			due = append(due, text)
		}
	}
	done := func(last string) state.Result { return state.OK("%s", strings.Join(append(comments, last), "\n")) }
	const nothing = "All specified packages are already installed"
	switch {
	case len(due) == 0 && !fromFiles:
		return done(nothing), nil
	case e.Test && fromFiles:
		return state.Would("Requirements file '%s' will be processed.", strings.Join(slices.Concat(a.Requirements, a.Editable), ",")), nil
	case e.Test:
		return state.Would(either(len(due) > 1, "Python package(s) set to be installed:\n%s", "Python package %s is set to be installed"), strings.Join(due, "\n")), nil
	}
	ran, err := a.Install(ctx, e.Env, due, a.Options)
	after, listErr := a.List(ctx, e.Env)
	if err = cmp.Or(err, ran.Err("pip"), listErr); err != nil {
		return state.Fail("Failed to install packages: %s. Error: %v", strings.Join(slices.Concat(due, a.Requirements, a.Editable), " "), err), nil
	}
	changed := slices.DeleteFunc(slices.Sorted(maps.Keys(after)), func(key string) bool { return after[key] == before[key] && !a.ForceReinstall })
	if len(a.Requirements) > 0 && len(changed) > 0 {
		return state.OK("Successfully processed requirements file %s.", strings.Join(a.Requirements, ",")).With("requirements", true), nil
	} else if len(a.Requirements) > 0 {
		return state.OK("Requirements were already installed."), nil
	} else if len(changed) == 0 {
		for _, text := range due {
			comments = append(comments, fmt.Sprintf("Python package %s was already installed", text))
		}
		return done(nothing + either(a.Upgrade, " and up-to-date", "")), nil
	}
	// Name the packages asked for, or all that changed where only dependencies did or a URL hides the name.
	asked := slices.DeleteFunc(slices.Clone(changed), func(key string) bool {
		return !slices.ContainsFunc(due, func(text string) bool { return pip.Key(pip.ParseRequirement(text).Name) == key })
	})
	result := done("All packages were successfully installed")
	for _, key := range either(len(asked) > 0, asked, changed) {
		result = result.With(after[key].Name+"=="+after[key].Version, "Installed")
	}
	return result, nil
}

func pipRemoved(ctx context.Context, e *Env, a struct {
	named
	pip.Place
	Proxy   string `arg:"proxy" doc:"Has no effect: a removal uses no network."`
	Timeout string `arg:"timeout" doc:"The same."`
}) (state.Result, error) {
	all, err := a.List(ctx, e.Env)
	if _, installed := all[pip.Key(a.Name)]; err != nil {
		return state.Fail("Error uninstalling '%s': %v", a.Name, err), nil
	} else if !installed {
		return state.OK("Package is not installed."), nil
	} else if e.Test {
		return state.Would("Package %s is set to be removed", a.Name), nil
	}
	ran, err := a.Uninstall(ctx, e.Env, []string{a.Name})
	if err = cmp.Or(err, ran.Err("pip")); err != nil {
		return state.Fail("Could not remove package. %v", err), nil
	}
	return state.OK("Package was successfully removed.").With(a.Name, "Removed"), nil
}
