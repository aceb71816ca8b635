// Package install puts Natron in place under Salt's names, and takes it away again.
//
// It writes only where a host's own files beat a package's: below /usr/local and
// /etc/systemd/system. So Salt's packages stay whole, and may be upgraded or removed.
// It keeps no record: its own files are known by where they point, or by a mark in them.
package install

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/natron-salt/natron/internal/sys/atomicfile"
)

const (
	mark = "# Written by `natron links add`, and taken away by `natron links remove`.\n"
	// aside is the suffix of a file that was in the way.
	aside = ".before-natron"
	// BinDir is where the commands go, and UnitDir the services.
	BinDir  = "/usr/local/bin"
	UnitDir = "/etc/systemd/system"
)

// File is one link or file under a Salt name.
type File struct {
	Path         string
	target, text string // one of them
}

// Command returns the link by which binary acts as a program.
func Command(name, binary string) File {
	return File{Path: filepath.Join(BinDir, name), target: binary}
}

// Service returns the unit salt-DAEMON.service. Whether it is enabled, and its drop-ins, go by the name and so carry over.
func Service(daemon, binary string) File {
	return File{Path: filepath.Join(UnitDir, "salt-"+daemon+".service"), text: mark + Unit("salt", daemon, binary)}
}

// Script returns a file of shell code. The mark goes last, since zsh reads the first line.
func Script(path, text string) File { return File{Path: path, text: text + mark} }

// State says what is at a file's path.
type State int

// The states.
const (
	Absent State = iota
	Ours
	Foreign
	Masked // a unit that must not start
)

// State looks at the file below root.
func (f File) State(root string) (State, error) {
	path := filepath.Join(root, f.Path)
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return Absent, nil
	case err != nil:
		return Foreign, err
	case info.Mode().Type() == fs.ModeSymlink:
		target, err := os.Readlink(path)
		if target == os.DevNull {
			return Masked, err
		}
		// An earlier Natron may have lived elsewhere.
		if f.target != "" && (target == f.target || filepath.Base(target) == "natron") {
			return Ours, err
		}
		return Foreign, err
	case f.text != "" && info.Mode().IsRegular():
		if text, err := os.ReadFile(path); err != nil || strings.Contains(string(text), mark) {
			return Ours, err
		}
	}
	return Foreign, nil
}

// Add puts the files in place below root, and tells say of each change. It changes nothing if one of them cannot be.
func Add(root string, files []File, say func(string)) error {
	states := make([]State, len(files))
	for i, f := range files {
		var err error
		if states[i], err = f.State(root); err != nil {
			return err
		}
		if _, err := os.Lstat(filepath.Join(root, f.Path+aside)); err == nil && states[i] == Foreign {
			return fmt.Errorf("%s is in the way, and %[1]s%s is there too, so nothing was changed: remove the one that you do not need", f.Path, aside)
		}
	}
	for i, f := range files {
		path := filepath.Join(root, f.Path)
		switch states[i] {
		case Masked:
			say(f.Path + " is masked, and stays so")
			continue
		case Foreign:
			if err := os.Rename(path, path+aside); err != nil {
				return err
			}
			say("moved " + f.Path + " to " + f.Path + aside)
		}
		if err := f.write(path); err != nil {
			return fmt.Errorf("%w; `natron links remove` undoes what was done", err)
		}
		say("added " + f.Path)
	}
	return nil
}

func (f File) write(path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	if f.target == "" {
		return atomicfile.Write(path, []byte(f.text), 0o644)
	}
	fresh := path + ".natron-new"
	_ = os.Remove(fresh) // left by a run that was cut short
	if err := os.Symlink(f.target, fresh); err != nil {
		return err
	}
	return os.Rename(fresh, path)
}

// Remove takes those of the files away that are Natron's, and puts back what they had displaced.
func Remove(root string, files []File, say func(string)) error {
	for _, f := range files {
		path := filepath.Join(root, f.Path)
		state, err := f.State(root)
		if err == nil && state == Ours {
			if err = os.Remove(path); err == nil {
				say("removed " + f.Path)
			}
		}
		if err != nil {
			return err
		}
		if _, err := os.Lstat(path + aside); err != nil {
			continue
		}
		if state != Ours && state != Absent {
			say(f.Path + " is not Natron's, so " + f.Path + aside + " stays")
		} else if err := os.Rename(path+aside, path); err != nil {
			return err
		} else {
			say("put back the earlier " + f.Path)
		}
	}
	return nil
}
