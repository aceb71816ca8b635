package keys

import (
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sys/unix"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/sys/atomicfile"
)

// maxKeyFile bounds a key file. The largest key has under 3 kB.
const maxKeyFile = 64 << 10

// stateFolders is in the order in which Salt looks, should an id be in several.
var stateFolders = [...]struct {
	state  subject.KeyState
	folder subject.Folder
}{
	{subject.KeyRejected, subject.FolderRejected}, {subject.KeyAccepted, subject.FolderAccepted},
	{subject.KeyPending, subject.FolderPending},
}

func folderOf(state subject.KeyState) subject.Folder {
	for _, f := range stateFolders {
		if f.state == state {
			return f.folder
		}
	}
	return ""
}

// filing is what the folders hold, or should hold, for one id.
type filing struct {
	state  subject.KeyState
	pem    string
	denied string
}

// folders are Salt's key folders in pki_dir.
type folders struct{ dir string }

func (f folders) path(folder subject.Folder, id subject.MinionID) string {
	return filepath.Join(f.dir, string(folder), id)
}

// private is the folder of Natron's own files.
func (f folders) private() string { return filepath.Join(f.dir, "natron") }

func (f folders) create() error {
	err := os.MkdirAll(f.private(), 0o700)
	for _, folder := range append(subject.Folders(), autosignFolder) {
		err = errors.Join(err, os.MkdirAll(f.path(folder, ""), 0o755))
	}
	return err
}

// mark changes whenever the files of an id do. It is 0 for no files.
type mark uint64

// unsure is the mark of files that could change again without changing their times.
const unsure mark = 1

// survey returns the mark of every id that has a file, of about an expected number.
func (f folders) survey(expected int) (map[subject.MinionID]mark, error) {
	marks := make(map[subject.MinionID]mark, expected)
	for _, folder := range subject.Folders() {
		dir, err := os.Open(f.path(folder, ""))
		if errors.Is(err, os.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, err
		}
		names, err := dir.Readdirnames(0)
		now := time.Now()
		fd := int(dir.Fd())
		for _, name := range names {
			var info unix.Stat_t
			failed := unix.Fstatat(fd, name, &info, 0)
			if !isKeyName(name) || info.Mode&unix.S_IFMT == unix.S_IFDIR {
				continue
			}
			tick := 20 * time.Millisecond
			if info.Ctim.Nsec == 0 { // the file system counts in seconds
				tick = 2 * time.Second
			}
			if failed != nil || now.Sub(time.Unix(info.Ctim.Unix())) < tick || marks[name] == unsure {
				marks[name] = unsure
			} else {
				marks[name] += markOf(folder, &info)
			}
		}
		if err = errors.Join(err, dir.Close()); err != nil {
			return nil, err
		}
	}
	return marks, nil
}

func markOf(folder subject.Folder, info *unix.Stat_t) mark {
	text := append(make([]byte, 0, 64), folder...)
	for _, n := range [...]uint64{info.Ino, uint64(info.Size), uint64(info.Ctim.Nano())} {
		text = binary.BigEndian.AppendUint64(text, n)
	}
	return mark(xxhash.Sum64(text))
}

// isKeyName leaves out hidden files, as Salt does: its key cache and editors' swap files.
func isKeyName(name string) bool { return wire.ValidID(name) && !strings.HasPrefix(name, ".") }

func (f folders) readFile(folder subject.Folder, id subject.MinionID) (pem string, found bool, err error) {
	info, err := os.Stat(f.path(folder, id))
	if errors.Is(err, os.ErrNotExist) || err == nil && !info.Mode().IsRegular() {
		return "", false, nil
	}
	if err == nil && info.Size() > maxKeyFile {
		err = errors.New(f.path(folder, id) + " is too large to be a key: remove it")
	}
	if err != nil {
		return "", false, err
	}
	text, err := os.ReadFile(f.path(folder, id))
	return wire.CleanPEM(string(text)), err == nil, err
}

func (f folders) read(id subject.MinionID) (files filing, err error) {
	if files.denied, _, err = f.readFile(subject.FolderDenied, id); err != nil {
		return files, err
	}
	for _, place := range stateFolders {
		pem, found, err := f.readFile(place.folder, id)
		if found || err != nil {
			files.state, files.pem = place.state, pem
			return files, err
		}
	}
	return files, nil
}

// write turns the files of an id from have into want. The caller syncs the folders.
func (f folders) write(id subject.MinionID, have, want filing) error {
	set := func(folder subject.Folder, pem string, keep bool) error {
		if keep {
			return atomicfile.Stage(f.private(), f.path(folder, id), []byte(pem+"\n"), 0o644)
		}
		if err := os.Remove(f.path(folder, id)); !errors.Is(err, os.ErrNotExist) {
			return err
		}
		return nil
	}
	var err error
	if have.denied != want.denied {
		err = set(subject.FolderDenied, want.denied, want.denied != "")
	}
	// The new file comes before the old one goes, so a crash in between deletes nothing.
	if want.state != subject.KeyAbsent && (have.state != want.state || have.pem != want.pem) {
		err = errors.Join(err, set(folderOf(want.state), want.pem, true))
	}
	for _, place := range stateFolders {
		if place.state != want.state && err == nil {
			err = set(place.folder, "", false)
		}
	}
	return err
}

func (f folders) sync() (err error) {
	for _, folder := range subject.Folders() {
		err = errors.Join(err, atomicfile.SyncDir(f.path(folder, "")))
	}
	return err
}
