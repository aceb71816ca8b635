package input

import (
	"fmt"
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/internal/protocol/zmtp"
	"github.com/natron-salt/natron/internal/python/value"
)

// thousand returns that many empty files in a folder.
func thousand(folder string) map[string]string {
	files := map[string]string{}
	for i := range 1000 {
		files[fmt.Sprint(folder, "/", i)] = ""
	}
	return files
}

func TestPastThePathsThatFindReturns(t *testing.T) {
	harness.Heavy(t)
	n := capped(t, "", thousand("files"))
	linkMany(t, n.Path("links"), n.Path("files"), 1001)
	r := n.Run("salt-call", "--skip-grains", "file.find", n.Path("links/*"), "type=f", "delete")
	r.Refusal(1, "more than 1000000 paths match; narrow the search")
	t.Log("CPU:", r.CPU)
	if left, _ := os.ReadDir(n.Path("files")); len(left) != 1000 {
		t.Errorf("a search that failed has left %d of 1000 files", len(left))
	}
}

func TestPastTheServedFilesOfAnEnvironment(t *testing.T) {
	harness.Heavy(t)
	files := thousand("files")
	files["states/sound.sls"], files["other/one"] = "a: test.nop", ""
	m, _ := cappedMaster(t, "file_roots: {base: [@DIR@/states], other: [@DIR@/other]}", files)
	minion := harness.NewMinion(t, harness.Capped(t), "db", "", m).Start()
	m.AwaitPing("db")
	linkMany(t, m.Path("states/links"), m.Path("files"), 1998)
	harness.Write(t, m.Dir, map[string]string{"states/a": ""}) // entry 2,000,001, so that the limit is passed at the very end
	const want = "states takes it past 2000000 files and folders"
	var askers sync.WaitGroup
	for range 16 {
		askers.Go(func() {
			if err := m.Run("salt-run", "fileserver.file_list").Refused(1, "environment base", want, "remove any link"); err != nil {
				t.Error(err)
			}
		})
	}
	askers.Wait()
	minion.Run("salt-call", "--skip-grains", "cp.list_master").Refusal(1, "master's log")
	m.AwaitLog("takes it past 2000000 files and folders")
	minion.Run("salt-call", "--skip-grains", "cp.list_master", "other").Want(0, "one")
	minion.Run("salt-call", "--skip-grains", "cp.get_file_str", "salt://sound.sls").Want(0, "test.nop")
	harness.Check(t, os.RemoveAll(m.Path("states/links")))
	minion.Run("salt-call", "--skip-grains", "cp.list_master").Want(0, "sound.sls")
}

func TestManyListingsOfALargeEnvironment(t *testing.T) {
	harness.Heavy(t)
	dir := t.TempDir()
	harness.Write(t, dir, thousand("files"))
	linkMany(t, dir+"/links", dir+"/files", 1990)
	m, minion := masterOf(t, harness.Natron(t).Limited(t, harness.Caps{CPUSeconds: 30}), "file_roots: {base: ["+dir+"/links]}", nil)
	var askers sync.WaitGroup
	for range 16 {
		conn := dialPort(t, m, harness.RetPort, zmtp.Req)
		askers.Go(func() {
			if _, err := conn.Write(minion.Message("_file_list", "saltenv", "base")); err != nil {
				t.Error(err)
			}
			if size, err := discardReply(conn); size < 1990*1000*len("0/0") || err != nil {
				t.Errorf("a listing of %d bytes: %v", size, err)
			}
		})
	}
	askers.Wait()
}

// gitRepo is a bare repository, filled by git's plumbing.
type gitRepo struct {
	t   *testing.T
	dir string
}

func newGitRepo(t *testing.T) gitRepo {
	harness.Need(t, "git")
	r := gitRepo{t, t.TempDir()}
	r.git("", "init", "--bare", "--initial-branch=master")
	return r
}

func (r gitRepo) git(input string, args ...string) string {
	r.t.Helper()
	cmd := exec.Command("git", append([]string{"--git-dir", r.dir, "-c", "user.name=test", "-c", "user.email=test@localhost"}, args...)...)
	cmd.Stdin = strings.NewReader(input)
	out, err := cmd.Output()
	harness.Check(r.t, err)
	return strings.TrimSpace(string(out))
}

// file returns a tree whose one file holds text.
func (r gitRepo) file(text string) string {
	return r.git("100644 blob "+r.git(text, "hash-object", "-w", "--stdin")+"\tfile\n", "mktree")
}

func (r gitRepo) commit(branch, tree string) {
	r.git("", "update-ref", "refs/heads/"+branch, r.git("", "commit-tree", "-m", "test", tree))
}

func TestPastTheSizeOfAGitTree(t *testing.T) {
	t.Parallel()
	repo := newGitRepo(t)
	tree := repo.file("sound")
	repo.commit("master", tree)
	for range 30 {
		tree = repo.git(fmt.Sprintf("040000 tree %s\ta\n040000 tree %[1]s\tb\n", tree), "mktree")
	}
	repo.commit("vast", tree)
	m, _ := cappedMaster(t, "fileserver_backend: [gitfs]\ngitfs_remotes: ['file://"+repo.dir+"']", nil)
	m.AwaitRun(0, "vast", "salt-run", "fileserver.envs")
	m.Run("salt-run", "fileserver.file_list", "vast").Refusal(1, repo.dir, "its list of files is larger than 64 MiB", "split")
	m.Run("salt-run", "fileserver.file_list").Want(0, "file")
}

func TestPastEachTimeOfAGitFetch(t *testing.T) {
	harness.Slow(t)
	for name, c := range map[string]struct {
		drip  string // what the server sends each second
		limit time.Duration
		want  string
	}{
		"no data": {"", time.Minute, "Less than 1 bytes/sec transferred the last 60 seconds"},
		"no end":  {strings.Repeat("x", 100), 10 * time.Minute, "git: killed at its time limit of 10m0s"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			repo := newGitRepo(t)
			repo.commit("master", repo.file("first"))
			git, err := exec.LookPath("git")
			harness.Check(t, err)
			var stallNext atomic.Bool
			var stalled tally
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if !stallNext.Swap(false) {
					(&cgi.Handler{Path: git, Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + repo.dir, "GIT_HTTP_EXPORT_ALL=1"}}).ServeHTTP(w, r)
					return
				}
				stalled.Add(1)
				defer stalled.Add(-1)
				for ; r.Context().Err() == nil; time.Sleep(time.Second) {
					fmt.Fprint(w, c.drip)
					_ = http.NewResponseController(w).Flush()
				}
			}))
			t.Cleanup(func() { server.CloseClientConnections(); server.Close() })
			m, minion := cappedMaster(t, "fileserver_backend: [gitfs]\ngitfs_update_interval: 86400\ngitfs_remotes: ['"+server.URL+"/']", nil)
			serves := func(text string) {
				t.Helper()
				chunk, err := minion.Send(t.Context(), "_serve_file", "path", "file", "saltenv", "base", "loc", 0)
				harness.Check(t, err)
				harness.Check(t, harness.Holds(value.Repr(chunk), text))
			}
			serves("first")
			repo.commit("master", repo.file("second"))
			stallNext.Store(true)
			since, update := time.Now(), m.Command(t.Context(), "salt-run", "fileserver.update")
			var said strings.Builder
			update.Stdout, update.Stderr = &said, &said
			harness.Check(t, update.Start())
			stalled.await(t, "the fetch", 1)
			serves("first")
			harness.AwaitLimit(t, "the fetch to fail", since, c.limit, func() error { return harness.Holds(m.Log(), server.URL, "still serving its last fetch", c.want) })
			if err := update.Wait(); err == nil || !strings.Contains(said.String(), c.want) {
				t.Errorf("fileserver.update: %v: %s", err, &said)
			}
			stalled.await(t, "git's helper to hang up", 0)
			serves("first")
			m.Run("salt-run", "fileserver.update").Want(0)
			serves("second")
		})
	}
}

func TestPastTheSizeOfAFileFromUpstream(t *testing.T) {
	t.Parallel()
	top, _ := cappedMaster(t, "order_masters: True", map[string]string{"states/image": "", "states/small": "sound"})
	harness.Check(t, os.Truncate(top.Path("states/image"), 16<<30+1))
	site := harness.NewMaster(t, harness.Capped(t), "auto_accept: True\nfileserver_backend: [roots, upstream]")
	syndic := harness.NewSyndic(site, "ams", top.Address)
	top.Admit("ams")
	site.Start()
	syndic.Start()
	minion := harness.NewMinion(t, harness.Capped(t), "db", "", site).Start()
	site.AwaitPing("db")
	minion.AwaitRun(0, "sound", "salt-call", "--skip-grains", "cp.get_file_str", "salt://small")
	site.Run("salt-run", "fileserver.update").Want(0)
	minion.Run("salt-call", "--skip-grains", "cp.cache_file", "salt://image").Refusal(1, "master's log")
	site.AwaitLog("image is larger than the 16 GiB that a site fetches from upstream: copy it")
	if fetched, _ := filepath.Glob(site.Path("cache/upstream/*/files/*")); len(fetched) != 1 {
		t.Errorf("the site holds %v, and not the small file alone", fetched)
	}
}
