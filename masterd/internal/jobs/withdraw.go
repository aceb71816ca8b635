package jobs

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/natron-salt/natron/internal/busapi/cluster"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

// withdraw closes a queued job to the minions that it has not reached, here and at the sites below.
func (s *Service) withdraw(ctx context.Context, request subject.JobRequest) error {
	j, err := s.job(ctx, request.JID)
	if err != nil {
		return err
	}
	d, err := s.dispatchOf(ctx, j)
	if d == nil || !d.queued || err != nil {
		return err
	}
	// So that no claim is granted once the caller has its answer.
	s.mu.Lock()
	decider, sites := d.offer.Origin, j.record.Sites
	s.mu.Unlock()
	if !s.Members.Alive(decider) {
		decider = s.Members.Heir()
	}
	if decider != "" && decider != s.Members.Boot && !request.Passed {
		request.Passed = true
		_, err := subject.Publish.CallNode(ctx, s.conn, decider, request)
		return err
	}
	s.mu.Lock()
	sites = slices.DeleteFunc(slices.Clone(sites), func(site string) bool {
		head, _ := s.Sites.Get(site)
		return head.Stock || !d.mayBeAtSite(subject.Relay(site)) // a stock syndic queues nothing
	})
	records := d.Withdraw()
	s.mu.Unlock()
	if err := s.note(ctx, d, records); err != nil {
		return rpc.Errorf(rpc.Unavailable, "the cancellation was not stored, so run jobs.cancel again: %v", err)
	}
	for _, site := range sites {
		if failed := s.withdrawBelow(ctx, site, request.JID); failed != nil {
			err = fmt.Errorf("the job is withdrawn here, but the site %s may still deliver it: %w; try again", site, failed)
		}
	}
	return err
}

func (s *Service) withdrawBelow(ctx context.Context, site string, jid subject.JID) error {
	link, up := s.Sites.Link(site)
	if !up {
		return fmt.Errorf("%s", s.Sites.Unreachable(site))
	}
	ctx, cancel := context.WithTimeout(ctx, orderTimeout)
	defer cancel()
	_, err := cluster.AskLink(ctx, s.Sites, link, subject.OrderBelow, subject.Order{
		Request: subject.JobRequest{JID: jid, Withdraw: true}, By: link.AgeAt(time.Now().Add(orderTimeout)),
	})
	return err
}
