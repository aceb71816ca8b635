// Package textfile reads a user's file whole, up to a bound. A path may name a disk image or a device by mistake.
package textfile

import (
	"fmt"
	"io"
	"os"
	"strings"
)

// MaxSize bounds a file that is parsed, such as a template, a roster or a configuration.
const MaxSize = 64 << 20

// Read returns the text of a file of up to MaxSize bytes.
func Read(path string) (string, error) { return ReadUpTo(path, MaxSize) }

// ReadUpTo is Read with another limit, of whole MiB.
func ReadUpTo(path string, limit int64) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return "", err
	} else if info.Size() > limit {
		return "", tooLarge(path, limit)
	}
	return read(path, file, info.Size(), limit)
}

// ReadFrom is ReadUpTo for a stream. name stands in the error.
func ReadFrom(name string, r io.Reader, limit int64) (string, error) { return read(name, r, 0, limit) }

// read takes size as a guess: a file may grow, and one of /proc or a pipe has none.
func read(name string, r io.Reader, size, limit int64) (string, error) {
	var text strings.Builder
	text.Grow(int(size))
	if _, err := io.CopyBuffer(&text, io.LimitReader(r, size), make([]byte, min(size+1, 32<<10))); err != nil {
		return "", err
	}
	rest, err := io.ReadAll(io.LimitReader(r, limit-int64(text.Len())+1))
	if err != nil {
		return "", err
	} else if int64(text.Len()+len(rest)) > limit {
		return "", tooLarge(name, limit)
	}
	text.Write(rest)
	return text.String(), nil
}

func tooLarge(name string, limit int64) error {
	return fmt.Errorf("%s is larger than %d MiB, too large to read as text: check that it is the right one, or split it", name, limit>>20)
}
