package inventory

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/python/value"
)

// bridgeSilence is how long a bridge in another process may go unheard before its minions count as gone.
const bridgeSilence = 3500 * time.Millisecond

// settleTimeout bounds the wait for a bridge that is frozen.
const settleTimeout = 4 * time.Second

// presence is who holds which minion, as the bridges of all masters report it.
type presence struct {
	mu       sync.Mutex
	bridges  map[rpc.BootID]*bridge
	holders  map[subject.MinionID]int       // how many bridges hold each minion
	active   map[subject.MinionID]time.Time // when a minion last left or signed in
	suspects map[subject.MinionID]suspect
	arrivals []arrival // at this master, for refill
	rolls    rolls
}

type bridge struct {
	master   rpc.BootID // that it is attached to
	version  uint64
	heard    time.Time
	arriving int
	unnamed  []string
	minions  map[subject.MinionID]connection
}

type connection struct {
	address string
	since   time.Time
	further int
}

type arrival struct {
	minion subject.MinionID
	at     time.Time
}

func (p *presence) init() {
	p.bridges = map[rpc.BootID]*bridge{}
	p.holders = map[subject.MinionID]int{}
	p.active = map[subject.MinionID]time.Time{}
	p.suspects = map[subject.MinionID]suspect{}
	p.rolls.init()
}

func (s *Service) presenceChanged(notice subject.Presence) {
	p := &s.presence
	p.mu.Lock()
	defer p.mu.Unlock()
	b := p.bridges[notice.Node]
	if b == nil {
		b = &bridge{minions: map[subject.MinionID]connection{}}
		p.bridges[notice.Node] = b
	}
	b.heard, b.master = time.Now(), notice.Master
	if notice.Version <= b.version {
		return
	}
	if notice.Version != b.version+1 { // some were missed, so ask for the whole
		p.mu.Unlock()
		ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
		all, err := subject.Holdings.CallNode(ctx, s.conn, notice.Node, rpc.None{})
		cancel()
		p.mu.Lock()
		if err != nil || p.bridges[notice.Node] != b {
			return
		}
		gone := maps.Clone(b.minions)
		for _, l := range all.Connections {
			delete(gone, l.Minion)
		}
		for id := range gone {
			all.Connections = append(all.Connections, subject.Connection{Minion: id})
		}
		notice = all
	}
	b.version, b.arriving, b.unnamed = notice.Version, notice.Arriving, notice.Unnamed
	for _, l := range notice.Connections {
		s.connection(b, l)
	}
}

// connection applies one change. The caller holds the lock.
func (s *Service) connection(b *bridge, l subject.Connection) {
	p := &s.presence
	now := time.Now()
	was, held := b.minions[l.Minion]
	if held != l.Up || was.further != l.Further {
		defer s.connectionsChanged(l.Minion)
	}
	if held && l.Up {
		was.further = l.Further
		b.minions[l.Minion] = was
	}
	if held == l.Up {
		return
	}
	if syndic, relay := subject.SyndicOf(l.Minion); relay {
		b.minions[l.Minion] = connection{l.Address, now, l.Further}
		if !l.Up {
			delete(b.minions, l.Minion)
		}
		s.Sites.SetRelay(syndic, slices.ContainsFunc(slices.Collect(maps.Values(p.bridges)), func(b *bridge) bool {
			_, held := b.minions[l.Minion]
			return held
		}))
		return
	}
	seen := subject.LastSeen{Address: l.Address, Master: s.Members.Name, Connected: now}
	if l.Up {
		b.minions[l.Minion] = connection{l.Address, now, l.Further}
		p.holders[l.Minion]++
		delete(p.suspects, l.Minion)
	} else {
		delete(b.minions, l.Minion)
		p.holders[l.Minion]--
		if p.holders[l.Minion] == 0 {
			delete(p.holders, l.Minion)
		}
		p.active[l.Minion] = now
		seen.Address = was.address
		seen.Connected = was.since
		seen.Disconnected = now
	}
	if b.master == s.Members.Boot && s.Keys.Accepted(l.Minion) {
		s.State.Offer(s.Seen.Record(l.Minion, seen))
		if l.Up {
			p.arrivals = append(p.arrivals, arrival{l.Minion, now})
		}
	}
}

// review runs every second.
func (s *Service) review(context.Context) {
	p := &s.presence
	p.mu.Lock()
	defer p.mu.Unlock()
	for node, b := range p.bridges {
		if node != s.Members.Boot && time.Since(b.heard) > bridgeSilence {
			for id := range b.minions {
				s.connection(b, subject.Connection{Minion: id})
			}
			delete(p.bridges, node)
		}
	}
	s.reviewSuspects()
}

func (p *presence) takeArrivals(age time.Duration) (ids []subject.MinionID) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.arrivals) > 0 && time.Since(p.arrivals[0].at) >= age {
		if id := p.arrivals[0].minion; p.holders[id] > 0 {
			ids = append(ids, id)
		}
		p.arrivals = p.arrivals[1:]
	}
	return ids
}

func (p *presence) connected(id subject.MinionID) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.holders[id] > 0
}

// absent returns those of the minions that no bridge holds.
func (p *presence) absent(ids []subject.MinionID) (absent []subject.MinionID) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, id := range ids {
		if p.holders[id] == 0 {
			absent = append(absent, id)
		}
	}
	return absent
}

// unnamedFrom reports whether a connection from an address has long failed to say whose it is.
// The caller holds the lock.
func (p *presence) unnamedFrom(address string) bool {
	for _, b := range p.bridges {
		if slices.Contains(b.unnamed, address) {
			return true
		}
	}
	return false
}

func (p *presence) all() map[subject.MinionID]string {
	p.mu.Lock()
	defer p.mu.Unlock()
	all := make(map[subject.MinionID]string, len(p.holders))
	for _, b := range p.bridges {
		for id, l := range b.minions {
			if p.holders[id] > 0 { // not a relay
				all[id] = l.address
			}
		}
	}
	return all
}

// settle waits a little for the connections that have just opened at this master's bridges to say whose they are.
func (s *Service) settle(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, settleTimeout)
	defer cancel()
	nodes := []rpc.BootID{s.Members.Boot}
	s.presence.mu.Lock()
	for node, b := range s.presence.bridges {
		if b.master == s.Members.Boot && node != b.master {
			nodes = append(nodes, node)
		}
	}
	s.presence.mu.Unlock()
	var asking sync.WaitGroup
	for _, node := range nodes {
		asking.Go(func() {
			if version, err := subject.Settle.CallNode(ctx, s.conn, node, rpc.None{}); err == nil {
				s.presence.await(ctx, node, version)
			}
		})
	}
	asking.Wait()
}

// await waits a moment for a notice that is known to be on its way.
func (p *presence) await(ctx context.Context, node rpc.BootID, version uint64) {
	for start := time.Now(); version > 0 && time.Since(start) < time.Second &&
		ctx.Err() == nil; time.Sleep(time.Millisecond) {
		p.mu.Lock()
		b := p.bridges[node]
		arrived := b != nil && b.version >= version
		p.mu.Unlock()
		if arrived {
			return
		}
	}
}

func (s *Service) maySignIn(_ context.Context, query subject.MinionLimitQuery) (bool, error) {
	p := &s.presence
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.holders[query.Minion] > 0 || len(p.holders) < query.Limit, nil
}

// presenceEvents returns the work of presence_events. Of several masters, the first by name fires them.
func (s *Service) presenceEvents() func(context.Context) {
	var before map[subject.MinionID]string
	return func(context.Context) {
		now := s.presence.all()
		only := func(these, notThose map[subject.MinionID]string) []subject.MinionID {
			return slices.DeleteFunc(slices.Sorted(maps.Keys(these)), func(id subject.MinionID) bool {
				_, both := notThose[id]
				return both
			})
		}
		if peers := s.Members.Peers(); len(peers) == 0 || s.Members.Name <= peers[0].Name {
			if come, lost := only(now, before), only(before, now); len(come)+len(lost) > 0 {
				s.Events.Note(subject.NewEvent("salt/presence/change", value.NewDict("new", come, "lost", lost)))
			}
			s.Events.Note(subject.NewEvent("salt/presence/present", value.NewDict("present", only(now, nil))))
		}
		before = now
	}
}
