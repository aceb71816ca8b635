package jobs

import (
	"context"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/busapi/jobclient"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

// maxPeerTimeout bounds how long a peer's job can be delivered and waited for.
const maxPeerTimeout = 5 * time.Minute

// publishForPeer publishes a minion's job. A refusal is no error, and gives no jid.
func (s *Service) publishForPeer(
	ctx context.Context, id subject.MinionID, load wire.Fields,
) (subject.Published, time.Duration, error) {
	seconds, _ := load.Get("tmo").Int()
	timeout := min(max(time.Duration(min(seconds, 1<<20))*time.Second, s.cfg.Timeout), maxPeerTimeout)
	request := subject.JobRequest{
		Caller:   subject.Caller{Minion: id},
		Target:   subject.Target{Expression: load.Get("tgt"), Type: load.Text("tgt_type")},
		Function: load.Get("fun"), Returner: load.Text("ret"), Timeout: timeout,
	}
	items, _ := value.Items(load.Get("arg").Value())
	var noParse []string
	_ = function.Convert(load.Get("no_parse").Value(), &noParse) // without it, all is parsed
	request.Args = wire.Marshal(function.ParseInput(items, noParse...).Wire())
	if names := strings.Split(load.Text("fun"), ","); len(names) > 1 {
		lists := make([]any, len(names))
		for i := range lists {
			lists[i] = value.NewList()
			if i < len(items) {
				lists[i] = function.ParseWords(strings.Fields(value.Str(items[i]))).Wire()
			}
		}
		request.Function = wire.Marshal(names)
		request.Args = wire.Marshal(lists)
	}
	if !s.Budget.Afford(id, 3*len(request.Args)+1024) {
		return subject.Published{}, 0, nil
	}
	published, err := s.publish(ctx, request)
	if err != nil && rpc.CodeOf(err) != rpc.Forbidden {
		// A minion sends an unanswered request again, and a job must not run twice.
		s.warnings.Warn(s.log, "peer "+id, "a peer's job was not published", "minion", id, "error", err)
	}
	return published, timeout, nil
}

func (s *Service) peerPublish(ctx context.Context, id subject.MinionID, load wire.Fields) (any, error) {
	published, _, err := s.publishForPeer(ctx, id, load)
	if published.JID == "" {
		return value.NewDict(), err
	}
	s.Events.Log.AwaitCopy(ctx) // it may ask another master for the returns
	return value.NewDict("jid", published.JID, "minions", published.Resolution.Matched), nil
}

func (s *Service) peerPublishAndWait(ctx context.Context, id subject.MinionID, load wire.Fields) (any, error) {
	published, timeout, err := s.publishForPeer(ctx, id, load)
	returns := value.NewDict()
	if published.JID == "" {
		return returns, err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for outcome, ended := range jobclient.Outcomes(ctx, s.conn, published, jobclient.Timeouts{
		Timeout: timeout, Gather: timeout,
	}) {
		if ended == nil && outcome.Return != nil {
			returns.Set(outcome.Minion, outcome.Return.Get("return"))
		}
	}
	return returns, nil
}

// peerReturns gives a minion the returns of a job that it published, and of no other.
func (s *Service) peerReturns(ctx context.Context, id subject.MinionID, load wire.Fields) (any, error) {
	returns := value.NewDict()
	record, err := s.record(ctx, load.Text("jid"))
	if record == nil || record.Caller.Minion != id {
		return returns, err
	}
	for outcome, err := range jobclient.ReturnsSoFar(ctx, s.conn, record.JID, false) {
		if err != nil {
			return nil, err
		}
		entry := value.NewDict("ret", outcome.Return.Get("return"))
		if outcome.Return.Has("out") {
			entry.Set("out", outcome.Return.Get("out"))
		}
		returns.Set(outcome.Minion, entry)
	}
	return returns, nil
}
