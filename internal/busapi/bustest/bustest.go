// Package bustest gives a test a real bus inside its own process, so that a service can be tested without a daemon.
// Everything that it opens closes with the test.
package bustest

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/bus"
	"github.com/natron-salt/natron/internal/busapi/cluster"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/lang/yaml"
	"github.com/natron-salt/natron/internal/protocol/keyring"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

// Bus is the bus of one master.
type Bus struct {
	*bus.Bus
	cluster.Handles
	t testing.TB
}

// Open returns a lone master's bus whose store is in memory. Each of change may alter its options first.
func Open(t testing.TB, change ...func(*bus.Options)) *Bus {
	t.Helper()
	options := bus.Options{
		Name: "test", Log: hclog.NewNullLogger(),
		Secrets: func() []keyring.Secret { return []keyring.Secret{{}} },
	}
	for _, f := range change {
		f(&options)
	}
	opened, err := bus.Open(t.Context(), options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(opened.Close)
	return &Bus{Bus: opened, Handles: opened.Handles, t: t}
}

// In keeps the store in a folder, so that it can be opened again.
func In(dir string) func(*bus.Options) { return func(o *bus.Options) { o.Dir = dir } }

// Cluster returns the buses of masters that have met one another, each on a loopback address of its own.
func Cluster(t testing.TB, size int) []*Bus {
	t.Helper()
	network := fmt.Sprintf("127.252.%d.", rand.IntN(250))
	port := 14000 + rand.IntN(1000)
	var addresses []string
	for i := range size {
		addresses = append(addresses, fmt.Sprint(network, i+1, ":", port))
	}
	var masters []*Bus
	for _, address := range addresses {
		masters = append(masters, Open(t, func(o *bus.Options) {
			o.Name = address
			o.Listen = address
			o.Peers = addresses
		}))
	}
	for _, master := range masters {
		Await(t, "the masters to meet", func() bool { return len(master.Members.Peers()) == size-1 })
	}
	return masters
}

// Conn returns a connection as a service gets it.
func (b *Bus) Conn() *rpc.Conn {
	b.t.Helper()
	conn, err := b.Connect("test")
	if err != nil {
		b.t.Fatal(err)
	}
	b.t.Cleanup(conn.Close)
	return conn
}

// Dial returns a connection as a command gets it, whose every request passes through NATS.
func (b *Bus) Dial() *rpc.Conn {
	b.t.Helper()
	dir := b.t.TempDir()
	if err := b.Listen(dir); err != nil {
		b.t.Fatal(err)
	}
	conn, err := rpc.Dial(dir)
	if err != nil {
		b.t.Fatal(err)
	}
	b.t.Cleanup(conn.Close)
	return conn
}

// Await waits for a condition, and ends the test if it has not come true after two minutes.
func Await(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for start := time.Now(); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Since(start) > 2*time.Minute {
			t.Fatal("gave up waiting for " + what)
		}
	}
}

// Must returns v, and panics on an error.
func Must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// Config returns a master's options, given as YAML, with a root_dir of the test's own.
func Config(t testing.TB, options string) *config.Master {
	t.Helper()
	given, _ := Must(yaml.Load(options)).(*value.Dict)
	given = given.Clone()
	given.Set("root_dir", t.TempDir())
	cfg, err := config.LoadMaster(config.Source{Overrides: given})
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

// Accept enters accepted keys for some minions, without the keys service.
func (b *Bus) Accept(ids ...subject.MinionID) {
	b.t.Helper()
	for _, id := range ids {
		if err := b.Keys.Put(b.t.Context(), id, subject.Key{}.With(subject.KeyAccepted, "key of "+id, "test")); err != nil {
			b.t.Fatal(err)
		}
	}
}

// Value returns a value that is written in YAML, as it crosses the bus.
func Value(text string) wire.Raw { return wire.Marshal(Must(yaml.Load(text))) }
