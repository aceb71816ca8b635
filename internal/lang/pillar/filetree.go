package pillar

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/lang/fileserver"
	"github.com/natron-salt/natron/internal/lang/render"
	"github.com/natron-salt/natron/internal/lang/target"
	"github.com/natron-salt/natron/internal/python/fnmatch"
	"github.com/natron-salt/natron/internal/python/value"
)

// The bounds of what a file_tree gives one minion. Links may join its folders in a ring, or lead to one many times.
const (
	maxTreeDepth   = 32
	maxTreeEntries = 100_000
)

// fileTree makes keys of folders and values of files, from hosts/ID and nodegroups/NAME.
type fileTree struct {
	args  *value.Dict
	taken *treeSize // by one compilation
}

type treeSize struct{ entries, bytes int64 }

func (s *treeSize) add(top string, info fs.FileInfo) error {
	if s.entries++; !info.IsDir() && info.Size() <= fileserver.MaxTextSize { // a larger one is refused by name
		s.bytes += info.Size()
	}
	if s.entries > maxTreeEntries || s.bytes > MaxSize {
		return fmt.Errorf("%s takes the pillar past %d files and folders, or %d MiB; serve large data from salt://, and check its links", top, maxTreeEntries, MaxSize>>20)
	}
	return nil
}

func newFileTree(config any, _ Options) (Source, error) {
	args, err := Arguments(config, "root_dir", "follow_dir_links", "debug", "keep_newline",
		"render_default", "renderer_blacklist", "renderer_whitelist", "template")
	switch {
	case err != nil:
	case args.Text("root_dir") == "":
		err = errors.New("it needs a root_dir")
	case !slices.Contains([]string{"NoneType", "bool", "list"}, value.TypeName(args.Get("keep_newline"))):
		err = errors.New("keep_newline must be True, False or a list of globs")
	}
	return fileTree{args: args}, err
}

func (s fileTree) roots(job *Job) ([]string, error) {
	root := s.args.Text("root_dir")
	if filepath.IsAbs(root) {
		_, err := os.ReadDir(root)
		return []string{root}, err
	}
	if job.Pillarenv == "" {
		return nil, fmt.Errorf("root_dir %s is relative, which needs a pillarenv", root)
	}
	roots := job.compiler.roots.Dirs(job.Pillarenv)
	for i := range roots {
		roots[i] = filepath.Join(roots[i], root)
	}
	return roots, nil
}

func (s fileTree) Pillar(ctx context.Context, job *Job) (*value.Dict, error) {
	roots, err := s.roots(job)
	if err != nil {
		return nil, err
	}
	if !filepath.IsLocal(job.ID) || job.ID == "." || strings.Contains(job.ID, "/") {
		return nil, fmt.Errorf("the id %q cannot be the name of a folder", job.ID)
	}
	groups := job.Opts.Dict("nodegroups")
	pillar := &value.Dict{}
	s.taken = &treeSize{}
	for _, root := range roots {
		var dirs []string
		for _, name := range slices.Sorted(slices.Values(texts(value.NewList(groups.Keys()...)))) {
			dir := filepath.Join(root, "nodegroups", name)
			if _, err := os.Stat(dir); errors.Is(err, fs.ErrNotExist) {
				continue
			}
			matcher, err := target.Compile(name, "nodegroup", target.Options{Nodegroups: groups})
			if err != nil {
				return nil, err
			}
			if matcher.Matches(target.Known(job.ID, job.Grains, job.Pillar)) {
				dirs = append(dirs, dir)
			}
		}
		for _, dir := range append(dirs, filepath.Join(root, "hosts", job.ID)) {
			found, err := s.read(ctx, job, dir, ".")
			if err != nil {
				return nil, err
			}
			value.DeepUpdate(pillar, found, false)
		}
	}
	return pillar, nil
}

func (s fileTree) read(ctx context.Context, job *Job, top, rel string) (*value.Dict, error) {
	if strings.Count(rel, "/") >= maxTreeDepth {
		return nil, fmt.Errorf("%s nests deeper than %d folders; check for a loop of symbolic links", top, maxTreeDepth)
	}
	entries, err := os.ReadDir(filepath.Join(top, rel))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	dirs, files := &value.Dict{}, &value.Dict{}
	for _, entry := range entries {
		name := rel + "/" + entry.Name()
		var v any
		info, err := os.Stat(filepath.Join(top, name))
		if err == nil {
			err = cmp.Or(context.Cause(ctx), s.taken.add(top, info))
		}
		switch {
		case err != nil:
		case !info.IsDir():
			v, err = s.file(ctx, job, top, name, info)
			files.Set(entry.Name(), v)
		case entry.IsDir() || value.Truth(s.args.Get("follow_dir_links")):
			v, err = s.read(ctx, job, top, filepath.Clean(name))
			dirs.Set(entry.Name(), v)
		default:
			dirs.Set(entry.Name(), &value.Dict{})
		}
		if err != nil {
			return nil, err
		}
	}
	dirs.Update(files)
	return dirs, nil
}

func (s fileTree) file(ctx context.Context, job *Job, top, name string, info fs.FileInfo) (any, error) {
	full := filepath.Join(top, name)
	if !info.Mode().IsRegular() || info.Size() > fileserver.MaxTextSize {
		return nil, fmt.Errorf("%s is not a regular file of at most %d MiB", full, fileserver.MaxTextSize>>20)
	}
	content, err := os.ReadFile(full)
	if err != nil {
		return nil, err
	}
	text, keep := string(content), s.args.Get("keep_newline")
	if keep != true && !slices.ContainsFunc(texts(keep), func(pattern string) bool { return fnmatch.Match(pattern, name) }) {
		text = strings.TrimSuffix(text, "\n")
	}
	if s.args.Get("template") != true {
		return value.TextOrBytes(text), nil
	}
	scope := *job.Scope
	scope.Opts = job.Opts.Clone()
	for _, option := range []string{"renderer_blacklist", "renderer_whitelist"} {
		scope.Opts.Set(option, s.args.Get(option))
	}
	if s.args.Text("render_default") == "" && !strings.HasPrefix(text, "#!") {
		return nil, fmt.Errorf("%s names no renderer; give it a #! line, or set render_default", full)
	}
	return scope.Render(ctx, render.Source{Text: text, Name: full, Renderer: s.args.Text("render_default")})
}
