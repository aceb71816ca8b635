package cluster

import (
	"slices"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
)

// Informed reports whether this master knows what the others have done.
//
// It does not after its start, after it was frozen, or when a master leaves whose records it had not all read.
// It does again once it has read all of every master of bus.peers, or of one that is informed.
func (m *Members) Informed() bool { return !m.Clustered() || m.options.Shared || m.informed.Load() }

// reviewInformed runs at each heartbeat, and before a master counts as gone. The caller holds m.mu.
func (m *Members) reviewInformed() {
	expected := int(m.expected.Load())
	frozen := time.Since(m.reviewed) > store.MemberSilence
	m.reviewed = time.Now()
	if frozen {
		m.informed.Store(expected == 0)
		m.thawed = time.Now()
	}
	// The heartbeats that a master wakes up to may be those of a master that has died since.
	if time.Since(m.thawed) > store.MemberSilence+time.Second && Learns(m.list(), expected) {
		m.informed.Store(true)
	}
}

// Learns reports whether a master that sees these peers, of a number in all, knows what all have done.
func Learns(peers []Peer, expected int) bool {
	informed := slices.ContainsFunc(peers, func(p Peer) bool { return p.Informed })
	return !Lags(peers) && (informed || len(peers) >= expected)
}

// Heir returns the one master that carries on for those that are gone, or "" if none in reach is informed.
// It is the longest running, so that a master which joins takes nothing over.
func (m *Members) Heir() rpc.BootID {
	heir := m.Self()
	for _, p := range m.Peers() {
		if p.Informed && (!heir.Informed || p.Started.Before(heir.Started)) {
			heir = p.Member
		}
	}
	if !heir.Informed {
		return ""
	}
	return heir.Boot
}

// Complete reports whether this master has all that any master has stored, so that one which is not in reach is dead.
func (m *Members) Complete() bool {
	peers, expected := m.Peers(), int(m.expected.Load())
	return m.Informed() && (m.options.Shared || len(peers) >= expected && Learns(peers, expected))
}

// CaughtUp reports whether this master has read the logs of all that are in reach.
func (m *Members) CaughtUp() bool { return !Lags(m.Peers()) }

// Lags reports whether this master has yet to read records of some of its peers.
func Lags(peers []Peer) bool {
	return slices.ContainsFunc(peers, func(p Peer) bool { return p.Behind > 0 })
}
