// Package service runs the services of a master's parts side by side.
//
// A service subscribes when it is built, so that it misses nothing, and does work of its own only once all are built.
// Each has its own bus connection, so that none queues behind another's traffic. They are closed in reverse order.
package service

import (
	"context"
	"slices"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sync/errgroup"

	"github.com/natron-salt/natron/internal/busapi/rpc"
)

// Runner is a service that has work of its own. Run returns when ctx ends, or with an error that ends all services.
type Runner interface {
	Run(ctx context.Context) error
}

// Group is the services of one process.
type Group struct {
	connect func(name string) (*rpc.Conn, error)
	shared  *rpc.Conn
	log     hclog.Logger
	runners []Runner
	closers []func()
}

// NewGroup returns an empty group, whose services get their connections from connect.
func NewGroup(connect func(name string) (*rpc.Conn, error), log hclog.Logger) *Group {
	return &Group{connect: connect, log: log}
}

// NewSharedGroup returns an empty group whose services all use one connection, which the caller closes.
func NewSharedGroup(conn *rpc.Conn, log hclog.Logger) *Group { return &Group{shared: conn, log: log} }

// Spec is a service that has yet to be built.
type Spec struct {
	name  string
	build func(*rpc.Conn, hclog.Logger) (any, error)
}

// New describes a service. If what build returns is a Runner it is run, and if it has a method Close that is called.
func New[S any](name string, build func(*rpc.Conn, hclog.Logger) (S, error)) Spec {
	return Spec{name, func(conn *rpc.Conn, log hclog.Logger) (any, error) { return build(conn, log) }}
}

// Handlers describes a service that only answers requests.
func Handlers(name string, serve func(*rpc.Conn, hclog.Logger) error) Spec {
	return Spec{name, func(conn *rpc.Conn, log hclog.Logger) (any, error) { return nil, serve(conn, log) }}
}

// Add builds services in order, and stops at the first error.
func (g *Group) Add(specs ...Spec) error {
	for _, spec := range specs {
		conn, err := g.Connect(spec.name)
		if err != nil {
			return err
		}
		built, err := spec.build(conn, g.Log(spec.name))
		if err != nil {
			return err
		}
		if runner, ok := built.(Runner); ok {
			g.runners = append(g.runners, runner)
		}
		if closer, ok := built.(interface{ Close() }); ok {
			g.OnClose(closer.Close)
		}
	}
	return nil
}

// Build adds one service, and returns it for those that are built on it.
func Build[S any](g *Group, name string, build func(*rpc.Conn, hclog.Logger) (S, error)) (built S, err error) {
	err = g.Add(New(name, func(conn *rpc.Conn, log hclog.Logger) (S, error) {
		built, err = build(conn, log)
		return built, err
	}))
	return built, err
}

// Log returns the logger of a service.
func (g *Group) Log(name string) hclog.Logger { return g.log.Named(name) }

// Connect returns a connection that closes with the group.
func (g *Group) Connect(name string) (*rpc.Conn, error) {
	if g.shared != nil {
		return g.shared, nil
	}
	conn, err := g.connect(name)
	if err == nil {
		g.OnClose(conn.Close)
	}
	return conn, err
}

// OnClose has Close call f, before it closes whatever was added earlier.
func (g *Group) OnClose(f func()) { g.closers = append(g.closers, f) }

// Run runs the services until ctx ends or one fails.
func (g *Group) Run(ctx context.Context) error {
	running, ctx := errgroup.WithContext(ctx)
	for _, runner := range g.runners {
		running.Go(func() error { return runner.Run(ctx) })
	}
	return running.Wait()
}

// Close frees the services. Run must have returned, if it was called.
func (g *Group) Close() {
	for _, closer := range slices.Backward(g.closers) {
		closer()
	}
	g.closers = nil
}
