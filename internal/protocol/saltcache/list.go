package saltcache

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// kind is one of the files that Salt keeps for a minion.
type kind int

const (
	dataFile kind = iota
	oldMineFile
	grainsFile
	pillarFile
	mineFile
)

// layout has each kind's folder, and what follows the minion's name there.
var layout = [...]struct{ folder, suffix string }{
	dataFile: {"minions", "/data.p"}, oldMineFile: {"minions", "/mine.p"},
	grainsFile: {"grains", ".p"}, pillarFile: {"pillar", ".p"}, mineFile: {"mine", ".p"},
}

func (k kind) path(cachedir, name string) string {
	return filepath.Join(cachedir, layout[k].folder, name+layout[k].suffix)
}

// stamp is a file's size, and its time in nanoseconds. It is zero if they cannot be read.
type stamp struct{ size, modified int64 }

func (s stamp) before(t time.Time) bool { return s != stamp{} && time.Unix(0, s.modified).Before(t) }

// Cache is a cachedir as it was when it was opened. It is safe for concurrent use.
type Cache struct {
	dir string
	// files has each kind's by name, which saves opening those that are missing or have not changed.
	files [len(layout)]map[string]stamp
	envs  map[string][]string // by id
	// partial is set if a folder could not be listed.
	partial bool
}

// Open lists the cache. With an error, it still has the folders that could be listed.
func Open(cachedir string) (c *Cache, err error) {
	c = &Cache{dir: cachedir, envs: map[string][]string{}}
	for k, place := range layout {
		var failed error
		c.files[k], failed = list(filepath.Join(cachedir, place.folder), place.suffix)
		if !errors.Is(failed, fs.ErrNotExist) {
			err = errors.Join(err, failed)
		}
	}
	c.partial = err != nil
	for name := range c.files[pillarFile] {
		if i := strings.LastIndexByte(name, ':'); i > 0 {
			c.envs[name[:i]] = append(c.envs[name[:i]], name[i+1:])
		}
	}
	for _, envs := range c.envs {
		slices.Sort(envs)
	}
	return c, err
}

// Opener returns what Open does.
type Opener func() (*Cache, error)

// OpenAhead starts an Open at once, and gives its result to all who ask.
func OpenAhead(cachedir string) Opener {
	open := sync.OnceValues(func() (*Cache, error) { return Open(cachedir) })
	go func() { _, _ = open() }()
	return open
}

// list returns the files of a folder that are a name and a suffix.
func list(folder, suffix string) (map[string]stamp, error) {
	dir, err := os.Open(folder)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	entries, err := dir.Readdirnames(0)
	files := make(map[string]stamp, len(entries))
	fd := int(dir.Fd())
	for _, path := range entries {
		if suffix[0] == '/' {
			path += suffix
		}
		name, isData := strings.CutSuffix(path, suffix)
		if !isData {
			continue
		}
		var info unix.Stat_t
		if failed := unix.Fstatat(fd, path, &info, 0); failed == nil {
			files[name] = stamp{size: info.Size, modified: info.Mtim.Nano()}
		} else if !errors.Is(failed, unix.ENOENT) && !errors.Is(failed, unix.ENOTDIR) {
			files[name] = stamp{} // whoever reads it reports the fault
		}
	}
	return files, err
}

// Empty reports whether there is no data of any minion.
func (c *Cache) Empty() bool {
	return !slices.ContainsFunc(c.files[:], func(files map[string]stamp) bool { return len(files) > 0 })
}
