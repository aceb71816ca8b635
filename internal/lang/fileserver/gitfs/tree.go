package gitfs

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/lang/fileserver"
	"github.com/natron-salt/natron/internal/sys/subprocess"
)

// The modes of git's tree entries.
const (
	modeDir       = 0o040000
	modeLink      = 0o120000
	modeSubmodule = 0o160000
)

// maxLinks bounds the symbolic links followed in one path.
const maxLinks = 40

// tree is the content of one commit, by path. It is never changed.
type tree map[string]entry

type entry struct {
	mode   uint32
	id     string
	target string // of a link
}

func (r *repo) tree(commit string) (tree, error) {
	r.mu.Lock()
	t := r.trees[commit]
	r.mu.Unlock()
	if t != nil {
		return t, nil
	}
	loaded, err, _ := r.loading.Do(commit, func() (any, error) { return r.readTree(commit) })
	if err != nil {
		return nil, fmt.Errorf("reading %s of %s: %w", commit, r.url, err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.trees == nil || len(r.trees) >= maxTrees {
		r.trees = map[string]tree{}
	}
	r.trees[commit] = loaded.(tree)
	return r.trees[commit], nil
}

func (r *repo) readTree(commit string) (tree, error) {
	r.repair()
	out, err := r.git(context.Background(), nil, "ls-tree", "-r", "-t", "-z", commit)
	if errors.Is(err, subprocess.ErrOutputLimit) {
		return nil, fmt.Errorf("its list of files is larger than %d MiB: split the repository", subprocess.MaxOutput>>20)
	} else if err != nil {
		return nil, err
	}
	t := tree{"": {mode: modeDir}}
	for line := range strings.SplitSeq(out, "\x00") {
		head, name, _ := strings.Cut(line, "\t")
		fields := strings.Fields(head)
		if len(fields) != 3 {
			continue
		}
		mode, _ := strconv.ParseUint(fields[0], 8, 32)
		e := entry{mode: uint32(mode), id: fields[2]}
		if e.mode == modeLink {
			if e.target, err = r.git(context.Background(), nil, "cat-file", "blob", e.id); err != nil {
				return nil, err
			}
		}
		if e.mode != modeSubmodule {
			t[name] = e
		}
	}
	return t, nil
}

// resolve follows links, which cannot lead out of the repository. It returns the real path.
func (t tree) resolve(name string) (string, bool) {
	at, rest := "", strings.Split(name, "/")
	for links := 0; len(rest) > 0; {
		next := path.Join(at, rest[0])
		if rest = rest[1:]; next == "." {
			next = ""
		}
		e, ok := t[next]
		if !ok || links > maxLinks || path.IsAbs(e.target) {
			return "", false
		}
		if e.mode == modeLink {
			links++
			rest = append(strings.Split(e.target, "/"), rest...)
		} else {
			at = next
		}
	}
	return at, true
}

// extract returns a file on disk that holds a blob, and whose path ends in name.
func (r *repo) extract(id, name string) (string, fileserver.Stat, error) {
	full := filepath.Join(r.dir, "files", id, name)
	if st, err := fileserver.StatOf(full); err == nil {
		return full, st, nil
	}
	_, err, _ := r.loading.Do(full, func() (any, error) { return nil, r.writeBlob(id, full) })
	if err != nil {
		return "", fileserver.Stat{}, fmt.Errorf("reading a file of %s: %w", r.url, err)
	}
	st, err := fileserver.StatOf(full)
	return full, st, err
}

func (r *repo) writeBlob(id, full string) error {
	r.repair()
	if err := os.MkdirAll(filepath.Dir(full), 0o700); err != nil {
		return err
	}
	out, err := os.CreateTemp(filepath.Dir(full), ".part")
	if err != nil {
		return err
	}
	defer os.Remove(out.Name())
	defer out.Close()
	if _, err := r.git(context.Background(), out, "cat-file", "blob", id); err != nil {
		return err
	}
	if err := out.Sync(); err != nil { // a crash must not leave a short file under the blob's name
		return err
	}
	return os.Rename(out.Name(), full)
}

// prune removes the files extracted over a day ago that no tree in memory holds, and forgets the trees.
func (r *repo) prune() {
	r.mu.Lock()
	trees := r.trees
	r.trees = nil
	r.mu.Unlock()
	used := map[string]bool{}
	for _, t := range trees {
		for _, e := range t {
			used[e.id] = true
		}
	}
	dir := filepath.Join(r.dir, "files")
	blobs, _ := os.ReadDir(dir)
	for _, blob := range blobs {
		if info, err := blob.Info(); err == nil && !used[blob.Name()] && time.Since(info.ModTime()) > 24*time.Hour {
			_ = os.RemoveAll(filepath.Join(dir, blob.Name())) // the next fetch tries again
		}
	}
}

// checkout is a folder of one commit, as it appears below a mountpoint. As a
// back end it answers alike for every environment.
type checkout struct {
	location
	repo *repo
	tree tree
	role role
}

func (c *checkout) Name() string                 { return string(c.role) }
func (c *checkout) Envs() ([]string, error)      { return nil, nil }
func (c *checkout) Update(context.Context) error { return nil }

func below(dir, name string) (string, bool) {
	if dir == "" {
		return name, name != ""
	}
	return strings.CutPrefix(name, dir+"/")
}

func (c *checkout) Find(_, rel string) (*fileserver.File, error) {
	inner, mounted := below(c.mountpoint, rel)
	name, found := c.tree.resolve(c.root + "/" + inner)
	e := c.tree[name]
	if !mounted || !found || e.mode == modeDir {
		return nil, nil
	}
	// Templates derive tpldir from their path. Minions must not choose one, since links can give a file endless names.
	name = "blob"
	if c.role == forPillar {
		name = rel
	}
	full, st, err := c.repo.extract(e.id, name)
	if err != nil {
		return nil, err
	}
	st.Mode = e.mode
	return &fileserver.File{Path: full, Rel: rel, Backend: c.Name(), Stat: st}, nil
}

func (c *checkout) List(string) (*fileserver.Listing, error) {
	l := &fileserver.Listing{Symlinks: map[string]string{}}
	c.addTo(l)
	return sorted(l), nil
}

func (c *checkout) addTo(l *fileserver.Listing) {
	root, ok := c.tree.resolve(c.root)
	if !ok {
		return
	}
	if c.mountpoint != "" {
		l.Dirs = append(l.Dirs, c.mountpoint)
	}
	for name, e := range c.tree {
		inner, ok := below(root, name)
		switch name = path.Join(c.mountpoint, inner); {
		case !ok:
		case e.mode == modeDir:
			l.Dirs = append(l.Dirs, name)
		default:
			if l.Files = append(l.Files, name); e.mode == modeLink {
				l.Symlinks[name] = e.target
			}
		}
	}
}

func sorted(l *fileserver.Listing) *fileserver.Listing {
	slices.Sort(l.Files)
	slices.Sort(l.Dirs)
	l.Files, l.Dirs = slices.Compact(l.Files), slices.Compact(l.Dirs)
	return l
}
