package modules

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/env"
	"github.com/natron-salt/natron/minion/internal/files"
	"github.com/natron-salt/natron/minion/internal/fsedit"
	"github.com/natron-salt/natron/minion/internal/source"
)

// localPath is a path on the minion, in which a leading ~ is a home folder.
type localPath string

func (p *localPath) UnmarshalValue(v any) error {
	var text string
	err := function.Convert(v, &text)
	*p = localPath(fsedit.ExpandUser(text))
	return err
}

// absolutePath is a localPath that must not depend on the working folder.
type absolutePath string

func (p *absolutePath) UnmarshalValue(v any) error {
	if err := (*localPath)(p).UnmarshalValue(v); err != nil || filepath.IsAbs(string(*p)) {
		return err
	}
	return fmt.Errorf("must be an absolute path, not %q", string(*p))
}

type onePath struct {
	Path localPath `arg:"path,required"`
}

type followedPath struct {
	onePath
	Follow bool `arg:"follow_symlinks" default:"true"`
}

// plain declares a function that needs nothing but its arguments.
func plain[A, R any](name, doc string, run func(A) (R, error)) *env.Func {
	return function.Define(name, doc, func(_ context.Context, _ *Env, a A) (R, error) { return run(a) })
}

func fileFunctions() []*env.Func {
	return slices.Concat(fileQueries(), fileOwners(), fileChanges(), fileTextFunctions(), []*env.Func{
		function.Define("file.find", "Find files, and print or delete them.", fileFind),
	})
}

func fileQueries() []*env.Func {
	test := func(name, doc string, holds func(string) bool) *env.Func {
		return plain(name, doc, func(a onePath) (bool, error) { return holds(string(a.Path)), nil })
	}
	text := func(name, doc string, change func(string) string) *env.Func {
		return plain(name, doc, func(a struct {
			Path string `arg:"path,required"`
		}) (string, error) {
			return change(a.Path), nil
		})
	}
	return []*env.Func{
		test("file.file_exists", "Tell whether a path is a file.", fsedit.IsFile),
		test("file.directory_exists", "Tell whether a path is a folder.", fsedit.IsDir),
		plain("file.is_link", "Tell whether a path is a symbolic link.", func(a struct {
			onePath
			NoStat bool `arg:"nostat" doc:"Ask only the parent folder, in case the path is a dead mount."`
		}) (bool, error) {
			if !a.NoStat {
				return fsedit.IsLink(a.path()), nil
			}
			entries, err := os.ReadDir(filepath.Dir(a.path()))
			return slices.ContainsFunc(entries, func(entry os.DirEntry) bool {
				return entry.Name() == filepath.Base(a.path()) && entry.Type() == os.ModeSymlink
			}), err
		}),
		test("file.is_hardlink", "Tell whether a file has several names.", func(path string) bool {
			info, err := os.Lstat(path)
			return err == nil && !info.IsDir() && fsedit.LinkCount(info) > 1
		}),
		test("file.path_exists_glob", "Tell whether any path matches a glob.", func(pattern string) bool {
			found, _ := filepath.Glob(pattern)
			return found != nil
		}),
		text("file.basename", "Return the last part of a path.", func(path string) string { return path[strings.LastIndexByte(path, '/')+1:] }),
		text("file.dirname", "Return a path without its last part.", func(path string) string {
			head, _ := filepath.Split(path)
			return cmp.Or(strings.TrimRight(head, "/"), head)
		}),
		text("file.normpath", "Return the shortest form of a path.", filepath.Clean),
		plain("file.pardir", "Return the name of the parent folder.", func(none) (string, error) { return "..", nil }),
		plain("file.join", "Join paths. An absolute one starts afresh.", func(a struct {
			Parts []string `arg:"*args"`
		}) (joined string, _ error) {
			for _, part := range a.Parts {
				if joined == "" || strings.HasPrefix(part, "/") {
					joined = part
				} else {
					joined = strings.TrimSuffix(joined, "/") + "/" + part
				}
			}
			return joined, nil
		}),
		plain("file.stats", "Describe a path.", fileStats),
		plain("file.lstat", "Return the fields of lstat(2), or nothing.", func(a onePath) (*value.Dict, error) {
			var st syscall.Stat_t
			if known := syscall.Lstat(string(a.Path), &st) == nil; !known {
				return nil, nil
			}
			return value.NewDict("st_atime", epoch(st.Atim), "st_ctime", epoch(st.Ctim), "st_gid", int(st.Gid), "st_mode", int(st.Mode),
				"st_mtime", epoch(st.Mtim), "st_nlink", value.Of(st.Nlink), "st_size", int(st.Size), "st_uid", int(st.Uid)), nil
		}),
		plain("file.statvfs", "Describe the file system of a path.", func(a onePath) (map[string]any, error) {
			var st unix.Statfs_t
			err := unix.Statfs(string(a.Path), &st)
			return map[string]any{
				"f_bavail": st.Bavail, "f_bfree": st.Bfree, "f_blocks": st.Blocks, "f_bsize": st.Bsize, "f_favail": st.Ffree,
				"f_ffree": st.Ffree, "f_files": st.Files, "f_flag": st.Flags &^ 0x20, "f_frsize": st.Frsize, "f_namemax": st.Namelen,
			}, err
		}),
		plain("file.access", "Tell whether the minion has a right on a path: f, r, w or x.", func(a struct {
			onePath
			Mode string `arg:"mode,required"`
		}) (bool, error) {
			right, ok := map[string]uint32{"f": unix.F_OK, "r": unix.R_OK, "w": unix.W_OK, "x": unix.X_OK}[a.Mode]
			if !ok {
				return false, function.Invalid("Invalid mode specified.")
			}
			return unix.Access(string(a.Path), right) == nil, nil
		}),
		plain("file.readlink", "Return the target of a link.", func(a struct {
			onePath
			Canonical bool `arg:"canonicalize"`
		}) (string, error) {
			if !filepath.IsAbs(a.path()) {
				return "", function.Invalid("Path to link must be absolute: %s", a.Path)
			} else if !fsedit.IsLink(string(a.Path)) {
				return "", function.Invalid("A valid link was not specified: %s", a.Path)
			} else if a.Canonical {
				return realPath(string(a.Path)), nil
			}
			return os.Readlink(string(a.Path))
		}),
		plain("file.readdir", "List a folder.", func(a onePath) ([]string, error) {
			entries, err := os.ReadDir(string(a.Path))
			names := []string{".", ".."}
			for _, entry := range entries {
				names = append(names, entry.Name())
			}
			return names, err
		}),
		plain("file.get_hash", "Return the digest of a file.", fileHash).Alias("file.get_sum"),
		plain("file.check_hash", "Tell whether a file has a digest, given as HEX or TYPE:HEX.", func(a struct {
			onePath
			Hash string `arg:"file_hash,required"`
		}) (bool, error) {
			want, err := source.ParseHash(a.Hash)
			if err != nil {
				return false, err
			}
			have, err := files.HashFile(string(a.Path), want.Type)
			return have == want, err
		}),
		plain("file.diskusage", "Return the bytes in the files below a path.", fileDiskUsage),
		function.Define("file.list_backups", "List the backups of a file, newest first.", fileListBackups).Alias("file.list_backup"),
	}
}

func epoch(t syscall.Timespec) float64 { return float64(t.Sec) + float64(t.Nsec)/1e9 }

func realPath(path string) string {
	path = fsedit.Resolve(path)
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		path = resolved
	}
	absolute, _ := filepath.Abs(path)
	return absolute
}

func fileHash(a struct {
	onePath
	Form      string `arg:"form" default:"sha256"`
	ChunkSize int    `arg:"chunk_size" doc:"Has no effect."`
}) (string, error) {
	digest, err := files.HashFile(string(a.Path), a.Form)
	return digest.Sum, err
}

func fileStats(a struct {
	onePath
	HashType string `arg:"hash_type"`
	Follow   bool   `arg:"follow_symlinks" default:"true"`
}) (*value.Dict, error) {
	path := string(a.Path)
	var st syscall.Stat_t
	if (!a.Follow || syscall.Stat(path, &st) != nil) && syscall.Lstat(path, &st) != nil {
		return nil, fmt.Errorf("Path not found: %s", path)
	}
	stats := value.NewDict("inode", value.Of(st.Ino), "uid", int(st.Uid), "gid", int(st.Gid), "group", fsedit.Group(int(st.Gid)).Value(),
		"user", fsedit.User(int(st.Uid)).Value(), "atime", epoch(st.Atim), "mtime", epoch(st.Mtim), "ctime", epoch(st.Ctim),
		"size", int(st.Size), "mode", fsedit.ModeOf(st.Mode).String())
	if a.HashType != "" {
		digest, err := files.HashFile(path, a.HashType)
		if stats.Set("sum", digest.Sum); err != nil {
			return nil, err
		}
	}
	target, _ := filepath.Abs(path)
	if a.Follow {
		target = realPath(path)
	}
	stats.Update(value.NewDict("type", fileType(st.Mode), "target", target))
	return stats, nil
}

func fileType(mode uint32) string {
	return map[uint32]string{
		syscall.S_IFREG: "file", syscall.S_IFDIR: "dir", syscall.S_IFCHR: "char", syscall.S_IFBLK: "block",
		syscall.S_IFLNK: "link", syscall.S_IFIFO: "pipe", syscall.S_IFSOCK: "socket",
	}[mode&syscall.S_IFMT]
}

func fileDiskUsage(a onePath) (total int64, err error) {
	seen := map[uint64]bool{}
	err = filepath.WalkDir(realPath(string(a.Path)), func(path string, _ os.DirEntry, err error) error {
		var st syscall.Stat_t
		if syscall.Stat(path, &st) == nil && fileType(st.Mode) == "file" && !seen[st.Ino] {
			seen[st.Ino], total = true, total+st.Size
		}
		return err
	})
	return total, err
}

func fileListBackups(_ context.Context, e *Env, a struct {
	onePath
	Limit int `arg:"limit"`
}) (*value.Dict, error) {
	listed := value.NewDict()
	for i, backup := range fsedit.Backups(e.Config.Cachedir, string(a.Path)) {
		if a.Limit == 0 || i < a.Limit {
			listed.Set(i, value.NewDict("Backup Time", backup.Made.Format("Mon Jan 02 2006 15:04:05.000000"), "Size", int(backup.Size), "Location", backup.Path))
		}
	}
	return listed, nil
}

type ownersArgs struct {
	User  fsedit.Owner `arg:"user"`
	Group fsedit.Owner `arg:"group"`
}

func fileOwners() []*env.Func {
	field := func(name, doc string, pick func(fsedit.Info) any) *env.Func {
		return plain(name, doc, func(a followedPath) (any, error) {
			info, err := fsedit.Stat(string(a.Path), a.Follow)
			if err != nil {
				return nil, fmt.Errorf("Path not found: %s", a.Path)
			}
			return pick(info), nil
		})
	}
	number := func(id int, known bool) (any, error) {
		if !known || id < 0 {
			return "", nil
		}
		return id, nil
	}
	chown := func(name, doc string, follow bool) *env.Func {
		return plain(name, doc, func(a struct {
			onePath
			ownersArgs
		}) (any, error) {
			_, err := fsedit.Perms{User: a.User, Group: a.Group}.Apply(string(a.Path), follow, false)
			return nil, err
		})
	}
	type userArg struct {
		User fsedit.Owner `arg:"user,required,alias=uid"`
	}
	type groupArg struct {
		Group fsedit.Owner `arg:"group,required,alias=gid"`
	}
	return []*env.Func{
		field("file.get_uid", "Return the uid of a path.", func(i fsedit.Info) any { return i.UID }),
		field("file.get_gid", "Return the gid of a path.", func(i fsedit.Info) any { return i.GID }),
		field("file.get_user", "Return the owner of a path.", func(i fsedit.Info) any { return fsedit.User(i.UID).Value() }),
		field("file.get_group", "Return the group of a path.", func(i fsedit.Info) any { return fsedit.Group(i.GID).Value() }),
		field("file.get_mode", "Return the mode of a path.", func(i fsedit.Info) any { return i.Mode.String() }),
		plain("file.user_to_uid", "Return a user's uid, or empty text.", func(a userArg) (any, error) { return number(a.User.UID()) }),
		plain("file.group_to_gid", "Return a group's gid, or empty text.", func(a groupArg) (any, error) { return number(a.Group.GID()) }),
		plain("file.uid_to_user", "Return the name for a uid.", func(a userArg) (any, error) {
			uid, _ := a.User.UID()
			return fsedit.User(uid).Value(), nil
		}),
		plain("file.gid_to_group", "Return the name for a gid.", func(a groupArg) (any, error) {
			gid, _ := a.Group.GID()
			return fsedit.Group(gid).Value(), nil
		}),
		chown("file.chown", "Set the owner and the group of a path.", true),
		chown("file.lchown", "Set the owner and the group of a link.", false),
		plain("file.chgrp", "Set the group of a path.", func(a struct {
			onePath
			groupArg
		}) (any, error) {
			_, err := fsedit.Perms{Group: a.Group}.Apply(string(a.Path), true, false)
			return nil, err
		}),
		plain("file.set_mode", "Set the mode of a path.", func(a struct {
			onePath
			Mode fsedit.Mode `arg:"mode,required"`
		}) (string, error) {
			_, err := fsedit.Perms{Mode: a.Mode}.Apply(string(a.Path), true, false)
			return a.Mode.String(), err
		}),
	}
}

type folderArgs struct {
	Path localPath `arg:"path,required,alias=dir_path,alias=name"`
	ownersArgs
	Mode fsedit.Mode `arg:"mode"`
}

func (a folderArgs) make(path string) error {
	return fsedit.MakeFolder(path, fsedit.Perms{User: a.User, Group: a.Group, Mode: a.Mode})
}

type twoPaths struct {
	From absolutePath `arg:"src,required"`
	To   absolutePath `arg:"dst,required,alias=path"`
}

func fileChanges() []*env.Func {
	return []*env.Func{
		plain("file.mkdir", "Make a folder and its parents.", func(a folderArgs) (bool, error) { return true, a.make(string(a.Path)) }).
			Alias("file.makedirs_perms"),
		plain("file.makedirs", "Make the folder that holds a path.", func(a folderArgs) (any, error) {
			if parent := filepath.Dir(string(a.Path)); fsedit.IsDir(parent) {
				return "Directory '" + parent + "' already exists", nil
			}
			return nil, a.make(filepath.Dir(string(a.Path)))
		}),
		plain("file.touch", "Make a file, or set its times.", func(a struct {
			Path  localPath `arg:"name,required"`
			Atime any       `arg:"atime" doc:"Seconds since 1970; now by default."`
			Mtime any       `arg:"mtime"`
		}) (bool, error) {
			var atime, mtime function.Opt[int]
			if function.Convert(a.Atime, &atime) != nil || function.Convert(a.Mtime, &mtime) != nil {
				return false, function.Invalid("atime and mtime must be integers")
			}
			return true, fsedit.Touch(string(a.Path), atime, mtime, fsedit.Mode{})
		}),
		plain("file.truncate", "Cut a file to a length.", func(a struct {
			onePath
			Length int64 `arg:"length,required"`
		}) (any, error) {
			return nil, os.Truncate(string(a.Path), a.Length)
		}),
		plain("file.remove", "Remove a file, a link or a folder with its content.", func(a struct {
			Path  absolutePath `arg:"path,required"`
			Force bool         `arg:"force,keyword" doc:"Has no effect."`
		}) (bool, error) {
			if filepath.Clean(string(a.Path)) == "/" {
				return false, function.Invalid(`Refusing to remove "/"`)
			}
			return fsedit.Present(string(a.Path)), os.RemoveAll(string(a.Path))
		}),
		plain("file.rmdir", "Remove an empty folder.", fileRmdir),
		plain("file.rename", "Rename a path within one file system.", func(a twoPaths) (bool, error) { return true, os.Rename(string(a.From), string(a.To)) }),
		plain("file.link", "Make a hard link.", func(a twoPaths) (bool, error) { return true, os.Link(string(a.From), string(a.To)) }),
		plain("file.move", "Move a path.", func(a struct {
			twoPaths
			OnlyRename bool `arg:"disallow_copy_and_unlink" doc:"Act as file.rename."`
		}) (any, error) {
			to := string(a.To)
			if a.OnlyRename {
				return true, os.Rename(string(a.From), to)
			}
			if fsedit.IsDir(to) {
				to = filepath.Join(to, filepath.Base(string(a.From)))
			}
			if err := fsedit.Move(string(a.From), to); err != nil {
				return nil, fmt.Errorf("Unable to move '%s' to '%s': %w", a.From, a.To, err)
			}
			return value.NewDict("result", true, "comment", fmt.Sprintf("'%s' moved to '%s'", a.From, a.To)), nil
		}),
		plain("file.copy", "Copy a file, or with recurse a folder.", fileCopy),
		plain("file.symlink", "Make a symbolic link at path to src.", func(a struct {
			Target string `arg:"src,required"`
			onePath
			Force  bool `arg:"force"`
			Atomic bool `arg:"atomic"`
			Follow bool `arg:"follow_symlinks" default:"true" doc:"Has no effect."`
		}) (bool, error) {
			path := a.path()
			switch have, err := os.Readlink(path); {
			case !filepath.IsAbs(path):
				return false, function.Invalid("Link path must be absolute: %s", path)
			case err == nil && filepath.Clean(have) == filepath.Clean(a.Target):
				return true, nil
			case a.Force || a.Atomic:
			case err == nil:
				return false, fmt.Errorf("Found existing symlink: %s", path)
			case fsedit.Present(path):
				return false, fmt.Errorf("Existing path is not a symlink: %s", path)
			}
			return true, fsedit.Symlink(a.Target, path, fsedit.Perms{})
		}),
		function.Define("file.restore_backup", "Put a backup in a file's place, and keep a backup of that.", func(_ context.Context, e *Env, a struct {
			onePath
			ID int `arg:"backup_id,required"`
		}) (*value.Dict, error) {
			path := string(a.Path)
			backups := fsedit.Backups(e.Config.Cachedir, path)
			if a.ID < 0 || a.ID >= len(backups) {
				return value.NewDict("result", false, "comment", fmt.Sprintf("backup_id '%d' does not exist for %s", a.ID, path)), nil
			}
			if fsedit.Exists(path) {
				if err := fsedit.Backup(e.Config.Cachedir, path); err != nil {
					return nil, err
				}
			}
			return value.NewDict("result", true, "comment", "Successfully restored "+backups[a.ID].Path+" to "+path),
				fsedit.CopyTree(backups[a.ID].Path, path, os.Geteuid() == 0)
		}),
	}
}

func fileCopy(a struct {
	twoPaths
	Recurse bool `arg:"recurse"`
	Replace bool `arg:"remove_existing"`
}) (bool, error) {
	from, to := fsedit.Resolve(string(a.From)), string(a.To)
	info, err := fsedit.Stat(from, true)
	switch {
	case err != nil:
		return false, fmt.Errorf("No such file or directory '%s'", a.From)
	case !fsedit.IsDir(from) && !fsedit.IsDir(to):
		perms := info.Perms()
		if os.Geteuid() != 0 {
			perms = fsedit.Perms{Mode: info.Mode}
		}
		return true, fsedit.CopyFile(from, fsedit.Resolve(to), perms)
	case !a.Recurse:
		return false, function.Invalid("Cannot copy overwriting a directory without recurse flag set to true!")
	case a.Replace && fsedit.Within(to, from):
		return false, errors.New("remove_existing would remove the source")
	case a.Replace:
		err = os.RemoveAll(to)
	}
	return true, cmp.Or(err, os.MkdirAll(filepath.Dir(to), 0o777), fsedit.CopyTree(from, to, os.Geteuid() == 0))
}
