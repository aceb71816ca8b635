package bus

import (
	"encoding/base64"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nkeys"
)

// gate admits the master's own parts and its Unix socket, and from the network only those who hold credentials.
type gate struct{ node *Node }

func (g gate) Check(c server.ClientAuthentication) bool {
	if c.RemoteAddress() != nil && c.RemoteAddress().Network() == "pipe" {
		return true
	}
	key := provedKey(c)
	return key != "" && (g.node.admitSite(c, key) || g.node.admitReader(c, key))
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
