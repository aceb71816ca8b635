package daemon

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/natron-salt/natron/internal/lang/pyhost"
	"github.com/natron-salt/natron/internal/sys/unixsock"
)

// newPython returns the master's Python host, which starts nothing until a plug-in is called.
func (m *master) newPython() *pyhost.Host {
	python := pyhost.New(m.cfg.Opts.Clone(), m.log.Named("python"))
	python.Socket = filepath.Join(m.cfg.SockDir, "natron-python.sock")
	m.services.OnClose(python.Close)
	return python
}

// serveScripts lets the master's user run scripts that import Salt and see the live estate, until ctx ends.
// A master can do without, so a failure only goes to the log.
func (m *master) serveScripts(ctx context.Context, python *pyhost.Host) {
	if !python.Available() {
		return
	}
	if err := python.WriteScriptsDir(pyhost.ScriptsDir(m.cfg.Cachedir)); err != nil {
		m.log.Warn(fmt.Sprintf("scripts that import Salt cannot be run through Natron: %v", err))
	}
	listener, err := unixsock.Listen(python.Socket, 0o600)
	if err != nil {
		m.log.Warn(fmt.Sprintf("scripts that import Salt will not see the minions' data: %v", err))
		return
	}
	defer os.Remove(python.Socket)
	python.ServeScripts(ctx, listener)
}
