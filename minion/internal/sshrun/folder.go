package sshrun

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/natron-salt/natron/internal/protocol/sshrpc"
)

// folder is the private folder. Each run holds a shared lock on it, which keeps another's wipe away.
type folder struct {
	path string
	lock *os.File
}

// enter takes the current folder, which the starting script has found to be this user's.
func enter() (*folder, error) {
	path, err := syscall.Getwd() // not $PWD, which may lead through links
	if err != nil {
		return nil, err
	}
	for above := path; above != "/"; {
		above = filepath.Dir(above)
		info, err := os.Stat(above)
		if err != nil {
			return nil, err
		}
		owner := int(info.Sys().(*syscall.Stat_t).Uid)
		trusted := owner == 0 || owner == os.Geteuid() || strconv.Itoa(owner) == os.Getenv("SUDO_UID")
		if !trusted || info.Mode()&0o002 != 0 && info.Mode()&os.ModeSticky == 0 {
			return nil, fmt.Errorf("another user can replace what is in %s, so %s is not private: set another thin_dir", above, path)
		}
	}
	lock, err := os.Open(".")
	if err != nil {
		return nil, err
	}
	_ = syscall.Flock(int(lock.Fd()), syscall.LOCK_SH) // some file systems have no locks
	return &folder{path, lock}, lock.Chmod(0o700)
}

// wipe removes this run's own folder, and the standing one unless another run is using it.
func (f *folder) wipe(job sshrpc.Job) error {
	parent := filepath.Dir(f.path)
	err := os.RemoveAll(f.path)
	if job.Standing != "" {
		err = errors.Join(err, removeIdle(filepath.Join(parent, filepath.Base(job.Standing))))
	}
	if job.OwnParent {
		_ = syscall.Rmdir(parent) // fails if it holds anything else
	}
	return err
}

func removeIdle(path string) error {
	dir, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_DIRECTORY, 0)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer dir.Close()
	if info, err := dir.Stat(); err != nil || int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid() {
		return fmt.Errorf("%s belongs to another user", path)
	}
	busy := errors.Is(syscall.Flock(int(dir.Fd()), syscall.LOCK_EX|syscall.LOCK_NB), syscall.EWOULDBLOCK)
	entries, _ := dir.ReadDir(-1)
	for _, entry := range entries {
		busy = busy || strings.HasPrefix(entry.Name(), sshrpc.UploadPrefix) && !olderThan(entry, time.Hour)
	}
	if busy {
		return fmt.Errorf("another run is using %s", path)
	}
	return os.RemoveAll(path)
}

func olderThan(entry os.DirEntry, age time.Duration) bool {
	info, err := entry.Info()
	return err == nil && time.Since(info.ModTime()) > age
}

// settleUpload gives an upload its lasting name, once it is whole and on disk.
// The binary checks itself, since a host need not have sha256sum.
func settleUpload(upload, hash, name string) error {
	file, err := os.Open(upload)
	if err != nil {
		return err
	}
	defer file.Close()
	sum := sha256.New()
	if _, err := io.Copy(sum, file); err != nil {
		return err
	}
	if got := fmt.Sprintf("%x", sum.Sum(nil)); got != hash {
		return fmt.Errorf("its SHA-256 is %s, not %s", got, hash)
	}
	if err := file.Sync(); err != nil {
		return err
	}
	entries, _ := os.ReadDir(".")
	for _, entry := range entries {
		isUpload := strings.HasPrefix(entry.Name(), sshrpc.UploadPrefix)
		isBinary := strings.HasPrefix(entry.Name(), sshrpc.BinaryPrefix)
		if (isUpload || isBinary) && olderThan(entry, 24*time.Hour) {
			_ = os.Remove(entry.Name()) // whoever still wants it uploads it again
		}
	}
	return os.Rename(upload, name)
}
