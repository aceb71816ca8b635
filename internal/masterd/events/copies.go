package events

import (
	"context"
	"crypto/sha256"
	"slices"
	"sync"
	"time"

	"github.com/natron-salt/natron/internal/bus"
	"github.com/natron-salt/natron/internal/wire"
)

// A minion that lists several masters gives each of them a copy of an event.
// All masters therefore pass a minion's events to the same one, which stores an
// event unless it has just stored its like for another master.
const (
	copyWindow = 10 * time.Second
	// maxRemembered bounds the events of one window; past it, copies are stored too.
	maxRemembered = 200_000
	// relayPatience is how long another master has to store events before this one does.
	relayPatience = 4 * time.Second
)

type fingerprint [sha256.Size]byte

// original is an event that has been stored, or is about to be.
type original struct {
	at     time.Time
	via    []bus.RunID
	stored chan struct{} // closed after the attempt
	failed bool
}

// copies remembers originals for two windows at most.
type copies struct {
	mu          sync.Mutex
	now, before map[fingerprint][]*original
	count       int
	turned      time.Time
}

// oneSend reports whether an event bears the id of the job that sent it, so that its like is a copy even at the same master.
// That is where the salt-call of Salt 3008 sends them all.
func oneSend(e bus.Event) bool {
	fields, _ := wire.Split(e.Data)
	sent, _ := wire.Split(fields.Get("data"))
	return sent.Text("__pub_jid") != ""
}

// match returns the original that an event is a copy of, or else makes it one.
func (c *copies) match(e bus.Event, via bus.RunID) (o *original, isCopy bool) {
	data := e.Data
	if fields, err := wire.Split(data); err == nil {
		data = fields.Without("_stamp", "ts").Marshal()
	}
	key := fingerprint(sha256.Sum256(wire.Marshal([]any{e.Sender, e.Tag, data})))
	unique := oneSend(e)
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.turned) > copyWindow {
		c.now, c.before, c.count, c.turned = map[fingerprint][]*original{}, c.now, 0, time.Now()
	}
	for _, known := range [][]*original{c.before[key], c.now[key]} {
		for _, o := range known {
			if fresh := !slices.Contains(o.via, via); time.Since(o.at) < copyWindow && (fresh || unique) {
				if fresh {
					o.via = append(o.via, via)
				}
				return o, true
			}
		}
	}
	const maxAlike = 100
	if o = (&original{at: time.Now(), via: []bus.RunID{via}, stored: make(chan struct{})}); c.count < maxRemembered && len(c.now[key]) < maxAlike {
		c.now[key], c.count = append(c.now[key], o), c.count+1
	}
	return o, false
}

func (s *Service) store(ctx context.Context, sender bus.MinionID, events []bus.Event) error {
	peers := s.node.Peers()
	if len(peers) == 0 && !oneSend(events[0]) {
		return s.node.Fire(ctx, events...)
	}
	weight := func(run bus.RunID) string {
		sum := sha256.Sum256([]byte(string(run) + sender))
		return string(sum[:])
	}
	keeper, batch := s.node.Run, bus.MinionEvents{Via: s.node.Run, Events: events}
	for _, peer := range peers {
		if weight(peer.Run) > weight(keeper) {
			keeper = peer.Run
		}
	}
	if keeper != s.node.Run {
		relay, cancel := context.WithTimeout(ctx, relayPatience)
		defer cancel()
		_, err := bus.StoreMinionEvents.CallNode(relay, s.conn, keeper, batch)
		if err == nil {
			return nil
		}
		s.log.Debug("another master did not take a minion's events, so they are stored here", "error", err)
	}
	_, err := s.storeOnce(ctx, batch)
	return err
}

func (s *Service) storeOnce(ctx context.Context, batch bus.MinionEvents) (bus.None, error) {
	var fresh []bus.Event
	var made []*original
	copied := map[int]*original{}
	for i, e := range batch.Events {
		if o, isCopy := s.copies.match(e, batch.Via); isCopy {
			copied[i] = o
		} else {
			fresh, made = append(fresh, e), append(made, o)
		}
	}
	err := s.fire(ctx, fresh)
	for _, o := range made {
		o.failed = err != nil
		close(o.stored)
	}
	if err != nil {
		return bus.None{}, err
	}
	fresh = nil
	for i, e := range batch.Events {
		if o := copied[i]; o != nil {
			if <-o.stored; o.failed { // its request has a deadline too
				fresh = append(fresh, e)
			}
		}
	}
	return bus.None{}, s.fire(ctx, fresh)
}

func (s *Service) fire(ctx context.Context, events []bus.Event) error {
	if len(events) == 0 {
		return nil
	}
	return s.node.Fire(ctx, events...)
}
