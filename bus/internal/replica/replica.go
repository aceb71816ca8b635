// Package replica copies each other master's logs into this one's, with the loop of package store.
//
// Every master pulls from every other, so any survivor can relay a dead master's records and refill a wiped one.
// A pull that fails is simply made again: the log stores no record twice.
package replica

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/busapi/cluster"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/sys/sleep"
)

const (
	pullWait   = 500 * time.Millisecond // how long an empty pull is held
	retryPause = 250 * time.Millisecond

	shortestTimeout = 2 * time.Second
	longestTimeout  = 30 * time.Second
)

// timeoutAfter returns the timeout for a pull, from how long the one before it took or was waited for.
// A pull that is lost as a route reconnects is thus soon made again, and a slow line still gets the time it needs.
func timeoutAfter(took time.Duration) time.Duration {
	return min(max(3*took, shortestTimeout), longestTimeout)
}

func pullEndpoint(l *store.Log) rpc.Endpoint[store.Pull, store.Batch] {
	return rpc.NewEndpoint[store.Pull, store.Batch]("copy." + l.Name())
}

// Replicas copies the logs of one master.
type Replicas struct {
	conn  *rpc.Conn
	store *store.Store
	log   hclog.Logger

	mu     sync.Mutex
	behind map[rpc.BootID][]uint64 // for each log
}

// Start lets other masters pull the logs of a store, until conn closes. With no store there is nothing to copy.
func Start(conn *rpc.Conn, logs *store.Store, log hclog.Logger) (_ *Replicas, err error) {
	r := &Replicas{conn: conn, store: logs, log: log, behind: map[rpc.BootID][]uint64{}}
	if logs == nil {
		return r, nil
	}
	for _, l := range logs.Logs() {
		serve := func(ctx context.Context, pull store.Pull) (store.Batch, error) {
			return l.ServePull(ctx, pull, pullWait)
		}
		err = errors.Join(err, pullEndpoint(l).Serve(conn, 64, serve))
	}
	return r, err
}

// Behind returns how many records this master has yet to read from another.
// A log that it has not asked for counts as one.
func (r *Replicas) Behind(peer rpc.BootID) (records uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, behind := range r.behind[peer] {
		records += behind
	}
	return records
}

// Follow starts copying a peer's logs, until ctx ends.
func (r *Replicas) Follow(ctx context.Context, peer cluster.Member) {
	if r.store == nil {
		return
	}
	behind := slices.Repeat([]uint64{1}, len(r.store.Logs()))
	r.mu.Lock()
	r.behind[peer.Boot] = behind
	r.mu.Unlock()
	took := make([]time.Duration, len(behind)) // by each log's last pull; only that log's loop uses its entry
	pull := func(ctx context.Context, l *store.Log, pull store.Pull) (store.Batch, error) {
		log := slices.Index(r.store.Logs(), l)
		ctx, cancel := context.WithTimeout(ctx, timeoutAfter(took[log]))
		defer cancel()
		start := time.Now()
		batch, err := pullEndpoint(l).CallNode(ctx, r.conn, peer.Boot, pull)
		took[log] = time.Since(start)
		return batch, err
	}
	taken := func(log int, left uint64) {
		r.mu.Lock()
		defer r.mu.Unlock()
		behind[log] = left
	}
	for _, loop := range r.store.Follow(pull, taken) {
		r.conn.Go(func(context.Context) {
			for ctx.Err() == nil {
				if err := loop.Step(ctx); err != nil {
					r.log.Debug("cannot copy from a master", "master", peer.Name, "error", err)
					sleep.For(ctx, retryPause)
				}
			}
		})
	}
}

// Forget ends what Follow has recorded.
func (r *Replicas) Forget(peer rpc.BootID) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.behind, peer)
}
