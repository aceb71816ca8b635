package pkgs

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/command"
	"github.com/natron-salt/natron/minion/internal/env"
)

// cannedDNF is a host with one dnf, which prints the same whatever it is asked.
type cannedDNF struct {
	program, prints string
	asked           []string
}

func (c *cannedDNF) Which(name string) string {
	if name == c.program {
		return "/usr/bin/" + name
	}
	return ""
}

func (c *cannedDNF) Run(_ context.Context, spec command.Spec) (command.Result, error) {
	c.asked = append(c.asked, strings.Join(spec.Args, " "))
	return command.Result{Stdout: c.prints}, nil
}

func (c *cannedDNF) manager(t *testing.T) *Manager {
	cfg, err := config.LoadMinion(config.Source{Overrides: value.NewDict("id", "m", "root_dir", t.TempDir(),
		"file_client", "local")})
	if err != nil {
		t.Fatal(err)
	}
	minion := env.NewMinion(cfg, hclog.NewNullLogger(), function.NewTable(Functions()))
	minion.Runner = c
	m, err := For(minion.NewEnv(env.Job{}).WithGrains(value.NewDict("os_family", "RedHat", "osarch", "x86_64")))
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func TestHoldsAreRead(t *testing.T) {
	for program, list := range map[string]string{
		"yum": "0:bash-4.2-1.el7.*\n1:net-snmp-5.7-2.el7.*\n!0:vim-7-1.*",
		"dnf": "bash-0:5.1-6.el9.*\nnet-snmp-1:5.9-1.el9.*\n!vim-2:9-1.*",
		"dnf5": "# Added by 'versionlock add' command on 2025-01-02 03:04:05\nPackage name: bash\nevr = 5.2-1.fc41\n\n" +
			"Package name: bash\nevr = 5.2-2.fc41\n\nPackage name: net-snmp\nevr < 1:6\n\n" +
			"# Added by 'versionlock exclude' command\nPackage name: vim\nevr != 2:9-1\n\n" +
			"Package name: bad # entry is invalid: missing value\nevr = 1",
	} {
		held, err := (&cannedDNF{program: program, prints: list}).manager(t).Held(t.Context())
		if err != nil || !slices.Equal(held, []string{"bash", "net-snmp"}) {
			t.Errorf("%s: got %q, %v", program, held, err)
		}
	}
}

func TestHoldThatDoesNotTakeFails(t *testing.T) {
	m := (&cannedDNF{program: "dnf5", prints: "Package name: bash\nevr = 5.2-1"}).manager(t)
	for name, want := range map[string]bool{"bash": false, "bash.i686": false, "misspelt": true} {
		if _, err := m.Hold(t.Context(), []string{name}, want, false); err == nil ||
			!strings.Contains(err.Error(), name) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestDisableExcludes(t *testing.T) {
	for _, c := range [][3]string{
		{"dnf", "all", "dnf -y --disableexcludes=all upgrade"},
		{"dnf5", "all", "dnf5 -y --setopt=disable_excludes=* upgrade"},
		{"dnf5", "main", "dnf5 -y --setopt=disable_excludes=main upgrade"},
	} {
		host := &cannedDNF{program: c[0]}
		if err := host.manager(t).upgrade(t.Context(), nil, Options{DisableExcludes: c[1]}); err != nil ||
			host.asked[0] != c[2] {
			t.Errorf("got %q, %v; want %q", host.asked, err, c[2])
		}
	}
}

func TestListings(t *testing.T) {
	for list, want := range map[string]Versions{
		"Installed packages\na.x86_64 1-1 <unknown>\nb.noarch 1-1 \n389-ds.i686 2:1-1 r-9.2\n\nAvailable " +
			"packages\na.x86_64 0:2-1 r": {
			"a": {"2-1", "1-1"}, "b": {"1-1"}, "389-ds.i686": {"2:1-1"},
		},
		"a-long-name.x86_64\n      1-1   r\nUpgrades\nb.noarch 3-1 r":   {"a-long-name": {"1-1"}, "b": {"3-1"}},
		"Obsoleting packages\nnew.x86_64 2-1 r\n    old.x86_64 1-1 r\n": {},
	} {
		got, err := (&cannedDNF{program: "dnf5", prints: list}).manager(t).Available(t.Context(), []string{"*"},
			Options{})
		if diff := cmp.Diff(want, got); diff != "" || err != nil {
			t.Errorf("%q: %v\n%s", list, err, diff)
		}
	}
}

func TestRepoFilesOfDNF5(t *testing.T) {
	own, vendor, overrides := t.TempDir(), t.TempDir(), t.TempDir()
	files := repoFiles{dirs: []string{own, vendor}, overrideDirs: []string{overrides}}
	const shipped = "[base]\nname=Base\nbaseurl=file:///a\n"
	for path, text := range map[string]string{
		vendor + "/os.repo": shipped, overrides + "/99.repo": "[ba*]\ngpgcheck=0\n",
	} {
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	apply := func(plan RepoPlan, err error) *value.Dict {
		if err == nil {
			err = plan.Apply(t.Context())
		}
		all, listErr := files.repos()
		if err != nil || listErr != nil {
			t.Fatal(err, listErr)
		}
		return all.Dict("base")
	}
	if _, err := files.plan(Repo{Name: "base", Settings: value.NewDict("gpgcheck", 1)}); err == nil ||
		!strings.Contains(err.Error(), "99.repo") {
		t.Errorf("a setting that an override undoes: %v", err)
	}
	changed := apply(files.plan(Repo{Name: "base", Settings: value.NewDict("priority", 5)}))
	if changed.Text("priority") != "5" || changed.Text("gpgcheck") != "0" ||
		changed.Text("file") != filepath.Join(own, "os.repo") {
		t.Errorf("after a change: %s", value.Repr(changed))
	}
	if left := apply(files.planRemoval(Repo{Name: "base"})); left != nil {
		t.Errorf("after removal: %s", value.Repr(left))
	}
	if text, _ := os.ReadFile(vendor + "/os.repo"); string(text) != shipped {
		t.Errorf("the distribution's file became %q", text)
	}
}
