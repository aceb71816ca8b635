package gitfs

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/lang/fileserver"
)

// checkout is a folder of one commit, as it appears below a mountpoint. As a
// back end it answers alike for every environment.
type checkout struct {
	location
	repo *repo
	top  *folder
	role role
}

func (c *checkout) Name() string                 { return string(c.role) }
func (c *checkout) Envs() ([]string, error)      { return nil, nil }
func (c *checkout) Update(context.Context) error { return nil }

// id differs between any two checkouts that differ in their files. It names the whole tree, since links may leave root.
func (c *checkout) id() string { return fmt.Sprintf("%s %q %q\n", c.top.id, c.root, c.mountpoint) }

// file returns the blob that is served at a path.
func (c *checkout) file(rel string) (_ entry, found bool, _ error) {
	inner, mounted := strings.CutPrefix(rel, c.mountpoint+"/")
	if !mounted && c.mountpoint != "" {
		return entry{}, false, nil
	}
	e, found, err := c.repo.resolve(c.top, c.root+"/"+inner)
	return e, found && e.mode != modeDir, err
}

func (c *checkout) Find(_, rel string) (*fileserver.File, error) {
	e, found, err := c.file(rel)
	if !found {
		return nil, err
	}
	// Templates derive tpldir from their path. Minions must not choose one, since links can give a file endless names.
	name := "blob"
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

func (c *checkout) List(_, prefix string) (*fileserver.Listing, error) {
	return list([]*checkout{c}, prefix, func(string) bool { return false })
}

// list merges some checkouts, of which the first wins. Git has no empty folders.
func list(checkouts []*checkout, prefix string, hides func(string) bool) (*fileserver.Listing, error) {
	l := &fileserver.Listing{Symlinks: map[string]string{}}
	for _, c := range slices.Backward(checkouts) {
		err := c.walk(prefix, func(name string, e entry) error {
			if e.mode == modeLink {
				l.Symlinks[name] = e.target
			}
			switch {
			case hides(name):
			case e.mode == modeDir:
				l.Dirs = append(l.Dirs, name)
			default:
				l.Files = append(l.Files, name)
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	slices.Sort(l.Files)
	slices.Sort(l.Dirs)
	l.Files, l.Dirs = slices.Compact(l.Files), slices.Compact(l.Dirs)
	return l, nil
}

// sums returns the SHA-256 of each file that some checkouts serve, of which the first wins.
func sums(ctx context.Context, checkouts []*checkout, hides func(string) bool) (map[string]string, error) {
	all := map[string]string{}
	for _, c := range slices.Backward(checkouts) {
		err := c.walk("", func(name string, e entry) (err error) {
			isFile := e.mode != modeDir
			if e.mode == modeLink {
				e, isFile, err = c.file(name)
			}
			if isFile && !hides(name) {
				all[name], err = c.repo.sum(e.id)
			}
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return all, nil
}

// walk visits the entries whose served paths begin with prefix, and the folders above them. It follows no link below root.
func (c *checkout) walk(prefix string, visit func(name string, e entry) error) error {
	root, found, err := c.repo.resolve(c.top, c.root)
	if !found {
		return err
	}
	size := 0
	var descend func(dir string, e entry) error
	descend = func(dir string, e entry) error {
		if e.mode != modeDir {
			return nil
		}
		f, err := c.repo.folder(e.id)
		if err != nil {
			return err
		}
		for _, e := range f.entries {
			name := dir + e.name
			if size += len(name) + len(e.id); size > maxListing {
				return fmt.Errorf("reading %s of %s: %w", c.ref, c.repo.url, errLargeListing)
			}
			if !fileserver.Concerns(prefix, name) {
				continue
			}
			if err := visit(name, e); err != nil {
				return err
			}
			if err := descend(name+"/", e); err != nil {
				return err
			}
		}
		return nil
	}
	if c.mountpoint == "" {
		return descend("", root)
	}
	if err := visit(c.mountpoint, entry{mode: modeDir}); err != nil {
		return err
	}
	return descend(c.mountpoint+"/", root)
}
