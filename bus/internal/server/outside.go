package server

import (
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
)

func (s *Servers) dialStore() (err error) {
	options := []nats.Option{
		nats.Name("natron " + s.options.Name), nats.MaxReconnects(-1), nats.ReconnectWait(250 * time.Millisecond),
		nats.IgnoreAuthErrorAbort(),
		nats.ReconnectBufSize(-1), nats.PingInterval(time.Second), nats.MaxPingsOutstanding(2),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			s.warn("store", "the cluster of bus.store_url reports an error", "error", err)
		}),
	}
	if s.options.StoreCredentials != "" {
		options = append(options, nats.UserCredentials(s.options.StoreCredentials))
	}
	if s.options.StoreCA != "" {
		options = append(options, nats.RootCAs(s.options.StoreCA))
	}
	if s.store, err = nats.Connect(s.options.StoreURL, options...); err != nil {
		// The URL may hold a password, so it stays out of the message.
		return fmt.Errorf("cannot reach the NATS cluster of bus.store_url: %s",
			strings.ReplaceAll(err.Error(), s.options.StoreURL, "..."))
	}
	var major, minor int
	if _, err := fmt.Sscanf(s.store.ConnectedServerVersion(), "%d.%d", &major, &minor); err == nil && major == 2 &&
		minor < 12 {
		s.store.Close()
		return fmt.Errorf("the cluster of bus.store_url runs NATS %d.%d, and atomic batches need 2.12 or later", major,
			minor)
	}
	return nil
}
