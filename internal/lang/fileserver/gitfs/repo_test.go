package gitfs

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/natron-salt/natron/internal/lang/fileserver"
	"github.com/natron-salt/natron/internal/lang/fileserver/gitfs/gittest"
)

func update(t *testing.T, s *fileserver.Server, wantEnvs string) {
	t.Helper()
	if err := s.Update(t.Context()); err != nil {
		t.Fatal(err)
	}
	if envs, _ := s.Envs(); fmt.Sprint(envs) != wantEnvs {
		t.Errorf("the environments are %v, want %s", envs, wantEnvs)
	}
}

func TestARemoteThatIsAShallowClone(t *testing.T) {
	origin, shallow := gittest.New(t), t.TempDir()
	origin.Commit("master", map[string]string{"a": "1"})
	origin.Commit("master", map[string]string{"a": "2"})
	origin.Git("clone", "--quiet", "--bare", "--depth=1", "file://"+origin.Dir, shallow)
	s, _ := serve(t, t.TempDir(), "gitfs_remotes: ['file://"+shallow+"']")
	update(t, s, "[base]")
	wantFile(t, s, "base", "a", "2")
	origin.Commit("master", map[string]string{"a": "3"})
	origin.Commit("master", map[string]string{"a": "4"})
	origin.Git("-C", shallow, "fetch", "--quiet", "--depth=1", "origin", "+master:master")
	update(t, s, "[base]")
	wantFile(t, s, "base", "a", "4")
}

func TestRefsThatComeMoveAndGo(t *testing.T) {
	repo := gittest.New(t)
	s, _ := serve(t, t.TempDir(), "gitfs_remotes: ["+repo.Dir+"]")
	update(t, s, "[]")
	first := repo.Commit("master", map[string]string{"a": "1"})
	repo.Commit("master", map[string]string{"a": "2"})
	repo.Git("branch", "fix")
	repo.Git("tag", "-a", "-m", "v1", "v1")
	repo.Git("tag", "key", "master:a") // a tag may be of a file, and is then no environment
	repo.Git("tag", "-a", "-m", "signed", "signed-key", "master:a")
	update(t, s, "[base fix v1]")
	repo.Git("reset", "--quiet", "--hard", first)
	repo.Git("tag", "--force", "-a", "-m", "v1", "v1")
	repo.Git("branch", "-m", "fix", "fix/one")
	update(t, s, "[base fix/one v1]")
	wantFile(t, s, "base", "a", "1")
	wantFile(t, s, "v1", "a", "1")
	wantFile(t, s, "fix/one", "a", "2")
}

func TestWhatAKilledGitLeavesIsCleared(t *testing.T) {
	repo := gittest.New(t)
	repo.Commit("master", map[string]string{"a": "1"})
	repo.Git("branch", "gone")
	s, b := serve(t, t.TempDir(), "gitfs_remotes: ["+repo.Dir+"]")
	update(t, s, "[base gone]")
	clone := filepath.Join(b.Remotes[0].repo.dir, "git")
	repo.Git("--git-dir", clone, "gc", "--quiet")
	left := []string{
		"refs/remotes/origin/master.lock", "packed-refs.lock", "packed-refs.new", "objects/maintenance.lock", "objects/info/commit-graph.lock",
		"objects/pack/tmp_pack_x1", "objects/pack/tmp_idx_x1", "objects/pack/.tmp-7-pack-1.pack",
	}
	for _, name := range left {
		path := filepath.Join(clone, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, nil, 0o400)); err != nil {
			t.Fatal(err)
		}
	}
	repo.Commit("master", map[string]string{"a": "2"})
	repo.Git("branch", "-D", "gone")
	repo.Git("branch", "tmp_work")
	update(t, s, "[base tmp_work]")
	wantFile(t, s, "base", "a", "2")
	for _, name := range left {
		if _, err := os.Stat(filepath.Join(clone, name)); err == nil {
			t.Errorf("%s is still there", name)
		}
	}
}

// salt-call may be run by a hook, to which git names the hook's own repository in the environment.
func TestTheRepositoryOfACallingHookIsLeftAlone(t *testing.T) {
	repo, objects := gittest.New(t), t.TempDir()
	repo.Commit("master", map[string]string{"a": "1"})
	for name, text := range map[string]string{"GIT_DIR": ".", "GIT_WORK_TREE": t.TempDir(), "GIT_OBJECT_DIRECTORY": objects, "GIT_QUARANTINE_PATH": objects} {
		t.Setenv(name, text)
	}
	s, _ := serve(t, t.TempDir(), "gitfs_remotes: ["+repo.Dir+"]")
	update(t, s, "[base]")
	wantFile(t, s, "base", "a", "1")
	if written, _ := os.ReadDir(objects); len(written) > 0 {
		t.Errorf("the hook's repository was given %v", written)
	}
}

func TestEitherHashOnEitherSide(t *testing.T) {
	for _, remoteHash := range []string{"sha1", "sha256"} {
		t.Setenv("GIT_DEFAULT_HASH", remoteHash)
		repo := gittest.New(t)
		repo.Commit("master", map[string]string{"a": remoteHash})
		for _, defaultHash := range []string{"sha1", "sha256"} {
			t.Setenv("GIT_DEFAULT_HASH", defaultHash)
			s, _ := serve(t, t.TempDir(), "gitfs_remotes: ['file://"+repo.Dir+"']")
			for _, text := range []string{"first " + defaultHash, "second"} {
				commit := repo.Commit("master", map[string]string{"a": text})
				update(t, s, "[base]")
				wantFile(t, s, "base", "a", text)
				wantFile(t, s, commit, "a", text)
			}
		}
	}
}
