package server

import (
	"encoding/pem"
	"strings"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/protocol/keyring"
)

func (s *Servers) admitSite(c server.ClientAuthentication, key string) bool {
	sites := s.admitted.Load().Sites
	for syndic, grant := range sites.Grants.All() {
		if grant.Key == key && c.GetOpts().Name == rpc.LinkUser(grant.Site, grant.Key) && sites.Granted(syndic, grant) {
			publish, subscribe := rpc.LinkSubjects(grant.Site)
			c.RegisterUser(&server.User{Username: key, Permissions: &server.Permissions{
				Publish:   &server.SubjectPermission{Allow: []string{publish}},
				Subscribe: &server.SubjectPermission{Allow: []string{subscribe}},
			}})
			return true
		}
	}
	return false
}

// CutLinks closes the links whose grant no longer holds.
func (s *Servers) CutLinks() {
	sites := s.admitted.Load().Sites
	allowed := map[string]bool{}
	for syndic, grant := range sites.Grants.All() {
		allowed[rpc.LinkUser(grant.Site, grant.Key)] = allowed[rpc.LinkUser(grant.Site, grant.Key)] ||
			sites.Granted(syndic, grant)
	}
	open, err := s.router.Connz(&server.ConnzOptions{Limit: 1 << 20})
	if err != nil {
		s.warn("links", "cannot list the links of sites", "error", err)
		return
	}
	for _, conn := range open.Conns {
		if strings.HasPrefix(conn.Name, "site ") && !allowed[conn.Name] {
			_ = s.router.DisconnectClientByID(conn.Cid) // it may have gone by itself
		}
	}
}

// LinkAuthority returns the certificate, in PEM, by which syndics and readers know the masters' TLS port.
func (s *Servers) LinkAuthority() (string, error) { return linkAuthority(s.secret()) }

func linkAuthority(secret keyring.Secret) (string, error) {
	ca, _, err := authorityOf(secret, clientAuthority)
	if err != nil {
		return "", err
	}
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: ca.Raw})), nil
}
