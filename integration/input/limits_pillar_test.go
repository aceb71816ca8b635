package input

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/integration/internal/simulated"
	"github.com/natron-salt/natron/internal/python/value"
)

// stuckProgram says something, as gpg does, and never ends.
const stuckProgram = "#!/bin/sh\necho 'gpg: encrypted with a key' >&2\nexec sleep 3600\n"

// stoppedAt fails unless work ends at a time limit: not before it, and within half as long again.
func stoppedAt(t *testing.T, limit time.Duration, work func()) {
	t.Helper()
	start := time.Now()
	work()
	if took := time.Since(start); took < limit || took > limit*3/2+10*time.Second {
		t.Errorf("it ended after %v, with a limit of %v", took, limit)
	}
}

func TestPastTheTimeOfATemplate(t *testing.T) {
	harness.Heavy(t)
	// The clock stands during the function. Each match is far within its own limit, and counts for next to no work.
	n := masterless(t, "", map[string]string{
		"states/a.sls": "{% do salt['test.sleep'](21) %}{% for i in range(99999) %}{{ ('a' * 16 ~ 'b')|regex_match('(a+)+$') }}{% endfor %}",
	})
	n.Programs = n.Programs.Limited(t, harness.Caps{CPUSeconds: 25})
	stoppedAt(t, 41*time.Second, func() {
		n.Run("salt-call", "--skip-grains", "state.apply", "a").Refusal(1, "base:a", "time limit of 20s: give it less to do")
	})
}

func TestPastEachTimeOfAPillar(t *testing.T) {
	harness.Slow(t)
	silent := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/half" {
			fmt.Fprint(w, "{")
			_ = http.NewResponseController(w).Flush()
		}
		<-r.Context().Done()
	}))
	t.Cleanup(silent.Close)
	for name, c := range map[string]struct {
		options, sls string
		limit        time.Duration
		told, logged string
	}{
		"all": {sls: "a: {{ salt['cmd.run']('sleep 3600')|json }}", limit: 5 * time.Minute, told: "time limit of 5m0s: look for a slow function"},
		"cmd_json": {
			options: "ext_pillar: [cmd_json: @DIR@/bin/gpg]", limit: time.Minute, told: "ext_pillar cmd_json", logged: "bin/gpg: killed at its time limit of 1m0s; run it by hand",
		},
		"exec":      {options: "ext_pillar: [exec: @DIR@/bin/gpg]", limit: 10 * time.Second, told: "ext_pillar exec", logged: "raise timeout"},
		"no answer": {options: "ext_pillar: [http_json: " + silent.URL + "/none]", limit: time.Minute, told: "ext_pillar http_json", logged: "/none: no complete answer came within the time limit of 1m0s"},
		"half":      {options: "ext_pillar: [http_yaml: " + silent.URL + "/half]", limit: time.Minute, told: "ext_pillar http_yaml", logged: "/half: no complete answer came within the time limit of 1m0s"},
		"gpg": {
			sls: "#!yaml|gpg\na: '-----BEGIN PGP MESSAGE----- x -----END PGP MESSAGE-----'", limit: 30 * time.Second, told: "SLS 'p' failed", logged: "gpg: killed at its time limit of 30s",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := harness.NewMaster(t, harness.Capped(t), "auto_accept: True\n"+c.options)
			harness.Write(t, m.Dir, map[string]string{"pillar/top.sls": "base: {web: [sound, p]}", "pillar/sound.sls": "sound: kept", "pillar/p.sls": c.sls, "bin/gpg": stuckProgram})
			harness.Check(t, os.Chmod(m.Path("bin/gpg"), 0o755))
			m.Env = []string{"PATH=" + m.Path("bin") + ":" + os.Getenv("PATH")}
			minion := simulated.New("web", m.Start().Address+":"+harness.RetPort)
			harness.Check(t, minion.SignIn(t.Context()))
			minion.Patience = 2*c.limit + time.Minute
			stoppedAt(t, c.limit, func() {
				pillar, err := minion.Pillar(t.Context())
				harness.Check(t, err)
				harness.Check(t, harness.Holds(value.Repr(pillar), "'sound': 'kept'", "'_errors'", c.told))
			})
			m.AwaitLog(c.logged)
		})
	}
}

func TestPastTheTimeOfMasterTops(t *testing.T) {
	harness.Slow(t)
	m, _ := cappedMaster(t, "master_tops: {ext_nodes: @DIR@/classifier}", map[string]string{"classifier": stuckProgram})
	minion := harness.NewMinion(t, harness.Capped(t), "db", "", m).Start()
	m.AwaitPing("db")
	stoppedAt(t, 30*time.Second, func() {
		minion.Run("salt-call", "--skip-grains", "state.apply").Refusal(1, "master_tops failed; see the master's log")
	})
	m.AwaitLog(m.Path("classifier") + ": killed at its time limit of 30s; run it by hand")
}

func TestPastEachLimitOfAFileTree(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		layOut func(t *testing.T, dir string)
		want   string
	}{
		"within the depth": {func(t *testing.T, dir string) {
			harness.Write(t, dir, map[string]string{strings.Repeat("d/", 32) + "key": ""})
		}, strings.Repeat("{'d': ", 32) + "{'key': "},
		"depth": {func(t *testing.T, dir string) {
			harness.Write(t, dir, map[string]string{strings.Repeat("d/", 33) + "key": ""})
		}, "hosts/web1 nests deeper than 32 folders"},
		"ring": {func(t *testing.T, dir string) { linkMany(t, dir, dir, 2) }, "a loop of symbolic links"},
		"entries": {func(t *testing.T, dir string) { // 10^10 of them
			for i := range 10 {
				next := filepath.Join(filepath.Dir(dir), fmt.Sprint(i))
				linkMany(t, dir, next, 10)
				dir = next
			}
			harness.Check(t, os.Mkdir(dir, 0o755))
		}, "hosts/web1 takes the pillar past 100000 files and folders"},
		"size": {func(t *testing.T, dir string) {
			harness.Write(t, filepath.Dir(dir), map[string]string{"large": mib(10)})
			linkMany(t, dir, "../large", 1000)
		}, "or 128 MiB; serve large data from salt://"},
	} {
		t.Run(name, func(t *testing.T) {
			if name == "entries" {
				harness.Slow(t)
			}
			n := capped(t, "pillar_safe_render_error: False\next_pillar: [file_tree: {root_dir: @DIR@/tree, follow_dir_links: True}]", nil)
			c.layOut(t, n.Path("tree/hosts/web1"))
			n.Run("salt-call", "--skip-grains", "pillar.items", "--out=txt").Refusal(0, c.want)
		})
	}
}

// linkMany puts so many symbolic links to one target into dir.
func linkMany(t *testing.T, dir, target string, count int) {
	t.Helper()
	harness.Check(t, os.MkdirAll(dir, 0o755))
	for i := range count {
		harness.Check(t, os.Symlink(target, filepath.Join(dir, fmt.Sprint(i))))
	}
}
