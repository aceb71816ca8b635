// Package gittest makes git repositories for tests.
package gittest

import (
	"errors"
	"fmt"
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
func (r *Repo) Git(args ...string) string { return r.run("", args...) }

func (r *Repo) run(input string, args ...string) string {
	cmd := exec.Command("git", append([]string{"-C", r.Dir, "-c", "user.name=test", "-c", "user.email=test@example.test"}, args...)...)
	cmd.Env = append(os.Environ(), "GIT_CONFIG_GLOBAL="+os.DevNull)
	cmd.Stdin = strings.NewReader(input)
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

// Top is the top file that [Repo.Branch] writes.
const Top = "base:\n  '*': [one]\n"

// Branch fills master with a top file, one.sls and many other files, and makes the branches b0, b1 and so on,
// which each add a file.
func (r *Repo) Branch(files, branches int) {
	var stream strings.Builder
	const header = "committer test <test@example.test> 1700000000 +0000\ndata 0\n"
	add := func(name, text string) {
		fmt.Fprintf(&stream, "M 100644 inline %s\ndata %d\n%s\n", name, len(text), text)
	}
	stream.WriteString("commit refs/heads/master\nmark :1\n" + header)
	add("top.sls", Top)
	add("one.sls", "one: test.nop\n")
	for i := range files {
		add(fmt.Sprintf("formula%d/files/%d/%d.conf", i/80, i/8, i), fmt.Sprintln("setting", i))
	}
	for i := range branches {
		fmt.Fprintf(&stream, "\ncommit refs/heads/b%d\n%sfrom :1\n", i, header)
		add("branch", fmt.Sprint(i))
	}
	r.run(stream.String(), "fast-import", "--quiet")
	r.Git("checkout", "--quiet", "--force", "master")
}
