package jobs

import (
	"context"
	"slices"
	"time"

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

// resend offers a job whose master is gone to the minions that have not returned.
// Nothing says whom that master wrote it to, so only a minion's own memory stops a second run.
func (s *Service) resend(ctx context.Context, record subject.Job, timeout time.Duration) error {
	j, err := s.job(ctx, record.JID)
	if err != nil || s.Members.Alive(record.Origin) {
		return err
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
	d, _, err := s.plan(record, found, 0)
	if err != nil {
		return err
	}
	d.deadline = time.Now().Add(timeout)
	s.mu.Lock()
	for id := range j.returned {
		d.barred[id] = true
	}
	first := j.delivery == nil
	if first {
		j.delivery, s.open[record.JID] = d, d
	}
	s.mu.Unlock()
	if first {
		s.startSiteDeliveries(record, d)
		s.send(ctx, d.first())
	}
	return nil
}
