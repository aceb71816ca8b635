package agent

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"time"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/sleep"
	"github.com/natron-salt/natron/internal/sys/unixsock"
	"github.com/natron-salt/natron/minion/internal/env"
)

// listen opens the socket on which salt-call has the daemon run a function.
func (a *Agent) listen() error {
	if err := os.MkdirAll(a.Config.SockDir, 0o755); err != nil {
		return err
	}
	path := env.ControlSocket(a.Config)
	os.Remove(path) // the pid file has shown that no other daemon uses it
	var err error
	a.control, err = unixsock.Listen(path, 0o600)
	return err
}

func (a *Agent) serveControl() {
	for {
		conn, err := a.control.AcceptUnix()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			sleep.For(a.life, time.Second)
		} else if !trusted(conn) {
			conn.Close()
		} else {
			a.start(a.life, a.jobs.newJID(), func(ctx context.Context, refusal error) { a.answer(ctx, conn, refusal) })
		}
	}
}

// trusted reports whether the peer is root or the daemon's own user.
func trusted(conn *net.UnixConn) bool {
	uid, err := unixsock.PeerUID(conn)
	return err == nil && (uid == 0 || uid == os.Geteuid())
}

func (a *Agent) answer(ctx context.Context, conn *net.UnixConn, err error) {
	defer conn.Close()
	_ = conn.SetReadDeadline(time.Now().Add(10 * time.Second))
	raw, _ := io.ReadAll(io.LimitReader(conn, env.MaxControlMessage))
	request, _ := wire.UnmarshalDict(raw) // a broken one names no function, and fails below
	var result function.Result
	if err == nil {
		args, _ := value.Items(request.Get("args"))
		result, err = a.NewEnv(env.Job{Fun: request.Text("fun")}).Invoke(ctx, request.Text("fun"), function.Args{Positional: args, Keywords: request.Dict("kwargs")})
	}
	reply := value.NewDict("return", result.Value)
	if err != nil {
		reply = value.NewDict("error", err.Error())
	}
	_ = conn.SetWriteDeadline(time.Now().Add(10 * time.Second))
	_, _ = conn.Write(wire.Marshal(reply)) // salt-call reports a missing answer
}
