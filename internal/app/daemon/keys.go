package daemon

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/bus"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/masterd/keys"
)

// startingTimeout is how long ConnectKeys waits for a master that has the key folder but does not listen yet.
const startingTimeout = 30 * time.Second

// ConnectKeys connects to the master. If none is running it starts the keys
// service alone, on a private bus in memory; the ledger carries what that
// changes to the master's next start. prepare is called first in that case.
func ConnectKeys(ctx context.Context, cfg *config.Master, log hclog.Logger, prepare func() error) (conn *bus.Conn, closeAll func(), err error) {
	for start := time.Now(); ; {
		if conn, err = bus.Dial(cfg.SockDir); err == nil {
			return conn, conn.Close, nil
		}
		if !errors.Is(err, bus.ErrNoMaster) {
			return nil, nil, err
		}
		if err := prepare(); err != nil {
			return nil, nil, err
		}
		unlock, err := keys.Lock(cfg.PKIDir, 50*time.Millisecond)
		if errors.Is(err, keys.ErrLocked) && time.Since(start) < startingTimeout && ctx.Err() == nil {
			continue
		}
		if err != nil {
			return nil, nil, err
		}
		m := &master{cfg: cfg, log: log, closers: []func(){unlock}}
		if conn, err = m.keysAlone(ctx); err != nil {
			m.close()
			return nil, nil, err
		}
		return conn, m.close, nil
	}
}

func (m *master) keysAlone(ctx context.Context) (conn *bus.Conn, err error) {
	if m.node, err = bus.Open(ctx, bus.Options{Name: nodeName(m.cfg), Log: m.log}); err != nil {
		return nil, err
	}
	m.closers = append(m.closers, m.node.Close)
	if conn, err = m.node.Connect("keys"); err != nil {
		return nil, err
	}
	m.closers = append(m.closers, conn.Close)
	if _, err = keys.New(ctx, m.cfg, m.node, conn, m.log); err != nil {
		return nil, err
	}
	// A salt-master may be running on these folders, and this file tells it to change the fleet key.
	m.node.Keys.Watch(func(id bus.MinionID) {
		if key, _ := m.node.Keys.Get(id); key.Revoked > bus.TickOf(m.node.Started) {
			_ = os.WriteFile(filepath.Join(m.cfg.Cachedir, ".dfn"), []byte(m.cfg.ID), 0o400) // no cachedir, no salt-master
		}
	})
	return conn, nil
}
