// Package mongoconfig reads Salt's mongo.* options, for the pillar source and the sink.
package mongoconfig

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"slices"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/connstring"
)

// Settings gives the text of the option mongo.NAME, or "".
type Settings func(name string) string

// Check returns what is wrong with the settings, as far as that can be told without the network.
func (get Settings) Check() error {
	switch {
	case get("uri") != "" && get("host") != "":
		return errors.New("both mongo.uri and mongo.host are set: remove one")
	case get("uri") == "" && get("db") == "":
		return errors.New("no database is named: set mongo.db, or mongo.uri")
	}
	return nil
}

// Connect returns the database. Each operation waits up to patience for a server.
func (get Settings) Connect(patience time.Duration) (*mongo.Database, error) {
	client, name := options.Client().SetServerSelectionTimeout(patience), get("db")
	// As in pymongo, the host may also be a URI, or several hosts with ports of their own.
	if uri, host := get("uri"), get("host"); uri != "" || strings.Contains(host, "://") {
		parsed, err := connstring.Parse(cmp.Or(uri, host))
		if err != nil || uri != "" && parsed.Database == "" { // the error may quote the password
			return nil, errors.New("the URI in mongo.uri or mongo.host cannot be parsed or resolved, or names no database")
		}
		if client.ApplyURI(cmp.Or(uri, host)); uri != "" {
			name = parsed.Database
		}
		relax(client.TLSConfig, parsed.UnknownOptions)
	} else {
		client.SetHosts(addresses(cmp.Or(host, "localhost"), cmp.Or(get("port"), "27017")))
	}
	if user := get("user"); user != "" && get("uri") == "" {
		login := cmp.Or(client.Auth, &options.Credential{})
		login.Username, login.Password = user, get("password")
		client.SetAuth(*login)
	}
	connected, err := mongo.Connect(client)
	if err != nil {
		return nil, err
	}
	return connected.Database(name), nil
}

// relax applies two options of a URI that pymongo has, and that the driver passes over.
func relax(config *tls.Config, unknown map[string][]string) {
	isSet := func(name string) bool { return slices.Contains(unknown[strings.ToLower(name)], "true") }
	switch {
	case config == nil || config.InsecureSkipVerify:
	case isSet("tlsAllowInvalidCertificates"):
		config.InsecureSkipVerify = true
	case isSet("tlsAllowInvalidHostnames"):
		config.InsecureSkipVerify = true
		config.VerifyConnection = func(state tls.ConnectionState) error {
			chain := x509.VerifyOptions{Roots: config.RootCAs, Intermediates: x509.NewCertPool()}
			for _, certificate := range state.PeerCertificates[1:] {
				chain.Intermediates.AddCert(certificate)
			}
			_, err := state.PeerCertificates[0].Verify(chain)
			return err
		}
	}
}

func addresses(hosts, port string) (all []string) {
	for host := range strings.SplitSeq(hosts, ",") {
		host = strings.TrimSpace(host)
		if _, _, err := net.SplitHostPort(host); err != nil {
			host = net.JoinHostPort(strings.Trim(host, "[]"), port)
		}
		all = append(all, host)
	}
	return all
}
