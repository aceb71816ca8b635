package fsedit

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/sys/lazyregexp"
	"github.com/natron-salt/natron/internal/sys/textfile"
	"github.com/natron-salt/natron/minion/internal/files"
)

// MaxText bounds a file that is read whole to be edited.
const MaxText = 256 << 20

// ReadText returns the content of a file of up to MaxText bytes.
func ReadText(path string) (string, error) { return textfile.ReadUpTo(path, MaxText) }

// stagingName matches the temporary names that Write, Symlink and package atomicfile make.
var stagingName = lazyregexp.New(`(?s)^(\..+)?\.natron-?\d+$`)

// IsStaging reports whether path is where new content waits until it is renamed into place.
func IsStaging(path string) bool { return stagingName().MatchString(filepath.Base(path)) }

// WriteText replaces the file that path leads to. See Write.
func WriteText(path, text string, perms Perms) error {
	return Write(Resolve(path), strings.NewReader(text), perms)
}

// Write replaces path, even if it is a link, with content. What perms leaves
// open is kept from the old file, as are its extended attributes; a new file
// follows the umask. A file that cannot be replaced, such as a mount point or
// one in /proc, is overwritten in place.
func Write(path string, content io.Reader, perms Perms) error {
	uid, gid, err := perms.IDs()
	if err != nil {
		return err
	}
	mode := perms.Mode.Or(ModeOf(0o666 &^ Umask()))
	old, err := Stat(path, false)
	replacing := err == nil && !old.Link
	if replacing {
		if mode = perms.Mode.Or(old.Mode); uid < 0 {
			uid = old.UID
		}
		if gid < 0 {
			gid = old.GID
		}
		if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
			return overwrite(path, content, perms)
		}
	}
	base := filepath.Base(path)
	staged, err := os.CreateTemp(filepath.Dir(path), "."+base[:min(len(base), 100)]+".natron*")
	if err != nil {
		if replacing && !errors.Is(err, syscall.ENOSPC) && !errors.Is(err, syscall.EDQUOT) {
			return overwrite(path, content, perms)
		}
		return fmt.Errorf("cannot write %s: %w", path, errors.Unwrap(err))
	}
	defer os.Remove(staged.Name())
	defer staged.Close()
	if _, err := io.Copy(staged, content); err != nil {
		return fmt.Errorf("cannot write %s: %w", path, err)
	}
	inPlace := func() error {
		if _, err := staged.Seek(0, io.SeekStart); err != nil {
			return err
		}
		return overwrite(path, staged, perms)
	}
	if err := staged.Chown(uid, gid); err != nil {
		if replacing {
			return inPlace() // we may be allowed to write another's file, but not to make one
		}
		return fmt.Errorf("cannot set the owner of %s: %w", path, errors.Unwrap(err))
	}
	if replacing {
		copyAttributes(path, staged, mode == old.Mode)
	}
	if err := errors.Join(syscall.Fchmod(int(staged.Fd()), mode.Bits), staged.Sync()); err != nil {
		return fmt.Errorf("cannot write %s: %w", path, err)
	}
	if err = os.Rename(staged.Name(), path); errors.Is(err, syscall.EBUSY) {
		return inPlace()
	} else if err != nil {
		return fmt.Errorf("cannot replace %s: %w", path, errors.Unwrap(err))
	}
	return nil
}

func overwrite(path string, content io.Reader, perms Perms) error {
	if _, err := perms.Apply(path, true, false); err != nil {
		return err
	}
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_TRUNC, 0)
	if err != nil {
		return err
	}
	_, err = io.Copy(f, content)
	return errors.Join(err, f.Close())
}

// copyAttributes carries over the SELinux label and the like, as far as the file system allows. An access
// list holds a mode of its own, so it goes along only when the mode stays. What vouches for the old content never does.
func copyAttributes(from string, to *os.File, sameMode bool) {
	names, data := make([]byte, 4096), make([]byte, 64<<10)
	n, _ := unix.Listxattr(from, names)
	for name := range strings.SplitSeq(string(names[:max(n, 0)]), "\x00") {
		if name == "" || name == "security.capability" || name == "security.ima" || name == "security.evm" ||
			name == "system.posix_acl_access" && !sameMode {
			continue
		}
		if size, err := unix.Getxattr(from, name, data); err == nil {
			_ = unix.Fsetxattr(int(to.Fd()), name, data[:size], 0)
		}
	}
}

// MakeFolder makes path and its missing parents, each with perms.
func MakeFolder(path string, perms Perms) error {
	path = filepath.Clean(path)
	if IsDir(path) {
		return nil
	}
	if err := MakeFolder(filepath.Dir(path), perms); err != nil {
		return err
	}
	first := fs.FileMode(0o777)
	if perms.Mode.Set {
		first = 0o700
	}
	if err := os.Mkdir(path, first); err != nil && !IsDir(path) {
		return err
	}
	_, err := perms.Apply(path, true, false)
	return err
}

// CopyFile copies the content of one file to another, as Write does.
func CopyFile(from, to string, perms Perms) error {
	f, err := os.Open(from)
	if err != nil {
		return err
	}
	defer f.Close()
	return Write(to, f, perms)
}

// CopyTree copies a file, a link or a folder with its modes and times. Owners are kept if keepOwners is set.
func CopyTree(from, to string, keepOwners bool) error {
	if Within(from, to) {
		return fmt.Errorf("cannot copy %s into itself, to %s", from, to)
	}
	info, err := os.Lstat(from)
	if err != nil {
		return err
	}
	st := info.Sys().(*syscall.Stat_t)
	perms := Perms{Mode: ModeOf(st.Mode)}
	if keepOwners {
		perms.User, perms.Group = Named(int(st.Uid)), Named(int(st.Gid))
	}
	switch {
	case info.Mode()&fs.ModeSymlink != 0:
		target, err := os.Readlink(from)
		if err != nil {
			return err
		}
		return Symlink(target, to, perms)
	case info.IsDir():
		err = copyFolder(from, to, keepOwners, perms)
	case info.Mode().IsRegular():
		err = CopyFile(from, to, perms)
	default:
		err = fmt.Errorf("cannot copy %s: it is neither a file, a link nor a folder", from)
	}
	if err != nil {
		return err
	}
	return os.Chtimes(to, info.ModTime(), info.ModTime())
}

func copyFolder(from, to string, keepOwners bool, perms Perms) error {
	entries, err := os.ReadDir(from)
	if err != nil {
		return err
	}
	if err := os.Mkdir(to, 0o700); err != nil && !IsDir(to) {
		return err
	}
	for _, entry := range entries {
		if err := CopyTree(filepath.Join(from, entry.Name()), filepath.Join(to, entry.Name()), keepOwners); err != nil {
			return err
		}
	}
	_, err = perms.Apply(to, true, false)
	return err
}

// Move renames from to to, or copies and removes it across file systems.
func Move(from, to string) error {
	err := syscall.Rename(from, to)
	if errors.Is(err, syscall.EXDEV) {
		if err = CopyTree(from, to, os.Geteuid() == 0); err == nil {
			err = os.RemoveAll(from)
		}
	}
	return err
}

// Symlink atomically makes path a link to target, in place of any file or link there.
func Symlink(target, path string, perms Perms) error {
	folder, err := os.MkdirTemp(filepath.Dir(path), ".natron*")
	if err != nil {
		return fmt.Errorf("cannot make %s: %w", path, errors.Unwrap(err))
	}
	defer os.RemoveAll(folder)
	staged := filepath.Join(folder, "link")
	if err := os.Symlink(target, staged); err != nil {
		return err
	}
	if _, err := perms.Apply(staged, false, false); err != nil {
		return err
	}
	return os.Rename(staged, path)
}

// Touch makes a file if it is missing, with mode if that is set, and sets its times. The default for each is now.
func Touch(path string, atime, mtime function.Opt[int], mode Mode) error {
	if !Exists(path) {
		if err := WriteText(path, "", Perms{Mode: mode}); err != nil {
			return err
		}
	}
	when := func(t function.Opt[int]) unix.Timespec {
		if !t.Set {
			return unix.Timespec{Nsec: unix.UTIME_NOW}
		}
		return unix.NsecToTimespec(int64(t.Value) * 1e9)
	}
	if err := unix.UtimesNano(path, []unix.Timespec{when(atime), when(mtime)}); err != nil {
		return &fs.PathError{Op: "touch", Path: path, Err: err}
	}
	return nil
}

// SameContent reports whether two regular files can be read and are equal.
func SameContent(a, b string) bool {
	if !IsFile(a) || !IsFile(b) {
		return false
	}
	first, err := files.HashFile(a, "sha256")
	second, otherErr := files.HashFile(b, "sha256")
	return err == nil && otherErr == nil && first == second
}
