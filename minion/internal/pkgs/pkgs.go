// Package pkgs manages the host's packages and repositories, through apt on
// the Debian family, dnf or yum on the RedHat family, and zypper on the Suse
// family. It also declares the pkg execution functions.
package pkgs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/output"
	"github.com/natron-salt/natron/internal/python/fnmatch"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/env"
)

// Target is a package, and the version wished for or the file that holds it; either may be empty.
type Target struct{ Name, Version string }

func (t Target) String() string {
	if t.Version == "" || strings.ContainsAny(t.Version[:1], "<>=!") {
		return t.Name + t.Version
	}
	return t.Name + "=" + t.Version
}

// Targets is a pkgs or sources argument: a list of names, or of one-key dicts.
type Targets []Target

// UnmarshalValue implements function.Unmarshaler. An empty list gives empty, not nil, targets.
func (t *Targets) UnmarshalValue(v any) error {
	if text, ok := v.(string); ok {
		v = function.ParseWord(text)
	}
	items, isList := value.Items(v)
	if !isList {
		items = []any{v}
	}
	*t = Targets{}
	for _, item := range items {
		entries, isDict := item.(*value.Dict)
		if _, nested := value.Items(item); nested || item == nil {
			return errors.New("must be a list of names, or of name: version")
		} else if !isDict {
			entries = value.NewDict(value.Str(item), nil)
		}
		for name, version := range entries.All() {
			target := Target{Name: value.Str(name)}
			if err := function.Convert(version, &target.Version); err != nil {
				return fmt.Errorf("has a version for %s that %w", target.Name, err)
			}
			*t = append(slices.DeleteFunc(*t, func(old Target) bool { return old.Name == target.Name }), target)
		}
	}
	return nil
}

// Names returns the packages' names.
func (t Targets) Names() []string {
	names := make([]string, len(t))
	for i := range t {
		names[i] = t[i].Name
	}
	return names
}

// Rule says how a version is held against a wish.
type Rule struct {
	IgnoreEpoch  function.Opt[bool] `arg:"ignore_epoch,keyword"`
	AllowUpdates bool               `arg:"allow_updates,keyword" doc:"A later version than the one named will do."`
}

// Options are passed on to the package manager.
type Options struct {
	FromRepo        string             `arg:"fromrepo,keyword,alias=repo" doc:"The release (apt) or repository (dnf, zypper) to take packages from."`
	SkipVerify      bool               `arg:"skip_verify,keyword" doc:"Accept unsigned packages."`
	Recommends      function.Opt[bool] `arg:"install_recommends,keyword"`
	OnlyUpgrade     bool               `arg:"only_upgrade,keyword"`
	DistUpgrade     bool               `arg:"dist_upgrade,keyword"`
	ForceYes        bool               `arg:"force_yes,keyword"`
	ForceConfNew    bool               `arg:"force_conf_new,keyword" doc:"Take the package's configuration files over changed ones."`
	CacheValidTime  int                `arg:"cache_valid_time,keyword" doc:"Skip a refresh if the last is fewer seconds old."`
	EnableRepo      []string           `arg:"enablerepo,keyword,comma"`
	DisableRepo     []string           `arg:"disablerepo,keyword,comma"`
	DisableExcludes string             `arg:"disableexcludes,keyword"`
	Setopt          []string           `arg:"setopt,keyword"`
	Env             any                `arg:"env,keyword"`

	// For zypper alone.
	ResolveCapabilities bool `arg:"resolve_capabilities,keyword" doc:"With zypper, a name may be something that a package provides."`
	NoRecommends        bool `arg:"no_recommends,keyword"`
	NoVendorChange      bool `arg:"novendorchange,keyword"`
	IgnoreRepoFailure   bool `arg:"ignore_repo_failure,keyword"`
}

// Versions maps package names to versions.
type Versions map[string][]string

// Of returns a package's versions as Salt shows them, or "".
func (v Versions) Of(name string) string { return strings.Join(v[name], ",") }

// Inventory is what the host holds.
type Inventory struct {
	Installed Versions
	Removed   Versions // whose configuration is still there
}

// backend is one package manager.
type backend interface {
	repoBackend

	// Compare orders two versions.
	Compare(a, b string) int
	// Normalize drops the host's own architecture from a name.
	Normalize(name string) string
	// Held returns the packages that are kept at their version.
	Held(ctx context.Context) ([]string, error)
	// SetHeld keeps a package at its version, or ends that.
	SetHeld(ctx context.Context, name string, held bool) error
	// Inspect returns the version of the package in a file.
	Inspect(ctx context.Context, path string) (string, error)
	// Available returns the versions on offer, the one that would be installed first.
	Available(ctx context.Context, names []string, o Options) (Versions, error)
	// Upgrades returns the versions that an upgrade would install.
	Upgrades(ctx context.Context, o Options) (map[string]string, error)

	database() string // a glob of the files that change with the inventory
	inventory(ctx context.Context) (Inventory, error)
	refresh(ctx context.Context, o Options) (any, error)
	// install takes exact versions, or paths as names.
	install(ctx context.Context, targets Targets, reinstall bool, o Options) error
	remove(ctx context.Context, names []string, purge bool, o Options) error
	upgrade(ctx context.Context, names []string, o Options) error
}

// Manager is the host's package manager, for one job.
type Manager struct {
	backend
	env *env.Env
	*memo
}

// memo is what a job remembers between states.
type memo struct {
	mu        sync.Mutex
	stamp     string
	known     Inventory
	providers map[string]string // of known; read when it is first needed
	refreshed bool
}

// For returns the package manager that the os_family grain calls for.
func For(e *env.Env) (*Manager, error) {
	m := &Manager{env: e, memo: env.Memo[memo](e)}
	switch family := e.Grains().Text("os_family"); family { // as in Serves
	case "Debian":
		m.backend = apt{e}
	case "RedHat":
		m.backend = newDNF(e)
	case "Suse":
		m.backend = zypper{rpm{e}}
	default:
		return nil, fmt.Errorf(
			"Natron manages packages with apt, dnf, yum or zypper, and has no back end for os_family %s", family)
	}
	return m, nil
}

// Serves reports whether [For] has a back end for an os_family.
func Serves(family string) bool { return slices.Contains(env.PackageFamilies, family) }

// Inventory asks the package manager only if its database has changed. The caller must not change the result.
func (m *Manager) Inventory(ctx context.Context) (Inventory, error) {
	var stamp strings.Builder
	paths, _ := filepath.Glob(m.database())
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil {
			fmt.Fprint(&stamp, info.ModTime().UnixNano(), info.Size())
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.stamp == "" || m.stamp != stamp.String() {
		known, err := m.inventory(ctx)
		if err != nil {
			return Inventory{}, err
		}
		m.known, m.stamp, m.providers = known, stamp.String(), nil
	}
	return m.known, nil
}

// Refresh updates the lists of available packages.
func (m *Manager) Refresh(ctx context.Context, o Options) (any, error) {
	report, err := m.refresh(ctx, o)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.refreshed = err == nil
	return report, err
}

// RefreshIf refreshes as a refresh argument says; left out, it means once in a job.
func (m *Manager) RefreshIf(ctx context.Context, wanted function.Opt[bool], o Options) (err error) {
	m.mu.Lock()
	due := wanted.Or(!m.refreshed)
	m.mu.Unlock()
	if due {
		_, err = m.Refresh(ctx, o)
	}
	return err
}

// Latest returns, for each name, the version on offer if it is later than the installed one, and "" otherwise.
func (m *Manager) Latest(ctx context.Context, names []string, o Options) (map[string]string, error) {
	have, err := m.Inventory(ctx)
	if err != nil {
		return nil, err
	}
	offered, err := m.Available(ctx, names, o)
	latest := map[string]string{}
	for _, name := range names {
		latest[name] = ""
		if best := offered[name]; len(best) > 0 &&
			!slices.ContainsFunc(have.Installed[name], func(v string) bool { return m.Compare(v, best[0]) >= 0 }) {
			latest[name] = best[0]
		}
	}
	return latest, err
}

// Choose returns the version on offer that meets a target's wish, the preferred or else the latest.
func (m *Manager) Choose(ctx context.Context, t Target, rule Rule, o Options) (string, error) {
	offered, err := m.Available(ctx, []string{t.Name}, o)
	if err != nil {
		return "", err
	}
	rule.AllowUpdates = false
	for _, version := range offered[t.Name] {
		if ok, err := m.Fulfils(version, cmp.Or(t.Version, "*"), rule); ok || err != nil {
			return version, err
		}
	}
	return "", fmt.Errorf("No version matching '%s' could be found (available: %s)", t,
		cmp.Or(strings.Join(offered[t.Name], ", "), "None"))
}

// Changes says how two lists of versions differ, as Salt's pkg functions do.
func Changes(before, after Versions) *value.Dict {
	changes := value.NewDict()
	for _, name := range slices.Sorted(maps.Keys(before)) {
		if before.Of(name) != after.Of(name) {
			changes.Set(name, value.NewDict("old", before.Of(name), "new", after.Of(name)))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(after)) {
		if before[name] == nil {
			changes.Set(name, value.NewDict("old", "", "new", after.Of(name)))
		}
	}
	return changes
}

// change runs do, and returns the inventory before and after, also if it failed.
func (m *Manager) change(
	ctx context.Context, doing string, do func(before Inventory) error,
) (before, after Inventory, err error) {
	if before, err = m.Inventory(ctx); err != nil {
		return before, before, err
	}
	if err = do(before); err != nil {
		details, _ := output.Format("nested", value.NewDict("errors", value.NewList(err.Error())), output.Options{})
		err = fmt.Errorf("Problem encountered %s package(s). Additional info follows:\n\n%s", doing, details)
	}
	m.mu.Lock()
	m.stamp = ""
	m.mu.Unlock()
	after, listErr := m.Inventory(ctx)
	if listErr != nil {
		after = before
	}
	return before, after, cmp.Or(err, listErr)
}

func checkNames(names []string) error {
	for _, name := range names {
		if name == "" || strings.HasPrefix(name, "-") {
			return function.Invalid("'%s' is not a package name", name)
		}
	}
	return nil
}

// Request is what to install.
type Request struct {
	Targets Targets
	// Files says that each target's Version is the URL of a package file.
	Files     bool
	Saltenv   string
	Reinstall bool
	Rule
	Options
}

// Install installs packages, and returns the changes, also after an error. A held package is moved and held again.
func (m *Manager) Install(ctx context.Context, r Request) (*value.Dict, error) {
	if err := checkNames(r.Targets.Names()); err != nil || len(r.Targets) == 0 {
		return nil, err
	}
	before, after, err := m.change(ctx, "installing", func(Inventory) (err error) {
		exact := slices.Clone(r.Targets)
		for i, t := range exact {
			if r.Files {
				exact[i].Version = ""
				exact[i].Name, err = m.env.Files.Cache(ctx, t.Version, r.Saltenv)
			} else if t.Version == "latest" {
				exact[i].Version = ""
			} else if t.Version != "" {
				exact[i].Version, err = m.Choose(ctx, t, r.Rule, r.Options)
			}
			if err != nil {
				return err
			}
		}
		held, _ := m.Held(ctx) // without dnf's versionlock plugin, nothing is held
		held = slices.DeleteFunc(r.Targets.Names(), func(name string) bool { return !isHeld(held, name) })
		for _, name := range held {
			err = errors.Join(err, m.SetHeld(ctx, name, false))
		}
		err = errors.Join(err, m.install(ctx, exact, r.Reinstall, r.Options))
		for _, name := range held {
			err = errors.Join(err, m.SetHeld(context.WithoutCancel(ctx), name, true))
		}
		return err
	})
	changes := Changes(before.Installed, after.Installed)
	for _, t := range r.Targets {
		if r.Reinstall && err == nil && before.Installed[t.Name] != nil {
			changes.Set(t.Name, value.NewDict("old", before.Installed.Of(t.Name), "new", after.Installed.Of(t.Name)))
		}
	}
	return changes, err
}

// Present returns the packages that match names, which may be globs, sorted. With purge it counts leftovers too.
func (i Inventory) Present(names []string, purge bool) []string {
	all := slices.Collect(maps.Keys(i.Installed))
	if purge {
		all = slices.AppendSeq(all, maps.Keys(i.Removed))
	}
	slices.Sort(all)
	return slices.DeleteFunc(all, func(name string) bool {
		return !slices.ContainsFunc(names, func(pattern string) bool { return fnmatch.Match(pattern, name) })
	})
}

// Remove removes packages, and returns the changes, also after an error.
func (m *Manager) Remove(ctx context.Context, names []string, purge bool, o Options) (*value.Dict, error) {
	if have, err := m.Inventory(ctx); err != nil || len(have.Present(names, purge)) == 0 {
		return nil, err
	}
	before, after, err := m.change(ctx, "removing", func(have Inventory) error {
		return m.remove(ctx, have.Present(names, purge), purge, o)
	})
	changes := Changes(before.Installed, after.Installed)
	if purge && before.Removed != nil {
		changes = value.NewDict("removed", Changes(before.Removed, after.Removed), "installed", changes)
	}
	return changes, err
}

// Upgrade upgrades the named packages, or all, and returns the changes, also after an error.
func (m *Manager) Upgrade(ctx context.Context, names []string, o Options) (*value.Dict, error) {
	if err := checkNames(names); err != nil {
		return nil, err
	}
	before, after, err := m.change(ctx, "upgrading", func(Inventory) error { return m.upgrade(ctx, names, o) })
	return Changes(before.Installed, after.Installed), err
}

// when returns args if the condition holds.
func when(condition bool, args ...string) []string {
	if condition {
		return args
	}
	return nil
}

func (o Options) environment() []string {
	var variables []string
	for name, v := range env.Flatten(o.Env).All() {
		variables = append(variables, value.Str(name)+"="+value.Str(v))
	}
	return variables
}
