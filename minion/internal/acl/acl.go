// Package acl reads POSIX access control lists from the files' extended attributes, and
// changes them with setfacl. It also declares the acl execution functions.
package acl

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/minion/internal/account"
	"github.com/natron-salt/natron/minion/internal/env"
)

// Perms are the bits 4, 2 and 1 for read, write and execute.
type Perms int

func (p Perms) String() string {
	text := []byte("rwx")
	for i := range text {
		if p&(4>>i) == 0 {
			text[i] = '-'
		}
	}
	return string(text)
}

// tag is the kernel's number for a kind of entry.
type tag uint16

const (
	owner tag = 1 << iota
	namedUser
	owningGroup
	namedGroup
	mask
	other
)

// entry is one entry, with its permissions as the mask leaves them.
type entry struct {
	tag   tag
	id    int
	perms Perms
}

// File is a file with its two lists.
type File struct {
	Path             string
	stat             unix.Stat_t
	access, defaults []entry
}

// IsDir reports whether the file is a folder.
func (f *File) IsDir() bool { return f.stat.Mode&unix.S_IFMT == unix.S_IFDIR }

// readList decodes an attribute: a header of four bytes, then eight for each entry.
func readList(path, attribute string) (entries []entry, err error) {
	raw := make([]byte, 512)
	size, err := unix.Getxattr(path, attribute, raw)
	if errors.Is(err, unix.ERANGE) {
		raw = make([]byte, 64<<10) // the kernel's limit
		size, err = unix.Getxattr(path, attribute, raw)
	}
	if errors.Is(err, unix.ENODATA) || errors.Is(err, unix.EOPNOTSUPP) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	order := binary.LittleEndian
	for record := range slices.Chunk(raw[4:size], 8) {
		entries = append(entries, entry{
			tag(order.Uint16(record)), int(order.Uint32(record[4:])), Perms(order.Uint16(record[2:])),
		})
	}
	if limit := slices.IndexFunc(entries, func(e entry) bool { return e.tag == mask }); limit >= 0 {
		for i := range entries {
			if entries[i].tag&(namedUser|owningGroup|namedGroup) != 0 {
				entries[i].perms &= entries[limit].perms
			}
		}
	}
	return entries, nil
}

// Read returns the lists of a file.
func Read(path string) (*File, error) {
	f := &File{Path: path}
	err := unix.Stat(path, &f.stat)
	if err == nil {
		f.access, err = readList(path, "system.posix_acl_access")
	}
	if err == nil && f.IsDir() {
		f.defaults, err = readList(path, "system.posix_acl_default")
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read the ACL of %s: %w", path, err)
	}
	if mode := Perms(f.stat.Mode); f.access == nil {
		f.access = []entry{{owner, 0, mode >> 6 & 7}, {owningGroup, 0, mode >> 3 & 7}, {other, 0, mode & 7}}
	}
	return f, nil
}

// Any reports whether test holds for a file or, with recurse, for one below it.
// Like setfacl, it follows no links below it.
func Any(path string, recurse bool, test func(*File) bool) (bool, error) {
	top, err := Read(path)
	if err != nil {
		return false, err
	}
	found := test(top)
	if found || !recurse || !top.IsDir() {
		return found, nil
	}
	start := path + "/" // the slash follows a link at the top
	err = filepath.WalkDir(start, func(path string, item fs.DirEntry, err error) error {
		var f *File
		if err == nil && path != start && item.Type() != fs.ModeSymlink {
			f, err = Read(path)
		}
		if f != nil && test(f) {
			found = true
			return fs.SkipAll
		} else if errors.Is(err, fs.ErrNotExist) {
			return nil // it has gone meanwhile
		}
		return err
	})
	return found, err
}

// Subject is whom an entry is about.
type Subject struct {
	Default bool
	tag     tag
	id      int
	text    string // as setfacl takes it
}

// ErrType says that acl_type is not known.
var ErrType = errors.New("ACL Type does not exist")

// ParseSubject reads a type such as default:user, and a name or a number. A name that the host
// does not know gives a subject that no file has, since an earlier state may be about to add it.
func ParseSubject(kind, name string) (Subject, error) {
	rest := strings.TrimPrefix(strings.TrimPrefix(kind, "default:"), "d:")
	s := Subject{Default: rest != kind, id: -1}
	switch rest {
	case "user", "u":
		s.tag = owner
		if user, known := account.UserNamed(name); known {
			s.id = user.UID
		}
	case "group", "g":
		s.tag = owningGroup
		if group, known := account.GroupNamed(name); known {
			s.id = group.GID
		}
	case "mask", "m":
		s.tag, name = mask, ""
	case "other", "o":
		s.tag, name = other, ""
	default:
		return s, ErrType
	}
	if name != "" {
		s.tag <<= 1 // the named kind follows the owner's
	}
	if number, err := strconv.Atoi(name); err == nil {
		s.id = number
	}
	// In setfacl's syntax, these characters of a name are written in octal.
	name = strings.NewReplacer(`\`, `\134`, ":", `\072`, ",", `\054`, " ", `\040`, "\n", `\012`, "\t", `\011`).Replace(name)
	s.text = rest[:1] + ":" + name
	if s.Default {
		s.text = "d:" + s.text
	}
	return s, nil
}

// Perms returns what a file grants a subject, and whether it has such an entry.
func (f *File) Perms(s Subject) (Perms, bool) {
	entries := f.access
	if s.Default {
		entries = f.defaults
	}
	for _, e := range entries {
		if e.tag == s.tag && (e.id == s.id || e.tag&(namedUser|namedGroup) == 0) {
			return e.perms, true
		}
	}
	return 0, false
}

// Wish is permissions as they are declared.
type Wish struct {
	Perms
	// Search is X: execute for folders, and for files that are executable already.
	Search bool
}

// ParseWish reads letters out of rwxX-, or one octal digit.
func ParseWish(text string) (w Wish, err error) {
	if len(text) == 1 && text[0] >= '0' && text[0] <= '7' {
		return Wish{Perms: Perms(text[0] - '0')}, nil
	} else if strings.Trim(text, "rwxX-") != "" {
		return w, function.Invalid("perms must be made of r, w, x, X and -, not '%s'", text)
	}
	for i, letter := range "rwx" {
		if strings.ContainsRune(text, letter) {
			w.Perms |= 4 >> i
		}
	}
	w.Search = strings.Contains(text, "X") && w.Perms&1 == 0
	return w, nil
}

// Grants reports whether a file gives a subject what is wished. Only folders have default entries.
func (f *File) Grants(s Subject, w Wish) bool {
	perms, listed := f.Perms(s)
	switch {
	case s.Default && !f.IsDir():
		return true
	case w.Search:
		return listed && (perms == w.Perms|1 || perms == w.Perms && !f.IsDir())
	}
	return listed && perms == w.Perms
}

func setfacl(ctx context.Context, e *env.Env, recurse bool, paths []string, args ...string) error {
	if len(paths) == 0 {
		return errNoFiles
	}
	if recurse {
		args = append(args, "--recursive")
	}
	result, err := e.Exec(ctx, slices.Concat([]string{"setfacl"}, args, []string{"--"}, paths)...)
	return cmp.Or(err, result.Err("setfacl"))
}

var errNoFiles = errors.New("You need to specify at least one file or directory to work with!")

// Grant sets the entries of some subjects.
func Grant(ctx context.Context, e *env.Env, subjects []Subject, w Wish, recurse bool, paths ...string) error {
	perms := w.String()
	if w.Search {
		perms = perms[:2] + "X"
	}
	var args []string
	for _, s := range subjects {
		args = append(args, "--modify", s.text+":"+perms)
	}
	return setfacl(ctx, e, recurse, paths, args...)
}

// Revoke removes the entries of some subjects.
func Revoke(ctx context.Context, e *env.Env, subjects []Subject, recurse bool, paths ...string) error {
	var args []string
	for _, s := range subjects {
		args = append(args, "--remove", s.text)
	}
	return setfacl(ctx, e, recurse, paths, args...)
}

// Wipe removes every entry but those of the mode.
func Wipe(ctx context.Context, e *env.Env, recurse bool, paths ...string) error {
	return setfacl(ctx, e, recurse, paths, "--remove-all")
}
