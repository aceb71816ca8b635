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
	"github.com/natron-salt/natron/internal/sys/unixsock"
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

// ControlSocket returns the path of the socket on which the daemon takes calls from salt-call.
func ControlSocket(cfg *config.Minion) string {
	return filepath.Join(cfg.SockDir, "natron-"+wire.Topic(cfg.ID)[:10]+".sock")
}

// AskDaemon runs a function in the daemon, from salt-call.
func (e *Env) AskDaemon(ctx context.Context, name string, args function.Args) (any, error) {
	conn, err := unixsock.Dial(ControlSocket(e.Config))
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
	_ = conn.(*net.UnixConn).CloseWrite() // the read below tells whether it arrived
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
	return e.orPython(f, args).Call(ctx, e, args)
}
