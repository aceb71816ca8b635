package keys

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/fnmatch"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

func (s *Service) list(ctx context.Context, query subject.KeyQuery) (subject.KeyList, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.settle(ctx); err != nil {
		s.warnings.Warn(s.log, "folders", "cannot update the key folders in pki_dir", "error", err)
	}
	list := subject.KeyList{}
	add := func(folder subject.Folder, id subject.MinionID, pem string) {
		if !query.PEM {
			pem = ""
		}
		if folder != "" && (len(query.Globs) == 0 ||
			slices.ContainsFunc(query.Globs, func(g string) bool { return g == id || fnmatch.Match(g, id) })) {
			list.Add(folder, id, pem)
		}
	}
	for id, key := range s.Keys.All() {
		add(folderOf(key.State), id, key.PEM(s.Members.Name))
	}
	for id, pem := range s.Denied.All() {
		add(subject.FolderDenied, id, pem)
	}
	return list, nil
}

func (s *Service) change(ctx context.Context, change subject.KeyChange) (subject.KeyList, error) {
	done, err := s.apply(ctx, change)
	if len(done) > 0 {
		s.State.AwaitCopy(ctx)
	}
	return done, err
}

func (s *Service) apply(ctx context.Context, change subject.KeyChange) (subject.KeyList, error) {
	var ids []subject.MinionID
	for _, keys := range change.Keys {
		for id := range keys {
			if !isKeyName(id) {
				return nil, fmt.Errorf(
					"%q cannot be a minion's id: it must be a file name that does not begin with a dot", id)
			}
			ids = append(ids, id)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.settle(ctx, ids...); err != nil {
		return nil, err
	}
	b := s.newBatch()
	done := subject.KeyList{}
	b.keepData = b.keepData || change.KeepData
	var invalid error
	for _, folder := range subject.Folders() {
		for id, shown := range change.Keys[folder] {
			changed, err := b.changeOne(change, folder, id, shown)
			invalid = errors.Join(invalid, err)
			if changed {
				done.Add(folder, id, "")
			}
		}
	}
	return done, errors.Join(b.commit(ctx), invalid)
}

func (b *batch) changeOne(
	change subject.KeyChange, folder subject.Folder, id subject.MinionID, shown string,
) (bool, error) {
	s := b.s
	key, now := s.filingOf(id)
	pem := now.pem
	there := folderOf(now.state) == folder
	if folder == subject.FolderDenied {
		pem, there = now.denied, now.denied != ""
	}
	if change.Action == subject.EnterKey {
		pem = wire.CleanPEM(shown)
		there = true
		change.Action = subject.AcceptKey
	} else if shown != "" && shown != pem {
		return false, nil
	}
	_, again := b.keys[id] // the id is in two folders, and the first has had its way
	if !there || again && change.Action != subject.DeleteKey {
		return false, nil
	}
	revokes := !change.KeepFleetKey
	switch change.Action {
	case subject.AcceptKey:
		if _, err := wire.ParsePublicKey(pem); err != nil {
			return false, fmt.Errorf("Unable to accept invalid key for %s: %w", id, err)
		}
		b.keys[id] = s.moved(key, subject.KeyAccepted, pem, false, revokes && now.state == subject.KeyAccepted)
	case subject.RejectKey:
		b.keys[id] = s.moved(key, subject.KeyRejected, pem, false, revokes)
	case subject.DeleteKey:
		if folder != subject.FolderDenied {
			b.keys[id] = s.moved(key, subject.KeyAbsent, "", false, revokes)
		}
	default:
		return false, fmt.Errorf("unknown change %q", change.Action)
	}
	b.files[id] = now
	if folder == subject.FolderDenied {
		b.denied[id] = ""
	}
	user := cmp.Or(change.Caller.User, change.Caller.Minion, "root")
	b.events = append(b.events, keyEvent(id, change.Action, pem, user, change.Caller))
	return true, nil
}

// keyEvent tells of a change, and of who made it. user is "" for an edit of the folders.
func keyEvent(id subject.MinionID, act subject.KeyAction, pem, user string, by subject.Caller) subject.Event {
	data := value.NewDict("result", true, "act", string(act), "id", id, "user", user, "from", by.From)
	if act != subject.DeleteKey {
		data.Set("pub", pem)
	}
	if by.Cause != "" {
		data.Set(subject.CauseField, by.Cause)
	}
	return subject.NewEvent("salt/key", data)
}

// revokeOwn lets a minion delete its own key.
func (s *Service) revokeOwn(ctx context.Context, id subject.MinionID, load wire.Fields) (any, error) {
	if !s.cfg.AllowMinionKeyRevoke {
		s.warnings.Warn(s.log, "revoke "+id, "a minion asked to delete its key, which allow_minion_key_revoke forbids",
			"minion", id, "refused", loglimit.RefusedRequest)
		return false, nil
	}
	_, err := s.change(ctx, subject.KeyChange{
		Caller: subject.Caller{Minion: id, From: "the minion"},
		Action: subject.DeleteKey, Keys: subject.KeyList{subject.FolderAccepted: {id: ""}},
		KeepData: load.Get("preserve_minion_cache").Truth(),
	})
	return true, err
}
