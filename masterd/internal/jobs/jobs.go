// Package jobs publishes jobs and stores their returns.
//
// A job is stored before it goes out, and a return before its minion is
// acknowledged. Delivery is at most once: a bridge writes a job to a minion only
// after claiming that minion from the job's master, which grants it by the rules of
// package delivery, and not after the deadline. A minion that connects before then is
// offered the job again. The jobs in use are held in memory; any other is read from the log.
package jobs

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/busapi/cluster"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

// A job leaves memory when it has not been used for so long.
const (
	idleComplete = 2 * time.Second
	idleOpen     = 10 * time.Minute
	// maxOpen jobs that still lack returns are held; past that they leave as complete ones do.
	maxOpen = 2000
)

// Deps is what the package uses of its master's store and cluster.
type Deps struct {
	Members  *cluster.Members
	Sites    *cluster.Sites
	Events   *cluster.Events
	Budget   *cluster.Budget
	Health   cluster.Health
	Keys     cluster.Keys
	Clones   *store.Table[subject.Clone]
	Rollouts *store.Table[subject.Rollout]
}

// Service is the jobs service.
type Service struct {
	cfg *config.Master
	Deps
	conn     *rpc.Conn
	log      hclog.Logger
	warnings loglimit.Log
	index    index

	life           context.Context // of the site deliveries
	end            context.CancelFunc
	siteDeliveries sync.WaitGroup
	publishing     sync.Map // job ids that callers chose, to channels that close when they are done

	mu        sync.Mutex
	jobs      map[subject.JID]*job
	open      map[subject.JID]*dispatch // those that a minion can still get, quiet ones too
	questions map[subject.JID]*question
	reports   recent
	lastJID   int64
}

// job is a job in memory. Its fields are under Service.mu.
type job struct {
	loaded chan struct{} // closed once the log has been read
	err    error
	record *subject.Job // nil while the log has none
	// returned has a nil channel for a stored return, and otherwise one that closes when the attempt to store it ends.
	returned map[subject.MinionID]chan struct{}
	repeats  map[subject.MinionID]int // the further returns of cloned ids
	delivery *dispatch                // nil until it is published here or asked after
	unsent   bool                     // see Service.failedToStore
	used     time.Time
}

// New picks up the queued jobs and subscribes.
func New(ctx context.Context, cfg *config.Master, deps Deps, conn *rpc.Conn, log hclog.Logger) (*Service, error) {
	s := &Service{
		cfg: cfg, Deps: deps, conn: conn, log: log, jobs: map[subject.JID]*job{}, open: map[subject.JID]*dispatch{},
		questions: map[subject.JID]*question{},
	}
	s.life, s.end = context.WithCancel(context.Background())
	deps.Events.Log.Watch(s.apply)
	if deps.Events.Returns != deps.Events.Log {
		deps.Events.Returns.Watch(s.apply)
	}
	if err := s.loadQueued(ctx); err != nil {
		return nil, err
	}
	return s, errors.Join(
		subject.Publish.Serve(conn, 256, s.publish),
		subject.ClaimDelivery.Serve(conn, 1024, s.claim),
		subject.PresenceChanges.Subscribe(conn, s.arrived),
		subject.Follow.Serve(conn, 4096, s.follow),
		subject.Check.Serve(conn, 4096, s.checkAnywhere),
		subject.QueuedJobs.Serve(conn, 16, s.queuedJobs),
		subject.HeldJobs.Serve(conn, 16, s.heldJobs),
		subject.Held.Serve(conn, 64, func(context.Context, rpc.None) (string, error) { return s.held(), nil }),
		subject.Ask.Serve(conn, 4096, s.askAnywhere),
		subject.Expectations.Subscribe(conn, s.noteExpected),
		subject.Expected.Serve(conn, 256, s.expected),
		subject.YieldJob.Serve(conn, 256, s.yieldJob),
		subject.Answers.Serve(conn, 256, s.answered),
		subject.NewJID.Serve(conn, 64, func(context.Context, rpc.None) (subject.JID, error) { return s.newJID(), nil }),
		subject.GetJob.Serve(conn, 64, s.record),
		subject.ListJobs.Serve(conn, 4, s.list),
		subject.ServeCommands(conn, 4096, map[subject.Command]subject.CommandHandler{
			subject.CmdReturn: s.takeReturn, subject.CmdSyndicReturn: s.takeSyndicReturns,
		}),
		subject.ServeCommands(conn, 256, map[subject.Command]subject.CommandHandler{
			subject.CmdPeerPublish: s.peerPublish, subject.CmdPeerReturns: s.peerReturns,
			subject.CmdPeerPublishWait: s.peerPublishAndWait,
		}),
	)
}

// Run forgets what is over, and offers queued jobs again, until ctx ends.
func (s *Service) Run(ctx context.Context) error {
	defer func() {
		s.mu.Lock()
		s.end()
		s.mu.Unlock()
		s.siteDeliveries.Wait()
		s.handOver()
	}()
	ticker := time.NewTicker(2 * time.Second)
	defer ticker.Stop()
	var again <-chan time.Time
	if s.hasOtherBridges() {
		repeats := time.NewTicker(firstRepeat)
		defer repeats.Stop()
		again = repeats.C
	}
	for {
		select {
		case <-again:
			s.repeatOffers(ctx)
		case <-ticker.C:
			s.closeExpired()
			s.forget()
			s.index.prune(s.Events.Log.Start())
			s.offerQueued(ctx, nil)
			s.resumeSiteDeliveries(ctx)
			s.warnOfHeld(ctx)
		case <-ctx.Done():
			return nil
		}
	}
}

func (s *Service) forget() {
	s.mu.Lock()
	defer s.mu.Unlock()
	full := len(s.jobs) > maxOpen
	for jid, j := range s.jobs {
		idle := idleOpen
		complete := j.record == nil || len(j.returned) >= len(j.record.Minions) && len(j.record.Sites) == 0 &&
			!j.record.Batch
		if complete && !j.unsent || full && j.delivery == nil {
			idle = idleComplete
		} else if full {
			idle = time.Minute
		}
		if time.Since(j.used) > idle && s.open[jid] == nil && !j.busy() {
			delete(s.jobs, jid)
		}
	}
}

func (j *job) busy() bool {
	select {
	case <-j.loaded:
	default:
		return true
	}
	for _, storing := range j.returned {
		if storing != nil {
			return true
		}
	}
	return false
}

func newJob() *job {
	return &job{loaded: make(chan struct{}), returned: map[subject.MinionID]chan struct{}{}, used: time.Now()}
}

// job returns a job, reading it from the log if it is not in memory.
func (s *Service) job(ctx context.Context, jid subject.JID) (*job, error) {
	s.mu.Lock()
	j, known := s.jobs[jid]
	if !known {
		j = newJob() // in place before the log is read, so that apply adds what comes meanwhile
		s.jobs[jid] = j
	}
	j.used = time.Now()
	s.mu.Unlock()
	if !known {
		j.err = s.load(ctx, jid, j)
		if j.err != nil {
			s.mu.Lock()
			delete(s.jobs, jid)
			s.mu.Unlock()
		}
		close(j.loaded)
	}
	select {
	case <-j.loaded:
		return j, j.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (s *Service) load(ctx context.Context, jid subject.JID, j *job) error {
	record, err := s.record(ctx, jid)
	if err != nil {
		return err
	}
	s.mu.Lock()
	j.learn(record)
	s.mu.Unlock()
	for r, err := range s.Events.Returns.Scan(ctx, subject.ReturnsOf(jid), 0) {
		if err != nil {
			return err
		}
		s.apply(r)
	}
	return nil
}

// learn takes a job's record, unless it has a better one. A return can reach a
// master before the job does, and then gives a record that knows no targets.
func (j *job) learn(record *subject.Job) {
	if record != nil && (j.record == nil || j.record.Origin == "") {
		j.record = record
	}
}

// apply keeps what is in memory in step with the log, which other masters' records reach too.
func (s *Service) apply(r store.Record) {
	jid := subject.JobOf(r.Subject)
	var record *subject.Job
	if subject.IsPastJob(r) || jid != "" && r.Subject == subject.JobSubject(jid) {
		record = s.decodeJob(r)
		if record != nil {
			s.index.add(*record)
		}
	}
	if jid == "" {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch j := s.jobs[jid]; {
	case r.Subject == subject.QueuedSubject(jid):
		s.applyQueued(jid, r)
	case r.Subject == subject.DeliveredSubject(jid), r.Subject == subject.UnsentSubject(jid):
		s.applyDelivery(jid, r)
	case j == nil:
	case record != nil:
		j.learn(record)
	case r.Subject == subject.ReturnsOf(jid):
		j.returned[r.Sender] = nil
	}
}
