package bus

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// After one failed write, JetStream takes no other on that stream until it is
// opened anew, and answers none. Only its log says so. What it holds in memory
// may then be ahead of the disk, so the whole node must be opened anew, as after a crash.

// ErrStoreBroken means that a write to the store's disk has failed. The node stores nothing more.
var ErrStoreBroken = errors.New("the store's disk refused a write")

// probeBytes is the size of JetStream's largest file.
const probeBytes = 8 << 20

// noticeBreak is given each error that the embedded servers log.
func (n *Node) noticeBreak(line string) {
	for _, sign := range []string{"ritical write error", "disabling JetStream", "will be DISABLED"} {
		if strings.Contains(line, sign) {
			n.breakStore(fmt.Errorf("%w: %s", ErrStoreBroken, line))
		}
	}
}

// whileHealthy returns a context that also ends when the store breaks.
func (n *Node) whileHealthy(ctx context.Context, timeout time.Duration) (context.Context, func()) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	stop := context.AfterFunc(n.healthy, cancel)
	return ctx, func() { stop(); cancel() }
}

// AwaitReopen returns an ErrStoreBroken once the store has broken and its disk has room again, and nil when ctx ends.
func (n *Node) AwaitReopen(ctx context.Context) error {
	select {
	case <-n.healthy.Done():
	case <-ctx.Done():
		return nil
	}
	n.log.Error("this master stores nothing and sends no job until its disk takes writes: make room under cachedir, and it carries on by itself",
		"folder", n.options.Dir, "error", context.Cause(n.healthy))
	for pause(ctx, time.Second) {
		if ProbeDisk(n.options.Dir) == nil {
			return context.Cause(n.healthy)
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
