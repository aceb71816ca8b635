package doctor

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/integration/internal/simulated"
	"github.com/natron-salt/natron/internal/app/doctor"
	"github.com/natron-salt/natron/internal/lang/yaml"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

func TestMain(m *testing.M) { harness.Main(m) }

// estate is the folders of a master.
type estate struct{ *harness.Node }

// newEstate makes the files in bin executable. @DIR@ stands for the master's folder.
func newEstate(t testing.TB, p harness.Programs, options string, files map[string]string) estate {
	e := estate{harness.NewMaster(t, p, options)}
	for name, text := range files {
		harness.Write(t, e.Dir, map[string]string{name: strings.ReplaceAll(text, "@DIR@", e.Dir)})
		if strings.HasPrefix(name, "bin/") {
			harness.Check(t, os.Chmod(e.Path(name), 0o755))
		}
	}
	return e
}

func dict(t testing.TB, text string) *value.Dict {
	t.Helper()
	data, err := yaml.LoadWith(text, yaml.LoadOptions{Ordered: true})
	harness.Check(t, err)
	d, _ := data.(*value.Dict)
	return d
}

func linux(t testing.TB, id, more string) *value.Dict {
	grains := value.NewDict("id", id, "kernel", "Linux", "os", "Debian", "os_family", "Debian", "saltversion", "3008.2")
	grains.Update(dict(t, more))
	return grains
}

func (e estate) store(path string, d *value.Dict) {
	harness.Write(e.T, e.Dir, map[string]string{"cache/" + path: string(wire.Marshal(d))})
}

func (e estate) accept(id string) {
	harness.Write(e.T, e.Dir, map[string]string{"pki/minions/" + id: harness.SharedKey().Public.PEM + "\n"})
}

// add accepts a minion, and caches it as Salt 3008 does.
func (e estate) add(id, grains, pillar string) {
	e.accept(id)
	e.store("grains/"+id+".p", linux(e.T, id, grains))
	e.store("pillar/"+id+".p", dict(e.T, pillar))
}

type report struct {
	doctor.Report
	harness.Result
	t testing.TB
}

func (e estate) run(args ...string) harness.Result {
	node := *e.Node
	node.Programs = harness.Natron(e.T)
	return node.Run("natron", append([]string{"doctor", "-c", e.Dir}, args...)...)
}

func (e estate) examine(args ...string) *report {
	e.T.Helper()
	r := &report{Result: e.run(append(args, "--out=json")...), t: e.T}
	r.JSON(&r.Report)
	return r
}

func (r *report) lines() (lines []string) {
	for _, f := range r.Findings {
		lines = append(lines, fmt.Sprintf("%s [%s] %s: %s -> %s %v %v", f.Level, f.Area, f.Where, f.Problem, f.Remedy, f.Minions, f.Paths))
	}
	return lines
}

// has wants the status, and exactly these findings besides notes. Each is given as parts of its line, joined by " ... ".
func (r *report) has(status int, wanted ...string) *report {
	r.t.Helper()
	lines := slices.DeleteFunc(r.lines(), func(line string) bool { return strings.HasPrefix(line, "note") })
	for _, want := range wanted {
		if i := slices.IndexFunc(lines, func(line string) bool { return harness.Holds(line, strings.Split(want, " ... ")...) == nil }); i >= 0 {
			lines = slices.Delete(lines, i, i+1)
		} else {
			r.t.Errorf("no finding has %q", want)
		}
	}
	if len(lines) > 0 {
		r.t.Errorf("unexpected findings:\n%s", strings.Join(lines, "\n"))
	}
	if r.Status != status || r.Safe != (status == 0) {
		r.t.Errorf("status %d and safe %t, want status %d\n%s", r.Status, r.Safe, status, r.Err)
	}
	return r
}

func (r *report) minion(id string) doctor.Minion {
	r.t.Helper()
	i := slices.IndexFunc(r.Minions, func(m doctor.Minion) bool { return m.ID == id })
	if i < 0 {
		r.t.Fatalf("the report lacks %s", id)
	}
	return r.Minions[i]
}

// snapshot describes every file and folder below dir. A folder's time shows a file that came and went.
func snapshot(t testing.TB, dir string) map[string]string {
	all := map[string]string{}
	harness.Check(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		if err == nil {
			all[path] = fmt.Sprint(info.Mode(), info.Size(), info.ModTime())
		}
		if err == nil && info.Mode().IsRegular() {
			all[path] += harness.Read(t, path)
		}
		return err
	}))
	return all
}

var minionKey = sync.OnceValue(simulated.NewPair)

// fetch signs in to the running master as a minion with these grains, and returns the pillar that it gets.
func (e estate) fetch(grains *value.Dict, mine *value.Dict) (pillar *value.Dict) {
	e.T.Helper()
	m := simulated.New(grains.Text("id"), e.Address+":"+harness.RetPort)
	m.Key, m.Grains = minionKey(), grains
	harness.Await(e.T, "the pillar of "+m.ID, func() error {
		ctx, cancel := context.WithTimeout(e.T.Context(), time.Minute)
		defer cancel()
		err := m.SignIn(ctx)
		if err == nil && mine != nil {
			_, err = m.Send(ctx, "_mine", "data", mine)
		}
		if err == nil {
			pillar, err = m.Pillar(ctx)
		}
		return err
	})
	return pillar
}
