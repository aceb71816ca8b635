package states

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/state"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/pkgs"
)

func pkgUpkeepStates() []*Func {
	absent := func(purge bool) func(context.Context, *Env, *pkgs.Manager, pkgArgs) (state.Result, error) {
		return func(ctx context.Context, e *Env, m *pkgs.Manager, a pkgArgs) (state.Result, error) {
			return pkgAbsent(ctx, e, m, a, purge)
		}
	}
	held := func(want bool) func(context.Context, *Env, *pkgs.Manager, pkgArgs) (state.Result, error) {
		return func(ctx context.Context, e *Env, m *pkgs.Manager, a pkgArgs) (state.Result, error) {
			return pkgHeld(ctx, e, m, a, want)
		}
	}
	repo := func(present bool) func(context.Context, *Env, *pkgs.Manager, pkgs.Repo) (state.Result, error) {
		return func(ctx context.Context, e *Env, m *pkgs.Manager, r pkgs.Repo) (state.Result, error) {
			return pkgRepo(ctx, e, m, r, present)
		}
	}
	return []*Func{
		pkgState("pkg.removed", "Keep packages removed.", absent(false)),
		pkgState("pkg.purged", "Keep packages removed, with their configuration.", absent(true)),
		pkgState("pkg.held", "Keep packages at their version.", held(true)).Lacks("replace"),
		pkgState("pkg.unheld", "Let packages be upgraded.", held(false)).Lacks("all"),
		pkgState("pkg.uptodate", "Keep all packages, or those in pkgs, upgraded.", pkgUptodate).
			Lacks("downloadonly", "download_only", "allow_downgrades", "minimal", "diff_attr").
			LacksOff("obsoletes", "normalize"),
		pkgState("pkgrepo.managed", "Keep a package repository configured.", repo(true)).
			Lacks(pkgs.RepoLacks()...).Lacks("basedir", "keydir").LacksOff("strict_config"),
		pkgState("pkgrepo.absent", "Keep a package repository out of the configuration.", repo(false)).
			Lacks(pkgs.RepoLacks()...).Lacks("basedir", "keydir").LacksOff("strict_config"),
	}
}

func pkgAbsent(ctx context.Context, e *Env, m *pkgs.Manager, a pkgArgs, purge bool) (state.Result, error) {
	have, err := m.Inventory(ctx)
	if err != nil {
		return state.Result{}, err
	}
	verb := either(purge, "purge", "remove")
	var due, missing []string
	versioned := false
	for _, t := range a.targets(m) {
		present := have.Present([]string{t.Name}, purge)
		if t.Version != "" && have.Installed[t.Name] != nil {
			versioned = true
			if ok, err := satisfied(m, have, t, a.Rule); err != nil {
				return state.Result{}, err
			} else if !ok {
				present = nil
			}
		}
		if due = append(due, present...); len(present) == 0 {
			missing = append(missing, t.Name)
		}
	}
	slices.Sort(due)
	slices.Sort(missing)
	switch {
	case len(due) == 0 && purge:
		return state.OK("None of the targeted packages are installed or partially installed"), nil
	case len(due) == 0:
		return state.OK("All specified packages%s are already absent",
			either(versioned, " (matching specified versions)", "")), nil
	case e.Test:
		result := state.Would("The following packages will be %sd: %s.", verb, strings.Join(due, ", "))
		for _, name := range due {
			result = result.With(name, value.NewDict("new", verb+"d", "old", ""))
		}
		return result, nil
	}
	changes, err := m.Remove(ctx, due, purge, a.Options)
	if err == nil {
		have, err = m.Inventory(ctx)
	}
	result := state.OK("All targeted packages were %sd.", verb)
	if err != nil {
		result = state.Fail("%v", err)
	} else if left := have.Present(due, purge); len(left) > 0 {
		result = state.Fail("The following packages failed to %s: %s.", verb, strings.Join(left, ", "))
	} else if len(missing) > 0 {
		result = state.OK("The following packages were not installed: %s The following packages were %sd: %s.",
			strings.Join(missing, ", "), verb, strings.Join(due, ", "))
	}
	return result.WithChanges(changes), nil
}

func pkgHeld(ctx context.Context, e *Env, m *pkgs.Manager, a pkgArgs, want bool) (state.Result, error) {
	holds, err := m.Hold(ctx, a.targets(m).Names(), want, e.Test)
	result := state.OK("No changes made")
	var comments []string
	for _, hold := range holds {
		if hold.Result == nil {
			result.Status = state.Pending
			comments = append(comments,
				fmt.Sprintf("The following package would be %s: %s", either(want, "held", "unheld"), hold.Name))
		} else if hold.Changes != nil {
			result = result.With(hold.Name, hold)
			comments = append(comments, either(want, strings.TrimSuffix(hold.Comment, "."), hold.Comment))
		}
	}
	if len(comments) > 0 {
		result.Comment = strings.Join(comments, "\n")
	}
	return result, err
}

func pkgUptodate(ctx context.Context, e *Env, m *pkgs.Manager, a struct {
	named
	Refresh bool         `arg:"refresh"`
	Pkgs    pkgs.Targets `arg:"pkgs"`
	pkgs.Options
}) (state.Result, error) {
	if err := m.RefreshIf(ctx, function.Some(a.Refresh), a.Options); err != nil {
		return state.Result{}, err
	}
	if err := m.ResolveCapabilities(ctx, a.Pkgs, function.Some(false), a.Options); err != nil {
		return state.Result{}, err
	}
	upgrades, err := m.Upgrades(ctx, a.Options)
	maps.DeleteFunc(upgrades, func(name, _ string) bool {
		return a.Pkgs != nil && !slices.Contains(a.Pkgs.Names(), name)
	})
	if err != nil || len(upgrades) == 0 {
		return state.OK("System is already up-to-date"), err
	}
	if e.Test {
		have, err := m.Inventory(ctx)
		result := state.Would("System update will be performed")
		for _, name := range slices.Sorted(maps.Keys(upgrades)) {
			result = result.With(name, value.NewDict("new", upgrades[name], "old", have.Installed.Of(name)))
		}
		return result, err
	}
	changes, err := m.Upgrade(ctx, a.Pkgs.Names(), a.Options)
	if err != nil {
		return state.Fail("%v", err).WithChanges(changes), nil
	}
	return state.OK("Upgrade ran successfully").WithChanges(changes), nil
}

func pkgRepo(ctx context.Context, e *Env, m *pkgs.Manager, r pkgs.Repo, present bool) (state.Result, error) {
	const caveat = "This may cause pkg states to behave differently than stated if this action is repeated without " +
		"test=True, " +
		"due to the differences in the configured repositories."
	r.Saltenv = e.Saltenv
	plan, err := m.PlanRepo(ctx, r, present)
	switch {
	case err == nil && plan.Apply == nil:
		return state.OK(either(present, "Package repo '%s' already configured", "Package repo %s is absent"), r.Name), nil
	case err == nil && e.Test && present:
		return state.Would("Package repo '%s' would be configured. %s", r.Name, caveat).WithChanges(plan.Changes), nil
	case err == nil && e.Test:
		return state.Would("Package repo '%s' will be removed. %s", r.Name, caveat), nil
	case err == nil:
		err = plan.Apply(ctx)
	}
	if err != nil {
		return state.Fail("Failed to configure repo '%s': %v", r.Name, err), nil
	}
	return state.OK(either(present, "Configured package repo '%s'", "Removed repo %s"), r.Name).
		WithChanges(plan.Changes), nil
}
