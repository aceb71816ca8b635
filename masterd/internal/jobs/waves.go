package jobs

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/natron-salt/natron/internal/busapi/cluster"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/sleep"
)

// The job of a batch is stored once, and names nobody as delivered. Its driver then sends it in waves, from whichever
// master that is. The ledger keeps a minion that is in two waves from getting it twice.

// settleTimeout bounds a wave's waits for what has gone before it.
const settleTimeout = 2 * time.Second

// hold stores the job of a batch, unless it is stored.
func (s *Service) hold(ctx context.Context, record subject.Job) error {
	record.Batch, record.Resend = true, false
	load, err := s.loadOf(record)
	if err == nil {
		err = subject.CheckJobSize(load.Marshal())
	}
	if err != nil {
		return err
	}
	if known, err := s.record(ctx, record.JID); known != nil || err != nil {
		return err
	}
	stored := []store.Record{store.NewRecord(subject.JobSubject(record.JID), record)}
	if err := s.Events.Log.Append(ctx, cluster.OfJob(&record, stored)...); err != nil {
		return rpc.Errorf(rpc.Unavailable, "the job was not sent: %v", err)
	}
	return nil
}

// publishWave sends the job of a batch to some more minions. The caller has reserved its id.
func (s *Service) publishWave(ctx context.Context, request subject.JobRequest) (published subject.Published, _ error) {
	found, err := s.target(ctx, request)
	if err != nil {
		return published, err
	}
	record := s.recordOf(request, found)
	record.Batch, record.Resend = true, false
	record.ByID = false // as it is stored at a site, which knows only this wave
	d, err := s.dispatchOfBatch(ctx, record)
	if err != nil {
		return published, err
	}
	plan := found.Plan
	if request.Resend {
		// Only a log can tell whom the job has reached, and below a stock syndic there is none.
		plan.SiteDeliveries = slices.DeleteFunc(plan.SiteDeliveries, func(e subject.SiteDelivery) bool {
			head, _ := s.Sites.Get(e.Site)
			return head.Stock
		})
	}
	if request.Resend && request.Above {
		s.settle(ctx, s.Members.CaughtUp)
		plan.Minions = s.neverOrdered(ctx, d, request, plan.Minions)
	} else if request.Resend && !s.settle(ctx, s.knowsDeliveries) {
		if err := s.presumeWritten(ctx, d, plan.Minions); err != nil {
			return published, rpc.Errorf(rpc.Unavailable, "the job was not sent: %v", err)
		}
	}
	found.Plan.Minions = plan.Minions
	if err := s.announceWave(ctx, record, found, request); err != nil {
		return published, rpc.Errorf(rpc.Unavailable, "the job was not sent: %v", err)
	}
	s.settle(ctx, func() bool { return s.sitesHaveTaken(d, plan) })
	offer, err := s.openWave(d, record, plan, request)
	if err != nil {
		return published, err
	}
	if len(offer.To) > 0 {
		s.send(ctx, offer)
	}
	s.startSiteDeliveries(record, d)
	found.Plan = subject.Plan{}
	return subject.Published{JID: record.JID, Resolution: found}, nil
}

// knowsDeliveries reports whether this master's log has whatever an earlier driver has written to a minion.
// A voter may have the whole journal of a rollout, and still lack that.
func (s *Service) knowsDeliveries() bool {
	return s.Members.Informed() && s.Members.CaughtUp() && !s.Health.Salvaging()
}

// presumeWritten names some minions in the log without sending them the job, so that their outcome is unknown.
func (s *Service) presumeWritten(ctx context.Context, d *dispatch, ids []subject.MinionID) error {
	s.mu.Lock()
	records := d.Grant(slices.DeleteFunc(slices.Clone(ids), d.Written))
	s.mu.Unlock()
	return s.note(ctx, d, records)
}

// neverOrdered returns those of a site's minions that no earlier wave was for. That wave may have come to another
// master of the site, which can still be sending it. So a master that may lack another's records returns none.
func (s *Service) neverOrdered(
	ctx context.Context, d *dispatch, wave subject.JobRequest, ids []subject.MinionID,
) []subject.MinionID {
	if !s.learnOf(ctx, wave) {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(ids), d.Ordered)
}

// dispatchOfBatch stores a wave's record as the job's if there is none: at a site, or once that has expired.
func (s *Service) dispatchOfBatch(ctx context.Context, wave subject.Job) (*dispatch, error) {
	j, err := s.job(ctx, wave.JID)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	known := j.record != nil && j.record.Origin != ""
	isBatch := known && j.record.Batch
	s.mu.Unlock()
	if known && !isBatch {
		return nil, rpc.Errorf(rpc.Forbidden, "the id %s is that of another job", wave.JID)
	}
	if !known {
		wave.Sites = nil // a later wave may be for any, and its returns are taken only from those that the record names
		for _, head := range s.Sites.All() {
			if head.Branch == head.Site {
				wave.Sites = append(wave.Sites, head.Site)
			}
		}
		stored := []store.Record{store.NewRecord(subject.JobSubject(wave.JID), wave)}
		if err := s.Events.Log.Append(ctx, cluster.OfJob(&wave, stored)...); err != nil {
			return nil, rpc.Errorf(rpc.Unavailable, "the job was not sent: %v", err)
		}
		if j, err = s.job(ctx, wave.JID); err != nil { // a job with no record leaves memory during a slow write
			return nil, err
		}
	}
	d, err := s.dispatchOf(ctx, j)
	if d == nil && err == nil {
		err = rpc.Errorf(rpc.Unavailable, "the job was not sent: its record has left the store; raise bus.max_size")
	}
	return d, err
}

// settle waits a while for a condition, and reports whether it has come about.
func (s *Service) settle(ctx context.Context, condition func() bool) bool {
	for began := time.Now(); !condition(); {
		if time.Since(began) > settleTimeout || !sleep.For(ctx, 2*time.Millisecond) {
			return false
		}
	}
	return true
}

// sitesHaveTaken reports whether the last wave has reached the sites that a plan is for.
func (s *Service) sitesHaveTaken(d *dispatch, plan subject.Plan) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return !slices.ContainsFunc(plan.SiteDeliveries, func(next subject.SiteDelivery) bool {
		last := d.siteDeliveries[next.Site]
		return last != nil && !last.done && s.Sites.Unreachable(next.Site) == ""
	})
}

// announceWave stores the events that Salt has for each wave. Where sites take part, it also stores whom the wave is for.
func (s *Service) announceWave(
	ctx context.Context, record subject.Job, found subject.Resolution, request subject.JobRequest,
) error {
	load, err := s.loadOf(record)
	if err != nil {
		return err
	}
	var records []store.Record
	if !request.Resend {
		records = s.Events.Records(newEvent(record, load, found), subject.NewEvent("salt/job/"+record.JID+"/publish", load))
	}
	unsent := subject.Unsent{Barred: request.Barred}
	if len(found.Plan.SiteDeliveries) > 0 {
		unsent.Ordered = found.Matched
	}
	if request.Above {
		unsent.Ordered = slices.Concat(unsent.Ordered, found.Plan.Minions)
	}
	if len(unsent.Barred)+len(unsent.Ordered) > 0 {
		records = append(records, store.NewRecord(subject.UnsentSubject(record.JID), unsent))
	}
	records = cluster.OfJob(&record, records)
	if len(records) == 0 {
		return nil
	}
	if len(found.Plan.SiteDeliveries) == 0 {
		s.Events.Log.Offer(records...) // they are ahead of the record of the delivery, which is waited for
		return nil
	}
	err = s.Events.Log.Append(ctx, records...)
	s.Events.Log.InsistOnCopy(ctx)
	return err
}

// openWave adds a plan to those whom a batch's job is still owed, and returns the offer for them.
func (s *Service) openWave(
	d *dispatch, record subject.Job, plan subject.Plan, request subject.JobRequest,
) (subject.Offer, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.life.Err() != nil {
		return subject.Offer{}, rpc.Errorf(rpc.Unavailable, "the job was not sent: the master is stopping")
	}
	to := slices.Concat(d.offer.To, plan.Minions)
	slices.Sort(to)
	to = slices.DeleteFunc(slices.Compact(to), func(id subject.MinionID) bool { return !d.Owes(id) })
	record.Target = subject.ListTarget(to)
	load, err := s.loadOf(record)
	if err != nil {
		return subject.Offer{}, err
	}
	d.offer = subject.Offer{JID: record.JID, Origin: s.Members.Boot, Load: load.Marshal(), To: to}
	deadline := time.Now().Add(request.Timeout)
	earlier := d.siteDeliveries
	d.addSiteDeliveries(plan.SiteDeliveries)
	for _, e := range d.siteDeliveries {
		e.Barred = nil // the driver gives up on a minion by asking after it
		e.again, e.deadline = request.Resend, deadline
	}
	if earlier != nil {
		maps.Copy(earlier, d.siteDeliveries)
		d.siteDeliveries = earlier
	}
	d.opened, d.repeats = time.Now(), 0
	if deadline.After(d.deadline) {
		d.deadline = deadline
	}
	s.open[record.JID] = d
	return d.offer, nil
}

// unstarted takes out of a request the minions that a batch has not got to, and returns their states.
func (s *Service) unstarted(j *job, d *dispatch, request *subject.CheckRequest) (states []subject.JobState) {
	if d == nil || !d.batch || !request.Peek {
		return nil
	}
	rollout, known := s.Rollouts.Get(request.JID)
	s.mu.Lock()
	defer s.mu.Unlock()
	if j.record.Above || !known {
		return nil
	}
	request.Minions = slices.DeleteFunc(slices.Clone(request.Minions), func(name subject.MinionID) bool {
		id, site := s.Sites.FindIn(j.record, name)
		if site == s.Sites.Own() && d.Written(id) || site != s.Sites.Own() && d.Ordered(name) {
			return false
		}
		state := subject.JobState{Minion: name, Stage: subject.StageQueued, Reason: "the batch has not got to it yet"}
		if rollout.Ended || d.NeverSent(name, true) {
			state.Stage, state.Reason = subject.StageNeverSent, "the batch has not sent it the job"
		}
		states = append(states, state)
		return true
	})
	return states
}

// newEvent returns the event that announces a job.
func newEvent(record subject.Job, load wire.Fields, found subject.Resolution) subject.Event {
	data := value.NewDict("jid", record.JID)
	for _, key := range []string{"tgt_type", "tgt", "user", "fun", "arg"} {
		data.Set(key, load.Get(key))
	}
	data.Set("tgt", record.Target.Expression)
	data.Update(value.NewDict("minions", found.Matched, "missing", found.Missing))
	if parent := record.Caller.Parent; parent != "" {
		data.Set("parent", parent)
	}
	return subject.NewEvent("salt/job/"+record.JID+"/new", data)
}
