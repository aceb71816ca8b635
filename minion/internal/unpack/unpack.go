// Package unpack lists and extracts tar and zip archives.
//
// Nothing is written outside the target folder: not by a name with "..", and
// not through a link, whether the archive holds it or it was there before. An
// archive may hold MaxEntries entries; their size is bounded only by the disk.
package unpack

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"
)

// MaxEntries bounds the entries of one archive.
const MaxEntries = 1_000_000

// Format is tar or zip.
type Format string

// The formats.
const (
	Tar Format = "tar"
	Zip Format = "zip"
)

// Guess returns the format that a file's name suggests, or "".
func Guess(name string) Format {
	for _, ending := range []string{"tar", "tar.gz", "tgz", "tar.bz2", "tbz2", "tbz", "tar.xz", "txz", "tar.lzma", "tlz", "tar.zst", "tzst"} {
		if strings.HasSuffix(strings.ToLower(name), "."+ending) {
			return Tar
		}
	}
	if ending := strings.ToLower(path.Ext(name)); ending == ".zip" || ending == ".rar" {
		return Format(ending[1:])
	}
	return ""
}

// Archive is a local archive, and how to read it.
type Archive struct {
	Path     string
	Format   Format
	Strip    int    // leading folders to drop from each name
	Password string // of a zip file
	NoOwners bool   // leave files to the extracting user, even if that is root
	NoModes  bool   // use default modes
	Skip     func(name string) bool
	// SlashFolders makes Extract end the names of folders in a slash, as the tar program does.
	SlashFolders bool
}

// entry is one member of an archive.
type entry struct {
	name     string // as in the archive
	local    string // clean, stripped, and relative to the target
	mode     fs.FileMode
	link     string
	hard     bool
	uid, gid int // -1 for none
	modified time.Time
	open     func() (io.ReadCloser, error)
}

// localName returns "" for a name of which nothing is left.
func (a Archive) localName(name string) (string, error) {
	parts := strings.FieldsFunc(name, func(r rune) bool { return r == '/' })
	if slices.Contains(parts, "..") {
		return "", fmt.Errorf("the archive holds %q, which would lie outside the target; nothing more is extracted", name)
	}
	if local := path.Join(parts[min(a.Strip, len(parts)):]...); local != "." {
		return local, nil
	}
	return "", nil
}

func (a Archive) walk(ctx context.Context, visit func(entry) error) error {
	count := 0
	checked := func(e entry) (err error) {
		if count++; count > MaxEntries {
			return fmt.Errorf("the archive holds more than %d entries", MaxEntries)
		}
		if e.local, err = a.localName(e.name); err != nil || ctx.Err() != nil {
			return errors.Join(err, ctx.Err())
		}
		if a.Skip != nil && a.Skip(e.name) {
			return nil
		}
		return visit(e)
	}
	switch a.Format {
	case Tar:
		return a.walkTar(ctx, checked)
	case Zip:
		return a.walkZip(checked)
	}
	return fmt.Errorf("Natron cannot read the archive format %q; use tar or zip", a.Format)
}

// Contents are the sorted names in an archive. Those of folders end in a slash.
type Contents struct {
	Dirs          []string `salt:"dirs"`
	Files         []string `salt:"files"`
	Links         []string `salt:"links"`
	TopLevelDirs  []string `salt:"top_level_dirs"`
	TopLevelFiles []string `salt:"top_level_files"`
	TopLevelLinks []string `salt:"top_level_links"`
	// Members tells the folders that are members of the archive from those that names only imply.
	Members map[string]bool
}

// List reads the whole archive. It includes the folders that names only imply.
func (a Archive) List(ctx context.Context) (Contents, error) {
	c := Contents{Members: map[string]bool{}}
	folders := map[string]bool{".": true}
	err := a.walk(ctx, func(e entry) error {
		folder := path.Dir(e.local)
		switch {
		case e.local == "":
		case e.mode.IsDir():
			folder = e.local
			c.Members[folder+"/"] = true
		case e.mode&fs.ModeSymlink != 0:
			c.Links = append(c.Links, e.local)
		default:
			c.Files = append(c.Files, e.local)
		}
		for ; !folders[folder]; folder = path.Dir(folder) {
			folders[folder], c.Dirs = true, append(c.Dirs, folder+"/")
		}
		return nil
	})
	top := func(names []string) []string {
		slices.Sort(names)
		return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return strings.Contains(name[:len(name)-1], "/") })
	}
	c.TopLevelDirs, c.TopLevelFiles, c.TopLevelLinks = top(c.Dirs), top(c.Files), top(c.Links)
	return c, err
}
