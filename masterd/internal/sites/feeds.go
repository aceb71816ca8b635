package sites

import (
	"context"
	"errors"
	"fmt"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"maps"
	"slices"
	"sync"
)

// A master above knows what it has of a site only by the site's name, and only on a link. So the site
// keeps how far each way up has got, and what has gone by one way is not sent again by the next.

// way is how one of the site's logs goes to one master above. It is stored.
type way struct {
	Above   string `msgpack:"above"` // as syndic_master has it
	Returns bool   `msgpack:"returns"`
	// Cluster keeps the rows of two sites apart when they are joined. It is "" for the start that Above was given.
	Cluster string `msgpack:"cluster"`
	Link    string `msgpack:"link"` // the site's name there; "" on Salt's protocol
}

func (w way) key() string { return subject.Digest(w.Above, fmt.Sprint(w.Returns), w.Cluster, w.Link) }

// progress is how far a way has got, by the site's own boots. It is stored.
type progress struct {
	Way   way         `msgpack:"way"`
	Marks store.Marks `msgpack:"marks"`
}

// feeds gives the site's syndics what is to go up.
type feeds struct {
	*Service
	progress *store.Table[progress]
	listed   *store.Table[[]string] // the masters above, by syndic
	writing  sync.Mutex
}

func (s *Service) serveFeeds(conn *rpc.Conn) error {
	f := &feeds{
		Service: s, progress: store.OpenTable[progress](s.State, "above"),
		listed: store.OpenTable[[]string](s.State, "listed"),
	}
	return errors.Join(
		subject.ReadFeed.Serve(conn, 64, f.read), subject.KeepProgress.Serve(conn, 16, f.keep),
		subject.NoteHeld.Serve(conn, 16, f.noteHeld), subject.ListAbove.Serve(conn, 16, f.list),
	)
}

func (f *feeds) identity() subject.Identity {
	identity, _ := f.Sites.Identities.Get("")
	return identity
}

func (f *feeds) read(ctx context.Context, query subject.FeedQuery) (subject.Feed, error) {
	return f.Feed(ctx, query, f.floor)
}

func (f *feeds) floor(query subject.FeedQuery) (Floor, error) {
	identity := f.identity()
	if query.Site != "" && identity.Site != "" && query.Site != identity.Site {
		return Floor{}, fmt.Errorf("the site is now named %s, and they go up once it is linked under that name",
			identity.Site)
	}
	// A link goes by the marks above for its own name, so that it refills a master that has lost records.
	gone := f.gone(func(w way) bool {
		return w.Above == query.Above && w.Returns == query.Returns && (w.Link == "" || w.Link != query.Site)
	})
	return Floor{Since: identity.Since, Gone: gone}, nil
}

// gone returns how far any of some ways has got.
func (f *feeds) gone(counts func(way) bool) map[rpc.BootID]store.Tick {
	gone := map[rpc.BootID]store.Tick{}
	for _, p := range f.progress.All() {
		if counts(p.Way) {
			raise(gone, p.Marks.Newest)
		}
	}
	return gone
}

func raise(ticks, to map[rpc.BootID]store.Tick) {
	for run, tick := range to {
		ticks[run] = max(ticks[run], tick)
	}
}

// advance stores marks unless they tell nothing new. No tick goes back.
func (f *feeds) advance(ctx context.Context, w way, marks store.Marks) error {
	f.writing.Lock()
	defer f.writing.Unlock()
	old, _ := f.progress.Get(w.key())
	next := store.Marks{Newest: map[rpc.BootID]store.Tick{}, Cursors: marks.Cursors}
	raise(next.Newest, old.Marks.Newest)
	raise(next.Newest, marks.Newest)
	f.Forget(next)
	if maps.Equal(next.Newest, old.Marks.Newest) && maps.Equal(next.Cursors, old.Marks.Cursors) {
		return nil
	}
	return f.progress.Put(ctx, w.key(), progress{w, next})
}

func (f *feeds) keep(ctx context.Context, p subject.Progress) (_ store.Marks, err error) {
	w := way{Above: p.Above, Returns: p.Returns, Cluster: f.identity().Cluster}
	if len(p.Marks.Cursors) > 0 {
		err = f.advance(ctx, w, p.Marks)
	}
	kept, _ := f.progress.Get(w.key())
	return kept.Marks, err
}

func (f *feeds) noteHeld(ctx context.Context, h subject.Holding) (_ rpc.None, err error) {
	for _, returns := range []bool{false, true} {
		w := way{Above: h.Above, Returns: returns, Cluster: f.identity().Cluster, Link: h.Site}
		err = errors.Join(err, f.advance(ctx, w, store.Marks{Newest: f.OwnRuns(h, returns)}))
	}
	return rpc.None{}, err
}

// list gives a start to each master that no syndic has listed. One that replaces others may be one of them under
// another address, and one that is new altogether may have copied from any.
// So it counts as having what all of those have had.
func (f *feeds) list(ctx context.Context, listing subject.Listing) (rpc.None, error) {
	old, _ := f.listed.Get(listing.Syndic)
	if slices.Equal(old, listing.Above) {
		return rpc.None{}, nil
	}
	var known []string
	for _, above := range f.listed.All() {
		known = append(known, above...)
	}
	replaced := without(old, listing.Above)
	ways := map[way]bool{}
	fed := map[string]bool{}
	for _, p := range f.progress.All() {
		ways[way{Returns: p.Way.Returns, Link: p.Way.Link}] = true
		fed[p.Way.Above] = true
	}
	for _, above := range without(listing.Above, known) {
		sources := replaced
		if len(sources) == 0 && !fed[above] { // one that is back in the list goes on where it was
			sources = known
		}
		for w := range ways {
			w.Above = above
			if err := f.advance(ctx, w, store.Marks{Newest: f.goneToAll(sources, w)}); err != nil {
				return rpc.None{}, err
			}
		}
	}
	return rpc.None{}, f.listed.Put(ctx, listing.Syndic, listing.Above)
}

// goneToAll returns how far the ways like one have got with the slowest of some masters.
func (f *feeds) goneToAll(masters []string, like way) (least map[rpc.BootID]store.Tick) {
	for i, above := range masters {
		gone := f.gone(func(w way) bool { return w.Above == above && w.Returns == like.Returns && w.Link == like.Link })
		if i == 0 {
			least = gone
		}
		for run, tick := range least {
			least[run] = min(tick, gone[run])
		}
	}
	maps.DeleteFunc(least, func(_ rpc.BootID, tick store.Tick) bool { return tick == 0 })
	return least
}

func without(all, some []string) []string {
	return slices.DeleteFunc(slices.Clone(all), func(one string) bool { return slices.Contains(some, one) })
}
