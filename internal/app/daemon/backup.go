package daemon

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/bus"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/protocol/keyring"
	"github.com/natron-salt/natron/masterd"
)

// storeOptions open a master's store with no port and no peer.
func storeOptions(cfg *config.Master, log hclog.Logger) bus.Options {
	return bus.Options{
		Name: nodeName(cfg), Dir: cfg.StoreDir(), Log: log,
		Secrets: func() []keyring.Secret { return []keyring.Secret{{}} },
		MaxAge:  cfg.KeepJobsSeconds, MaxBytes: int64(cfg.Bus.MaxSize) << 20,
		Changes:  store.Bounds{Age: cfg.Reports.Keep(), Bytes: int64(cfg.Reports.MaxSize) << 20},
		Audit:    store.Bounds{Age: cfg.Reports.Keep(), Bytes: int64(cfg.Reports.AuditMaxSize) << 20},
		StoreURL: cfg.Bus.StoreURL, StoreCredentials: cfg.Bus.StoreCredentials, StoreCA: cfg.Bus.StoreCA,
	}
}

// Backup writes a backup of the master of cfg, through its socket if it runs, and otherwise from its folders.
func Backup(ctx context.Context, cfg *config.Master, out io.Writer, log hclog.Logger) (masterd.BackupContents, error) {
	source := masterd.BackupSource{Name: nodeName(cfg), PKIDir: cfg.PKIDir}
	conn, err := rpc.Dial(cfg.SockDir)
	if err == nil {
		defer conn.Close()
		source.Running = true
		source.Read = func(ctx context.Context, query subject.StoreQuery) (subject.StorePage, error) {
			return subject.ReadStore.CallNode(ctx, conn, conn.Home(), query)
		}
		return masterd.WriteBackup(ctx, out, source)
	}
	if !errors.Is(err, rpc.ErrNoMaster) {
		return masterd.BackupContents{}, err
	}
	if _, absent := os.Stat(cfg.StoreDir()); absent != nil && cfg.Bus.StoreURL == "" {
		return masterd.BackupContents{}, fmt.Errorf("no Natron master has run on this configuration: %w", absent)
	}
	unlock, err := masterd.LockKeys(cfg.PKIDir, lockTimeout)
	if err != nil {
		return masterd.BackupContents{}, err
	}
	defer unlock()
	node, err := bus.Open(ctx, storeOptions(cfg, log))
	if err != nil {
		return masterd.BackupContents{}, err
	}
	defer node.Close()
	source.Read = node.Handles.ReadStore
	return masterd.WriteBackup(ctx, out, source)
}

// ErrRunning refuses a restore.
var ErrRunning = errors.New("a master is running on these folders, so nothing was changed: stop it first")

// Restore replaces the keys and the store of a master that is stopped.
func Restore(ctx context.Context, cfg *config.Master, in io.Reader, log hclog.Logger) (masterd.Restored, error) {
	unlock, err := masterd.LockKeys(cfg.PKIDir, lockTimeout)
	if errors.Is(err, masterd.ErrKeysLocked) {
		err = ErrRunning
	}
	if err != nil {
		return masterd.Restored{}, err
	}
	defer unlock()
	return masterd.Restore(ctx, in, masterd.RestoreTarget{
		PKIDir: cfg.PKIDir, StoreDir: cfg.StoreDir(), MaxAge: cfg.KeepJobsSeconds, Log: log,
		OpenStore: func(ctx context.Context, dir string) (*store.Store, func(), error) {
			options := storeOptions(cfg, log)
			options.Dir = dir
			opened, err := bus.Open(ctx, options)
			if err != nil {
				return nil, nil, err
			}
			return opened.Store, opened.Close, nil
		},
	})
}
