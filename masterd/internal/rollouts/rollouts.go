// Package rollouts keeps batches and orchestrations going, whichever master stops.
//
// A rollout is a journal in STATE: its request, and then each step as it starts and ends. One master drives it, and
// starts a step only when the other voters have that entry. Whoever takes over reads the journal and goes on, so a
// caller can leave, and stopping is one more record. docs/design/log.md gives the rules for a takeover.
package rollouts

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/busapi/cluster"
	"github.com/natron-salt/natron/internal/busapi/jobclient"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/protocol/keyring"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

const (
	// maxLive bounds the rollouts of a cluster that have not ended. Further ones are refused.
	maxLive = jobclient.MaxRunners
	// reviewInterval lies between two looks at who drives each rollout, and sweepInterval between two clean-ups.
	reviewInterval = 250 * time.Millisecond
	sweepInterval  = time.Minute
)

// Deps is what the package uses of its master's store and cluster.
type Deps struct {
	// ID is this master's.
	ID       string
	Members  *cluster.Members
	Sites    *cluster.Sites
	Events   *cluster.Events
	State    *store.State
	Rollouts *store.Table[subject.Rollout]
	Journals *store.Table[subject.JournalEntry]
	Controls *store.Table[subject.Control]
	// Secrets returns the bus keys, of which the first is in use.
	Secrets func() []keyring.Secret
}

// Service is the rollouts service.
type Service struct {
	cfg *config.Master
	Deps
	conn     *rpc.Conn
	log      hclog.Logger
	warnings loglimit.Log
	self     subject.Voter
	contacts *contacts
	claims   retryClaims

	life    context.Context // of the drives
	end     context.CancelFunc
	driving sync.WaitGroup
	// due asks for a review, and wakes one that has had nothing to do.
	due chan struct{}

	controlling sync.Mutex

	mu      sync.Mutex
	live    map[subject.JID]bool
	drives  map[subject.JID]*drive
	told    map[subject.JID]bool // those of which this master has said that they wait
	results map[subject.JID]subject.RunnerResult
	changes map[subject.JID]chan struct{}
}

// New subscribes.
func New(cfg *config.Master, deps Deps, conn *rpc.Conn, log hclog.Logger) (*Service, error) {
	s := &Service{
		cfg: cfg, Deps: deps, conn: conn, log: log, due: make(chan struct{}, 1),
		self: subject.Voter{ID: deps.ID, Boot: deps.Members.Boot, Name: deps.Members.Name},
		live: map[subject.JID]bool{}, drives: map[subject.JID]*drive{}, told: map[subject.JID]bool{},
		results: map[subject.JID]subject.RunnerResult{}, changes: map[subject.JID]chan struct{}{},
		claims: retryClaims{byFirst: map[subject.JID]grantedClaim{}},
	}
	s.contacts = newContacts(s.self, deps.Members, conn)
	s.life, s.end = context.WithCancel(context.Background())
	deps.Rollouts.Watch(s.noteRollout)
	deps.Journals.Watch(func(name string) { s.wake(jidOf(name)) })
	deps.Controls.Watch(func(string) { s.wakeAll() }) // a stop reaches the children too
	for jid := range deps.Rollouts.All() {
		s.noteRollout(jid)
	}
	return s, errors.Join(
		subject.PrepareBatch.Serve(conn, 1024, s.prepareBatch),
		subject.StartBatch.Serve(conn, 256, s.startBatch),
		subject.Orchestrate.Serve(conn, 2*maxLive, s.orchestrate),
		subject.FollowRollout.Serve(conn, 2*maxLive, s.follow),
		subject.ListRollouts.Serve(conn, 16, s.list),
		subject.WaitingRollouts.Serve(conn, 16, s.waitingRollouts),
		subject.GetRollout.Serve(conn, 64, s.get),
		subject.ControlRollout.Serve(conn, 64, s.control),
		subject.PlanRetry.Serve(conn, 16, s.planRetry),
		subject.ClaimRetry.Serve(conn, 64, s.claimRetry),
		subject.LastRet.Serve(conn, 64, s.lastRet),
		subject.RecordStep.Serve(conn, 2*maxLive, s.recordStep),
		subject.WatchControl.Serve(conn, 4*maxLive, s.watchControl),
		subject.SyncRollouts.Serve(conn, maxLive, s.answerSync),
	)
}

// Run takes over the rollouts that have lost their driver, until ctx ends. It then leaves its own to the others.
func (s *Service) Run(ctx context.Context) error {
	stop := context.AfterFunc(ctx, s.Close)
	defer stop()
	sweep := time.NewTicker(sweepInterval)
	defer sweep.Stop()
	for ctx.Err() == nil {
		var again <-chan time.Time
		if s.review(ctx) {
			again = time.After(reviewInterval)
		}
		select {
		case <-again:
		case <-s.due:
		case <-sweep.C:
			s.sweep(ctx)
		case <-ctx.Done():
		}
	}
	s.Close()
	s.contacts.leave()
	return nil
}

// Close stops driving.
func (s *Service) Close() {
	s.mu.Lock()
	s.end()
	s.mu.Unlock()
	s.driving.Wait()
}

func (s *Service) noteRollout(jid subject.JID) {
	row, _ := s.Rollouts.Get(jid)
	s.mu.Lock()
	if row.Ended {
		delete(s.live, jid)
		delete(s.told, jid)
	} else {
		s.live[jid] = true
	}
	first := len(s.live) == 1
	if d := s.drives[jid]; d != nil && d.supersededBy(row) {
		d.cancel()
	}
	s.mu.Unlock()
	s.wake(jid)
	if first {
		select {
		case s.due <- struct{}{}:
		default:
		}
	}
}

// unfinished returns the rollouts that have not ended, oldest first.
func (s *Service) unfinished() (rows []subject.Rollout) {
	s.mu.Lock()
	jids := slices.Sorted(maps.Keys(s.live))
	s.mu.Unlock()
	for _, jid := range jids {
		if row, ok := s.Rollouts.Get(jid); ok && !row.Ended {
			rows = append(rows, row)
		}
	}
	return rows
}

// changed returns a channel that closes when something about a rollout has changed.
func (s *Service) changed(jid subject.JID) <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.changes[jid] == nil {
		s.changes[jid] = make(chan struct{})
	}
	return s.changes[jid]
}

func (s *Service) wake(jid subject.JID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if changed := s.changes[jid]; changed != nil {
		close(changed)
		delete(s.changes, jid)
	}
}

func (s *Service) wakeAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, changed := range s.changes {
		close(changed)
	}
	clear(s.changes)
}

// await waits up to a time for a condition on a rollout, and reports whether it holds.
func (s *Service) await(ctx context.Context, jid subject.JID, limit time.Duration, condition func() bool) bool {
	timeout := time.NewTimer(limit)
	defer timeout.Stop()
	for {
		changed := s.changed(jid)
		if condition() {
			return true
		}
		select {
		case <-changed:
		case <-timeout.C:
			return false
		case <-ctx.Done():
			return false
		}
	}
}

// create stores a new rollout and drives it. It does nothing if there is one under that id.
func (s *Service) create(ctx context.Context, row subject.Rollout, opening request) error {
	row.Created = time.Now()
	row.Term = 1
	row.Driver = s.self
	row.Voters = []subject.Voter{s.self}
	if s.Members.Clustered() {
		row.Voters = append(row.Voters, s.contacts.candidates(ctx)...)
	}
	entry, err := s.seal(row, 0, opening)
	if err != nil {
		return err
	}
	d, err := s.reserve(row)
	if d == nil {
		return err
	}
	// Once it may be stored it must be driven, whatever becomes of its caller.
	err = s.State.Append(d.ctx, s.Journals.Record(entryName(row.JID, 0), entry), s.Rollouts.Record(row.JID, row))
	if err != nil {
		d.release()
		return rpc.Errorf(rpc.UnknownOutcome, "the rollout %s may not have been stored; if it was, it starts by "+
			"itself and `salt-run jobs.active` lists it: %v", row.JID, err)
	}
	d.writing.Lock()
	d.length = 1
	d.writing.Unlock()
	go d.run(journal{request: opening})
	return nil
}

// reserve returns the drive for a version of a rollout's record, or nil if there is a drive or a later record.
func (s *Service) reserve(row subject.Rollout) (*drive, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	stored, known := s.Rollouts.Get(row.JID)
	switch {
	case s.drives[row.JID] != nil, known && (stored.Ended || stored.Term >= row.Term):
		return nil, nil
	case s.life.Err() != nil:
		return nil, rpc.Errorf(rpc.Unavailable, "nothing was started, since the master is stopping")
	case !known && len(s.live) >= maxLive:
		return nil, fmt.Errorf("nothing was started, since %d batches and orchestrations are under way: "+
			"wait for some to end", maxLive)
	}
	d := newDrive(s, row)
	s.drives[row.JID] = d
	s.driving.Add(1)
	return d, nil
}

// jidOf returns the rollout that a row of Journals or Controls belongs to.
func jidOf(name string) subject.JID {
	jid, _, _ := strings.Cut(name, "/")
	return jid
}
