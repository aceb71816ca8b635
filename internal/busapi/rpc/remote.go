package rpc

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"
)

// ErrRefused means that a master does not take a credential.
var ErrRefused = errors.New("it was removed or has expired, and the master's log says which")

// Credentials let a program on another host dial the masters' bus.listen.
type Credentials struct {
	// Authority is the certificate, in PEM, that vouches for the masters.
	Authority string
	Key       nkeys.KeyPair
	// Name is how errors show the key.
	Name string
}

// LoadCredentials reads the two files that `natron reader add` and `natron part add` write.
func LoadCredentials(authorityFile, keyFile string) (Credentials, error) {
	authority, noAuthority := os.ReadFile(authorityFile)
	seed, noKey := os.ReadFile(keyFile)
	if err := errors.Join(noAuthority, noKey); err != nil {
		return Credentials{}, fmt.Errorf("cannot read the credentials: %w", err)
	}
	authority, seed = bytes.TrimPrefix(authority, []byte("\ufeff")), bytes.TrimPrefix(seed, []byte("\ufeff"))
	key, err := nkeys.FromSeed(bytes.TrimSpace(seed))
	if err != nil {
		return Credentials{}, fmt.Errorf("%s holds no key: copy NAME.nk again from the master", keyFile)
	}
	if !x509.NewCertPool().AppendCertsFromPEM(authority) {
		return Credentials{}, fmt.Errorf("%s holds no certificate: copy natron-ca.pem again from the master",
			authorityFile)
	}
	return Credentials{Authority: string(authority), Key: key, Name: keyFile}, nil
}

func (c Credentials) options() ([]nats.Option, error) {
	roots := x509.NewCertPool()
	public, err := c.Key.PublicKey()
	if err != nil || !roots.AppendCertsFromPEM([]byte(c.Authority)) {
		return nil, errors.Join(err, errors.New("the credentials are damaged"))
	}
	return []nats.Option{
		nats.Nkey(public, c.Key.Sign), nats.Timeout(5 * time.Second),
		nats.Secure(&tls.Config{MinVersion: tls.VersionTLS13, RootCAs: roots, ServerName: "natron"}),
	}, nil
}

// DialRemote connects to the first master that answers, of some that are given as HOST:PORT. It does not reconnect.
func DialRemote(addresses []string, credentials Credentials) (*Conn, error) {
	return credentials.dial(addresses, hclog.NewNullLogger(), nats.NoReconnect())
}

func (c Credentials) dial(addresses []string, log hclog.Logger, more ...nats.Option) (*Conn, error) {
	options, err := c.options()
	if err != nil {
		return nil, err
	}
	if len(addresses) == 0 {
		return nil, errors.New("no master is named: give the bus.listen of one or more, as HOST:PORT")
	}
	var urls []string
	for _, address := range addresses {
		urls = append(urls, "tls://"+strings.TrimPrefix(address, "tls://"))
	}
	options = append(options, nats.PingInterval(time.Second), nats.MaxPingsOutstanding(3),
		nats.FlusherTimeout(5*time.Second))
	conn, err := Connect(log, nil, strings.Join(urls, ","), append(options, more...)...)
	if err != nil {
		return nil, c.explain(err, addresses)
	}
	conn.remote = true
	return conn, nil
}

func (c Credentials) explain(err error, addresses []string) error {
	switch {
	case errors.Is(err, nats.ErrAuthorization):
		return fmt.Errorf("the credential %s is refused: %w", c.Name, ErrRefused)
	case errors.As(err, new(x509.UnknownAuthorityError)):
		return fmt.Errorf("the master's certificate does not fit natron-ca.pem, as after `natron rotate-key`: "+
			"copy that file again: %w", err)
	}
	return fmt.Errorf("%w at %s: %w", ErrNoMaster, strings.Join(addresses, ", "), err)
}
