package sinks

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/atomicfile"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

// RefusedTag is that of the event which tells of a row that was set aside.
const RefusedTag = "natron/sink/refused"

// The folder of rows that were set aside holds so much; the oldest go first.
const (
	asideFiles = 1000
	asideBytes = 1 << 30
)

// setAside writes a row to a file. If that fails, the row has to wait.
func (s *sink) setAside(r row, cause error) error {
	reason := cause.Error()
	reason = strings.ToValidUTF8(reason[:min(len(reason), 1000)], "")
	dir := filepath.Join(s.cfg.Cachedir, "natron-refused")
	path := filepath.Join(dir,
		r.at.UTC().Format("20060102T150405")+"-"+subject.Digest(r.key, r.id)[:16]+"-"+
			strings.ReplaceAll(s.name, " ", "-")+".json")
	text, _ := wire.AppendJSON(nil,
		wire.Marshal(value.NewDict("sink", s.name, "reason", reason, "id", r.id, "tag", r.tag, "data", r.data)))
	if err := errors.Join(os.MkdirAll(dir, 0o700), atomicfile.Write(path, append(text, '\n'), 0o600)); err != nil {
		return fmt.Errorf("cannot set a refused record aside: %w", err)
	}
	trimFolder(dir)
	// The reason may quote the row, and so a secret; it is in the file.
	s.warnings.Warn(s.log, "refused", "a sink refused a record, which is set aside", "sink", s.name, "record", r.id,
		"file", path, "dropped", loglimit.DroppedSinkRecord)
	if r.tag != RefusedTag { // or a store that refuses all would be fed without end
		s.hub.Note(subject.NewEvent(RefusedTag,
			value.NewDict("sink", s.name, "event", r.id, "tag", r.tag, "reason", reason, "file", path,
				"master", s.hub.Home().Name)))
	}
	return nil
}

func trimFolder(dir string) {
	entries, _ := os.ReadDir(dir) // by name, and so by age
	files := 0
	size := int64(0)
	for _, entry := range slices.Backward(entries) {
		if info, err := entry.Info(); err == nil {
			files++
			size += info.Size()
			if files > asideFiles || size > asideBytes && files > 1 {
				_ = os.Remove(filepath.Join(dir, entry.Name())) // the next row tries again
			}
		}
	}
}
