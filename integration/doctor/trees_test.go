package doctor

import (
	"errors"
	"flag"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/internal/app/doctor"
	"github.com/natron-salt/natron/internal/python/value"
)

// isolated is set in the copy of the test that has only loopback, and mounts of its own.
const isolated = "NATRON_ESTATES_ISOLATED"

// TestPublicEstates holds the doctor's verdicts against what Salt and Natron then really do.
//
// SALT_ESTATES names a folder with one estate in each subfolder: srv is mounted at /srv, master holds
// options, and minions maps ids to grains. Read a tree first: Salt runs its Python, as you.
func TestPublicEstates(t *testing.T) {
	salt, dir := harness.Newest(t), os.Getenv("SALT_ESTATES")
	if dir == "" {
		t.Skip("set SALT_ESTATES to a folder of public estates")
	}
	if os.Getenv(isolated) == "" {
		again := exec.CommandContext(t.Context(), "unshare", "--map-root-user", "--net", "--mount", "sh", "-c", `ip link set lo up && exec "$@"`, "sh",
			os.Args[0], "-test.v", "-test.run="+flag.Lookup("test.run").Value.String())
		again.Env, again.Stdout, again.Stderr = append(os.Environ(), isolated+"=1", "PYTHONDONTWRITEBYTECODE=1"), t.Output(), t.Output()
		harness.Check(t, again.Run())
		return
	}
	links, err := net.Interfaces()
	if harness.Check(t, err); slices.ContainsFunc(links, func(l net.Interface) bool { return l.Flags&(net.FlagUp|net.FlagLoopback) == net.FlagUp }) {
		t.Fatalf("%s is set, but there is a network: %v", isolated, links)
	}
	entries, err := os.ReadDir(dir)
	harness.Check(t, err)
	for _, entry := range entries {
		t.Run(entry.Name(), func(t *testing.T) {
			dir := filepath.Join(dir, entry.Name())
			harness.Check(t, syscall.Mount(dir+"/srv", "/srv", "", syscall.MS_BIND, ""))
			t.Cleanup(func() { _ = syscall.Unmount("/srv", syscall.MNT_DETACH) })
			judge(t, newEstate(t, salt, "auto_accept: True\nworker_threads: 3\n"+harness.Read(t, dir, "master"), nil), dict(t, harness.Read(t, dir, "minions")))
		})
	}
}

func judge(t *testing.T, e estate, minions *value.Dict) {
	pillars := func() map[string]*value.Dict {
		all := map[string]*value.Dict{}
		for id := range minions.All() {
			grains := linux(t, value.Str(id), "")
			grains.Update(minions.Dict(id))
			all[value.Str(id)] = e.fetch(grains, nil)
		}
		return all
	}
	e.Start()
	salts, r := pillars(), e.examine("--run-commands")
	t.Log(e.run("--run-commands").Out)
	e.Stop()

	e.Programs = harness.Natron(t)
	e.Launch()
	harness.Await(t, "the master to start or refuse", func() error {
		if _, err := os.Stat(e.Path("run/natron.sock")); err != nil && e.Running() {
			return errors.New("it is still starting")
		}
		return nil
	})
	if refused := slices.ContainsFunc(r.Findings, func(f doctor.Finding) bool { return f.Level == doctor.Blocker && f.Area == "option" }); refused == e.Running() {
		t.Fatalf("an option was to stop the master: %t; it runs: %t", refused, e.Running())
	} else if refused {
		return
	}
	for id, own := range pillars() {
		m, want := r.minion(id), doctor.Equal
		fresh := func(line any) bool {
			theirs, _ := value.Items(salts[id].Get("_errors"))
			return !slices.Contains(theirs, line)
		}
		errs, _ := value.Items(own.Get("_errors"))
		fails := slices.ContainsFunc(errs, fresh)
		own.Delete("_errors") // Salt repeats some of its lines
		if salts[id].Delete("_errors"); fails {
			want = doctor.Fails
		} else if !value.Equal(own, salts[id]) {
			want = doctor.Differs
		}
		if m.Pillar != want {
			t.Errorf("%s: the doctor said %s, but the pillar %s", id, m.Pillar, want)
		}
		for key, v := range salts[id].All() { // a report holds at most 100 differences of a minion
			named := slices.ContainsFunc(m.Differences, func(d doctor.Difference) bool {
				return d.Change != doctor.Reordered && strings.HasPrefix(d.Path+":", value.Str(key)+":")
			})
			if differs := !own.Has(key) || !value.Equal(v, own.Get(key)); differs != named && len(m.Differences) < 100 {
				t.Errorf("%s: %s differs: %t; the doctor named it: %t", id, key, differs, named)
			}
		}
	}
}
