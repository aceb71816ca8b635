package runners

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

const (
	// pageBytes is where a page ends. It is no less than what a runner's event keeps.
	pageBytes = 1 << 20
	// maxOpenListings bounds the results that are being read in pages. Further ones are given whole.
	maxOpenListings = 64
)

// A listing is a result that maps keys to values, which are loaded a few at a time.
// A caller that reads pages thus costs the master no more memory for a large result than for a small one.
type listing struct {
	keys  []string // sorted
	next  int      // the first of them that is still to be loaded
	batch int      // how many of them one load takes
	load  loader
	// loadPacked gives the values as subject.ReadPackedResult has them. It may be nil.
	loadPacked loader
	// release may be nil.
	release func()
}

type loader func(ctx context.Context, keys []string) (wire.Fields, error)

func (l *listing) close() {
	if l.release != nil {
		l.release()
	}
}

func (l *listing) hasMore() bool { return l.next < len(l.keys) }

// nextPage appends the next entries to page.
func (l *listing) nextPage(ctx context.Context, load loader, page wire.Fields) (wire.Fields, error) {
	for size := 0; l.hasMore() && size <= pageBytes; {
		end := min(l.next+l.batch, len(l.keys))
		entries, err := load(ctx, l.keys[l.next:end])
		if err != nil {
			return nil, err
		}
		l.next = end
		page = append(page, entries...)
		size += entries.Size()
	}
	return page, nil
}

// list returns a listing as a runner's result: its first page if the caller will fetch the others, or else all of it.
func (e *Env) list(ctx context.Context, l *listing) (*value.Dict, error) {
	entries, err := l.nextPage(ctx, l.load, nil)
	if err != nil {
		l.close()
		return nil, err
	}
	if l.hasMore() && e.offer(l) {
		return dictOf(entries), nil
	}
	return l.rest(ctx, entries)
}

// listAt returns a spool as the map at a path of a runner's result. That is empty if the caller will fetch its pages.
func (e *Env) listAt(ctx context.Context, s *spool, path ...string) (*value.Dict, error) {
	l := s.listing()
	if s.overflows() && e.offer(l, path...) {
		return value.NewDict(), nil
	}
	return l.rest(ctx, nil)
}

// offer keeps a listing for a caller that reads pages, and reports whether it has.
func (e *Env) offer(l *listing, path ...string) bool {
	if e.pages == nil {
		return false
	}
	token := e.pages.keep(l)
	if token != "" {
		e.more = subject.MoreResult{Node: e.Members.Boot, Token: token, Path: path, Packed: l.loadPacked != nil}
	}
	return token != ""
}

// rest returns the given entries with all further ones, and closes the listing.
func (l *listing) rest(ctx context.Context, entries wire.Fields) (_ *value.Dict, err error) {
	defer l.close()
	for err == nil && l.hasMore() {
		entries, err = l.nextPage(ctx, l.load, entries)
	}
	return dictOf(entries), err
}

// dictOf leaves the values encoded.
func dictOf(entries wire.Fields) *value.Dict {
	d := value.SizedDict(len(entries))
	for _, entry := range entries {
		d.Set(entry.Key, entry.Value)
	}
	return d
}

// openListings holds the listings whose callers have had a first page, by token.
type openListings struct {
	mu   sync.Mutex
	open map[string]*openListing
}

type openListing struct {
	reading sync.Mutex
	*listing
	expiry *time.Timer
}

// keep returns the token for a listing's further pages, or "" if there is no room.
func (o *openListings) keep(l *listing) string {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.open) >= maxOpenListings {
		return ""
	}
	token := rpc.RandomHex(16)
	o.open[token] = &openListing{listing: l, expiry: time.AfterFunc(subject.ResultLease, func() { o.drop(token) })}
	return token
}

func (o *openListings) drop(token string) {
	o.mu.Lock()
	l := o.open[token]
	delete(o.open, token)
	o.mu.Unlock()
	if l != nil {
		l.expiry.Stop()
		l.close()
	}
}

func (o *openListings) serve(ctx context.Context, query subject.ResultQuery) (rpc.Encoded, error) {
	return o.answer(ctx, query, false)
}

func (o *openListings) servePacked(ctx context.Context, query subject.ResultQuery) (rpc.Encoded, error) {
	return o.answer(ctx, query, true)
}

func (o *openListings) answer(ctx context.Context, query subject.ResultQuery, packed bool) (rpc.Encoded, error) {
	o.mu.Lock()
	l := o.open[query.Token]
	o.mu.Unlock()
	if l == nil {
		return nil, subject.ErrResultGone
	}
	l.expiry.Reset(subject.ResultLease)
	if query.Renew {
		return rpc.Encoded(wire.Fields{}.Marshal()), nil
	}
	l.reading.Lock()
	defer l.reading.Unlock()
	load := l.load
	if packed {
		load = l.loadPacked
	}
	if load == nil {
		return nil, errors.New("this result has no packed pages")
	}
	entries, err := l.nextPage(ctx, load, nil)
	switch {
	case err != nil, len(entries) == 0 && !query.Repeat:
		o.drop(query.Token)
	case len(entries) == 0:
		l.next = 0
	}
	return rpc.Encoded(entries.Marshal()), err
}
