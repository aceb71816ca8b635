package doctor

import (
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/internal/app/doctor"
	"github.com/natron-salt/natron/internal/python/value"
)

// isolated names the estate in the copy of the test that has only loopback, and mounts and processes of its own.
const isolated = "NATRON_ESTATES_ISOLATED"

// enter prepares such a copy. It starts in the estate's folder.
const enter = `set -e; ip link set lo up; mount --bind srv /srv; if [ -f setup ]; then . ./setup; fi; "$@"`

// TestPublicEstates holds the doctor's verdicts against what Salt and Natron then really do.
//
// SALT_ESTATES names a folder with one estate in each subfolder: srv is mounted at /srv, master holds options, and
// minions maps ids to grains. The shell script setup, if there is one, may mount, export variables and start
// stand-ins for services. Its SYNC_ARGUMENTS go to saltutil.sync_all. Read a tree first: Salt runs its Python, as you.
func TestPublicEstates(t *testing.T) {
	salt, dir := harness.Newest(t), os.Getenv("SALT_ESTATES")
	if dir == "" {
		t.Skip("set SALT_ESTATES to a folder of public estates")
	}
	if name := os.Getenv(isolated); name != "" {
		judgeIsolated(t, salt, filepath.Join(dir, name))
		return
	}
	entries, err := os.ReadDir(dir)
	harness.Check(t, err)
	self, err := os.Executable()
	harness.Check(t, err)
	for _, entry := range entries {
		t.Run(entry.Name(), func(t *testing.T) {
			again := exec.CommandContext(t.Context(), "unshare", "--map-root-user", "--net", "--mount", "--pid",
				"--kill-child", "--mount-proc", "sh", "-c", enter, "sh", self, "-test.v", "-test.run=TestPublicEstates")
			again.Dir = filepath.Join(dir, entry.Name())
			again.Env = append(os.Environ(), isolated+"="+entry.Name(), "PYTHONDONTWRITEBYTECODE=1")
			again.Stdout, again.Stderr = t.Output(), t.Output()
			harness.Check(t, again.Run())
		})
	}
}

func judgeIsolated(t *testing.T, salt harness.Programs, dir string) {
	links, err := net.Interfaces()
	harness.Check(t, err)
	if slices.ContainsFunc(links, func(l net.Interface) bool { return l.Flags&(net.FlagUp|net.FlagLoopback) == net.FlagUp }) {
		t.Fatalf("%s is set, but there is a network: %v", isolated, links)
	}
	options := "auto_accept: True\nworker_threads: 3\npython_host: " + filepath.Join(salt.Dir, "python") + "\n"
	judge(t, newEstate(t, salt, options+harness.Read(t, dir, "master"), nil), dict(t, harness.Read(t, dir, "minions")))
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
	e.Run("salt-run", append([]string{"saltutil.sync_all"}, strings.Fields(os.Getenv("SYNC_ARGUMENTS"))...)...).Want(0)
	e.Start()
	pillars() // some sources make keys at their first call
	salts, r := pillars(), e.examine("--run-commands")
	t.Log(e.run("--run-commands", "--details").Out)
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
			about := func(line any) string { return strings.SplitN(value.Str(line), ":", 2)[0] } // the causes' words differ
			return !slices.ContainsFunc(theirs, func(other any) bool { return about(other) == about(line) })
		}
		errs, _ := value.Items(own.Get("_errors"))
		fails := slices.ContainsFunc(errs, fresh)
		own.Delete("_errors") // Salt repeats some of its lines
		if salts[id].Delete("_errors"); fails {
			want = doctor.Fails
		} else if !value.Equal(own, salts[id]) {
			want = doctor.Differs
		}
		t.Logf("%s: the pillar of %d keys %s, with the errors %v", id, own.Len(), want, errs)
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
