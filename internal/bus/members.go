package bus

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/natron-salt/natron/internal/sys/loglimit"
)

const (
	heartbeatInterval = 250 * time.Millisecond
	// memberSilence is how long a master may go unheard before it counts as gone.
	memberSilence = 3 * time.Second
	// skewLimit is the difference between two masters' clocks that is warned of.
	skewLimit = 5 * time.Second
	// skewBeats must all show it, since a master that was frozen wakes up to old heartbeats.
	skewBeats = 20
)

// Member is a master of the cluster, as its heartbeat tells.
type Member struct {
	Boot    BootID    `msgpack:"run"`
	Name    string    `msgpack:"name"`
	Format  int       `msgpack:"format"`
	Shared  bool      `msgpack:"shared"` // it keeps its streams on an outside cluster
	Started time.Time `msgpack:"started"`
	Now     time.Time `msgpack:"now"`
	Leaving bool      `msgpack:"leaving"`
}

// Peer is another master, as this one sees it.
type Peer struct {
	Member `msgpack:"member,noinline"`
	Behind uint64        `msgpack:"behind"` // records that this master has yet to read from it
	Skew   time.Duration `msgpack:"skew"`   // how far its clock is ahead, if that is over the limit
}

var heartbeats = Topic[Member]{"members"}

type members struct {
	mu       sync.Mutex
	peers    map[BootID]*peer
	routes   []net.Conn
	refusals map[string]time.Time // why peers were turned away, and when last
	meetings atomic.Uint64
}

type peer struct {
	Peer
	heard       time.Time
	skewedBeats int
	stop        context.CancelFunc
}

// Self returns this master as the others see it.
func (n *Node) Self() Member {
	return Member{Boot: n.Boot, Name: n.Name, Format: Format, Shared: n.options.StoreURL != "", Started: n.Started, Now: time.Now()}
}

// Peers returns the other masters that are in reach, by name.
func (n *Node) Peers() []Peer {
	n.members.mu.Lock()
	defer n.members.mu.Unlock()
	var peers []Peer
	for boot, p := range n.members.peers {
		p.Behind = n.State.behind(boot) + n.Events.behind(boot)
		peers = append(peers, p.Peer)
	}
	slices.SortFunc(peers, func(a, b Peer) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Boot, b.Boot)) })
	return peers
}

// Alive reports whether a master is this one or in reach.
func (n *Node) Alive(boot BootID) bool {
	n.members.mu.Lock()
	defer n.members.mu.Unlock()
	return boot == n.Boot || n.members.peers[boot] != nil
}

// Meetings counts how often a master has come into reach. What was agreed with Peers at a lower count, some master may not have heard of.
func (n *Node) Meetings() uint64 { return n.members.meetings.Load() }

// Clustered reports whether the master is set up to have peers.
func (n *Node) Clustered() bool { return n.options.Listen != "" }

// ExpectedPeers returns how many other masters bus.peers lists.
func (n *Node) ExpectedPeers() int {
	_, ownPort, _ := net.SplitHostPort(n.options.Listen)
	others := 0
	for _, address := range slices.Compact(slices.Sorted(slices.Values(n.options.Peers))) {
		host, port, _ := net.SplitHostPort(address)
		if port != ownPort || !n.listensOn(host) {
			others++
		}
	}
	return others
}

func (n *Node) listensOn(host string) bool {
	ownHost, _, _ := net.SplitHostPort(n.options.Listen)
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	addresses, _ := net.DefaultResolver.LookupHost(ctx, host)
	own, _ := net.DefaultResolver.LookupHost(ctx, ownHost)
	if ip := net.ParseIP(ownHost); ownHost == "" || ip.IsUnspecified() {
		interfaces, _ := net.InterfaceAddrs()
		for _, a := range interfaces {
			ip, _, _ := strings.Cut(a.String(), "/")
			own = append(own, ip)
		}
	}
	return slices.ContainsFunc(addresses, func(a string) bool { return slices.Contains(own, a) })
}

// refuse reports why a peer is turned away.
func (n *Node) refuse(reason string) {
	n.warn(reason, reason, "refused", loglimit.RefusedMaster)
	n.members.mu.Lock()
	defer n.members.mu.Unlock()
	if n.members.refusals == nil {
		n.members.refusals = map[string]time.Time{}
	}
	n.members.refusals[reason] = time.Now()
}

// Refusals returns why peers have been turned away in the last seconds.
func (n *Node) Refusals() []string {
	n.members.mu.Lock()
	defer n.members.mu.Unlock()
	maps.DeleteFunc(n.members.refusals, func(_ string, at time.Time) bool { return time.Since(at) > 10*time.Second })
	return slices.Sorted(maps.Keys(n.members.refusals))
}

func (n *Node) joinCluster() error {
	if n.options.StoreURL == "" {
		for _, l := range n.logs {
			if err := l.pullEndpoint().Serve(n.conn, 64, l.servePull); err != nil {
				return err
			}
		}
	}
	n.conn.spawn(n.beat)
	return heartbeats.Subscribe(n.conn, n.hear)
}

func (n *Node) beat() {
	for alive := true; ; alive = pause(n.conn.ctx, heartbeatInterval) {
		self := n.Self()
		self.Leaving = !alive
		if err := heartbeats.Publish(n.conn, self); err != nil {
			n.log.Debug("cannot send a heartbeat", "error", err)
		}
		if !alive {
			_ = n.conn.nc.FlushTimeout(time.Second) // the others notice the silence anyway
			return
		}
		n.members.mu.Lock()
		for _, p := range n.members.peers {
			if time.Since(p.heard) > memberSilence {
				n.drop(p, "a master is out of reach")
			}
		}
		n.members.mu.Unlock()
	}
}

func (n *Node) drop(p *peer, why string) {
	n.log.Warn(why, "master", p.Name)
	p.stop()
	delete(n.members.peers, p.Boot)
}

func (n *Node) hear(m Member) {
	switch self := n.Self(); {
	case m.Boot == n.Boot:
		return
	case m.Format != Format:
		n.refuse(fmt.Sprintf("the master %s uses format %d and this one format %d, so they share nothing: upgrade the older one", m.Name, m.Format, Format))
		return
	case m.Shared != self.Shared:
		n.refuse("only one of this master and " + m.Name + " has bus.store_url, so they share no records: set it on all or none")
		return
	}
	n.members.mu.Lock()
	defer n.members.mu.Unlock()
	p := n.members.peers[m.Boot]
	if m.Leaving {
		if p != nil {
			n.drop(p, "a master has stopped")
		}
		return
	}
	if p == nil {
		n.log.Info("a master is in reach", "master", m.Name)
		ctx, stop := context.WithCancel(n.conn.ctx)
		p = &peer{stop: stop}
		n.members.peers[m.Boot] = p
		n.members.meetings.Add(1)
		if !n.State.shared {
			n.State.meet(m)
		}
		for _, l := range n.logs {
			if !l.shared {
				n.conn.spawn(func() { l.follow(ctx, m) })
			}
		}
	}
	p.Member, p.heard = m, time.Now()
	if skew := time.Until(m.Now); skew.Abs() < skewLimit {
		p.Skew, p.skewedBeats = 0, 0
	} else if p.skewedBeats++; p.skewedBeats >= skewBeats {
		p.Skew = skew.Round(time.Second)
		n.warn("skew "+m.Name, "a master's clock differs from this one's, so job ids and times will be out of order: run NTP on both",
			"master", m.Name, "ahead_by", p.Skew)
	}
}
