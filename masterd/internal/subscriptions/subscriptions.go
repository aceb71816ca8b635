// Package subscriptions serves the log to reactors and sinks, which may be other processes.
//
// Package consumer decides which records are this master's to finish. Each is queued here, and leased to a subscriber
// that has declared its consumer. It is finished when that subscriber says so. If the subscriber releases it, leaves or
// falls silent, it goes to the next, marked as inherited. While no subscriber is there, the records wait in the store.
package subscriptions

import (
	"context"
	"errors"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/busapi/cluster"
	"github.com/natron-salt/natron/internal/busapi/consumer"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/sys/sleep"
)

const (
	tidyInterval = 250 * time.Millisecond
	// keepUndeclared is how long a consumer stays that none of the connected subscribers has.
	keepUndeclared = time.Hour
)

// Deps is what the package uses of its master's store and cluster.
type Deps struct {
	// ID is this master's.
	ID      string
	Members *cluster.Members
	Sites   *cluster.Sites
	Events  *cluster.Events
	State   *store.State
	Hub     *consumer.Hub
	// Separate says that the subscribers are other processes.
	Separate bool
}

// Service is the subscriptions service.
type Service struct {
	Deps
	conn *rpc.Conn
	log  hclog.Logger
	// declared has each master's consumers, so that they keep their place while the subscribers are away.
	declared *store.Table[[]subject.Subscription]
	earlier  earlierJobs
	rates    rates
	saving   sync.Mutex

	mu        sync.Mutex
	queues    map[string]*queue
	sessions  map[rpc.BootID]*session
	lastLease uint64
}

// session is one subscriber.
type session struct {
	id, name  string
	heard     time.Time
	has       map[string]bool
	leases    map[uint64]*entry
	troubles  map[string]string
	unstarted map[string]uint64
}

// New subscribes.
func New(deps Deps, conn *rpc.Conn, log hclog.Logger) (*Service, error) {
	s := &Service{
		Deps: deps, conn: conn, log: log, queues: map[string]*queue{}, sessions: map[rpc.BootID]*session{},
		declared: store.OpenTable[[]subject.Subscription](deps.State, "subscriptions"),
		rates:    rates{table: store.OpenTable[[]reaction](deps.State, "rate")},
	}
	if deps.Separate {
		s.restore()
	}
	conn.Go(s.rates.forgetOld)
	return s, errors.Join(
		subject.ListMasters.Serve(conn, 16, s.masters),
		subject.Report.Serve(conn, 256, s.report),
		subject.Pull.Serve(conn, 100_000, s.pull),
		subject.ReadEvent.Serve(conn, 16, s.readEvent),
		subject.FindEvent.Serve(conn, 16, s.findEvent),
		subject.FindJob.Serve(conn, 256, s.findJob),
		subject.FindRunner.Serve(conn, 256, s.findRunner),
		subject.RecordReactions.Serve(conn, 64, s.recordReactions),
		subject.ReadReactions.Serve(conn, 16, s.readReactions),
		subject.ClaimRate.Serve(conn, 256, s.claimRate),
	)
}

// restore starts the consumers of the last boot. A master that had none takes those of the others.
func (s *Service) restore() {
	all, known := s.declared.Get(s.ID)
	if !known {
		for _, theirs := range s.declared.All() {
			all = append(all, theirs...)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, subscription := range all {
		s.define(subscription)
	}
}

func (s *Service) masters(context.Context, rpc.None) (subject.Masters, error) {
	all := subject.Masters{Site: s.Sites.Own(), List: []subject.Master{{Boot: s.Members.Boot, Name: s.Members.Name}}}
	for _, peer := range s.Members.Peers() {
		all.List = append(all.List, subject.Master{Boot: peer.Boot, Name: peer.Name})
	}
	return all, nil
}

func (s *Service) stopping() bool {
	select {
	case <-s.Hub.Stopping():
		return true
	default:
		return false
	}
}

var errNoSession = errors.New("the master has ended the session, since the subscriber was silent for too long")

func (s *Service) report(ctx context.Context, report subject.SubscriberReport) (subject.ReportReceipt, error) {
	if report.Node != s.Members.Boot && !s.Separate {
		return subject.ReportReceipt{}, rpc.Errorf(rpc.Forbidden,
			"the master %s runs its own reactors: set bus.separate to [reactors] there", s.Members.Name)
	}
	err := s.hear(report)
	if err == nil && report.Declares {
		err = s.Save(ctx)
	}
	return subject.ReportReceipt{Uptime: time.Since(s.Members.Started), Stopping: s.stopping()}, err
}

func (s *Service) hear(report subject.SubscriberReport) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	current := s.sessions[report.Node]
	if current == nil || current.id != report.Session {
		if !report.Declares {
			return errNoSession
		}
		s.end(report.Node)
		current = &session{id: report.Session, name: report.Name, leases: map[uint64]*entry{}}
		s.sessions[report.Node] = current
	}
	current.heard, current.troubles = time.Now(), report.Troubles
	current.unstarted = report.Unstarted
	for _, lease := range report.Done {
		if e := current.leases[lease]; e != nil {
			delete(current.leases, lease)
			e.finish()
		}
	}
	s.takeBack(current, report.Released)
	if report.Declares {
		s.declare(current, report.Consumers)
	}
	if report.Leaving {
		s.end(report.Node)
	}
	return nil
}

// declare adds a subscriber's consumers. One that it had, or that a process of its name had, goes if nobody has it now.
func (s *Service) declare(by *session, all []subject.Subscription) {
	had := by.has
	by.has = map[string]bool{}
	for _, subscription := range all {
		by.has[subscription.Name] = true
		subscription.By = by.name
		s.define(subscription)
	}
	for name, q := range s.queues {
		if len(s.holders(name)) == 0 && (had[name] || q.By == "" || q.By == by.name) {
			s.drop(q)
		}
		q.wake()
	}
}

// holders returns the subscribers that have a consumer. The caller holds s.mu, as for all below.
func (s *Service) holders(name string) (nodes []rpc.BootID) {
	for node, session := range s.sessions {
		if session.has[name] {
			nodes = append(nodes, node)
		}
	}
	return nodes
}

// end closes a subscriber's session, and gives its records to the others.
func (s *Service) end(node rpc.BootID) {
	if session := s.sessions[node]; session != nil {
		delete(s.sessions, node)
		s.takeBack(session, slices.Collect(maps.Keys(session.leases)))
		for _, q := range s.queues {
			q.wake()
		}
	}
}

// takeBack puts leased records before those that wait, in their old order.
func (s *Service) takeBack(from *session, leases []uint64) {
	for _, lease := range slices.Backward(slices.Sorted(slices.Values(leases))) {
		if e := from.leases[lease]; e != nil {
			delete(from.leases, lease)
			e.putBack(s.stopping())
		}
	}
}

// Save stores the consumers and their starts, with a peer if one is up.
// The first call also forgets the consumers of the last boot that are not there again.
func (s *Service) Save(ctx context.Context) error {
	s.saving.Lock()
	defer s.saving.Unlock()
	var all []subject.Subscription
	s.mu.Lock()
	for _, q := range s.queues {
		all = append(all, q.Subscription)
	}
	s.mu.Unlock()
	slices.SortFunc(all, func(a, b subject.Subscription) int { return strings.Compare(a.Name, b.Name) })
	if stored, known := s.declared.Get(s.ID); !known || len(all)+len(stored) > 0 && !reflect.DeepEqual(all, stored) {
		if err := s.declared.Put(ctx, s.ID, all); err != nil {
			return err
		}
	}
	if err := s.Hub.Save(ctx); err != nil {
		return err
	}
	s.State.AwaitCopy(ctx)
	return nil
}

// Run ends the sessions of silent subscribers, until ctx ends.
func (s *Service) Run(ctx context.Context) error {
	for s.Separate && sleep.For(ctx, tidyInterval) {
		if s.tidy() {
			_ = s.Save(ctx) // the next declaration tries again
		}
	}
	<-s.Hub.Stopping()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, q := range s.queues {
		q.release()
	}
	return nil
}

// tidy reports whether it has dropped a consumer.
func (s *Service) tidy() (dropped bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for node, session := range s.sessions {
		if time.Since(session.heard) > subject.LeaseTimeout {
			s.log.Warn("a process of reactors is silent, so its work goes to another", "process", session.name,
				"records", len(session.leases))
			s.end(node)
		}
	}
	for name, q := range s.queues {
		if len(s.sessions) == 0 || len(s.holders(name)) > 0 {
			q.wanted = time.Now()
		} else if time.Since(q.wanted) > keepUndeclared {
			s.log.Warn("dropped a consumer that no process of reactors has had for an hour", "consumer", name)
			s.drop(q)
			dropped = true
		}
	}
	return dropped
}
