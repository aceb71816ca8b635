package files

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

// receive stores a part of a file that a minion pushes.
func (s *Service) receive(_ context.Context, id subject.MinionID, load wire.Fields) (any, error) {
	err := s.store(id, load)
	if err != nil {
		s.warnings.Warn(s.log, "push "+id, "refused a pushed file", "minion", id, "reason", err,
			"refused", loglimit.RefusedData)
	}
	return err == nil, nil
}

func (s *Service) store(id subject.MinionID, load wire.Fields) error {
	if !s.cfg.FileRecv {
		return errors.New("file_recv is off")
	}
	offset, isInt := load.Get("loc").Int()
	data := load.Get("data").Bytes()
	limit := int64(s.cfg.FileRecvMaxSize) << 20
	if size, _ := load.Get("size").Int(); !isInt || offset < 0 || offset > limit-int64(len(data)) || size > limit {
		return fmt.Errorf("its offset is wrong, or it is over the %d MiB of file_recv_max_size", s.cfg.FileRecvMaxSize)
	}
	var parts []string
	for _, part := range load.Get("path").Items() {
		parts = append(parts, string(part.Bytes()))
	}
	name := filepath.Join(parts...)
	if !filepath.IsLocal(name) {
		return fmt.Errorf("the path %.200q leaves the minion's folder", name)
	}
	dir := filepath.Join(s.cfg.Cachedir, "minions", id, "files")
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir) // which no link can lead out of
	if err != nil {
		return err
	}
	defer root.Close()
	if err := root.MkdirAll(filepath.Dir(name), 0o755); err != nil {
		return err
	}
	flags := os.O_WRONLY | os.O_CREATE
	if offset == 0 {
		flags |= os.O_TRUNC
	}
	f, err := root.OpenFile(name, flags, 0o644)
	if err != nil {
		return err
	}
	_, err = f.WriteAt(data, offset) // not appended, so that a request can safely come twice
	return errors.Join(err, f.Close())
}
