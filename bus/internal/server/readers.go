package server

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/natron-salt/natron/bus/internal/gateway"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

// The bounds on one master: the connections of all readers, and the consumers of the readers of one scope.
const (
	maxReaderConnections = 1000
	maxReaderConsumers   = 1000
)

// expiryInterval lies between two looks for credentials that have expired.
const expiryInterval = time.Second

// ReaderAccess returns what a reader needs in order to connect, or why none can.
func (s *Servers) ReaderAccess() (subject.ReaderAccess, error) {
	if !s.clustered() {
		return subject.ReaderAccess{}, errors.New(
			"this master has no port for other hosts: set bus.listen, such as 0.0.0.0:4222, and restart it")
	}
	ca, err := s.LinkAuthority()
	return subject.ReaderAccess{CA: ca, Listen: s.options.Listen, Replay: s.options.StoreURL == ""}, err
}

// readerWith returns the credential that has a key, and whether there is one.
func (s *Servers) readerWith(key string) (subject.Reader, bool) {
	for _, reader := range s.admitted.Load().Readers.All() {
		if reader.Key == key {
			return reader, true
		}
	}
	return s.localPart(key)
}

// holds reports whether a credential is still good.
func (s *Servers) holds(reader subject.Reader) bool {
	current, _ := s.admitted.Load().Readers.Get(reader.Name)
	return current.Key == reader.Key && !current.Expired()
}

func (s *Servers) admitReader(c server.ClientAuthentication, key string) bool {
	reader, known := s.readerWith(key)
	if !known {
		return false
	}
	if reader.Expired() {
		return s.refuse(c, reader, "refused a credential that has expired: remove it, and add it again",
			"expired", reader.Expires.UTC().Format(time.RFC3339))
	}
	if reader.Part != "" {
		return s.admitPart(c, reader)
	}
	s.admitting.Lock()
	defer s.admitting.Unlock()
	if s.accounts == nil {
		return s.hangUp(c)
	}
	connections := 0
	for _, account := range s.accounts {
		connections += account.connections()
	}
	if connections >= maxReaderConnections {
		return s.refuse(c, reader,
			"refused a reader, since too many are connected: `natron reader list` shows who holds them",
			"limit", maxReaderConnections)
	}
	account, err := s.accountOf(reader)
	if err != nil {
		return s.refuse(c, reader, "cannot serve a reader", "error", err)
	}
	c.RegisterUser(&server.User{Username: key, Account: account.Account, Permissions: permissions(
		[]string{gateway.API + ">", gateway.Acks + ">", gateway.Inbox + ">", "svc.>", "parts.>"},
		[]string{"ev.>", gateway.Inbox + ">", "parts.>"},
	)})
	return s.holds(reader) // a removal may have looked for connections just before this one was entered
}

func permissions(publish, subscribe []string) *server.Permissions {
	return &server.Permissions{
		Publish: &server.SubjectPermission{Allow: publish}, Subscribe: &server.SubjectPermission{Allow: subscribe},
	}
}

// refuse logs why a known credential is turned away, and returns false.
func (s *Servers) refuse(c server.ClientAuthentication, reader subject.Reader, why string, details ...any) bool {
	s.explained.Store(c.RemoteAddress().String(), true)
	s.warn(reader.Name+why, why,
		append([]any{"reader", reader.Name, "refused", loglimit.RefusedConnection}, details...)...)
	return false
}

// hangUp turns a client away while the master stops. A refusal would tell it that its key is no good.
func (s *Servers) hangUp(c server.ClientAuthentication) bool {
	s.explained.Store(c.RemoteAddress().String(), true)
	_ = s.router.DisconnectClientByID(c.GetID()) // it may have gone by itself
	return false
}

// wasExplained reports whether the server's line on a failed authentication is about what refuse has logged.
func (s *Servers) wasExplained(line string) bool {
	address, _, _ := strings.Cut(line, " - ")
	_, found := s.explained.LoadAndDelete(address)
	return found
}

// eachConnection calls f with each connection that holds a reader's or a part's credential, and with that key.
func (s *Servers) eachConnection(f func(id uint64, key string)) {
	all, err := s.router.Connz(&server.ConnzOptions{Username: true, Limit: 1 << 20})
	if err != nil || !s.clustered() {
		return
	}
	for _, conn := range all.Conns {
		if conn.IP != "" && conn.AuthorizedUser != "" && (conn.Account != "" || !strings.HasPrefix(conn.Name, "site ")) {
			f(conn.Cid, conn.AuthorizedUser)
		}
	}
}

// ReaderConnections counts the connections to this master, by reader.
func (s *Servers) ReaderConnections() map[string]int {
	counts := map[string]int{}
	s.eachConnection(func(_ uint64, key string) {
		reader, _ := s.readerWith(key)
		counts[reader.Name]++
	})
	return counts
}

// watchReaders dismisses whoever's credential is removed or expires, until ctx ends.
func (s *Servers) watchReaders(ctx context.Context, changed <-chan struct{}) {
	ticker := time.NewTicker(expiryInterval)
	defer ticker.Stop()
	for expired := 0; ; {
		select {
		case <-changed:
			s.dismissReaders(ctx)
		case <-ticker.C:
			before := expired
			expired = s.countExpired()
			if expired != before {
				s.dismissReaders(ctx)
			}
		case <-ctx.Done():
			return
		}
	}
}

func (s *Servers) countExpired() (n int) {
	for _, reader := range s.admitted.Load().Readers.All() {
		if reader.Expired() {
			n++
		}
	}
	return n
}

// dismissReaders closes the connections of credentials that no longer hold, and deletes what removed ones had.
func (s *Servers) dismissReaders(ctx context.Context) {
	s.eachConnection(func(id uint64, key string) {
		if reader, known := s.readerWith(key); !known || reader.Expired() {
			_ = s.router.DisconnectClientByID(id) // it may have gone by itself
		}
	})
	s.closeAccounts(func(reader subject.Reader) bool { return !s.holds(reader) })
	if s.options.StoreURL != "" {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if err := s.gatewayStore().Sweep(ctx, s.admitted.Load().Readers); err != nil && ctx.Err() == nil {
		s.warn("sweep", "cannot delete the consumers of a removed reader", "error", err)
	}
}
