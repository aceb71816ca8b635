package states

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/sys/atomicfile"
	"github.com/natron-salt/natron/minion/internal/files"
	"github.com/natron-salt/natron/minion/internal/fsedit"
)

// The cache records which archives each folder holds now: one file for each, named by the archive's digest. It has the
// ID of the state and then the archive's paths, separated by NUL. An extraction removes the records of the archives
// that it overwrites, whatever their names were, so going back to an earlier version is noticed too.
const recordSuffix = ".extracted"

func (x *extraction) recordFolder() string {
	return filepath.Join(x.e.Config.Cachedir, "archive_hash", filepath.Clean(x.root))
}

func (x *extraction) recordOf(digest string) string {
	return filepath.Join(x.recordFolder(), cmp.Or(digest, "unknown")+recordSuffix)
}

// holds reports whether the folder is known to hold the archive with this digest.
func (x *extraction) holds(digest string) bool {
	return digest != "" && fsedit.Exists(x.recordOf(digest))
}

// otherVersions returns the records of the archives whose place this one takes: those that share a file with it, or
// whose files are gone. An archive that another state of this run extracts is a layer beside it, not a version of it.
func (x *extraction) otherVersions(digest string) (records []string) {
	entries, _ := os.ReadDir(x.recordFolder())
	for _, entry := range entries {
		record := filepath.Join(x.recordFolder(), entry.Name())
		if !strings.HasSuffix(record, recordSuffix) || record == x.recordOf(digest) {
			continue
		}
		text, _ := fsedit.ReadText(record) // a record that cannot be read names no file
		id, list, _ := strings.Cut(text, "\x00")
		paths := strings.Split(list, "\x00")
		isOwn := func(path string) bool {
			_, found := slices.BinarySearch(x.contents.Files, path)
			return found
		}
		if !x.isOtherState(id) && slices.ContainsFunc(paths, isOwn) || !fsedit.Present(x.root+paths[0]) {
			records = append(records, record)
		}
	}
	// Earlier releases kept only the digest, under the source's name.
	name, _, _ := strings.Cut(files.Redact(x.from.Location), "?")
	byName := filepath.Join(x.recordFolder(), filepath.Base(name)+".digest")
	if old, err := os.ReadFile(byName); err == nil && string(old) != digest {
		records = append(records, byName)
	}
	return records
}

func (x *extraction) isOtherState(id string) bool {
	for _, c := range x.e.Step.Chunks() {
		if c.ID == id && id != x.e.Step.ID && c.Module == "archive" {
			return true
		}
	}
	return false
}

// record notes that the folder holds this archive, in place of its other versions.
func (x *extraction) record(digest string) error {
	err := os.MkdirAll(x.recordFolder(), 0o700)
	for _, record := range x.otherVersions(digest) {
		err = errors.Join(err, os.Remove(record))
	}
	text := x.e.Step.ID + "\x00" + strings.Join(x.contents.Files, "\x00")
	return errors.Join(err, atomicfile.Write(x.recordOf(digest), []byte(text), 0o600))
}
