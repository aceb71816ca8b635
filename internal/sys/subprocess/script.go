package subprocess

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
)

const byteOrderMark = "\uFEFF"

// head returns the first bytes of a regular file. It leaves anything else, such as a pipe, unread.
func head(path string) (text string, executable bool) {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() {
		return "", false
	}
	start, n := make([]byte, 256), 0
	if file, err := os.Open(path); err == nil { // whoever reads or runs it next meets the same fault
		n, _ = file.Read(start)
		file.Close()
	}
	return string(start[:n]), info.Mode()&0o111 != 0
}

// Is tells a program from a data file or a template by its first bytes. No chain of renderers begins with a slash.
// An executable file counts even behind a byte order mark, so that running it names that fault.
func Is(path string) bool {
	text, executable := head(path)
	if executable {
		text = strings.TrimPrefix(text, byteOrderMark)
	}
	return strings.HasPrefix(text, "#!/") || strings.HasPrefix(text, "#! /") || strings.HasPrefix(text, "\x7fELF")
}

// Explain replaces the error of a script that did not start, if its first line is the cause.
// The kernel says only that there is no such file, or that the format is wrong.
func Explain(cmd *exec.Cmd, err error) error {
	if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOEXEC) {
		return err
	}
	path := cmd.Path
	if !filepath.IsAbs(path) {
		path = filepath.Join(cmd.Dir, path)
	}
	text, _ := head(path)
	line, _, _ := strings.Cut(text, "\n")
	interpreter, isScript := strings.CutPrefix(line, "#!")
	words := strings.Fields(interpreter)
	switch {
	case strings.HasPrefix(line, byteOrderMark+"#!"):
		return errors.New("the script begins with a byte order mark; save it without one")
	case !isScript || len(words) == 0:
		return err
	case strings.Contains(line, "\r"):
		return errors.New("the script's lines end with a carriage return, as on Windows; save it with Unix line ends")
	}
	if _, missing := os.Stat(words[0]); missing != nil {
		return fmt.Errorf("the script's interpreter %q is missing; install it, or correct the first line", words[0])
	}
	return err
}
