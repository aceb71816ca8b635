package server

import (
	"encoding/base64"

	"github.com/natron-salt/natron/internal/busapi/cluster"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nkeys"
)

// admitted is who may connect from the network.
type admitted struct {
	readers *store.Table[subject.Reader]
	sites   *cluster.Sites
}

// Admit lets the listed readers in, and the sites that hold a grant. A reader that is removed is disconnected.
func (s *Servers) Admit(readers *store.Table[subject.Reader], sites *cluster.Sites) {
	s.admitted.Store(&admitted{readers, sites})
	readers.Watch(func(string) { go s.dismissReaders() })
}

// gate admits the master's own parts and its Unix socket, and from the network only those who hold credentials.
type gate struct{ servers *Servers }

func (g gate) Check(c server.ClientAuthentication) bool {
	if c.RemoteAddress() != nil && c.RemoteAddress().Network() == "pipe" {
		return true
	}
	key := provedKey(c)
	return key != "" && g.servers.admitted.Load() != nil &&
		(g.servers.admitSite(c, key) || g.servers.admitReader(c, key))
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
