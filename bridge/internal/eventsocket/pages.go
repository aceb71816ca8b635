package eventsocket

import (
	"context"
	"sync"

	"github.com/natron-salt/natron/internal/busapi/jobclient"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

// maxReads pages are read from the store at once.
// Only those at a log's end wait for events, and their readers share them.
const maxReads = 8

// position is a place in the log of events, or in that of job_cache: False.
type position struct {
	returns bool
	after   uint64
}

// page holds the frames of the events behind a position.
type page struct {
	holders int // under pages.mu
	abandon context.CancelFunc

	ready  chan struct{} // closed once the rest is set
	frames [][]byte
	next   position
	err    error
}

// pages lets all the readers at one position share one copy, so that a large event is not in memory once for each.
type pages struct {
	conn       *rpc.Conn
	withLength bool
	reads      chan struct{}

	mu   sync.Mutex
	held map[position]*page
}

func newPages(conn *rpc.Conn, withLength bool) *pages {
	return &pages{conn: conn, withLength: withLength, reads: make(chan struct{}, maxReads), held: map[position]*page{}}
}

// ends returns the end of each log.
func (ps *pages) ends(ctx context.Context) ([]position, error) {
	events, err := subject.ReplayEvents.Call(ctx, ps.conn, subject.ReplayQuery{Locate: true})
	if !events.Split {
		return []position{{after: events.End}}, err
	}
	returns, err := subject.ReplayEvents.Call(ctx, ps.conn, subject.ReplayQuery{Locate: true, Returns: true})
	return []position{{after: events.End}, {returns: true, after: returns.End}}, err
}

// pass waits for the page at a position, gives it to send, and returns the position behind it.
func (ps *pages) pass(ctx context.Context, at position, send func(frames [][]byte) error) (position, error) {
	p := ps.hold(ctx, at)
	defer ps.release(at, p)
	select {
	case <-p.ready:
	case <-ctx.Done():
		return at, ctx.Err()
	}
	if p.err != nil {
		return at, p.err
	}
	return p.next, send(p.frames)
}

func (ps *pages) hold(ctx context.Context, at position) *page {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	p := ps.held[at]
	if p == nil {
		p = &page{ready: make(chan struct{})}
		ctx, p.abandon = context.WithCancel(context.WithoutCancel(ctx)) // the first reader may leave before the others
		ps.held[at] = p
		go func() {
			defer close(p.ready)
			p.frames, p.next, p.err = ps.read(ctx, at)
			if p.err != nil || len(p.frames) == 0 {
				ps.forget(at, p) // or its readers would get it again when they ask anew
			}
		}()
	}
	p.holders++
	return p
}

func (ps *pages) release(at position, p *page) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	p.holders--
	if p.holders == 0 {
		p.abandon()
		if ps.held[at] == p {
			delete(ps.held, at)
		}
	}
}

func (ps *pages) forget(at position, p *page) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if ps.held[at] == p {
		delete(ps.held, at)
	}
}

func (ps *pages) read(ctx context.Context, at position) (frames [][]byte, next position, err error) {
	select {
	case ps.reads <- struct{}{}:
		defer func() { <-ps.reads }()
	case <-ctx.Done():
		return nil, at, ctx.Err()
	}
	events, after, err := jobclient.NextEvents(ctx, ps.conn, at.returns, at.after)
	for _, e := range events {
		frames = append(frames, frame(e.Event, ps.withLength))
	}
	return frames, position{at.returns, after}, err
}
