// Package atomicfile replaces small files so that a reader, or a crash, finds
// the old content or the new and never a mixture.
package atomicfile

import (
	"errors"
	"os"
	"path/filepath"
)

// Write puts data at path and returns once it is on disk.
func Write(path string, data []byte, mode os.FileMode) error {
	if err := Stage(filepath.Dir(path), path, data, mode); err != nil {
		return err
	}
	return SyncDir(filepath.Dir(path))
}

// Stage is Write with the temporary file in the folder aside, for a target
// folder in which every name has a meaning. It leaves SyncDir to the caller.
func Stage(aside, path string, data []byte, mode os.FileMode) error {
	f, err := os.CreateTemp(aside, ".natron-*")
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	if err = errors.Join(err, f.Chmod(mode), f.Sync(), f.Close()); err == nil {
		err = os.Rename(f.Name(), path)
	}
	if err != nil {
		_ = os.Remove(f.Name())
	}
	return err
}

// SyncDir makes the creations, renames and removals in a folder durable.
func SyncDir(dir string) error {
	d, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(d.Sync(), d.Close())
}
