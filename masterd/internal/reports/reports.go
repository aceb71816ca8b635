// Package reports keeps what the states have done and who has run what, beyond keep_jobs_seconds, and answers the
// report runners.
//
// Every master reads its own EVENTS, which hold the returns and audit entries of all masters and of the sites below.
// Of a highstate it makes a row of STATE, of a run that changed something or failed a record of CHANGES, and of an
// audit entry a record of AUDIT. A record has the id of the event that it was made from, and accounts for the events
// before it. So those logs are their own position, and what two masters have made of one event is stored once.
//
// Only the names of states are kept: no argument, comment or diff, and no value of the minion's pillar.
// A report first waits for the events that were stored when it was asked.
package reports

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
	"github.com/natron-salt/natron/internal/protocol/keyring"
	"github.com/natron-salt/natron/internal/sys/loglimit"
	"github.com/natron-salt/natron/internal/sys/sleep"
)

// atOnce bounds the reports of each kind that are worked on. Further ones wait.
const atOnce = 4

// Deps is what the package uses of its master's store and cluster.
type Deps struct {
	Members        *cluster.Members
	Sites          *cluster.Sites
	Events         *cluster.Events
	State          *store.State
	Changes, Audit *store.Log
	Highstates     *store.Table[subject.Highstate]
	Pillars        *store.Table[[]byte]
	Secret         func() keyring.Secret
}

// Service is the reports service.
type Service struct {
	cfg *config.Master
	Deps
	conn      *rpc.Conn
	log       hclog.Logger
	warnings  loglimit.Log
	followers []*follower
	index     *index

	minionShares, anonymousShare *shares
	// overShare has the store.Tick of the latest run that was not kept, by the key of its minion.
	overShare sync.Map
}

// New subscribes.
func New(cfg *config.Master, deps Deps, conn *rpc.Conn, log hclog.Logger) (*Service, error) {
	s := &Service{cfg: cfg, Deps: deps, conn: conn, log: log, index: newIndex(deps.Changes)}
	s.minionShares = newMinionShares(cfg.Reports)
	s.anonymousShare = newAnonymousShare(cfg.Reports)
	for _, l := range deps.Events.Logs() {
		s.followers = append(s.followers, newFollower(s, l))
	}
	return s, errors.Join(
		serve(s, subject.FleetReport, (*query).fleet),
		serve(s, subject.FailuresReport, (*query).failures),
		serve(s, subject.ChangesReport, (*query).changes),
		serve(s, subject.AuditReport, (*query).audit),
		serve(s, subject.OverviewReport, (*query).overview),
		serve(s, subject.MinionReport, (*query).story),
		subject.Mask.Serve(conn, 16, s.mask),
		subject.CountFleet.Serve(conn, atOnce, s.countFleet),
	)
}

// Run follows the events, and forgets the highstates that have expired, until ctx ends.
func (s *Service) Run(ctx context.Context) error {
	var work sync.WaitGroup
	for _, f := range s.followers {
		work.Go(func() { f.run(ctx) })
	}
	for sleep.For(ctx, time.Hour) {
		if err := s.forgetExpired(ctx); err != nil {
			s.log.Debug("cannot forget old highstates", "error", err)
		}
	}
	work.Wait()
	return nil
}
