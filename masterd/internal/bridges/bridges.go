// Package bridges gives each bridge, in this process or another, the keys with which it serves minions.
//
// A bridge keeps a copy of the keys of the minions that it has met, and asks for the changes. The copy can be late, so
// each request of a minion is checked here again: a deleted key is refused at once, also behind a frozen bridge.
package bridges

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/natron-salt/natron/internal/busapi/cluster"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/protocol/keyring"
	"github.com/natron-salt/natron/internal/protocol/wire"
)

// maxChanges bounds the changes that are remembered. A bridge that is further behind asks for its keys anew.
const maxChanges = 20_000

// Deps is what the package uses of its master's store and cluster.
type Deps struct {
	Members *cluster.Members
	Sites   *cluster.Sites
	Clock   *store.Clock
	Health  cluster.Health
	Ring    *keyring.Ring
	Keys    cluster.Keys
	Pins    *store.Table[subject.Pin]
}

// Service is the bridges service.
type Service struct {
	Deps
	conn  *rpc.Conn
	rules subject.BridgeRules

	mu       sync.Mutex
	revision uint64
	changes  []change      // the newest, of which the last has that revision
	changed  chan struct{} // closed and replaced at each
}

type change struct {
	id        subject.MinionID
	admission bool
}

// New subscribes.
func New(cfg *config.Master, deps Deps, conn *rpc.Conn) (*Service, error) {
	s := &Service{Deps: deps, conn: conn, changed: make(chan struct{}), rules: subject.BridgeRules{
		MaxRequestSize: cfg.MaxRequestSize << 20, MinimumAuthVersion: cfg.MinimumAuthVersion,
		RequestTTL:      cfg.RequestServerTTL,
		SignPubMessages: cfg.SignPubMessages, PublishSigning: wire.SigAlgo(cfg.PublishSigningAlgorithm),
		RequireSignedReturns: cfg.RequireMinionSign, DropBadSignatures: cfg.DropSignatureFail,
		PingOnRotate: cfg.PingOnRotate, TakesSyndics: deps.Sites.TakesSyndics(),
	}}
	deps.Keys.Watch(func(id subject.MinionID) { s.note(change{id: id}) })
	deps.Pins.Watch(func(id subject.MinionID) { s.note(change{id: id}) })
	deps.Sites.Admissions.Watch(func(id subject.MinionID) { s.note(change{id: id, admission: true}) })
	conn.SetGuard(s.guard)
	return s, errors.Join(
		subject.SyncBridge.Serve(conn, 16, s.sync),
		subject.AwaitBridgeUpdate.Serve(conn, 1024, s.await),
		subject.PinKey.Serve(conn, 1024, func(ctx context.Context, pin subject.PinRequest) (rpc.None, error) {
			return rpc.None{}, s.Pins.Put(ctx, pin.Minion, subject.Pin{Fingerprint: pin.Fingerprint})
		}),
	)
}

// guard refuses a minion's request that a bridge has proved by a key which is no longer accepted.
func (s *Service) guard(request any) error {
	r, ok := request.(*subject.MinionRequest)
	if !ok || r.Bridge == "" || s.Keys.Accepted(r.Minion) && s.Keys.LastDeletion(r.Minion) == r.Deleted {
		return nil
	}
	return rpc.Errorf(rpc.Forbidden, "the key of %s has just been deleted", r.Minion)
}

func (s *Service) note(c change) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.revision++
	s.changes = append(s.changes, c)
	if len(s.changes) > maxChanges {
		s.changes = s.changes[1:]
	}
	close(s.changed)
	s.changed = make(chan struct{})
}

func (s *Service) await(ctx context.Context, at subject.BridgePosition) (rpc.None, error) {
	s.mu.Lock()
	current := at.Master == s.Members.Boot && at.Revision == s.revision
	changed := s.changed
	s.mu.Unlock()
	if current {
		select {
		case <-changed:
		case <-time.After(subject.BridgeSyncInterval):
		case <-ctx.Done():
		}
	}
	return rpc.None{}, nil
}

// since returns the present revision and the changes after an earlier one. known is false if some are forgotten.
func (s *Service) since(earlier uint64) (revision uint64, changes []change, known bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if earlier > s.revision || s.revision-earlier > uint64(len(s.changes)) {
		return s.revision, nil, false
	}
	return s.revision, slices.Clone(s.changes[len(s.changes)-int(s.revision-earlier):]), true
}

func (s *Service) sync(ctx context.Context, asked subject.BridgeSync) (update subject.BridgeUpdate, err error) {
	keys, secret := s.Ring.Current()
	revision, changes, known := s.since(asked.Since.Revision)
	update.Position = subject.BridgePosition{Master: s.Members.Boot, Revision: revision}
	for _, key := range keys {
		update.Position.Ring += key.Fingerprint // the bus key changes only with them
	}
	if fault := s.Health.Fault(); fault != nil {
		update.Fault = fault.Error()
	}
	if asked.Fleet {
		if update.Fleet, err = s.fleetKey(ctx, secret); err != nil {
			return update, err
		}
	}
	for _, id := range asked.Minions {
		update.Minions = append(update.Minions, s.minionKey(id, secret))
	}
	if !known || asked.Since.Master != s.Members.Boot || asked.Since.Ring != update.Position.Ring {
		return update, s.addSetup(&update, keys)
	}
	for _, c := range changes {
		if c.admission {
			update.Syndics = append(update.Syndics, c.id)
		} else {
			update.Changed = append(update.Changed, s.minionKey(c.id, secret))
		}
	}
	return update, nil
}

func (s *Service) addSetup(update *subject.BridgeUpdate, keys []*keyring.Key) error {
	update.Whole = &subject.BridgeSetup{Rules: s.rules}
	for _, key := range keys {
		lent, err := key.Lend()
		if err != nil {
			return fmt.Errorf("cannot hand the master's key to a bridge: %w", err)
		}
		update.Whole.Keys = append(update.Whole.Keys, lent)
	}
	for id := range s.Sites.Admissions.All() {
		update.Syndics = append(update.Syndics, id)
	}
	return nil
}

func (s *Service) minionKey(id subject.MinionID, secret keyring.Secret) subject.MinionKey {
	key, _ := s.Keys.Get(id)
	if key.State != subject.KeyAccepted {
		return subject.MinionKey{Minion: id, State: key.State}
	}
	pem := key.PEM(s.Members.Name)
	pin, _ := s.Pins.Get(id)
	return subject.MinionKey{
		Minion: id, State: key.State, PEM: pem, Deleted: key.LastDeletion(), Pin: pin.Fingerprint,
		Session: derive(secret, "session key", id, pem),
	}
}

func (s *Service) fleetKey(ctx context.Context, secret keyring.Secret) (*subject.FleetKey, error) {
	for {
		epoch, err := subject.FleetEpoch.Call(ctx, s.conn, rpc.None{})
		if err != nil {
			return nil, err
		}
		if serial := s.Clock.Serial(); serial.Era == epoch.Era {
			return &subject.FleetKey{Key: derive(secret, "fleet key", epoch.Label), Serial: serial}, nil
		}
	}
}

func derive(secret keyring.Secret, purpose string, details ...string) [wire.KeySize]byte {
	return [wire.KeySize]byte(secret.Derive(wire.KeySize, purpose, details...))
}
