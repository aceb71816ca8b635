package daemon

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/bus"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/masterd"
)

// startingTimeout is how long ConnectKeys waits for a master that has the key folder but does not listen yet.
const startingTimeout = 30 * time.Second

// ConnectKeys connects to the master. If none is running it starts the keys
// service alone, on a private bus in memory; the ledger carries what that
// changes to the master's next start. prepare is called first in that case.
func ConnectKeys(
	ctx context.Context, cfg *config.Master, log hclog.Logger, prepare func() error,
) (conn *rpc.Conn, closeAll func(), err error) {
	for start := time.Now(); ; {
		if conn, err = rpc.Dial(cfg.SockDir); err == nil {
			return conn, conn.Close, nil
		}
		if !errors.Is(err, rpc.ErrNoMaster) {
			return nil, nil, err
		}
		if err := prepare(); err != nil {
			return nil, nil, err
		}
		unlock, err := masterd.LockKeys(cfg.PKIDir, 50*time.Millisecond)
		if errors.Is(err, masterd.ErrKeysLocked) && time.Since(start) < startingTimeout && ctx.Err() == nil {
			continue
		}
		if err != nil {
			return nil, nil, err
		}
		m, err := openMaster(ctx, cfg, bus.Options{Name: nodeName(cfg), Log: log}, log)
		if err != nil {
			unlock()
			return nil, nil, err
		}
		closeAll = func() {
			m.close()
			unlock()
		}
		if conn, err = m.keysAlone(ctx); err != nil {
			closeAll()
			return nil, nil, err
		}
		return conn, closeAll, nil
	}
}

func (m *master) keysAlone(ctx context.Context) (*rpc.Conn, error) {
	h := m.bus.Handles
	if err := masterd.StartKeys(ctx, m.services, h, m.cfg); err != nil {
		return nil, err
	}
	started := h.Clock.Now()
	// A salt-master may be running on these folders, and this file tells it to change the fleet key.
	h.Keys.Watch(func(id subject.MinionID) {
		if key, _ := h.Keys.Get(id); key.Revoked > started {
			// No cachedir, no salt-master.
			_ = os.WriteFile(filepath.Join(m.cfg.Cachedir, ".dfn"), []byte(m.cfg.ID), 0o400)
		}
	})
	return m.services.Connect("salt-key")
}
