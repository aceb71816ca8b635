package gitrepo

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"strings"

	"github.com/natron-salt/natron/internal/lang/state"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/fsedit"
)

// work is one state at work on a repository, with what it has done so far.
type work struct {
	Repo
	url, remote string
	test        bool
	done        []string
	changes     *value.Dict
}

// stop is an error that ends the work early with a result of its own.
type stop struct{ state.Result }

func (s stop) Error() string { return s.Comment }

// perform checks the target, runs steps, and words the result.
func (w *work) perform(steps func() (state.Result, error)) state.Result {
	w.changes = value.NewDict()
	switch {
	case !filepath.IsAbs(w.Dir):
		return state.Fail("target '%s' is not an absolute path", w.Dir)
	case fsedit.IsFile(w.Dir):
		return state.Fail("Target '%s' exists and is a regular file, cannot proceed", w.Dir)
	case w.HTTPSUser != "" && !strings.HasPrefix(w.url, "https://"):
		return state.Fail("Basic Auth only supported for HTTPS")
	}
	result, err := steps()
	if early, ok := errors.AsType[stop](err); ok {
		result = early.Result
	} else if err != nil {
		if result = state.Fail("%s", said(err)); w.done != nil {
			result.Comment += "\n\nChanges already made: " + sentences(w.done)
		}
	}
	return result.WithChanges(w.changes)
}

// said returns git's own words for its errors.
func said(err error) string {
	if refusal, ok := errors.AsType[*Error](err); ok {
		return refusal.Output
	}
	return err.Error()
}

func sentences(parts []string) string {
	if len(parts) > 1 {
		return strings.Join(parts, ". ") + "."
	}
	return strings.Join(parts, "")
}

func (w *work) note(format string, args ...any) {
	w.done = append(w.done, fmt.Sprintf(format, args...))
}

// do runs git, and notes what it did unless that is empty.
func (w *work) do(ctx context.Context, did string, args ...string) error {
	_, err := w.Git(ctx, args...)
	if err == nil && did != "" {
		w.done = append(w.done, did)
	}
	return err
}

func short(commit string) string { return commit[:min(7, len(commit))] }

func isHash(rev string) bool {
	return len(rev) <= 64 && strings.Trim(strings.ToLower(rev), "0123456789abcdef") == ""
}

func oldAndNew(old, new string) *value.Dict {
	change := value.NewDict("old", nil, "new", new)
	if old != "" {
		change.Set("old", old)
	}
	return change
}

// clone makes room if force allows, and clones. A dry run stops here.
func (w *work) clone(ctx context.Context, force bool, options ...string) error {
	shown := Redact(w.url)
	if force && fsedit.IsDir(w.Dir) {
		if w.changes.Set("forced clone", true); w.test {
			return stop{state.Would("Target directory %s exists. Since force_clone=True, the contents of %[1]s would be deleted, "+
				"and %s would be cloned into this directory.", w.Dir, shown)}
		}
		if err := empty(w.Dir); err != nil {
			return err
		}
	} else if holdsAnything(w.Dir) {
		return fmt.Errorf("Target '%s' exists, is non-empty and is not a git repository. Set the 'force_clone' option to True "+
			"to remove this directory's contents and proceed with cloning the remote repository", w.Dir)
	}
	if w.test {
		return stop{state.Would("Repository %s would be cloned to %s", shown, w.Dir)}
	}
	if w.remote != "origin" {
		options = append(options, "--origin="+w.remote)
	}
	if err := w.Clone(ctx, w.url, options...); err != nil {
		return fmt.Errorf("Clone failed: %s", said(err))
	}
	w.note("%s cloned to %s", shown, w.Dir)
	return nil
}

// announcedClone is clone, entered in the changes also for a dry run.
func (w *work) announcedClone(ctx context.Context, force bool, options ...string) error {
	err := w.clone(ctx, force, options...)
	if _, dry := errors.AsType[stop](err); err == nil || dry {
		w.changes.Set("new", Redact(w.url)+" => "+w.Dir)
	}
	return err
}

// remoteURL returns the remote's URL, and whether it is the wanted one. Salt stores credentials in it, which is no difference.
func (w *work) remoteURL(ctx context.Context) (string, bool) {
	have := w.Ask(ctx, "config", "--get", "remote."+w.remote+".url")
	if u, err := url.Parse(w.url); err == nil && w.HTTPSUser != "" {
		if u.User = url.UserPassword(w.HTTPSUser, w.HTTPSPass); have == u.String() {
			return have, true
		}
	}
	return have, have == w.url
}

func (w *work) setRemote(ctx context.Context, exists bool, did string) error {
	verb := "add"
	if exists {
		verb = "set-url"
	}
	return w.do(ctx, did, "remote", verb, "--", w.remote, w.url)
}

// fetch reports whether any ref changed.
func (w *work) fetch(ctx context.Context, force bool, refspecs ...string) (bool, error) {
	before := w.Ask(ctx, "for-each-ref")
	args := []string{"fetch"}
	if force {
		args = append(args, "--force")
	}
	if err := w.do(ctx, "", append(append(args, "--", w.remote), refspecs...)...); err != nil {
		return false, fmt.Errorf("Fetch failed. Set 'force_fetch' to True to force the fetch if the failure was due to not being "+
			"able to fast-forward. Output of the fetch command follows:\n\n%s", said(err))
	}
	return before != w.Ask(ctx, "for-each-ref"), nil
}

func (w *work) updateSubmodules(ctx context.Context, wanted bool, did string) error {
	if !wanted {
		return nil
	}
	if err := w.do(ctx, did, "submodule", "update", "--init", "--recursive"); err != nil {
		return fmt.Errorf("Failed to update submodules: %s", said(err))
	}
	return nil
}

// checkRefs refuses a name that git would take for an option.
func checkRefs(names ...string) error {
	for _, name := range names {
		if strings.HasPrefix(name, "-") {
			return fmt.Errorf("'%s' is not a valid name for a revision, a branch or a remote", name)
		}
	}
	return nil
}

func checkoutArgs(force bool, args ...string) []string {
	if force {
		args = append([]string{"--force"}, args...)
	}
	return append(append([]string{"checkout"}, args...), "--")
}

// Cloned is the state git.cloned: it clones once, and keeps a branch checked out.
func (r Repo) Cloned(ctx context.Context, location, branch string, test bool) state.Result {
	w := &work{Repo: r, url: location, remote: "origin", test: test}
	return w.perform(func() (state.Result, error) {
		if err := checkRefs(branch); err != nil {
			return state.Result{}, err
		}
		var options []string
		var with, on string
		if branch != "" {
			options, with, on = []string{"--branch=" + branch}, " with branch '"+branch+"'", " and is checked out to branch '"+branch+"'"
		}
		if !r.IsCheckout() {
			if err := w.announcedClone(ctx, false, options...); !w.changes.Has("new") {
				return state.Result{}, err
			} else if test {
				return state.Would("%s would be cloned to %s%s", Redact(location), r.Dir, with), nil
			}
			return state.OK("%s%s", sentences(w.done), with), nil
		}
		current := r.Branch(ctx)
		if branch == "" || branch == current {
			return state.OK("Repository already exists at %s%s", r.Dir, on), nil
		}
		result := state.Would("Branch would be changed to '%s'", branch)
		if !test {
			args := checkoutArgs(false, branch)
			if r.Commit(ctx, branch) == "" {
				args = checkoutArgs(false, "-b", branch, "origin/"+branch)
			}
			if err := w.do(ctx, "", args...); err != nil {
				return result, fmt.Errorf("Failed to change branch to '%s': %s", branch, said(err))
			}
			result = state.OK("Branch changed to '%s'", branch)
		}
		w.changes.Set("branch", oldAndNew(current, branch))
		return result, nil
	})
}

// Detached is the state git.detached.
type Detached struct {
	Rev           string `arg:"rev,required" doc:"Commit, tag or branch to check out."`
	Remote        string `arg:"remote" default:"origin" doc:"Name of the remote."`
	ForceClone    bool   `arg:"force_clone" doc:"Empty a target that is no repository."`
	ForceCheckout bool   `arg:"force_checkout" doc:"Discard local changes that are in the way."`
	FetchRemote   bool   `arg:"fetch_remote" default:"true" doc:"Fetch before looking for the revision."`
	HardReset     bool   `arg:"hard_reset" doc:"Discard local changes first."`
	Submodules    bool   `arg:"submodules" doc:"Update submodules too."`
}

// Apply checks out the revision with a detached HEAD.
func (d Detached) Apply(ctx context.Context, r Repo, location string, test bool) state.Result {
	w := &work{Repo: r, url: location, remote: d.Remote, test: test}
	return w.perform(func() (result state.Result, err error) {
		if err = checkRefs(d.Rev, d.Remote); err != nil {
			return result, err
		}
		old, wanted, err := d.obtain(ctx, w)
		if err != nil {
			return result, err
		}
		if d.HardReset && test {
			return state.Would("Hard reset to HEAD would be performed on %s", r.Dir), nil
		} else if d.HardReset {
			err = w.do(ctx, "Repository was reset to HEAD before checking out revision", "reset", "--hard", "HEAD")
		}
		if old != wanted && err == nil {
			if test {
				w.changes.Set("HEAD", oldAndNew(old, wanted))
				return state.Would("Commit ID %s would be checked out at %s", wanted, r.Dir), nil
			}
			if err = w.do(ctx, "Commit ID "+wanted+" was checked out at "+r.Dir, checkoutArgs(d.ForceCheckout, wanted)...); err == nil {
				w.changes.Set("HEAD", oldAndNew(old, wanted))
			}
		}
		if err == nil {
			err = w.updateSubmodules(ctx, d.Submodules && !test, "Submodules were updated")
		}
		if old == wanted {
			w.note("Already checked out at correct revision")
		}
		return state.OK("%s", sentences(w.done)), err
	})
}

// obtain clones or fetches, and returns the commit that is checked out and the one that should be.
func (d Detached) obtain(ctx context.Context, w *work) (old, wanted string, err error) {
	if !w.IsCheckout() {
		err = w.clone(ctx, d.ForceClone, "--no-checkout")
	} else if old = w.Commit(ctx, "HEAD"); isHash(d.Rev) && w.Commit(ctx, d.Rev) != "" {
		return old, w.Commit(ctx, d.Rev), nil
	} else if have, right := w.remoteURL(ctx); !right && w.test {
		err = stop{state.Would("Remote %s would be set to %s", d.Remote, Redact(w.url))}
	} else if !right {
		err = w.setRemote(ctx, have != "", fmt.Sprintf("Remote %s updated from '%s' to '%s'", d.Remote, Redact(have), Redact(w.url)))
	}
	if err == nil && d.FetchRemote {
		if w.test {
			return "", "", stop{state.Would("Repository remote %s would be fetched", d.Remote)}
		}
		var changed bool
		if changed, err = w.fetch(ctx, true, "refs/heads/*:refs/remotes/"+d.Remote+"/*", "+refs/tags/*:refs/tags/*"); changed {
			w.note("Remote %s was fetched, resulting in updated refs", d.Remote)
		}
	}
	for _, name := range []string{"refs/remotes/" + d.Remote + "/" + d.Rev, "refs/tags/" + d.Rev, d.Rev} {
		if wanted == "" && err == nil && (name != d.Rev || isHash(name)) {
			wanted = w.Commit(ctx, name)
		}
	}
	if wanted == "" && err == nil {
		err = fmt.Errorf("Revision '%s' does not exist", d.Rev)
	}
	return old, wanted, err
}
