package states

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/state"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/pkgs"
)

type pkgArgs struct {
	named
	Version   string       `arg:"version" doc:"A version, a glob, latest, or conditions such as '>=1.2, <2'."`
	Pkgs      pkgs.Targets `arg:"pkgs" doc:"Several packages in place of name: names, or name: version."`
	Normalize bool         `arg:"normalize" default:"true" doc:"Accepted; names are always normalized."`
	pkgs.Rule
	pkgs.Options
}

type pkgInstallArgs struct {
	pkgArgs
	Refresh         function.Opt[bool] `arg:"refresh" doc:"Update the package lists first; by default once in a run."`
	Sources         pkgs.Targets       `arg:"sources" doc:"Package files, as name: URL."`
	Hold            function.Opt[bool] `arg:"hold" doc:"Also hold, or release, the packages."`
	Reinstall       bool               `arg:"reinstall"`
	UpdateHolds     bool               `arg:"update_holds" doc:"Accepted; a held package is always moved to the version asked for."`
	SkipSuggestions bool               `arg:"skip_suggestions"`
}

// pkgState declares a state over the host's package manager.
func pkgState[A any](name, doc string, run func(context.Context, *Env, *pkgs.Manager, A) (state.Result, error)) *Func {
	return function.Define(name, doc, func(ctx context.Context, e *Env, a A) (state.Result, error) {
		m, err := pkgs.For(e.Env)
		if err != nil {
			return state.Result{}, err
		}
		return run(ctx, e, m, a)
	})
}

func pkgStates() []*Func {
	lacks := []string{"pkg_verify", "debconf", "downloadonly", "branch", "diff_attr"}
	return append(pkgUpkeepStates(),
		pkgState("pkg.installed", "Keep packages installed.", pkgInstalled).Lacks(lacks...),
		pkgState("pkg.latest", "Keep packages at the latest version on offer.", pkgLatest).Lacks(lacks...),
		pkgState("pkg.mod_watch", "Apply the state again.", func(ctx context.Context, e *Env, m *pkgs.Manager, a struct {
			pkgInstallArgs
			Sfun string `arg:"sfun"`
		}) (state.Result, error) {
			switch a.Sfun {
			case "installed":
				return pkgInstalled(ctx, e, m, a.pkgInstallArgs)
			case "latest":
				return pkgLatest(ctx, e, m, a.pkgInstallArgs)
			case "removed", "purged":
				return pkgAbsent(ctx, e, m, a.pkgArgs, a.Sfun == "purged")
			}
			return state.Fail("pkg.%s does not work with the watch requisite", a.Sfun), nil
		}))
}

func (a pkgArgs) targets(m *pkgs.Manager) pkgs.Targets {
	targets := slices.Clone(a.Pkgs)
	if a.Pkgs == nil {
		targets = pkgs.Targets{{Name: a.Name, Version: a.Version}}
	}
	for i := range targets {
		targets[i].Name = m.Normalize(targets[i].Name)
	}
	return targets
}

// satisfied reports whether the target is installed in a version that meets its wish.
func satisfied(m *pkgs.Manager, have pkgs.Inventory, t pkgs.Target, rule pkgs.Rule) (bool, error) {
	for _, version := range have.Installed[t.Name] {
		if ok, err := m.Fulfils(version, cmp.Or(t.Version, "*"), rule); ok || err != nil {
			return ok, err
		}
	}
	return false, nil
}

// installation is one pkg.installed state at work.
type installation struct {
	pkgInstallArgs
	e       *Env
	m       *pkgs.Manager
	desired pkgs.Targets // with sources, the versions are those in the files
}

func pkgInstalled(ctx context.Context, e *Env, m *pkgs.Manager, a pkgInstallArgs) (state.Result, error) {
	if a.Pkgs != nil && len(a.Pkgs) == 0 {
		return state.OK("No packages to install provided"), nil
	} else if len(a.Pkgs) > 0 && len(a.Sources) > 0 {
		return state.Fail(`Only one of "pkgs" and "sources" is permitted.`), nil
	}
	in := &installation{a, e, m, a.targets(m)}
	if len(a.Sources) > 0 {
		in.desired = slices.Clone(a.Sources)
	} else if err := m.ResolveCapabilities(ctx, in.desired, a.Refresh, a.Options); err != nil {
		return state.Result{}, err
	}
	have, err := m.Inventory(ctx)
	if err == nil {
		err = in.resolve(ctx, have)
	}
	if err != nil {
		return state.Result{}, err
	}
	var due pkgs.Targets
	for _, t := range in.desired {
		if ok, err := satisfied(m, have, t, a.Rule); err != nil {
			return state.Result{}, err
		} else if !ok || a.Reinstall {
			due = append(due, t)
		}
	}
	var result state.Result
	switch {
	case len(due) == 0:
		versioned := len(a.Sources) == 0 &&
			slices.ContainsFunc(in.desired, func(t pkgs.Target) bool { return t.Version != "" })
		result = state.OK("All specified packages are already installed%s",
			either(versioned, " and are at the desired version", ""))
	case e.Test:
		return in.preview(ctx, due, have), nil
	default:
		result = in.install(ctx, due, have)
	}
	if !a.Hold.Set || result.Status == state.Failed {
		return result, nil
	}
	holds, err := m.Hold(ctx, in.desired.Names(), a.Hold.Value, e.Test)
	if err != nil {
		return state.Fail("An error was encountered while holding/unholding package(s): %v", err).
			WithChanges(result.Changes), nil
	}
	for _, hold := range holds {
		result.Comment += either(len(due) == 0, ".\n", "\n") + hold.Comment
		if installed := result.Changes.Dict(hold.Name); installed != nil && hold.Changes != nil {
			for _, side := range []string{"old", "new"} {
				installed.Set(side, strings.TrimPrefix(installed.Text(side)+"\n"+hold.Changes.Text(side), "\n"))
			}
		} else if hold.Changes != nil {
			result = result.With(hold.Name, hold.Changes)
		} else if hold.Result == nil {
			result.Status = state.Pending
		}
	}
	return result, nil
}

// resolve puts real versions in place of "latest" and of the URLs of sources.
func (in *installation) resolve(ctx context.Context, have pkgs.Inventory) error {
	for i, t := range in.desired {
		version := &in.desired[i].Version
		if len(in.Sources) > 0 {
			if *version = ""; have.Installed[t.Name] == nil {
				continue
			}
			path, err := in.e.Files.Cache(ctx, t.Version, in.e.Saltenv)
			if err == nil {
				*version, err = in.m.Inspect(ctx, path)
			}
			if err != nil {
				return fmt.Errorf("Unable to cache the source of %s: %w", t.Name, err)
			}
		} else if t.Version == "latest" {
			if err := in.m.RefreshIf(ctx, in.Refresh, in.Options); err != nil {
				return err
			}
			in.Refresh = function.Some(false)
			latest, err := in.m.Latest(ctx, []string{t.Name}, in.Options)
			if err != nil {
				return err
			}
			if *version = latest[t.Name]; *version == "" && have.Installed[t.Name] != nil {
				*version = slices.MaxFunc(have.Installed[t.Name], in.m.Compare)
			}
		}
	}
	return nil
}

func (in *installation) preview(ctx context.Context, due pkgs.Targets, have pkgs.Inventory) state.Result {
	result := state.Would("The following packages would be %s: %s",
		either(in.Reinstall, "reinstalled", "installed/updated"), strings.Join(due.Names(), ", "))
	for _, t := range due {
		version := ""
		if len(in.Sources) == 0 {
			version, _ = in.m.Choose(ctx, t, in.Rule, in.Options) // an earlier state may be about to add its repository
		}
		result = result.With(t.Name,
			value.NewDict("new", cmp.Or(version, "installed"), "old", have.Installed.Of(t.Name)))
	}
	return result
}

func (in *installation) install(ctx context.Context, due pkgs.Targets, before pkgs.Inventory) state.Result {
	request := pkgs.Request{
		Targets: due, Saltenv: in.e.Saltenv, Reinstall: in.Reinstall, Rule: in.Rule, Options: in.Options,
	}
	if len(in.Sources) > 0 {
		request.Files = true
		request.Targets = slices.DeleteFunc(slices.Clone(in.Sources), func(t pkgs.Target) bool {
			return !slices.Contains(due.Names(), t.Name)
		})
	}
	if err := in.m.RefreshIf(ctx, in.Refresh, in.Options); err != nil {
		return state.Fail("An error was encountered while installing package(s): %v", err)
	}
	changes, err := in.m.Install(ctx, request)
	after, listErr := in.m.Inventory(ctx)
	if err = cmp.Or(err, listErr); err != nil {
		return state.Fail("%v", err).WithChanges(changes)
	}
	var modified, untouched, failed, comments []string
	for _, t := range in.desired {
		shown := either(len(in.Sources) > 0, t.Name, t.String())
		switch ok, _ := satisfied(in.m, after, t, in.Rule); {
		case !ok:
			failed = append(failed, shown)
		case !slices.Contains(due, t):
			untouched = append(untouched, shown)
		case in.Reinstall && before.Installed[t.Name] != nil:
			comments = append(comments, fmt.Sprintf("Package %s was reinstalled.", shown))
		default:
			modified = append(modified, shown)
		}
	}
	counted := func(names []string) string {
		return fmt.Sprintf("%d targeted %s", len(names), either(len(names) > 1, "packages were", "package was"))
	}
	if len(failed) > 0 {
		comments = append(comments, "The following packages failed to install/update: "+strings.Join(failed, ", "))
	}
	if list := strings.Join(modified, ", "); list != "" {
		comments = append(comments, either(len(list) < 20, "The following packages were installed/updated: "+list,
			counted(modified)+" installed/updated."))
	}
	if list := strings.Join(untouched, ", "); list != "" {
		comments = append(comments, either(len(untouched) <= 20, "The following packages were already installed: "+list,
			counted(untouched)+" already installed"))
	}
	return either(len(failed) > 0, state.Fail, state.OK)("%s", strings.Join(comments, "\n")).WithChanges(changes)
}

func pkgLatest(ctx context.Context, e *Env, m *pkgs.Manager, a pkgInstallArgs) (state.Result, error) {
	targets := a.targets(m)
	if err := m.ResolveCapabilities(ctx, targets, a.Refresh, a.Options); err != nil {
		return state.Result{}, err
	}
	names := slices.Sorted(slices.Values(targets.Names()))
	if len(a.Sources) > 0 {
		return state.Fail(`The "sources" parameter is not supported.`), nil
	} else if len(names) == 0 {
		return state.OK("No packages to install provided"), nil
	}
	err := m.RefreshIf(ctx, a.Refresh, a.Options)
	latest, latestErr := m.Latest(ctx, names, a.Options)
	have, listErr := m.Inventory(ctx)
	if err = cmp.Or(err, latestErr, listErr); err != nil {
		return state.Fail("An error was encountered while checking the newest available version of package(s): %v", err), nil
	}
	var due pkgs.Targets
	var current, described, unknown []string
	for _, name := range names {
		if latest[name] != "" {
			due = append(due, pkgs.Target{Name: name})
		} else if have.Installed[name] != nil {
			current, described = append(current, name), append(described,
				fmt.Sprintf("%s (%s)", name, have.Installed.Of(name)))
		} else {
			unknown = append(unknown, fmt.Sprintf("No information found for '%s'.", name))
		}
	}
	switch {
	case len(unknown) > 0:
		return state.Fail("%s", strings.Join(unknown, " ")), nil
	case len(due) == 0 && len(names) > 10:
		return state.OK("All %d packages are up-to-date.", len(names)), nil
	case len(due) == 0:
		return state.OK(either(len(names) > 1, "All packages are up-to-date (%s).", "Package %s is already up-to-date"),
			strings.Join(names, ", ")), nil
	case e.Test:
		result := state.Would("The following packages would be installed/upgraded: %s", strings.Join(due.Names(), ", "))
		if len(current) > 0 {
			result.Comment += "\nThe following packages are already up-to-date: " + strings.Join(described, ", ")
		}
		for _, t := range due {
			result = result.With(t.Name, value.NewDict("new", latest[t.Name], "old", have.Installed.Of(t.Name)))
		}
		return result, nil
	}
	changes, err := m.Install(ctx, pkgs.Request{Targets: due, Options: a.Options})
	if err != nil {
		return state.Fail("An error was encountered while installing package(s): %v", err).WithChanges(changes), nil
	}
	failed := slices.DeleteFunc(due.Names(), func(name string) bool {
		return strings.Contains(changes.Dict(name).Text("new"), latest[name])
	})
	var comments []string
	for i, group := range [][]string{failed, without(due.Names(), failed), current} {
		if len(group) > 0 {
			outcome := []string{
				"failed to update", "were successfully installed/upgraded", "were already up-to-date",
			}[i]
			comments = append(comments,
				fmt.Sprintf("The following packages %s: %s", outcome, strings.Join(group, ", ")))
		}
	}
	return either(len(failed) > 0, state.Fail, state.OK)("%s", strings.Join(comments, " ")).WithChanges(changes), nil
}
