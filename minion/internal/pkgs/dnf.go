package pkgs

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/command"
	"github.com/natron-salt/natron/minion/internal/env"
	"github.com/natron-salt/natron/minion/internal/service"
)

// dnf drives dnf 4, dnf5 and yum, which mostly take the same words.
type dnf struct {
	rpm
	program string // yum, dnf or dnf5
}

// newDNF prefers dnf5, as Salt does. Where dnf5 is the default, dnf and yum are links to it.
func newDNF(e *env.Env) dnf {
	for _, program := range []string{"dnf5", "dnf"} {
		if e.Runner.Which(program) != "" {
			return dnf{rpm{e}, program}
		}
	}
	return dnf{rpm{e}, "yum"}
}

// excludesFlag returns the flag for disableexcludes. dnf5 has only a setting, in which * means all.
func (d dnf) excludesFlag(which string) []string {
	switch {
	case which == "":
		return nil
	case d.program != "dnf5":
		return []string{"--disableexcludes=" + which}
	case which == "all":
		which = "*"
	}
	return []string{"--setopt=disable_excludes=" + which}
}

// run takes the listed statuses, besides 0, for success.
func (d dnf) run(ctx context.Context, o Options, fine []int, args ...string) (string, error) {
	line := slices.Concat([]string{d.program, "-y"}, when(o.SkipVerify, "--nogpgcheck"),
		d.excludesFlag(o.DisableExcludes), when(!o.Recommends.Or(true), "--setopt=install_weak_deps=False"))
	if o.FromRepo != "" {
		o.DisableRepo, o.EnableRepo = []string{"*"}, []string{o.FromRepo}
	}
	for _, flag := range []struct {
		name   string
		values []string
	}{{"--disablerepo=", o.DisableRepo}, {"--enablerepo=", o.EnableRepo}, {"--setopt=", o.Setopt}} {
		for _, text := range flag.values {
			line = append(line, flag.name+text)
		}
	}
	result, err := d.Run(ctx, command.Spec{
		Args: service.Scoped(ctx, d.Env, append(line, args...)...), Env: o.environment(),
	})
	if err == nil && result.Retcode != 0 && !slices.Contains(fine, result.Retcode) {
		err = errors.New(cmp.Or(result.Stderr, result.Stdout))
	}
	return result.Stdout, err
}

func (d dnf) refresh(ctx context.Context, o Options) (any, error) {
	if _, err := d.run(ctx, o, nil, "--quiet", "clean", "expire-cache"); err != nil {
		return nil, err
	}
	upgrades, err := d.Upgrades(ctx, o)
	if len(upgrades) == 0 {
		return nil, err
	}
	return true, err
}

// listing reads rows of name.arch, version and repository. Before dnf5, a long name wraps its row over two lines.
func (d dnf) listing(text string) Versions {
	text, _, _ = strings.Cut("\n"+text, "\nObsoleting ")
	found := Versions{}
	var words []string
	for line := range strings.Lines(text) {
		if len(words) != 1 || line[0] != ' ' {
			words = nil
		}
		words = append(words, strings.Fields(line)...)
		if len(words) >= 2 && strings.Contains(words[0], ".") && isDigit(words[1][0]) &&
			strings.Contains(words[1], "-") {
			found.offer(d.Normalize(words[0]), words[1])
		}
	}
	return found
}

func (d dnf) Available(ctx context.Context, names []string, o Options) (Versions, error) {
	if err := checkNames(names); err != nil || len(names) == 0 {
		return nil, err
	}
	text, err := d.run(ctx, o, nil, append([]string{"--quiet", "list", "--showduplicates"}, names...)...)
	// dnf ends with status 1 for any fault, so only its words tell that it has found nothing.
	if err != nil && strings.Contains(strings.ToLower(err.Error()), "no matching packages") {
		err = nil
	}
	return d.listing(text), err
}

func (d dnf) Upgrades(ctx context.Context, o Options) (map[string]string, error) {
	text, err := d.run(ctx, o, []int{100}, "--quiet", "check-update")
	upgrades := map[string]string{}
	for name, versions := range d.listing(text) {
		upgrades[name] = versions[0]
	}
	return upgrades, err
}

// install sorts the targets by verb, since "install" leaves an installed package alone.
func (d dnf) install(ctx context.Context, targets Targets, reinstall bool, o Options) error {
	have, err := d.inventory(ctx)
	byVerb := map[string][]string{}
	for _, t := range targets {
		verb, spec, current := "install", t.Name, have.Installed[t.Name]
		if t.Version != "" {
			name, arch := splitArch(t.Name)
			spec = name + "-" + t.Version + arch
		}
		switch {
		case len(current) == 0:
		case reinstall && (t.Version == "" || slices.Contains(current, t.Version)):
			verb = "reinstall"
		case t.Version == "":
			verb = "upgrade"
		case compareRPM(t.Version, current[0]) < 0:
			verb = "downgrade"
		}
		byVerb[verb] = append(byVerb[verb], spec)
	}
	for _, verb := range []string{"install", "upgrade", "downgrade", "reinstall"} {
		if specs := byVerb[verb]; len(specs) > 0 && err == nil {
			// Salt's flags, which dnf5 takes only after the verb.
			flags := when(d.program != "yum" && (verb == "install" || verb == "upgrade"), "--best", "--allowerasing")
			_, err = d.run(ctx, o, nil, slices.Concat([]string{verb}, flags, specs)...)
		}
	}
	return err
}

func (d dnf) remove(ctx context.Context, names []string, _ bool, o Options) error {
	_, err := d.run(ctx, o, nil, append([]string{"remove"}, names...)...)
	return err
}

func (d dnf) upgrade(ctx context.Context, names []string, o Options) error {
	_, err := d.run(ctx, o, nil, append([]string{"upgrade"}, names...)...)
	return err
}

func (d dnf) Held(ctx context.Context) ([]string, error) {
	text, err := d.run(ctx, Options{}, nil, "--quiet", "versionlock", "list")
	if d.program == "dnf5" {
		return dnf5Holds(text), err
	}
	return pluginHolds(text), err
}

// pluginHolds reads name-epoch:version-release.* from dnf 4, and epoch:name-version-release.* from yum.
// An entry that begins with ! excludes one version, and is no hold.
func pluginHolds(text string) (held []string) {
	for entry := range strings.FieldsSeq(text) {
		if digits, rest := span(entry, isDigit); digits != "" && strings.HasPrefix(rest, ":") {
			entry = rest[1:]
		}
		if pieces := strings.Split(entry, "-"); len(pieces) > 2 && entry[0] != '!' {
			held = append(held, strings.Join(pieces[:len(pieces)-2], "-"))
		}
	}
	return held
}

// dnf5Holds reads entries of a comment, "Package name: NAME", and conditions such as "evr = 1.0-1".
// An entry that only excludes versions is no hold, and neither is one that dnf5 marks as invalid.
func dnf5Holds(text string) (held []string) {
	name := ""
	for line := range strings.Lines(text) {
		words := strings.Fields(line)
		switch {
		case strings.HasPrefix(line, "Package name: "):
			name = ""
			if len(words) == 3 {
				name = words[2]
			}
		case name != "" && len(words) == 3 && words[0] != "#" && words[1] != "!=" && !slices.Contains(held, name):
			held = append(held, name)
		}
	}
	return held
}

func (d dnf) SetHeld(ctx context.Context, name string, held bool) error {
	name, _ = splitArch(name)
	if !held && d.program == "yum" {
		name = "*:" + name + "-[0-9]*"
	}
	_, err := d.run(ctx, Options{}, nil,
		slices.Concat([]string{"versionlock"}, when(held, "add"), when(!held, "delete"), []string{name})...)
	return err
}

func (d dnf) repoFiles() repoFiles {
	files := repoFiles{dirs: []string{"/etc/yum.repos.d"}, forbidden: "/[] \n"}
	if d.program == "dnf5" {
		files.dirs = append(files.dirs, "/etc/distro.repos.d", "/usr/share/dnf5/repos.d")
		files.overrideDirs = []string{"/etc/dnf/repos.override.d", "/usr/share/dnf5/repos.override.d"}
	}
	return files
}

func (d dnf) repos() (*value.Dict, error)                          { return d.repoFiles().repos() }
func (d dnf) planRepo(_ context.Context, r Repo) (RepoPlan, error) { return d.repoFiles().plan(r) }
func (d dnf) planRepoRemoval(r Repo) (RepoPlan, error)             { return d.repoFiles().planRemoval(r) }
