// Package schedule runs the runners of the master's schedule, once per cluster.
//
// Every master keeps time for its own jobs. When one falls due, it is left to
// any master that has been up for longer and answers that it has that job too.
// So a master that has just died is passed over at once, and each side of a
// partition runs the job.
package schedule

import (
	"context"
	"os"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/busapi/cluster"
	"github.com/natron-salt/natron/internal/busapi/consumer"
	"github.com/natron-salt/natron/internal/busapi/jobclient"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/sleep"
)

const askTimeout = 2 * time.Second

// Timer calls run as jobs fall due, each in a goroutine of its own, until ctx ends.
type Timer func(ctx context.Context, run func(job, runner string, args function.Args))

// Deps is what the package uses of its master's store and cluster.
type Deps struct {
	Members *cluster.Members
	Events  *cluster.Events
	// MasterID is the id option.
	MasterID string
}

// Schedule is the schedule of one master.
type Schedule struct {
	timer Timer
	Deps
	hub  *consumer.Hub
	conn *rpc.Conn
	log  hclog.Logger
}

// New subscribes. plan is the schedule option that timer was made from.
func New(
	plan *value.Dict, timer Timer, deps Deps, hub *consumer.Hub, conn *rpc.Conn, log hclog.Logger,
) (*Schedule, error) {
	enabled := func(d *value.Dict) bool { return d != nil && (!d.Has("enabled") || value.Truth(d.Get("enabled"))) }
	has := func(_ context.Context, job string) (bool, error) {
		return enabled(plan) && enabled(plan.Dict(job)), nil
	}
	return &Schedule{timer, deps, hub, conn, log}, subject.HasScheduled.Serve(conn, 16, has)
}

// Run keeps time until ctx ends.
func (s *Schedule) Run(ctx context.Context) error {
	s.timer(ctx, func(job, runner string, args function.Args) {
		for !s.hub.Settled() && sleep.For(ctx, 50*time.Millisecond) {
		}
		if ctx.Err() == nil && !s.leftToAnother(ctx, job) {
			s.run(ctx, job, runner, args)
		}
	})
	return nil
}

func (s *Schedule) leftToAnother(ctx context.Context, job string) bool {
	own := s.Members.Started.UnixNano()
	for _, peer := range s.Members.Peers() {
		if theirs := peer.Started.UnixNano(); theirs > own || theirs == own && peer.Boot > s.Members.Boot {
			continue
		}
		ask, cancel := context.WithTimeout(ctx, askTimeout)
		has, _ := subject.HasScheduled.CallNode(ask, s.conn, peer.Boot, job) // one that does not answer runs nothing
		cancel()
		if has {
			return true
		}
	}
	return false
}

func (s *Schedule) run(ctx context.Context, job, runner string, args function.Args) {
	limited, cancel := context.WithTimeout(ctx, jobclient.RunnerTimeout)
	defer cancel()
	result, err := subject.RunRunner.Call(limited, s.conn, subject.RunnerCall{
		Function: runner, Args: wire.Marshal(args.Wire()),
	})
	if err == nil {
		s.announce(job, runner, args, result)
	}
	switch {
	case ctx.Err() != nil:
	case err != nil:
		s.log.Error("a scheduled job did not run", "job", job, "function", runner, "error", err)
	case result.Retcode != 0:
		s.log.Error("a scheduled job failed; `salt-run jobs.lookup_jid` shows why", "job", job, "function", runner,
			"jid", result.JID)
	}
}

// maxAnnounced is the largest result that is repeated in the event of a scheduled job.
const maxAnnounced = 1 << 20

// announce fires the event that Salt's master has for a scheduled job, besides those of the runner.
func (s *Schedule) announce(job, runner string, args function.Args, result subject.RunnerResult) {
	shown := value.NewList(slices.Clone(args.Positional)...)
	if args.Keywords.Len() > 0 {
		shown.Append(args.Keywords)
	}
	if result.Secret || len(result.Value) > maxAnnounced {
		result.Value = wire.Marshal("VALUE_TRIMMED")
	}
	s.Events.Note(subject.NewEvent("__schedule_return", value.NewDict(
		"cmd", "_return", "id", s.MasterID, "fun", runner, "fun_args", shown, "schedule", job, "jid", "req",
		"pid", os.Getpid(), "return", result.Value, "retcode", result.Retcode, "success", result.Retcode == 0,
	)))
}
