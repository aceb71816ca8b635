// Package gitrepo drives the git program for the git states and functions.
// HTTPS credentials travel in git's environment: they are neither in its
// arguments nor stored in the repository.
package gitrepo

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/natron-salt/natron/minion/internal/command"
	"github.com/natron-salt/natron/minion/internal/fsedit"
)

// Repo is a folder in which git runs, and as whom.
type Repo struct {
	Run        func(context.Context, command.Spec) (command.Result, error)
	Dir        string // the user's home if empty
	User       string
	Identities []string // paths of SSH keys
	HTTPSUser  string
	HTTPSPass  string
}

// Error is git's refusal.
type Error struct {
	Verb, Output string
	Retcode      int
}

func (e *Error) Error() string { return fmt.Sprintf("Command 'git %s' failed: %s", e.Verb, e.Output) }

func (r Repo) environment() []string {
	env := []string{"GIT_TERMINAL_PROMPT=0"}
	if len(r.Identities) > 0 {
		ssh := []string{"GIT_SSH_COMMAND=ssh -o BatchMode=yes -o StrictHostKeyChecking=accept-new"}
		for _, identity := range r.Identities {
			ssh = append(ssh, "-i", command.Quote(identity))
		}
		env = append(env, strings.Join(ssh, " "))
	}
	if r.HTTPSUser != "" {
		env = append(env, "NATRON_GIT_USER="+r.HTTPSUser, "NATRON_GIT_PASS="+r.HTTPSPass)
	}
	return env
}

// credentialHelper answers git from the environment. The empty one before it turns off helpers that would store the answer.
const credentialHelper = `credential.helper=!f() { printf 'username=%s\npassword=%s\n' "$NATRON_GIT_USER" "$NATRON_GIT_PASS"; }; f`

// Result runs git and returns how it ended. A status other than 0 is also an *Error.
func (r Repo) Result(ctx context.Context, args ...string) (command.Result, error) {
	words := []string{"git"}
	if r.HTTPSUser != "" {
		words = append(words, "-c", "credential.helper=", "-c", credentialHelper)
	}
	result, err := r.Run(ctx, command.Spec{Args: append(words, args...), Dir: r.Dir, User: r.User, Env: r.environment()})
	if err == nil && result.Retcode != 0 {
		err = &Error{args[0], strings.TrimSpace(result.Stderr + "\n" + result.Stdout), result.Retcode}
	}
	return result, err
}

// Git runs git and returns its standard output.
func (r Repo) Git(ctx context.Context, args ...string) (string, error) {
	result, err := r.Result(ctx, args...)
	return result.Stdout, err
}

// Ask is Git for a question whose failure means "none", which is "".
func (r Repo) Ask(ctx context.Context, args ...string) string {
	if out, err := r.Git(ctx, args...); err == nil {
		return out
	}
	return ""
}

// Commit returns the commit that rev names here, or "".
func (r Repo) Commit(ctx context.Context, rev string) string {
	return r.Ask(ctx, "rev-parse", "--verify", "--quiet", "--end-of-options", rev+"^{commit}")
}

// Branch returns the current branch: HEAD if it is detached, and "" before the first commit.
func (r Repo) Branch(ctx context.Context) string {
	return r.Ask(ctx, "rev-parse", "--abbrev-ref", "HEAD")
}

// Names returns the names of the refs below a prefix such as refs/tags/.
func (r Repo) Names(ctx context.Context, prefix string) ([]string, error) {
	out, err := r.Git(ctx, "for-each-ref", "--format=%(refname)", prefix)
	names := strings.Fields(out)
	for i, name := range names {
		names[i] = strings.TrimPrefix(name, prefix)
	}
	return names, err
}

// Ref is a ref of a remote repository.
type Ref struct{ Name, Commit string }

// RemoteRefs lists the refs at location.
func (r Repo) RemoteRefs(ctx context.Context, location string, options ...string) (refs []Ref, err error) {
	if !fsedit.IsDir(r.Dir) {
		r.Dir = ""
	}
	out, err := r.Git(ctx, append(append([]string{"ls-remote"}, options...), "--", location)...)
	for line := range strings.Lines(out) {
		if fields := strings.Fields(line); len(fields) == 2 {
			refs = append(refs, Ref{fields[1], fields[0]})
		}
	}
	return refs, err
}

// Clone clones location into r.Dir.
func (r Repo) Clone(ctx context.Context, location string, options ...string) error {
	target := r.Dir
	r.Dir = "/"
	_, err := r.Git(ctx, append(append([]string{"clone"}, options...), "--", location, target)...)
	return err
}

// IsCheckout reports whether r.Dir is the top of a working tree.
func (r Repo) IsCheckout() bool { return fsedit.Exists(filepath.Join(r.Dir, ".git")) }

// Redact hides the credentials in a URL, as Salt does.
func Redact(location string) string {
	if u, err := url.Parse(location); err == nil && u.User != nil && strings.HasPrefix(u.Scheme, "http") {
		u.User = nil
		return strings.Replace(u.String(), "://", "://<redacted>@", 1)
	}
	return location
}

// empty removes all that a folder holds.
func empty(folder string) error {
	entries, err := os.ReadDir(folder)
	for _, entry := range entries {
		if err == nil {
			err = os.RemoveAll(filepath.Join(folder, entry.Name()))
		}
	}
	return err
}

func holdsAnything(folder string) bool {
	entries, _ := os.ReadDir(folder)
	return len(entries) > 0
}
