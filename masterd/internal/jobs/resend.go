package jobs

import (
	"context"
	"slices"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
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
