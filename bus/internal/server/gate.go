package server

import (
	"context"
	"encoding/base64"

	"github.com/natron-salt/natron/internal/busapi/cluster"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nkeys"
)

// Admission says who may connect from the network, and holds what serves them.
type Admission struct {
	Readers   *store.Table[subject.Reader]
	Followers *store.Table[subject.Follower]
	Sites     *cluster.Sites
	Store     *store.Store
	Peers     func() []cluster.Peer
	// Conn carries the readers' requests to the services.
	Conn *rpc.Conn
}

// Admit lets in the listed credentials, and the sites that hold a grant. One that is removed is disconnected.
func (s *Servers) Admit(admission Admission) error {
	s.admitted.Store(&admission)
	close(s.opened)
	if !s.clustered() {
		return nil
	}
	changed := make(chan struct{}, 1)
	changed <- struct{}{}
	admission.Readers.Watch(func(string) {
		select {
		case changed <- struct{}{}:
		default:
		}
	})
	admission.Conn.Go(func(ctx context.Context) { s.watchReaders(ctx, changed) })
	return subject.SaveConsumer.Serve(admission.Conn, 16, s.saveConsumer)
}

// gate admits the master's own parts and its Unix socket, and from the network only those who hold credentials.
type gate struct{ servers *Servers }

func (g gate) Check(c server.ClientAuthentication) bool {
	if c.RemoteAddress() != nil && c.RemoteAddress().Network() == "pipe" {
		if user, found := g.servers.tickets.LoadAndDelete(c.GetOpts().Token); found {
			c.RegisterUser(user.(*server.User))
		}
		return true
	}
	select {
	case <-g.servers.opened:
	case <-g.servers.closing:
		return g.servers.admitted.Load() != nil && g.servers.hangUp(c)
	}
	key := provedKey(c)
	return key != "" && (g.servers.admitSite(c, key) || g.servers.admitReader(c, key))
}

// provedKey returns the public nkey whose secret the client has shown that it holds, or "".
func provedKey(c server.ClientAuthentication) string {
	offer := c.GetOpts()
	key, err := nkeys.FromPublicKey(offer.Nkey)
	if err != nil {
		return ""
	}
	signature, err := base64.RawURLEncoding.DecodeString(offer.Sig)
	if err != nil {
		signature, _ = base64.StdEncoding.DecodeString(offer.Sig)
	}
	if len(c.GetNonce()) == 0 || key.Verify(c.GetNonce(), signature) != nil {
		return ""
	}
	return offer.Nkey
}
