package gitrepo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/lang/state"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/fsedit"
)

// Reset is the argument force_reset.
type Reset int

// When local work is discarded.
const (
	Never           Reset = iota
	Always                // True
	OnRemoteChanges       // remote-changes
)

// UnmarshalValue implements function.Unmarshaler.
func (r *Reset) UnmarshalValue(v any) error {
	i := slices.IndexFunc([]any{false, true, "remote-changes"}, func(known any) bool { return value.Equal(known, v) })
	if i < 0 {
		return errors.New("must be one of True, False, or 'remote-changes'")
	}
	*r = Reset(i)
	return nil
}

// Latest is the state git.latest.
type Latest struct {
	Rev           string `arg:"rev" default:"HEAD" doc:"Remote branch, tag or commit."`
	Branch        string `arg:"branch" doc:"Local branch to keep at that revision; the current one by default."`
	UpdateHead    bool   `arg:"update_head" default:"true" doc:"False only fetches."`
	ForceCheckout bool   `arg:"force_checkout" doc:"Discard local changes to switch branches."`
	ForceClone    bool   `arg:"force_clone" doc:"Empty a target that is no repository."`
	ForceFetch    bool   `arg:"force_fetch" doc:"Accept rewritten remote branches."`
	ForceReset    Reset  `arg:"force_reset" doc:"Discard local commits and changes: True, or remote-changes for only when there is an update."`
	Submodules    bool   `arg:"submodules" doc:"Update submodules too."`
	Bare          bool   `arg:"bare" doc:"Keep a bare repository."`
	Mirror        bool   `arg:"mirror" doc:"Keep a bare mirror."`
	Remote        string `arg:"remote" default:"origin" doc:"Name of the remote."`
	FetchTags     bool   `arg:"fetch_tags" default:"true" doc:"Fetch all tags."`
	SyncTags      bool   `arg:"sync_tags" default:"true" doc:"Delete local tags that the remote lacks."`
	Depth         int    `arg:"depth" doc:"Clone only this many commits."`
	RefspecBranch string `arg:"refspec_branch" default:"*" doc:"Glob of the branches to fetch."`
	RefspecTag    string `arg:"refspec_tag" default:"*" doc:"Glob of the tags to fetch."`
}

// update is a Latest at work.
type update struct {
	Latest
	*work
	remoteTags []string
	commit     string // that Rev names; a prefix if Rev is a hash, and empty for a bare or an empty repository
	place      string // Rev, for comments
	upstream   string // the branch to track, if Rev is one
	isTag      bool
}

// Apply brings the repository to the revision.
func (l Latest) Apply(ctx context.Context, r Repo, location string, test bool) state.Result {
	l.Bare = l.Bare || l.Mirror
	u := update{Latest: l, work: &work{Repo: r, url: location, remote: l.Remote, test: test}}
	return u.perform(func() (state.Result, error) {
		if err := u.resolve(ctx); err != nil {
			return state.Result{}, err
		}
		if r.IsCheckout() || l.Bare && fsedit.IsDir(filepath.Join(r.Dir, "refs")) {
			return u.existing(ctx)
		}
		return u.fresh(ctx)
	})
}

func (u *update) resolve(ctx context.Context) error {
	if err := checkRefs(u.Rev, u.Branch, u.Remote); err != nil {
		return err
	}
	if u.Bare && u.Rev != "HEAD" {
		return errors.New("'rev' is not compatible with the 'mirror' and 'bare' arguments")
	}
	refs, err := u.RemoteRefs(ctx, u.url)
	if err != nil {
		return fmt.Errorf("Failed to check remote refs: %s", said(err))
	}
	commits := map[string]string{}
	for _, ref := range refs {
		commits[ref.Name] = ref.Commit
		if tag, ok := strings.CutPrefix(ref.Name, "refs/tags/"); ok && !strings.HasSuffix(tag, "^{}") {
			u.remoteTags = append(u.remoteTags, tag)
		}
	}
	branch, tag := commits["refs/heads/"+u.Rev], cmp.Or(commits["refs/tags/"+u.Rev+"^{}"], commits["refs/tags/"+u.Rev])
	switch {
	case u.Bare:
	case u.Rev == "HEAD":
		u.commit, u.place = commits["HEAD"], "remote HEAD ("+short(commits["HEAD"])+")"
	case branch != "":
		u.commit, u.upstream = branch, u.Remote+"/"+u.Rev
		u.place = u.upstream + " (" + short(branch) + ")"
	case tag != "":
		u.commit, u.isTag, u.place = tag, true, u.Rev+" ("+short(tag)+")"
	case u.Rev != "" && isHash(u.Rev):
		u.commit, u.place = strings.ToLower(u.Rev), short(strings.ToLower(u.Rev))
	default:
		return fmt.Errorf("No revision matching '%s' exists in the remote repository", u.Rev)
	}
	if u.Depth > 0 && u.upstream == "" && !u.isTag {
		return errors.New("When 'depth' is used, 'rev' must be set to the name of a branch or tag on the remote repository")
	}
	return nil
}

func (u *update) isWanted(commit string) bool {
	return u.commit != "" && strings.HasPrefix(commit, u.commit)
}

// tracking returns what must be done about the upstream of a branch, as in "set to origin/main"; "" for nothing.
func (u *update) tracking(ctx context.Context, branch string) string {
	switch have := u.Ask(ctx, "rev-parse", "--abbrev-ref", branch+"@{upstream}"); {
	case u.Rev == "HEAD", have == u.upstream, branch == "HEAD":
		return ""
	case have == "":
		return "set to " + u.upstream
	case u.upstream == "":
		return "unset"
	}
	return "updated to " + u.upstream
}

func (u *update) track(ctx context.Context) error {
	switch change := u.tracking(ctx, u.Repo.Branch(ctx)); change {
	case "":
		return nil
	case "unset":
		return u.do(ctx, "Tracking branch was unset", "branch", "--unset-upstream")
	default:
		return u.do(ctx, "Tracking branch was "+change, "branch", "--set-upstream-to="+u.upstream)
	}
}

func (u *update) fresh(ctx context.Context) (result state.Result, err error) {
	var options []string
	var as string
	if u.Mirror {
		options, as = []string{"--mirror"}, " as mirror"
	} else if u.Bare {
		options, as = []string{"--bare"}, " as bare repository"
	}
	if u.Depth > 0 {
		options = append(options, fmt.Sprint("--depth=", u.Depth), "--branch="+u.Rev)
	}
	if err := u.announcedClone(ctx, u.ForceClone, options...); err != nil {
		return result, err
	}
	u.done[0] += as
	if u.commit != "" {
		if branch := u.Branch; branch != "" && u.Commit(ctx, "refs/heads/"+branch) == "" {
			err = u.do(ctx, fmt.Sprintf("Branch '%s' checked out, with %s as a starting point", branch, u.place),
				checkoutArgs(false, "-b", branch, cmp.Or(u.upstream, u.commit))...)
		}
		if err == nil && !u.isWanted(u.Commit(ctx, "HEAD")) {
			err = u.do(ctx, "Repository was reset to "+u.place, "reset", "--hard", u.commit, "--")
		}
		if err == nil {
			err = u.track(ctx)
		}
		if err == nil {
			err = u.updateSubmodules(ctx, u.Submodules, "")
		}
	}
	if now := u.Commit(ctx, "HEAD"); now != "" && err == nil {
		u.changes.Set("revision", oldAndNew("", now))
	}
	return state.OK("%s", sentences(u.done)), err
}

// checkout is what a repository looks like before the update.
type checkout struct {
	commit, branch string
	base           string // the commit from which the branch to update starts
	switching      bool
	newBranch      bool
	dirty          bool
}

func (u *update) inspect(ctx context.Context) checkout {
	c := checkout{commit: u.Commit(ctx, "HEAD"), branch: u.Repo.Branch(ctx)}
	c.base, c.switching = c.commit, u.Branch != "" && u.Branch != c.branch
	if c.switching {
		c.base = u.Commit(ctx, "refs/heads/"+u.Branch)
		c.newBranch = c.base == ""
	}
	c.dirty = !u.Bare && u.Ask(ctx, "diff", "--name-only", "HEAD", "--") != ""
	return c
}

func (u *update) upToDate(more string) state.Result {
	result := state.OK("Repository %s is up-to-date%s", u.Dir, more)
	if u.done != nil && u.test {
		result.Comment += "\n\nChanges that would be made: " + sentences(u.done)
	} else if u.done != nil {
		result.Comment += "\n\nChanges made: " + sentences(u.done)
	}
	return result
}

func (u *update) existing(ctx context.Context) (result state.Result, err error) {
	c := u.inspect(ctx)
	switch current := u.isWanted(c.commit); {
	case !u.Bare && u.commit == "" && c.commit != "":
		return result, errors.New("Remote repository is empty, cannot update from a non-empty to an empty repository")
	case c.dirty && current && u.ForceReset != Always:
		return u.upToDate(", but with uncommitted changes. Set 'force_reset' to True to purge uncommitted changes."), nil
	case c.dirty && current && u.test:
		u.changes.Set("forced update", true)
		return state.Would("%s is up-to-date, but with uncommitted changes. Since 'force_reset' is set to True, these local changes would be "+
			"reset. To only reset when there are changes in the remote repository, set 'force_reset' to 'remote-changes'.", u.Dir), nil
	case c.dirty && u.ForceReset == Never && u.UpdateHead:
		return result, u.refusal(c)
	}
	if err := u.pointRemote(ctx); err != nil {
		return result, err
	}
	if u.test {
		return u.predict(ctx, c)
	}
	if err := u.obtain(ctx); err != nil {
		return result, err
	}
	if u.commit != "" && !u.isWanted(c.commit) && !u.UpdateHead && !c.switching {
		return state.OK("%s is already present and local HEAD (%s) does not match, but update_head=False. HEAD has not been updated locally.",
			u.place, short(c.commit)), nil
	}
	if u.commit != "" {
		if err := u.move(ctx, c); err != nil {
			return result, err
		}
	}
	if now := u.Commit(ctx, "HEAD"); now != c.commit {
		u.changes.Set("revision", oldAndNew(c.commit, now))
		return state.OK("%s", sentences(u.done)), nil
	}
	return u.upToDate(""), nil
}

func (u *update) pointRemote(ctx context.Context) error {
	have, right := u.remoteURL(ctx)
	switch shown := Redact(u.url); {
	case right:
	case u.test:
		u.note("Remote '%s' would be changed from %s to %s", u.Remote, cmp.Or(Redact(have), "None"), shown)
	case have == "":
		u.changes.Set("new", shown+" => "+u.Remote)
		return u.setRemote(ctx, false, fmt.Sprintf("Remote '%s' set to %s", u.Remote, shown))
	default:
		return u.setRemote(ctx, true, fmt.Sprintf("Remote '%s' changed from %s to %s", u.Remote, Redact(have), shown))
	}
	return nil
}

// fetched reports whether the wanted commit is here, under the name that the remote gives it.
func (u *update) fetched(ctx context.Context) bool {
	name := cmp.Or(u.upstream, u.commit)
	if u.isTag {
		name = "refs/tags/" + u.Rev
	}
	return u.isWanted(u.Commit(ctx, name))
}

func (u *update) fastForwards(ctx context.Context, c checkout) bool {
	_, err := u.Git(ctx, "merge-base", "--is-ancestor", c.base, u.commit)
	return c.base == "" || err == nil
}

func (u *update) refusal(c checkout) error {
	span, after, hint := "to "+short(u.commit), "", ""
	if c.switching {
		after = fmt.Sprintf(" (after checking out local branch '%s')", u.Branch)
	}
	if u.Branch == "" && u.Rev != "HEAD" && c.branch != u.Rev {
		hint = fmt.Sprintf(" The desired rev (%s) differs from the name of the local branch (%s), if the desired rev is a branch name then a "+
			"forced update could possibly be avoided by setting the 'branch' argument to '%[1]s' instead.", u.Rev, c.branch)
	}
	if c.dirty {
		return fmt.Errorf("Repository would be updated from %s %s%s, but there are uncommitted changes. Set 'force_reset' to True "+
			"(or 'remote-changes') to force this update and discard these changes.%s", short(c.base), span, after, hint)
	}
	return fmt.Errorf("Repository would be updated %s%s, but this is not a fast-forward merge. Set 'force_reset' to True to force this update.%s",
		span, after, hint)
}

// predict is the dry run. It fetches nothing, so it may not know what kind of update is due.
func (u *update) predict(ctx context.Context, c checkout) (state.Result, error) {
	if u.commit == "" {
		u.note("Bare repository at %s would be fetched", u.Dir)
		return u.upToDate(""), nil
	}
	how, current := "updated", u.isWanted(c.commit)
	switch {
	case !u.fetched(ctx):
		u.note("Remote '%s' would be fetched", u.Remote)
	case !c.dirty && u.fastForwards(ctx, c):
		how = "fast-forwarded"
	case u.ForceReset == Never && u.UpdateHead:
		return state.Result{}, u.refusal(c)
	default:
		how = "hard-reset"
	}
	if !current && (u.UpdateHead || c.switching) {
		u.changes.Set("revision", oldAndNew(c.commit, u.commit))
	}
	switch {
	case c.newBranch:
		u.note("New branch '%s' would be checked out, with %s as a starting point", u.Branch, u.place)
	case c.switching:
		u.note("Branch '%s' would be checked out and %s to %s", u.Branch, how, short(u.commit))
	case !current && u.UpdateHead:
		u.note("Repository would be %s from %s to %s", how, short(c.commit), short(u.commit))
	case !current:
		u.note("Local HEAD (%s) does not match %s but update_head=False, HEAD would not be updated locally", short(c.commit), u.place)
		return state.OK("%s", sentences(u.done)), nil
	}
	if change := u.tracking(ctx, cmp.Or(u.Branch, c.branch)); change != "" {
		u.note("Tracking branch would be %s", change)
	}
	if u.changes.Len() > 0 {
		return state.Would("%s", sentences(u.done)), nil
	}
	return u.upToDate(""), nil
}

// obtain brings the tags in line, and fetches if anything is missing.
func (u *update) obtain(ctx context.Context) error {
	tags, err := u.Names(ctx, "refs/tags/")
	if err != nil {
		return err
	}
	without := func(all, others []string) []string {
		return slices.DeleteFunc(slices.Clone(all), func(tag string) bool { return slices.Contains(others, tag) })
	}
	if gone := without(tags, u.remoteTags); u.SyncTags && len(gone) > 0 {
		if err := u.do(ctx, "The following tags were removed from the local checkout: "+strings.Join(gone, ", "),
			append([]string{"tag", "-d", "--"}, gone...)...); err != nil {
			return err
		}
		u.changes.Set("deleted_tags", value.StringList(gone))
	}
	if have := u.Commit(ctx, "refs/tags/"+u.Rev); u.isTag && have != "" && have != u.commit && u.ForceReset == Never {
		return fmt.Errorf("'%s' is a tag, but the remote SHA1 for this tag (%s) doesn't match the local SHA1 (%s). "+
			"Set 'force_reset' to True to force this update.", u.Rev, short(u.commit), short(have))
	}
	if u.fetched(ctx) && (!u.FetchTags || len(without(u.remoteTags, tags)) == 0) {
		return nil
	}
	var refspecs []string
	if u.FetchTags && !u.Mirror {
		into := "refs/remotes/" + u.Remote + "/"
		if u.Bare {
			into = "refs/heads/"
		}
		refspecs = []string{"refs/heads/" + u.RefspecBranch + ":" + into + u.RefspecBranch, "+refs/tags/" + u.RefspecTag + ":refs/tags/" + u.RefspecTag}
	}
	changed, err := u.fetch(ctx, u.ForceFetch, refspecs...)
	if err != nil {
		return err
	}
	if changed {
		u.note("%s was fetched, resulting in updated refs", Redact(u.url))
	}
	now, err := u.Names(ctx, "refs/tags/")
	if added := without(now, tags); len(added) > 0 {
		u.changes.Set("new_tags", value.StringList(added))
	}
	if u.commit != "" && u.Commit(ctx, u.commit) == "" {
		return fmt.Errorf("Fetch did not successfully retrieve rev '%s' from %s", u.Rev, Redact(u.url))
	}
	return err
}

// move brings the branch and the working tree to the wanted commit.
func (u *update) move(ctx context.Context, c checkout) (err error) {
	forward := u.fastForwards(ctx, c)
	switch branch := u.Branch; {
	case !forward && u.ForceReset == Never:
		return u.refusal(c)
	case c.switching && c.dirty && !u.ForceCheckout:
		return fmt.Errorf("Local branch '%s' has uncommitted changes. Set 'force_checkout' to True to discard them and proceed.", c.branch)
	case c.newBranch:
		err = u.do(ctx, fmt.Sprintf("New branch '%s' was checked out, with %s as a starting point", branch, u.place),
			checkoutArgs(u.ForceCheckout, "-b", branch, cmp.Or(u.upstream, u.commit))...)
	case c.switching:
		err = u.do(ctx, "'"+branch+"' was checked out", checkoutArgs(u.ForceCheckout, branch)...)
	}
	if err == nil && c.dirty && u.ForceReset != Never {
		err = u.do(ctx, "Uncommitted changes were discarded", "reset", "--hard", "HEAD", "--")
	}
	if err == nil && (!forward || c.dirty && u.isWanted(c.commit)) {
		if err = u.do(ctx, "Repository was hard-reset to "+u.place, "reset", "--hard", u.commit, "--"); err == nil {
			u.changes.Set("forced update", true)
		}
	}
	if err == nil {
		err = u.track(ctx)
	}
	switch {
	case err != nil || u.isWanted(u.Commit(ctx, "HEAD")):
	case u.upstream != "" || u.Rev == "HEAD":
		err = u.do(ctx, "Repository was fast-forwarded to "+u.place, "merge", "--ff-only", u.commit)
	default:
		err = u.do(ctx, "Repository was reset to "+u.Rev+" (fast-forward)", "reset", "--hard", u.commit, "--")
	}
	if err != nil {
		return err
	}
	return u.updateSubmodules(ctx, u.Submodules, "")
}
