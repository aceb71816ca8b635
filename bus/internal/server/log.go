package server

import (
	"errors"
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/natron-salt/natron/internal/sys/loglimit"
)

// serverLog passes on what an embedded server says, each kind of line at a bounded rate.
type serverLog struct {
	servers *Servers
	fatal   atomic.Pointer[string]
}

func (l *serverLog) Tracef(string, ...any) {}

func (l *serverLog) Debugf(string, ...any) {}

func (l *serverLog) Noticef(format string, v ...any) {
	if text := fmt.Sprintf(format, v...); strings.Contains(text, "Slow Consumer") &&
		!strings.Contains(text, "Recovered") {
		l.servers.warn("slow reader", "cut off a listener that stopped reading", "detail", text,
			"dropped", loglimit.DroppedConnection)
	} else {
		l.servers.log.Trace(text)
	}
}

func (l *serverLog) Warnf(format string, v ...any) { l.Errorf(format, v...) }

func (l *serverLog) Errorf(format string, v ...any) {
	text := fmt.Sprintf(format, v...)
	l.servers.noticeBreak(text)
	switch {
	case strings.Contains(text, "Error trying to connect to route"), strings.Contains(text, errOtherBusKey.Error()),
		strings.Contains(text, "bad certificate"),
		strings.Contains(text, "authentication error") && l.servers.wasExplained(text):
		l.servers.log.Debug(text) // reported in Natron's own words
	case strings.Contains(text, "Maximum payloads over"),
		strings.Contains(text, `Unknown account "`+readerAccount), // it is connected to another master
		strings.Contains(text, "solicited routes will not be verified"):
		l.servers.log.Trace(text) // none is a fault: large messages go in parts, and verifyRoute does the checking
	case strings.Contains(text, "authentication error"):
		l.servers.warn("credentials", "refused a connection to bus.listen whose key is no reader's, part's or site's: "+
			"it may have been removed, see `natron reader list` and `natron part list`", "detail", text, "refused", loglimit.RefusedConnection)
	case strings.Contains(text, server.ErrTooManySubs.Error()):
		l.servers.warn("subscriptions",
			"refused a subscription on bus.listen, since its connection has too many: "+
				"have that program use a wildcard, or end those it is done with",
			"detail", text, "limit", maxSubscriptions, "refused", loglimit.RefusedRequest)
	case strings.Contains(text, "TLS route handshake error"):
		l.servers.warn("handshake", "the handshake with a peer on the route port failed, "+
			"so it may not be a Natron master: check bus.peers and bus.route_port", "detail", text,
			"refused", loglimit.RefusedMaster)
	default:
		l.servers.warn(format[strings.LastIndex(format, " - ")+1:], text) // the start names a connection
	}
}

func (l *serverLog) Fatalf(format string, v ...any) {
	text := fmt.Sprintf(format, v...)
	l.fatal.Store(&text)
	l.servers.log.Debug(text)
}

// ErrStoreBroken means that a write to the store's disk has failed. The master stores nothing more.
var ErrStoreBroken = errors.New("the store's disk refused a write")

// noticeBreak is given each error that the embedded servers log.
func (s *Servers) noticeBreak(line string) {
	for _, sign := range []string{"ritical write error", "disabling JetStream", "will be DISABLED"} {
		if strings.Contains(line, sign) {
			s.options.Health.Break(fmt.Errorf("%w: %s", ErrStoreBroken, line))
		}
	}
}
