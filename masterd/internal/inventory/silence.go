package inventory

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

const (
	// reconnectTime is how long a minion may be on its way back. A stock one waits up to 11 s before it tries.
	reconnectTime = 15 * time.Second
	// A minion that has pinned another master key looks the same at sign-in as one
	// that follows signed keys. Only the first makes no request within strandedAfter.
	strandedAfter = 5 * time.Second
	// maxSuspects bounds the troubles held in memory, since a sign-in can name any id.
	maxSuspects = 10_000
)

// suspect is a trouble that a sign-in showed.
type suspect struct {
	trouble     subject.Trouble
	address     string
	since, last time.Time
	own         bool // this master's bridge saw it, so this master reports it
	reported    bool
}

func (s *Service) connectionReported(r subject.ConnectionReport) {
	p := &s.presence
	now := time.Now()
	p.mu.Lock()
	defer p.mu.Unlock()
	if r.Trouble == subject.NoTrouble {
		p.active[r.Minion] = now
		if !r.Proved {
			return
		}
		delete(p.suspects, r.Minion)
		if seen, _ := s.Seen.Get(r.Minion); seen.Trouble != subject.NoTrouble && r.Master == s.Members.Boot {
			seen.Trouble, seen.TroubleSince = subject.NoTrouble, time.Time{}
			s.State.Offer(s.Seen.Record(r.Minion, seen))
		}
		return
	}
	known, ok := p.suspects[r.Minion]
	if !ok && len(p.suspects) >= maxSuspects && !s.Keys.Accepted(r.Minion) {
		return
	}
	if known.trouble != r.Trouble {
		known = suspect{trouble: r.Trouble, since: now, own: r.Master == s.Members.Boot}
	}
	known.address, known.last = r.Address, now
	p.suspects[r.Minion] = known
}

// reviewSuspects reports each trouble once it is certain. The caller holds the lock.
func (s *Service) reviewSuspects() {
	p := &s.presence
	for id, known := range p.suspects {
		if time.Since(known.last) > time.Hour {
			delete(p.suspects, id)
		}
		if known.reported || !known.own || !s.Keys.Accepted(id) || time.Since(known.since) < strandedAfter {
			continue
		}
		known.reported = true
		p.suspects[id] = known
		reason := troubleText(known.trouble)
		s.log.Warn("a minion cannot be served: "+reason, "minion", id, "address", known.address)
		if known.trouble == subject.OtherMasterKey {
			s.Events.Note(subject.NewEvent("natron/minion/"+id+"/stranded",
				value.NewDict("id", id, "address", known.address, "master", s.Members.Name, "reason", reason)))
		}
		if seen, _ := s.Seen.Get(id); seen.Trouble != known.trouble && p.holders[id] == 0 {
			seen.Address = known.address
			seen.Trouble = known.trouble
			seen.TroubleSince = known.since
			s.State.Offer(s.Seen.Record(id, seen))
		}
	}
}

func troubleText(trouble subject.Trouble) string {
	if trouble == subject.OldProtocol {
		return "its protocol is too old: upgrade it, or lower minimum_auth_version to 2"
	}
	return "it trusts another master key: restore the master's old key pair, " +
		"or delete minion_master.pub in the minion's pki_dir"
}

func clock(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05 UTC") }

// reachability says why a minion is not connected. The caller holds the lock.
func (s *Service) reachability(id subject.MinionID) subject.Reachability {
	p := &s.presence
	if p.holders[id] > 0 {
		if known := p.suspects[id]; known.trouble != subject.NoTrouble && time.Since(known.since) >= strandedAfter {
			return subject.Reachability{Connected: true, Reason: troubleText(known.trouble)}
		}
		return subject.Reachability{Connected: true}
	}
	key, _ := s.Keys.Get(id)
	seen, _ := s.Seen.Get(id)
	trouble := cmp.Or(p.suspects[id].trouble, seen.Trouble)
	var reason string
	switch active := p.active[id]; {
	case trouble == subject.OldProtocol || trouble != subject.NoTrouble && key.State == subject.KeyAccepted:
		reason = troubleText(trouble)
	case key.State == subject.KeyAbsent:
		reason = "it has no key on this master"
	case key.State != subject.KeyAccepted:
		reason = "its key is " + key.State.String()
	case !seen.Disconnected.IsZero():
		reason = "disconnected since " + clock(seen.Disconnected)
	case !seen.Connected.IsZero() && !active.IsZero():
		reason = fmt.Sprintf("disconnected since %s; it was last held by the master %s", clock(active), seen.Master)
	case !seen.Connected.IsZero():
		reason = "disconnected since this master started, at " + clock(s.Members.Started)
	case !active.IsZero():
		reason = "never connected, although it signed in at " + clock(active) + ": check that it can reach publish_port"
	default:
		reason = "never connected"
	}
	if key.State == subject.KeyAccepted && p.unnamedFrom(seen.Address) {
		reason += "; a connection from its address has not said whose it is, as when a minion is too busy to answer"
	}
	if key.Conflict() {
		reason += "; masters have accepted different keys for it"
	}
	return subject.Reachability{Reason: reason}
}

func (s *Service) readReachability(_ context.Context, ids []subject.MinionID) ([]subject.Reachability, error) {
	s.presence.mu.Lock()
	defer s.presence.mu.Unlock()
	all := make([]subject.Reachability, len(ids))
	for i, id := range ids {
		all[i] = s.reachability(id)
	}
	return all, nil
}

// away returns those of the minions that cannot be on their way back.
func (s *Service) away(ids []subject.MinionID) (away []subject.Silence) {
	p := &s.presence
	p.mu.Lock()
	defer p.mu.Unlock()
	recent := func(t time.Time) bool { return time.Since(t) <= reconnectTime }
	for _, b := range p.bridges {
		if b.arriving > 0 {
			return nil // any of them may be the one that has just connected
		}
	}
	if recent(s.Members.Started) {
		return nil
	}
	for _, id := range ids {
		if p.holders[id] > 0 || recent(p.active[id]) || s.Keys.Age(id) <= reconnectTime {
			continue
		}
		if seen, _ := s.Seen.Get(id); !p.unnamedFrom(seen.Address) {
			away = append(away, subject.Silence{Minion: id, Reason: s.reachability(id).Reason})
		}
	}
	return away
}

func (s *Service) why(_ context.Context, id subject.MinionID) (subject.Diagnosis, error) {
	hash, err := wire.HashNamed(s.cfg.HashType)
	if err != nil {
		return subject.Diagnosis{}, err
	}
	key, _ := s.Keys.Get(id)
	denied, _ := s.Denied.Get(id)
	diagnosis := subject.Diagnosis{
		Key: key.State, Fingerprint: wire.Fingerprint(key.PEM(s.Members.Name), hash),
		DeniedKey: wire.Fingerprint(denied, hash), Upstream: slices.Contains(s.cfg.FileserverBackend, "upstream"),
	}
	diagnosis.LastSeen, _ = s.Seen.Get(id)
	if key.Conflict() {
		var offers []string
		for _, offer := range key.Offers {
			offers = append(offers, offer.Master+" accepted "+wire.Fingerprint(offer.PEM, hash))
		}
		diagnosis.Conflict = strings.Join(offers, "; ")
	}
	if s.compactGrains(id).IsMap() {
		diagnosis.Grains = s.Grains.WrittenAt(id)
		diagnosis.Version = s.versionReader()(id)
	}
	if s.pillar(id) != nil {
		diagnosis.Pillar = s.Pillars.WrittenAt(id)
	}
	if len(s.mine(id)) > 0 {
		diagnosis.Mine = s.Mines.WrittenAt(id)
	}
	names := map[rpc.BootID]string{s.Members.Boot: s.Members.Name}
	for _, peer := range s.Members.Peers() {
		names[peer.Boot] = peer.Name
	}
	p := &s.presence
	p.mu.Lock()
	defer p.mu.Unlock()
	diagnosis.Reachability = s.reachability(id)
	diagnosis.Clone, _ = s.Clones.Get(id)
	for node, b := range p.bridges {
		l, held := b.minions[id]
		if !held {
			continue
		}
		holder := cmp.Or(names[b.master], "a master that is out of reach")
		if name, separate := s.Processes.Named(node); separate {
			holder += " through the bridge " + name
		}
		diagnosis.Holders = append(diagnosis.Holders,
			fmt.Sprintf("to %s from %s, since %s", holder, l.address, clock(l.since)))
	}
	slices.Sort(diagnosis.Holders)
	return diagnosis, nil
}
