package agent

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/masterconn"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/atomicfile"
	"github.com/natron-salt/natron/internal/sys/sleep"
)

// Past either bound the oldest returns are dropped, each with an error in the log.
const (
	maxSpooled     = 10_000
	maxSpoolBytes  = 512 << 20
	longestRespite = 5 * time.Minute
	spoolSuffix    = ".return"
)

// sender is the part of the link that the spool needs.
type sender interface {
	Send(ctx context.Context, timeout time.Duration, cmd string, load *value.Dict) error
	Broadcast(ctx context.Context, timeout time.Duration, cmd string, load *value.Dict) error
	Up() []masterconn.Address
}

// spool keeps each return in a file until a master has acknowledged it.
type spool struct {
	dir     string
	masters sender
	timeout time.Duration
	log     hclog.Logger
	woken   chan struct{}
	sending sync.Map // the names of files whose first attempt is under way
}

func newSpool(dir string, masters sender, cfg *config.Minion, log hclog.Logger) (*spool, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("the folder for returns: %w", err)
	}
	timeout := max(cfg.ReturnRetryTimer, cfg.ReturnRetryTimerMax, time.Second)
	return &spool{dir: dir, masters: masters, timeout: timeout, log: log, woken: make(chan struct{}, 1)}, nil
}

func (s *spool) wake() {
	select {
	case s.woken <- struct{}{}:
	default:
	}
}

// send gives a return to the master that published its job, and to every master if the minion started the job itself.
func (s *spool) send(ctx context.Context, to masterconn.Address, timeout time.Duration, ret *value.Dict) error {
	if to == "" {
		return s.masters.Broadcast(ctx, timeout, "_return", ret)
	}
	return s.masters.Send(masterconn.Prefer(ctx, to), timeout, "_return", ret)
}

// nameEnd returns how the names of a job's returns end.
func nameEnd(jid string) string { return fmt.Sprintf("-%.100s%s", url.PathEscape(jid), spoolSuffix) }

func (s *spool) newName(jid string) string {
	return wire.JID(time.Now()) + "-" + rand.Text()[:8] + nameEnd(jid)
}

func (s *spool) store(name string, to masterconn.Address, ret *value.Dict) error {
	_ = os.MkdirAll(s.dir, 0o700) // operators clear caches; the write reports a failure
	content := wire.Marshal(value.NewDict("master", string(to), "load", ret))
	return atomicfile.Write(filepath.Join(s.dir, name), content, 0o600)
}

// holds reports whether a return of a job waits.
func (s *spool) holds(jid string) bool {
	return slices.ContainsFunc(s.waiting(), func(path string) bool { return strings.HasSuffix(path, nameEnd(jid)) })
}

// deliver sends a return while it is being written to disk, so that the disk adds nothing to a job's time.
func (s *spool) deliver(ctx context.Context, to masterconn.Address, ret *value.Dict) {
	name := s.newName(value.Str(ret.Get("jid")))
	path := filepath.Join(s.dir, name)
	s.sending.Store(name, true)
	stored := make(chan error, 1)
	go func() { stored <- s.store(name, to, ret) }()
	sendErr := s.send(ctx, to, s.timeout, ret)
	storeErr := <-stored
	for storeErr != nil && sendErr != nil && sleep.For(ctx, time.Second) { // memory is all that holds it
		sendErr = s.send(ctx, to, s.timeout, ret)
	}
	switch jid := ret.Get("jid"); {
	case sendErr == nil:
		os.Remove(path)
	case storeErr != nil:
		s.log.Error("a return is lost: it could be neither sent nor stored: "+storeErr.Error(), "jid", jid)
	default:
		s.log.Warn("a return waits on disk: "+sendErr.Error(), "jid", jid)
		defer s.wake()
	}
	s.sending.Delete(name)
}

// run sends what waits, oldest first, whenever a master connects or a first attempt fails.
func (s *spool) run(ctx context.Context) {
	for respite := time.Second; ; {
		var again <-chan time.Time
		if s.flush(ctx, s.timeout+2*respite) { // a large return on a slow line needs longer
			respite = time.Second
		} else {
			again, respite = time.After(respite), min(2*respite, longestRespite)
		}
		select {
		case <-ctx.Done():
			return
		case <-again:
		case <-s.woken:
			respite = time.Second
		}
	}
}

// flush reports whether nothing is left. A return that a master will not take does not hold up the others.
func (s *spool) flush(ctx context.Context, timeout time.Duration) bool {
	var problem error
	defer func() {
		if problem != nil && ctx.Err() == nil {
			s.log.Warn("returns still wait: "+problem.Error(), "folder", s.dir)
		}
	}()
	paths, bounded := s.waiting(), time.Now()
	for _, path := range paths {
		if len(s.masters.Up()) == 0 || ctx.Err() != nil {
			return false
		}
		if time.Since(bounded) > time.Second { // a master that takes nothing makes this loop last for hours, while returns still come
			_, bounded = s.waiting(), time.Now()
		}
		content, err := os.ReadFile(path)
		if errors.Is(err, os.ErrNotExist) {
			continue
		}
		record, _ := wire.UnmarshalDict(content)
		if err == nil && record.Dict("load") == nil {
			s.log.Error("a stored return is damaged, and is dropped", "path", path)
		} else if err == nil {
			err = s.send(ctx, masterconn.Address(record.Text("master")), timeout, record.Dict("load"))
		}
		if err == nil {
			err = os.Remove(path)
		}
		problem = cmp.Or(problem, err)
	}
	return problem == nil
}

// waiting lists the stored returns, and drops those that exceed the bounds.
func (s *spool) waiting() []string {
	entries, _ := os.ReadDir(s.dir)
	var paths []string
	var sizes []int64
	var total int64
	for _, entry := range entries {
		_, busy := s.sending.Load(entry.Name())
		if info, err := entry.Info(); err == nil && !busy && strings.HasSuffix(entry.Name(), spoolSuffix) {
			paths, sizes, total = append(paths, filepath.Join(s.dir, entry.Name())), append(sizes, info.Size()), total+info.Size()
		}
	}
	for len(paths) > maxSpooled || total > maxSpoolBytes {
		_, jid, _ := strings.Cut(strings.TrimSuffix(filepath.Base(paths[0]), spoolSuffix), "-")
		_, jid, _ = strings.Cut(jid, "-")
		s.log.Error(fmt.Sprintf("the oldest return is dropped, since more than %d or %d MiB wait for a master: check the link to it", maxSpooled, maxSpoolBytes>>20),
			"jid", jid, "folder", s.dir)
		os.Remove(paths[0])
		paths, sizes, total = paths[1:], sizes[1:], total-sizes[0]
	}
	return paths
}
