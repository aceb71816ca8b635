package server

import (
	"fmt"
	"slices"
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
	if version := s.store.ConnectedServerVersion(); tooOld(version) {
		s.store.Close()
		return fmt.Errorf("the cluster of bus.store_url runs NATS %s, and Natron's batches need 2.12.1 or later",
			version)
	}
	return nil
}

// tooOld reports whether a server lacks atomic batches, or refuses those whose messages have ids.
func tooOld(version string) bool {
	parts := make([]int, 3)
	_, err := fmt.Sscanf(version, "%d.%d.%d", &parts[0], &parts[1], &parts[2])
	return err == nil && slices.Compare(parts, []int{2, 12, 1}) < 0
}
