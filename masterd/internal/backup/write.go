package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/sys/version"
)

// Source is a master to back up.
type Source struct {
	Name, PKIDir string
	// Running leaves out the ledger of the key folders. Caught at another moment than they, it would make
	// a change pass for an operator's deletion. The store, which is read last, knows all that it does.
	Running bool
	Read    func(context.Context, subject.StoreQuery) (subject.StorePage, error)
}

// Write writes a backup. It holds everything that the master had acknowledged when Write was called.
func Write(ctx context.Context, out io.Writer, from Source) (Contents, error) {
	w, err := newWriter(out, Head{Format, store.Format, version.Natron, from.Name, time.Now().UTC()})
	if err != nil {
		return Contents{}, err
	}
	if err := w.addKeys(from); err != nil {
		return Contents{}, fmt.Errorf("cannot back up %s: %w", from.PKIDir, err)
	}
	for _, stream := range streams {
		if err := w.addStream(ctx, stream, from); err != nil {
			return Contents{}, err
		}
	}
	return w.Contents, w.close()
}

func (w *writer) addKeys(from Source) error {
	dir := os.DirFS(from.PKIDir)
	return fs.WalkDir(dir, ".", func(path string, d fs.DirEntry, err error) error {
		var info fs.FileInfo
		if err == nil {
			info, err = d.Info()
		}
		switch {
		case err != nil:
		case d.IsDir() && (path == staging || strings.HasPrefix(path, displaced)):
			return fs.SkipDir
		case path == "." || path == "natron/lock" || path == "natron/ledger" && from.Running:
		case d.IsDir() || d.Type().IsRegular() || d.Type() == fs.ModeSymlink:
			e := entry{name: pkiName + path, mode: info.Mode()}
			if d.Type() == fs.ModeSymlink {
				e.link, err = fs.ReadLink(dir, path)
			} else if info.Size() > maxEntry {
				err = tooLarge(e.name)
			} else if !d.IsDir() {
				e.data, err = fs.ReadFile(dir, path)
			}
			if err == nil {
				return w.add(e)
			}
		}
		if path != "." && errors.Is(err, fs.ErrNotExist) { // a key that has just moved
			return nil
		}
		return err
	})
}

// addStream reads a history as far as it reached at the start. A record of STATE that
// changes meanwhile moves to the end, so that stream is read until nothing is left.
func (w *writer) addStream(ctx context.Context, stream string, from Source) error {
	var end uint64
	for query, n := (subject.StoreQuery{Stream: stream}), 1; ; n++ {
		page, err := from.Read(ctx, query)
		if err != nil {
			return fmt.Errorf("cannot read the store: %w", err)
		}
		if len(page.Records) > 0 {
			if err := w.add(entry{name: fmt.Sprintf("%s/%06d", stream, n), mode: 0o600, records: page.Records}); err != nil {
				return err
			}
		}
		if n == 1 || stream == store.StateStream {
			end = page.End
		}
		if page.Cursor >= end || page.Cursor == query.After {
			return nil
		}
		query.After = page.Cursor
	}
}
