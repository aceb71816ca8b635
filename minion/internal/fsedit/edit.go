package fsedit

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/codecs"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/textedit"
)

// Suffix is the argument backup of the editing functions: what to add to the name of the copy, or False for no copy.
type Suffix string

// UnmarshalValue implements function.Unmarshaler.
func (s *Suffix) UnmarshalValue(v any) error {
	switch {
	case !value.Truth(v):
		*s = ""
	case v == true:
		*s = ".bak"
	default:
		*s = Suffix(value.Str(v))
	}
	return nil
}

// TimedSuffix returns the suffix of file.line's backup, if one is wanted.
func TimedSuffix(wanted bool) Suffix {
	if !wanted {
		return ""
	}
	return Suffix(time.Now().Format(".2006-01-02-15-04-05"))
}

// Edited is a text file before and after an edit.
type Edited struct{ Before, After string }

// Changed reports whether the edit made a difference.
func (e Edited) Changed() bool { return e.Before != e.After }

// Diff returns the unified diff.
func (e Edited) Diff() string { return textedit.Diff(e.Before, e.After) }

// Shown is what Salt's editing functions return: the diff, or else whether there is one.
func (e Edited) Shown(showChanges bool) any {
	if showChanges {
		return e.Diff()
	}
	return e.Changed()
}

// Edit passes a text file through change and, unless dry is set, writes back the result if it differs.
func Edit(path string, backup Suffix, dry bool, change func(string) (string, error)) (Edited, error) {
	return EditIn("", path, backup, dry, change)
}

// EditIn is Edit for a file in an encoding, if one is named.
func EditIn(encoding, path string, backup Suffix, dry bool, change func(string) (string, error)) (Edited, error) {
	path = Resolve(path)
	before, err := ReadText(path)
	if errors.Is(err, fs.ErrNotExist) {
		return Edited{}, function.Invalid("File not found: %s", path)
	} else if err != nil {
		return Edited{}, err
	}
	if encoding != "" {
		if before, err = codecs.Decode(before, encoding); err != nil {
			return Edited{}, fmt.Errorf("%s: %w", path, err)
		}
	} else if !textedit.IsText(before) {
		return Edited{}, function.Invalid("Cannot perform string replacements on a binary file: %s", path)
	}
	after, err := change(before)
	if err != nil {
		return Edited{}, err
	}
	edited := Edited{before, after}
	if dry || !edited.Changed() {
		return edited, nil
	}
	if after, err = codecs.Encode(after, encoding, "strict"); err != nil {
		return Edited{}, fmt.Errorf("%s: %w", path, err)
	}
	if backup != "" {
		if err := CopyTree(path, path+string(backup), os.Geteuid() == 0); err != nil {
			return Edited{}, fmt.Errorf("Unable to create the backup file of %s: %w", path, err)
		}
	}
	return edited, WriteText(path, after, Perms{})
}

// backupFolder is where the backups of the files in a folder are kept.
func backupFolder(cachedir, folder string) string {
	return filepath.Join(cachedir, "file_backup", folder)
}

// Backup keeps a copy of a file in cachedir, under the name that Salt gives it.
func Backup(cachedir, path string) error {
	folder, now := backupFolder(cachedir, filepath.Dir(path)), time.Now()
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return err
	}
	name := fmt.Sprintf("%s_%s_%06d_%d", filepath.Base(path), now.Format("Mon_Jan_02_15:04:05"), now.Nanosecond()/1000, now.Year())
	return CopyTree(path, filepath.Join(folder, name), os.Geteuid() == 0)
}

// Kept is one backup of a file.
type Kept struct {
	Path string
	Made time.Time
	Size int64
}

// Backups returns the backups of a file, newest first.
func Backups(cachedir, path string) (all []Kept) {
	folder := backupFolder(cachedir, filepath.Dir(path))
	entries, _ := os.ReadDir(folder)
	for _, entry := range entries {
		stamp, _ := strings.CutPrefix(entry.Name(), filepath.Base(path)+"_")
		const clock = len("Mon_Jan_02_15:04:05")
		if len(stamp) <= clock {
			continue
		}
		made, err := time.Parse("Mon Jan 02 15:04:05.000000 2006", strings.ReplaceAll(stamp[:clock]+"."+stamp[clock+1:], "_", " "))
		if info, infoErr := entry.Info(); err == nil && infoErr == nil {
			all = append(all, Kept{filepath.Join(folder, entry.Name()), made, info.Size()})
		}
	}
	slices.SortFunc(all, func(a, b Kept) int { return b.Made.Compare(a.Made) })
	return all
}
