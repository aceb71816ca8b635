package sinks

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/python/pyjson"
	"github.com/natron-salt/natron/internal/python/value"
)

// recall is how much of the file's end is searched for the lines that a master wrote just before it died.
const recall = 2 * batchBytes

// file is rawfile_json. It opens the file for each batch, so that it may be rotated at any time.
type file struct {
	path    string
	written map[[sha256.Size]byte]bool // the lines at its end, while inherited rows come
}

func newFile(cfg *config.Master, _ string) (destination, error) {
	return &file{path: cmp.Or(settingsOf(cfg, "rawfile_json")("filename"), cfg.Rooted("/var/log/salt/events"))}, nil
}

func (f *file) write(_ context.Context, rows []row) (err error) {
	if err := os.MkdirAll(filepath.Dir(f.path), 0o755); err != nil {
		return err
	}
	out, err := os.OpenFile(f.path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, out.Close()) }()
	if err := syscall.Flock(int(out.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		// As Salt's returner on a minion here does.
		return &os.PathError{Op: "lock", Path: f.path, Err: err}
	}
	info, err := out.Stat()
	if err != nil {
		return err
	}
	text, err := f.lines(rows, io.NewSectionReader(out, 0, info.Size()))
	if err != nil {
		return err
	}
	if _, err = out.Write(text); err == nil && info.Mode().IsRegular() {
		err = out.Sync()
	}
	if err != nil {
		_ = out.Truncate(info.Size()) // the batch comes again whole
	}
	return err
}

// lines returns what to add to the old text.
func (f *file) lines(rows []row, old *io.SectionReader) (text []byte, _ error) {
	inherited := slices.ContainsFunc(rows, func(r row) bool { return r.inherited })
	look := int64(1)
	if !inherited {
		f.written = nil
	} else if f.written == nil {
		look = recall
	}
	end, err := io.ReadAll(io.NewSectionReader(old, max(0, old.Size()-look), look))
	if err != nil {
		return nil, err
	}
	if look == recall {
		f.written = map[[sha256.Size]byte]bool{}
		for line := range bytes.Lines(end) {
			f.written[sha256.Sum256(line)] = true
		}
	}
	if len(end) > 0 && end[len(end)-1] != '\n' { // a crash cut the last line short
		text = []byte("\n")
	}
	for _, r := range rows {
		line, err := pyjson.Append(nil, value.NewDict("data", r.data.Value(), "tag", r.tag),
			pyjson.Options{Default: pyjson.Repr})
		if err != nil {
			return nil, refusal{err}
		}
		line = append(line, '\n')
		if !r.inherited || !f.written[sha256.Sum256(line)] {
			text = append(text, line...)
		}
	}
	return text, nil
}

func (f *file) tidy(context.Context) (bool, error) { return false, nil }

func (f *file) close() {}
