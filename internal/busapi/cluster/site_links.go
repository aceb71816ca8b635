package cluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

const (
	// linkGrace is how long the sites have to find a master that has just started.
	linkGrace = 15 * time.Second
	// maxLinks bounds the links of one site.
	maxLinks = 32
)

// SiteLink is a syndic's link, as its heartbeats tell.
type SiteLink struct {
	rpc.LinkBeat
	Site  string
	heard time.Time
}

// AgeAt returns the link's age at a moment, by the syndic's clock. It errs early, by the heartbeat's time on the way.
func (l SiteLink) AgeAt(t time.Time) time.Duration { return l.Age + t.Sub(l.heard) }

// Hear takes in a heartbeat.
func (s *Sites) Hear(site string, beat rpc.LinkBeat) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !beat.Leaving {
		s.arrive(site)
	}
	if s.links[site] == nil {
		s.links[site] = map[rpc.LinkID]SiteLink{}
	}
	links := s.links[site]
	maps.DeleteFunc(links, func(id rpc.LinkID, l SiteLink) bool {
		return id == beat.Link || time.Since(l.heard) > rpc.LinkSilence
	})
	s.heard[site] = time.Now()
	if !beat.Leaving && len(links) < maxLinks {
		links[beat.Link] = SiteLink{beat, site, time.Now()}
	}
}

// arrive notes a sign of life that ends an outage. The caller holds mu.
func (s *Sites) arrive(site string) {
	if !s.reached(site) && !s.heard[site].IsZero() {
		s.lapsed[site] = true
	}
}

// reached reports whether a link or a stock syndic joins a direct site. The caller holds mu.
func (s *Sites) reached(site string) bool {
	_, up := s.link(site)
	return up || len(s.relaysOf(site)) > 0
}

// TakeLapse reports whether a direct site came back from an outage, however short, since the last call.
func (s *Sites) TakeLapse(site string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer delete(s.lapsed, site)
	return s.lapsed[site]
}

// Link returns the link that speaks for a direct site, and whether any is up. Every master picks the same one.
func (s *Sites) Link(site string) (active SiteLink, up bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.link(site)
}

func (s *Sites) link(site string) (active SiteLink, up bool) {
	for id, l := range s.links[site] {
		if time.Since(l.heard) <= rpc.LinkSilence && (!up || id < active.Link) {
			active, up = l, true
		}
	}
	return active, up
}

// Lasts reports whether a link is still up.
func (s *Sites) Lasts(link SiteLink) bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	now, known := s.links[link.Site][link.Link]
	return known && time.Since(now.heard) <= rpc.LinkSilence
}

// SetRelay records whether any bridge holds a stock syndic.
func (s *Sites) SetRelay(syndic subject.MinionID, up bool) {
	grant, _ := s.Grants.Get(syndic)
	s.mu.Lock()
	defer s.mu.Unlock()
	if up {
		s.arrive(grant.Site)
	}
	s.relays[syndic] = true
	s.heard[grant.Site] = time.Now()
	if !up {
		delete(s.relays, syndic)
	}
}

// RelayOf returns the connected stock syndics of a direct site.
func (s *Sites) RelayOf(site string) []subject.MinionID {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.relaysOf(site)
}

func (s *Sites) relaysOf(site string) (relays []subject.MinionID) {
	for syndic := range s.relays {
		if grant, _ := s.Grants.Get(syndic); grant.Site == site {
			relays = append(relays, subject.Relay(syndic))
		}
	}
	slices.Sort(relays)
	return relays
}

// DownSince returns when the link from a site to its parent was lost, or zero.
func (s *Sites) DownSince(head subject.SiteInventory) time.Time {
	if head.Parent != "" {
		return head.Down
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	switch heard := s.heard[head.Site]; {
	case s.reached(head.Site):
		return time.Time{}
	case heard.After(head.Down):
		return heard.Truncate(time.Second)
	case !head.Down.IsZero():
		return head.Down
	case time.Since(s.members.Started) < linkGrace || s.Inventories.Age(head.Site) < linkGrace:
		return time.Time{}
	}
	return s.members.Started.Truncate(time.Second)
}

// Unreachable says why a site cannot be reached, and is "" if it can.
func (s *Sites) Unreachable(site string) string {
	lost, since := s.lostLink(site)
	if since.IsZero() {
		return ""
	}
	return fmt.Sprintf("site %s unreachable since %s", lost, since.UTC().Format("2006-01-02 15:04:05 UTC"))
}

// Away returns for how long nothing can have been sent to a site. A link is used until its silence is noticed.
func (s *Sites) Away(site string) time.Duration {
	_, since := s.lostLink(site)
	if since.IsZero() {
		return 0
	}
	return max(time.Since(since)-rpc.LinkSilence-time.Second, 0)
}

// lostLink returns the highest site on the way to one whose link is down, and since when. That is zero if none is.
func (s *Sites) lostLink(site string) (lost string, since time.Time) {
	head, ok := s.Get(site)
	for range 64 { // a site may report anything as its parent
		if !ok {
			break
		}
		if down := s.DownSince(head); !down.IsZero() {
			lost, since = head.Site, down
		}
		head, ok = s.Get(head.Parent)
	}
	return lost, since
}

// AskSite asks a direct site. If the error is rpc.ErrNoService, the request has surely not reached it.
func AskSite[Q, R any](
	ctx context.Context, s *Sites, site string, e rpc.Downward[Q, R], request Q,
) (reply R, err error) {
	link, ok := s.Link(site)
	if !ok {
		return reply, fmt.Errorf("site %s unreachable: %w", site, rpc.ErrNoService)
	}
	return AskLink(ctx, s, link, e, request)
}

// AskLink is AskSite over one link.
func AskLink[Q, R any](ctx context.Context, s *Sites, link SiteLink, e rpc.Downward[Q, R], request Q) (R, error) {
	reply, err := e.Call(ctx, s.conn, link.Site, link.Link, request)
	if errors.Is(err, rpc.ErrNoService) {
		s.Hear(link.Site, rpc.LinkBeat{Link: link.Link, Leaving: true})
	}
	if err != nil {
		err = fmt.Errorf("site %s: %w", link.Site, err)
	}
	return reply, err
}

// Skew returns how far the clock of a link's syndic is ahead of this master's, if that is over the limit.
func (l SiteLink) Skew() time.Duration {
	if skew := l.Now.Add(time.Since(l.heard)).Sub(time.Now().Round(0)); skew.Abs() > store.SkewLimit {
		return skew.Round(time.Second)
	}
	return 0
}
