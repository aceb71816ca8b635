package zeromq

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/keyring"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/sys/sleep"
)

const (
	// syncTimeout leaves a master the time to send all keys that a bridge holds.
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

// mirror is the bridge's copy of what its master knows. Of the minions' keys it holds those that it has asked for.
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
	wanted   map[subject.MinionID]int // how many callers of syncKey wait for each
	fault    string
}

func (m *mirror) init() {
	m.turn = make(chan struct{}, 1)
	m.keys.Store(new([]*keyring.Key))
	m.wanted = map[subject.MinionID]int{}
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
		changed = slices.Collect(maps.Keys(m.minions))
		m.minions = make(map[subject.MinionID]*subject.MinionKey, len(update.Minions))
	}
	for _, key := range update.Minions {
		m.set(key)
	}
	for _, key := range update.Changed {
		changed = append(changed, key.Minion)
		if m.minions[key.Minion] != nil {
			m.set(key)
		}
	}
	return changed
}

func (m *mirror) set(key subject.MinionKey) {
	if key.State == subject.KeyAbsent {
		delete(m.minions, key.Minion)
	} else {
		m.minions[key.Minion] = &key
	}
}

// want adds to the callers that wait for a minion's key.
func (m *mirror) want(id subject.MinionID, callers int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.wanted[id] += callers
	if m.wanted[id] == 0 {
		delete(m.wanted, id)
	}
}

// ids returns the minions whose keys are wanted, and if asked also those whose keys are held.
func (m *mirror) ids(held bool) []subject.MinionID {
	m.mu.RLock()
	defer m.mu.RUnlock()
	ids := slices.Collect(maps.Keys(m.wanted))
	if held {
		ids = slices.AppendSeq(ids, maps.Keys(m.minions))
	}
	return ids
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

// syncKey is sync, and also fetches the key of a minion that the bridge may not have met.
func (b *Bridge) syncKey(ctx context.Context, id subject.MinionID, fleet bool) error {
	if wire.ValidID(id) {
		b.master.want(id, 1)
		defer b.master.want(id, -1)
	}
	return b.sync(ctx, fleet)
}

// sync returns once the mirror is as new as the call. Callers that wait together share a request.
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
	first := since.Master == ""
	request := subject.BridgeSync{Since: since, Fleet: fleet, Minions: m.ids(false)}
	update, err := subject.SyncBridge.CallNode(ctx, b.conn, b.conn.Home(), request)
	if err == nil && update.Whole != nil && !first {
		// Any of the keys that are held may have changed.
		request.Minions = m.ids(true)
		update, err = subject.SyncBridge.CallNode(ctx, b.conn, b.conn.Home(), request)
	}
	if err == nil {
		err = b.takeUpdate(update, first)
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
