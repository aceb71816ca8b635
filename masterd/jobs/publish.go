package jobs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/natron-salt/natron/bus"
	"github.com/natron-salt/natron/internal/value"
	"github.com/natron-salt/natron/internal/wire"
)

// askPatience bounds the wait for minions to supply the data that a target needs.
const askPatience = 5 * time.Second

// errRefused marks a job that its caller may not run.
var errRefused = errors.New("Authorization error occurred")

// newJID returns a job id that no other master gives out: its last digit is this master's rank.
func (s *Service) newJID() bus.JID {
	rank := int64(0)
	for _, peer := range s.node.Peers() {
		if peer.Run < s.node.Run {
			rank++
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now().UnixMicro()
	if s.node.Clustered() {
		s.lastJID = (max(now, s.lastJID)/10+1)*10 + rank%10
	} else {
		s.lastJID = max(now, s.lastJID+1)
	}
	return wire.JID(time.UnixMicro(s.lastJID))
}

func (s *Service) publish(ctx context.Context, request bus.JobRequest) (published bus.Published, err error) {
	request.Timeout = cmp.Or(request.Timeout, s.cfg.Timeout)
	if keep := s.cfg.KeepJobsSeconds; keep > 0 && request.QueueFor > keep {
		return published, fmt.Errorf("a job cannot be queued for %s, since keep_jobs_seconds keeps it for only %s", request.QueueFor, keep)
	}
	if request.Args.IsNil() {
		request.Args = wire.Marshal(value.NewList())
	}
	if request.JID != "" {
		if !validJID(request.JID) {
			return published, fmt.Errorf("%.150q cannot be a job id", request.JID)
		}
		if known, err := s.record(ctx, request.JID); err != nil {
			return published, err
		} else if known != nil {
			return bus.Published{JID: known.JID, Resolution: bus.Resolution{Target: known.Target, Matched: known.Minions, ByID: known.ByID}}, nil
		}
	}
	found, err := s.target(ctx, request)
	if err != nil {
		return published, err
	}
	published = bus.Published{Resolution: found, Cursor: s.node.Returns.End(), Syndics: s.cfg.OrderMasters && request.Caller.Minion == ""}
	if found.Unheard > 0 {
		published.Linger = request.Timeout
	}
	if published.Syndics {
		published.Linger = max(published.Linger, s.cfg.SyndicWait)
	}
	if len(found.Matched) == 0 && published.Linger == 0 {
		return published, nil
	}
	record := bus.Job{
		JID: cmp.Or(request.JID, s.newJID()), Caller: request.Caller, Target: found.Target, Function: request.Function, Args: request.Args,
		Returner: strings.Trim(request.Returner+","+s.cfg.ExtJobCache, ","), Extra: request.Extra,
		Minions: found.Matched, ByID: found.ByID, Origin: s.node.Run,
	}
	load, err := s.loadOf(record)
	if err != nil {
		return published, err
	}
	d := newDelivery(bus.Offer{JID: record.JID, Origin: s.node.Run, Load: load.Marshal(), To: found.Matched, Everyone: !found.ByID})
	if len(d.offer.Load) > bus.MaxRecord/2 {
		return published, fmt.Errorf("the job has %d bytes, over the limit of %d: serve large data from salt://, or use salt-cp --chunked", len(d.offer.Load), bus.MaxRecord/2)
	}
	if err := s.store(ctx, record, load, found, d, request); err != nil {
		return published, fmt.Errorf("the job was not sent: %w", err)
	}
	published.JID = record.JID
	for i, away := range found.Away {
		found.Away[i].Reason = d.undelivered(away.Reason)
	}
	s.send(ctx, d.first())
	return published, nil
}

// target finds the minions of a job, and checks that its caller may run it on them.
func (s *Service) target(ctx context.Context, request bus.JobRequest) (bus.Resolution, error) {
	peer := request.Caller.Minion != ""
	found, err := bus.Resolve.Call(ctx, s.conn, bus.Selection{Target: request.Target, Patience: min(request.Timeout, askPatience), ExactPillar: peer})
	if err != nil {
		return found, err
	}
	access := bus.AccessRequest{Caller: request.Caller, Target: request.Target, Functions: []string{string(request.Function.Bytes())}, Args: []wire.Raw{request.Args}}
	if names := request.Function.Items(); len(names) > 0 {
		access.Functions, access.Args = nil, request.Args.Items()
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
	permission, err := bus.Authorize.Call(ctx, s.conn, access)
	if err == nil && permission.Refusal != "" {
		err = fmt.Errorf("%w: %s", errRefused, permission.Refusal)
	}
	// Minions would judge a peer's pillar patterns loosely, and no minion may judge a limit itself.
	if permission.Limited || peer && !found.ByID {
		found.Target, found.ByID, found.Unheard = bus.ListTarget(found.Matched), true, 0
	}
	return found, err
}

// loadOf returns a job as minions get it, less its serial.
func (s *Service) loadOf(record bus.Job) (load wire.Fields, err error) {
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
			if !slices.Contains([]string{"metadata", "ret_config", "ret_kwargs", "module_executors", "executor_opts", "start_event", "to"}, f.Key) {
				return nil, fmt.Errorf("a job has no field %q", f.Key)
			}
			load.Set(f.Key, f.Value)
		}
	}
	load.Set("user", cmp.Or(record.Caller.User, "root"))
	return load, nil
}

// store writes a job to the log and opens its delivery.
func (s *Service) store(ctx context.Context, record bus.Job, load wire.Fields, found bus.Resolution, d *delivery, request bus.JobRequest) error {
	announced := value.NewDict("jid", record.JID)
	for _, key := range []string{"tgt_type", "tgt", "user", "fun", "arg"} {
		announced.Set(key, load.Get(key))
	}
	announced.Update(value.NewDict("minions", found.Matched, "missing", found.Missing))
	records := append([]bus.Record{bus.NewRecord(bus.JobSubject(record.JID), record)}, s.node.Records(
		bus.NewEvent("salt/job/"+record.JID+"/new", announced), bus.NewEvent("salt/job/"+record.JID+"/publish", load),
	)...)
	if err := s.node.Events.Append(ctx, records...); err != nil {
		return err
	}
	d.deadline = time.Now().Add(max(request.Timeout, request.QueueFor))
	j := newJob()
	j.record, j.delivery = &record, d
	close(j.loaded)
	if d.queued = request.QueueFor > 0; !d.queued {
		for _, away := range found.Away { // their caller is about to hear that they did not get it
			d.barred[away.Minion] = true
		}
	}
	s.mu.Lock()
	s.jobs[record.JID], s.open[record.JID] = j, d
	s.mu.Unlock()
	if !d.queued {
		return nil
	}
	err := s.node.Events.Append(ctx, bus.NewRecord(bus.QueuedSubject(record.JID), bus.Queued{Offer: d.offer, Until: d.deadline}))
	if err != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.open, record.JID)
		return err
	}
	s.node.Events.AwaitCopy(ctx)
	return nil
}
