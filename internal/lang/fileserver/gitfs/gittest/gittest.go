// Package gittest makes git repositories for tests.
package gittest

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// Repo is a repository in a temporary folder.
type Repo struct {
	Dir string
	t   testing.TB
}

// New returns an empty repository, or skips the test if there is no git.
func New(t testing.TB) *Repo {
	if _, err := exec.LookPath("git"); err != nil {
		t.Skip("git is not on PATH")
	}
	r := &Repo{t.TempDir(), t}
	r.Git("init", "--quiet")
	return r
}

// Git runs a command in the repository and returns its output.
func (r *Repo) Git(args ...string) string {
	cmd := exec.Command("git", append([]string{"-C", r.Dir, "-c", "user.name=test", "-c", "user.email=test@example.test"}, args...)...)
	cmd.Env = append(os.Environ(), "GIT_CONFIG_GLOBAL="+os.DevNull)
	out, err := cmd.CombinedOutput()
	if err != nil {
		r.t.Errorf("git %v: %v\n%s", args, err, out)
	}
	return strings.TrimSpace(string(out))
}

// Commit writes files on a branch, which starts from the last commit if it is
// new, and returns the commit's id. Content that begins with "->" makes a link.
func (r *Repo) Commit(branch string, files map[string]string) string {
	if r.Git("branch", "--list", branch) == "" {
		r.Git("checkout", "--quiet", "-b", branch)
	} else {
		r.Git("checkout", "--quiet", branch)
	}
	for name, content := range files {
		full := filepath.Join(r.Dir, name)
		err := os.MkdirAll(filepath.Dir(full), 0o755)
		if target, isLink := strings.CutPrefix(content, "->"); isLink {
			err = errors.Join(err, os.Symlink(target, full))
		} else {
			err = errors.Join(err, os.WriteFile(full, []byte(content), 0o644))
		}
		if err != nil {
			r.t.Error(err)
		}
	}
	r.Git("add", "--all")
	r.Git("commit", "--quiet", "--allow-empty", "-m", "change")
	return r.Git("rev-parse", "HEAD")
}
