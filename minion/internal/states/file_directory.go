package states

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/state"
	"github.com/natron-salt/natron/internal/python/fnmatch"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/fsedit"
	"github.com/natron-salt/natron/minion/internal/textedit"
)

// walk visits what lies below a folder, at most depth levels down, as Python's os.walk does:
// a folder's files, then its folders, then their content. It follows no link, and visit may remove what it gets.
func walk(folder string, depth function.Opt[int], visit func(path string, isFolder bool) error) error {
	if depth.Set && depth.Value <= 0 || !fsedit.IsDir(folder) {
		return nil
	}
	entries, err := os.ReadDir(folder)
	if err != nil {
		return err
	}
	var folders []string
	for _, entry := range entries {
		if path := filepath.Join(folder, entry.Name()); entry.IsDir() || entry.Type() == fs.ModeSymlink && fsedit.IsDir(path) {
			folders = append(folders, path)
		} else if err := visit(path, false); err != nil {
			return err
		}
	}
	for _, path := range folders {
		if err := visit(path, true); err != nil {
			return err
		}
	}
	depth.Value--
	for _, path := range slices.DeleteFunc(folders, fsedit.IsLink) {
		if err := walk(path, depth, visit); err != nil {
			return err
		}
	}
	return nil
}

// patterns are globs, or regular expressions behind E@.
type patterns []string

func (p patterns) match(path string) (bool, error) {
	for _, pattern := range p {
		if regex, ok := strings.CutPrefix(pattern, "E@"); ok {
			if found, err := textedit.Search(regex, 0, path); found || err != nil {
				return found, err
			}
		} else if fnmatch.Match(pattern, path) {
			return true, nil
		}
	}
	return false, nil
}

// keepers is the paths that clean leaves alone, with the folders above them.
type keepers map[string]bool

func (k keepers) add(path string) {
	for path = filepath.Clean(path); !k[path]; path = filepath.Dir(path) {
		k[path] = true
	}
}

// addRequired adds what the file states manage that this state requires.
func (k keepers) addRequired(ctx context.Context, e *Env, root string) error {
	for _, c := range e.Step.Required() {
		path := filepath.Clean(fsedit.ExpandUser(c.Name))
		if c.Module != "file" || !fsedit.Within(root, path) || c.Function == "absent" {
			continue
		}
		k.add(path)
		if c.Function == "recurse" {
			var selection treeSelection
			keywords := value.NewDict()
			for _, key := range []string{"source", "include_pat", "exclude_pat", "maxdepth", "include_empty", "keep_symlinks", "merge"} {
				keywords.Set(key, c.Low.Get(key))
			}
			if err := function.Bind(c.FullName(), function.Args{Keywords: keywords}, &selection); err != nil {
				return err
			}
			tree, err := selection.list(ctx, e, c.Low.Text("__env__"), path)
			if err != nil {
				return err
			}
			tree.keep(k)
		} else if err := walk(path, function.Opt[int]{}, func(below string, _ bool) error { k[below] = true; return nil }); err != nil {
			return err
		}
	}
	return nil
}

// clean removes all else below root, or under dry only lists it.
func (k keepers) clean(root string, spared patterns, dry bool) (removed []string, err error) {
	err = walk(root, function.Opt[int]{}, func(path string, _ bool) error {
		relative, _ := filepath.Rel(root, path)
		if excluded, err := spared.match(relative); k[path] || excluded || err != nil {
			return err
		}
		if removed = append(removed, path); dry {
			return nil
		}
		return os.RemoveAll(path)
	})
	return removed, err
}

type directoryArgs struct {
	pathArg
	ownerArgs
	Recurse      []string          `arg:"recurse" doc:"What to enforce below the folder: user, group, mode; and ignore_files, ignore_dirs or silent."`
	MaxDepth     function.Opt[int] `arg:"max_depth" doc:"Levels that recurse goes down."`
	DirMode      fsedit.Mode       `arg:"dir_mode" doc:"Mode of folders."`
	Mode         fsedit.Mode       `arg:"mode" doc:"The same, if dir_mode is not given."`
	FileMode     fsedit.Mode       `arg:"file_mode" doc:"Mode of files, for recurse; dir_mode by default."`
	MakeDirs     bool              `arg:"makedirs" doc:"Make missing parent folders, with the same owner and mode."`
	Clean        bool              `arg:"clean" doc:"Remove all that no required file state manages."`
	Exclude      patterns          `arg:"exclude_pat" doc:"Globs, or E@ and a regular expression, of what clean spares."`
	Follow       bool              `arg:"follow_symlinks" doc:"Change what links lead to, not the links."`
	Force        bool              `arg:"force" doc:"Replace a file or link that is in the way."`
	BackupName   string            `arg:"backupname" doc:"Move a file or link that is in the way to this path."`
	AllowSymlink bool              `arg:"allow_symlink" default:"true" doc:"Accept a link to a folder."`
	ChildrenOnly bool              `arg:"children_only" doc:"Leave the owner and mode of the folder itself alone."`
}

func (a directoryArgs) recurses(what string) bool { return slices.Contains(a.Recurse, what) }

func (a directoryArgs) check(e *Env) error {
	switch {
	case a.Clean && a.MaxDepth.Set:
		return errors.New("Cannot specify both max_depth and clean")
	case len(without(a.Recurse, []string{"user", "group", "mode", "ignore_files", "ignore_dirs", "silent"})) > 0:
		return errors.New(`Types for "recurse" limited to "user", "group", "mode", "ignore_files", "ignore_dirs", "silent".`)
	case a.recurses("ignore_files") && a.recurses("ignore_dirs"):
		return errors.New(`Must not specify "recurse" options "ignore_files" and "ignore_dirs" at the same time.`)
	}
	return a.ownerArgs.check(e)
}

func fileDirectory(ctx context.Context, e *Env, a directoryArgs) (state.Result, error) {
	root, err := a.absolute()
	if err = errors.Join(err, a.check(e)); err != nil {
		return state.Result{}, err
	}
	root, a.DirMode = filepath.Clean(root), a.DirMode.Or(a.Mode)
	result, err := a.clearWay(e, root)
	if err != nil || result.Status == state.Pending {
		return result, err
	}
	if !fsedit.IsDir(root) {
		return a.make(e, root, result)
	}
	due, last, err := a.enforce(root, e.Test)
	if err != nil {
		return state.Result{}, err
	}
	var removed []string
	if a.Clean {
		if removed, err = a.clean(ctx, e, root, due); err != nil {
			return state.Result{}, err
		}
	}
	result.Changes.Update(due)
	switch {
	case !result.Changed():
		return state.OK("The directory %s is in the correct state", root), nil
	case e.Test:
		return pendingChanges(due).WithChanges(result.Changes), nil
	case a.recurses("silent"):
		result.Changes = value.NewDict("recursion", "Changes silenced")
	}
	result.Changes.Update(last)
	if result.Comment = "Directory " + root + " updated"; a.ChildrenOnly {
		result.Comment = "Directory " + root + "/* updated"
	}
	if removed != nil {
		result.Comment = "Files cleaned from directory " + root
		result = result.With("removed", removed)
	}
	return result, nil
}

func pendingChanges(due *value.Dict) state.Result {
	var text strings.Builder
	for path := range due.All() {
		for key, v := range due.Dict(path).All() {
			fmt.Fprintf(&text, "%s: %s - %s\n", path, key, value.Str(v))
		}
	}
	return state.Would("The following files will be changed:\n%s", text.String())
}

// clearWay deals with a file or a link in the place of the folder.
func (a directoryArgs) clearWay(e *Env, root string) (state.Result, error) {
	result, kind := state.OK("").With(), "File"
	if !fsedit.IsFile(root) {
		if kind = "Symlink"; !fsedit.IsLink(root) || a.AllowSymlink && !a.Force {
			return result, nil
		}
	}
	switch {
	case a.BackupName != "" && fsedit.Present(a.BackupName) && !a.Force:
		return result, fmt.Errorf("File exists where the backup target %s should go", a.BackupName)
	case a.BackupName != "" && e.Test:
		if fsedit.Present(a.BackupName) {
			result = result.With("forced", "Existing file at backup path "+a.BackupName+" would be removed")
		}
		return state.Would("%s would be backed up and replaced with a new directory", root).WithChanges(result.Changes).
			With("backup", root+" would be renamed to "+a.BackupName, root, value.NewDict("directory", "new")), nil
	case a.BackupName != "":
		return result, errors.Join(os.RemoveAll(a.BackupName), fsedit.Move(root, a.BackupName))
	case !a.Force:
		return result, fmt.Errorf("Specified location %s exists and is a %s", root, strings.ToLower(kind))
	case e.Test:
		due := value.NewDict(root, value.NewDict("directory", "new"))
		return pendingChanges(due).WithChanges(due).With("forced", kind+" would be forcibly replaced"), nil
	}
	return result.With("forced", kind+" was forcibly replaced"), os.Remove(root)
}

func (a directoryArgs) make(e *Env, root string, result state.Result) (state.Result, error) {
	result = result.With(root, value.NewDict("directory", "new"))
	if e.Test {
		return pendingChanges(result.Changes).WithChanges(result.Changes), nil
	} else if !a.MakeDirs && !fsedit.IsDir(filepath.Dir(root)) {
		result.Status, result.Comment = state.Failed, "No directory to create "+root+" in"
		return result, nil
	}
	return result, fsedit.MakeFolder(root, a.with(a.DirMode.Or(modeFromUmask(e, 0o777))))
}

// enforce sets owners and modes. It returns the changes by path, and the last change of each kind, which Salt also reports.
func (a directoryArgs) enforce(root string, dry bool) (due, last *value.Dict, err error) {
	due, last = value.NewDict(), value.NewDict()
	apply := func(path string, perms fsedit.Perms) error {
		changes, err := perms.Apply(path, a.Follow, dry)
		if changes.Len() > 0 {
			due.Set(path, changes)
			last.Update(changes)
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	}
	if a.Follow && !dry { // a link and its target are both reported, so look before changing either
		if due, _, err = a.enforce(root, true); err != nil {
			return nil, nil, err
		}
	}
	if !a.ChildrenOnly {
		if err := apply(root, a.with(a.DirMode)); err != nil {
			return nil, nil, err
		}
	}
	if len(a.Recurse) == 0 {
		return due, last, nil
	}
	var below fsedit.Perms
	if a.recurses("user") {
		below.User = a.User
	}
	if a.recurses("group") {
		below.Group = a.Group
	}
	own, changed := due.Delete(root) // Salt lists the folder itself last
	err = walk(root, a.MaxDepth, func(path string, isFolder bool) error {
		if isFolder && a.recurses("ignore_dirs") || !isFolder && a.recurses("ignore_files") {
			return nil
		}
		perms := below
		if a.recurses("mode") && isFolder {
			perms.Mode = a.DirMode
		} else if a.recurses("mode") {
			perms.Mode = a.FileMode.Or(a.DirMode)
		}
		return apply(path, perms)
	})
	if changed {
		due.Set(root, own)
	}
	return due, last, err
}

func (a directoryArgs) clean(ctx context.Context, e *Env, root string, due *value.Dict) ([]string, error) {
	keep := keepers{}
	if err := keep.addRequired(ctx, e, root); err != nil {
		return nil, err
	}
	doomed, err := keep.clean(root, a.Exclude, true)
	for _, path := range doomed {
		due.Set(path, value.NewDict("removed", "Removed due to clean"))
	}
	if e.Test || err != nil {
		return doomed, err
	}
	return keep.clean(root, a.Exclude, false)
}
