package bus

import "github.com/nats-io/nats-server/v2/server"

// SiteGrant is what a master has granted to one syndic, whose id names it in Node.Grants.
type SiteGrant struct {
	Site string `msgpack:"site"`
	Key  string `msgpack:"key"` // the public nkey of its link
}

// admitSite confines the link of a syndic whose key is accepted to the subjects of its site.
func (n *Node) admitSite(c server.ClientAuthentication, key string) bool {
	if !n.loaded.Load() {
		return false
	}
	for syndic, grant := range n.Grants.All() {
		if grant.Key == key && n.Accepted(syndic) {
			c.RegisterUser(&server.User{Username: key, Permissions: &server.Permissions{
				Publish:   &server.SubjectPermission{Allow: []string{"up." + token(grant.Site) + ".>"}},
				Subscribe: &server.SubjectPermission{Allow: []string{"down." + token(grant.Site) + ".>"}},
			}})
			return true
		}
	}
	return false
}
