package gitfs

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strings"
	"testing"

	"github.com/natron-salt/natron/internal/lang/fileserver"
	"github.com/natron-salt/natron/internal/lang/fileserver/gitfs/gittest"
	"github.com/natron-salt/natron/internal/lang/yaml"
	"github.com/natron-salt/natron/internal/python/value"
)

func options(t testing.TB, cachedir, config string) Options {
	t.Helper()
	opts, err := yaml.Load("cachedir: " + cachedir + "\n" + config)
	if err != nil {
		t.Fatal(err)
	}
	return Options{Opts: opts.(*value.Dict)}
}

func serve(t testing.TB, cachedir, config string) (*fileserver.Server, *Backend) {
	t.Helper()
	b, err := New(options(t, cachedir, config))
	if err != nil {
		t.Fatal(err)
	}
	return fileserver.New(b), b
}

func wantFile(t testing.TB, s *fileserver.Server, env, name, want string) {
	t.Helper()
	if got, _, err := s.Text(env, name); got != want || want != "" && err != nil {
		t.Errorf("%s in %s: got %q, %v; want %q", name, env, got, err, want)
	}
}

func TestEnvironmentsRootsAndMountpoints(t *testing.T) {
	states, formula := gittest.New(t), gittest.New(t)
	first := states.Commit("master", map[string]string{"salt/a.sls": "1", "README": "r", "salt/link": "->a.sls", "salt/out": "->../../etc/passwd"})
	states.Git("tag", "-a", "-m", "v1", "v1")
	states.Commit("master", map[string]string{"salt/a.sls": "2"})
	states.Commit("develop", map[string]string{"other/a.sls": "dev"})
	states.Commit("secret", map[string]string{"salt/a.sls": "s"})
	formula.Commit("main", map[string]string{"init.sls": "f"})
	s, _ := serve(t, t.TempDir(), fmt.Sprintf(`
gitfs_saltenv_blacklist: ['sec.*']
gitfs_remotes:
  - file://%s:
    - root: salt
    - saltenv: [{dev: [{ref: develop}, {root: other}]}]
  - %s: [{mountpoint: 'salt://lib/f'}, {all_saltenvs: main}]
`, states.Dir, formula.Dir))
	envs, _ := s.Envs()
	files, _ := s.Files("base", "")
	dirs, _ := s.Dirs("base", "")
	links, _ := s.Symlinks("base", "l")
	if got := fmt.Sprint(envs, files, dirs, links); got != "[base dev main v1] [a.sls lib/f/init.sls link out] [lib/f] map[link:a.sls]" {
		t.Errorf("got %s", got)
	}
	for _, c := range [][3]string{
		{"base", "a.sls", "2"}, {"base", "link", "2"}, {"v1", "a.sls", "1"}, {first[:10], "a.sls", "1"}, {"dev", "a.sls", "dev"},
		{"dev", "lib/f/init.sls", "f"}, {"nowhere", "lib/f/init.sls", ""}, {"secret", "a.sls", ""}, {"master", "a.sls", ""}, {"base", "out", ""}, {"base", "README", ""},
	} {
		wantFile(t, s, c[0], c[1], c[2])
	}
}

func TestAnUnreachableRemoteServesItsLastFetch(t *testing.T) {
	repo, cachedir := gittest.New(t), t.TempDir()
	repo.Commit("master", map[string]string{"a": "1", "b": "b"})
	repo.Commit("gone", nil)
	config := "gitfs_remotes: [" + repo.Dir + "]"
	s, b := serve(t, cachedir, config)
	wantFile(t, s, "gone", "a", "1")
	repo.Commit("master", map[string]string{"a": "2"})
	repo.Git("branch", "-D", "gone")
	if changed := b.Fetch(t.Context())[0]; !changed.Changed || changed.Err != nil || b.Fetch(t.Context())[0].Changed {
		t.Errorf("got %+v", changed)
	}
	wantFile(t, s, "gone", "a", "")

	if err := os.RemoveAll(cachedir); err != nil {
		t.Fatal(err)
	}
	wantFile(t, s, "base", "b", "b")

	if err := os.RemoveAll(repo.Dir); err != nil {
		t.Fatal(err)
	}
	restarted, _ := serve(t, cachedir, config)
	if err := restarted.Update(t.Context()); err == nil || !strings.Contains(err.Error(), "still serving its last fetch") {
		t.Errorf("got %v", err)
	}
	wantFile(t, restarted, "base", "a", "2")
}

func TestNoFileIsServedInPlaceOfThoseOfARemoteThatWasNeverReached(t *testing.T) {
	first, later, absent := gittest.New(t), gittest.New(t), filepath.Join(t.TempDir(), "absent")
	first.Commit("master", map[string]string{"a": "first"})
	later.Commit("master", map[string]string{"b": "later"})
	s, b := serve(t, t.TempDir(), "gitfs_remotes: ["+first.Dir+", "+absent+", "+later.Dir+"]")
	wantFile(t, s, "base", "a", "first")
	_, find := s.Find("base", "b")
	_, list := s.Files("base", "")
	_, envs := s.Envs()
	for _, err := range []error{find, list, envs} {
		if err == nil || !strings.Contains(err.Error(), absent+" are unknown") ||
			!strings.Contains(err.Error(), "take it out of gitfs_remotes") {
			t.Errorf("got %v", err)
		}
	}
	if err := os.Rename(gittest.New(t).Dir, absent); err != nil {
		t.Fatal(err)
	}
	if err := b.Update(t.Context()); err != nil {
		t.Fatal(err)
	}
	wantFile(t, s, "base", "b", "later")
}

func TestACloneThatAPowerCutHasDamagedIsMadeAnew(t *testing.T) {
	for _, emptied := range []string{"objects/??/*", "refs/remotes/origin/*", "HEAD"} {
		states, cache := gittest.New(t), t.TempDir()
		states.Commit("master", map[string]string{"a.sls": "old"})
		config := "gitfs_remotes: [" + states.Dir + "]"
		s, _ := serve(t, cache, config)
		wantFile(t, s, "base", "a.sls", "old")
		files, _ := filepath.Glob(cache + "/natron-git/*/*/git/" + emptied)
		if len(files) == 0 {
			t.Fatal("the clone has no", emptied)
		}
		for _, file := range files {
			if err := errors.Join(os.Remove(file), os.WriteFile(file, nil, 0o600)); err != nil {
				t.Fatal(err)
			}
		}
		states.Commit("master", map[string]string{"a.sls": "new after " + emptied})
		s, _ = serve(t, cache, config)
		wantFile(t, s, "base", "a.sls", "new after "+emptied)
	}
}

func TestTheTimerFetches(t *testing.T) {
	repo := gittest.New(t)
	repo.Commit("master", map[string]string{"a": "1"})
	s, b := serve(t, t.TempDir(), "gitfs_update_interval: 0.02\ngitfs_remotes: ["+repo.Dir+"]")
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	changes := 0
	b.Run(ctx, func(o Outcome) {
		if o.Changed {
			changes++
			wantFile(t, s, "base", "a", fmt.Sprint(changes))
			repo.Commit("master", map[string]string{"a": fmt.Sprint(changes + 1)})
		}
		if changes == 2 || o.Err != nil {
			stop()
		}
	})
	if changes != 2 {
		t.Errorf("saw %d changes", changes)
	}
}

func TestHTTPSLoginStaysOutOfArgumentsAndErrors(t *testing.T) {
	repo := gittest.New(t)
	repo.Commit("master", map[string]string{"a": "1"})
	git, _ := exec.LookPath("git")
	backend := &cgi.Handler{Path: git, Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + repo.Dir, "GIT_HTTP_EXPORT_ALL=1"}}
	const password = `s3cr3t "$x'`
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if name, given, _ := r.BasicAuth(); name != "salt" || given != password {
			w.Header().Set("WWW-Authenticate", "Basic")
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		backend.ServeHTTP(w, r)
	}))
	defer server.Close()
	t.Setenv("no_proxy", "*")
	inline := func(login string) string { return strings.Replace(server.URL, "//", "//"+login+"@", 1) }
	for config, works := range map[string]bool{
		fmt.Sprintf("['%s/.git': [user: salt, password: %q, ssl_verify: False]]", server.URL, password): true,
		fmt.Sprintf("['%s/.git': [user: salt, password: %q]]", server.URL, password):                    false,
		"['" + inline("salt:s3cr3t%20%22$x%27") + "/.git': [ssl_verify: False]]":                        true,
		"['" + inline("salt:s3cr3t") + "/.git': [ssl_verify: False]]":                                   false,
	} {
		s, b := serve(t, t.TempDir(), "gitfs_remotes: "+config)
		err := s.Update(t.Context())
		spec, _ := b.Remotes[0].repo.fetchCommand()
		if (err == nil) != works || strings.Contains(fmt.Sprint(err, spec.Args, b.Remotes[0].ID), "s3cr3t") {
			t.Errorf("%s: got %v with %q", config, err, spec.Args)
		}
	}
}

func TestSSHKeyWithAPassphrase(t *testing.T) {
	sshd, err := exec.LookPath("sshd")
	if err != nil {
		t.Skip("sshd is not on PATH")
	}
	if _, err := user.Lookup("sshd"); err != nil && os.Getuid() == 0 {
		t.Skip("under root, sshd needs a user of its own")
	}
	repo, dir := gittest.New(t), t.TempDir()
	repo.Commit("master", map[string]string{"a": "1"})
	for name, passphrase := range map[string]string{"host": "", "my key": "open sesame"} {
		if out, err := exec.Command("ssh-keygen", "-q", "-t", "ed25519", "-N", passphrase, "-f", filepath.Join(dir, name)).CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	serveOne := func(conn net.Conn) {
		defer conn.Close()
		socket, _ := conn.(*net.TCPConn).File()
		defer socket.Close()
		cmd := exec.CommandContext(t.Context(), sshd, "-i", "-f", os.DevNull, "-h", dir+"/host", "-E", dir+"/log",
			"-o", "StrictModes=no", "-o", `AuthorizedKeysFile="`+dir+`/my key.pub"`, "-o", "PasswordAuthentication=no")
		cmd.Stdin, cmd.Stdout = socket, socket
		_ = cmd.Run() // the client reports a failure
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go serveOne(conn)
		}
	}()
	t.Setenv("GIT_SSH_COMMAND", "ssh -F none -o StrictHostKeyChecking=accept-new -o UserKnownHostsFile="+dir+"/known")
	me, _ := user.Current()
	for passphrase, works := range map[string]bool{"open sesame": true, "wrong": false} {
		s, _ := serve(t, t.TempDir(), fmt.Sprintf("gitfs_privkey: %s/my key\ngitfs_passphrase: %s\ngitfs_remotes: ['ssh://%s@%s%s']",
			dir, passphrase, me.Username, listener.Addr(), repo.Dir))
		if err := s.Update(t.Context()); (err == nil) != works {
			log, _ := os.ReadFile(dir + "/log")
			t.Errorf("%s: got %v\n%s", passphrase, err, log)
		}
	}
}

func TestBadConfigSaysWhy(t *testing.T) {
	for remotes, want := range map[string]string{
		"[/r: [rot: x]]":                            "no setting 'rot'",
		"[/r: ]":                                    "remove the colon",
		"['http://h/r': [user: u, password: p]]":    "insecure_auth",
		"['https://h/r': [user: u]]":                "together",
		"['git@h:r': [privkey: /no/key]]":           "/no/key",
		"['https://tok@h/r': [update_interval: 0]]": "https://<redacted>@h/r: update_interval",
	} {
		if _, err := New(options(t, "/none", "gitfs_remotes: "+remotes)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", remotes, err)
		}
	}
}
