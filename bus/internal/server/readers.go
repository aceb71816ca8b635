package server

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

// Readers have an account of their own, which imports the live events and the
// few JetStream requests that a pull consumer needs. Permissions alone would not
// do: in the streams' account, a reader could write by naming a stream's subject
// as the reply subject of a request. The store joins the router as a leaf, in a
// third account, where no service listens.
const (
	readersAccount = "READERS"
	storeAccount   = "STORE"
	readerAPI      = "$JS." + subject.StoreDomain + ".API."
	readerAcks     = "$JS.ACK.EVENTS.>"
	// The bounds of all readers on one master.
	maxReaderConnections = 1000
	maxReaderConsumers   = 1000
)

// ReaderAccess returns what a reader needs in order to connect, or why none can.
func (s *Servers) ReaderAccess() (subject.ReaderAccess, error) {
	if !s.clustered() {
		return subject.ReaderAccess{}, errors.New(
			"this master has no port for readers: set bus.listen, such as 0.0.0.0:4222, and restart it")
	}
	ca, err := s.LinkAuthority()
	return subject.ReaderAccess{CA: ca, Listen: s.options.Listen, Replay: s.options.StoreURL == ""}, err
}

func (s *Servers) readerNamed(key string) string {
	for name, reader := range s.admitted.Load().readers.All() {
		if reader.Key == key {
			return name
		}
	}
	return ""
}

func (s *Servers) admitReader(c server.ClientAuthentication, key string) bool {
	if s.readerNamed(key) == "" {
		return false
	}
	s.admitting.Lock()
	defer s.admitting.Unlock()
	account, err := s.router.LookupAccount(readersAccount)
	if err != nil || account.NumLocalConnections() >= maxReaderConnections {
		s.overLimit.Store(c.RemoteAddress().String(), true)
		s.warn("readers", "refused a reader, since too many are connected: `natron reader list` shows who holds them",
			"reader", s.readerNamed(key), "limit", maxReaderConnections, "refused", loglimit.RefusedConnection)
		return false
	}
	c.RegisterUser(&server.User{Username: key, Account: account, Permissions: &server.Permissions{
		Publish:   &server.SubjectPermission{Allow: []string{readerAPI + ">", readerAcks}},
		Subscribe: &server.SubjectPermission{Allow: []string{"ev.>", "_INBOX.>"}},
	}})
	return s.readerNamed(key) != "" // a removal may have looked for connections just before this one was entered
}

// wasOverLimit reports whether the server's line on a failed authentication is about a reader whose key was good.
func (s *Servers) wasOverLimit(line string) bool {
	address, _, _ := strings.Cut(line, " - ")
	_, found := s.overLimit.LoadAndDelete(address)
	return found
}

func (s *Servers) readerConnections() []*server.ConnInfo {
	all, err := s.router.Connz(&server.ConnzOptions{
		Account: readersAccount, Username: true, Limit: 2 * maxReaderConnections,
	})
	if err != nil || !s.clustered() {
		return nil
	}
	return all.Conns
}

// ReaderConnections counts the connections to this master, by reader.
func (s *Servers) ReaderConnections() map[string]int {
	counts := map[string]int{}
	for _, conn := range s.readerConnections() {
		counts[s.readerNamed(conn.AuthorizedUser)]++
	}
	return counts
}

// dismissReaders closes the connections of readers that have been removed.
func (s *Servers) dismissReaders() {
	for _, conn := range s.readerConnections() {
		if s.readerNamed(conn.AuthorizedUser) == "" {
			_ = s.router.DisconnectClientByID(conn.Cid) // it may have gone by itself
		}
	}
}

// allowReaders adds the accounts to the router's options, and a loopback port for the store.
func (s *Servers) allowReaders(o *server.Options) {
	o.Accounts = append(o.Accounts, server.NewAccount(readersAccount), server.NewAccount(storeAccount))
	// Otherwise one request would reach the stores of all masters.
	private := &server.SubjectPermission{Deny: []string{"$JS.>", "in.>"}}
	o.Cluster.Permissions = &server.RoutePermissions{Import: private, Export: private}
	if s.options.StoreURL == "" {
		o.LeafNode = server.LeafNodeOpts{
			Host: "127.0.0.1", Port: -1, Username: "store", Password: rand.Text(), Account: storeAccount,
			NoAdvertise: true,
			Compression: server.CompressionOpts{Mode: server.CompressionOff}, AuthTimeout: 10,
		}
	}
}

// importForReaders is called before the router starts.
func importForReaders(router *server.Server) error {
	readers, err := router.LookupAccount(readersAccount)
	if err != nil {
		return err
	}
	store, err := router.LookupAccount(storeAccount)
	if err != nil {
		return err
	}
	services := router.GlobalAccount()
	only := []*server.Account{readers}
	err = errors.Join(services.AddStreamExport("ev.>", only), readers.AddStreamImport(services, "ev.>", ""))
	for subject, response := range map[string]server.ServiceRespType{
		readerAcks:                               server.Singleton,
		readerAPI + "INFO":                       server.Singleton,
		readerAPI + "STREAM.INFO.EVENTS":         server.Singleton,
		readerAPI + "CONSUMER.CREATE.EVENTS":     server.Singleton,
		readerAPI + "CONSUMER.CREATE.EVENTS.>":   server.Singleton,
		readerAPI + "CONSUMER.INFO.EVENTS.*":     server.Singleton,
		readerAPI + "CONSUMER.DELETE.EVENTS.*":   server.Singleton,
		readerAPI + "CONSUMER.MSG.NEXT.EVENTS.*": server.Streamed,
	} {
		err = errors.Join(err, store.AddServiceExportWithResponse(subject, response, only),
			readers.AddServiceImport(store, subject, subject))
	}
	if err != nil {
		return fmt.Errorf("setting up the readers' account: %w", err)
	}
	return nil
}

// joinRouter makes the store a leaf of the router that has started with these options.
func joinRouter(store, router *server.Options) {
	leaf := router.LeafNode
	address := &url.URL{
		Scheme: "nats-leaf", User: url.UserPassword(leaf.Username, leaf.Password),
		Host: fmt.Sprintf("%s:%d", leaf.Host, leaf.Port),
	}
	store.JetStreamDomain = subject.StoreDomain
	store.ServerName += "-store"
	store.LeafNode.Remotes = []*server.RemoteLeafOpts{{
		URLs: []*url.URL{address}, IgnoreDiscoveredServers: true, Compression: leaf.Compression,
		// The log's own requests stay in the store, and so does the interest in their replies.
		DenyImports: []string{"_INBOX.>", "in.>"}, DenyExports: []string{"_INBOX.>", "in.>"},
	}}
}
