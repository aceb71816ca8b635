package events

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"slices"
	"sync"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
)

// A minion that lists several masters or bridges gives each of them a copy of an event.
// To deduplicate them, every master asks the same master, the minion's coordinator, whether an equal event has just
// been stored. Whoever gets no such answer stores the event itself. So a lost question can cause a duplicate, but
// never a lost event.
const (
	copyWindow = 10 * time.Second
	// startWindow is that of a minion's start, which it tells each master once that has given it a pillar.
	startWindow = 5 * time.Minute
	// maxRemembered bounds the events of one window, and maxAlike those of one fingerprint; past them, copies are
	// stored too.
	maxRemembered = 200_000
	maxAlike      = 100
	// coordinatorTimeout is how long a master waits for the coordinator, and storeTimeout how long the coordinator
	// waits for an original to be stored.
	coordinatorTimeout = 4 * time.Second
	storeTimeout       = 3 * time.Second
)

// attempt is one master's storing of the originals in one request.
type attempt struct {
	ended  chan struct{}
	stored bool // set before ended closes
}

// original is an event that has been stored, or is about to be.
type original struct {
	at  time.Time
	via []rpc.BootID
	by  *attempt
}

type window struct {
	originals map[string][]*original // by fingerprint
	open      map[string]*attempt
	count     int
}

// copies is the coordinator's memory, of two windows at most.
type copies struct {
	mu          sync.Mutex
	now, before window
	turned      time.Time
	length      time.Duration // of a window
}

// oneSend reports whether an event bears the id of the job that sent it, so that its like is a copy even at the same
// master.
// That is where the salt-call of Salt 3008 sends them all.
func oneSend(e subject.Event) bool {
	fields, _ := wire.Split(e.Data)
	sent, _ := wire.Split(fields.Get("data"))
	return sent.Text("__pub_jid") != ""
}

func fingerprint(e subject.Event) subject.Fingerprint {
	data := e.Data
	if isStart(e) { // its text has the time at which it was sent to this master
		return subject.Fingerprint{Sum: startSum(e.Sender, e.Tag)}
	}
	if fields, err := wire.Split(data); err == nil {
		data = fields.Without("_stamp", "ts").Marshal()
	}
	sum := sha256.Sum256(wire.Marshal([]any{e.Sender, e.Tag, data}))
	return subject.Fingerprint{Sum: sum[:], OneSend: oneSend(e)}
}

// match returns, for each event, the attempt that stores its original, or nil if the caller must store it.
// A request is matched as a whole, so it only ever waits for earlier ones.
func (c *copies) match(claim subject.EventClaim) (others []*attempt, own *attempt) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.turned) > c.length {
		c.before = c.now
		c.now = window{originals: map[string][]*original{}, open: map[string]*attempt{}}
		c.turned = time.Now()
	}
	others = make([]*attempt, len(claim.Events))
	own = &attempt{ended: make(chan struct{})}
	for i, e := range claim.Events {
		key := string(e.Sum)
		if o := c.originalOf(e, claim.Via); o != nil {
			others[i] = o.by
		} else if c.now.count < maxRemembered && len(c.now.originals[key]) < maxAlike {
			c.now.originals[key] = append(c.now.originals[key], &original{time.Now(), []rpc.BootID{claim.Via}, own})
			c.now.open[claim.Attempt] = own
			c.now.count++
		}
	}
	return others, own
}

func (c *copies) originalOf(e subject.Fingerprint, via rpc.BootID) *original {
	for _, o := range slices.Concat(c.before.originals[string(e.Sum)], c.now.originals[string(e.Sum)]) {
		if fresh := !slices.Contains(o.via, via); time.Since(o.at) < c.length && (fresh || e.OneSend) {
			if fresh {
				o.via = append(o.via, via)
			}
			return o
		}
	}
	return nil
}

// claim answers which events the caller can leave out, because an equal one is stored.
func (c *copies) claim(ctx context.Context, claim subject.EventClaim) ([]bool, error) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	others, own := c.match(claim)
	stored := make([]bool, len(others))
	for i, other := range others {
		if other == nil || other == own {
			stored[i] = other == own
			continue
		}
		select {
		case <-other.ended:
			stored[i] = other.stored
		case <-ctx.Done():
		}
	}
	return stored, nil
}

func (c *copies) settle(outcome subject.EventOutcome) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, w := range []window{c.now, c.before} {
		if a := w.open[outcome.Attempt]; a != nil {
			delete(w.open, outcome.Attempt)
			a.stored = outcome.Stored
			close(a.ended)
		}
	}
}

// coordinator returns the master that all choose for a minion while they see one another.
func (s *Service) coordinator(id subject.MinionID) rpc.BootID {
	weight := func(boot rpc.BootID) string {
		sum := sha256.Sum256([]byte(string(boot) + id))
		return string(sum[:])
	}
	coordinator := s.Members.Boot
	for _, peer := range s.Members.Peers() {
		if weight(peer.Boot) > weight(coordinator) {
			coordinator = peer.Boot
		}
	}
	return coordinator
}

// store fires those of a minion's events that are no copies. via is the bridge that they came through.
func (s *Service) store(ctx context.Context, sender subject.MinionID, via rpc.BootID, events []subject.Event) error {
	if len(s.Members.Peers()) == 0 && !s.Processes.Any(subject.Bridge) && !oneSend(events[0]) {
		return s.Events.Fire(ctx, events...)
	}
	claim := subject.EventClaim{Via: via, Attempt: rand.Text(), Start: len(events) == 1 && isStart(events[0])}
	for _, e := range events {
		claim.Events = append(claim.Events, fingerprint(e))
	}
	asking, cancel := context.WithTimeout(ctx, coordinatorTimeout)
	defer cancel()
	stored, err := subject.ClaimEvents.CallNode(asking, s.conn, s.coordinator(sender), claim)
	if err != nil {
		s.log.Debug("another master did not say which of a minion's events are copies, so all are stored", "error", err)
	}
	var fresh []subject.Event
	for i, e := range events {
		if i >= len(stored) || !stored[i] {
			fresh = append(fresh, e)
		}
	}
	if len(fresh) == 0 {
		return nil
	}
	err = s.Events.Fire(ctx, fresh...)
	// If this is lost, the coordinator stops waiting and copies are stored too.
	_ = subject.EventOutcomes.Publish(s.conn, subject.EventOutcome{Attempt: claim.Attempt, Stored: err == nil})
	return err
}
