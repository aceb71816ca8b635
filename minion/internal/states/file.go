package states

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/state"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/fsedit"
)

func fileStates() []*Func {
	return []*Func{
		function.Define("file.managed", "Give a file its content, owner and mode.", fileManaged),
		function.Define("file.serialize", "Write data to a file as yaml, json or another format.", fileSerialize),
		function.Define("file.decode", "Write a file from base64.", fileDecode),
		function.Define("file.cached", "Keep a copy of a remote file in the minion's cache.", fileCached),
		function.Define("file.not_cached", "Remove a remote file from the minion's cache.", fileNotCached),
		function.Define("file.directory", "Make a folder, and give it and its content an owner and a mode.", fileDirectory),
		function.Define("file.recurse", "Copy a folder from the file server.", fileRecurse),
		function.Define("file.tidied", "Remove the old or large files below a folder.", fileTidied),
		function.Define("file.pruned", "Remove an empty folder.", filePruned),
		function.Define("file.symlink", "Make a symbolic link.", fileSymlink),
		function.Define("file.hardlink", "Make a hard link.", fileHardlink),
		function.Define("file.absent", "Remove a file, a link or a folder.", fileAbsent),
		function.Define("file.exists", "Fail unless a path exists.", func(_ context.Context, _ *Env, a pathArg) (state.Result, error) {
			if !fsedit.Exists(a.path()) {
				return state.Fail("Specified path %s does not exist", a.path()), nil
			}
			return state.OK("Path %s exists", a.path()), nil
		}),
		function.Define("file.missing", "Fail if a path exists.", func(_ context.Context, _ *Env, a pathArg) (state.Result, error) {
			if fsedit.Exists(a.path()) {
				return state.Fail("Specified path %s exists", a.path()), nil
			}
			return state.OK("Path %s is missing", a.path()), nil
		}),
		function.Define("file.touch", "Make a file, or set its times.", fileTouch),
		function.Define("file.copy", "Copy a file or folder of this host, unless the target exists.", fileCopy),
		function.Define("file.rename", "Move a file or folder, unless the target exists.", fileRename),
		function.Define("file.replace", "Replace the matches of a regular expression.", fileReplace),
		function.Define("file.blockreplace", "Manage the text between two markers.", fileBlockReplace),
		function.Define("file.accumulated", "Collect text for a later file.managed or file.blockreplace.", fileAccumulated),
		function.Define("file.patch", "Apply a patch to a file or folder, unless it is applied.", filePatch),
		function.Define("file.line", "Add, replace or delete one line.", fileLine),
		function.Define("file.keyvalue", "Set keys in a file of key and value lines.", fileKeyValue),
		function.Define("file.append", "Add text at the end, unless the file holds it.", fileAppend),
		function.Define("file.prepend", "Add text at the start, unless the file holds it.", filePrepend),
		function.Define("file.comment", "Comment out the lines that match.", fileComment),
		function.Define("file.uncomment", "Restore the commented lines that match.", fileUncomment),
	}
}

type pathArg struct {
	Name string `arg:"name,required" doc:"The absolute path."`
}

func (a pathArg) path() string { return fsedit.ExpandUser(a.Name) }

// absolute returns the path, or an error if it is relative.
func (a pathArg) absolute() (string, error) {
	if !filepath.IsAbs(a.path()) {
		return "", fmt.Errorf("Specified file %s is not an absolute path", a.Name)
	}
	return a.path(), nil
}

type ownerArgs struct {
	User  fsedit.Owner `arg:"user,alias=owner" doc:"Owner, by name or number."`
	Group fsedit.Owner `arg:"group" doc:"Group, by name or number."`
}

func (a ownerArgs) with(mode fsedit.Mode) fsedit.Perms {
	return fsedit.Perms{User: a.User, Group: a.Group, Mode: mode}
}

// check fails for an unknown owner, except in a dry run, where an earlier state may be about to add it.
func (a ownerArgs) check(e *Env) error {
	if e.Test {
		return nil
	}
	_, _, err := a.with(fsedit.Mode{}).IDs()
	return err
}

// modeFromUmask returns the mode that the state's umask leaves of full; none if the state has no umask.
func modeFromUmask(e *Env, full uint32) fsedit.Mode {
	mask, err := strconv.ParseUint(value.Str(e.Step.Low.Get("umask")), 8, 12)
	if err != nil {
		return fsedit.Mode{}
	}
	return fsedit.ModeOf(full &^ uint32(mask))
}

func fileAbsent(_ context.Context, e *Env, a pathArg) (state.Result, error) {
	path, err := a.absolute()
	kind, lower := "File", "file"
	if fsedit.IsDir(path) && !fsedit.IsLink(path) {
		kind, lower = "Directory", "directory"
	}
	switch {
	case err != nil:
		return state.Result{}, err
	case filepath.Clean(path) == "/":
		return state.Fail(`Refusing to make "/" absent`), nil
	case !fsedit.Present(path):
		return state.OK("File %s is not present", path), nil
	case e.Test:
		return state.Would("%s %s is set for removal", kind, path).With("removed", path), nil
	}
	return state.OK("Removed %s %s", lower, path).With("removed", path), os.RemoveAll(path)
}

type touchArgs struct {
	pathArg
	Atime    function.Opt[int] `arg:"atime" doc:"Access time in seconds since 1970; now by default."`
	Mtime    function.Opt[int] `arg:"mtime" doc:"Modification time in seconds since 1970; now by default."`
	MakeDirs bool              `arg:"makedirs" doc:"Make missing parent folders."`
}

func fileTouch(_ context.Context, e *Env, a touchArgs) (state.Result, error) {
	path, err := a.absolute()
	if err != nil {
		return state.Result{}, err
	}
	existed := fsedit.Exists(path)
	switch {
	case e.Test && !existed:
		return state.Would("File %s is set to be created", path).With("new", path), nil
	case e.Test && (a.Atime.Set || a.Mtime.Set):
		return state.Would("Times set to be updated on file %s", path).With("touched", path), nil
	case e.Test:
		return state.OK("File %s exists and has the correct times", path).With("new", path), nil
	case a.MakeDirs:
		err = fsedit.MakeFolder(filepath.Dir(path), fsedit.Perms{})
	case !fsedit.IsDir(filepath.Dir(path)):
		return state.Fail("Directory not present to touch file %s", path), nil
	}
	if err == nil {
		err = fsedit.Touch(path, a.Atime, a.Mtime, modeFromUmask(e, 0o666))
	}
	if !existed {
		return state.OK("Created empty file %s", path).With("new", path), err
	} else if fsedit.IsDir(path) {
		return state.OK("Updated times on directory %s", path).With("touched", path), err
	}
	return state.OK("Updated times on file %s", path).With("touched", path), err
}

type moveArgs struct {
	pathArg
	Source   string `arg:"source,required" doc:"A path on this host."`
	Force    bool   `arg:"force" doc:"Replace the target if it exists."`
	MakeDirs bool   `arg:"makedirs" doc:"Make missing parent folders."`
}

// makeRoom prepares the place of a copy or a move.
func (a moveArgs) makeRoom(from, to string, folders fsedit.Perms) error {
	parent := filepath.Dir(filepath.Clean(to))
	switch {
	case fsedit.Within(to, from):
		return fmt.Errorf("The source %q is the target %q or lies within it", from, to)
	case !fsedit.IsDir(parent) && !a.MakeDirs:
		return fmt.Errorf("The target directory %s is not present", parent)
	case fsedit.IsDir(from) || fsedit.IsDir(to): // a file takes the place of another in one step
		if err := os.RemoveAll(to); err != nil {
			return err
		}
	}
	return fsedit.MakeFolder(parent, folders)
}

func fileCopy(_ context.Context, e *Env, a struct {
	moveArgs
	ownerArgs
	Preserve bool        `arg:"preserve" doc:"Keep the owner and the mode of the source."`
	Mode     fsedit.Mode `arg:"mode" doc:"Mode of the copy; that of the source by default."`
	DirMode  fsedit.Mode `arg:"dir_mode" doc:"Mode of the folders that makedirs makes."`
	Subdir   bool        `arg:"subdir" doc:"If the name is a folder, copy into it."`
}) (state.Result, error) {
	to, err := a.absolute()
	from := fsedit.ExpandUser(a.Source)
	if err != nil {
		return state.Result{}, err
	}
	have, err := fsedit.Stat(from, true)
	if !fsedit.Exists(from) {
		return state.Fail(`Source file "%s" is not present`, from), nil
	}
	perms := a.with(a.Mode.Or(have.Mode))
	if a.Preserve {
		perms = have.Perms()
	} else if err = a.check(e); a.User.Set() && !a.Group.Set() {
		perms.Group = fsedit.PrimaryGroup(a.User)
	}
	result := state.OK(`Copied "%s" to "%s"`, from, to)
	if a.Subdir && fsedit.IsDir(to) {
		to = filepath.Join(to, filepath.Base(from))
	}
	switch {
	case err != nil:
		return state.Result{}, err
	case fsedit.Present(to) && !a.Force:
		return state.OK(`The target file "%s" exists and will not be overwritten`, to), nil
	case e.Test:
		return state.Would(`File "%s" is set to be copied to "%s"`, from, to), nil
	case fsedit.SameContent(from, to):
		result.Comment += " - files are identical but force flag is set"
	}
	if err := a.makeRoom(from, to, fsedit.Perms{User: perms.User, Group: perms.Group, Mode: a.DirMode.Or(perms.Mode.ForFolders())}); err != nil {
		return state.Result{}, err
	}
	result = result.With(to, from)
	if !a.Preserve {
		result.Changes.Update(perms.Changes(fsedit.Info{UID: os.Geteuid(), GID: os.Getegid(), Mode: have.Mode}))
	}
	if !fsedit.IsDir(from) {
		return result, fsedit.CopyFile(from, to, perms)
	}
	if err := fsedit.CopyTree(fsedit.Resolve(from), to, a.Preserve); err != nil || a.Preserve {
		return result, err
	}
	err = walk(to, function.Opt[int]{}, func(path string, _ bool) error {
		_, err := fsedit.Perms{User: perms.User, Group: perms.Group}.Apply(path, false, false)
		return err
	})
	if err == nil {
		_, err = perms.Apply(to, true, false)
	}
	return result, err
}

func fileRename(_ context.Context, e *Env, a moveArgs) (state.Result, error) {
	a.Name = expandVariables(a.Name)
	to, err := a.absolute()
	from := fsedit.ExpandUser(expandVariables(a.Source))
	switch {
	case err != nil:
		return state.Result{}, err
	case !fsedit.Present(from):
		return state.OK(`Source file "%s" has already been moved out of place`, from), nil
	case fsedit.Present(to) && !a.Force:
		return state.OK(`The target file "%s" exists and will not be overwritten`, to), nil
	case e.Test:
		return state.Would(`File "%s" is set to be moved to "%s"`, from, to), nil
	}
	if err := a.makeRoom(from, to, fsedit.Perms{}); err != nil {
		return state.Result{}, err
	}
	if err := fsedit.Move(from, to); err != nil {
		return state.Fail(`Failed to move "%s" to "%s": %v`, from, to, err), nil
	}
	return state.OK(`Moved "%s" to "%s"`, from, to).With(to, from), nil
}

// expandVariables fills in the environment variables of a path, unless one of them is not set.
func expandVariables(path string) string {
	complete := true
	expanded := os.Expand(path, func(name string) string {
		text, ok := os.LookupEnv(name)
		complete = complete && ok
		return text
	})
	if !complete {
		return path
	}
	return expanded
}

// daysSince returns the number of midnights between t and now.
func daysSince(t time.Time) int {
	day := func(t time.Time) int {
		year, month, date := t.Date()
		return int(time.Date(year, month, date, 0, 0, 0, 0, time.UTC).Unix() / 86400)
	}
	return max(day(time.Now())-day(t), day(t)-day(time.Now()))
}
