package pkgs

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/fnmatch"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/env"
)

type namesArgs struct {
	Names []string `arg:"*names"`
}

type selection struct {
	Name []string `arg:"name,comma" doc:"A package, or several with commas."`
	Pkgs Targets  `arg:"pkgs,keyword" doc:"A list of names, or of name: version."`
}

func (s selection) targets(m *Manager, version string) Targets {
	targets := slices.Clone(s.Pkgs)
	for i := 0; len(s.Pkgs) == 0 && i < len(s.Name); i++ {
		targets = append(targets, Target{s.Name[i], version})
	}
	for i := range targets {
		targets[i].Name = m.Normalize(targets[i].Name)
	}
	return targets
}

type refreshArgs struct {
	Refresh bool `arg:"refresh" default:"true"`
	Options
}

type removeArgs struct {
	selection
	Options
}

// define declares a function over the host's package manager.
func define[A, R any](name, doc string, run func(context.Context, *Manager, A) (R, error)) *env.Func {
	return function.Define("pkg."+name, doc, func(ctx context.Context, e *env.Env, a A) (result R, err error) {
		m, err := For(e)
		if err != nil {
			return result, err
		}
		return run(ctx, m, a)
	})
}

// oneOrMany returns the value for a single name, and a dict for several.
func oneOrMany(names []string, values map[string]string) any {
	if len(names) == 0 {
		return ""
	} else if len(names) == 1 && !fnmatch.HasWildcard(names[0]) {
		return values[names[0]]
	}
	return values
}

// Functions returns the pkg execution functions.
func Functions() []*env.Func {
	remove := func(purge bool) func(context.Context, *Manager, removeArgs) (*value.Dict, error) {
		return func(ctx context.Context, m *Manager, a removeArgs) (*value.Dict, error) {
			return m.Remove(ctx, a.targets(m, "").Names(), purge, a.Options)
		}
	}
	hold := func(want bool) func(context.Context, *Manager, selection) (map[string]Hold, error) {
		return func(ctx context.Context, m *Manager, a selection) (map[string]Hold, error) {
			outcomes, err := m.Hold(ctx, a.targets(m, "").Names(), want, value.Truth(m.env.Opts.Get("test")))
			byName := map[string]Hold{}
			for _, outcome := range outcomes {
				byName[outcome.Name] = outcome
			}
			return byName, err
		}
	}
	return append(repoFunctions(),
		define("list_pkgs", "Return the installed packages and their versions.", listPackages),
		define("version", "Return the installed version of packages, which may be globs; '' for one that is absent.",
			installedVersion),
		define("latest_version", "Return the version on offer, or '' if the installed one is as late.",
			func(ctx context.Context, m *Manager, a struct {
				namesArgs
				refreshArgs
			}) (any, error) {
				if err := m.RefreshIf(ctx, function.Some(a.Refresh), a.Options); err != nil {
					return nil, err
				}
				latest, err := m.Latest(ctx, a.Names, a.Options)
				return oneOrMany(a.Names, latest), err
			}).Alias("pkg.available_version").Lacks("show_installed"),
		define("upgrade_available", "Tell whether a later version is on offer.",
			func(ctx context.Context, m *Manager, a struct {
				Name string `arg:"name,required"`
				refreshArgs
			}) (bool, error) {
				if err := m.RefreshIf(ctx, function.Some(a.Refresh), a.Options); err != nil {
					return false, err
				}
				latest, err := m.Latest(ctx, []string{a.Name}, a.Options)
				return latest[a.Name] != "", err
			}),
		define("list_repo_pkgs", "Return the versions on offer of the named packages.",
			func(ctx context.Context, m *Manager, a struct {
				namesArgs
				Options
			}) (Versions, error) {
				if len(a.Names) == 0 {
					return nil, function.Invalid("name at least one package")
				}
				return m.Available(ctx, a.Names, a.Options)
			}),
		define("version_cmp",
			"Return -1, 0 or 1 as the first version is earlier than, equal to or later than the second.",
			func(_ context.Context, m *Manager, a struct {
				A           string `arg:"pkg1,required"`
				B           string `arg:"pkg2,required"`
				IgnoreEpoch bool   `arg:"ignore_epoch"`
			}) (int, error) {
				if a.IgnoreEpoch {
					a.A, a.B = a.A[strings.IndexByte(a.A, ':')+1:], a.B[strings.IndexByte(a.B, ':')+1:]
				}
				return m.Compare(a.A, a.B), nil
			}),
		define("normalize_name", "Drop the host's own architecture from a package name.",
			func(_ context.Context, m *Manager, a struct {
				Name string `arg:"name,required"`
			}) (string, error) {
				return m.Normalize(a.Name), nil
			}),
		define("refresh_db", "Update the lists of available packages.",
			func(ctx context.Context, m *Manager, o Options) (any, error) {
				return m.Refresh(ctx, o)
			}).Lacks(
			"failhard"),
		define("install", "Install packages, and return the changes.", install).Lacks("debconf", "downloadonly"),
		define("remove", "Remove packages, and return the changes.", remove(false)),
		define("purge", "Remove packages with their configuration, and return the changes.", remove(true)),
		define("hold", "Keep packages at their version.", hold(true)),
		define("unhold", "Let packages be upgraded again.", hold(false)),
		define("list_holds", "Return the packages that are kept at their version.",
			func(ctx context.Context, m *Manager, _ function.None) ([]string, error) {
				return m.Held(ctx)
			}),
		define("list_upgrades", "Return the versions that an upgrade would install.",
			func(ctx context.Context, m *Manager, a refreshArgs) (map[string]string, error) {
				if err := m.RefreshIf(ctx, function.Some(a.Refresh), a.Options); err != nil {
					return nil, err
				}
				return m.Upgrades(ctx, a.Options)
			}),
		define("upgrade", "Upgrade all packages, or the named ones, and return the changes.",
			func(ctx context.Context, m *Manager, a struct {
				refreshArgs
				selection
			}) (*value.Dict, error) {
				if err := m.RefreshIf(ctx, function.Some(a.Refresh), a.Options); err != nil {
					return nil, err
				}
				return m.Upgrade(ctx, a.targets(m, "").Names(), a.Options)
			}).LacksOff("obsoletes", "normalize"),
	)
}

func listPackages(ctx context.Context, m *Manager, a struct {
	AsList  bool `arg:"versions_as_list"`
	Removed bool `arg:"removed" doc:"List removed packages whose configuration remains instead."`
}) (any, error) {
	have, err := m.Inventory(ctx)
	versions := have.Installed
	if a.Removed {
		versions = have.Removed
	}
	versions = maps.Clone(versions)
	maps.DeleteFunc(versions, func(name string, _ []string) bool { return isBundle(name) })
	if a.AsList {
		return versions, err
	}
	joined := map[string]string{}
	for name := range versions {
		joined[name] = versions.Of(name)
	}
	return joined, err
}

func installedVersion(ctx context.Context, m *Manager, a namesArgs) (any, error) {
	have, err := m.Inventory(ctx)
	versions := map[string]string{}
	for _, pattern := range a.Names {
		names := []string{pattern}
		if fnmatch.HasWildcard(pattern) {
			names = fnmatch.Filter(pattern, slices.Collect(maps.Keys(have.Installed)))
		}
		for _, name := range names {
			versions[name] = have.Installed.Of(m.Normalize(name))
		}
	}
	return oneOrMany(a.Names, versions), err
}

func install(ctx context.Context, m *Manager, a struct {
	selection
	Refresh   bool    `arg:"refresh"`
	Version   string  `arg:"version,keyword"`
	Sources   Targets `arg:"sources,keyword" doc:"A list of name: URL of a package file."`
	Reinstall bool    `arg:"reinstall,keyword"`
	Saltenv   string  `arg:"saltenv,keyword"`
	Rule
	Options
}) (*value.Dict, error) {
	r := Request{a.targets(m, a.Version), false, m.env.SaltenvOr(a.Saltenv), a.Reinstall, a.Rule, a.Options}
	if len(a.Sources) > 0 {
		r.Targets, r.Files = a.Sources, true
	}
	if err := cmp.Or(checkNames(r.Targets.Names()), m.RefreshIf(ctx, function.Some(a.Refresh), a.Options)); err != nil {
		return nil, err
	}
	if !r.Files {
		if err := m.ResolveCapabilities(ctx, r.Targets, function.Some(false), a.Options); err != nil {
			return nil, err
		}
	}
	return m.Install(ctx, r)
}
