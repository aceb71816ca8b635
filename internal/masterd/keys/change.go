package keys

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/natron-salt/natron/internal/bus"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/fnmatch"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

func (s *Service) list(ctx context.Context, query bus.KeyQuery) (bus.KeyList, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.settle(ctx); err != nil {
		s.warnings.Warn(s.log, "folders", "cannot keep the key folders current", "error", err)
	}
	list := bus.KeyList{}
	add := func(folder bus.Folder, id bus.MinionID, pem string) {
		if !query.PEM {
			pem = ""
		}
		if folder != "" && (len(query.Globs) == 0 || slices.ContainsFunc(query.Globs, func(g string) bool { return g == id || fnmatch.Match(g, id) })) {
			list.Add(folder, id, pem)
		}
	}
	for id, key := range s.node.Keys.All() {
		add(folderOf(key.State), id, key.PEM(s.node.Name))
	}
	for id, pem := range s.node.Denied.All() {
		add(bus.FolderDenied, id, pem)
	}
	return list, nil
}

func (s *Service) change(ctx context.Context, change bus.KeyChange) (bus.KeyList, error) {
	done, err := s.apply(ctx, change)
	if len(done) > 0 {
		s.node.State.AwaitCopy(ctx)
	}
	return done, err
}

func (s *Service) apply(ctx context.Context, change bus.KeyChange) (bus.KeyList, error) {
	var ids []bus.MinionID
	for _, keys := range change.Keys {
		for id := range keys {
			if !isKeyName(id) {
				return nil, fmt.Errorf("%q cannot be a minion's id: it must be a file name that does not begin with a dot", id)
			}
			ids = append(ids, id)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.settle(ctx, ids...); err != nil {
		return nil, err
	}
	b, done := s.newBatch(), bus.KeyList{}
	b.keepData = b.keepData || change.KeepData
	var invalid error
	for _, folder := range bus.Folders() {
		for id, shown := range change.Keys[folder] {
			changed, err := b.changeOne(change, folder, id, shown)
			if invalid = errors.Join(invalid, err); changed {
				done.Add(folder, id, "")
			}
		}
	}
	return done, errors.Join(b.commit(ctx), invalid)
}

func (b *batch) changeOne(change bus.KeyChange, folder bus.Folder, id bus.MinionID, shown string) (bool, error) {
	s := b.s
	key, now := s.filingOf(id)
	pem, there := now.pem, folderOf(now.state) == folder
	if folder == bus.FolderDenied {
		pem, there = now.denied, now.denied != ""
	}
	if change.Action == bus.EnterKey {
		pem, there, change.Action = wire.CleanPEM(shown), true, bus.AcceptKey
	} else if shown != "" && shown != pem {
		return false, nil
	}
	_, again := b.keys[id] // the id is in two folders, and the first has had its way
	if !there || again && change.Action != bus.DeleteKey {
		return false, nil
	}
	revokes := !change.KeepFleetKey
	switch change.Action {
	case bus.AcceptKey:
		if _, err := wire.ParsePublicKey(pem); err != nil {
			return false, fmt.Errorf("Unable to accept invalid key for %s: %w", id, err)
		}
		b.keys[id] = s.moved(key, bus.KeyAccepted, pem, false, revokes && now.state == bus.KeyAccepted)
	case bus.RejectKey:
		b.keys[id] = s.moved(key, bus.KeyRejected, pem, false, revokes)
	case bus.DeleteKey:
		if folder != bus.FolderDenied {
			b.keys[id] = s.moved(key, bus.KeyAbsent, "", false, revokes)
		}
	default:
		return false, fmt.Errorf("unknown change %q", change.Action)
	}
	if b.files[id] = now; folder == bus.FolderDenied {
		b.denied[id] = ""
	}
	b.keyEvent(id, change.Action)
	return true, nil
}

// revokeOwn lets a minion delete its own key.
func (s *Service) revokeOwn(ctx context.Context, id bus.MinionID, load wire.Fields) (any, error) {
	if !s.cfg.AllowMinionKeyRevoke {
		s.warnings.Warn(s.log, "revoke "+id, "a minion asked to delete its key, which allow_minion_key_revoke forbids", "minion", id, "refused", loglimit.RefusedRequest)
		return false, nil
	}
	_, err := s.change(ctx, bus.KeyChange{
		Action: bus.DeleteKey, Keys: bus.KeyList{bus.FolderAccepted: {id: ""}}, KeepData: load.Get("preserve_minion_cache").Truth(),
	})
	return true, err
}
