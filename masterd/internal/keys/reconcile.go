package keys

import (
	"context"
	"errors"
	"iter"
	"maps"

	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
)

// batch collects changes that are stored together.
type batch struct {
	s        *Service
	keys     map[subject.MinionID]subject.Key
	denied   map[subject.MinionID]string
	files    map[subject.MinionID]filing // what the folders are known to hold
	events   []subject.Event
	keepData bool
	vanished bool
}

func (s *Service) newBatch() *batch {
	return &batch{
		s: s, keys: map[subject.MinionID]subject.Key{}, denied: map[subject.MinionID]string{},
		files:    map[subject.MinionID]filing{},
		keepData: s.cfg.PreserveMinionCache,
	}
}

// filingOf returns what the log says the folders should hold.
func (s *Service) filingOf(id subject.MinionID) (subject.Key, filing) {
	key, _ := s.Keys.Get(id)
	denied, _ := s.Denied.Get(id)
	return key, filing{key.State, key.PEM(s.Members.Name), denied}
}

// moved returns key in a new state. Whatever takes something away counts as a
// deletion, so that it wins over what other masters did without knowing of it.
func (s *Service) moved(key subject.Key, state subject.KeyState, pem string, takesAway, revokes bool) subject.Key {
	if takesAway || state == subject.KeyAbsent || state == subject.KeyRejected || state < key.State ||
		key.State != subject.KeyAbsent && (pem != key.PEM(s.Members.Name) || key.Conflict()) {
		now := s.Clock.Now()
		key = key.Deleted(s.Members.Name, now)
		if revokes && s.cfg.RotateAESKey {
			key.Revoked = max(now, key.Revoked+1)
		}
	}
	return key.With(state, pem, s.Members.Name)
}

func (b *batch) keyEvent(id subject.MinionID, act subject.KeyAction) {
	b.events = append(b.events,
		keyEvent(id, act, b.keys[id].PEM(b.s.Members.Name), "", subject.Caller{From: "pki_dir"}))
}

// commit stores the changes, and makes the folders and the ledger match the log for every id in b.files.
func (b *batch) commit(ctx context.Context) error {
	var records []store.Record
	for id, key := range b.keys {
		old, _ := b.s.Keys.Get(id)
		if key.Same(old) {
			continue
		}
		records = append(records, b.s.Keys.Record(id, key))
		if old.State == subject.KeyAccepted && !maps.Equal(old.Deletions, key.Deletions) {
			records = append(records, b.s.Seen.Deletion(id), b.s.Pins.Deletion(id))
			if !b.keepData {
				records = append(records, b.s.Grains.Deletion(id), b.s.Pillars.Deletion(id),
					b.s.Mines.Record(id, subject.NewMine(nil, b.s.Clock.Now())))
			}
		}
	}
	for id, pem := range b.denied {
		if old, _ := b.s.Denied.Get(id); pem == "" && old != "" {
			records = append(records, b.s.Denied.Deletion(id))
		} else if pem != old {
			records = append(records, b.s.Denied.Record(id, pem))
		}
	}
	if len(records) > 0 {
		if err := b.s.State.Append(ctx, records...); err != nil {
			return err
		}
	}
	err := b.project()
	if len(b.events) > 0 {
		err = errors.Join(err, b.s.Events.Fire(ctx, b.events...))
	}
	return err
}

// entryOf returns what the log says the ledger and the folders should hold.
func (s *Service) entryOf(id subject.MinionID) (entry, filing) {
	key, want := s.filingOf(id)
	e := entry{
		ID: id, State: want.state, Key: digestOf(want.pem), Denied: digestOf(want.denied), Deletions: key.Deletions,
		Revoked: key.Revoked,
	}
	e.DeniedAt = max(s.ledger.entries[id].DeniedAt, s.Denied.Written(id))
	for _, offer := range key.Offers {
		if offer.PEM == want.pem && e.Master != s.Members.Name {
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
			b.dropCopy(e)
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
	marks, err := s.folders.survey(s.Keys.Len())
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, ids := range []iter.Seq[subject.MinionID]{maps.Keys(s.ledger.entries), s.Keys.Names(), s.Denied.Names()} {
		for id := range ids {
			marks[id] += 0 // it has no files, unless the survey found some
		}
	}
	b, changed := s.newBatch(), map[subject.MinionID]bool{}
	sums := make([]uint64, 0, len(marks))
	for id, m := range marks {
		e, _ := s.entryOf(id)
		if sum := sumOf(m, e); s.verified.has(sum) && e.equal(s.ledger.entries[id]) {
			sums = append(sums, sum)
		} else {
			changed[id] = true
		}
	}
	if err := b.reconcile(ctx, changed); err != nil {
		return err
	}
	for id := range b.files {
		if marks[id] != unsure {
			e := s.ledger.entries[id]
			e.ID = id
			sums = append(sums, sumOf(marks[id], e))
		}
	}
	return s.verified.replace(sums)
}

// reconcile takes in the operator's edits to some ids, and brings their files up to date. The caller holds s.mu.
func (b *batch) reconcile(ctx context.Context, ids map[subject.MinionID]bool) error {
	s := b.s
	var missing []subject.MinionID
	for id := range ids {
		files, err := s.folders.read(id)
		if err != nil {
			s.warnings.Warn(s.log, "read "+id, "cannot read a key file, so that key stays as it was", "minion", id,
				"error", err)
			continue
		}
		b.files[id] = files
		was := s.ledger.entries[id]
		if key, _ := s.Keys.Get(id); files.state == subject.KeyAbsent && was.State == subject.KeyAccepted &&
			!deletedSince(key, was) {
			missing = append(missing, id)
		}
	}
	if err := b.keepVanished(missing); err != nil {
		return err
	}
	for id, files := range b.files {
		b.takeIn(id, files)
	}
	revived, err := s.revived(ids)
	if err != nil {
		return err
	}
	for id, was := range revived {
		key, _ := s.Keys.Get(id)
		if key = key.Merge(was.history()); key.Absent() {
			b.keys[id] = s.moved(key, subject.KeyAbsent, "", true, true)
		}
	}
	return b.commit(ctx)
}

// deletedSince reports whether the log has a deletion that the folders have not been given.
func deletedSince(key subject.Key, was entry) bool {
	return !maps.Equal(key.Merge(was.history()).Deletions, was.Deletions)
}

// takeIn works out what the files of one id add to the log.
func (b *batch) takeIn(id subject.MinionID, files filing) {
	s := b.s
	key, recorded := s.filingOf(id)
	if !s.ledger.exists {
		// Nothing says how old the files are, so they count as older than any record.
		b.keys[id] = key.Merge(subject.Key{}.With(files.state, files.pem, s.Members.Name))
		if s.Denied.Written(id) == 0 {
			b.denied[id] = files.denied
		}
		return
	}
	was := s.ledger.entries[id]
	if digestOf(files.denied) != was.Denied || s.Denied.Written(id) < was.DeniedAt {
		b.denied[id] = files.denied
	}
	// The ledger may know more than the log, after a wiped cachedir or a salt-key with no master.
	known := was.history()
	if was.holds(files) {
		b.keys[id] = key.Merge(known.With(files.state, files.pem, was.Master))
		return
	}
	interrupted := files.state == recorded.state && files.pem == recorded.pem &&
		(files.state != subject.KeyAbsent || deletedSince(key, was))
	key = key.Merge(known)
	if interrupted {
		b.keys[id] = key
		return
	}
	takesAway := was.State != subject.KeyAbsent && (files.state < was.State || digestOf(files.pem) != was.Key)
	_, unusable := wire.ParsePublicKey(key.PEM(s.Members.Name)) // a file that was caught half written had no minion
	revokes := key.State == subject.KeyAccepted && unusable == nil ||
		key.State == subject.KeyAbsent && was.State == subject.KeyAccepted
	b.keys[id] = s.moved(key, files.state, files.pem, takesAway, revokes)
	s.log.Info("applied an edit of the key folders", "minion", id, "was", was.State, "now", files.state)
	switch files.state {
	case subject.KeyAccepted:
		b.keyEvent(id, subject.AcceptKey)
	case subject.KeyRejected:
		b.keyEvent(id, subject.RejectKey)
	case subject.KeyAbsent:
		b.keyEvent(id, subject.DeleteKey)
	}
}
