package repair

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/sys/sleep"
)

// After one failed write, JetStream takes no other on that stream until it is
// opened anew, and answers none. Only its log says so. What it holds in memory
// may then be ahead of the disk, so the whole node must be opened anew, as after a crash.

// probeBytes is the size of JetStream's largest file.
const probeBytes = 8 << 20

// AwaitReopen returns an ErrStoreBroken once the store has broken and its disk has room again, and nil when ctx ends.
func (rp *Repair) AwaitReopen(ctx context.Context) error {
	select {
	case <-rp.options.Health.Broken():
	case <-ctx.Done():
		return nil
	}
	if err := rp.options.Health.Err(); errors.Is(err, store.ErrRewound) {
		return err
	}
	rp.log.Error("this master stores nothing and sends no job until its disk takes writes: make room under cachedir, "+
		"and it carries on by itself",
		"folder", rp.options.Dir, "error", rp.options.Health.Err())
	for sleep.For(ctx, time.Second) {
		if ProbeDisk(rp.options.Dir) == nil {
			return rp.options.Health.Err()
		}
	}
	return nil
}

// ProbeDisk returns nil if a store's folder has room for one more of its files.
func ProbeDisk(dir string) error {
	path := filepath.Join(dir, "probe")
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(make([]byte, probeBytes))
	return errors.Join(err, file.Sync(), file.Close(), os.Remove(path))
}
