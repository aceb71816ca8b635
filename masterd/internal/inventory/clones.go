package inventory

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/natron-salt/natron/internal/busapi/cluster"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/sleep"
)

// Two connections of one id prove nothing: a minion may hold two masters, or have left a dead connection behind.
// And cloned hosts can agree in every fact. But a process runs a job id only once, whichever connections bring it.
// So a roll call goes to all of them under one id, and each process that answers is a host.
const (
	// rollPause gathers the minions that connect together into one roll call.
	rollPause = 100 * time.Millisecond
	// maxHosts bounds the hosts that are told apart for one id, and maxCloneWarnings the ids that a status names.
	maxHosts         = 64
	maxCloneWarnings = 20
)

// rolls is under presence.mu.
type rolls struct {
	due     map[subject.MinionID]bool  // true for one that has counted as cloned
	latest  map[subject.MinionID]*roll // only of minions that have several connections
	changed chan struct{}
}

type roll struct {
	jid       subject.JID
	addresses map[string]string // by label
}

func (r *rolls) init() {
	r.due, r.latest, r.changed = map[subject.MinionID]bool{}, map[subject.MinionID]*roll{}, make(chan struct{}, 1)
}

// connections counts those of a minion, at all bridges. The caller holds the lock.
func (p *presence) connections(id subject.MinionID) (n int) {
	for _, b := range p.bridges {
		if l, held := b.minions[id]; held && p.holders[id] > 0 { // not a relay
			n += 1 + l.further
		}
	}
	return n
}

// connectionsChanged puts in doubt what is known of a minion's hosts. The caller holds the lock.
func (s *Service) connectionsChanged(id subject.MinionID) {
	r := &s.presence.rolls
	_, cloned := s.Clones.Get(id)
	cloned = cloned || r.due[id] || r.latest[id] != nil && len(r.latest[id].addresses) > 1
	delete(r.latest, id)
	if !cloned && s.presence.connections(id) < 2 {
		return
	}
	r.due[id] = cloned
	select {
	case r.changed <- struct{}{}:
	default:
	}
}

// callRolls runs until ctx ends. Of several masters, one does the calling.
func (s *Service) callRolls(ctx context.Context) {
	for sleep.For(ctx, rollPause) {
		select {
		case <-s.presence.rolls.changed:
		case <-ctx.Done():
			return
		}
		calls := !slices.ContainsFunc(s.Members.Peers(), func(p cluster.Peer) bool { return p.Boot < s.Members.Boot })
		if err := s.callRoll(ctx, calls); err != nil && ctx.Err() == nil {
			s.warnings.Warn(s.log, "roll", "cannot find out whether hosts share an id", "error", err)
		}
	}
}

func (s *Service) callRoll(ctx context.Context, calls bool) error {
	p := &s.presence
	call := subject.Roll{JID: subject.QuietJID(subject.QuietRoll, s.Members.Boot, subject.NewQuietToken())}
	var outdated []store.Record
	p.mu.Lock()
	for id, cloned := range p.rolls.due {
		if cloned && calls {
			outdated = append(outdated, s.Clones.Deletion(id))
		}
		if p.connections(id) > 1 && calls {
			call.Minions = append(call.Minions, id)
			p.rolls.latest[id] = &roll{jid: call.JID}
		}
	}
	clear(p.rolls.due)
	p.mu.Unlock()
	if len(outdated) > 0 {
		if err := s.State.Append(ctx, outdated...); err != nil {
			return err
		}
	}
	if len(call.Minions) == 0 {
		return nil
	}
	return subject.CallRoll.Publish(s.conn, call)
}

func (s *Service) rollAnswered(ctx context.Context, answer subject.Answer) (rpc.None, error) {
	p, id, label := &s.presence, answer.Minion, string(answer.Value.Bytes())
	p.mu.Lock()
	r := p.rolls.latest[id]
	if r == nil || r.jid != answer.JID || r.addresses[label] != "" || len(label) > 100 ||
		len(r.addresses) >= min(p.connections(id), maxHosts) {
		p.mu.Unlock()
		return rpc.None{}, nil
	}
	if r.addresses == nil {
		r.addresses = map[string]string{}
	}
	r.addresses[label] = answer.Address
	clone := subject.Clone{Addresses: slices.Sorted(maps.Values(r.addresses))}
	if len(clone.Addresses) < 2 {
		p.mu.Unlock()
		return rpc.None{}, nil
	}
	stored := s.State.Enqueue(ctx, s.Clones.Record(id, clone)) // under the lock, so that the last count is stored last
	p.mu.Unlock()
	s.warnings.Warn(s.log, "clone "+id, clone.Warning(id))
	s.Events.Note(subject.NewEvent("natron/minion/"+id+"/cloned",
		value.NewDict("id", id, "addresses", value.StringList(clone.Addresses))))
	return rpc.None{}, stored()
}

func (s *Service) cloneWarnings() (warnings []string) {
	clones := maps.Collect(s.Clones.All())
	maps.DeleteFunc(clones, func(id subject.MinionID, _ subject.Clone) bool { return !s.presence.connected(id) })
	for i, id := range slices.Sorted(maps.Keys(clones)) {
		if i == maxCloneWarnings {
			return append(warnings, fmt.Sprintf("%d more ids are shared by several hosts", len(clones)-i))
		}
		warnings = append(warnings, clones[id].Warning(id))
	}
	return warnings
}
