package fsedit

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/natron-salt/natron/internal/sys/atomicfile"
)

// ReadOr returns a file's content, or fallback if there is no such file.
func ReadOr(path, fallback string) (string, error) {
	text, err := ReadText(path)
	if errors.Is(err, fs.ErrNotExist) {
		return fallback, nil
	}
	return text, err
}

// WriteConfig replaces a file of the system's configuration, or the one that it links to.
// It keeps the mode, since the file may hold a password. A new file is readable by all, whatever the umask.
func WriteConfig(path, text string) error {
	mode := fs.FileMode(0o644)
	if real, err := filepath.EvalSymlinks(path); err == nil {
		path = real
	}
	if info, err := os.Stat(path); err == nil {
		mode = info.Mode().Perm()
	}
	return cmp.Or(os.MkdirAll(filepath.Dir(path), 0o755), atomicfile.Write(path, []byte(text), mode))
}
