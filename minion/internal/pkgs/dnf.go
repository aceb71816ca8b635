package pkgs

import (
	"cmp"
	"context"
	"errors"
	"path"
	"slices"
	"strings"

	"github.com/natron-salt/natron/minion/internal/command"
	"github.com/natron-salt/natron/minion/internal/env"
	"github.com/natron-salt/natron/minion/internal/service"
)

// rpmVersion is the query format of a version as Salt shows it: with the epoch only if there is one.
const rpmVersion = "%|EPOCH?{%{EPOCH}:}|%{VERSION}-%{RELEASE}"

// dnf also drives yum, which takes the same words.
type dnf struct {
	*env.Env
	program string
}

func (dnf) Compare(a, b string) int { return compareRPM(a, b) }
func (dnf) database() string        { return "/var/lib/rpm/*" }

func (d dnf) Normalize(name string) string {
	if arch := path.Ext(name); arch == ".noarch" || arch == "."+d.Grains().Text("osarch") {
		return strings.TrimSuffix(name, arch)
	}
	return name
}

// run takes the listed statuses, besides 0, for success.
func (d dnf) run(ctx context.Context, o Options, fine []int, args ...string) (string, error) {
	line := slices.Concat([]string{d.program, "-y"}, when(o.SkipVerify, "--nogpgcheck"), when(o.DisableExcludes != "", "--disableexcludes="+o.DisableExcludes),
		when(o.Recommends.Set && !o.Recommends.Value, "--setopt=install_weak_deps=False"))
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
	result, err := d.Run(ctx, command.Spec{Args: service.Scoped(ctx, d.Env, append(line, args...)...), Env: o.environment()})
	if err == nil && result.Retcode != 0 && !slices.Contains(fine, result.Retcode) {
		err = errors.New(cmp.Or(result.Stderr, result.Stdout))
	}
	return result.Stdout, err
}

func (d dnf) inventory(ctx context.Context) (Inventory, error) {
	text, err := d.Output(ctx, "rpm", "-qa", "--queryformat", "%{NAME}.%{ARCH} "+rpmVersion+"\n")
	have := Inventory{Installed: Versions{}}
	for line := range strings.Lines(text) {
		if words := strings.Fields(line); len(words) == 2 && !strings.HasPrefix(line, "gpg-pubkey.") {
			name := d.Normalize(words[0])
			have.Installed[name] = append(have.Installed[name], strings.TrimPrefix(words[1], "0:"))
			slices.SortFunc(have.Installed[name], compareRPM)
		}
	}
	return have, err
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

// listing reads rows of name.arch, version and repository, which a long name wraps over two lines.
func (d dnf) listing(text string) Versions {
	text, _, _ = strings.Cut(text, "\nObsoleting ")
	found := Versions{}
	words := strings.Fields(text)
	for i := 0; i+2 < len(words); i++ {
		if strings.Contains(words[i], ".") && isDigit(words[i+1][0]) && strings.Contains(words[i+1], "-") {
			name, version := d.Normalize(words[i]), strings.TrimPrefix(words[i+1], "0:")
			if i += 2; !slices.Contains(found[name], version) {
				found[name] = append(found[name], version)
			}
		}
	}
	for _, versions := range found {
		slices.SortFunc(versions, func(a, b string) int { return compareRPM(b, a) })
	}
	return found
}

func (d dnf) Available(ctx context.Context, names []string, o Options) (Versions, error) {
	if err := checkNames(names); err != nil || len(names) == 0 {
		return nil, err
	}
	text, err := d.run(ctx, o, nil, append([]string{"--quiet", "list", "--showduplicates"}, names...)...)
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
			arch := path.Ext(t.Name)
			if !slices.Contains(strings.Fields(".i386 .i686 .x86_64 .aarch64 .ppc64le .s390x"), arch) {
				arch = ""
			}
			spec = strings.TrimSuffix(t.Name, arch) + "-" + t.Version + arch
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
			_, err = d.run(ctx, o, nil, append([]string{verb}, specs...)...)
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

// Held reads name-epoch:version-release.* from dnf, and epoch:name-version-release.* from yum.
func (d dnf) Held(ctx context.Context) ([]string, error) {
	text, err := d.run(ctx, Options{}, nil, "--quiet", "versionlock", "list")
	var held []string
	for entry := range strings.FieldsSeq(text) {
		if digits, rest := span(entry, isDigit); digits != "" && strings.HasPrefix(rest, ":") {
			entry = rest[1:]
		}
		if pieces := strings.Split(entry, "-"); len(pieces) > 2 {
			held = append(held, strings.Join(pieces[:len(pieces)-2], "-"))
		}
	}
	return held, err
}

func (d dnf) SetHeld(ctx context.Context, name string, held bool) error {
	if !held && d.program == "yum" {
		name = "*:" + name + "-[0-9]*"
	}
	_, err := d.run(ctx, Options{}, nil, slices.Concat([]string{"versionlock"}, when(held, "add"), when(!held, "delete"), []string{name})...)
	return err
}

func (d dnf) Inspect(ctx context.Context, file string) (string, error) {
	version, err := d.Output(ctx, "rpm", "-qp", "--queryformat", rpmVersion, file)
	return strings.TrimPrefix(version, "0:"), err
}
