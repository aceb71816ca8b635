package zeromq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/protocol/zmtp"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

const (
	// Every minion answers a ZMTP PING. One each heartbeat also keeps balancers from closing the connection.
	heartbeat    = 10 * time.Second
	silenceLimit = 35 * time.Second
	// maxSubscription bounds a message from a subscriber, and maxTopics their number.
	maxSubscription = 1024
	maxTopics       = 16
	// A subscriber with more than this waiting is closed. One message may be any size.
	outboxMessages = 2048
	outboxBytes    = 64 << 20
)

// subscriber is a connection on the publish port.
type subscriber struct {
	*peer
	token  string // in the ids of the probes that were written to this connection alone
	number uint64

	// Under subscribers.mu:
	topics []string
	opened time.Time
	// names has those that have answered a probe, each with its key. A stock syndic's is its subject.Relay.
	names []name
	// shared says that its process may hold other minions than those, as a deltaproxy does.
	shared    bool
	probes    int
	lastProbe time.Time
	wake      bool // to be probed again, so that it fetches the new fleet key
	joined    bool // to be probed again, for what it may hold by now

	mu      sync.Mutex
	outbox  []outgoing
	queued  int
	writing bool
	lag     string // why it was closed, if it read too slowly
}

type name struct {
	id  subject.MinionID
	pem string
}

// minion returns its first name, or "". The caller holds subscribers.mu.
func (s *subscriber) minion() subject.MinionID {
	if len(s.names) == 0 {
		return ""
	}
	return s.names[0].id
}

type outgoing struct {
	framed []byte
	by     time.Time // zero for no deadline
}

func (b *Bridge) serveSubscriber(ctx context.Context, p *peer) error {
	s := &subscriber{peer: p, token: subject.NewQuietToken()}
	p.conn.IdleTimeout = silenceLimit
	defer b.subscribers.leave(s)
	for {
		frames, err := p.conn.Recv(maxSubscription)
		if err != nil {
			b.logEnd(s, err)
			return err
		}
		if message := frames[0]; len(message) > 0 && message[0] == 1 {
			first, ok := b.subscribers.subscribe(s, string(message[1:]))
			if !ok {
				return errors.New("too many subscriptions")
			}
			if first {
				go b.probe(ctx, s)
			}
		}
	}
}

func (b *Bridge) logEnd(s *subscriber, err error) {
	s.mu.Lock()
	lag := s.lag
	s.mu.Unlock()
	switch {
	case lag != "":
		b.subscribers.mu.Lock()
		minion := s.minion()
		b.subscribers.mu.Unlock()
		b.warnings.Warn(b.log, "slow subscriber "+s.address, "closed a subscriber that has stopped reading",
			"minion", minion, "address", s.address, "reason", lag, "dropped", loglimit.DroppedConnection)
	case errors.Is(err, os.ErrDeadlineExceeded): // as a rule its host is off, which is no fault of the master
		b.log.Info("closed a subscriber that answers no heartbeat", "address", s.address)
	}
}

// topic returns the frame to put before a message, and whether the subscriber
// wants one: under zmq_filtering it ignores a message without, and otherwise it
// logs an error for one with. The caller holds subscribers.mu.
func (s *subscriber) topic() (string, bool) {
	switch {
	case slices.Contains(s.topics, ""):
		return "", false
	case slices.Contains(s.topics, wire.BroadcastTopic):
		return wire.BroadcastTopic, true
	}
	return s.topics[0], true
}

func frame(topic string, filtered bool, envelope []byte) []byte {
	if filtered {
		return zmtp.Frame([]byte(topic), envelope)
	}
	return zmtp.Frame(envelope)
}

// send queues a message, or closes a subscriber for which too much is waiting.
func (s *subscriber) send(message outgoing) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.outbox) >= outboxMessages || s.queued > outboxBytes {
		s.lag = cmp.Or(s.lag, fmt.Sprintf("%d jobs or %d MiB wait for it", outboxMessages, outboxBytes>>20))
		s.close()
		return
	}
	s.outbox = append(s.outbox, message)
	s.queued += len(message.framed)
	if !s.writing {
		s.writing = true
		go s.drain()
	}
}

func (s *subscriber) drain() {
	for {
		s.mu.Lock()
		if len(s.outbox) == 0 {
			s.outbox, s.writing = nil, false
			s.mu.Unlock()
			return
		}
		message := s.outbox[0]
		s.outbox[0] = outgoing{}
		s.outbox = s.outbox[1:]
		s.queued -= len(message.framed)
		s.mu.Unlock()
		if !message.by.IsZero() && time.Now().After(message.by) {
			continue
		}
		if err := s.conn.Write(message.framed); err != nil {
			if errors.Is(err, os.ErrDeadlineExceeded) {
				s.mu.Lock()
				s.lag = cmp.Or(s.lag, "it took next to nothing for "+s.conn.WriteTimeout.String())
				s.mu.Unlock()
			}
			s.close()
		}
	}
}
