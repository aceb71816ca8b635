// Package keys decides which minions are trusted.
//
// The STATE log holds the truth, and Salt's folders in pki_dir are kept a full
// and current copy of it, so that salt-master can take over at any moment and a
// cleared cachedir loses no key. A change goes to the log, then to the folders,
// then to the ledger. A file that differs from the ledger is an operator's edit,
// and becomes a change when it is noticed. Changes are made one at a time.
package keys

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/fsnotify/fsnotify"
	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/busapi/cluster"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

// editPause lets an edit of the folders finish before it is read.
const editPause = 50 * time.Millisecond

// Deps is what the package uses of its master's store and cluster.
type Deps struct {
	Members *cluster.Members
	Events  *cluster.Events
	Budget  *cluster.Budget
	State   *store.State
	Clock   *store.Clock
	Keys    cluster.Keys
	Denied  *store.Table[string]
	Grains  *store.Table[wire.Compact]
	Pillars *store.Table[[]byte]
	Mines   *store.Table[subject.Mine]
	Seen    *store.Table[subject.LastSeen]
	Pins    *store.Table[subject.Pin]
	Horizon *store.Table[store.Tick]
}

// Service is the keys service.
type Service struct {
	cfg *config.Master
	Deps
	conn     *rpc.Conn
	log      hclog.Logger
	warnings loglimit.Log
	folders  folders
	census   census
	rules    ruleFiles
	// watcher is nil if the system gives none. unwatched is why it did not watch the folders during the first scan.
	watcher   *fsnotify.Watcher
	unwatched error

	mu       sync.Mutex // held for a whole change
	ledger   *ledger
	verified *verified

	// forgotten is the horizon as far as it has been applied here. The others are as of the last moveHorizon.
	forgotten   store.Tick
	meetings    uint64
	wasTogether bool

	noticing sync.Mutex
	noticed  map[subject.MinionID]bool // ids whose files or records have changed
	notice   chan struct{}
}

// ErrLocked means that another process has the key folder.
var ErrLocked = errors.New("another master, or a salt-key that runs with no master, is using it")

// Lock takes the key folder for this process, waiting up to timeout.
func Lock(pkiDir string, timeout time.Duration) (unlock func(), err error) {
	f := folders{pkiDir}
	if err := errors.Join(os.MkdirAll(filepath.Dir(pkiDir), 0o755), os.MkdirAll(pkiDir, 0o700), f.create()); err != nil {
		return nil, fmt.Errorf("cannot use pki_dir: %w", err)
	}
	file, err := os.OpenFile(filepath.Join(f.private(), "lock"), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, fmt.Errorf("cannot use pki_dir: %w", err)
	}
	for start := time.Now(); ; time.Sleep(10 * time.Millisecond) {
		err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if err == nil {
			return func() { _ = file.Close() }, nil
		}
		if errors.Is(err, syscall.EWOULDBLOCK) {
			if time.Since(start) < timeout {
				continue
			}
			err = ErrLocked
		}
		_ = file.Close()
		return nil, fmt.Errorf("cannot take %s: %w; each master needs a pki_dir of its own", pkiDir, err)
	}
}

// New brings the log and the folders into line, and subscribes. The caller holds Lock.
func New(ctx context.Context, cfg *config.Master, deps Deps, conn *rpc.Conn, log hclog.Logger) (s *Service, err error) {
	s = &Service{
		cfg: cfg, Deps: deps, conn: conn, log: log, folders: folders{cfg.PKIDir}, noticed: map[subject.MinionID]bool{},
		notice: make(chan struct{}, 1),
	}
	if s.ledger, err = openLedger(s.folders.private(), deps.Keys.Len()); err != nil {
		return nil, err
	}
	s.verified = openVerified(s.folders.private())
	for _, e := range s.ledger.entries {
		deps.Clock.Observe(max(e.lastDeletion(), e.Revoked))
	}
	s.census.keys = map[subject.MinionID]counted{}
	deps.Keys.Watch(s.count)
	deps.Horizon.Watch(func(string) { s.recount() })
	s.recount()
	if err := s.firstScan(ctx); err != nil {
		s.Close()
		return nil, err
	}
	return s, errors.Join(
		subject.SignIn.Serve(conn, 1024, s.signIn),
		subject.FleetEpoch.Serve(conn, 64, func(context.Context, rpc.None) (subject.Epoch, error) {
			return s.epoch(), nil
		}),
		subject.VanishedKeys.Serve(conn, 1, s.vanishedKeys),
		subject.ListKeys.Serve(conn, 16, s.list),
		subject.ChangeKeys.Serve(conn, 16, s.change),
		subject.ServeCommands(conn, 16, map[subject.Command]subject.CommandHandler{subject.CmdRevokeAuth: s.revokeOwn}),
	)
}

// firstScan brings the log and the folders into line. It watches both beforehand, so no change falls in between.
func (s *Service) firstScan(ctx context.Context) error {
	s.Keys.Watch(s.touch)
	s.Denied.Watch(s.touch)
	if s.watcher, s.unwatched = fsnotify.NewWatcher(); s.unwatched == nil {
		s.unwatched = s.watchFolders()
	}
	if err := cmp.Or(s.forgetDeletions(ctx), s.reconcileAll(ctx)); err != nil {
		return err
	}
	// So far only records have been noticed, and the scan has written most of those itself.
	s.noticing.Lock()
	defer s.noticing.Unlock()
	maps.DeleteFunc(s.noticed, func(id subject.MinionID, _ bool) bool {
		e, _ := s.entryOf(id)
		return e.equal(s.ledger.entries[id])
	})
	return nil
}

// watchFolders can be called again, in case a folder has been replaced.
func (s *Service) watchFolders() error {
	err := s.folders.create()
	for _, folder := range subject.Folders() {
		if s.watcher != nil && err == nil {
			err = s.watcher.Add(s.folders.path(folder, ""))
		}
	}
	return err
}

// Close stops watching the folders.
func (s *Service) Close() {
	if s.watcher != nil {
		_ = s.watcher.Close()
	}
}

// touch notes that an id needs looking at.
func (s *Service) touch(id subject.MinionID) {
	s.noticing.Lock()
	defer s.noticing.Unlock()
	s.noticed[id] = true
	select {
	case s.notice <- struct{}{}:
	default:
	}
}

// settle deals with what has been noticed, and with the given ids. The caller holds s.mu.
func (s *Service) settle(ctx context.Context, ids ...subject.MinionID) error {
	s.noticing.Lock()
	set := s.noticed
	s.noticed = map[subject.MinionID]bool{}
	s.noticing.Unlock()
	for _, id := range ids {
		set[id] = true
	}
	err := s.newBatch().reconcile(ctx, set)
	if err != nil {
		s.noticing.Lock()
		defer s.noticing.Unlock()
		maps.Copy(s.noticed, set)
	}
	return err
}

// Run follows hand edits of the folders, and other masters' changes, until ctx ends.
func (s *Service) Run(ctx context.Context) error {
	if s.watcher == nil {
		s.log.Warn("cannot watch the key folders, so hand edits take up to loop_interval to count", "error", s.unwatched)
	} else {
		go s.watch(s.watcher)
	}
	rescan := time.NewTimer(s.cfg.LoopInterval)
	if s.unwatched != nil {
		rescan.Reset(0)
	}
	defer rescan.Stop()
	hourly := time.NewTicker(horizonInterval)
	defer hourly.Stop()
	for {
		var err error
		select {
		case <-s.notice:
			for start, more := time.Now(), true; more && time.Since(start) < 20*editPause; {
				select {
				case <-s.notice:
				case <-time.After(editPause):
					more = false
				}
			}
			s.mu.Lock()
			err = s.settle(ctx)
			s.mu.Unlock()
		case <-hourly.C:
			err = s.moveHorizon(ctx)
		case <-rescan.C:
			rescan.Reset(s.cfg.LoopInterval)
			err = errors.Join(s.watchFolders(), s.forgetDeletions(ctx), s.reconcileAll(ctx))
		case <-ctx.Done():
			// What other masters changed last still has to reach the folders.
			s.mu.Lock()
			defer s.mu.Unlock()
			last, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
			defer cancel()
			return s.settle(last)
		}
		if err != nil && ctx.Err() == nil {
			s.warnings.Warn(s.log, "folders", "cannot update the key folders in pki_dir", "error", err)
		}
	}
}

func (s *Service) watch(watcher *fsnotify.Watcher) {
	for {
		select {
		case event, open := <-watcher.Events:
			if !open {
				return
			}
			if name := filepath.Base(event.Name); isKeyName(name) &&
				filepath.Dir(event.Name) != filepath.Clean(s.folders.dir) {
				s.touch(name)
			}
		case err := <-watcher.Errors:
			s.log.Debug("missed changes to the key folders; they take effect within loop_interval", "error", err)
		}
	}
}
