package states

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/state"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/files"
	"github.com/natron-salt/natron/minion/internal/fsedit"
)

// treeSelection says which part of the file server a file.recurse copies.
type treeSelection struct {
	Sources      []string          `arg:"source,required" doc:"A salt:// folder, or a list of which the first that exists counts."`
	Include      patterns          `arg:"include_pat" doc:"Globs, or E@ and a regular expression, of what to copy."`
	Exclude      patterns          `arg:"exclude_pat" doc:"The same for what neither to copy nor to clean."`
	MaxDepth     function.Opt[int] `arg:"maxdepth" doc:"Levels of folders to go down."`
	IncludeEmpty bool              `arg:"include_empty" doc:"Make empty folders too."`
	KeepSymlinks bool              `arg:"keep_symlinks" doc:"Copy links as links."`
	Merge        bool              `arg:"merge" doc:"Copy from every source that exists; the first to hold a path wins."`
}

// tree is what to make, by path on this host.
type tree struct {
	files   map[string]string // to the source
	links   map[string]string // to the target
	folders map[string]bool
	parents map[string]bool // the folders, and all that lie above a file
}

func (t tree) keep(k keepers) {
	for _, paths := range []map[string]string{t.files, t.links} {
		for path := range paths {
			k.add(path)
		}
	}
	for path := range t.folders {
		k.add(path)
	}
}

// taken reports whether path is a folder of the tree, or it or a folder above it is a file or a link.
func (t tree) taken(path string) bool {
	for above := path; above != "/"; above = filepath.Dir(above) {
		if t.files[above] != "" || t.links[above] != "" {
			return true
		}
	}
	return t.parents[path]
}

func (t tree) addFile(path, source string) {
	t.files[path], t.folders[filepath.Dir(path)] = source, true
	for above := filepath.Dir(path); !t.parents[above]; above = filepath.Dir(above) {
		t.parents[above] = true
	}
}

// dropBrokenLinks removes the links to the server's folders that are not copied, because they are empty.
func (t tree) dropBrokenLinks(root, prefix string, served []string) {
	for dropped := true; dropped; {
		dropped = false
		for path, target := range t.links {
			// As in Salt, the target is read from the top folder, wherever the link is.
			local := filepath.Join(root, target)
			copied := t.files[local] != "" || t.links[local] != "" || t.parents[local]
			if !copied && slices.Contains(served, filepath.Join(prefix, target)) {
				delete(t.links, path)
				dropped = true
			}
		}
	}
}

// below returns the link among links that a path is, or lies below; "" if there is none.
func below(links map[string]string, path string) string {
	for ; len(links) > 0 && path != "."; path = filepath.Dir(path) {
		if _, ok := links[path]; ok {
			return path
		}
	}
	return ""
}

func (s treeSelection) list(ctx context.Context, e *Env, saltenv, root string) (tree, error) {
	t, found := tree{map[string]string{}, map[string]string{}, map[string]bool{}, map[string]bool{}}, false
	for _, location := range s.Sources {
		saltenv, folder, ok := files.ParseSalt(location, saltenv)
		if !ok {
			return t, fmt.Errorf("Invalid source '%s' (must be a salt:// URI)", files.Redact(location))
		}
		folder = strings.TrimSuffix(filepath.Clean("/" + folder)[1:], "/")
		folders, err := e.Files.Source.List(ctx, files.ListDirs, saltenv, folder)
		if err != nil {
			return t, err
		}
		if folder != "" && !slices.Contains(folders, folder) || found && !s.Merge {
			continue
		}
		found = true
		if err := s.add(ctx, e, t, saltenv, strings.TrimPrefix(folder+"/", "/"), root, folders); err != nil {
			return t, err
		}
	}
	if !found {
		return t, errors.New("none of the specified sources were found")
	}
	return t, nil
}

// add enters one folder of the file server in t.
func (s treeSelection) add(ctx context.Context, e *Env, t tree, saltenv, prefix, root string, folders []string) error {
	var problem error
	// place returns where a path of the server goes, unless it is left out.
	place := func(served string) (string, bool) {
		relative, within := strings.CutPrefix(served, prefix)
		included, includeErr := s.Include.match(relative)
		excluded, excludeErr := s.Exclude.match(relative)
		if problem == nil {
			problem = errors.Join(includeErr, excludeErr)
		}
		path := filepath.Join(root, relative)
		return path, within && filepath.IsLocal(relative) && (included || len(s.Include) == 0) && !excluded &&
			(!s.MaxDepth.Set || strings.Count(relative, "/") <= s.MaxDepth.Value) && !t.taken(path)
	}
	all, err := e.Files.Source.List(ctx, files.ListFiles, saltenv, prefix)
	var links map[string]string
	if err == nil && s.KeepSymlinks {
		links, err = e.Files.Source.Symlinks(ctx, saltenv, prefix)
	}
	leadsToFolder := map[string]bool{}
	for _, served := range all {
		link := below(links, served)
		leadsToFolder[link] = leadsToFolder[link] || link != served
	}
	// A link is left out if an earlier source has put something of the other kind at its target.
	leftOut := map[string]bool{}
	for _, served := range slices.Sorted(maps.Keys(links)) {
		path, ok := place(served)
		target := filepath.Join(filepath.Dir(path), links[served])
		switch {
		case !ok, !leadsToFolder[served] && t.folders[target]:
		case leadsToFolder[served] && t.files[target] != "":
			leftOut[path] = true
		default:
			t.links[path] = links[served]
		}
	}
	for _, served := range all {
		if path, ok := place(served); ok && below(links, served) == "" {
			t.addFile(path, "salt://"+served+"?saltenv="+saltenv)
		}
	}
	for _, served := range folders {
		if path, ok := place(served); ok && s.IncludeEmpty && !leftOut[path] {
			t.folders[path], t.parents[path] = true, true
		} else if s.IncludeEmpty && served+"/" == prefix {
			t.folders[root+"/."] = true // Salt manages the top folder under this name
		}
	}
	if !s.IncludeEmpty {
		t.dropBrokenLinks(root, prefix, folders)
	}
	return errors.Join(err, problem)
}

type recurseArgs struct {
	pathArg
	treeSelection
	ownerArgs
	DirMode  fsedit.Mode `arg:"dir_mode" doc:"Mode of folders."`
	FileMode fsedit.Mode `arg:"file_mode" doc:"Mode of files, or keep for those of the sources."`
	SymMode  fsedit.Mode `arg:"sym_mode" doc:"Mode of the folders made for links."`
	Clean    bool        `arg:"clean" doc:"Remove all that is neither in the source nor managed by a required file state."`
	Template string      `arg:"template" doc:"Render each file with this engine: jinja."`
	templateArgs
	Replace       bool        `arg:"replace" default:"true" doc:"False leaves the content of existing files alone."`
	Backup        string      `arg:"backup" doc:"minion keeps old files in cachedir/file_backup."`
	ShowChanges   bool        `arg:"show_changes,alias=show_diff" default:"true" doc:"Return diffs."`
	KeepSource    bool        `arg:"keep_source" default:"true" doc:"Leave the fetched files in the cache."`
	ForceSymlinks bool        `arg:"force_symlinks" doc:"Replace what is in the way of a link."`
	MakeDirs      bool        `arg:"makedirs" doc:"Has no effect: folders are always made."`
	Kwargs        *value.Dict `arg:"**kwargs" doc:"Further arguments of file.managed, for each file, and variables of the templates."`
}

// recursion gathers the results for the paths of one file.recurse.
type recursion struct {
	state.Result
	notes []string
}

func (r *recursion) add(path string, part state.Result, err error) {
	if err != nil {
		part = state.Fail("%v", err)
	}
	if part.Status == state.Failed || r.Status == state.Succeeded {
		r.Status = part.Status
	}
	if part.Status != state.Succeeded {
		r.notes = append(r.notes, "#### "+path+" ####\n"+part.Comment)
	}
	if part.Changed() {
		r.Changes.Set(path, part.Changes)
	}
}

// unblock removes, under clean, a folder where a file belongs or the reverse. It reports whether the path can be managed.
func (r *recursion) unblock(e *Env, path, with string, blocked bool) bool {
	if blocked && e.Test {
		r.add(path, state.Would("Replacing %s with a %s", path, with), nil)
	} else if blocked {
		r.add(path, state.OK(""), os.RemoveAll(path))
	}
	return !blocked || !e.Test
}

func fileRecurse(ctx context.Context, e *Env, a recurseArgs) (state.Result, error) {
	if a.Kwargs.Has("mode") {
		return state.Fail("'mode' is not allowed in 'file.recurse'. Please use 'file_mode' and 'dir_mode'."), nil
	}
	root, err := a.absolute()
	if err = errors.Join(a.check(e), err); err != nil {
		return state.Result{}, err
	}
	each, err := a.eachFile(root)
	if err != nil {
		return state.Result{}, err
	}
	root = filepath.Clean(root)
	t, err := a.list(ctx, e, e.Saltenv, root)
	switch {
	case err != nil:
		return state.Fail("Recurse failed: %v", err), nil
	case fsedit.Exists(root) && !fsedit.IsDir(root):
		return state.Fail("The path %s exists and is not a directory", root), nil
	case !e.Test:
		if err := fsedit.MakeFolder(root, a.with(a.DirMode)); err != nil {
			return state.Result{}, err
		}
	}
	r := recursion{Result: state.OK("").With()}
	a.copy(ctx, e, t, each, &r)
	if a.Clean && ctx.Err() == nil {
		keep := keepers{}
		t.keep(keep)
		var removed []string
		if err = keep.addRequired(ctx, e, root); err == nil {
			removed, err = keep.clean(root, a.Exclude, e.Test)
		}
		if err != nil || e.Test && removed != nil {
			r.add("removed", state.Would("%s", strings.Join(removed, "\n")), err)
		} else if removed != nil {
			r.Changes.Set("removed", value.StringList(removed))
		}
	}
	switch r.Comment = strings.TrimSpace(strings.Join(r.notes, "\n\n")); {
	case r.Status == state.Succeeded && !r.Changed():
		r.Comment = "The directory " + a.path() + " is in the correct state"
	case r.Comment == "":
		r.Comment = "Recursively updated " + a.path()
	}
	for key := range each.Kwargs.All() {
		if a.Template == "" {
			r.Warnings = append(r.Warnings, state.Ignored("file.recurse", value.Repr(key)))
		}
	}
	return r.Result, ctx.Err()
}

// eachFile returns the arguments of file.managed that all files share.
func (a recurseArgs) eachFile(root string) (each managedArgs, err error) {
	if err := function.Bind("recurse", function.Args{Positional: []any{root}, Keywords: a.Kwargs}, &each); err != nil {
		return each, err
	}
	each.ownerArgs, each.Mode, each.MakeDirs = a.ownerArgs, a.FileMode, true
	each.Backup, each.ShowChanges, each.KeepSource = a.Backup, a.ShowChanges, a.KeepSource
	each.Template, each.templateArgs, each.Replace = a.Template, a.templateArgs, a.Replace
	return each, nil
}

func (a recurseArgs) copy(ctx context.Context, e *Env, t tree, each managedArgs, r *recursion) {
	for _, path := range slices.Sorted(maps.Keys(t.folders)) {
		if r.unblock(e, path, "directory", a.Clean && fsedit.Exists(path) && !fsedit.IsDir(path)) {
			result, err := fileDirectory(ctx, e, directoryArgs{
				pathArg: pathArg{path}, ownerArgs: a.ownerArgs, DirMode: a.DirMode, MakeDirs: true, AllowSymlink: true,
			})
			r.add(path, result, err)
		}
	}
	for _, path := range slices.Sorted(maps.Keys(t.files)) {
		if ctx.Err() == nil && r.unblock(e, path, "file", a.Clean && a.Replace && fsedit.IsDir(path)) {
			each.Name, each.Source = path, t.files[path]
			result, err := each.manage(ctx, e)
			r.add(path, result, err)
		}
	}
	for _, path := range slices.Sorted(maps.Keys(t.links)) {
		result, err := fileSymlink(ctx, e, symlinkArgs{
			linkArgs: linkArgs{pathArg{path}, t.links[path], a.ForceSymlinks, true, a.ownerArgs}, Mode: a.SymMode.Or(a.DirMode),
		})
		r.add(path, result, err)
	}
}
