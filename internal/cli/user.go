package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/natron-salt/natron/internal/config"
)

// SwitchUser makes the process the configured user, after handing that user
// the daemon's folders. It does nothing if no user is set or it is that user.
func SwitchUser(cfg *config.Common) error {
	if cfg.User == "" {
		return nil
	}
	account, err := user.Lookup(cfg.User)
	if err != nil {
		return cfg.Errorf("user", "names '%s', who is not in /etc/passwd; create that user or change the option", cfg.User)
	}
	uid, _ := strconv.Atoi(account.Uid)
	gid, _ := strconv.Atoi(account.Gid)
	if uid == os.Geteuid() {
		return nil
	}
	if os.Geteuid() != 0 {
		return cfg.Errorf("user", "names '%s'; start as that user or as root", cfg.User)
	}
	for _, dir := range []string{cfg.PKIDir, cfg.Cachedir, cfg.SockDir} {
		if err := handOver(dir, uid, gid); err != nil {
			return fmt.Errorf("cannot give %s to user %s: %w", dir, cfg.User, err)
		}
	}
	if filepath.IsAbs(cfg.LogFile) && os.MkdirAll(filepath.Dir(cfg.LogFile), 0o755) == nil {
		// The log reports its own faults when it is first written.
		if file, err := os.OpenFile(cfg.LogFile, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o640); err == nil {
			_ = file.Chown(uid, gid)
			file.Close()
		}
	}
	groups := []int{gid}
	ids, _ := account.GroupIds()
	for _, id := range ids {
		if n, err := strconv.Atoi(id); err == nil && n != gid {
			groups = append(groups, n)
		}
	}
	if err := errors.Join(syscall.Setgroups(groups), syscall.Setgid(gid), syscall.Setuid(uid)); err != nil {
		return fmt.Errorf("cannot become user %s: %w", cfg.User, err)
	}
	return errors.Join(os.Setenv("HOME", account.HomeDir), os.Setenv("USER", cfg.User), os.Setenv("LOGNAME", cfg.User))
}

// AsUser runs work with the configured user as the owner of what it creates, and then goes back to root.
func AsUser(cfg *config.Common, work func() error) error {
	if cfg.User == "" || os.Geteuid() != 0 {
		return work()
	}
	account, err := user.Lookup(cfg.User)
	if err != nil {
		return cfg.Errorf("user", "names '%s', who is not in /etc/passwd; create that user or change the option", cfg.User)
	}
	uid, _ := strconv.Atoi(account.Uid)
	gid, _ := strconv.Atoi(account.Gid)
	ownGID := os.Getegid()
	if err := errors.Join(syscall.Setegid(gid), syscall.Seteuid(uid)); err != nil {
		return fmt.Errorf("cannot become user %s: %w", cfg.User, err)
	}
	return errors.Join(work(), syscall.Seteuid(0), syscall.Setegid(ownGID))
}

// handOver leaves alone a folder that the user owns already: root must not
// walk a tree that another user can rearrange.
func handOver(dir string, uid, gid int) error {
	if err := os.MkdirAll(filepath.Dir(dir), 0o755); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o750); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	info, err := os.Stat(dir)
	if err != nil || int(info.Sys().(*syscall.Stat_t).Uid) == uid {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	return fs.WalkDir(root.FS(), ".", func(path string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		return root.Lchown(path, uid, gid)
	})
}
