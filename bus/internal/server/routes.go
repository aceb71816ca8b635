package server

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"math/big"
	"net"
	"net/url"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/natron-salt/natron/internal/protocol/keyring"
)

// routePortOffset gives a master's route port from its bus port, unless bus.route_port is set.
const routePortOffset = 2000

const (
	routeAuthority  = "Natron routes"
	clientAuthority = "Natron clients"
)

var errOtherBusKey = errors.New("the peer has another bus key")

// routerOptions are those of the server that joins the other masters. It has no JetStream.
func (s *Servers) routerOptions() (*server.Options, error) {
	o := s.serverOptions()
	c := s.options
	host, port, err := splitAddress("bus.listen", c.Listen)
	if err != nil {
		return nil, err
	}
	routePort := func(port int) int {
		if c.RoutePort != 0 {
			return c.RoutePort
		}
		return port + routePortOffset
	}
	for _, peer := range c.Peers {
		host, port, err := splitAddress("bus.peers", peer)
		if err != nil {
			return nil, err
		}
		o.Routes = append(o.Routes, &url.URL{
			Scheme: "nats-route", Host: net.JoinHostPort(host, strconv.Itoa(routePort(port))),
		})
	}
	routes := &authority{name: routeAuthority}
	clients := &authority{name: clientAuthority}
	o.DontListen = false
	o.Host = host
	o.Port = port
	o.TLSTimeout = 5
	o.CustomClientAuthentication = gate{s}
	o.AlwaysEnableNonce = true
	o.TLSConfig = &tls.Config{
		MinVersion: tls.VersionTLS13,
		// The authority vouches for every master alike, so a master goes by whatever name or address it was reached
		// under.
		GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			local, _, _ := net.SplitHostPort(hello.Conn.LocalAddr().String())
			return clients.certificate(s.secret(), cmp.Or(hello.ServerName, local))
		},
	}
	o.Cluster = server.ClusterOpts{
		Name: "natron", Host: host, Port: routePort(port), Advertise: c.Advertise, NoAdvertise: true, PoolSize: -1,
		Compression: server.CompressionOpts{Mode: server.CompressionOff},
		// By default a frozen master would swallow its share of requests for 89 s.
		PingInterval: time.Second, MaxPingsOut: 2, TLSTimeout: 5,
		TLSConfig: &tls.Config{
			MinVersion: tls.VersionTLS13, ServerName: "natron", ClientAuth: tls.RequireAnyClientCert,
			SessionTicketsDisabled: true,
			// Names play no part, and the bus key may change, so VerifyConnection does the checking.
			InsecureSkipVerify: true,
			VerifyConnection:   s.verifyRoute,
			GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
				return routes.certificate(s.secret(), "")
			},
			GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
				return routes.certificate(s.secret(), "")
			},
		},
	}
	common := o.Cluster.TLSConfig.Clone()
	o.Cluster.TLSConfig.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		config := common.Clone()
		config.VerifyConnection = func(state tls.ConnectionState) error {
			err := s.verifyRoute(state)
			if err == nil {
				s.routesMu.Lock()
				defer s.routesMu.Unlock()
				s.routes = append(s.routes[max(0, len(s.routes)-keptRoutes):], hello.Conn)
			}
			return err
		}
		return config, nil
	}
	s.allowReaders(o)
	return o, nil
}

// keptRoutes is how many of the latest accepted routes ResetRoutes knows: far more than are ever open.
const keptRoutes = 64

// ResetRoutes closes the routes that other masters have dialled, so that they
// prove the bus key again. An open route would outlive a retired key.
func (s *Servers) ResetRoutes() {
	s.routesMu.Lock()
	defer s.routesMu.Unlock()
	for _, route := range s.routes {
		_ = route.Close()
	}
	s.routes = nil
}

func splitAddress(option, address string) (string, int, error) {
	host, digits, err := net.SplitHostPort(address)
	port, _ := strconv.Atoi(digits)
	if err != nil || port < 1 || port > 65535 {
		return "", 0, fmt.Errorf("%s: %q is not HOST:PORT, such as salt1:4222", option, address)
	}
	return host, port, nil
}

func (s *Servers) verifyRoute(state tls.ConnectionState) error {
	if len(state.PeerCertificates) == 0 {
		return errors.New("the peer has no certificate")
	}
	peer := state.PeerCertificates[0]
	for _, secret := range s.options.Secrets() {
		if ca, _, err := authorityOf(secret, routeAuthority); err == nil && peer.CheckSignatureFrom(ca) == nil {
			return nil
		}
	}
	if peer.Issuer.CommonName != routeAuthority {
		return errors.New("the peer's certificate is not a Natron master's")
	}
	s.options.Refuse("refused a master that has another bus key: masters with different RSA keys need the same " +
		"natron-bus.key in pki_dir, so copy that file from one to the others and restart them")
	return errOtherBusKey
}

// authorityOf derives a certificate authority from the bus key. With fixed
// dates and no randomness, it is the same on every master.
func authorityOf(secret keyring.Secret, name string) (*x509.Certificate, *ecdsa.PrivateKey, error) {
	var key *ecdsa.PrivateKey
	for try := 0; key == nil; try++ { // one in four billion byte strings is no key
		key, _ = ecdsa.ParseRawPrivateKey(elliptic.P256(), secret.Derive(32, "authority", name, strconv.Itoa(try)))
	}
	template := certificateTemplate(name)
	template.IsCA, template.KeyUsage = true, x509.KeyUsageCertSign
	der, err := x509.CreateCertificate(nil, template, template, &key.PublicKey, key)
	if err != nil {
		return nil, nil, err
	}
	ca, err := x509.ParseCertificate(der)
	return ca, key, err
}

func certificateTemplate(name string) *x509.Certificate {
	return &x509.Certificate{
		SerialNumber: big.NewInt(1), Subject: pkix.Name{CommonName: name}, BasicConstraintsValid: true,
		NotBefore: time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC), NotAfter: time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC),
	}
}

// authority issues this master's certificate, anew whenever the bus key changes.
type authority struct {
	name   string
	mu     sync.Mutex
	secret keyring.Secret
	issued map[string]*tls.Certificate
}

// keptCertificates bounds the certificates that are remembered, since a stranger chooses the names.
const keptCertificates = 64

// certificate returns one for the name "natron", and for host unless that is "".
func (a *authority) certificate(secret keyring.Secret, host string) (*tls.Certificate, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.secret != secret || a.issued == nil || len(a.issued) > keptCertificates {
		a.secret, a.issued = secret, map[string]*tls.Certificate{}
	}
	if known := a.issued[host]; known != nil {
		return known, nil
	}
	ca, caKey, err := authorityOf(secret, a.name)
	if err != nil {
		return nil, err
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := certificateTemplate("natron")
	template.DNSNames = []string{"natron"}
	template.KeyUsage = x509.KeyUsageDigitalSignature
	if ip := net.ParseIP(host); ip != nil {
		template.IPAddresses = []net.IP{ip}
	} else if host != "" && host != "natron" {
		template.DNSNames = append(template.DNSNames, host)
	}
	template.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth}
	der, err := x509.CreateCertificate(rand.Reader, template, ca, &key.PublicKey, caKey)
	if err != nil {
		return nil, err
	}
	a.issued[host] = &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}
	return a.issued[host], nil
}
