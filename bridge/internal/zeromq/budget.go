package zeromq

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"golang.org/x/sync/semaphore"
)

const (
	// requestBudget, or twice the largest request if that is more, bounds all large requests from their header to their
	// answer.
	requestBudget = 1 << 30
	// replyBudget bounds all replies of over largeReply until they are sent.
	replyBudget = 512 << 20
	largeReply  = 1 << 20
	// budgetTimeout is how long a large message waits for its bytes.
	budgetTimeout = time.Minute
)

var (
	errBudgetFull = fmt.Errorf("the memory for large messages stayed full for %v", budgetTimeout)
	errOverShare  = errors.New("this minion's other large messages fill its share of the memory")
)

// budget bounds the memory of large messages, which are admitted in order of arrival.
// No holder may have over half, so that one who stalls keeps nobody out.
type budget struct {
	share int
	all   *semaphore.Weighted

	mu   sync.Mutex
	held map[subject.MinionID]int
}

func newBudget(bytes int) *budget {
	return &budget{share: bytes / 2, all: semaphore.NewWeighted(int64(bytes)), held: map[subject.MinionID]int{}}
}

// take waits for n bytes. It fails at once if they would take the holder past its share.
func (b *budget) take(ctx context.Context, holder subject.MinionID, n int) (release func(), err error) {
	n = min(n, b.share)
	if !b.count(holder, n) {
		return nil, errOverShare
	}
	if err := acquire(ctx, b.all, n); err != nil {
		b.count(holder, -n)
		return nil, err
	}
	return func() {
		b.count(holder, -n)
		b.all.Release(int64(n))
	}, nil
}

func (b *budget) count(holder subject.MinionID, n int) (fits bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.held[holder]+n > b.share {
		return false
	}
	b.held[holder] += n
	if b.held[holder] == 0 {
		delete(b.held, holder)
	}
	return true
}

func acquire(ctx context.Context, capacity *semaphore.Weighted, n int) error {
	err := capacity.Acquire(ctx, int64(n))
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return errBudgetFull
	case err != nil:
		return net.ErrClosed
	}
	return nil
}

// budgets are those of one bridge.
type budgets struct {
	requests, replies *budget
	// unauthenticated queues the connections on which no minion has proved itself, as one holder of requests.
	// A minion's first request on a new connection is among them, so they wait where a minion would be refused.
	unauthenticated *semaphore.Weighted
}

func newBudgets(largestRequest int) budgets {
	requests := newBudget(max(requestBudget, 2*largestRequest))
	return budgets{requests, newBudget(replyBudget), semaphore.NewWeighted(int64(requests.share))}
}

// forRequest waits until a peer may send a message of n bytes. The peer holds them until it releases them.
func (b budgets) forRequest(p *peer, n int) error {
	ctx, cancel := context.WithTimeout(p.open, budgetTimeout)
	defer cancel()
	if p.minion == "" {
		if err := acquire(ctx, b.unauthenticated, n); err != nil {
			return err
		}
		p.holds = append(p.holds, func() { b.unauthenticated.Release(int64(n)) })
	}
	return p.hold(b.requests.take(ctx, p.minion, n))
}

// forReply is forRequest for a reply that has been made.
func (b budgets) forReply(p *peer, n int) error {
	if n <= largeReply {
		return nil
	}
	ctx, cancel := context.WithTimeout(p.open, budgetTimeout)
	defer cancel()
	return p.hold(b.replies.take(ctx, p.minion, n))
}

func (p *peer) hold(release func(), err error) error {
	if err == nil {
		p.holds = append(p.holds, release)
	}
	return err
}

// release gives back the bytes that a peer holds, the last first.
func (p *peer) release() {
	for _, release := range slices.Backward(p.holds) {
		release()
	}
	p.holds = nil
}
