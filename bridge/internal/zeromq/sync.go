package zeromq

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/keyring"
	"github.com/natron-salt/natron/internal/sys/sleep"
)

const (
	// syncTimeout leaves a master the time to send all keys.
	syncTimeout = 30 * time.Second
	// syncRetry lies between two tries to ask a master.
	syncRetry = 100 * time.Millisecond
	// movePause lies between two moves away from a master at fault.
	movePause = 5 * time.Second
	// maxMoveTries bounds the moves that lead back to that master.
	maxMoveTries = 4
)

// errNewRules ends a separate bridge's run. It then starts again, with the new options.
var errNewRules = rpc.Errorf(rpc.Unavailable, "the master has other options for minions than the one before")

// mirror is the bridge's copy of what its master knows.
type mirror struct {
	// turn is held during a sync, so that updates apply in order. It guards asked and askedFleet.
	turn chan struct{}
	// asked is when the last sync that succeeded began, and askedFleet that of the last with the fleet key.
	asked, askedFleet time.Time
	keys              atomic.Pointer[[]*keyring.Key]
	newRules          atomic.Bool

	mu       sync.RWMutex
	position subject.BridgePosition
	minions  map[subject.MinionID]*subject.MinionKey
	fault    string
}

func (m *mirror) init() {
	m.turn = make(chan struct{}, 1)
	m.keys.Store(new([]*keyring.Key))
}

// ring returns the master's key pair, followed during a rotation by the next one.
func (m *mirror) ring() []*keyring.Key { return *m.keys.Load() }

var absentKey subject.MinionKey

// minion returns what must not be changed.
func (m *mirror) minion(id subject.MinionID) *subject.MinionKey {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if key := m.minions[id]; key != nil {
		return key
	}
	return &absentKey
}

// state returns how much the bridge knows, and why the master cannot store anything, or "".
func (m *mirror) state() (_ subject.BridgePosition, fault string) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.position, m.fault
}

// apply returns the ids whose keys may have changed.
func (m *mirror) apply(update subject.BridgeUpdate) (changed []subject.MinionID) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.position, m.fault = update.Position, update.Fault
	if update.Whole != nil {
		for id := range m.minions {
			changed = append(changed, id)
		}
		m.minions = make(map[subject.MinionID]*subject.MinionKey, len(update.Minions))
	}
	for _, key := range update.Minions {
		if update.Whole == nil {
			changed = append(changed, key.Minion)
		}
		if key.State == subject.KeyAbsent {
			delete(m.minions, key.Minion)
		} else {
			m.minions[key.Minion] = &key
		}
	}
	return changed
}

// takeRing keeps the keys that it has already, since sessions refer to them.
func (m *mirror) takeRing(lent []keyring.Lent) error {
	var keys []*keyring.Key
	for _, l := range lent {
		if i := slices.IndexFunc(m.ring(), func(k *keyring.Key) bool { return k.PEM == l.PEM }); i >= 0 {
			keys = append(keys, m.ring()[i])
			continue
		}
		key, err := l.Key()
		if err != nil {
			return err
		}
		keys = append(keys, key)
	}
	m.keys.Store(&keys)
	return nil
}

// sync returns once the bridge knows all that its master knew at the call. Callers that wait together share a request.
func (b *Bridge) sync(ctx context.Context, fleet bool) error {
	m := &b.master
	called := time.Now()
	select {
	case m.turn <- struct{}{}:
		defer func() { <-m.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if m.askedFleet.After(called) || !fleet && m.asked.After(called) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, syncTimeout)
	defer cancel()
	asked := time.Now()
	since, _ := m.state()
	update, err := subject.SyncBridge.CallNode(ctx, b.conn, b.conn.Home(), subject.BridgeSync{Since: since, Fleet: fleet})
	if err == nil {
		err = b.takeUpdate(update, since.Master == "")
	}
	if err != nil {
		return err
	}
	m.asked = asked
	if fleet {
		m.askedFleet = asked
	}
	return nil
}

func (b *Bridge) takeUpdate(update subject.BridgeUpdate, first bool) error {
	if setup := update.Whole; setup != nil {
		if first {
			b.rules = setup.Rules
		}
		if setup.Rules != b.rules {
			b.master.newRules.Store(true)
			return errNewRules
		}
		if err := b.master.takeRing(setup.Keys); err != nil {
			return err
		}
	}
	for _, id := range b.master.apply(update) {
		b.keyChanged(id)
	}
	for _, id := range update.Syndics {
		b.subscribers.probeSyndic(id)
	}
	if update.Fleet != nil {
		b.takeFleetKey(*update.Fleet)
	}
	return nil
}

// follow keeps the mirror up to date until ctx ends, or the master's options are not those that the bridge began with.
func (b *Bridge) follow(ctx context.Context) error {
	for ctx.Err() == nil {
		position, _ := b.master.state()
		_, err := subject.AwaitBridgeUpdate.CallNode(ctx, b.conn, b.conn.Home(), position)
		if err == nil {
			err = b.sync(ctx, b.rules.PingOnRotate)
		}
		switch {
		case b.master.newRules.Load():
			return errNewRules
		case err != nil:
			b.log.Debug("cannot learn the master's keys", "error", err)
			sleep.For(ctx, syncRetry)
		default:
			b.reviewFault()
		}
	}
	return nil
}

// departure paces a bridge's moves away from a master at fault.
type departure struct {
	from  rpc.BootID
	at    time.Time
	tries int
}

// due reports whether to move now, and counts that move. The next address may be the same master under another name,
// so a move that ends where it began is repeated at once.
func (d *departure) due(master rpc.BootID) bool {
	if time.Since(d.at) > movePause {
		*d = departure{from: master, at: time.Now()}
	}
	if master != d.from || d.tries == maxMoveTries {
		return false
	}
	d.tries++
	return true
}

// reviewFault has a separate bridge leave a master that cannot store anything. It counts as at fault itself only if
// it has no other master, or if that one is no better.
func (b *Bridge) reviewFault() {
	position, fault := b.master.state()
	if position.Master != b.conn.Home() {
		return
	}
	if fault != "" && b.departure.due(position.Master) && b.conn.Move() {
		b.log.Warn("leaving a master that cannot store anything", "error", fault)
		return
	}
	b.unfit.Store(&fault)
}

// fault returns why the bridge has no master that can store anything, or "".
func (b *Bridge) fault() string { return *b.unfit.Load() }
