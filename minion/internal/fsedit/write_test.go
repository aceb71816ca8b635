package fsedit

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"
)

// spy calls look whenever Write asks for content.
type spy struct {
	io.Reader
	look func()
}

func (s spy) Read(p []byte) (int, error) {
	s.look()
	return s.Reader.Read(p)
}

func TestNewContentIsPrivateUntilItIsComplete(t *testing.T) {
	folder := t.TempDir()
	path := filepath.Join(folder, "f")
	if err := WriteText(path, "old", Perms{Mode: ModeOf(0o644)}); err != nil {
		t.Fatal(err)
	}
	err := Write(path, spy{iotest.OneByteReader(strings.NewReader("secret")), func() {
		staged, _ := filepath.Glob(folder + "/.f*")
		if info, _ := Stat(staged[0], false); info.Mode.Bits != 0o600 {
			t.Errorf("the staged file has mode %s", info.Mode)
		}
		if text, _ := ReadText(path); text != "old" {
			t.Errorf("a reader finds %q", text)
		}
	}}, Perms{Mode: ModeOf(0o640)})
	text, _ := ReadText(path)
	if info, _ := Stat(path, false); err != nil || text != "secret" || info.Mode.Bits != 0o640 {
		t.Errorf("got %q with mode %s, %v", text, info.Mode, err)
	}
}

func TestFailedWriteLeavesTheOldFile(t *testing.T) {
	folder := t.TempDir()
	if err := WriteText(folder+"/f", "old", Perms{}); err != nil {
		t.Fatal(err)
	}
	err := Write(folder+"/f", io.MultiReader(strings.NewReader("half"), iotest.ErrReader(errors.New("lost"))), Perms{})
	entries, _ := os.ReadDir(folder)
	if text, _ := ReadText(folder + "/f"); err == nil || text != "old" || len(entries) != 1 {
		t.Errorf("got %q, %v, and the files %v", text, err, entries)
	}
}
