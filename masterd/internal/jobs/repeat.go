package jobs

import (
	"context"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/sys/sleep"
)

// After a takeover above, an order can come a second time, and to another master of the site.
// That master's copy of the first one's log may lag, so it asks before it trusts its own log.

var errUnsure = rpc.Errorf(rpc.UnknownOutcome, "another master of the site may have sent the job, and cannot say")

// learnOf waits until this master's log has all that the others have stored of an order's job.
// It reports whether that is so. The caller has reserved the job's id.
func (s *Service) learnOf(ctx context.Context, order subject.JobRequest) bool {
	// A queued job may wait long, so one master that is down must not hold it back.
	if sure := s.Members.Complete() || order.QueueFor > 0 && s.Members.Informed(); !sure || s.Health.Salvaging() {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, 2*store.MemberSilence)
	defer cancel()
	for _, peer := range s.Members.Peers() {
		last, err := subject.YieldJob.CallNode(ctx, s.conn, peer.Boot, order.JID)
		if err != nil {
			return false
		}
		for !s.Events.Log.Position().Covers(last) {
			if !sleep.For(ctx, 2*time.Millisecond) {
				return false
			}
		}
	}
	return s.Events.Log.CatchUp(ctx) == nil // the log has a record a moment before its watchers have
}

// yieldJob answers YieldJob. The first order may still be on its way here, so the job's id stays reserved until what
// the asker stores has been copied.
func (s *Service) yieldJob(ctx context.Context, jid subject.JID) (store.Position, error) {
	if s.Health.Salvaging() {
		return nil, errUnsure
	}
	release, err := s.reserveJID(ctx, jid)
	if err != nil {
		return nil, err
	}
	time.AfterFunc(store.MemberSilence, release)
	last := store.Position{}
	for boot, spans := range s.Events.Log.PositionUnder(string(s.Members.Boot)) {
		last[boot] = store.Spans{{First: spans.Highest(), Last: spans.Highest()}}
	}
	return last, nil
}
