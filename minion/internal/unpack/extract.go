package unpack

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Extract writes the archive into an existing folder, and returns the names it holds.
func (a Archive) Extract(ctx context.Context, target string) (names []string, err error) {
	root, err := os.OpenRoot(target)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	x := &extractor{Archive: a, root: root, isRoot: os.Geteuid() == 0, buffer: make([]byte, 128<<10)}
	defer x.leaveFolder()
	var folders []entry // get their mode and time last, since they may be read-only
	err = a.walk(ctx, func(e entry) error {
		if e.local != "" || a.Strip == 0 {
			if a.SlashFolders && e.mode.IsDir() {
				e.name = strings.TrimSuffix(e.name, "/") + "/"
			}
			names = append(names, e.name)
		}
		if e.local == "" {
			return nil
		}
		if e.mode.IsDir() {
			folders = append(folders, e)
		}
		if err := x.write(e); err != nil {
			return fmt.Errorf("cannot extract %s into %s: %w", e.name, target, err)
		}
		return nil
	})
	for _, e := range slices.Backward(folders) {
		if err == nil {
			err = x.describe(e)
		}
	}
	return names, err
}

// extractor writes entries below one root.
type extractor struct {
	Archive
	root   *os.Root
	isRoot bool // the process may give files away
	buffer []byte

	// The folder of the last file stays open, since the next is mostly beside it, and root opens each step of a path.
	folder     *os.File
	folderName string
}

func (x *extractor) enterFolder(name string) (err error) {
	if x.folder != nil && x.folderName == name {
		return nil
	}
	x.leaveFolder()
	if err := x.root.MkdirAll(name, 0o777); err != nil {
		return err
	}
	x.folder, err = x.root.OpenFile(name, os.O_RDONLY|unix.O_DIRECTORY, 0)
	x.folderName = name
	return err
}

func (x *extractor) leaveFolder() {
	if x.folder != nil {
		x.folder.Close()
		x.folder = nil
	}
}

func (x *extractor) write(e entry) error {
	if e.mode.IsDir() {
		return x.root.MkdirAll(e.local, 0o777)
	}
	if err := x.enterFolder(path.Dir(e.local)); err != nil {
		return err
	}
	if e.mode.IsRegular() && !e.hard {
		return x.writeFile(e)
	}
	x.leaveFolder() // a new link may change where its name leads
	if err := x.root.Remove(e.local); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	switch {
	case e.hard:
		target, err := x.localName(e.link)
		if err != nil {
			return err
		}
		return x.root.Link(target, e.local)
	case e.mode&fs.ModeSymlink == 0:
		return errors.New("it is a device or a pipe, which only the tar program extracts; see the argument options")
	}
	if err := x.root.Symlink(e.link, e.local); err != nil {
		return err
	}
	return x.describe(e)
}

// create makes a new file in the open folder. With O_EXCL, that follows no link.
func (x *extractor) create(e entry) (*os.File, error) {
	mode := uint32(0o600)
	if x.NoModes {
		mode = 0o666
	}
	for {
		fd, err := unix.Openat(int(x.folder.Fd()), path.Base(e.local), unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, mode)
		switch {
		case err == nil:
			return os.NewFile(uintptr(fd), e.local), nil
		case !errors.Is(err, unix.EINTR):
			return nil, &fs.PathError{Op: "open", Path: e.local, Err: err}
		}
	}
}

func (x *extractor) writeFile(e entry) error {
	content, err := e.open()
	if err != nil {
		return err
	}
	defer content.Close()
	f, err := x.create(e)
	if errors.Is(err, fs.ErrExist) {
		if err = x.root.Remove(e.local); err == nil {
			f, err = x.create(e)
		}
	}
	if err != nil {
		return err
	}
	// Without ReadFrom and WriteTo, which would each make a buffer of their own.
	_, err = io.CopyBuffer(struct{ io.Writer }{f}, struct{ io.Reader }{content}, x.buffer)
	if err != nil {
		return errors.Join(err, f.Close(), x.root.Remove(e.local)) // a part must not pass for the file
	}
	described := x.describeFile(f, e)
	if err := f.Close(); err != nil {
		return errors.Join(err, x.root.Remove(e.local))
	}
	return described
}

func (x *extractor) setsOwner(e entry) bool { return !x.NoOwners && e.uid >= 0 && x.isRoot }

// describeFile is describe for a file that is open in the open folder.
func (x *extractor) describeFile(f *os.File, e entry) error {
	if x.setsOwner(e) {
		if err := f.Chown(e.uid, e.gid); err != nil {
			return err
		}
	}
	if !x.NoModes {
		if err := f.Chmod(e.mode); err != nil {
			return err
		}
	}
	if e.modified.IsZero() {
		return nil
	}
	at := unix.NsecToTimespec(e.modified.UnixNano())
	return unix.UtimesNanoAt(int(x.folder.Fd()), path.Base(e.local), []unix.Timespec{at, at}, unix.AT_SYMLINK_NOFOLLOW)
}

// describe gives an extracted entry its owner, mode and time.
func (x *extractor) describe(e entry) error {
	if x.setsOwner(e) {
		if err := x.root.Lchown(e.local, e.uid, e.gid); err != nil {
			return err
		}
	}
	if e.mode&fs.ModeSymlink != 0 {
		return nil
	}
	if !x.NoModes {
		if err := x.root.Chmod(e.local, e.mode); err != nil {
			return err
		}
	}
	return x.root.Chtimes(e.local, e.modified, e.modified)
}
