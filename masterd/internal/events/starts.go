package events

import (
	"context"
	"crypto/sha256"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
)

// startTags returns those of the events by which a minion or a syndic says that it has started.
func startTags(id subject.MinionID) []string {
	return []string{"minion_start", "salt/minion/" + id + "/start", "syndic_start", "salt/syndic/" + id + "/start"}
}

func isStart(e subject.Event) bool {
	return strings.HasSuffix(e.Tag, "start") && slices.Contains(startTags(e.Sender), e.Tag)
}

func startSum(id subject.MinionID, tag string) []byte {
	sum := sha256.Sum256(wire.Marshal([]any{id, tag}))
	return sum[:]
}

// forget drops the originals of a fingerprint that came through a bridge which is gone for the sender.
func (c *copies) forget(sum []byte, gone func(rpc.BootID) bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, w := range []window{c.now, c.before} {
		if originals := w.originals[string(sum)]; originals != nil {
			w.originals[string(sum)] = slices.DeleteFunc(originals, func(o *original) bool { return gone(o.via[0]) })
		}
	}
}

// presenceChanged ends the start of each minion that has left a bridge: what it says next is news.
func (s *Service) presenceChanged(notice subject.Presence) {
	for _, l := range notice.Connections {
		if l.Up {
			continue
		}
		id, _ := subject.SyndicOf(l.Minion)
		for _, tag := range startTags(id) {
			s.starts.forget(startSum(id, tag), func(via rpc.BootID) bool { return via == notice.Node })
		}
	}
}

// claimEvents answers ClaimEvents.
func (s *Service) claimEvents(ctx context.Context, claim subject.EventClaim) ([]bool, error) {
	if !claim.Start {
		return s.copies.claim(ctx, claim)
	}
	for _, e := range claim.Events {
		s.starts.forget(e.Sum, func(via rpc.BootID) bool {
			_, separate := s.Processes.Named(via)
			return !separate && !s.Members.Alive(via)
		})
	}
	return s.starts.claim(ctx, claim)
}
