// Package rotation changes the master's key pair, and with it the bus key, with
// no step on any minion.
//
// While it lasts, every master holds both pairs and answers each minion with the
// one it has pinned. Each connected minion is sent quiet jobs that replace its
// minion_master.pub, which it rereads at every use; one that is away gets them
// when it returns. The next keys lie in pki_dir and the progress in the STATE
// log, so a rotation carries on through restarts until an operator retires the old key.
package rotation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/busapi/cluster"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/keyring"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

const (
	// At most atOnce minions are moved at a time, and each step waits stepTimeout for them.
	atOnce      = 500
	stepTimeout = 15 * time.Second
	// obstacleRetry is how long a minion that could not be moved is left alone.
	obstacleRetry = time.Minute
)

// Deps is what the package uses of its master's store and cluster.
type Deps struct {
	Members *cluster.Members
	Sites   *cluster.Sites
	Events  *cluster.Events
	State   *store.State
	Gate    cluster.Gate
	Secret  func() keyring.Secret
	Keys    cluster.Keys
	Pins    *store.Table[subject.Pin]
}

// Service is the rotation service.
type Service struct {
	ring *keyring.Ring
	Deps
	conn     *rpc.Conn
	log      hclog.Logger
	warnings loglimit.Log
}

// New subscribes.
func New(ring *keyring.Ring, deps Deps, conn *rpc.Conn, log hclog.Logger) (*Service, error) {
	s := &Service{ring: ring, Deps: deps, conn: conn, log: log}
	return s, errors.Join(subject.RotateKey.Serve(conn, 1, s.step), subject.ShareRotation.Serve(conn, 1, s.receive))
}

// Run moves minions while a rotation is under way, until ctx ends.
func (s *Service) Run(ctx context.Context) error {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for secret := s.Secret(); ; {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return nil
		}
		if now := s.Secret(); now != secret {
			secret = now
			time.AfterFunc(time.Second, s.Gate.ResetRoutes) // once the others have heard the order over them
		}
		next, _, active := s.ring.Next()
		if !active {
			continue
		}
		err := s.share(ctx, false)
		if peers := s.Members.Peers(); err == nil && (len(peers) == 0 || s.Members.Name <= peers[0].Name) {
			err = s.moveSome(ctx, next)
		}
		if err != nil && ctx.Err() == nil {
			s.warnings.Warn(s.log, "rotation", "the change of the master's key is held up", "error", err)
		}
	}
}

// share gives the next keys to every master in reach.
func (s *Service) share(ctx context.Context, retire bool) error {
	next, secret, active := s.ring.Next()
	if !active {
		return nil
	}
	pem, err := next.PrivateKey.PEM("")
	for _, peer := range s.Members.Peers() {
		call, cancel := context.WithTimeout(ctx, 10*time.Second)
		if _, failed := subject.ShareRotation.CallNode(call, s.conn, peer.Boot, subject.RotationSecrets{PEM: pem,
			Secret: secret.Text(), Retire: retire}); failed != nil {
			err = errors.Join(err, fmt.Errorf("the master %s: %w", peer.Name, failed))
		}
		cancel()
	}
	return err
}

func (s *Service) receive(_ context.Context, shared subject.RotationSecrets) (rpc.None, error) {
	pair, badPair := wire.ParsePrivateKey(shared.PEM, "")
	secret, badSecret := keyring.ParseSecret(shared.Secret)
	err := errors.Join(badPair, badSecret)
	if err == nil {
		err = s.ring.Adopt(pair, secret)
	}
	if next, _, active := s.ring.Next(); err == nil && shared.Retire && active && next.Public.PEM == pair.Public.PEM {
		err = s.retire()
	}
	return rpc.None{}, err
}

func (s *Service) retire() error {
	old := s.ring.Keys()[0].Fingerprint
	if err := s.ring.Retire(); err != nil {
		return err
	}
	s.log.Warn("retired the master's key", "old", old, "new", s.ring.Keys()[0].Fingerprint)
	s.Events.Note(subject.NewEvent("natron/master/key",
		value.NewDict("master", s.Members.Name, "old", old, "new", s.ring.Keys()[0].Fingerprint)))
	return nil
}

func (s *Service) step(ctx context.Context, step subject.RotationStep) (subject.Rotation, error) {
	_, _, active := s.ring.Next()
	unreached := s.Members.Unreached()
	if (step.Start && !active || step.Retire && active) && unreached != "" && !step.Force {
		return subject.Rotation{}, fmt.Errorf("%s, and would be left behind: start them first, or add --force",
			unreached)
	}
	if step.Start {
		if err := s.ring.Begin(); err != nil {
			return subject.Rotation{}, err
		}
		if err := s.share(ctx, false); err != nil {
			return subject.Rotation{}, err
		}
	}
	progress, err := s.progress(ctx)
	if err != nil || !step.Retire || !progress.Active || len(progress.Waiting) > 0 && !step.Force {
		return progress, err
	}
	if err := s.share(ctx, true); err != nil && !step.Force {
		return progress, err
	}
	progress.Active = false
	return progress, s.retire()
}

// unmoved returns the accepted minions that have not pinned next, and how many have.
func (s *Service) unmoved(next *keyring.Key) (ids []subject.MinionID, moved int) {
	for id, key := range s.Keys.All() {
		pin, _ := s.Pins.Get(id)
		grant, syndic := s.Sites.Grants.Get(id) // a syndic has a pin of its own, which Natron's moves by itself
		if key.State == subject.KeyAccepted && (pin.Fingerprint == next.Fingerprint || !s.Sites.IsMinion(id)) &&
			(!syndic || grant.Pinned == subject.Digest(wire.CleanPEM(next.PEM))) {
			moved++
		} else if key.State == subject.KeyAccepted {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids, moved
}

func (s *Service) progress(ctx context.Context) (subject.Rotation, error) {
	r := subject.Rotation{Old: s.ring.Keys()[0].Fingerprint}
	next, _, active := s.ring.Next()
	if !active {
		return r, nil
	}
	r.Active, r.New = true, next.Fingerprint
	var ids []subject.MinionID
	ids, r.Moved = s.unmoved(next)
	places, err := subject.ReadReachability.Call(ctx, s.conn, ids)
	for i, place := range places {
		pin, _ := s.Pins.Get(ids[i])
		if grant, syndic := s.Sites.Grants.Get(ids[i]); syndic &&
			grant.Pinned != subject.Digest(wire.CleanPEM(next.PEM)) {
			if _, up := s.Sites.Link(grant.Site); up {
				r.Working++
			}
			place.Reason = "it is a syndic: Natron's moves within seconds of being linked, " +
				"and Salt's needs the new key in its syndic_master.pub"
		} else if place.Connected && pin.Obstacle == "" {
			r.Working++
		}
		r.Waiting = append(r.Waiting, subject.Silence{
			Minion: ids[i], Reason: cmp.Or(place.Reason, pin.Obstacle, "it is being moved"),
		})
	}
	return r, err
}

// moveSome pins the next key on a share of the connected minions.
func (s *Service) moveSome(ctx context.Context, next *keyring.Key) error {
	present, err := subject.Present.Call(ctx, s.conn, rpc.None{})
	ids, _ := s.unmoved(next)
	ids = slices.DeleteFunc(ids, func(id subject.MinionID) bool {
		pin, _ := s.Pins.Get(id)
		return present[id] == "" || pin.Fingerprint == next.Fingerprint ||
			pin.Obstacle != "" && s.Pins.Age(id) < obstacleRetry
	})
	if len(ids) == 0 {
		return err
	}
	m := &move{s: s, pins: map[subject.MinionID]subject.Pin{}}
	ids = ids[:min(len(ids), atOnce)]
	ids = m.ask(ctx, ids, "config.get", []any{"master_finger"}, func(_ subject.MinionID, finger any) string {
		if value.Truth(finger) && finger != next.Fingerprint {
			return "its master_finger names the old key: remove that option and restart it"
		}
		return ""
	})
	byFolder := map[string][]subject.MinionID{}
	m.ask(ctx, ids, "config.get", []any{"pki_dir"}, func(id subject.MinionID, answer any) string {
		dir, _ := answer.(string)
		if dir == "" || strings.Contains(dir, "\n") {
			return unexpected("config.get pki_dir", answer)
		}
		byFolder[dir] = append(byFolder[dir], id)
		return ""
	})
	for dir, ids := range byFolder {
		// file.write is not atomic, so the key is written aside and renamed.
		path := dir + "/minion_master.pub"
		aside := path + "." + string(s.Members.Boot)
		ids = m.ask(ctx, ids, "file.write", []any{aside, next.Public.PEM}, func(_ subject.MinionID, answer any) string {
			if !strings.HasPrefix(value.Str(answer), "Wrote ") {
				return unexpected("file.write", answer)
			}
			return ""
		})
		for _, id := range m.ask(ctx, ids, "file.rename", []any{aside, path}, func(_ subject.MinionID, answer any) string {
			if answer != true {
				return unexpected("file.rename", answer)
			}
			return ""
		}) {
			m.pins[id] = subject.Pin{Fingerprint: next.Fingerprint}
		}
		m.store(ctx, next) // at once: the minion now checks its pillar against the new key
	}
	m.store(ctx, next)
	return m.err
}

func unexpected(function string, answer any) string {
	return fmt.Sprintf("%s answered %.200s", function, value.Repr(answer))
}

// move is the state of one moveSome.
type move struct {
	s    *Service
	pins map[subject.MinionID]subject.Pin
	err  error
}

// ask runs one step, and returns the minions in whose answer obstacle finds nothing wrong.
func (m *move) ask(
	ctx context.Context, ids []subject.MinionID, function string, args []any,
	obstacle func(subject.MinionID, any) string,
) (passed []subject.MinionID) {
	answers, err := subject.Ask.Call(ctx, m.s.conn, subject.Question{
		Minions: ids, Function: function, Args: wire.Marshal(args), Timeout: stepTimeout,
	})
	if err != nil {
		m.err = err
		return nil
	}
	for _, id := range ids {
		why := "it did not answer " + function
		if answer, ok := answers[id]; ok {
			why = obstacle(id, answer.Value())
		}
		if why != "" {
			m.pins[id] = subject.Pin{Obstacle: why}
		} else {
			passed = append(passed, id)
		}
	}
	return passed
}

func (m *move) store(ctx context.Context, next *keyring.Key) {
	var records []store.Record
	for id, pin := range m.pins {
		if now, _ := m.s.Pins.Get(id); now.Fingerprint != next.Fingerprint {
			// Its sign-in may have shown that meanwhile.
			records = append(records, m.s.Pins.Record(id, pin))
		}
	}
	clear(m.pins)
	if len(records) > 0 {
		m.err = errors.Join(m.err, m.s.State.Append(ctx, records...))
	}
}
