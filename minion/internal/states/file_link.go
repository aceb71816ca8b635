package states

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/natron-salt/natron/internal/lang/state"
	"github.com/natron-salt/natron/minion/internal/fsedit"
)

type linkArgs struct {
	pathArg
	Target   string `arg:"target,required" doc:"What the link leads to."`
	Force    bool   `arg:"force" doc:"Replace what is in the way."`
	MakeDirs bool   `arg:"makedirs" doc:"Make missing parent folders."`
	ownerArgs
}

// settle fills in the owner, which is the minion's user by default, and checks it.
func (a *linkArgs) settle(e *Env) (path string, err error) {
	if !a.User.Set() {
		a.User = fsedit.User(os.Geteuid())
	}
	if !a.Group.Set() {
		a.Group = fsedit.PrimaryGroup(a.User)
	}
	var problems []string
	if _, known := a.User.UID(); !known && !e.Test {
		problems = append(problems, fmt.Sprintf("User %s does not exist", a.User))
	}
	if _, known := a.Group.GID(); !known && !e.Test {
		problems = append(problems, fmt.Sprintf("Group %s does not exist", a.Group))
	}
	if path, err = a.absolute(); err != nil {
		problems = append(problems, err.Error())
	}
	if len(problems) > 1 {
		return "", errors.New(strings.Join(problems, ". ") + ".")
	} else if problems != nil {
		return "", errors.New(problems[0])
	}
	return filepath.Clean(path), nil
}

type symlinkArgs struct {
	linkArgs
	BackupName string      `arg:"backupname" doc:"Move a file or folder that is in the way to this name."`
	Mode       fsedit.Mode `arg:"mode" doc:"Mode of the folders that makedirs makes."`
	Atomic     bool        `arg:"atomic" doc:"Replace a file that is in the way. A link is always replaced in one step."`
	Inherit    bool        `arg:"inherit_user_and_group" doc:"Keep the owner of an existing link."`
	NoCopy     bool        `arg:"disallow_copy_and_unlink" doc:"Do not move the backup across file systems."`
	Follow     bool        `arg:"follow_symlinks" doc:"Has no effect."`
}

func fileSymlink(_ context.Context, e *Env, a symlinkArgs) (state.Result, error) {
	have, _ := fsedit.Stat(filepath.Clean(a.path()), false)
	if a.Inherit && have.Link && !a.User.Set() {
		a.User = fsedit.User(have.UID)
	}
	if a.Inherit && have.Link && !a.Group.Set() {
		a.Group = fsedit.Group(have.GID)
	}
	path, err := a.settle(e)
	if err != nil {
		return state.Result{}, err
	}
	perms, parent := a.with(fsedit.Mode{}), filepath.Dir(path)
	if target, _ := os.Readlink(path); have.Link && filepath.Clean(target) == filepath.Clean(a.Target) {
		return linkOwner(e, path, have, perms)
	}
	if e.Test {
		result := a.predict(path, have)
		if !fsedit.IsDir(parent) && a.MakeDirs {
			result.Comment += "\n" + parent + " will be created"
		} else if !fsedit.IsDir(parent) {
			result.Comment += "\nDirectory " + parent + " for symlink is not present"
		}
		return result, nil
	}
	switch {
	case a.MakeDirs && !fsedit.IsDir(parent):
		err = fsedit.MakeFolder(parent, a.with(a.Mode))
	case !fsedit.IsDir(parent):
		err = fmt.Errorf("Directory %s for symlink is not present", parent)
	case fsedit.Present(path) && !have.Link:
		err = a.clear(path)
	}
	if err != nil {
		return state.Result{}, err
	}
	if err := fsedit.Symlink(a.Target, path, perms); err != nil {
		return state.Fail("Unable to create new symlink %s -> %s: %v", path, a.Target, err), nil
	}
	return state.OK("Created new symlink %s -> %s", path, a.Target).With("new", path), nil
}

func linkOwner(e *Env, path string, have fsedit.Info, perms fsedit.Perms) (state.Result, error) {
	wanted := perms.User.String() + ":" + perms.Group.String()
	switch right := perms.Changes(have).Len() == 0; {
	case right && e.Test:
		return state.OK("The symlink %s is present", path), nil
	case right:
		return state.OK("Symlink %s is present and owned by %s", path, wanted), nil
	case e.Test:
		current := fsedit.User(have.UID).String() + ":" + fsedit.Group(have.GID).String()
		return state.Would("The symlink %s is present, but the ownership of the symlink would be changed from %s to %s",
			path, current, wanted).With("ownership", current), nil
	}
	_, err := perms.Apply(path, false, false)
	return state.OK("Set ownership of symlink %s to %s", path, wanted).With("ownership", wanted), err
}

func (a symlinkArgs) predict(path string, have fsedit.Info) state.Result {
	switch {
	case have.Link:
		return state.Would("Link %s target is set to be changed to %s", path, a.Target).With("change", path)
	case !fsedit.Present(path):
		return state.Would("Symlink %s to %s is set for creation", path, a.Target).With("new", path)
	case a.Force || a.Atomic || a.BackupName != "":
		return state.Would("The file or directory %s is set for removal to make way for a new symlink targeting %s", path, a.Target)
	}
	return state.Fail("File or directory exists where the symlink %s should be. Did you mean to use force?", path)
}

// clear deals with the file or folder in the place of the link.
func (a symlinkArgs) clear(path string) error {
	backup := a.BackupName
	if backup != "" && backup == filepath.Base(backup) {
		backup = filepath.Join(filepath.Dir(path), backup)
	}
	switch {
	case backup == "" && fsedit.IsDir(path) && a.Force:
		return os.RemoveAll(path)
	case backup == "" && fsedit.IsDir(path):
		return fmt.Errorf("Directory exists where the symlink %s should be", path)
	case backup == "" && !a.Force && !a.Atomic:
		return fmt.Errorf("File exists where the symlink %s should be", path)
	case backup == "":
		return nil
	case !filepath.IsAbs(backup):
		return fmt.Errorf("Backupname must be an absolute path or a file name: %s", backup)
	case fsedit.Present(backup) && !a.Force:
		return fmt.Errorf("Symlink & backup dest exists and Force not set. %s -> %s - backup: %s", path, a.Target, backup)
	}
	if err := os.RemoveAll(backup); err != nil {
		return err
	} else if a.NoCopy {
		return os.Rename(path, backup)
	}
	return fsedit.Move(path, backup)
}

func fileHardlink(_ context.Context, e *Env, a struct {
	linkArgs
	DirMode fsedit.Mode `arg:"dir_mode" doc:"Mode of the folders that makedirs makes."`
}) (state.Result, error) {
	path, err := a.settle(e)
	if err != nil {
		return state.Result{}, err
	}
	target, targetErr := os.Stat(a.Target)
	have, haveErr := os.Lstat(path)
	linked, parent := haveErr == nil && fsedit.LinkCount(have) > 1, filepath.Dir(path)
	result := state.OK("Created new hard link %s -> %s", path, a.Target)
	switch {
	case !filepath.IsAbs(a.Target):
		return state.Fail("Specified target %s is not an absolute path", a.Target), nil
	case !fsedit.Exists(a.Target):
		return state.Fail("Target %s for hard link does not exist", a.Target), nil
	case fsedit.IsDir(a.Target):
		return state.Fail("Unable to hard link from directory %s", a.Target), nil
	case fsedit.IsDir(path):
		return state.Fail("Unable to hard link to directory %s", path), nil
	case linked && targetErr == nil && os.SameFile(have, target):
		if e.Test {
			return state.OK("The hard link %s is presently targetting %s", path, a.Target), nil //nolint:misspell // Salt's spelling
		}
		return state.OK("Target of hard link %s is already pointing to %s", path, a.Target), nil
	case haveErr == nil && !linked && !a.Force:
		return state.Fail("File exists where the hard link %s should be", path), nil
	case e.Test && haveErr == nil:
		return state.Would("Link %s target is set to be changed to %s", path, a.Target).With("change", path), nil
	case e.Test:
		return state.Would("Hard link %s to %s is set for creation", path, a.Target).With("new", path), nil
	case !fsedit.IsDir(parent) && !a.MakeDirs:
		return state.Fail("Directory %s for hard link is not present", parent), nil
	case linked:
		result.Comment = fmt.Sprintf("Set target of hard link %s -> %s", path, a.Target)
	case haveErr == nil:
		result = result.With("forced", "File for hard link was forcibly replaced")
	}
	if err := errors.Join(fsedit.MakeFolder(parent, a.with(a.DirMode)), os.RemoveAll(path)); err != nil {
		return state.Result{}, err
	}
	return result.With("new", path), os.Link(a.Target, path)
}
