package keys

import (
	"context"
	"errors"
	"maps"

	"github.com/natron-salt/natron/internal/bus"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

// batch collects changes that are stored together.
type batch struct {
	s        *Service
	keys     map[bus.MinionID]bus.Key
	denied   map[bus.MinionID]string
	files    map[bus.MinionID]filing // what the folders are known to hold
	events   []bus.Event
	keepData bool
}

func (s *Service) newBatch() *batch {
	return &batch{
		s: s, keys: map[bus.MinionID]bus.Key{}, denied: map[bus.MinionID]string{}, files: map[bus.MinionID]filing{},
		keepData: s.cfg.PreserveMinionCache,
	}
}

// filingOf returns what the log says the folders should hold.
func (s *Service) filingOf(id bus.MinionID) (bus.Key, filing) {
	key, _ := s.node.Keys.Get(id)
	denied, _ := s.node.Denied.Get(id)
	return key, filing{key.State, key.PEM(s.node.Name), denied}
}

// moved returns key in a new state. Whatever takes something away counts as a
// deletion, so that it wins over what other masters did without knowing of it.
func (s *Service) moved(key bus.Key, state bus.KeyState, pem string, takesAway, revokes bool) bus.Key {
	if takesAway || state == bus.KeyAbsent || state == bus.KeyRejected || state < key.State ||
		key.State != bus.KeyAbsent && (pem != key.PEM(s.node.Name) || key.Conflict()) {
		now := s.node.Clock.Now()
		if key = key.Deleted(s.node.Name, now); revokes && s.cfg.RotateAESKey {
			key.Revoked = now
		}
	}
	return key.With(state, pem, s.node.Name)
}

func (b *batch) keyEvent(id bus.MinionID, act bus.KeyAction) {
	b.events = append(b.events, bus.NewEvent("salt/key", value.NewDict("result", true, "act", string(act), "id", id)))
}

// commit stores the changes, and makes the folders and the ledger match the log for every id in b.files.
func (b *batch) commit(ctx context.Context) error {
	node := b.s.node
	var records []bus.Record
	for id, key := range b.keys {
		old, _ := node.Keys.Get(id)
		if key.Same(old) {
			continue
		}
		records = append(records, node.Keys.Record(id, key))
		if old.State == bus.KeyAccepted && !maps.Equal(old.Deletions, key.Deletions) {
			records = append(records, node.Seen.Deletion(id), node.Pins.Deletion(id))
			if !b.keepData {
				records = append(records, node.Grains.Deletion(id), node.Pillars.Deletion(id), node.Mines.Deletion(id))
			}
		}
	}
	for id, pem := range b.denied {
		if old, _ := node.Denied.Get(id); pem == "" && old != "" {
			records = append(records, node.Denied.Deletion(id))
		} else if pem != old {
			records = append(records, node.Denied.Record(id, pem))
		}
	}
	if len(records) > 0 {
		if err := node.State.Append(ctx, records...); err != nil {
			return err
		}
	}
	err := b.project()
	if len(b.events) > 0 {
		err = errors.Join(err, node.Fire(ctx, b.events...))
	}
	return err
}

// entryOf returns what the log says the ledger and the folders should hold.
func (s *Service) entryOf(id bus.MinionID) (entry, filing) {
	key, want := s.filingOf(id)
	e := entry{ID: id, State: want.state, Key: digest(want.pem), Denied: digest(want.denied), Deletions: key.Deletions, Revoked: key.Revoked}
	e.DeniedAt = max(s.ledger.entries[id].DeniedAt, s.node.Denied.Written(id))
	for _, offer := range key.Offers {
		if offer.PEM == want.pem && e.Master != s.node.Name {
			e.Master = offer.Master
		}
	}
	return e, want
}

func (b *batch) project() error {
	s := b.s
	var entries []entry
	var failed error
	written := false
	for id, have := range b.files {
		e, want := s.entryOf(id)
		known := s.ledger.entries[id].equal(e)
		if known && have == want {
			continue
		}
		if have != want || s.ledger.exists { // an edit may have left the key in two folders
			if err := s.folders.write(id, have, want); err != nil {
				failed = errors.Join(failed, err)
				continue
			}
			written = true
		}
		if !known {
			entries = append(entries, e)
		}
	}
	if written {
		if err := s.folders.sync(); err != nil {
			return err
		}
	}
	return errors.Join(failed, s.ledger.record(entries))
}

// reconcileAll looks at every id whose files or records have changed since it last did.
func (s *Service) reconcileAll(ctx context.Context) error {
	marks, err := s.folders.survey()
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	ids := map[bus.MinionID]bool{}
	for id, m := range marks {
		if m == unsure || m != s.marks[id] {
			ids[id] = true
		}
	}
	for id := range s.ledger.entries {
		if s.marks == nil || marks[id] != s.marks[id] {
			ids[id] = true
		}
	}
	recorded := func(id bus.MinionID) {
		if ids[id] {
			return
		}
		if e, _ := s.entryOf(id); !e.equal(s.ledger.entries[id]) {
			ids[id] = true
		}
	}
	for id := range s.node.Keys.All() {
		recorded(id)
	}
	for id := range s.node.Denied.All() {
		recorded(id)
	}
	s.marks = marks
	if err = s.reconcile(ctx, ids); err != nil {
		s.marks = nil
	}
	return err
}

// lostFolderMinimum is the least number of missing keys that can count as a fault.
const lostFolderMinimum = 3

// reconcile takes in the operator's edits to some ids, and brings their files up to date. The caller holds s.mu.
func (s *Service) reconcile(ctx context.Context, ids map[bus.MinionID]bool) error {
	b, missing := s.newBatch(), 0
	for id := range ids {
		files, err := s.folders.read(id)
		if err != nil {
			s.warnings.Warn(s.log, "read "+id, "cannot read a key file, so that key stays as it was", "minion", id, "error", err)
			if s.marks != nil {
				s.marks[id] = unsure
			}
			continue
		}
		b.files[id] = files
		was := s.ledger.entries[id]
		if key, _ := s.node.Keys.Get(id); files.state == bus.KeyAbsent && was.State == bus.KeyAccepted && !deletedSince(key, was) {
			missing++
		}
	}
	accepted := 0
	if missing >= lostFolderMinimum {
		for _, e := range s.ledger.entries {
			if e.State == bus.KeyAccepted {
				accepted++
			}
		}
	}
	fault := missing >= lostFolderMinimum && missing > accepted/2
	if fault {
		s.log.Error("most accepted keys have vanished from pki_dir at once. That is taken for a fault, and they are written back "+
			"from the store where it has them: to delete keys use salt-key", "missing", missing, "of", accepted)
		b.events = append(b.events, bus.NewEvent("natron/key/restored", value.NewDict("missing", missing, "accepted", accepted)))
		if err := s.folders.create(); err != nil {
			return err
		}
	}
	for id, files := range b.files {
		if !fault || files.state != bus.KeyAbsent {
			b.takeIn(id, files)
		} else {
			key, _ := s.node.Keys.Get(id)
			b.keys[id] = key.Merge(s.ledger.entries[id].history())
		}
	}
	return b.commit(ctx)
}

// deletedSince reports whether the log has a deletion that the folders have not been given.
func deletedSince(key bus.Key, was entry) bool {
	return !maps.Equal(key.Merge(was.history()).Deletions, was.Deletions)
}

// takeIn works out what the files of one id add to the log.
func (b *batch) takeIn(id bus.MinionID, files filing) {
	s := b.s
	key, recorded := s.filingOf(id)
	if !s.ledger.exists {
		// Nothing says how old the files are, so they count as older than any record.
		b.keys[id] = key.Merge(bus.Key{}.With(files.state, files.pem, s.node.Name))
		if s.node.Denied.Written(id) == 0 {
			b.denied[id] = files.denied
		}
		return
	}
	was := s.ledger.entries[id]
	if digest(files.denied) != was.Denied || s.node.Denied.Written(id) < was.DeniedAt {
		b.denied[id] = files.denied
	}
	// The ledger may know more than the log, after a wiped cachedir or a salt-key with no master.
	known := was.history()
	if was.holds(files) {
		b.keys[id] = key.Merge(known.With(files.state, files.pem, was.Master))
		return
	}
	interrupted := files.state == recorded.state && files.pem == recorded.pem &&
		(files.state != bus.KeyAbsent || deletedSince(key, was))
	if key = key.Merge(known); interrupted {
		b.keys[id] = key
		return
	}
	takesAway := was.State != bus.KeyAbsent && (files.state < was.State || digest(files.pem) != was.Key)
	_, unusable := wire.ParsePublicKey(key.PEM(s.node.Name)) // a file that was caught half written had no minion
	revokes := key.State == bus.KeyAccepted && unusable == nil || key.State == bus.KeyAbsent && was.State == bus.KeyAccepted
	b.keys[id] = s.moved(key, files.state, files.pem, takesAway, revokes)
	s.log.Info("took in an edit of the key folders", "minion", id, "was", was.State, "now", files.state)
	if act, ok := map[bus.KeyState]bus.KeyAction{bus.KeyAccepted: bus.AcceptKey, bus.KeyRejected: bus.RejectKey, bus.KeyAbsent: bus.DeleteKey}[files.state]; ok {
		b.keyEvent(id, act)
	}
}
