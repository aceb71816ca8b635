// Package client runs jobs on a Natron master and reads its events, from a Go
// program on the master's host. It connects through the master's Unix socket,
// so it has root's rights over every minion, and must run as root or as the
// master's user. Programs on other hosts use the HTTP API, or any NATS client
// with the credentials of `natron reader add`.
//
// Salt's data is dynamic, so arguments go in as anything that encoding/json
// takes, and results come out as JSON. Bytes that are not text come out in base64.
package client

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/user"

	"github.com/natron-salt/natron/internal/busapi/jobclient"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/pyjson"
	"github.com/natron-salt/natron/internal/python/value"
)

// Client is a connection to a master. It is safe for concurrent use. It does
// not reconnect: after the master has restarted, calls fail, and a new one is needed.
type Client struct {
	conn   *rpc.Conn
	cfg    *config.Master
	caller subject.Caller
}

// Dial connects to the master whose configuration is in dir. With "", that is
// $SALT_CONFIG_DIR, or else /etc/salt.
func Dial(dir string) (*Client, error) {
	dir = cmp.Or(dir, os.Getenv("SALT_CONFIG_DIR"), "/etc/salt")
	cfg, err := config.LoadMaster(config.Source{Dir: dir, SkipForbidden: true})
	if err != nil {
		return nil, err
	}
	c := &Client{cfg: cfg, caller: subject.Caller{Cause: os.Getenv("NATRON_CAUSE")}}
	if me, err := user.Current(); err == nil {
		c.caller.User = me.Username
	}
	if c.conn, err = rpc.Dial(cfg.SockDir); err != nil {
		return nil, err
	}
	return c, nil
}

// Close disconnects. Jobs that have been started go on.
func (c *Client) Close() { c.conn.Close() }

// Runner runs a runner function, as salt-run does, and returns its result. If
// it ran and reports a failure, as an orchestration may, both are returned.
// Without a deadline in ctx, it is given a day.
func (c *Client) Runner(ctx context.Context, name string, args []any, kwargs map[string]any) (json.RawMessage, error) {
	encoded, err := encodeArgs(args, kwargs)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, jobclient.RunnerTimeout)
	defer cancel()
	result, err := subject.RunRunner.Call(ctx, c.conn, subject.RunnerCall{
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
