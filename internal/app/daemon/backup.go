package daemon

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/bus"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/masterd/backup"
	"github.com/natron-salt/natron/internal/masterd/keys"
	"github.com/natron-salt/natron/internal/protocol/keyring"
)

// storeOptions open a master's store with no port and no peer.
func storeOptions(cfg *config.Master, log hclog.Logger) bus.Options {
	return bus.Options{
		Name: nodeName(cfg), Dir: cfg.StoreDir(), Log: log, Secrets: func() []keyring.Secret { return []keyring.Secret{{}} },
		MaxAge: cfg.KeepJobsSeconds, MaxBytes: int64(cfg.Bus.MaxSize) << 20,
		StoreURL: cfg.Bus.StoreURL, StoreCredentials: cfg.Bus.StoreCredentials, StoreCA: cfg.Bus.StoreCA,
	}
}

// Backup writes a backup of the master of cfg, through its socket if it runs, and otherwise from its folders.
func Backup(ctx context.Context, cfg *config.Master, out io.Writer, log hclog.Logger) (backup.Contents, error) {
	source := backup.Source{Name: nodeName(cfg), PKIDir: cfg.PKIDir}
	conn, err := bus.Dial(cfg.SockDir)
	if err == nil {
		defer conn.Close()
		source.Running, source.Read = true, func(ctx context.Context, query bus.StoreQuery) (bus.StorePage, error) {
			return bus.ReadStore.CallNode(ctx, conn, conn.Home(), query)
		}
		return backup.Write(ctx, out, source)
	}
	if !errors.Is(err, bus.ErrNoMaster) {
		return backup.Contents{}, err
	}
	if _, absent := os.Stat(cfg.StoreDir()); absent != nil && cfg.Bus.StoreURL == "" {
		return backup.Contents{}, fmt.Errorf("no Natron master has run on this configuration: %w", absent)
	}
	unlock, err := keys.Lock(cfg.PKIDir, lockTimeout)
	if err != nil {
		return backup.Contents{}, err
	}
	defer unlock()
	node, err := bus.Open(ctx, storeOptions(cfg, log))
	if err != nil {
		return backup.Contents{}, err
	}
	defer node.Close()
	source.Read = node.ReadStore
	return backup.Write(ctx, out, source)
}

// ErrRunning refuses a restore.
var ErrRunning = errors.New("a master is running on these folders, so nothing was changed: stop it first")

// Restore replaces the keys and the store of a master that is stopped.
func Restore(ctx context.Context, cfg *config.Master, in io.Reader, log hclog.Logger) (backup.Restored, error) {
	unlock, err := keys.Lock(cfg.PKIDir, lockTimeout)
	if errors.Is(err, keys.ErrLocked) {
		err = ErrRunning
	}
	if err != nil {
		return backup.Restored{}, err
	}
	defer unlock()
	return backup.Restore(ctx, in, cfg.PKIDir, storeOptions(cfg, log))
}
