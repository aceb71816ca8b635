//go:build linux

package trees

import (
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/lang/fileserver"
	"github.com/natron-salt/natron/internal/lang/pillar"
	"github.com/natron-salt/natron/internal/lang/render"
	"github.com/natron-salt/natron/internal/lang/yaml"
	"github.com/natron-salt/natron/internal/python/pyjson"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion"
)

var modules = []string{"pillar", "grains", "config", "log", "slsutil", "defaults", "match", "file", "cp"}

type onlyModules struct{ render.Functions }

func (f onlyModules) Has(name string) bool {
	module, _, _ := strings.Cut(name, ".")
	return slices.Contains(modules, module) && f.Functions.Has(name)
}

func (f onlyModules) Names() []string {
	return slices.DeleteFunc(slices.Clone(f.Functions.Names()), func(name string) bool { return !f.Has(name) })
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func TestPublicTrees(t *testing.T) {
	bins, dir := filepath.SplitList(os.Getenv("SALT_BINS")), os.Getenv("SALT_TREES")
	if len(bins) == 0 || dir == "" {
		t.Skip("set SALT_BINS and SALT_TREES to compare with real Salt on public trees")
	}
	if os.Getenv(isolated) == "" {
		isolate(t)
		return
	}
	if links := must(net.Interfaces()); slices.ContainsFunc(links, func(l net.Interface) bool { return l.Flags&net.FlagUp != 0 }) {
		t.Fatalf("%s is set, but there is a network: %v", isolated, links)
	}
	for _, entry := range must(os.ReadDir(dir)) {
		t.Run(entry.Name(), func(t *testing.T) {
			states, pillars, ids := layOut(t, filepath.Join(dir, entry.Name()))
			c := comparison{T: t, states: states}
			for line := range strings.Lines(record(t, bins[0], states, pillars, ids)) {
				c.minion(must(pyjson.Loads(line)).(*value.Dict))
			}
			t.Logf("%d pillars and %d renderings are equal; %d fail under both", c.pillars, c.equal, c.failed)
		})
	}
}

// isolated is set in the copy of the test that has no network.
const isolated = "NATRON_TREES_ISOLATED"

// isolate runs the test again in an empty network namespace, which then holds both Natron and Salt.
func isolate(t *testing.T) {
	cmd := exec.CommandContext(t.Context(), must(os.Executable()), "-test.v", "-test.run="+flag.Lookup("test.run").Value.String())
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), isolated+"=1"), t.Output(), t.Output()
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: os.Getuid(), HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: os.Getgid(), HostID: os.Getgid(), Size: 1}},
	}
	if err := cmd.Run(); cmd.Process == nil {
		t.Skipf("cannot make a network namespace: %v", err)
	} else if err != nil {
		t.Fatal(err)
	}
}

// layOut gives a formula a top file, and finds a minion for each target of a full tree.
func layOut(t *testing.T, tree string) (states string, pillars, ids []string) {
	ids = []string{"web1.example.test", "web2.example.test", "db1.example.test"}
	if example, err := os.ReadFile(filepath.Join(tree, "pillar.example")); err == nil {
		dir := t.TempDir()
		for name, text := range map[string][]byte{"example.sls": example, "top.sls": []byte("base: {'web*': [example]}")} {
			must(0, os.WriteFile(filepath.Join(dir, name), text, 0o644))
		}
		return tree, []string{dir}, ids
	}
	tops := slices.Concat(must(filepath.Glob(tree+"/pillar/top.sls")), must(filepath.Glob(tree+"/pillar/*/top.sls")))
	if len(tops) == 0 {
		t.Skip("it has neither a pillar.example nor a pillar top file")
	}
	pillars = append([]string{filepath.Dir(tops[0])}, must(filepath.Glob(tree+"/pillar/base"))...)
	top, _ := must(yaml.Load(string(must(os.ReadFile(tops[0]))))).(*value.Dict)
	for _, target := range top.Dict("base").Keys() {
		ids = append(ids, strings.ReplaceAll(strings.Fields(value.Str(target))[0], "*", "1"))
	}
	return filepath.Join(tree, "salt"), pillars, ids[2:min(len(ids), 9)]
}

func record(t *testing.T, bin, states string, pillars, ids []string) string {
	dir := t.TempDir()
	config := fmt.Sprintf("{root_dir: %q, id: recorder, master: 127.0.0.1, file_client: local, enable_fqdns_grains: False}", dir)
	must(0, os.WriteFile(filepath.Join(dir, "minion"), []byte(config), 0o644))
	args := []string{"-c", dir, "--local", "-l", "quiet", "-m", must(filepath.Abs("testdata")), "trees.record"}
	for _, arg := range []any{states, pillars, ids, modules, filepath.Join(dir, "answers")} {
		args = append(args, string(must(json.Marshal(arg))))
	}
	cmd := exec.CommandContext(t.Context(), filepath.Join(bin, "salt-call"), args...)
	cmd.Env = append(os.Environ(), "PYTHONDONTWRITEBYTECODE=1")
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return string(must(os.ReadFile(filepath.Join(dir, "answers"))))
}

type comparison struct {
	*testing.T
	states                 string
	pillars, equal, failed int
}

func (c *comparison) minion(recorded *value.Dict) {
	opts := recorded.Dict("opts")
	id, grains := opts.Text("id"), opts.Dict("grains")
	files := fileserver.New(must(fileserver.NewRoots(fileserver.RootsOptions{Envs: []fileserver.Env{{Name: "base", Dirs: []string{c.states}}}})))
	embedded := must(minion.Embed(files, c.TempDir(), nil, hclog.NewNullLogger()))
	compiled := must(pillar.New(pillar.Options{Opts: opts, Functions: func(job *pillar.Job) render.Functions {
		return onlyModules{embedded.For(job.Opts, job.Grains, job.Pillar)}
	}})).Compile(c.Context(), pillar.Request{ID: id, Grains: grains, Saltenv: "base"})
	if c.same("pillar of "+id, compiled, recorded.Get("pillar")) {
		c.pillars++
	}
	jobs, _ := value.Items(recorded.Get("jobs"))
	for _, item := range jobs {
		job, own := item.(*value.Dict), compiled.Copy()
		path := filepath.Join(c.states, job.Text("path"))
		scope := render.Scope{Opts: opts, Grains: grains, Pillar: own, Files: render.FilesOf(files), Functions: onlyModules{embedded.For(opts, grains, own)}}
		src := render.Source{Text: string(must(os.ReadFile(path))), Path: path, SLS: job.Text("sls"), Renderer: job.Text("chain"), Vars: job.Dict("vars")}
		var got any
		var err error
		if job.Has("sls") {
			got, err = scope.Render(c.Context(), src)
		} else {
			got, err = scope.Template(c.Context(), "jinja", src)
		}
		switch what := fmt.Sprintf("%s (%s) for %s", job.Text("path"), cmp.Or(job.Text("chain"), "template"), id); {
		case err != nil && job.Has("failure"):
			c.failed++
		case err != nil || job.Has("failure"):
			c.Errorf("%s: Natron's error: %v\nSalt's error: %s", what, err, job.Text("failure"))
		case c.same(what, got, job.Get("want")):
			c.equal++
		}
	}
}

// same compares as JSON, so the order of keys counts.
func (c *comparison) same(what string, got, want any) bool {
	a, b := must(pyjson.Dumps(got, pyjson.Options{})), must(pyjson.Dumps(want, pyjson.Options{}))
	i := 0
	for i < min(len(a), len(b)) && a[i] == b[i] {
		i++
	}
	if a != b {
		c.Errorf("%s:\nNatron ...%.200s\n  Salt ...%.200s", what, a[max(0, i-60):], b[max(0, i-60):])
	}
	return a == b
}
