// Package fsedit changes files for states and execution functions: owners and
// modes, whole contents, folders and copies.
//
// A file is replaced atomically, and its new content is at no time readable
// more widely than its final owner and mode allow.
package fsedit

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/account"
)

// Mode is a file mode as states write it: 644, "0644" or "keep". The zero value asks for none.
type Mode struct {
	Bits uint32
	Set  bool
	Keep bool // take the mode of the source
}

// ModeOf returns the mode with the permission bits of an st_mode.
func ModeOf(bits uint32) Mode { return Mode{Bits: bits & 0o7777, Set: true} }

// UnmarshalValue reads the digits of v as octal.
func (m *Mode) UnmarshalValue(v any) error {
	text := strings.TrimPrefix(strings.Trim(value.Str(v), `"'`), "0o")
	if text == "" || v == false || strings.EqualFold(text, "keep") {
		*m = Mode{Keep: text != "" && v != false}
		return nil
	}
	bits, err := strconv.ParseUint(text, 8, 12)
	if err != nil {
		return fmt.Errorf("must be a file mode in octal, such as 0644, not %s", value.Repr(v))
	}
	*m = ModeOf(uint32(bits))
	return nil
}

func (m Mode) String() string { return fmt.Sprintf("%04o", m.Bits) }

// Or returns m if it is set, and other otherwise.
func (m Mode) Or(other Mode) Mode {
	if m.Set {
		return m
	}
	return other
}

// ForFolders returns the mode of the folders made for a file: whoever has any right may enter.
func (m Mode) ForFolders() Mode {
	m.Bits &= 0o777
	for shift := 0; shift < 9; shift += 3 {
		if m.Bits>>shift&7 != 0 {
			m.Bits |= 1 << shift
		}
	}
	return m
}

// Umask returns the umask of the process, as it was at the first call.
var Umask = sync.OnceValue(func() uint32 {
	mask := syscall.Umask(0o077)
	syscall.Umask(mask)
	return uint32(mask)
})

// Owner is a user or a group, by name or by number. The zero value asks for none.
type Owner struct{ v any }

// Named returns the owner with a name or a number.
func Named[T string | int](v T) Owner { return Owner{v} }

// UnmarshalValue reads a name or a number.
func (o *Owner) UnmarshalValue(v any) error {
	switch v.(type) {
	case string, int:
		if *o = (Owner{v}); v == "" {
			o.v = nil
		}
	default:
		if value.Truth(v) {
			return fmt.Errorf("must be a name or a number, not %s", value.TypeName(v))
		}
	}
	return nil
}

// Set reports whether an owner is asked for.
func (o Owner) Set() bool { return o.v != nil }

// Value returns the owner as it was given, or nil.
func (o Owner) Value() any { return o.v }

func (o Owner) String() string { return value.Str(o.v) }

// UID returns the number of a user, -1 for none, and false for an unknown name.
func (o Owner) UID() (int, bool) {
	return o.number(func(name string) (int, bool) {
		user, ok := account.UserNamed(name)
		return user.UID, ok
	})
}

// GID is UID for a group.
func (o Owner) GID() (int, bool) {
	return o.number(func(name string) (int, bool) {
		group, ok := account.GroupNamed(name)
		return group.GID, ok
	})
}

func (o Owner) number(lookUp func(string) (int, bool)) (int, bool) {
	switch v := o.v.(type) {
	case int:
		return v, true
	case string:
		if id, ok := lookUp(v); ok {
			return id, true
		}
		if id, err := strconv.Atoi(v); err == nil {
			return id, true
		}
	}
	return -1, o.v == nil
}

// User returns the owner with a uid, by name if it has one.
func User(uid int) Owner {
	if user, ok := account.UserWithID(uid); ok {
		return Named(user.Name)
	}
	return Named(uid)
}

// Group is User for a gid.
func Group(gid int) Owner {
	if group, ok := account.GroupWithID(gid); ok {
		return Named(group.Name)
	}
	return Named(gid)
}

// PrimaryGroup returns the group of a user; none if the user is unknown.
func PrimaryGroup(user Owner) Owner {
	uid, _ := user.UID()
	if entry, ok := account.UserWithID(uid); ok {
		return Group(entry.GID)
	}
	return Owner{}
}

// Info is the owner and the mode that a file has.
type Info struct {
	UID, GID int
	Mode     Mode
	Link     bool
}

// Stat returns the Info of a path, or of the link itself unless follow is set. A broken link stands for itself.
func Stat(path string, follow bool) (Info, error) {
	var st syscall.Stat_t
	if !follow || syscall.Stat(path, &st) != nil {
		if err := syscall.Lstat(path, &st); err != nil {
			return Info{}, &fs.PathError{Op: "stat", Path: path, Err: err}
		}
	}
	return Info{int(st.Uid), int(st.Gid), ModeOf(st.Mode), st.Mode&syscall.S_IFMT == syscall.S_IFLNK}, nil
}

// Perms returns all that a copy of the file needs.
func (i Info) Perms() Perms { return Perms{Named(i.UID), Named(i.GID), i.Mode} }

// Perms is the owner and the mode that a file should have. What is not set is left alone.
type Perms struct {
	User, Group Owner
	Mode        Mode
}

// IDs returns the uid and the gid, with -1 for one that is not set.
func (p Perms) IDs() (uid, gid int, err error) {
	uid, knownUser := p.User.UID()
	gid, knownGroup := p.Group.GID()
	problem := ""
	if !knownUser {
		problem = fmt.Sprintf("User %s is not available ", p.User)
	}
	if !knownGroup {
		problem += fmt.Sprintf("Group %s is not available", p.Group)
	}
	if problem != "" {
		return uid, gid, errors.New(problem)
	}
	return uid, gid, nil
}

// Changes returns what differs from have, under the keys user, group and mode. A link has no mode.
func (p Perms) Changes(have Info) *value.Dict {
	changes := value.NewDict()
	if uid, _ := p.User.UID(); p.User.Set() && uid != have.UID {
		changes.Set("user", p.User.v)
	}
	if gid, _ := p.Group.GID(); p.Group.Set() && gid != have.GID {
		changes.Set("group", p.Group.v)
	}
	if p.Mode.Set && !have.Link && p.Mode.Bits != have.Mode.Bits {
		changes.Set("mode", p.Mode.String())
	}
	return changes
}

// Apply gives path its owner and mode, or under dry only looks, and returns the Changes.
func (p Perms) Apply(path string, follow, dry bool) (*value.Dict, error) {
	have, err := Stat(path, follow)
	if err != nil {
		return nil, err
	}
	changes := p.Changes(have)
	if dry || changes.Len() == 0 {
		return changes, nil
	}
	if changes.Has("user") || changes.Has("group") {
		uid, gid, err := p.IDs()
		if err != nil {
			return nil, err
		}
		chown := os.Lchown
		if follow && !have.Link {
			chown = os.Chown
		}
		if err := chown(path, uid, gid); err != nil {
			return nil, fmt.Errorf("Failed to change the owner: %w", err)
		}
	}
	// A new owner clears the setuid bit, so the mode is set in any case.
	if mode := p.Mode.Or(have.Mode); !have.Link {
		if err := syscall.Chmod(path, mode.Bits); err != nil {
			return nil, fmt.Errorf("Failed to change mode to %s: %s: %w", mode, path, err)
		}
	}
	return changes, nil
}
