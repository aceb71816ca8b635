package jobs

import (
	"context"
	"slices"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

// reserveJID keeps two requests for one id apart, so that the second finds the job of the first.
func (s *Service) reserveJID(ctx context.Context, jid subject.JID) (release func(), err error) {
	for {
		mine := make(chan struct{})
		other, busy := s.publishing.LoadOrStore(jid, mine)
		if !busy {
			return func() {
				s.publishing.Delete(jid)
				close(mine)
			}, nil
		}
		select {
		case <-other.(chan struct{}):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// takenElsewhere reports whether another master of this site has taken an order that the level above may have sent
// before. This master's copy of its log may lag, so each is asked.
func (s *Service) takenElsewhere(ctx context.Context, order subject.JobRequest) (bool, error) {
	unsure := rpc.Errorf(rpc.UnknownOutcome, "another master of the site may have sent the job, and cannot say")
	// A queued job may wait long, so one master that is down must not hold it back.
	if sure := s.Members.Complete() || order.QueueFor > 0 && s.Members.Informed(); !sure || s.Health.Salvaging() {
		return false, unsure
	}
	ctx, cancel := context.WithTimeout(ctx, 2*store.MemberSilence)
	defer cancel()
	for _, peer := range s.Members.Peers() {
		taken, err := subject.KnowsJob.CallNode(ctx, s.conn, peer.Boot, order.JID)
		if err != nil {
			return false, unsure
		}
		if taken {
			return true, nil
		}
	}
	return false, nil
}

// knowsJob answers KnowsJob. The first order may still be on its way here, so after a no the id stays reserved until
// the asker's record of the job has been copied.
func (s *Service) knowsJob(ctx context.Context, jid subject.JID) (bool, error) {
	if s.Health.Salvaging() {
		return false, rpc.Errorf(rpc.Unavailable, "this master is refilling a damaged store")
	}
	release, err := s.reserveJID(ctx, jid)
	if err != nil {
		return false, err
	}
	record, err := s.record(ctx, jid)
	if known := record != nil && record.Origin != ""; known || err != nil {
		release()
		return known, err
	}
	time.AfterFunc(store.MemberSilence, release)
	return false, nil
}

// resend offers a job whose master is gone to the minions that the log does not name. Only that master's heir may.
func (s *Service) resend(ctx context.Context, record subject.Job, request subject.JobRequest) error {
	if s.Members.Alive(record.Origin) || record.Queued || !record.Resend {
		return nil
	}
	if why := s.held(); why != "" {
		return rpc.Errorf(rpc.Unavailable, "the job %s is held back: %s", record.JID, why)
	}
	if heir := s.Members.Heir(); heir != s.Members.Boot {
		if request.Passed {
			return rpc.Errorf(rpc.Unavailable, "the masters do not agree yet who carries on with the job %s", record.JID)
		}
		request.Passed = true
		_, err := subject.Publish.CallNode(ctx, s.conn, heir, request)
		return err
	}
	j, err := s.job(ctx, record.JID)
	if err != nil {
		return err
	}
	d, err := s.dispatchOf(ctx, j)
	if d == nil || err != nil {
		return err
	}
	s.mu.Lock()
	resent := !d.deadline.IsZero()
	s.mu.Unlock()
	if resent {
		return nil
	}
	found, err := subject.Resolve.Call(ctx, s.conn, subject.Selection{
		Target: record.Target, Local: record.Caller.Minion != "",
	})
	if err != nil {
		return err
	}
	found.Plan.SiteDeliveries = slices.DeleteFunc(found.Plan.SiteDeliveries, func(e subject.SiteDelivery) bool {
		return !slices.Contains(record.Sites, e.Site)
	})
	if _, err := s.address(d, record, found.Plan); err != nil {
		return err
	}
	s.mu.Lock()
	d.opened, d.deadline = time.Now(), time.Now().Add(request.Timeout)
	s.open[record.JID] = d
	offer, _ := d.again(d.offer.To)
	s.mu.Unlock()
	s.startSiteDeliveries(record, d)
	s.send(ctx, offer)
	return nil
}
