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
		known, err := s.record(ctx, request.JID)
		if known != nil && known.Origin != "" {
			if request.Resend {
				err = s.resend(ctx, *known, request.Timeout)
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
	record := subject.Job{
		JID: cmp.Or(request.JID, s.newJID()), Caller: request.Caller, Target: found.Target, Function: request.Function,
		Args:     request.Args,
		Returner: strings.Trim(request.Returner+","+s.cfg.ExtJobCache, ","), Extra: request.Extra,
		Minions: found.Matched, ByID: found.ByID, Origin: s.Members.Boot, Above: request.Above,
		Timeout: request.Timeout,
	}
	for _, siteDelivery := range found.Plan.SiteDeliveries {
		record.Sites = append(record.Sites, siteDelivery.Site)
	}
	d, load, err := s.plan(record, found, request.QueueFor)
	if err != nil {
		return published, err
	}
	s.bar(d, request.Barred)
	if err := s.store(ctx, record, load, found, d, request); err != nil {
		return published, rpc.Errorf(rpc.Unavailable, "the job was not sent: %v", err)
	}
	published.JID = record.JID
	for i, away := range found.Away {
		found.Away[i].Reason = d.undelivered(away.Reason)
	}
	if request.Resend {
		s.Events.Log.AwaitCopy(ctx) // or the master that takes over would not know of a job that has run
	}
	s.send(ctx, d.first())
	if len(d.siteDeliveries) > 0 {
		s.Events.Log.AwaitCopy(ctx) // the site's returns may reach another master, which judges them by the job
		s.startSiteDeliveries(record, d)
	}
	return published, nil
}

// plan returns the delivery of a job, and the job as this master's minions get it.
func (s *Service) plan(
	record subject.Job, found subject.Resolution, queueFor time.Duration,
) (*delivery, wire.Fields, error) {
	record.Target = found.Plan.Target
	load, err := s.loadOf(record)
	if err != nil {
		return nil, nil, err
	}
	d := newDelivery(subject.Offer{
		JID: record.JID, Origin: s.Members.Boot, Load: load.Marshal(), To: found.Plan.Minions, Everyone: !found.ByID,
		// A connection that has not said who it is may be a stock syndic, which would run the job on its own minions of
		// those names.
		Again: s.cfg.OrderMasters && (found.Plan.Narrowed || record.Caller.Minion != ""),
	})
	if err := subject.CheckJobSize(d.offer.Load); err != nil {
		return nil, nil, err
	}
	d.queued = queueFor > 0
	d.addSiteDeliveries(found.Plan.SiteDeliveries)
	if d.queued {
		return d, load, nil
	}
	// Their caller is about to hear that they did not get it.
	for _, id := range found.Plan.Away {
		d.barred[id] = true
	}
	for site, e := range d.siteDeliveries {
		e.done = slices.ContainsFunc(found.Away, func(away subject.Silence) bool { return away.Minion == "*@"+site }) ||
			len(e.Barred) > 0 && s.Sites.Unreachable(site) != ""
	}
	return d, load, nil
}

// bar keeps a job from the minions that the level above has reported as not getting it.
func (s *Service) bar(d *delivery, names []subject.MinionID) {
	for _, name := range names {
		if id, site := s.Sites.Find(name); site == s.Sites.Own() {
			d.barred[id] = true
		} else if e := d.siteDeliveries[s.branchOf(site)]; e != nil {
			e.Barred = append(e.Barred, name)
		}
	}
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
	access := subject.AccessRequest{
		Caller: request.Caller, Target: request.Target, Functions: []string{string(request.Function.Bytes())},
		Args: []wire.Raw{request.Args},
	}
	if names := request.Function.Items(); len(names) > 0 {
		access.Functions = nil
		access.Args = request.Args.Items()
		for _, name := range names {
			access.Functions = append(access.Functions, string(name.Bytes()))
		}
	}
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
	if s.cfg.OrderMasters {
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
func (s *Service) store(
	ctx context.Context, record subject.Job, load wire.Fields, found subject.Resolution, d *delivery,
	request subject.JobRequest,
) error {
	announced := value.NewDict("jid", record.JID)
	for _, key := range []string{"tgt_type", "tgt", "user", "fun", "arg"} {
		announced.Set(key, load.Get(key))
	}
	announced.Set("tgt", record.Target.Expression)
	announced.Update(value.NewDict("minions", found.Matched, "missing", found.Missing))
	records := append([]store.Record{store.NewRecord(subject.JobSubject(record.JID), record)}, s.Events.Records(
		subject.NewEvent("salt/job/"+record.JID+"/new", announced),
		subject.NewEvent("salt/job/"+record.JID+"/publish", load),
	)...)
	if err := s.Events.Log.Append(ctx, cluster.OfJob(&record, records)...); err != nil {
		return err
	}
	d.deadline = time.Now().Add(max(request.Timeout, request.QueueFor))
	j := newJob()
	j.record, j.delivery = &record, d
	close(j.loaded)
	s.mu.Lock()
	s.jobs[record.JID], s.open[record.JID] = j, d
	s.mu.Unlock()
	if !d.queued {
		return nil
	}
	err := s.Events.Log.Append(ctx,
		store.NewRecord(subject.QueuedSubject(record.JID), subject.Queued{
			Offer: d.offer, For: time.Until(d.deadline), SiteDeliveries: found.Plan.SiteDeliveries,
		}))
	if err != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.open, record.JID)
		return err
	}
	s.Events.Log.AwaitCopy(ctx)
	return nil
}
