package unpack

import (
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// Differs reports whether a folder has another content than the archive in any of its files, or another target in
// any of its symbolic links.
func (a Archive) Differs(ctx context.Context, target string) (bool, error) {
	differing := map[string]bool{}
	err := a.walk(ctx, func(e entry) error {
		if e.local == "" || e.hard || !e.mode.IsRegular() && e.mode&fs.ModeSymlink == 0 {
			return nil
		}
		same, err := e.isAt(filepath.Join(target, e.local))
		if same { // of two entries with one name, the later counts
			delete(differing, e.local)
		} else {
			differing[e.local] = true
		}
		return err
	})
	return len(differing) > 0, err
}

func (e entry) isAt(path string) (bool, error) {
	if e.mode&fs.ModeSymlink != 0 {
		link, _ := os.Readlink(path) // what is no link differs
		return link == e.link, nil
	}
	if info, err := os.Lstat(path); err != nil || !info.Mode().IsRegular() {
		return false, nil //nolint:nilerr // what is missing differs
	}
	wanted, inArchive := digestOf(e.open)
	found, onDisk := digestOf(func() (io.ReadCloser, error) { return os.Open(path) })
	return wanted == found, errors.Join(inArchive, onDisk)
}

func digestOf(open func() (io.ReadCloser, error)) (string, error) {
	r, err := open()
	if err != nil {
		return "", err
	}
	defer r.Close()
	sum := sha256.New()
	_, err = io.Copy(sum, r)
	return string(sum.Sum(nil)), err
}
