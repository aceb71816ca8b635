package consumer

import (
	"context"
	"errors"
	"time"

	"github.com/natron-salt/natron/internal/busapi/cluster"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

const (
	// settleTime is how long a master that has just started waits to hear the peers that bus.peers lists.
	settleTime = 4 * time.Second
	askTimeout = time.Second
)

// Peers is the other masters of the cluster.
type Peers interface {
	// Clustered reports whether there can be any, and Settled whether they have had the time to be heard.
	Clustered() bool
	Settled() bool
	// Boots returns those in reach. Alive and Meetings are those of cluster.Members.
	Boots() []rpc.BootID
	Alive(rpc.BootID) bool
	Meetings() uint64
	// Ask has one of them answer with Hub.Judge.
	Ask(ctx context.Context, peer rpc.BootID, adoption subject.Adoption) (subject.AdoptionVerdict, error)
}

// OnBus returns the masters that a connection reaches.
func OnBus(members *cluster.Members, conn *rpc.Conn) Peers {
	return busPeers{Members: members, conn: conn, expected: members.ExpectedPeers()}
}

type busPeers struct {
	*cluster.Members
	conn     *rpc.Conn
	expected int
}

func (p busPeers) Settled() bool {
	return time.Since(p.Started) > settleTime || len(p.Peers()) >= p.expected
}

func (p busPeers) Boots() (boots []rpc.BootID) {
	for _, peer := range p.Peers() {
		boots = append(boots, peer.Boot)
	}
	return boots
}

func (p busPeers) Ask(ctx context.Context, peer rpc.BootID, a subject.Adoption) (subject.AdoptionVerdict, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	return subject.Adopt.CallNode(ctx, p.conn, peer, a)
}

// Serve answers the other masters, and whoever asks for the backlogs, until conn closes.
func (h *Hub) Serve(conn *rpc.Conn) error {
	return errors.Join(subject.Adopt.Serve(conn, 64, h.Judge), subject.Backlogs.Serve(conn, 4, h.backlogs))
}
