package backup

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sys/unix"

	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

// A backup is unpacked into staging, and what it replaces goes to a folder whose name starts with
// displaced. Both lie inside pki_dir and the store's folder, either of which may be a mount point.
const (
	staging   = ".restoring"
	displaced = "before-restore-"
)

// Restored tells what Restore did.
type Restored struct {
	Contents
	Queued, Tokens, Expired int      // that were left out
	Displaced               []string // the folders that hold what was there before
	OtherKey                bool     // the master's key pair is not the one that it had
}

// Target is the master that a backup is restored to.
type Target struct {
	PKIDir, StoreDir string
	// MaxAge is the age to which it keeps events.
	MaxAge time.Duration
	// OpenStore opens its store in another folder, with no port and no peer.
	OpenStore func(ctx context.Context, dir string) (_ *store.Store, closeStore func(), _ error)
	Log       hclog.Logger
}

// Restore unpacks a backup, and then puts it in place. The master must not be running.
// Under bus.store_url only the keys are restored, unless that cluster's streams are empty.
func Restore(ctx context.Context, in io.Reader, to Target) (r Restored, err error) {
	pkiDir := to.PKIDir
	dirs := []string{to.StoreDir, pkiDir}
	for _, dir := range dirs {
		stage := filepath.Join(dir, staging)
		if err := errors.Join(os.RemoveAll(stage), os.MkdirAll(stage, 0o700)); err != nil {
			return r, err
		}
		defer os.RemoveAll(stage)
	}
	if err := r.unpack(ctx, in, filepath.Join(pkiDir, staging), to); err != nil {
		return r, err
	}
	had, _ := os.ReadFile(filepath.Join(pkiDir, "master.pub")) // a new host has none
	gets, _ := os.ReadFile(filepath.Join(pkiDir, staging, "master.pub"))
	r.OtherKey = len(had) > 0 && len(gets) > 0 && !bytes.Equal(bytes.TrimSpace(had), bytes.TrimSpace(gets))
	moment := time.Now().UTC().Format("20060102T150405.000Z")
	for _, dir := range dirs {
		old := filepath.Join(dir, displaced+moment)
		if err := swap(dir, old); err != nil {
			return r, fmt.Errorf(
				"%w; %s is half restored, with what it held in %s: remove the cause, and restore again", err, dir, old)
		}
		if os.Remove(old) != nil { // it is not empty
			r.Displaced = append(r.Displaced, old)
		}
	}
	return r, nil
}

func (r *Restored) unpack(ctx context.Context, in io.Reader, pkiDir string, to Target) error {
	keys, err := os.OpenRoot(pkiDir)
	if err != nil {
		return err
	}
	defer keys.Close()
	logs, closeStore, err := to.OpenStore(ctx, filepath.Join(to.StoreDir, staging))
	if err != nil {
		return err
	}
	defer closeStore()
	inUse := logs.State.End() > 0
	if inUse {
		to.Log.Warn("the cluster of bus.store_url holds records, so only pki_dir is restored")
	}
	r.Contents, err = read(in, func(head Head, e entry) error {
		folder, name, _ := strings.Cut(e.name, "/")
		switch {
		case folder+"/" != pkiName && inUse:
			return nil
		case folder+"/" != pkiName:
			l, err := logs.Named(folder)
			if err != nil {
				return err
			}
			return l.Import(ctx, r.sift(folder, e.records, time.Since(head.Taken), to.MaxAge))
		case e.mode.IsDir():
			return keys.Mkdir(name, e.mode.Perm()|0o700)
		case e.link != "":
			return keys.Symlink(e.link, name)
		}
		return errors.Join(keys.WriteFile(name, e.data, 0o600), keys.Chmod(name, e.mode.Perm()))
	})
	return err
}

// sift returns the records to restore, which have lain in the backup for a time that only the clocks tell.
func (r *Restored) sift(stream string, records []store.Record, lain, maxAge time.Duration) (kept []store.Record) {
	for _, record := range records {
		record.Age.Claimed += max(lain, 0)
		switch {
		case !r.leavesOut(stream, record, maxAge):
			kept = append(kept, record)
		case stream == store.EventsName:
			kept = append(kept, record.Voided())
		}
	}
	return store.Collapse(kept)
}

// leavesOut names what has probably been dealt with since the backup, and must not come back:
// a queued job would run again, as would rollouts and the reactions that were waiting. A token may have been revoked.
func (r *Restored) leavesOut(stream string, record store.Record, maxAge time.Duration) bool {
	switch kind, _, _ := strings.Cut(record.Subject, "."); {
	case stream == store.EventsName && maxAge > 0 && record.Age.Measured > maxAge:
		r.Expired++
	case kind == "queued":
		r.Queued++
	case kind == "token" && len(record.Data) > 0:
		r.Tokens++
	case kind == subject.RolloutKind, kind == subject.JournalKind, kind == subject.ControlKind:
	case kind != subject.ConsumersKind:
		return false
	}
	return true
}

// swap moves what dir holds to old, and what its staging folder holds to dir.
func swap(dir, old string) error {
	stage := filepath.Join(dir, staging)
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer folder.Close()
	if err := errors.Join(unix.Syncfs(int(folder.Fd())), os.Mkdir(old, 0o700), move(dir, old)); err != nil {
		return err
	}
	return errors.Join(move(stage, dir), folder.Sync())
}

func move(from, to string) error {
	entries, err := os.ReadDir(from)
	entries = slices.DeleteFunc(entries, func(e fs.DirEntry) bool {
		return e.Name() == staging || strings.HasPrefix(e.Name(), displaced)
	})
	for _, e := range entries {
		if err == nil {
			err = os.Rename(filepath.Join(from, e.Name()), filepath.Join(to, e.Name()))
		}
	}
	return err
}
