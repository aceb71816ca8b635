// Package client runs jobs on a Natron master and reads its events, from a Go program.
//
// On the master's host, [Dial] connects through the master's Unix socket. The program then has root's rights over every
// minion, and must run as root or as the master's user. On any host, [DialRemote] connects with the credentials of
// `natron reader add`. The program then reads the events of that reader's scope, and runs what --grant allows.
//
// Salt's data is dynamic, so arguments go in as anything that encoding/json
// takes, and results come out as JSON. Bytes that are not text come out in base64.
package client

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/user"
	"sync"
	"time"

	"github.com/natron-salt/natron/internal/busapi/jobclient"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/pyjson"
	"github.com/natron-salt/natron/internal/python/value"
)

// Client is a connection to a master. It is safe for concurrent use. If that master goes away, the calls under way
// fail, and the next call connects again. [Client.Follow] goes on by itself.
type Client struct {
	dial     func() (*rpc.Conn, error)
	timeouts jobclient.Timeouts
	caller   subject.Caller
	remote   bool

	mu     sync.Mutex
	conn   *rpc.Conn
	closed bool
}

var (
	// ErrRefused means that the master does not take the credentials, since they were removed or have expired.
	ErrRefused = rpc.ErrRefused
	// ErrClosed means that Close has been called.
	ErrClosed = errors.New("the client is closed")
)

// Dial connects to the master whose configuration is in dir. With "", that is
// $SALT_CONFIG_DIR, or else /etc/salt.
func Dial(dir string) (*Client, error) {
	dir = cmp.Or(dir, os.Getenv("SALT_CONFIG_DIR"), "/etc/salt")
	cfg, err := config.LoadMaster(config.Source{Dir: dir, SkipForbidden: true})
	if err != nil {
		return nil, err
	}
	c := &Client{
		dial:     func() (*rpc.Conn, error) { return rpc.Dial(cfg.SockDir) },
		timeouts: jobclient.Timeouts{Timeout: cfg.Timeout, Gather: cfg.GatherJobTimeout},
		caller:   subject.Caller{Cause: os.Getenv("NATRON_CAUSE")},
	}
	if me, err := user.Current(); err == nil {
		c.caller.User = me.Username
	}
	if _, err = c.connection(); err != nil {
		return nil, err
	}
	return c, nil
}

// Remote says how to reach the masters from any host.
type Remote struct {
	// Masters holds the bus.listen of each, as HOST:PORT. Any one that answers is used.
	Masters []string
	// CAFile and KeyFile are the two files that `natron reader add` writes.
	CAFile, KeyFile string
}

// DialRemote connects to one of the masters, over TLS.
func DialRemote(remote Remote) (*Client, error) {
	credentials, err := rpc.LoadCredentials(remote.CAFile, remote.KeyFile)
	if err != nil {
		return nil, err
	}
	c := &Client{
		dial:     func() (*rpc.Conn, error) { return rpc.DialRemote(remote.Masters, credentials) },
		timeouts: jobclient.Timeouts{Timeout: 5 * time.Second, Gather: 10 * time.Second}, // Salt's defaults
		remote:   true,
	}
	if _, err = c.connection(); err != nil {
		return nil, err
	}
	return c, nil
}

// connection returns one that is open. All requests of one call use the same, since a cursor holds on one master only.
func (c *Client) connection() (*rpc.Conn, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return nil, ErrClosed
	}
	if c.conn == nil || c.conn.Closed() {
		conn, err := c.dial()
		if err != nil {
			return nil, err
		}
		c.conn = conn
	}
	return c.conn, nil
}

// Close disconnects. Jobs that have been started go on.
func (c *Client) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	c.conn.Close()
}

// Runner runs a runner function, as salt-run does, and returns its result. If
// it ran and reports a failure, as an orchestration may, both are returned.
// Without a deadline in ctx, it is given a day.
func (c *Client) Runner(ctx context.Context, name string, args []any, kwargs map[string]any) (json.RawMessage, error) {
	encoded, err := encodeArgs(args, kwargs)
	if err != nil {
		return nil, err
	}
	conn, err := c.connection()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, jobclient.RunnerTimeout)
	defer cancel()
	result, err := subject.RunRunner.Call(ctx, conn, subject.RunnerCall{
		Caller: c.caller, Function: name, Args: encoded,
	})
	switch {
	case err != nil:
		return nil, err
	case result.Failed:
		return nil, fmt.Errorf("%s: %s", name, result.Value.Bytes())
	case result.Retcode != 0:
		err = fmt.Errorf("%s ended with status %d", name, result.Retcode)
	}
	return toJSON(result.Value), err
}

func toJSON(raw wire.Raw) json.RawMessage {
	if len(raw) == 0 {
		return json.RawMessage("null")
	}
	text, _ := wire.AppendJSON(nil, raw)
	return text
}

func toValue(v any) (any, error) {
	text, err := json.Marshal(v)
	if err != nil {
		return nil, err
	}
	return pyjson.Loads(string(text))
}

func encodeArgs(args []any, kwargs map[string]any) (wire.Raw, error) {
	both, err := toValue([]any{args, kwargs})
	if err != nil {
		return nil, fmt.Errorf("the arguments have no JSON form: %w", err)
	}
	pair, _ := value.Items(both)
	var call function.Args
	call.Positional, _ = value.Items(pair[0])
	call.Keywords, _ = pair[1].(*value.Dict)
	return wire.Marshal(call.Wire()), nil
}
