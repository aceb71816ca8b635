package pillar

import (
	"bytes"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/lang/fileserver/gitfs/gittest"
	"github.com/natron-salt/natron/internal/lang/yaml"
	"github.com/natron-salt/natron/internal/python/value"
)

// What can be recorded from Salt is in integration/conformance.

type fixture struct {
	*testing.T
	*Compiler
	dir string
	log bytes.Buffer
}

// setUp writes files below a folder that is pillar_roots, and which config knows as DIR.
func setUp(t *testing.T, config string, files map[string]string) *fixture {
	f := &fixture{T: t, dir: t.TempDir()}
	for name, text := range files {
		f.write(name, text)
	}
	opts, err := yaml.Load(strings.ReplaceAll("cachedir: DIR/cache\npillar_roots: {base: [DIR]}\n"+config, "DIR", f.dir))
	if err == nil {
		f.Compiler, err = New(Options{Opts: opts.(*value.Dict), Log: hclog.New(&hclog.LoggerOptions{Output: &f.log})})
	}
	if err != nil {
		t.Fatal(err)
	}
	return f
}

func (f *fixture) write(name, text string) {
	full := filepath.Join(f.dir, name)
	_ = os.MkdirAll(filepath.Dir(full), 0o755) // the write reports it
	if err := os.WriteFile(full, []byte(text), 0o755); err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) want(req Request, want string) {
	f.Helper()
	if got := value.Repr(f.Compile(f.Context(), req)); got != want {
		f.Errorf("got  %s\nwant %s\n%s", got, want, &f.log)
	}
}

func (f *fixture) logged(want string) {
	f.Helper()
	if !strings.Contains(f.log.String(), want) {
		f.Errorf("the log lacks %q:\n%s", want, &f.log)
	}
}

const topA = "base: {'*': [a]}"

var web1 = Request{ID: "web1", Grains: value.NewDict("os", "Debian")}

func failed(source string) string {
	return "{'_errors': ['Failed to load ext_pillar " + source + ": Please see master log for details.']}"
}

func TestFailuresAreNamedAndHoldNoSecret(t *testing.T) {
	f := setUp(t, "ext_pillar: [vault: x, cmd_json: 'echo hunter2']", map[string]string{
		"top.sls": "base: {'*': [a, py, bad], 'R@%web': [a]}", "a.sls": "a: 1", "py.sls": "#!py\n", "bad.sls": "k: {{ 'hunter' ~ 2 }}: x",
	})
	errs := value.Repr(f.Compile(t.Context(), web1).Get("_errors"))
	for _, want := range []string{"'R@%web' needs a matcher", "SLS 'py' failed", "SLS 'bad' failed", "vault: it is not available", "cmd_json: Please see"} {
		if !strings.Contains(errs, want) {
			t.Errorf("%s lacks %s", errs, want)
		}
	}
	f.logged("there is no Python host")
	f.logged("line 1 of the text that " + f.dir + "/bad.sls renders to")
	if strings.Contains(errs+f.log.String(), "hunter2") {
		t.Errorf("the secret leaked: %s\n%s", errs, &f.log)
	}
}

func TestMinionsShareNothing(t *testing.T) {
	f := setUp(t, "list: []", map[string]string{
		"top.sls": topA, "map.jinja": "{% set seen = [] %}",
		"a.sls": "{% from 'map.jinja' import seen %}{% do seen.append(grains.n), opts.list.append(grains.n), grains.shared.append(grains.n) %}" +
			"a: {{ [seen, opts.list, grains.shared, grains.text]|json }}",
	})
	shared := value.NewList()
	var group sync.WaitGroup
	for n := range 16 {
		group.Go(func() {
			f.want(Request{ID: fmt.Sprint("m", n), Grains: value.NewDict("n", n, "shared", shared, "text", "{{ 1 + 1 }}")},
				fmt.Sprintf("{'a': [[%d], [%d], [%d], '{{ 1 + 1 }}']}", n, n, n))
		})
	}
	group.Wait()
}

func TestCacheKeepsNeitherOverridesNorErrors(t *testing.T) {
	f := setUp(t, "pillar_cache: True", map[string]string{"top.sls": topA, "a.sls": "{{"})
	f.Compile(t.Context(), web1)
	f.write("a.sls", "a: 1")
	f.want(Request{ID: "web1", Override: value.NewDict("o", 1)}, "{'a': 1, 'o': 1}")
	f.write("a.sls", "a: 2")
	f.want(web1, "{'a': 1}")
	f.want(Request{ID: "web2"}, "{'a': 2}")
	f.want(Request{ID: "web1", CleanCache: true}, "{'a': 2}")
}

func TestOnDemandSourcesNeedLeave(t *testing.T) {
	f := setUp(t, "on_demand_ext_pillar: [cmd_yaml]", nil)
	f.want(Request{ID: "m", Ext: value.NewDict("cmd_yaml", "echo 'a: 1'")}, "{'a': 1}")
	if got := f.Compile(t.Context(), Request{ID: "m", Ext: value.NewDict("cmd_json", "touch "+f.dir+"/ran")}); !got.Has("_errors") {
		t.Errorf("got %s", value.Repr(got))
	}
	if _, err := os.Stat(f.dir + "/ran"); err == nil {
		t.Error("the command ran")
	}
}

func TestAnIDIsNeverShellCode(t *testing.T) {
	f := setUp(t, `ext_pillar: [cmd_yaml: 'echo "id: %s"']`, nil)
	f.want(Request{ID: "$(id)"}, failed("cmd_yaml"))
	f.logged("not safe in a command line")
}

func TestExec(t *testing.T) {
	f := setUp(t, "ext_pillar: [exec: {command: DIR/echo, env: {KEY: got}}]", map[string]string{
		"top.sls": topA, "a.sls": "a: 1", "echo": "#!/bin/sh\nprintf '{\"%s\": %s}' $KEY \"$(cat)\"",
	})
	f.want(web1, "{'a': 1, 'got': {'id': 'web1', 'grains': {'os': 'Debian'}, 'pillar': {'a': 1}, 'saltenv': None, 'pillarenv': None, 'extra_minion_data': {}}}")
	for config, cause := range map[string]string{
		"{command: sleep 60, timeout: 0.1}": "time limit of 100ms", "[sh, -c, 'echo {}; exit 2']": "exit status 2", "echo [1]": "must be a dictionary",
	} {
		f := setUp(t, "ext_pillar:\n- exec: "+config, nil)
		f.want(web1, failed("exec"))
		f.logged(cause)
	}
}

func TestHTTPJSON(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.Contains(r.URL.Path, "gone") {
			w.WriteHeader(http.StatusNotFound)
		}
		_, password, _ := r.BasicAuth()
		fmt.Fprintf(w, `{"asked": "%s %s %s"}`, r.URL.EscapedPath(), r.Header.Get("X-Key"), password)
	}))
	defer server.Close()
	f := setUp(t, "ext_pillar: [http_json: {url: '"+server.URL+"/%s/<os>?token=hunter2', with_grains: True, header_dict: {X-Key: k}, username: u, password: p, namespace: cmdb}]", nil)
	f.want(Request{ID: "a b?", Grains: web1.Grains}, "{'cmdb': {'asked': '/a%20b%3F/Debian k p'}}")
	for _, grains := range []*value.Dict{nil, value.NewDict("os", "../db1"), value.NewDict("os", "gone")} {
		f.want(Request{ID: "web1", Grains: grains}, failed("http_json"))
	}
	if f.logged("404"); strings.Contains(f.log.String(), "hunter2") {
		t.Errorf("the token leaked: %s", &f.log)
	}
}

func TestFileTreeAndNodegroups(t *testing.T) {
	f := setUp(t, "nodegroups: {deb: 'G@os:Debian', db: 'db*'}\next_pillar: [file_tree: {root_dir: DIR/t, keep_newline: ['d/*.pem']}, nodegroups: ]", map[string]string{
		"t/hosts/web1/k": "host\n", "t/hosts/web1/d/c.pem": "c\n", "t/hosts/web2/x": "", "t/nodegroups/deb/k": "group", "t/nodegroups/deb/d/bin": "\xff", "t/nodegroups/db/x": "",
	})
	f.want(web1, `{'d': {'bin': b'\xff', 'c.pem': 'c\n'}, 'k': 'host', 'nodegroups': ['deb']}`)
}

func TestGit(t *testing.T) {
	main, library := gittest.New(t), gittest.New(t)
	main.Commit("master", map[string]string{"p/top.sls": "{{ saltenv }}: {'*': [app, lib.l]}", "p/app/init.sls": "app: {{ saltenv }} {{ tpldir }}"})
	main.Commit("dev", map[string]string{"p/app/init.sls": "app: changed"})
	library.Commit("master", map[string]string{"l.sls": "l: 1"})
	f := setUp(t, fmt.Sprintf("ext_pillar: [git: ['__env__ %s': [root: p], '__env__ %s': [mountpoint: lib, fallback: master]]]", main.Dir, library.Dir), nil)
	f.want(web1, "{'app': 'base app', 'l': 1}")
	f.want(Request{ID: "web1", Pillarenv: "dev"}, "{'app': 'changed', 'l': 1}")
	f.want(Request{ID: "web1", Pillarenv: "other"}, "{}")
	for remote, cause := range map[string]string{"main " + main.Dir: "no branch or tag main", "master DIR/none": "no earlier fetch"} {
		f := setUp(t, "ext_pillar: [git: ["+remote+"]]", nil)
		f.want(web1, failed("git"))
		f.logged(cause)
	}
}

func TestGPG(t *testing.T) {
	if _, err := exec.LookPath("gpg"); err != nil {
		t.Skip("gpg is not on PATH")
	}
	home := t.TempDir()
	t.Cleanup(func() { _ = exec.Command("gpgconf", "--homedir", home, "--kill", "all").Run() })
	gpg := func(input string, args ...string) string {
		cmd := exec.Command("gpg", append([]string{"--homedir", home, "--batch", "--quiet"}, args...)...)
		cmd.Stdin = strings.NewReader(input)
		out, err := cmd.Output()
		if err != nil {
			t.Fatalf("gpg %v: %v", args, err)
		}
		return string(out)
	}
	gpg("", "--passphrase", "", "--quick-generate-key", "salt", "future-default", "default")
	message := fmt.Sprintf("%q", gpg("hunter2\n", "--armor", "--encrypt", "--recipient", "salt"))
	files := map[string]string{"top.sls": "base: {'*': [a, b]}", "a.sls": "#!yaml|gpg\na: [" + message + `, "plain\n"]`, "b.sls": "b: {c: " + message + "}"}
	setUp(t, "decrypt_pillar: ['b:c']\ngpg_keydir: "+home, files).want(web1, `{'a': ['hunter2', 'plain\n'], 'b': {'c': 'hunter2'}}`)

	keyless := t.TempDir()
	t.Cleanup(func() { _ = exec.Command("gpgconf", "--homedir", keyless, "--kill", "all").Run() })
	f := setUp(t, "decrypt_pillar: [b]\ngpg_keydir: "+keyless, files)
	if got := f.Compile(t.Context(), web1); got.Has("a") || got.Get("_errors").(*value.List).Len() != 2 {
		t.Errorf("got %s", value.Repr(got))
	}
	f.logged("gpg_keydir")
}
