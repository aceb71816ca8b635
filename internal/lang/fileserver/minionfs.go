package fileserver

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// MinionFS is the back end that serves the files which minions have pushed, as MOUNTPOINT/ID/PATH.
// It follows no link, and serves no top file, since any minion may write here.
type MinionFS struct {
	// Dir holds a folder ID/files for each minion.
	Dir             string
	Env, Mountpoint string
	// Exposes reports whether a minion's files are served, and Hides whether one file is not.
	Exposes, Hides func(name string) bool
}

// Name returns "minionfs".
func (m *MinionFS) Name() string { return "minionfs" }

// Envs returns the one environment.
func (m *MinionFS) Envs() ([]string, error) { return []string{m.Env}, nil }

// Update has nothing to do, since every answer comes from the disk.
func (m *MinionFS) Update(context.Context) error { return nil }

// Find implements Backend.
func (m *MinionFS) Find(env, rel string) (*File, error) {
	below, isMounted := strings.CutPrefix(rel, m.Mountpoint+"/")
	minion, pushed, _ := strings.Cut(below, "/")
	if env != m.Env || !isMounted && m.Mountpoint != "" || pushed == "" || !m.serves(rel) || !m.Exposes(minion) {
		return nil, nil
	}
	root, err := filepath.EvalSymlinks(filepath.Join(m.Dir, minion, "files"))
	full := filepath.Join(root, pushed)
	var resolved string
	if err == nil {
		resolved, err = filepath.EvalSymlinks(full)
	}
	var st Stat
	if err == nil {
		st, err = StatOf(full)
	}
	switch {
	case err != nil && !absent(err):
		return nil, err
	case resolved != full || !st.isRegular():
		return nil, nil
	}
	return &File{Path: full, Rel: rel, Backend: m.Name(), Stat: st}, nil
}

func (m *MinionFS) serves(rel string) bool { return path.Base(rel) != "top.sls" && !m.Hides(rel) }

// List implements Backend.
func (m *MinionFS) List(env, _ string) (*Listing, error) {
	listing := &Listing{}
	if env != m.Env {
		return listing, nil
	}
	minions, err := os.ReadDir(m.Dir)
	if err != nil && !absent(err) {
		return nil, err
	}
	for _, minion := range minions {
		if !m.Exposes(minion.Name()) {
			continue
		}
		if err := m.addFilesOf(listing, minion.Name()); err != nil {
			return nil, err
		}
	}
	slices.Sort(listing.Files)
	slices.Sort(listing.Dirs)
	return listing, nil
}

func (m *MinionFS) addFilesOf(listing *Listing, minion string) error {
	pushed := os.DirFS(filepath.Join(m.Dir, minion, "files"))
	return fs.WalkDir(pushed, ".", func(name string, entry fs.DirEntry, err error) error {
		rel := path.Join(m.Mountpoint, minion, name)
		switch {
		case absent(err):
		case err != nil:
			return err
		case len(listing.Files)+len(listing.Dirs) > maxEntries:
			return errors.New("minions have pushed too many files to list: remove some from " + m.Dir)
		case name == ".":
		case entry.IsDir():
			listing.Dirs = append(listing.Dirs, rel)
		case entry.Type().IsRegular() && m.serves(rel):
			listing.Files = append(listing.Files, rel)
		}
		return nil
	})
}
