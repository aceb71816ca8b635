// Package sysconf reads and changes small settings of the host, a file for
// each: sysctl, the time zone, alternatives and debconf. It also declares their
// execution functions.
package sysconf

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/natron-salt/natron/internal/atomicfile"
	"github.com/natron-salt/natron/internal/minion/env"
)

type nameArgs struct {
	Name string `arg:"name,required"`
}

// Functions returns the sysctl, timezone, alternatives and debconf execution functions.
func Functions() []*env.Func {
	return slices.Concat(sysctlFunctions(), timezoneFunctions(), alternativesFunctions(), debconfFunctions())
}

// readOr returns a file's content, or fallback if there is no such file.
func readOr(path, fallback string) (string, error) {
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return fallback, nil
	}
	return string(text), err
}

// rewrite replaces a file, or the one that it links to, and keeps its mode.
func rewrite(path, text string) error {
	mode := fs.FileMode(0o644)
	if real, err := filepath.EvalSymlinks(path); err == nil {
		path = real
	}
	if info, err := os.Stat(path); err == nil {
		mode = info.Mode().Perm()
	}
	return cmp.Or(os.MkdirAll(filepath.Dir(path), 0o755), atomicfile.Write(path, []byte(text), mode))
}
