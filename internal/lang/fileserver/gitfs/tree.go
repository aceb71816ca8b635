package gitfs

import (
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
)

// The modes of git's tree entries.
const (
	modeType      = 0o170000
	modeDir       = 0o040000
	modeFile      = 0o100644
	modeProgram   = 0o100755
	modeLink      = 0o120000
	modeSubmodule = 0o160000
)

const (
	// maxLinks bounds the symbolic links followed in one path.
	maxLinks = 40
	// maxListing bounds the bytes of one folder, of a link's target, and of the list of one environment.
	maxListing = 64 << 20
	// entrySize is about what an entry takes in memory beside its name.
	entrySize = 100
	// maxFolderBytes bounds the folders in memory for one repository.
	maxFolderBytes = 256 << 20
)

var errLargeListing = fmt.Errorf("its list of files is larger than %d MiB: split the repository", maxListing>>20)

// folder is one of git's tree objects. It is never changed, so all commits that hold it share it.
type folder struct {
	id      string
	entries []entry // sorted by name
}

type entry struct {
	name   string
	mode   uint32
	id     string
	target string // of a link
}

// folder returns the tree with a full id, or that of a commit or tag with that id.
func (r *repo) folder(id string) (*folder, error) {
	if f, known := r.folders.Get(id); known {
		return f, nil
	}
	f, err, _ := r.loading.Do(id, func() (any, error) { return r.readFolder(id) })
	return f.(*folder), err
}

// readFolder also takes an abbreviated id, whose meaning a fetch may change.
func (r *repo) readFolder(name string) (*folder, error) {
	id, raw, err := r.readWhole(name + "^{tree}")
	f := &folder{id: id}
	if err == nil {
		f.entries, err = parseTree(raw, len(id)/2)
	}
	size := len(raw) + entrySize*(1+len(f.entries))
	for i, e := range f.entries {
		if e.mode == modeLink && err == nil {
			_, f.entries[i].target, err = r.readWhole(e.id)
			size += len(f.entries[i].target)
		}
		if size > maxFolderBytes {
			err = errLargeListing
		}
	}
	if err != nil {
		return nil, fmt.Errorf("reading %s of %s: %w", name, r.url, err)
	}
	if len(name) == len(id) {
		r.folders.Add(name, f, size)
	}
	return f, nil
}

func (r *repo) readWhole(name string) (id, content string, err error) {
	err = r.read(name, func(o object) error {
		if o.size > maxListing {
			return errLargeListing
		}
		raw := make([]byte, o.size)
		_, err := io.ReadFull(o.content, raw)
		id, content = o.id, string(raw)
		return err
	})
	return id, content, err
}

func (r *repo) read(name string, take func(object) error) error {
	r.repair()
	return r.objects.read(name, take)
}

// parseTree reads entries of the form "MODE NAME\0ID", where the id has idSize bytes. It leaves out submodules.
func parseTree(raw string, idSize int) ([]entry, error) {
	var entries []entry
	for raw != "" {
		head, rest, _ := strings.Cut(raw, "\x00")
		octal, name, _ := strings.Cut(head, " ")
		mode, err := strconv.ParseUint(octal, 8, 32)
		if err != nil || len(rest) < idSize {
			return nil, errors.New("a tree object is malformed")
		}
		e := entry{name: name, mode: canonicalMode(uint32(mode)), id: hex.EncodeToString([]byte(rest[:idSize]))}
		if e.mode != modeSubmodule {
			entries = append(entries, e)
		}
		raw = rest[idSize:]
	}
	slices.SortFunc(entries, func(a, b entry) int { return strings.Compare(a.name, b.name) })
	return entries, nil
}

// canonicalMode returns the mode that git would check out. Old repositories hold others, such as 0o100664.
func canonicalMode(mode uint32) uint32 {
	switch kind := mode & modeType; {
	case kind == modeDir || kind == modeLink:
		return kind
	case kind != modeFile&modeType:
		return modeSubmodule
	case mode&0o100 != 0:
		return modeProgram
	}
	return modeFile
}

// resolve returns the file or folder at a path below top. It follows links, which cannot lead out of the repository.
func (r *repo) resolve(top *folder, name string) (_ entry, found bool, _ error) {
	way := []entry{{mode: modeDir, id: top.id}}
	rest := strings.Split(name, "/")
	for links := 0; len(rest) > 0; {
		step := rest[0]
		rest = rest[1:]
		switch {
		case step == "" || step == ".":
			continue
		case step == ".." && len(way) > 1:
			way = way[:len(way)-1]
			continue
		case step == ".." || way[len(way)-1].mode != modeDir:
			return entry{}, false, nil
		}
		at := top
		if len(way) > 1 {
			var err error
			if at, err = r.folder(way[len(way)-1].id); err != nil {
				return entry{}, false, err
			}
		}
		e, found := at.find(step)
		switch {
		case !found || links > maxLinks || strings.HasPrefix(e.target, "/"):
			return entry{}, false, nil
		case e.mode == modeLink:
			links++
			rest = append(strings.Split(e.target, "/"), rest...)
		default:
			way = append(way, e)
		}
	}
	return way[len(way)-1], true, nil
}

func (f *folder) find(name string) (entry, bool) {
	i, found := slices.BinarySearchFunc(f.entries, name, func(e entry, name string) int { return strings.Compare(e.name, name) })
	if !found {
		return entry{}, false
	}
	return f.entries[i], true
}
