package apply

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/env"
	"github.com/natron-salt/natron/minion/internal/fsedit"
	"github.com/natron-salt/natron/minion/internal/modules"
	"github.com/natron-salt/natron/minion/internal/states"
)

// What Salt can answer too is in integration/conformance. Here is what needs a server, root or a second run.

// host is a masterless minion in a temporary folder, which @ stands for in the texts it gets.
type host struct {
	t    *testing.T
	root string
	*env.Minion
}

func newHost(t *testing.T, files ...string) host {
	h := host{t: t, root: t.TempDir()}
	for i := 0; i < len(files); i += 2 {
		path := filepath.Join(h.root, files[i])
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(strings.ReplaceAll(files[i+1], "@", h.root)), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	tree := func(name string) *value.Dict {
		return value.NewDict("base", value.NewList(filepath.Join(h.root, name)))
	}
	cfg, err := config.LoadMinion(config.Source{Overrides: value.NewDict("id", "web1", "root_dir", h.root, "file_client", "local",
		"file_roots", tree("states"), "pillar_roots", tree("pillar"), "states_dirs", value.NewList(h.root+"/extensions"))})
	if err != nil {
		t.Fatal(err)
	}
	h.Minion = env.NewMinion(cfg, hclog.NewNullLogger(), function.NewTable(modules.All(), Functions()))
	h.SkipGrains = true
	return h
}

func (h host) call(jid, fun string, words ...string) function.Result {
	result, err := h.NewEnv(env.Job{JID: jid, Fun: fun}).RunJob(h.t.Context(), fun, function.ParseWords(words))
	if err != nil {
		h.t.Errorf("%s: %v", fun, err)
	}
	return result
}

// expect applies the SLS t, and compares each state's result, with a + for changes.
func (h host) expect(want string, words ...string) (comments string) {
	h.t.Helper()
	report := h.call("1", "state.apply", append([]string{"t"}, words...)...).Value
	byTag, _ := report.(*value.Dict)
	var got []string
	for tag := range byTag.All() {
		ret := byTag.Dict(tag)
		got = append(got, value.Str(ret.Get("result"))+strings.Repeat("+", min(ret.Dict("changes").Len(), 1)))
		comments += ret.Text("comment") + "\n"
	}
	if strings.Join(got, " ") != want {
		h.t.Fatalf("got %q, want %q: %s", got, want, value.Repr(report))
	}
	return comments
}

func (h host) read(name string) string {
	text, _ := os.ReadFile(filepath.Join(h.root, name))
	return string(text)
}

func TestDeclarations(t *testing.T) {
	if err := states.Table().Check(); err != nil {
		t.Error(err)
	}
	if err := function.NewTable(Functions()).Check(); err != nil {
		t.Error(err)
	}
}

func TestWebSources(t *testing.T) {
	digest := fmt.Sprintf("%x", sha256.Sum256([]byte("content")))
	var downloads atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/SUMS":
			fmt.Fprintf(w, "%064d  other\n%s *f\n", 0, digest)
		case "/f":
			if r.Method == http.MethodGet {
				downloads.Add(1)
			}
			fmt.Fprint(w, "content")
		default:
			http.NotFound(w, r)
		}
	}))
	defer server.Close()
	h := newHost(t, "kept", "old", "states/t.sls", strings.ReplaceAll(`
good: {file.managed: [name: "@/good", source: ["URL/lost", "URL/f"], source_hash: "URL/SUMS", keep_source: false]}
bad: {file.managed: [name: "@/kept", source: "URL/SUMS", source_hash: sha256=`+digest+`]}
`, "URL", server.URL))
	h.expect("None+ False", "test=True")
	if comments := h.expect("True+ False"); !strings.Contains(comments, "does not match actual checksum") {
		t.Error(comments)
	}
	h.expect("True False")
	if h.read("good") != "content" || h.read("kept") != "old" || downloads.Load() != 1 {
		t.Errorf("got %q and %q after %d downloads", h.read("good"), h.read("kept"), downloads.Load())
	}
}

func TestOwners(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("needs root")
	}
	h := newHost(t, "tree/a/f", "", "setuid", "", "states/t.sls", `
new: {file.managed: [name: "@/d/new", contents: x, user: nobody, group: 4242, mode: 2750, makedirs: true]}
tree: {file.directory: [name: "@/tree", user: nobody, recurse: [user]]}
link: {file.symlink: [name: "@/link", target: "@/setuid", user: nobody]}
setuid: {file.managed: [name: "@/setuid", group: 4242]}
`)
	if err := syscall.Chmod(h.root+"/setuid", 0o4755); err != nil {
		t.Fatal(err)
	}
	h.expect("None+ None+ None+ None+", "test=True")
	h.expect("True+ True+ True+ True+")
	h.expect("True True True True")
	for path, want := range map[string]string{"d": "nobody 0750", "d/new": "nobody 2750", "tree/a/f": "nobody 0755", "link": "nobody 0777", "setuid": "root 4755"} {
		if info, err := fsedit.Stat(filepath.Join(h.root, path), false); fmt.Sprint(fsedit.User(info.UID), info.Mode) != want {
			t.Errorf("%s is %+v, %v; want %s", path, info, err, want)
		}
	}
}

func TestArgumentsThatAreLackingOrIgnored(t *testing.T) {
	h := newHost(t, "states/t.sls", `
lacking: {cmd.run: [name: "true", root: /]}
ignored: {file.managed: [name: "@/b", clean: true]}
`, "states/ignored.sls", `ignored: {file.managed: [name: "@/b", clean: true]}`)
	if comments := h.expect("False"); !strings.Contains(comments, "'root'") {
		t.Error(comments)
	}
	if report := value.Repr(h.call("1", "state.apply", "ignored").Value); !strings.Contains(report, "no argument 'clean'") {
		t.Error(report)
	}
}

func TestBackups(t *testing.T) {
	h := newHost(t, "f", "old", "states/t.sls", `f: {file.managed: [name: "@/f", contents: new, backup: minion]}`)
	h.expect("True+")
	if h.call("2", "file.restore_backup", h.root+"/f", "0"); h.read("f") != "old" {
		t.Errorf("restored %q", h.read("f"))
	}
}

// Salt 3008.2 fails with an exception where this state has work to do.
func TestGitConfigUnset(t *testing.T) {
	h := newHost(t, "states/t.sls", `bare: {git.config_unset: [name: core.bare, repo: "@/r"]}`)
	if err := exec.CommandContext(t.Context(), "git", "init", "--quiet", h.root+"/r").Run(); err != nil {
		t.Skipf("needs git: %v", err)
	}
	h.expect("None+", "test=True")
	h.expect("True+")
	if h.expect("True"); strings.Contains(h.read("r/.git/config"), "bare") {
		t.Error(h.read("r/.git/config"))
	}
}

func TestExtensionState(t *testing.T) {
	h := newHost(t, "states/t.sls", "a: acme.present\nb: snake.present", "extensions/snake.py", "", "extensions/acme", `#!/bin/sh
case $(cat) in
*describe*) echo '{"functions": {"present": "Be there."}}';;
*'"test": true'*|*'"test":true'*) echo '{"return": {"result": null, "comment": "would", "changes": {"a": 1}}}';;
*) echo '{"return": {"result": true, "comment": "did", "changes": {"a": 1}}}';;
esac`)
	h.expect("None+ False", "test=True")
	if comments := h.expect("False"); !strings.Contains(comments, "Python") {
		t.Error(comments)
	}
	if comments := h.expect("True+", "exclude=[{id: b}]"); !strings.Contains(comments, "did") {
		t.Error(comments)
	}
}

func TestBrokenPillarStopsTheRun(t *testing.T) {
	h := newHost(t, "states/t.sls", `f: {file.managed: [name: "@/f"]}`, "pillar/top.sls", "base: {'*': [lost]}")
	if result := h.call("1", "state.apply", "t"); result.Retcode != pillarFailed || fsedit.Exists(h.root+"/f") {
		t.Errorf("got %+v", result)
	}
}

func TestRunsDoNotOverlap(t *testing.T) {
	h := newHost(t, "states/t.sls", `
first: {cmd.run: [name: "touch @/started"]}
second: {cmd.run: [name: "echo held >> @/log"]}
nested: {module.run: [state.single: [test.nop, inner]]}
`, "states/u.sls", `queued: {cmd.run: [name: "echo queued >> @/log"]}`)
	h.call("0", "state.pause", "1", "second")
	held, queued := make(chan function.Result), make(chan function.Result)
	go func() { held <- h.call("1", "state.apply", "t") }()
	for !fsedit.Exists(h.root + "/started") {
		select {
		case result := <-held:
			t.Fatalf("the run has ended: %s", value.Repr(result.Value))
		case <-time.After(time.Millisecond):
		}
	}
	if refused := h.call("2", "state.apply", "u"); refused.Retcode != compileFailed || !strings.Contains(value.Repr(refused.Value), "is running as PID") {
		t.Errorf("a second run got %s", value.Repr(refused.Value))
	}
	go func() { queued <- h.call("3", "state.apply", "u", "queue=True") }()
	h.call("4", "state.resume", "1")
	if first, second := <-held, <-queued; first.Retcode != 0 || second.Retcode != 0 || h.read("log") != "held\nqueued\n" {
		t.Errorf("got %s, %s and the log %q", value.Repr(first.Value), value.Repr(second.Value), h.read("log"))
	}
}
