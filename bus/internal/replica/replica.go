// Package replica copies each other master's logs into this one's.
//
// Every master pulls from every other, so any survivor can relay a dead master's records and refill a wiped one.
// A pull that fails is simply made again: the log stores no record twice.
package replica

import (
	"context"
	"math"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/busapi/cluster"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/sys/sleep"
)

const (
	pullTimeout = 10 * time.Second
	retryPause  = 250 * time.Millisecond
)

func pullEndpoint(l *store.Log) rpc.Endpoint[store.PullRequest, store.PullReply] {
	return rpc.NewEndpoint[store.PullRequest, store.PullReply]("pull." + l.Name())
}

// Serve lets other masters pull a log until conn closes.
func Serve(conn *rpc.Conn, l *store.Log) error { return pullEndpoint(l).Serve(conn, 64, l.ServePull) }

// Follow copies a peer's log until ctx ends.
func Follow(ctx context.Context, conn *rpc.Conn, l *store.Log, peer cluster.Member, log hclog.Logger) {
	defer l.ForgetPeer(peer.Boot)
	at := l.Marks().Cursors[peer.Name]
	firstEnd := uint64(math.MaxUint64)
	for ctx.Err() == nil {
		attempt, cancel := context.WithTimeout(ctx, pullTimeout)
		reply, err := pullEndpoint(l).CallNode(attempt, conn, peer.Boot, store.PullRequest{
			From: conn.Home(), Cursor: at, Newest: l.Marks().Newest,
		})
		cancel()
		if err == nil {
			// The write outlives the peer: given up on, it would be stored all the same, and then fetched again.
			err = l.StoreCopies(conn.Context(), peer.Name, reply)
		}
		if err != nil {
			log.Debug("cannot copy from a master", "stream", l.Name(), "master", peer.Name, "error", err)
			sleep.For(ctx, retryPause)
			continue
		}
		at = reply.Cursor
		firstEnd = min(firstEnd, at.Seq+reply.Behind)
		l.NotePull(peer.Boot, reply.Behind, at.Seq >= firstEnd)
	}
}
