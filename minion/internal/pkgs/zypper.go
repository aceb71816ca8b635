package pkgs

import (
	"cmp"
	"context"
	"encoding/xml"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/sys/lazyregexp"
	"github.com/natron-salt/natron/minion/internal/command"
	"github.com/natron-salt/natron/minion/internal/fsedit"
	"github.com/natron-salt/natron/minion/internal/service"
)

// zypper is the package manager of the Suse family.
type zypper struct{ rpm }

// Some of zypper's exit statuses.
const (
	zypperNoRepos      = 6
	zypperUpdateNeeded = 100 // 100 to 103 are successes with a piece of news
	zypperRestart      = 103
	zypperNotFound     = 104
	zypperRepoSkipped  = 106
)

// zypperLockWait is how long zypper waits for another process to release the package database.
const zypperLockWait = "ZYPP_LOCK_TIMEOUT=600"

// run takes the listed statuses for success too.
func (z zypper) run(ctx context.Context, o Options, fine []int, args ...string) (string, error) {
	line := slices.Concat([]string{"zypper", "--non-interactive"}, when(o.SkipVerify, "--no-gpg-checks"), args)
	result, err := z.Run(ctx, command.Spec{
		Args: service.Scoped(ctx, z.Env, line...),
		Env:  append([]string{zypperLockWait}, o.environment()...),
	})
	status := result.Retcode
	succeeded := status == 0 || slices.Contains(fine, status) ||
		status >= zypperUpdateNeeded && status <= zypperRestart ||
		status == zypperRepoSkipped && o.IgnoreRepoFailure
	if err == nil && !succeeded {
		err = errors.New("Zypper command failure: " + cmp.Or(result.Stderr, result.Stdout))
	}
	return result.Stdout, err
}

type solvable struct {
	Name    string `xml:"name,attr"`
	Kind    string `xml:"kind,attr"`
	Edition string `xml:"edition,attr"`
	Arch    string `xml:"arch,attr"`
}

// zypperAnswer holds the parts of zypper's XML that are of use here.
type zypperAnswer struct {
	Found     []solvable `xml:"search-result>solvable-list>solvable"`
	Updates   []solvable `xml:"update-status>update-list>update"`
	ToInstall []solvable `xml:"install-summary>to-install>solvable"`
}

// ask runs a command that changes nothing.
func (z zypper) ask(ctx context.Context, o Options, args ...string) (answer zypperAnswer, err error) {
	fine := []int{zypperNoRepos, zypperNotFound, zypperRepoSkipped}
	text, err := z.run(ctx, o, fine, append([]string{"--no-refresh", "--xmlout"}, args...)...)
	if err != nil {
		return answer, err
	}
	if err := xml.Unmarshal([]byte(text), &answer); err != nil {
		return answer, fmt.Errorf("cannot read the answer of zypper %s: %w", args[0], err)
	}
	return answer, nil
}

func (o Options) zypperRepo(flag string) []string { return when(o.FromRepo != "", flag, o.FromRepo) }

// inventory also holds pattern:NAME and product:NAME, which packages provide.
func (z zypper) inventory(ctx context.Context) (Inventory, error) {
	have, err := z.rpm.inventory(ctx)
	if err != nil {
		return have, err
	}
	const format = "[%{PROVIDENAME} %{PROVIDEVERSION} %{=VERSION}-%{=RELEASE}\n]"
	result, err := z.Exec(ctx, "rpm", "-q", "--queryformat", format, "--whatprovides", "pattern()", "product()")
	for line := range strings.Lines(result.Stdout) {
		if words := strings.Fields(line); len(words) == 3 && (words[0] == "pattern()" || words[0] == "product()") {
			name, _ := url.PathUnescape(words[1])
			have.Installed[strings.TrimSuffix(words[0], "()")+":"+name] = []string{words[2]}
		}
	}
	return have, err
}

// isBundle reports whether a name is that of a pattern or a product, and not of a package.
func isBundle(name string) bool {
	return strings.HasPrefix(name, "pattern:") || strings.HasPrefix(name, "product:")
}

var zypperRefreshed = lazyregexp.New(`(?m)^(Repository|Building repository) '([^']+)' (is up to date|cache.*done)`)

func (z zypper) refresh(ctx context.Context, o Options) (any, error) {
	text, err := z.run(ctx, o, []int{zypperNoRepos}, "refresh", "--force")
	rebuilt := map[string]bool{}
	for _, match := range zypperRefreshed().FindAllStringSubmatch(text, -1) {
		rebuilt[match[2]] = match[1] != "Repository"
	}
	return rebuilt, err
}

// search returns the versions of the packages with these names, the latest first.
func (z zypper) search(ctx context.Context, names []string, o Options) (Versions, error) {
	args := slices.Concat([]string{"search", "--details", "--match-exact", "--case-sensitive"}, o.zypperRepo("--repo"))
	for _, name := range names {
		name, _ = splitArch(name)
		args = append(args, name)
	}
	answer, err := z.ask(ctx, o, args...)
	found := Versions{}
	for _, s := range answer.Found {
		switch s.Kind {
		case "package":
			found.offer(z.Normalize(s.Name+"."+s.Arch), s.Edition)
		case "pattern", "product":
			found.offer(s.Kind+":"+s.Name, s.Edition)
		}
	}
	return found, err
}

var zypperCandidate = lazyregexp.New(`(?m)^Name +: (\S+)\nVersion +: (?:0:)?(\S+)`)

// Available asks "zypper info" which version comes first, since priorities and vendors may rule the latest out.
func (z zypper) Available(ctx context.Context, names []string, o Options) (Versions, error) {
	if err := checkNames(names); err != nil || len(names) == 0 {
		return nil, err
	}
	found, err := z.search(ctx, names, o)
	several := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return len(found[name]) < 2 })
	if err != nil || len(several) == 0 {
		return found, err
	}
	args := slices.Concat([]string{"--no-refresh", "info"}, o.zypperRepo("--repo"), several)
	text, err := z.run(ctx, o, []int{zypperNotFound, zypperRepoSkipped}, args...)
	for _, match := range zypperCandidate().FindAllStringSubmatch(text, -1) {
		name, candidate := match[1], match[2]
		if i := slices.Index(found[name], candidate); i > 0 {
			found[name] = slices.Insert(slices.Delete(found[name], i, i+1), 0, candidate)
		}
	}
	return found, err
}

func (z zypper) Upgrades(ctx context.Context, o Options) (map[string]string, error) {
	answer, err := z.ask(ctx, o, append([]string{"list-updates"}, o.zypperRepo("--repo")...)...)
	upgrades := map[string]string{}
	for _, s := range answer.Updates {
		if s.Kind == "package" {
			upgrades[s.Name] = s.Edition
		}
	}
	return upgrades, err
}

func (o Options) zypperRecommends() []string {
	return when(o.NoRecommends || !o.Recommends.Or(true), "--no-recommends")
}

func (z zypper) install(ctx context.Context, targets Targets, reinstall bool, o Options) error {
	args := slices.Concat(
		[]string{"--no-refresh", "install", "--auto-agree-with-licenses", "--name"},
		when(slices.ContainsFunc(targets, func(t Target) bool { return t.Version != "" }), "--oldpackage"),
		when(reinstall || o.FromRepo != "", "--force"),
		when(o.FromRepo != "", "--force-resolution"), o.zypperRepo("--from"), o.zypperRecommends())
	for _, t := range targets {
		if strings.HasPrefix(t.Name, "/") && !slices.Contains(args, "--oldpackage") {
			args = slices.Insert(args, 2, "--oldpackage") // a file names its version too
		}
		args = append(args, t.String())
	}
	_, err := z.run(ctx, o, nil, args...)
	return err
}

func (z zypper) remove(ctx context.Context, names []string, _ bool, o Options) error {
	_, err := z.run(ctx, o, nil, append([]string{"--no-refresh", "remove"}, names...)...)
	return err
}

func (z zypper) upgrade(ctx context.Context, names []string, o Options) error {
	args := slices.Concat([]string{"update", "--auto-agree-with-licenses"}, o.zypperRepo("--repo"), names)
	if o.DistUpgrade {
		args = slices.Concat([]string{"dist-upgrade", "--auto-agree-with-licenses"}, o.zypperRepo("--from"),
			o.zypperRecommends(), when(o.NoVendorChange, "--no-allow-vendor-change"))
	}
	_, err := z.run(ctx, o, nil, append([]string{"--no-refresh"}, args...)...)
	return err
}

// zypperLock is one paragraph of /etc/zypp/locks.
type zypperLock struct{ name, version string }

func zypperLocks() (locks []zypperLock, err error) {
	text, err := fsedit.ReadOr("/etc/zypp/locks", "")
	for paragraph := range strings.SplitSeq(text, "\n\n") {
		fields := map[string]string{}
		for line := range strings.Lines(paragraph) {
			key, setting, _ := strings.Cut(line, ":")
			fields[strings.TrimSpace(key)] = strings.TrimSpace(setting)
		}
		if name := fields["solvable_name"]; name != "" && cmp.Or(fields["type"], "package") == "package" {
			locks = append(locks, zypperLock{name, strings.ReplaceAll(fields["version"], " ", "")})
		}
	}
	return locks, err
}

func (zypper) Held(context.Context) (held []string, err error) {
	locks, err := zypperLocks()
	for _, lock := range locks {
		held = append(held, lock.name)
	}
	return held, err
}

func (z zypper) SetHeld(ctx context.Context, name string, held bool) error {
	name, _ = splitArch(name)
	args := []string{"addlock", name}
	if !held {
		locks, err := zypperLocks()
		if err != nil {
			return err
		}
		args = []string{"removelock"}
		for _, lock := range locks {
			if lock.name == name { // a lock on one version goes only by that version
				args = append(args, name+strings.Replace(lock.version, "==", "=", 1))
			}
		}
	}
	_, err := z.run(ctx, Options{}, nil, args...)
	return err
}
