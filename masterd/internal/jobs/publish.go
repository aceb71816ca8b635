package jobs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/busapi/cluster"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

// askTimeout bounds the wait for minions to supply the data that a target needs.
const askTimeout = 5 * time.Second

// newJID returns a job id that no other master gives out: its last digit is this master's rank.
func (s *Service) newJID() subject.JID {
	rank := int64(0)
	for _, peer := range s.Members.Peers() {
		if peer.Boot < s.Members.Boot {
			rank++
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now().UnixMicro()
	if s.Members.Clustered() {
		s.lastJID = (max(now, s.lastJID)/10+1)*10 + rank%10
	} else {
		s.lastJID = max(now, s.lastJID+1)
	}
	return wire.JID(time.UnixMicro(s.lastJID))
}

func (s *Service) publish(ctx context.Context, request subject.JobRequest) (published subject.Published, err error) {
	request.Timeout = cmp.Or(request.Timeout, s.cfg.Timeout)
	if keep := s.cfg.KeepJobsSeconds; keep > 0 && request.QueueFor > keep && request.Above {
		request.QueueFor = keep
	} else if keep > 0 && request.QueueFor > keep {
		return published, fmt.Errorf("a job cannot be queued for %s, since keep_jobs_seconds keeps it for only %s",
			request.QueueFor, keep)
	}
	if request.Args.IsNil() {
		request.Args = wire.Marshal(value.NewList())
	}
	if request.JID != "" {
		if !validJID(request.JID) {
			return published, fmt.Errorf("%.150q cannot be a job id", request.JID)
		}
		release, err := s.reserveJID(ctx, request.JID)
		if err != nil {
			return published, err
		}
		defer release()
		if request.Wave {
			return s.publishWave(ctx, request)
		}
		if request.Withdraw {
			return published, s.withdraw(ctx, request)
		}
		known, err := s.record(ctx, request.JID)
		if request.Above && request.Resend && err == nil && (known == nil || known.Origin == "") {
			if !s.learnOf(ctx, request) {
				return published, errUnsure
			}
			request.Resend = false
			known, err = s.record(ctx, request.JID)
		}
		if known != nil && known.Origin != "" && !request.Hold && !s.failedToStore(known.JID) {
			if request.Resend {
				err = s.resend(ctx, *known, request)
			}
			return subject.Published{
				JID:        known.JID,
				Resolution: subject.Resolution{Target: known.Target, Matched: known.Minions, ByID: known.ByID},
			}, err
		} else if err != nil {
			return published, err
		}
	}
	found, err := s.target(ctx, request)
	if err != nil {
		return published, err
	}
	published = subject.Published{Resolution: found, Cursor: s.Events.Returns.End(), Syndics: found.Plan.Stock}
	published.Resolution.Plan = subject.Plan{}
	if found.Unheard > 0 {
		published.Linger = request.Timeout
	}
	if published.Syndics {
		published.Linger = max(published.Linger, s.cfg.SyndicWait)
	}
	if len(found.Matched)+len(found.Away) == 0 && published.Linger == 0 {
		return published, nil
	}
	record := s.recordOf(request, found)
	if request.Hold {
		published.JID = record.JID
		return published, s.hold(ctx, record)
	}
	record.Queued = request.QueueFor > 0
	s.planFirstWave(&record, &found, request.Barred)
	d := s.newDispatch(record)
	d.repeatable = d.repeatable || request.JID != ""
	if meetings := s.Members.Meetings(); len(s.Members.Peers()) == 0 {
		d.alone = meetings + 1
	}
	load, err := s.address(d, record, found.Plan)
	if err != nil {
		return published, err
	}
	if request.Retries != "" && !request.Above {
		claim := subject.RetryClaim{JID: record.JID, First: request.Retries, Known: request.KnownRetries}
		if _, err := subject.ClaimRetry.Call(ctx, s.conn, claim); err != nil {
			return published, err
		}
	}
	announced, err := s.store(ctx, record, load, found, d, request)
	if err != nil {
		return published, rpc.Errorf(rpc.Unavailable, "the job was not sent: %v", err)
	}
	published.JID, published.Queued = record.JID, record.Queued
	stage := subject.StageNeverSent
	if d.queued {
		stage = subject.StageQueued
	}
	for i, away := range found.Away {
		found.Away[i].Reason = d.undelivered(stage, away.Reason)
	}
	s.mu.Lock()
	offer := d.first()
	s.mu.Unlock()
	s.send(ctx, offer)
	s.startSiteDeliveries(record, d)
	if s.life.Err() != nil {
		s.handOver()
	}
	if err := announced(); err != nil && ctx.Err() == nil {
		s.warnings.Warn(s.log, "announce", "a job was sent, and its publish event is lost", "jid", record.JID,
			"error", err, "dropped", loglimit.DroppedEvent)
	}
	return published, nil
}

func (s *Service) recordOf(request subject.JobRequest, found subject.Resolution) subject.Job {
	record := subject.Job{
		JID: cmp.Or(request.JID, s.newJID()), Caller: request.Caller, Target: found.Target, Function: request.Function,
		Args:     request.Args,
		Returner: strings.Trim(request.Returner+","+s.cfg.ExtJobCache, ","), Extra: request.Extra,
		Minions: found.Matched, ByID: found.ByID, Origin: s.Members.Boot, Above: request.Above,
		Timeout: request.Timeout, Resend: request.Resend, Retries: request.Retries,
	}
	for _, siteDelivery := range found.Plan.SiteDeliveries {
		record.Sites = append(record.Sites, siteDelivery.Site)
	}
	if s.cfg.OrderMasters {
		s.Sites.NoteHomes(&record)
	}
	return record
}

// failedToStore reports whether this boot gave up a job at a failed write, which may have stored its record all the same.
func (s *Service) failedToStore(jid subject.JID) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.jobs[jid] != nil && s.jobs[jid].unsent
}

// planFirstWave enters in a job's record whom it does not go to at once.
// above names the minions that the level above has reported as not getting it.
func (s *Service) planFirstWave(record *subject.Job, found *subject.Resolution, above []subject.MinionID) {
	plan := &found.Plan
	if record.Queued {
		return
	}
	// Their caller is about to hear that they did not get it.
	barred := slices.Clone(plan.Away)
	below := map[string][]subject.MinionID{}
	for _, name := range above {
		if id, site := s.Sites.Find(name); site == s.Sites.Own() {
			barred = append(barred, id)
		} else {
			below[s.branchOf(site)] = append(below[s.branchOf(site)], name)
		}
	}
	for i, e := range plan.SiteDeliveries {
		whole := slices.ContainsFunc(found.Away, func(away subject.Silence) bool { return away.Minion == "*@"+e.Site })
		if whole || len(e.Barred) > 0 && s.Sites.Unreachable(e.Site) != "" {
			barred = append(barred, subject.Relay(e.Site))
		}
		plan.SiteDeliveries[i].Barred = append(e.Barred, below[e.Site]...)
	}
	slices.Sort(barred)
	record.Barred = slices.Compact(barred)
	record.Pending = slices.DeleteFunc(slices.Clone(plan.Absent), func(id subject.MinionID) bool {
		_, isBarred := slices.BinarySearch(record.Barred, id)
		return isBarred
	})
}

// address gives a dispatch its offer and its sites, and returns the job as this master's minions get it.
func (s *Service) address(d *dispatch, record subject.Job, plan subject.Plan) (wire.Fields, error) {
	record.Target = plan.Target
	load, err := s.loadOf(record)
	if err != nil {
		return nil, err
	}
	packed := load.Marshal()
	if err := subject.CheckJobSize(packed); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	d.offer.Load, d.offer.To, d.offer.Everyone = packed, plan.Minions, !record.ByID
	d.readTarget()
	d.addSiteDeliveries(plan.SiteDeliveries)
	return load, nil
}

// target finds the minions of a job, and checks that its caller may run it on them.
func (s *Service) target(ctx context.Context, request subject.JobRequest) (subject.Resolution, error) {
	peer := request.Caller.Minion != ""
	found, err := subject.Resolve.Call(ctx, s.conn, subject.Selection{
		Target: request.Target, Timeout: min(request.Timeout, askTimeout), ExactPillar: peer, Local: peer,
	})
	if err != nil {
		return found, err
	}
	access := subject.AccessTo(request.Caller,
		subject.Job{Target: request.Target, Function: request.Function, Args: request.Args})
	if slices.Contains(access.Functions, "") || len(access.Args) != len(access.Functions) {
		return found, errors.New("a job needs a function and its arguments, or as many lists of arguments as functions")
	}
	if !request.Caller.Trusted() {
		access.Matched = found.Matched
	}
	permission, err := subject.Authorize.Call(ctx, s.conn, access)
	if err == nil && permission.Refusal != "" {
		err = subject.Refused(permission.Refusal)
	}
	// Minions would judge a peer's pillar patterns loosely, and no minion may judge a limit itself.
	if err != nil || !permission.Limited && (!peer || found.ByID) {
		return found, err
	}
	names := slices.Clone(found.Matched)
	if s.cfg.OrderMasters || s.Sites.Any() {
		for i, name := range names {
			id, site := s.Sites.Find(name)
			names[i] = id + "@" + site
		}
	}
	listed, err := subject.Resolve.Call(ctx, s.conn, subject.Selection{Target: subject.ListTarget(names), Local: peer})
	if err == nil && slices.ContainsFunc(listed.Matched, func(name subject.MinionID) bool {
		_, allowed := slices.BinarySearch(found.Matched, name)
		return !allowed
	}) {
		err = subject.Refused("an id with @ in it makes the permitted minions ambiguous")
	}
	listed.Target = subject.ListTarget(found.Matched)
	listed.Missing = found.Missing
	listed.Unjudged = found.Unjudged
	return listed, err
}

// loadOf returns a job as minions get it, less its serial.
func (s *Service) loadOf(record subject.Job) (load wire.Fields, err error) {
	load.Set("fun", record.Function)
	load.Set("arg", record.Args)
	load.Set("tgt", record.Target.Expression)
	load.Set("jid", record.JID)
	load.Set("ret", record.Returner)
	if s.cfg.MasterID != "" {
		load.Set("master_id", s.cfg.MasterID)
	}
	if delimiter := record.Target.Delimiter; delimiter != "" && delimiter != ":" {
		load.Set("delimiter", delimiter)
	}
	if record.Caller.Minion != "" {
		load.Set("id", record.Caller.Minion)
	}
	load.Set("tgt_type", cmp.Or(record.Target.Type, "glob"))
	if !record.Extra.IsNil() {
		extra, err := wire.Split(record.Extra)
		if err != nil {
			return nil, fmt.Errorf("the job's further fields: %w", err)
		}
		for _, f := range extra {
			if !slices.Contains([]string{
				"metadata", "ret_config", "ret_kwargs", "module_executors", "executor_opts", "start_event", "to",
			}, f.Key) {
				return nil, fmt.Errorf("a job has no field %q", f.Key)
			}
			load.Set(f.Key, f.Value)
		}
	}
	load.Set("user", cmp.Or(record.Caller.User, "root"))
	return load, nil
}

// store writes a job to the log and opens its delivery.
// The publish event, which repeats the new event, is only put in line: announced waits for it.
func (s *Service) store(
	ctx context.Context, record subject.Job, load wire.Fields, found subject.Resolution, d *dispatch,
	request subject.JobRequest,
) (announced func() error, err error) {
	if s.life.Err() != nil {
		return nil, errors.New("the master is stopping")
	}
	// Once the record names a first wave, the job must go out, even if its caller has gone.
	ctx = context.WithoutCancel(ctx)
	records := append([]store.Record{store.NewRecord(subject.JobSubject(record.JID), record)},
		s.Events.Records(newEvent(record, load, found))...)
	within := max(request.Timeout, request.QueueFor)
	if d.queued {
		records = append(records, store.NewRecord(subject.QueuedSubject(record.JID), subject.Queued{
			Offer: d.offer, For: within, SiteDeliveries: found.Plan.SiteDeliveries,
		}))
	}
	j := newJob()
	j.record, j.delivery = &record, d
	close(j.loaded)
	s.mu.Lock()
	d.deadline = time.Now().Add(within + store.SharedTimeout) // for anybody who asks after it meanwhile
	s.jobs[record.JID] = j
	s.mu.Unlock()
	if err := s.Events.Log.Append(ctx, cluster.OfJob(&record, records)...); err != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		j.record, j.delivery, j.unsent = nil, nil, true
		return nil, err
	}
	s.awaitCopy(ctx, d)
	event := s.Events.Records(subject.NewEvent("salt/job/"+record.JID+"/publish", load))
	announced = s.Events.Log.Enqueue(ctx, cluster.OfJob(&record, event)...)
	s.mu.Lock()
	defer s.mu.Unlock()
	d.deadline = time.Now().Add(within)
	s.jobs[record.JID], s.open[record.JID] = j, d
	return announced, nil
}
