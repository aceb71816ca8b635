// Package jobend fires salt/job/JID/done when a job has ended on all its
// minions, with who succeeded, failed and stayed silent. It waits as the salt
// command does, so a minion that is still at work keeps the job open.
//
// A job's record counts as handled only once that event is stored, so a restart or a failover loses none.
package jobend

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/busapi/cluster"
	"github.com/natron-salt/natron/internal/busapi/consumer"
	"github.com/natron-salt/natron/internal/busapi/jobclient"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/sys/loglimit"
	"github.com/natron-salt/natron/internal/sys/sleep"
)

// maxOpen bounds the jobs that are waited for. Later ones get their event once there is room.
const maxOpen = 2048

// longestPause is the most time between two questions after a long job.
// Each costs every minion a job, and nobody is watching.
const longestPause = 2 * time.Minute

// Deps is what the package uses of its master's store and cluster.
type Deps struct {
	Sites  *cluster.Sites
	Events *cluster.Events
}

type watcher struct {
	cfg *config.Master
	Deps
	conn     *rpc.Conn
	hub      *consumer.Hub
	log      hclog.Logger
	warnings loglimit.Log
	open     chan struct{}
}

// Start adds the consumer to the hub.
func Start(cfg *config.Master, deps Deps, hub *consumer.Hub, conn *rpc.Conn, log hclog.Logger) {
	w := &watcher{cfg: cfg, Deps: deps, conn: conn, hub: hub, log: log, open: make(chan struct{}, maxOpen)}
	hub.Add(consumer.Consumer{
		Name: "job ends", Idempotent: true, Quiet: true, Take: w.take,
		Wants: func(r store.Record, _ string) bool { return strings.HasPrefix(r.Subject, "job.") },
	})
}

func isRunner(job subject.Job) bool {
	kind, _, _ := strings.Cut(string(job.Function.Bytes()), ".")
	return len(job.Minions) == 0 && (kind == "runner" || kind == "wheel")
}

func (w *watcher) take(ctx context.Context, item *consumer.Item) {
	var job subject.Job
	// A runner's job has its ret event. A job that a minion started gets its event with its return, and a batch
	// from its driver.
	if err := item.Decode(&job); err != nil || job.Origin == "" || isRunner(job) || job.Batch {
		item.Done()
		return
	}
	select {
	case w.open <- struct{}{}:
	case <-ctx.Done():
		item.Release()
		return
	}
	w.hub.Go(func(context.Context) {
		defer func() { <-w.open }()
		for {
			err := w.watch(ctx, item, job)
			if err == nil {
				item.Done()
				return
			}
			if ctx.Err() == nil {
				w.warnings.Warn(w.log, "watch", "cannot follow a job to its end, and will try again", "jid", job.JID,
					"error", err)
			}
			if !sleep.For(ctx, 5*time.Second) {
				item.Release()
				return
			}
		}
	})
}

func (w *watcher) watch(ctx context.Context, item *consumer.Item, job subject.Job) error {
	tag := jobclient.DoneTag(job.JID)
	if item.Inherited {
		if _, fired, err := w.Events.Log.Last(ctx, subject.TagSubject(tag)); fired || err != nil {
			return err
		}
	}
	published := subject.Published{JID: job.JID, Resolution: subject.Resolution{Matched: job.Minions}}
	if w.Events.Returns == w.Events.Log && !item.Inherited {
		published.Cursor = item.Seq
	}
	// Asking after a minion closes the job to it, so nothing is asked while it can still be delivered.
	timeout := jobclient.Timeouts{
		Timeout: max(job.Timeout, 2*w.cfg.Timeout), Gather: w.cfg.GatherJobTimeout, Longest: longestPause, Brief: true,
	}
	if len(job.Minions) == 0 { // only minions that the master could not predict may answer
		published.Linger = timeout.Timeout
	}
	if slices.ContainsFunc(job.Sites, func(site string) bool { return len(w.Sites.RelayOf(site)) > 0 }) {
		// Stock syndics say late whom to expect.
		published.Syndics = true
		published.Linger = max(published.Linger, w.cfg.SyndicWait)
	}
	var tally jobclient.Tally
	for outcome, err := range jobclient.Outcomes(ctx, w.conn, published, timeout) {
		if err != nil {
			return err
		}
		tally.Add(outcome)
	}
	return w.Events.Log.Append(ctx, cluster.OfJob(&job, w.Events.Records(tally.Done(job)))...)
}
