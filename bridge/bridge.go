// Package bridge holds a master's edges, one package for each protocol: ZeroMQ for minions, HTTP for the API, SSH,
// Salt's event sockets, and the socket of unprivileged users.
//
// An edge holds connections, does the cryptography and proves who is asking. It decides nothing: each request goes to
// masterd over the bus, with its proved sender. A peer that stalls or floods costs only its own connection.
//
// This package serves Natron's own wiring and changes with it. Only bus/client is supported for outside programs.
package bridge

import (
	"context"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/bridge/internal/eventsocket"
	"github.com/natron-salt/natron/bridge/internal/ssh"
	"github.com/natron-salt/natron/bridge/internal/usersocket"
	"github.com/natron-salt/natron/bridge/internal/zeromq"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/service"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/lang/pyhost"
)

// Options are what the edges need besides the bus.
type Options struct {
	Config *config.Master
	// LocalGroups picks those of a user's groups that publisher_acl names. With nil, no groups are looked up.
	LocalGroups func(all []string) []string
	// RenderRoster renders a roster file.
	RenderRoster func(ctx context.Context, path, text string) (any, error)
	// Python runs the rosters that are not built in. It may be nil.
	Python *pyhost.Host
}

// StartPorts adds the edge for minions to a group. It binds their ports, and accepts once the group runs.
func StartPorts(ctx context.Context, g *service.Group, cfg *config.Master) error {
	options := zeromq.Options{
		Interface: cfg.Interface, IPv6: cfg.IPv6, PublishPort: cfg.PublishPort, RetPort: cfg.RetPort,
	}
	return g.Add(service.New("zeromq", func(c *rpc.Conn, log hclog.Logger) (*zeromq.Bridge, error) {
		return zeromq.New(ctx, options, c, log)
	}))
}

// StartLocal adds the edges that bind no port: the sockets in sock_dir, and SSH.
func StartLocal(g *service.Group, o Options) error {
	cfg := o.Config
	edges := []service.Spec{
		service.Handlers("readers", usersocket.ServeReaders),
		service.Handlers("ssh", func(c *rpc.Conn, log hclog.Logger) error {
			hosts := Roster{Config: cfg, Conn: c, Render: o.RenderRoster, Python: o.Python}
			return ssh.Serve(hosts, log)
		}),
		service.New("socket", func(c *rpc.Conn, log hclog.Logger) (*eventsocket.Bridge, error) {
			options := eventsocket.Options{SockDir: cfg.SockDir, EventSocketLengths: cfg.EventSocketLengths}
			return eventsocket.New(options, c, log)
		}),
	}
	if cfg.PublisherACL.Len()+cfg.ExternalAuth.Len() > 0 {
		edges = append(edges, service.New("users", func(c *rpc.Conn, log hclog.Logger) (*usersocket.Edge, error) {
			return usersocket.New(usersocket.Options{SockDir: cfg.SockDir, Groups: o.LocalGroups}, c, log)
		}))
	}
	return g.Add(edges...)
}
