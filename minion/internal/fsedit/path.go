package fsedit

import (
	"cmp"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/natron-salt/natron/minion/internal/account"
)

// ExpandUser is Python's os.path.expanduser.
func ExpandUser(path string) string {
	rest, ok := strings.CutPrefix(path, "~")
	if !ok {
		return path
	}
	name, _, _ := strings.Cut(rest, "/")
	home := cmp.Or(os.Getenv("HOME"), account.Current().Home)
	if name != "" {
		user, ok := account.UserNamed(name)
		if !ok {
			return path
		}
		home = user.Home
	}
	return cmp.Or(strings.TrimRight(home, "/")+rest[len(name):], "/")
}

// Exists reports whether path leads to anything.
func Exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// Present is Exists, and also true for a broken link.
func Present(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// IsDir reports whether path leads to a folder.
func IsDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// IsFile reports whether path leads to a regular file.
func IsFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

// IsLink reports whether path is a symbolic link.
func IsLink(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.Mode()&fs.ModeSymlink != 0
}

// maxLinks is how many links the kernel follows in one path.
const maxLinks = 40

// Resolve follows path while it is a link, also to a file that is not there yet.
func Resolve(path string) string {
	for range maxLinks {
		target, err := os.Readlink(path)
		if err != nil {
			break
		}
		if !filepath.IsAbs(target) {
			folder, err := filepath.EvalSymlinks(filepath.Dir(path))
			if err != nil {
				break
			}
			target = filepath.Join(folder, target)
		}
		path = target
	}
	return path
}

// Within reports whether path is folder or lies below it, by their text alone.
func Within(folder, path string) bool {
	relative, err := filepath.Rel(folder, path)
	return err == nil && filepath.IsLocal(relative)
}

// LinkCount returns the number of names that a file has.
func LinkCount(info fs.FileInfo) int { return int(info.Sys().(*syscall.Stat_t).Nlink) }
