package beacon

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/yaml"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/env"
	"github.com/natron-salt/natron/minion/internal/fsedit"
	"github.com/natron-salt/natron/minion/internal/proc"
)

// rig is one beacon on a host whose only service runs while up is true.
type rig struct {
	*testing.T
	beacon *beacon
	env    *env.Env
	dir    string
	up     bool
}

func newRig(t *testing.T, kind, settings string) *rig {
	r := &rig{T: t, dir: t.TempDir()}
	cfg, err := config.LoadMinion(config.Source{Overrides: value.NewDict("root_dir", t.TempDir())})
	r.check(err)
	status := function.Define("service.status", "", func(context.Context, *env.Env, struct {
		Name string `arg:"name"`
	}) (bool, error) {
		return r.up, nil
	})
	r.env = env.NewMinion(cfg, hclog.NewNullLogger(), function.NewTable([]*env.Func{status})).NewEnv(env.Job{})
	definition, err := yaml.Load(strings.ReplaceAll(settings, "@", r.dir))
	r.check(err)
	r.beacon, err = parse(kind, definition, nil)
	r.check(err)
	return r
}

func (r *rig) check(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) edit(name string) {
	r.check(os.WriteFile(filepath.Join(r.dir, name), []byte("x"), 0o644))
}

func (r *rig) startRun() (done func()) {
	done, err := proc.MarkStateRun(r.env.Config.Cachedir)
	r.check(err)
	return done
}

// expect looks once, and compares the names of the files, or the state of the service, that were reported.
func (r *rig) expect(want string) {
	r.Helper()
	events, err := r.beacon.look(r.Context(), r.env)
	r.check(err)
	var got []string
	for _, event := range events {
		if event.Has("path") {
			got = append(got, filepath.Base(event.Text("path")))
		} else {
			got = append(got, value.Str(event.Dict("web").Get("running")))
		}
	}
	if strings.Join(got, " ") != want {
		r.Errorf("reported %q, want %q", got, want)
	}
}

func TestInotifyIgnoresExactlyWhatHappensDuringStateRuns(t *testing.T) {
	r := newRig(t, "inotify", "[files: {'@': {mask: [create]}}, disable_during_state_run: True]")
	done := r.startRun() // before the beacon has started
	r.expect("")
	r.edit("during-first")
	done()
	r.edit("before")
	done = r.startRun() // wholly between two looks
	overlapping := r.startRun()
	done()
	r.edit("during-second")
	overlapping()
	r.edit("after")
	r.expect("before after")

	r.check(os.RemoveAll(r.env.Config.Cachedir))
	r.expect("")
	r.expect("")
	done = r.startRun()
	r.edit("during-third")
	done()
	r.edit("last")
	r.expect("last")
}

func TestInotifyIgnoresStagedFiles(t *testing.T) {
	r := newRig(t, "inotify", "[files: {'@': {mask: [create, modify, delete, attrib, moved_from, moved_to]}}]")
	r.expect("")
	r.check(fsedit.WriteText(r.dir+"/page", "good", fsedit.Perms{}))
	r.check(fsedit.Symlink("page", r.dir+"/link", fsedit.Perms{}))
	r.expect("page link")
}

func TestAServiceThatARunStartsIsNoNews(t *testing.T) {
	r := newRig(t, "service", "[services: {web: {onchangeonly: True}}, disable_during_state_run: True]")
	r.expect("False")
	done := r.startRun()
	r.up = true
	done()
	r.expect("")

	done = r.startRun()
	r.up = false
	r.expect("")
	done()
	r.expect("False")
	r.up = true
	r.expect("True")
}
