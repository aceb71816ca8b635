package keys

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/python/value"
)

// When most accepted keys leave pki_dir at once, that may be salt-key under Salt or an accident, and nothing tells
// which. They count as deleted, since a key that is wrongly trusted is the worse fault. A copy of each is kept, which
// `natron restore-keys` accepts again.

// vanishedMinimum is the least number of missing keys that can count as an accident.
const vanishedMinimum = 3

// VanishedTag is the event that tells of it.
const VanishedTag = "natron/key/vanished"

func (f folders) vanished() string { return filepath.Join(f.private(), "vanished") }

// keepVanished copies the missing keys aside, if they are most of the accepted ones.
func (b *batch) keepVanished(missing []subject.MinionID) error {
	s, accepted := b.s, 0
	if len(missing) < vanishedMinimum {
		return nil
	}
	for _, e := range s.ledger.entries {
		if e.State == subject.KeyAccepted {
			accepted++
		}
	}
	if len(missing) <= accepted/2 {
		return nil
	}
	if err := errors.Join(s.folders.create(), os.MkdirAll(s.folders.vanished(), 0o700)); err != nil {
		return err
	}
	for _, id := range missing {
		if _, held := s.filingOf(id); held.state == subject.KeyAccepted {
			if err := os.WriteFile(filepath.Join(s.folders.vanished(), id), []byte(held.pem), 0o644); err != nil {
				return fmt.Errorf("cannot keep a copy of a key that has vanished: %w", err)
			}
		}
	}
	b.keepData, b.vanished = true, true
	s.log.Error("most accepted keys have vanished from pki_dir at once, and count as deleted. "+
		"If that was not intended, `natron restore-keys` accepts them again", "missing", len(missing), "of", accepted)
	b.events = append(b.events,
		subject.NewEvent(VanishedTag, value.NewDict("missing", len(missing), "accepted", accepted)))
	return s.folders.sync()
}

// dropCopy removes the copy of a vanished key once somebody has decided about its id again.
func (b *batch) dropCopy(now entry) {
	was := b.s.ledger.entries[now.ID]
	if !b.vanished && len(was.Deletions) > 0 && now.State != subject.KeyPending &&
		(now.State != subject.KeyAbsent || was.State != subject.KeyAbsent) {
		_ = os.Remove(filepath.Join(b.s.folders.vanished(), now.ID)) // as a rule there is none
	}
}

// vanishedKeys answers subject.VanishedKeys.
func (s *Service) vanishedKeys(ctx context.Context, act subject.VanishedAction) ([]subject.MinionID, error) {
	entries, err := os.ReadDir(s.folders.vanished())
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	var ids []subject.MinionID
	keys := subject.KeyList{}
	for _, entry := range entries {
		pem, err := os.ReadFile(filepath.Join(s.folders.vanished(), entry.Name()))
		if err != nil {
			return nil, err
		}
		// An id that has been accepted or rejected since stays as it is.
		if key, _ := s.Keys.Get(entry.Name()); key.State <= subject.KeyPending {
			ids = append(ids, entry.Name())
			keys.Add(subject.FolderAccepted, entry.Name(), string(pem))
		}
	}
	if act == subject.ListVanished {
		return ids, nil
	}
	if act == subject.RestoreVanished {
		if _, err := s.change(ctx, subject.KeyChange{Action: subject.EnterKey, Keys: keys}); err != nil {
			return nil, err
		}
	}
	return ids, os.RemoveAll(s.folders.vanished())
}
