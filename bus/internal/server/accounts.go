package server

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"slices"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/natron-salt/natron/bus/internal/gateway"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

// Each reader has an account of its own. That imports the live events of its scope, and the two subjects on which its
// gateway hands pulls and acknowledgements to the store. Permissions alone would not do: in a shared account, a reader
// could listen to another's replies, and write anywhere by naming that as the reply subject of a request.
// The store joins the router as a leaf, in a further account, where no service listens.
const (
	storeAccount  = "STORE"
	readerAccount = "reader-"
	pullSubjects  = gateway.API + "CONSUMER.MSG.NEXT."
)

// maxReaderCalls bounds the requests that one reader has under way through bus/client. Further ones wait.
const maxReaderCalls = 256

// account is a reader's, with what serves it.
type account struct {
	*server.Account
	reader subject.Reader
	// gateway is nil under bus.store_url, and for a part.
	gateway *gateway.Gateway
	// closers has one entry for each of the master's own connections.
	closers []func()
}

func (a *account) connections() int { return a.NumLocalConnections() - len(a.closers) }

func (a *account) close() {
	for _, closer := range slices.Backward(a.closers) {
		closer()
	}
}

// accountOf returns a reader's account, which is set up at its first connection. The caller holds s.admitting.
func (s *Servers) accountOf(reader subject.Reader) (*account, error) {
	if known := s.accounts[reader.Key]; known != nil {
		return known, nil
	}
	registered, isNew := s.router.LookupOrRegisterAccount(readerAccount + reader.Owner())
	a := &account{Account: registered, reader: reader}
	var err error
	if isNew {
		err = s.importInto(a)
	}
	if err = errors.Join(err, s.serveCalls(a), s.serveJetStream(a)); err != nil {
		a.close()
		return nil, err
	}
	s.accounts[reader.Key] = a
	return a, nil
}

func (s *Servers) importInto(a *account) error {
	store, err := s.router.LookupAccount(storeAccount)
	if err != nil {
		return err
	}
	stream := a.reader.Scope.Stream()
	return errors.Join(
		a.AddMappedStreamImport(s.router.GlobalAccount(), a.reader.Scope.LivePrefix()+"ev.>", "ev.>"),
		a.AddServiceImport(store, gateway.Pulls+">", pullSubjects+stream+".>"),
		a.AddServiceImport(store, gateway.Acknowledged+">", gateway.Acks+stream+".>"),
	)
}

// within returns the options for a connection of the master's own into an account, with no more than some rights.
func (s *Servers) within(a *account, rights *server.Permissions) []nats.Option {
	ticket := rand.Text()
	s.tickets.Store(ticket, &server.User{Account: a.Account, Permissions: rights})
	return append(inProcess(s.router, "gateway"), nats.Token(ticket), nats.NoReconnect())
}

// serveCalls passes the requests of bus/client on, each with its proved reader.
func (s *Servers) serveCalls(a *account) error {
	replies := []string{gateway.Inbox + ">", "parts.>"}
	conn, err := rpc.Connect(s.log, nil, "", s.within(a, permissions(replies, append(replies, "svc.>")))...)
	if err != nil {
		return err
	}
	a.closers = append(a.closers, conn.Close)
	return rpc.ForwardAll(conn, maxReaderCalls, func(ctx context.Context, endpoint string, body []byte) ([]byte, error) {
		call := subject.ReaderCall{Reader: a.reader, Endpoint: endpoint, Body: body}
		reply, err := subject.AsReader.CallNode(ctx, s.admitted.Load().Conn, s.options.Boot, call)
		if errors.Is(err, rpc.ErrNoService) {
			err = rpc.Errorf(rpc.Unavailable, "the master is starting or stopping")
		}
		return reply, err
	})
}

func (s *Servers) serveJetStream(a *account) error {
	if s.options.StoreURL != "" {
		return nil
	}
	dropped := nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
		s.warn("gateway "+a.reader.Name, "dropped requests of a reader", "reader", a.reader.Name, "error", err)
	})
	conn, err := nats.Connect("", append(s.within(a, nil), dropped)...)
	if err != nil {
		return err
	}
	g, err := gateway.Start(s.gatewayStore(), a.reader, conn)
	if err == nil {
		a.gateway = g
		a.closers = append(a.closers, g.Close)
	}
	return err
}

// saveConsumer answers subject.SaveConsumer.
func (s *Servers) saveConsumer(_ context.Context, asked subject.Follower) (subject.Follower, error) {
	var serving *gateway.Gateway
	s.admitting.Lock()
	for _, a := range s.accounts {
		if a.reader.Owner() == asked.Owner {
			serving = a.gateway
		}
	}
	s.admitting.Unlock()
	if serving == nil {
		return subject.Follower{}, nil
	}
	return serving.SaveConsumer(asked.Name)
}

func (s *Servers) gatewayStore() gateway.Store {
	admitted := s.admitted.Load()
	return gateway.Store{
		NATS: s.store, Master: admitted.Store.ID, Events: admitted.Store.Events, State: admitted.Store.State,
		Followers: admitted.Followers, Log: s.log, Peers: admitted.Peers, Conn: admitted.Conn,
		Reachable: func() bool {
			store, err := s.router.LookupAccount(storeAccount)
			return err == nil && store.SubscriptionInterest(pullSubjects+"stream.consumer")
		},
	}
}

// closeAccounts stops serving some readers.
func (s *Servers) closeAccounts(selects func(subject.Reader) bool) {
	s.admitting.Lock()
	defer s.admitting.Unlock()
	for key, a := range s.accounts {
		if selects(a.reader) {
			a.close()
			delete(s.accounts, key)
		}
	}
}

// CloseReaders saves the readers' progress, and serves none from then on.
func (s *Servers) CloseReaders() {
	s.admitting.Lock()
	defer s.admitting.Unlock()
	for _, a := range s.accounts {
		a.close()
	}
	s.accounts = nil
}

// allowReaders adds the store's account to the router's options, and a loopback port for the store.
func (s *Servers) allowReaders(o *server.Options) {
	o.Accounts = append(o.Accounts, server.NewAccount(storeAccount))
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

// exportForReaders is called before the router starts. Only importInto makes use of the exports.
func exportForReaders(router *server.Server) error {
	store, err := router.LookupAccount(storeAccount)
	if err == nil {
		err = errors.Join(
			router.GlobalAccount().AddStreamExport("ev.>", server.IsPublicExport),
			router.GlobalAccount().AddStreamExport("scope.>", server.IsPublicExport),
			store.AddServiceExportWithResponse(pullSubjects+">", server.Streamed, server.IsPublicExport),
			store.AddServiceExportWithResponse(gateway.Acks+">", server.Singleton, server.IsPublicExport),
		)
	}
	if err != nil {
		return fmt.Errorf("setting up the readers' accounts: %w", err)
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
