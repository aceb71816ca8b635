package pkgs

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/command"
	"github.com/natron-salt/natron/minion/internal/env"
	"github.com/natron-salt/natron/minion/internal/service"
)

// lockRetries is how often a run waits, twice as long each time from a second, for another apt to finish.
const lockRetries = 9

type apt struct{ *env.Env }

func (apt) Compare(a, b string) int { return compareDeb(a, b) }
func (apt) database() string        { return "/var/lib/dpkg/status" }

func (a apt) Normalize(name string) string {
	if base, arch, _ := strings.Cut(name, ":"); arch == "all" || arch == "any" || arch == a.Grains().Text("osarch") {
		return base
	}
	return name
}

func (a apt) get(ctx context.Context, o Options, args ...string) (string, error) {
	spec := command.Spec{
		Args: service.Scoped(ctx, a.Env, append([]string{"apt-get", "-q"}, args...)...),
		Env: append(o.environment(), "APT_LISTBUGS_FRONTEND=none", "APT_LISTCHANGES_FRONTEND=none",
			"DEBIAN_FRONTEND=noninteractive", "UCF_FORCE_CONFFOLD=1"),
	}
	for try := 0; ; try++ {
		result, err := a.Run(ctx, spec)
		if err != nil || result.Retcode == 0 {
			return result.Stdout, err
		} else if try == lockRetries || !strings.Contains(result.Stderr, "Could not get lock") {
			return "", errors.New(cmp.Or(result.Stderr, result.Stdout))
		}
		a.Log.Warn("waiting for another program to release apt's lock")
		select {
		case <-time.After(time.Second << try):
		case <-ctx.Done():
		}
	}
}

func (a apt) inventory(ctx context.Context) (Inventory, error) {
	text, err := a.Output(ctx, "dpkg-query", "--showformat", "${Status} ${Package} ${Version} ${Architecture}\n", "-W")
	have := Inventory{Versions{}, Versions{}}
	for line := range strings.Lines(text) {
		f := strings.Fields(line) // wish, flag, status, name, version, architecture
		if len(f) != 6 {
			continue
		}
		switch name := a.Normalize(f[3] + ":" + f[5]); f[2] {
		case "installed", "triggers-awaited", "triggers-pending":
			have.Installed[name] = []string{f[4]}
		case "not-installed":
		default:
			have.Removed[name] = []string{f[4]}
		}
	}
	return have, err
}

func (a apt) refresh(ctx context.Context, o Options) (any, error) {
	report := value.NewDict()
	if info, err := os.Stat("/var/lib/apt/lists"); err == nil &&
		time.Since(info.ModTime()) < time.Duration(o.CacheValidTime)*time.Second {
		return report, nil
	}
	text, err := a.get(ctx, o, "update")
	for line := range strings.Lines(text) {
		word, source, _ := strings.Cut(strings.TrimSpace(line), " ")
		source, _, _ = strings.Cut(source, " [")
		word, _, _ = strings.Cut(word, ":")
		if outcome, ok := map[string]any{"Get": true, "Hit": nil, "Ign": false, "Err": false}[word]; ok {
			report.Set(source, outcome)
		}
	}
	return report, err
}

func (a apt) Available(ctx context.Context, names []string, o Options) (Versions, error) {
	if len(names) == 0 {
		return nil, nil
	}
	text, err := a.Output(ctx, slices.Concat([]string{"apt-cache", "-q"},
		when(o.FromRepo != "", "-o", "APT::Default-Release="+o.FromRepo), []string{"policy", "--"}, names)...)
	offered := Versions{}
	var name string
	for line := range strings.Lines(text) {
		words := strings.Fields(strings.Replace(line, " *** ", "     ", 1))
		switch {
		case len(words) == 1 && line[0] != ' ':
			name = a.Normalize(strings.TrimSuffix(words[0], ":"))
		case len(words) != 2 || words[1] == "(none)":
		case words[0] == "Candidate:":
			offered[name] = []string{words[1]}
		case !strings.HasSuffix(words[0], ":") && !strings.HasPrefix(line, "      ") && offered[name] != nil &&
			!slices.Contains(offered[name], words[0]):
			offered[name] = append(offered[name], words[0])
		}
	}
	return offered, err
}

func (o Options) aptFlags() []string {
	return slices.Concat([]string{"-y"},
		when(o.ForceConfNew, "-o", "DPkg::Options::=--force-confnew"),
		when(!o.ForceConfNew, "-o", "DPkg::Options::=--force-confold", "-o", "DPkg::Options::=--force-confdef"),
		when(o.Recommends.Set && o.Recommends.Value, "--install-recommends"),
		when(o.Recommends.Set && !o.Recommends.Value, "--no-install-recommends"),
		when(o.ForceYes, "--allow-downgrades", "--allow-remove-essential", "--allow-change-held-packages"),
		when(o.SkipVerify || o.ForceYes, "--allow-unauthenticated"), when(o.OnlyUpgrade, "--only-upgrade"),
		when(o.FromRepo != "", "-t", o.FromRepo))
}

func (a apt) install(ctx context.Context, targets Targets, reinstall bool, o Options) error {
	exact := slices.ContainsFunc(targets, func(t Target) bool {
		return t.Version != "" || strings.HasPrefix(t.Name, "/")
	})
	args := slices.Concat(o.aptFlags(), when(reinstall, "--reinstall"), when(exact, "--allow-downgrades"),
		[]string{"install"})
	for _, t := range targets {
		args = append(args, t.String())
	}
	_, err := a.get(ctx, o, args...)
	return err
}

func (a apt) remove(ctx context.Context, names []string, purge bool, o Options) error {
	_, err := a.get(ctx, o, slices.Concat([]string{"-y"}, when(purge, "purge"), when(!purge, "remove"), names)...)
	return err
}

func (o Options) aptUpgrade() []string {
	return slices.Concat(when(o.DistUpgrade, "dist-upgrade"), when(!o.DistUpgrade, "upgrade"))
}

func (a apt) upgrade(ctx context.Context, names []string, o Options) error {
	args := slices.Concat(o.aptFlags(), o.aptUpgrade())
	if len(names) > 0 {
		args = slices.Concat(o.aptFlags(), []string{"--only-upgrade", "install"}, names)
	}
	_, err := a.get(ctx, o, args...)
	return err
}

func (a apt) Upgrades(ctx context.Context, o Options) (map[string]string, error) {
	text, err := a.get(ctx, o,
		slices.Concat([]string{"--just-print"}, when(o.FromRepo != "", "-t", o.FromRepo), o.aptUpgrade())...)
	upgrades := map[string]string{}
	for line := range strings.Lines(text) {
		if words := strings.Fields(line); len(words) > 2 && words[0] == "Conf" {
			upgrades[a.Normalize(words[1])] = strings.Trim(words[2], "()")
		}
	}
	return upgrades, err
}

func (a apt) Held(ctx context.Context) ([]string, error) {
	text, err := a.Output(ctx, "dpkg", "--get-selections")
	var held []string
	for line := range strings.Lines(text) {
		if words := strings.Fields(line); len(words) == 2 && words[1] == "hold" {
			held = append(held, a.Normalize(words[0]))
		}
	}
	return held, err
}

func (a apt) SetHeld(ctx context.Context, name string, held bool) error {
	_, err := a.Output(ctx,
		slices.Concat([]string{"apt-mark"}, when(held, "hold"), when(!held, "unhold"), []string{name})...)
	return err
}

func (a apt) Inspect(ctx context.Context, path string) (string, error) {
	return a.Output(ctx, "dpkg-deb", "--field", path, "Version")
}
