package store

import (
	"slices"
	"sort"
	"sync"

	"github.com/natron-salt/natron/internal/busapi/rpc"
)

const (
	maxPlacedPeers = 16
	maxPlacePairs  = 1024
)

// peerPlaces relates the numbers of other masters' streams to those of this one.
// Masters store the same records in different orders, so a reader's number holds only on the master that gave it.
type peerPlaces struct {
	mu    sync.Mutex
	peers []*placedPeer // the newest boot last
}

type placedPeer struct {
	boot  rpc.BootID
	pairs []placePair // both numbers rise
}

// placePair says that a peer's stream up to theirs holds every record of this one up to ours.
type placePair struct{ theirs, ours uint64 }

func (p *peerPlaces) find(boot rpc.BootID) *placedPeer {
	for _, peer := range p.peers {
		if peer.boot == boot {
			return peer
		}
	}
	return nil
}

func (p *peerPlaces) note(theirs Hint, ours uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	peer := p.find(theirs.Boot)
	if peer == nil {
		peer = &placedPeer{boot: theirs.Boot}
		p.peers = append(p.peers, peer)
		p.peers = slices.Delete(p.peers, 0, max(len(p.peers)-maxPlacedPeers, 0))
	}
	if n := len(peer.pairs); n > 0 && (ours <= peer.pairs[n-1].ours || theirs.Seq < peer.pairs[n-1].theirs) {
		return
	}
	if len(peer.pairs) == maxPlacePairs {
		peer.pairs = thinOlderHalf(peer.pairs)
	}
	peer.pairs = append(peer.pairs, placePair{theirs: theirs.Seq, ours: ours})
}

// thinOlderHalf drops every second pair of the older half. A reader from that long ago gets more records again.
func thinOlderHalf(pairs []placePair) []placePair {
	half := len(pairs) / 2
	kept := pairs[:0]
	for i, pair := range pairs {
		if i >= half || i%2 == 0 {
			kept = append(kept, pair)
		}
	}
	return kept
}

func (p *peerPlaces) ours(theirs Hint) (seq uint64, known bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	peer := p.find(theirs.Boot)
	if peer == nil {
		return 0, false
	}
	later := sort.Search(len(peer.pairs), func(i int) bool { return peer.pairs[i].theirs > theirs.Seq })
	if later == 0 {
		return 0, false
	}
	return peer.pairs[later-1].ours, true
}

// Boot names this run of the master, for the numbers that it gives to readers.
func (l *Log) Boot() rpc.BootID { return l.owner.options.Boot }

// Translate returns a number up to which a reader has had this log, who has read another master's up to theirs.
// It is known only for what that master stored while it was copying from this run of this one.
func (l *Log) Translate(theirs Hint) (seq uint64, known bool) { return l.peerPlaces.ours(theirs) }
