package api

import (
	"context"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

const (
	// The hub keeps its latest pages within these bounds. A stream that is further behind reads the store.
	keptPages = 64
	keptBytes = 8 << 20
	// maxCatchUps streams read the store at once.
	maxCatchUps = 8
	pollTimeout = 20 * time.Second
	// The hub reads at most once in so long for each open stream, so that under load each write holds many events.
	pacePerStream = 200 * time.Microsecond
	retryPause    = 250 * time.Millisecond
)

// hub reads the events once for all streams.
type hub struct {
	server   *Server
	catchUps chan struct{}
	stalled  atomic.Int64
	joined   chan struct{} // wakes run
	life     context.Context
	stop     context.CancelFunc

	mu      sync.Mutex
	viewers map[string]*viewerGroup // by token
	byUser  map[string]int
	streams int
	pages   []*page
	bytes   int
	end     subject.Place
	reading bool // end is where the hub is
	// restarts counts the masters that the hub has read from, and wipes those that came with an emptied store.
	restarts, wipes int
	changed         chan struct{}
}

// viewerGroup is the streams of one token.
type viewerGroup struct {
	viewer  subject.Viewer
	streams int
	life    context.Context // ends with the token
	end     context.CancelFunc
}

func newHub(s *Server) *hub {
	h := &hub{
		server: s, catchUps: make(chan struct{}, maxCatchUps), joined: make(chan struct{}, 1),
		viewers: map[string]*viewerGroup{}, byUser: map[string]int{}, changed: make(chan struct{}),
	}
	h.life, h.stop = context.WithCancel(context.Background())
	return h
}

func (h *hub) size() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.streams
}

// join enters a stream, and returns the function that takes it out.
func (h *hub) join(admission subject.Admission) (*viewerGroup, func(), error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	rest := h.server.rest
	token := admission.Token.ID
	user := admission.Caller.Login + " " + admission.Caller.User
	switch {
	case h.byUser[user] >= rest.MaxStreamsPerUser:
		return nil, nil, &problem{
			status:     http.StatusTooManyRequests,
			reason:     "this user has max_streams_per_user streams open: close one, or raise it",
			retryAfter: 5 * time.Second,
		}
	case h.streams >= rest.MaxStreams:
		return nil, nil, &problem{
			status: http.StatusServiceUnavailable, reason: "max_streams streams are open: try again, or raise it",
			retryAfter: 5 * time.Second,
		}
	}
	a := h.viewers[token]
	if a == nil {
		a = &viewerGroup{viewer: subject.Viewer{Caller: admission.Caller, Token: token}}
		a.life, a.end = context.WithDeadline(h.life, admission.Token.Expire)
		h.viewers[token] = a
	}
	a.streams++
	h.streams++
	h.byUser[user]++
	select {
	case h.joined <- struct{}{}:
	default:
	}
	return a, func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		a.streams, h.streams = a.streams-1, h.streams-1
		if a.streams == 0 {
			a.end()
			delete(h.viewers, token)
		}
		h.byUser[user]--
		if h.byUser[user] == 0 {
			delete(h.byUser, user)
		}
	}, nil
}

// run reads for as long as there are streams, until ctx ends. Then it ends them.
func (h *hub) run(ctx context.Context) {
	defer h.stop()
	var last *rpc.Conn
	for ctx.Err() == nil {
		start := time.Now()
		viewerGroups := h.viewerGroups()
		if len(viewerGroups) == 0 {
			select {
			case <-h.joined:
			case <-ctx.Done():
			}
			continue
		}
		conn, err := h.server.master()
		if err == nil && (conn != last || !h.reading) {
			if err = h.locate(ctx, conn, last != nil && conn != last); err == nil {
				last = conn
			}
		}
		var p *page
		if err == nil {
			p, err = readPage(ctx, conn, h.end, pollTimeout, viewerGroups)
		}
		pause := retryPause
		if err == nil {
			h.add(p)
			pause = time.Duration(h.size())*pacePerStream - time.Since(start)
			if p.bytes > fullPage {
				continue
			}
		} else if ctx.Err() == nil {
			h.server.warnings.Warn(h.server.log,
				"events", "cannot read the events; the streams stay open, and miss none that is stored", "error", err)
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
}

// fullPage is a size at which more is likely to be waiting.
const fullPage = 512 << 10

func (h *hub) viewerGroups() []*viewerGroup {
	h.mu.Lock()
	defer h.mu.Unlock()
	all := make([]*viewerGroup, 0, len(h.viewers))
	for _, a := range h.viewers {
		all = append(all, a)
	}
	if len(all) == 0 {
		h.pages = nil
		h.bytes = 0
		h.reading = false
	}
	return all
}

// locate starts the hub at the newest event. After a restart of the master, the streams catch up with it by themselves.
func (h *hub) locate(ctx context.Context, conn *rpc.Conn, restarted bool) error {
	now, err := subject.FindPlace.CallNode(ctx, conn, conn.Home(), subject.Bookmark{})
	if err != nil {
		return err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if restarted && h.reading {
		h.restarts++
		if now.Place.Events < h.end.Events {
			h.wipes++
		}
	}
	h.pages = nil
	h.bytes = 0
	h.end = now.Place
	h.reading = true
	h.wake()
	return nil
}

func (h *hub) wake() {
	close(h.changed)
	h.changed = make(chan struct{})
}

func (h *hub) add(p *page) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if p.to == h.end {
		return
	}
	h.pages = append(h.pages, p)
	h.bytes += p.bytes
	h.end = p.to
	for len(h.pages) > 1 && (len(h.pages) > keptPages || h.bytes > keptBytes) {
		h.bytes -= h.pages[0].bytes
		h.pages[0], h.pages = nil, h.pages[1:]
	}
	h.wake()
}

// cursor is how far a stream has got.
type cursor struct {
	place           subject.Place
	restarts, wipes int
}

func (h *hub) cursorAt(place subject.Place) *cursor {
	h.mu.Lock()
	defer h.mu.Unlock()
	return &cursor{place, h.restarts, h.wipes}
}

// after returns the kept page that follows a cursor. With none, the stream is
// to wait if it gets a channel, and otherwise to read the store.
func (h *hub) after(c *cursor, a *viewerGroup) (*page, <-chan struct{}) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if c.restarts != h.restarts { // returns that are not stored have gone with the master
		c.restarts, c.place.Returns = h.restarts, 0
	}
	if c.wipes != h.wipes {
		c.wipes, c.place.Events = h.wipes, 0
	}
	if !h.reading || h.end.Within(c.place) {
		return nil, h.changed
	}
	for _, p := range slices.Backward(h.pages) {
		if p.from.Within(c.place) {
			if _, judged := p.shown[a]; judged {
				return p, nil
			}
			break
		}
	}
	return nil, nil
}

// next returns the page that follows a cursor, waiting until there is one or ctx ends.
func (h *hub) next(ctx context.Context, c *cursor, a *viewerGroup) *page {
	for ctx.Err() == nil {
		p, changed := h.after(c, a)
		if p == nil && changed == nil {
			p = h.catchUp(ctx, c.place, a)
		}
		if p != nil {
			return p
		}
		var retry <-chan time.Time
		if changed == nil {
			retry = time.After(retryPause)
		}
		select {
		case <-changed:
		case <-retry:
		case <-ctx.Done():
		}
	}
	return nil
}

// catchUp returns nil if it gets no further. The hub meets the same fault, and logs it.
func (h *hub) catchUp(ctx context.Context, place subject.Place, a *viewerGroup) *page {
	select {
	case h.catchUps <- struct{}{}:
		defer func() { <-h.catchUps }()
	case <-ctx.Done():
		return nil
	}
	if conn, err := h.server.master(); err == nil {
		if p, err := readPage(ctx, conn, place, 0, []*viewerGroup{a}); err == nil && p.to != place {
			return p
		}
	}
	return nil
}
