package gitfs

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/natron-salt/natron/internal/lang/fileserver"
	"github.com/natron-salt/natron/internal/lang/fileserver/gitfs/gittest"
)

func TestPathsLinksAndPrefixes(t *testing.T) {
	repo := gittest.New(t)
	repo.Commit("master", map[string]string{
		"salt/a/x": "x", "salt/a.b/y": "y", "salt/ab": "ab", "salt/a/deep/z z": "z", "common/s": "s", "salt/empty": "",
		"salt/up": "->../common", "salt/loop": "->loop", "salt/abs": "->/etc/passwd", "salt/a/back": "->deep/../../ab",
	})
	repo.Git("update-index", "--add", "--cacheinfo", "160000,"+repo.Git("rev-parse", "HEAD")+",salt/module")
	repo.Git("update-index", "--chmod=+x", "salt/ab")
	repo.Git("commit", "--quiet", "-m", "modes")
	s, _ := serve(t, t.TempDir(), "gitfs_root: salt\ngitfs_mountpoint: m/n\ngitfs_remotes: ["+repo.Dir+"]")
	for name, want := range map[string]string{
		"m/n/a/deep/z z": "z", "m/n/up/s": "s", "m/n/a/back": "ab", "m/n/loop": "", "m/n/abs": "", "m/n/ab/x": "", "m/n/a": "",
		"m/n/module": "", "a/x": "", "m/na/x": "",
	} {
		wantFile(t, s, "base", name, want)
	}
	for name, want := range map[string]uint32{"m/n/ab": 0o100755, "m/n/empty": 0o100644} {
		if f, err := s.Find("base", name); f == nil || f.Stat.Mode != want {
			t.Errorf("%s: got %+v, %v", name, f, err)
		}
	}
	for prefix, want := range map[string]string{
		"m/n/a":      "[m/n/a.b/y m/n/a/back m/n/a/deep/z z m/n/a/x m/n/ab m/n/abs] [m/n/a m/n/a.b m/n/a/deep]",
		"m/n/a/deep": "[m/n/a/deep/z z] [m/n/a/deep]",
		"m/n/up/":    "[m/n/up] []",
		"m/x":        "[] []",
	} {
		files, _ := s.Files("base", prefix)
		dirs, _ := s.Dirs("base", prefix)
		if got := fmt.Sprint(files, dirs); got != want {
			t.Errorf("%s: got %s", prefix, got)
		}
	}
}

func TestDigestsFollowContentWhateverTheBackEnd(t *testing.T) {
	repo, cachedir := gittest.New(t), t.TempDir()
	repo.Commit("master", map[string]string{"salt/a": "1", "salt/d/b": "2", "salt/link": "->../outside", "outside": "3"})
	git, _ := serve(t, cachedir, "gitfs_root: salt\ngitfs_remotes: ["+repo.Dir+"]")
	roots, _ := fileserver.NewRoots(fileserver.RootsOptions{Envs: []fileserver.Env{{Name: "base", Dirs: []string{repo.Dir + "/salt"}}}})
	checkedOut := fileserver.New(roots)
	seen := map[string]bool{}
	for _, change := range []map[string]string{nil, {"salt/d/b": "new"}, {"outside": "new"}, {"salt/d/c": ""}} {
		repo.Commit("master", change)
		update(t, git, "[base]")
		ofGit, gitErr := git.Digests(t.Context())
		ofRoots, rootsErr := checkedOut.Digests(t.Context())
		if gitErr != nil || rootsErr != nil || !maps.Equal(ofGit, ofRoots) || seen[ofGit["base"]] {
			t.Fatalf("after %v: gitfs %v, %v; roots %v, %v; before %v", change, ofGit, gitErr, ofRoots, rootsErr, seen)
		}
		seen[ofGit["base"]] = true
		if files, _ := git.Files("base", "d/c"); len(files) > 0 != (len(seen) == 4) {
			t.Errorf("after %v the listing has %v", change, files)
		}
	}
	if extracted, _ := filepath.Glob(cachedir + "/natron-git/*/*/files/*"); len(extracted) > 0 {
		t.Errorf("a digest has extracted %v", extracted)
	}
}

func TestOnlyFilesThatWereNotServedForADayArePruned(t *testing.T) {
	repo := gittest.New(t)
	repo.Commit("master", map[string]string{"used": "u", "unused": "n"})
	s, b := serve(t, t.TempDir(), "gitfs_remotes: ["+repo.Dir+"]")
	used, _ := s.Find("base", "used")
	unused, _ := s.Find("base", "unused")
	b.Remotes[0].repo.prune()
	for _, f := range []*fileserver.File{used, unused} {
		old := time.Now().Add(-keepExtracted - time.Minute)
		if err := os.Chtimes(filepath.Dir(f.Path), old, old); err != nil {
			t.Fatal(err)
		}
	}
	wantFile(t, s, "base", "used", "u")
	b.Remotes[0].repo.prune()
	b.Remotes[0].repo.prune()
	_, usedErr := os.Stat(used.Path)
	if _, unusedErr := os.Stat(unused.Path); usedErr != nil || unusedErr == nil {
		t.Errorf("the used file: %v; the other: %v", usedErr, unusedErr)
	}
	wantFile(t, s, "base", "unused", "n")
}

func TestReadsAtOnceAndDuringFetches(t *testing.T) {
	repo, files := gittest.New(t), map[string]string{}
	for i := range 3 * maxReaders {
		files[fmt.Sprint(i, "/f")] = strings.Repeat(fmt.Sprintln(i), 20_000*i)
	}
	repo.Commit("master", files)
	s, _ := serve(t, t.TempDir(), "gitfs_remotes: ["+repo.Dir+"]")
	var readers sync.WaitGroup
	for name, text := range files {
		readers.Go(func() { wantFile(t, s, "base", name, text) })
	}
	update(t, s, "[base]")
	readers.Wait()
}

func TestAReaderThatWasKilledIsReplaced(t *testing.T) {
	repo := gittest.New(t)
	repo.Commit("master", map[string]string{"a": "1", "b": "2"})
	s, b := serve(t, t.TempDir(), "gitfs_remotes: ["+repo.Dir+"]")
	wantFile(t, s, "base", "a", "1")
	b.Remotes[0].repo.objects.idle[0].Close()
	wantFile(t, s, "base", "b", "2")
}

// BenchmarkBranches is what a highstate and `natron status` ask of gitfs after a push to one branch.
func BenchmarkBranches(b *testing.B) {
	for _, branches := range []int{50, 500} {
		b.Run(fmt.Sprint(branches), func(b *testing.B) {
			repo := gittest.New(b)
			repo.Branch(2000, branches)
			s, _ := serve(b, b.TempDir(), "gitfs_remotes: ["+repo.Dir+"]")
			ask := func() {
				digests, err := s.Digests(b.Context())
				for env := range digests {
					wantFile(b, s, env, "top.sls", gittest.Top)
				}
				if err != nil || len(digests) != branches+1 {
					b.Fatalf("%d environments, %v", len(digests), err)
				}
			}
			ask()
			for i := 0; b.Loop(); i++ {
				b.StopTimer()
				repo.Commit("b0", map[string]string{"pushed": fmt.Sprint(i)})
				if err := s.Update(b.Context()); err != nil {
					b.Fatal(err)
				}
				b.StartTimer()
				ask()
			}
		})
	}
}
