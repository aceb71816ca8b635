package harness

import (
	"context"
	"errors"
	"net"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// NATS is a JetStream cluster of three real servers inside the test's process.
type NATS struct {
	t       testing.TB
	hosts   [3]string
	dirs    [3]string
	servers [3]*server.Server
}

// NewNATS returns once the cluster can hold a stream on all its nodes.
func NewNATS(t testing.TB) *NATS {
	t.Helper()
	c := &NATS{t: t}
	for i := range c.hosts {
		c.hosts[i], c.dirs[i] = Address(), t.TempDir()
	}
	for i := range c.hosts {
		c.Start(i)
		t.Cleanup(func() { c.Stop(i) })
	}
	AwaitJetStream(t, c.URL())
	return c
}

// AwaitJetStream waits until the cluster at url can hold a stream on three nodes.
func AwaitJetStream(t testing.TB, url string) {
	t.Helper()
	Await(t, "the NATS cluster", func() error {
		conn, err := nats.Connect(url)
		if err != nil {
			return err
		}
		defer conn.Close()
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		defer cancel()
		js, err := jetstream.New(conn)
		if err == nil {
			_, err = js.CreateStream(ctx, jetstream.StreamConfig{Name: "ready", Replicas: 3})
		}
		return err
	})
}

// URL returns the value for bus.store_url.
func (c *NATS) URL() string { return "nats://" + strings.Join(c.hosts[:], ":14222,nats://") + ":14222" }

// Start starts one node.
func (c *NATS) Start(i int) {
	c.t.Helper()
	options := &server.Options{
		ServerName: c.hosts[i], Host: c.hosts[i], Port: 14222, NoSigs: true, NoLog: true, JetStream: true, StoreDir: c.dirs[i], MaxPayload: 8 << 20,
		JetStreamMaxStore: 1 << 40, Cluster: server.ClusterOpts{Name: "store", Host: c.hosts[i], Port: 16222},
	}
	for _, host := range c.hosts {
		options.Routes = append(options.Routes, &url.URL{Scheme: "nats-route", Host: net.JoinHostPort(host, "16222")})
	}
	s, err := server.NewServer(options)
	Check(c.t, err)
	if s.Start(); !s.ReadyForConnections(Patience) {
		Check(c.t, errors.New("a NATS server did not start"))
	}
	c.servers[i] = s
}

// Stop stops one node.
func (c *NATS) Stop(i int) {
	c.servers[i].Shutdown()
	c.servers[i].WaitForShutdown()
}

// behind matches a master's row in natron status whose last column is not 0.
var behind = regexp.MustCompile(`(?m)^[\d.]+:\d+ .* \d+ +[1-9]\d*$`)

// AwaitCluster waits until each of the masters has all the others in reach, and has read their logs.
func AwaitCluster(masters ...*Node) {
	var names []string
	for _, m := range masters {
		names = append(names, "\n"+m.Address+":") // its row, and not a warning that names it
	}
	for _, m := range masters {
		m.T.Helper()
		Await(m.T, "the masters to meet", func() error {
			r := m.Run("natron", "status")
			if strings.Contains(r.Out, "does not answer") || behind.MatchString(r.Out) {
				return errors.New(r.Out)
			}
			return r.IsAnyStatus(names...)
		})
	}
}
