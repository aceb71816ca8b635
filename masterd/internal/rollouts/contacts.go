package rollouts

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/natron-salt/natron/internal/busapi/cluster"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

const (
	// syncTimeout is how long a master waits for a journal's entries, and helloTimeout how long it has to answer besides.
	syncTimeout  = time.Second
	helloTimeout = time.Second
	// A closed port proves that a master has done nothing alone only within proofTime of its last word.
	// So a driver waits for longer, dropTime, before it goes on without a silent voter.
	proofTime = 5 * time.Second
	dropTime  = proofTime + time.Second
)

// reach is what a master knows of another.
type reach int

const (
	// silent may be down, frozen, or at work on the other side of a partition.
	silent reach = iota
	present
	// dead has stopped, and was in touch until then.
	dead
)

// contacts knows the other masters by their ids. It asks them only while there is a rollout.
type contacts struct {
	self    subject.Voter
	members *cluster.Members
	conn    *rpc.Conn
	address func() string
	leaving atomic.Bool

	mu   sync.Mutex
	byID map[string]*contact
	lost time.Time // when a master last went
}

type contact struct {
	subject.Voter
	address string
	heard   time.Time
	// open says that its address has taken a connection from here, so that a refusal means something.
	open bool
	dead bool
	left time.Time // when it said that it is leaving
	// died says that it has counted as dead since its last word, and replaced that another master then took its address.
	died, replaced bool
}

func newContacts(self subject.Voter, members *cluster.Members, conn *rpc.Conn) *contacts {
	return &contacts{
		self: self, members: members, conn: conn, address: sync.OnceValue(members.Address), byID: map[string]*contact{},
	}
}

// word returns what this master says of itself.
func (c *contacts) word() subject.RolloutSync {
	return subject.RolloutSync{From: c.self, Address: c.address(), Leaving: c.leaving.Load()}
}

// hear takes in what a master has said of itself.
func (c *contacts) hear(word subject.RolloutSync) {
	c.mu.Lock()
	known := c.byID[word.From.ID]
	isNew := known == nil || known.Boot != word.From.Boot
	if isNew {
		if known != nil {
			c.lost = time.Now()
			c.members.Dismiss(known.Boot) // its master has started anew
		}
		c.noteReplaced(word)
		known = &contact{Voter: word.From, address: word.Address}
		c.byID[word.From.ID] = known
	}
	known.heard = time.Now()
	if word.Leaving {
		known.left = time.Now()
		c.lost = time.Now()
	}
	known.dead = !known.left.IsZero()
	known.died, known.replaced = known.dead, false
	c.mu.Unlock()
	if isNew {
		open := probe(word.Address) == nil
		c.mu.Lock()
		defer c.mu.Unlock()
		known.open = open
	}
}

// noteReplaced marks the master whose address a new one has taken, as after a restore. Its port is open again, and it
// never comes back. The caller holds c.mu.
func (c *contacts) noteReplaced(word subject.RolloutSync) {
	for _, old := range c.byID {
		inTime := old.died || old.open && time.Since(old.heard) < proofTime
		if old.ID != word.From.ID && old.address == word.Address && inTime {
			old.replaced = true
		}
	}
}

// sync tells a master what this one has of a rollout, which may be none, and returns what that master has.
func (c *contacts) sync(
	ctx context.Context, boot rpc.BootID, row subject.Rollout, length int,
) (subject.RolloutSync, error) {
	word, timeout := c.word(), helloTimeout
	if row.JID != "" {
		word.Rollout, word.Length = row, length
		timeout += syncTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	answer, err := subject.SyncRollouts.CallNode(ctx, c.conn, boot, word)
	if err == nil {
		c.hear(answer)
	}
	return answer, err
}

// refresh greets the masters in reach, and tries the ports of those that do not answer.
func (c *contacts) refresh(ctx context.Context) {
	began := time.Now()
	var all sync.WaitGroup
	for _, peer := range c.members.Peers() {
		all.Go(func() { _, _ = c.sync(ctx, peer.Boot, subject.Rollout{}, 0) }) // silence is dealt with below
	}
	all.Wait()
	c.mu.Lock()
	for _, known := range c.byID {
		provable := known.dead || known.open && time.Since(known.heard) < proofTime
		if known.heard.Before(began) && provable && !known.replaced {
			all.Go(func() { c.examine(known) })
		}
	}
	c.mu.Unlock()
	all.Wait()
}

// examine finds out whether a master that has not answered is dead.
func (c *contacts) examine(known *contact) {
	refused := errors.Is(probe(known.address), syscall.ECONNREFUSED)
	if refused {
		c.members.Dismiss(known.Boot)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if !known.dead {
		c.lost = time.Now()
	}
	inTime := known.dead || time.Since(known.heard) < proofTime
	known.dead = refused && inTime || time.Since(known.left) < proofTime
	known.died = known.died || known.dead
}

// of returns what is known of a master: its latest boot, and how long it has been silent.
func (c *contacts) of(master subject.Voter) (_ subject.Voter, _ reach, silence time.Duration) {
	if master.ID == c.self.ID {
		return c.self, present, 0
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	known := c.byID[master.ID]
	switch {
	case known == nil:
		return master, silent, time.Since(c.members.Started)
	case known.dead, known.replaced:
		return known.Voter, dead, time.Since(known.heard)
	case time.Since(known.heard) < store.MemberSilence:
		return known.Voter, present, time.Since(known.heard)
	}
	return known.Voter, silent, time.Since(known.heard)
}

// others returns the other masters that are present and keep up with the log.
func (c *contacts) others() (masters []subject.Voter) {
	peers := c.members.Peers()
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, peer := range peers {
		for _, known := range c.byID {
			if known.Boot == peer.Boot && !known.dead && time.Since(known.heard) < store.MemberSilence {
				masters = append(masters, known.Voter)
			}
		}
	}
	return masters
}

// candidates is others, for a master that may not have asked lately.
func (c *contacts) candidates(ctx context.Context) []subject.Voter {
	if len(c.others()) < len(c.members.Peers()) {
		c.refresh(ctx)
	}
	return c.others()
}

// count returns how many of some masters are present, and how many silent.
func (c *contacts) count(masters []subject.Voter) (here, unheard int) {
	for _, master := range masters {
		switch _, reach, _ := c.of(master); reach {
		case present:
			here++
		case silent:
			unheard++
		}
	}
	return here, unheard
}

// noteLoss starts the time in which minions look for another master.
func (c *contacts) noteLoss() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lost = time.Now()
}

// rejoining returns how much is left of that time.
func (c *contacts) rejoining() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	return max(cluster.RejoinTime-time.Since(c.lost), 0)
}

// leave tells the others that this master drives nothing any more.
func (c *contacts) leave() {
	c.leaving.Store(true)
	var all sync.WaitGroup
	for _, master := range c.others() {
		// One that misses this finds the port closed.
		all.Go(func() { _, _ = c.sync(context.Background(), master.Boot, subject.Rollout{}, 0) })
	}
	all.Wait()
}
