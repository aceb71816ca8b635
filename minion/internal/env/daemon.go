package env

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

// MaxControlMessage bounds each direction of the control socket.
const MaxControlMessage = 16 << 20

// Daemon is what only the running minion can do.
type Daemon interface {
	// KillJob ends one of the daemon's jobs, and reports whether it was running.
	KillJob(jid string) bool
	// Reconfigure makes the scheduler and the beacons follow the current plans and pillar.
	Reconfigure()
	// NextRun returns when a scheduled job is due, if ever.
	NextRun(name string) (time.Time, bool)
	// RunScheduled starts a scheduled job now.
	RunScheduled(name string) error
}

// ErrNoDaemon says that no minion daemon runs on this configuration.
var ErrNoDaemon = errors.New("the minion daemon is not running")

// ControlSocket returns the path of the socket on which the daemon takes calls
// from salt-call. It leads through an open folder, which the caller closes,
// since a socket's path may have only 107 bytes.
func ControlSocket(cfg *config.Minion) (path string, dir *os.File, err error) {
	name := "natron-" + wire.Topic(cfg.ID)[:10] + ".sock"
	if dir, err = os.Open(cfg.SockDir); err != nil {
		return "", nil, err
	} else if path = filepath.Join(cfg.SockDir, name); len(path) > 100 {
		path = fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), name)
	}
	return path, dir, nil
}

// AskDaemon runs a function in the daemon, from salt-call.
func (e *Env) AskDaemon(ctx context.Context, name string, args function.Args) (any, error) {
	path, dir, err := ControlSocket(e.Config)
	if err != nil {
		return nil, ErrNoDaemon
	}
	defer dir.Close()
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: path})
	if errors.Is(err, os.ErrPermission) {
		return nil, fmt.Errorf("only the minion's user may reach its daemon: %w", err)
	} else if err != nil {
		return nil, ErrNoDaemon
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	tooLarge := fmt.Errorf("%s passes over %d MiB between salt-call and the minion daemon: keep large data in a file or in pillar", name, MaxControlMessage>>20)
	request := wire.Marshal(value.NewDict("fun", name, "args", args.Positional, "kwargs", args.Keywords.Clone()))
	if len(request) > MaxControlMessage {
		return nil, tooLarge
	}
	if _, err := conn.Write(request); err != nil {
		return nil, err
	}
	_ = conn.CloseWrite() // the read below tells whether it arrived
	raw, _ := io.ReadAll(io.LimitReader(conn, MaxControlMessage+1))
	if len(raw) > MaxControlMessage {
		return nil, tooLarge
	}
	reply, _ := wire.UnmarshalDict(raw)
	if problem := reply.Text("error"); problem != "" {
		return nil, errors.New(problem)
	} else if !reply.Has("return") {
		return nil, fmt.Errorf("the minion daemon gave no answer to %s", name)
	}
	return reply.Get("return"), nil
}

// dispatch calls f, in the daemon if the function's data lives there and one is running.
func (e *Env) dispatch(ctx context.Context, f *Func, args function.Args) (function.Result, error) {
	if e.Daemon == nil && e.Config.Dir != "" && (strings.HasPrefix(f.Name, "schedule.") || strings.HasPrefix(f.Name, "beacons.")) {
		if v, err := e.AskDaemon(ctx, f.Name, args); !errors.Is(err, ErrNoDaemon) {
			return function.Result{Value: v}, err
		}
	}
	return f.Call(ctx, e, args)
}
