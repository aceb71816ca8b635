package cluster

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

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/sys/loglimit"
	"github.com/natron-salt/natron/internal/sys/sleep"
)

const (
	heartbeatInterval = 250 * time.Millisecond
	// skewBeats must all show it, since a master that was frozen wakes up to old heartbeats.
	skewBeats = 20
	// twinBeats give the other of two masters with one id the time to hear of that too.
	twinBeats = 4
)

// Member is a master of the cluster, as its heartbeat tells.
type Member struct {
	Boot    rpc.BootID   `msgpack:"run"`
	ID      string       `msgpack:"id"` // store.Store.ID
	Name    string       `msgpack:"name"`
	Format  int          `msgpack:"format"`
	Shared  bool         `msgpack:"shared"` // it keeps its streams on an outside cluster
	Started time.Time    `msgpack:"started"`
	Now     time.Time    `msgpack:"now"`
	Leaving bool         `msgpack:"leaving"`
	Serial  store.Serial `msgpack:"serial"`
	Age     store.Age    `msgpack:"age"` // of its store
	// Informed is as Members.Informed.
	Informed bool `msgpack:"informed"`
	// TakesSyndics is its order_masters, and Address is as Members.Address.
	TakesSyndics bool   `msgpack:"takes_syndics"`
	Address      string `msgpack:"address"`
}

// Peer is another master, as this one sees it.
type Peer struct {
	Member `msgpack:"member,noinline"`
	Behind uint64        `msgpack:"behind"` // records that this master has yet to read from it
	Skew   time.Duration `msgpack:"skew"`   // how far its clock is ahead, if that is over the limit
}

var heartbeats = rpc.NewTopic[Member]("members")

// MemberOptions describe this master's place among the others.
type MemberOptions struct {
	Boot rpc.BootID
	// Name is how this master is shown. It is a label: see store.Store.ID.
	Name string
	// Listen and Addresses are bus.listen and bus.peers.
	Listen    string
	Addresses []string
	// Shared says that the streams are on an outside cluster.
	Shared bool
	// TakesSyndics is order_masters.
	TakesSyndics bool
	Log          hclog.Logger
}

// Members knows which masters are in reach, from their heartbeats.
type Members struct {
	// Boot, Name and Started are this master's own.
	Boot    rpc.BootID
	Name    string
	Started time.Time

	options   MemberOptions
	log       hclog.Logger
	warnings  loglimit.Log
	meetings  atomic.Uint64
	informed  atomic.Bool
	displaced atomic.Bool
	expected  atomic.Int64 // ExpectedPeers when it joined
	twinHeard int          // only hear uses it

	mu       sync.Mutex
	conn     *rpc.Conn
	store    *store.Store
	hooks    PeerHooks
	peers    map[rpc.BootID]*peer
	refusals map[string]time.Time // why peers were turned away, and when last
	dropped  time.Time            // when a master last went out of reach
	reviewed time.Time            // when reviewInformed last ran
	thawed   time.Time            // when it last ran after a long pause
}

// PeerHooks ties the copying of logs to the membership.
type PeerHooks struct {
	// Joined is called when a master comes into reach, and must be quick. ctx ends when that master is gone.
	Joined func(ctx context.Context, peer Member)
	// Left is called when it is gone.
	Left func(rpc.BootID)
	// Behind returns how many records this master has yet to read from another.
	Behind func(rpc.BootID) uint64
}

// NewMembers returns a membership of one.
func NewMembers(options MemberOptions) *Members {
	return &Members{
		Boot: options.Boot, Name: options.Name, Started: time.Now(), options: options, log: options.Log,
		peers: map[rpc.BootID]*peer{},
	}
}

// Join sends and hears heartbeats until conn closes. They keep the masters' job serials together.
func (m *Members) Join(conn *rpc.Conn, own *store.Store, hooks PeerHooks) error {
	m.expected.Store(int64(m.ExpectedPeers()))
	m.mu.Lock()
	m.conn, m.store, m.hooks = conn, own, hooks
	m.reviewed = time.Now()
	m.mu.Unlock()
	address := m.Address()
	conn.Go(func(ctx context.Context) { m.beat(ctx, address) })
	return heartbeats.Subscribe(conn, func(member Member) { m.hear(conn.Context(), member) })
}

type peer struct {
	Peer
	heard       time.Time
	skewedBeats int
	stop        context.CancelFunc
}

// Self returns this master as the others see it.
func (m *Members) Self() Member {
	return Member{
		Boot: m.Boot, Name: m.Name, Format: store.Format, Shared: m.options.Shared, Started: m.Started, Now: time.Now(),
		Informed: m.Informed(), TakesSyndics: m.options.TakesSyndics,
	}
}

// Peers returns the other masters that are in reach, by name.
func (m *Members) Peers() []Peer {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.list()
}

// list is Peers for a caller that holds m.mu.
func (m *Members) list() []Peer {
	var peers []Peer
	for boot, p := range m.peers {
		p.Behind = m.hooks.Behind(boot)
		peers = append(peers, p.Peer)
	}
	slices.SortFunc(peers, func(a, b Peer) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Boot, b.Boot))
	})
	return peers
}

// Alive reports whether a master is this one or in reach.
func (m *Members) Alive(boot rpc.BootID) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return boot == m.Boot || m.peers[boot] != nil
}

// Meetings counts how often a master has come into reach.
// What was agreed with Peers at a lower count, some master may not have heard of.
func (m *Members) Meetings() uint64 { return m.meetings.Load() }

// RejoinTime is how long minions may take to find another master.
const RejoinTime = time.Minute

// Rejoining reports whether the minions of a boot's job may still be looking for a master.
func (m *Members) Rejoining(origin rpc.BootID) bool {
	restarted := !m.Alive(origin) && time.Since(m.Started) < RejoinTime
	m.mu.Lock()
	defer m.mu.Unlock()
	return restarted || time.Since(m.dropped) < RejoinTime
}

// Clustered reports whether the master is set up to have peers.
func (m *Members) Clustered() bool { return m.options.Listen != "" }

// ExpectedPeers returns how many other masters bus.peers lists.
func (m *Members) ExpectedPeers() int { return len(m.otherAddresses()) }

// Unreached says which of the masters in bus.peers are out of reach. It is "" if none is.
func (m *Members) Unreached() string {
	addresses, peers := m.otherAddresses(), m.Peers()
	missing := len(addresses) - len(peers)
	if missing <= 0 {
		return ""
	}
	addresses = slices.DeleteFunc(addresses, func(address string) bool {
		return slices.ContainsFunc(peers, func(p Peer) bool { return p.Address == address })
	})
	which := strings.Join(addresses, ", ")
	if len(addresses) > missing { // a peer knows itself by another address
		which = "among " + which
	}
	return fmt.Sprintf("%d of the masters in bus.peers cannot be reached (%s)", missing, which)
}

// otherAddresses returns bus.peers without this master.
func (m *Members) otherAddresses() (others []string) {
	_, ownPort, _ := net.SplitHostPort(m.options.Listen)
	for _, address := range slices.Compact(slices.Sorted(slices.Values(m.options.Addresses))) {
		host, port, _ := net.SplitHostPort(address)
		if port != ownPort || !m.listensOn(host) {
			others = append(others, address)
		}
	}
	return others
}

// Address returns where the other masters reach this one's bus port, as far as it can tell.
func (m *Members) Address() string {
	_, ownPort, _ := net.SplitHostPort(m.options.Listen)
	for _, address := range m.options.Addresses {
		if host, port, _ := net.SplitHostPort(address); port == ownPort && m.listensOn(host) {
			return address
		}
	}
	return m.options.Listen
}

func (m *Members) listensOn(host string) bool {
	ownHost, _, _ := net.SplitHostPort(m.options.Listen)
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

// Refuse reports why a peer is turned away.
func (m *Members) Refuse(reason string) {
	m.warnings.Warn(m.log, reason, reason, "refused", loglimit.RefusedMaster)
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.refusals == nil {
		m.refusals = map[string]time.Time{}
	}
	m.refusals[reason] = time.Now()
}

// Refusals returns why peers have been turned away in the last seconds.
func (m *Members) Refusals() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	maps.DeleteFunc(m.refusals, func(_ string, at time.Time) bool { return time.Since(at) > 10*time.Second })
	return slices.Sorted(maps.Keys(m.refusals))
}

func (m *Members) beat(ctx context.Context, address string) {
	for alive := true; ; alive = sleep.For(ctx, heartbeatInterval) {
		m.mu.Lock()
		m.reviewInformed()
		m.mu.Unlock()
		self := m.Self()
		self.ID, self.Leaving, self.Address = m.store.ID, !alive, address
		self.Serial, self.Age = m.store.Clock.Serial(), m.store.Clock.Age()
		if err := heartbeats.Publish(m.conn, self); err != nil {
			m.log.Debug("cannot send a heartbeat", "error", err)
		}
		if !alive {
			_ = m.conn.Flush(time.Second) // the others notice the silence anyway
			return
		}
		m.mu.Lock()
		for _, p := range m.peers {
			if time.Since(p.heard) > store.MemberSilence {
				m.drop(p, "a master is out of reach")
			}
		}
		m.mu.Unlock()
	}
}

// Dismiss has a master count as gone before it has been silent for long. It is for one whose process has ended.
func (m *Members) Dismiss(boot rpc.BootID) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if p := m.peers[boot]; p != nil {
		m.drop(p, "a master is out of reach")
	}
}

func (m *Members) drop(p *peer, why string) {
	m.log.Warn(why, "master", p.Name)
	m.dropped = time.Now()
	m.reviewInformed()
	if m.hooks.Behind(p.Boot) > 0 {
		m.informed.Store(false)
	}
	p.stop()
	m.hooks.Left(p.Boot)
	delete(m.peers, p.Boot)
}

func (m *Members) hear(ctx context.Context, member Member) {
	switch self := m.Self(); {
	case member.Boot == m.Boot:
		return
	case member.Format != store.Format:
		m.Refuse(fmt.Sprintf(
			"the master %s uses format %d and this one format %d, so they share nothing: upgrade the older one",
			member.Name, member.Format, store.Format))
		return
	case member.Shared != self.Shared:
		m.Refuse("only one of this master and " + member.Name +
			" has bus.store_url, so they share no records: set it on all or none")
		return
	case member.ID == m.store.ID:
		m.hearTwin(member)
		return
	}
	m.store.Clock.HearSerial(member.Serial)
	m.store.Clock.HearAge(member.Age)
	m.mu.Lock()
	defer m.mu.Unlock()
	p := m.peers[member.Boot]
	if member.Leaving {
		if p != nil {
			m.drop(p, "a master has stopped")
		}
		return
	}
	if p == nil {
		m.log.Info("a master is in reach", "master", member.Name)
		ctx, stop := context.WithCancel(ctx)
		p = &peer{stop: stop}
		m.peers[member.Boot] = p
		m.meetings.Add(1)
		m.hooks.Joined(ctx, member)
	}
	p.Member = member
	p.heard = time.Now()
	skew := time.Until(member.Now)
	if skew.Abs() < store.SkewLimit {
		p.Skew, p.skewedBeats = 0, 0
		return
	}
	p.skewedBeats++
	if p.skewedBeats >= skewBeats {
		p.Skew = skew.Round(time.Second)
		m.warnings.Warn(m.log, "skew "+member.Name,
			"a master's clock differs from this one's, so job ids and times will be out of order: run NTP on both",
			"master", member.Name, "ahead_by", p.Skew)
	}
}

// hearTwin is for a master that runs on a copy of this one's data, or on the original. The later to start gives way.
func (m *Members) hearTwin(twin Member) {
	m.store.NoteCopied()
	m.twinHeard++
	if m.twinHeard >= twinBeats && cmp.Or(m.Started.Round(0).Compare(twin.Started), cmp.Compare(m.Boot, twin.Boot)) > 0 {
		m.displaced.Store(true)
	}
}

// Displaced reports whether this master has to leave its id to another, and start anew.
func (m *Members) Displaced() bool { return m.displaced.Load() }
