package runners

import (
	"context"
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
	keys  []string // sorted; those that are still to be loaded
	batch int      // how many of them one load takes
	load  func(ctx context.Context, keys []string) (wire.Fields, error)
	// release may be nil.
	release func()
}

func (l *listing) close() {
	if l.release != nil {
		l.release()
	}
}

// nextPage appends the next entries to page.
func (l *listing) nextPage(ctx context.Context, page wire.Fields) (wire.Fields, error) {
	for size := 0; len(l.keys) > 0 && size <= pageBytes; {
		n := min(l.batch, len(l.keys))
		entries, err := l.load(ctx, l.keys[:n])
		if err != nil {
			return nil, err
		}
		l.keys = l.keys[n:]
		page = append(page, entries...)
		size += entries.Size()
	}
	return page, nil
}

// list returns a listing as a runner's result: its first page if the caller will fetch the others, or else all of it.
func (e *Env) list(ctx context.Context, l *listing) (*value.Dict, error) {
	entries, err := l.nextPage(ctx, nil)
	if err == nil && len(l.keys) > 0 && e.pages != nil {
		if e.more = e.pages.keep(l); e.more != "" {
			return dictOf(entries), nil
		}
	}
	defer l.close()
	for err == nil && len(l.keys) > 0 {
		entries, err = l.nextPage(ctx, entries)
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

func (o *openListings) serve(ctx context.Context, query subject.ResultQuery) (subject.ResultPage, error) {
	o.mu.Lock()
	l := o.open[query.Token]
	o.mu.Unlock()
	if l == nil {
		return subject.ResultPage{}, subject.ErrResultGone
	}
	l.expiry.Reset(subject.ResultLease)
	if query.Renew {
		return subject.ResultPage{}, nil
	}
	l.reading.Lock()
	defer l.reading.Unlock()
	entries, err := l.nextPage(ctx, nil)
	last := len(l.keys) == 0
	if err != nil || last {
		o.drop(query.Token)
	}
	return subject.ResultPage{Entries: entries.Marshal(), Last: last}, err
}
