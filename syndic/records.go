package syndic

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/sys/sleep"
)

const (
	// noteInterval is the least time between two notes of what the master above holds.
	noteInterval = 200 * time.Millisecond
	// So many batches and bytes may be on their way up at once. That keeps a long link full, and stays below what
	// the master above lets wait for a link.
	windowBatches = 32
	windowBytes   = 24 << 20
	// holdBack is how long a site that is over its share sends only the returns that are waited for.
	holdBack = 5 * time.Second
)

// note stores what a feed says has been dealt with, once the master above has taken it.
func note(ctx context.Context, local *rpc.Conn, n subject.FedNote) error {
	if len(n.Rows) == 0 && n.Missed == 0 {
		return nil
	}
	_, err := subject.NoteFed.CallNode(ctx, local, local.Home(), n)
	return err
}

// readFeed is the Read of a loop that feeds a master above.
func readFeed(
	ctx context.Context, local *rpc.Conn, query subject.FeedQuery, q store.Query,
) (subject.Feed, store.Hint, error) {
	query.Query = q
	feed, err := subject.ReadFeed.CallNode(ctx, local, local.Home(), query)
	return feed, feed.Hint, err
}

// noteFed keeps in the site how far the master above has got, and what it has finished. That is for a later way by
// Salt's protocol, and for a master that asks again. A link that stands by does so too, since its master copies what
// another link carries.
func (l *busLink) noteFed(ctx context.Context) {
	for sums := map[rpc.BootID]uint64{}; ctx.Err() == nil; {
		if err := l.noteOnce(ctx, sums); err != nil && !errors.Is(err, rpc.ErrNoService) {
			l.log.Debug("cannot note which records have gone up", "master", l.address, "error", err)
		}
		sleep.For(ctx, noteInterval)
		select {
		case <-l.stored:
		case <-time.After(beatInterval):
		case <-ctx.Done():
		}
	}
}

// noteOnce is given the sums of the rows that it has noted before, and updates them.
func (l *busLink) noteOnce(ctx context.Context, sums map[rpc.BootID]uint64) error {
	boots, err := subject.ListBoots.CallNode(ctx, l.local, l.local.Home(), rpc.None{})
	if err != nil {
		return err
	}
	earlier := maps.Clone(sums)
	clear(sums)
	for _, boot := range boots {
		sums[boot] = earlier[boot]
	}
	rows, err := subject.AskFed.Start(ctx, l.up, subject.FedQuery{Secrets: *l.secrets.Load(), Sums: sums})()
	if err == nil {
		err = note(ctx, l.local, subject.FedNote{Above: l.address, Rows: rows})
	}
	if err != nil {
		return err
	}
	for boot, row := range rows {
		sums[boot] = row.Sum()
	}
	return nil
}

// lane is one way in which a log goes up a link.
type lane struct {
	*busLink
	query   subject.FeedQuery
	loop    store.Loop[subject.Feed]
	backlog *atomic.Uint64
	after   store.RecordID
	acks    chan func() error
	window  *semaphore.Weighted
}

func (l *busLink) newLane(identity subject.Identity, returns, urgent bool) *lane {
	n := &lane{busLink: l, backlog: &l.backlogs[0], query: subject.FeedQuery{
		Above: l.address, Returns: returns,
		Link: &subject.FeedLink{Site: l.site, Secrets: identity.Secrets(), Urgent: urgent},
	}}
	if returns {
		n.backlog = &l.backlogs[1]
	}
	if urgent {
		n.backlog = new(atomic.Uint64)
	}
	n.loop = store.Loop[subject.Feed]{
		Where: n.where, Take: n.send,
		Read: func(ctx context.Context, q store.Query) (subject.Feed, store.Hint, error) {
			return readFeed(ctx, l.local, n.query, q)
		},
	}
	return n
}

// sendLog feeds one log upward, until that fails for another reason than the site's share.
func (l *busLink) sendLog(ctx context.Context, identity subject.Identity, returns bool) error {
	all, urgent := l.newLane(identity, returns, false), l.newLane(identity, returns, true)
	for {
		start := time.Now()
		err := all.run(ctx, func() bool { return true })
		if rpc.CodeOf(err) != rpc.OverShare {
			return err
		}
		l.warn(ctx, fmt.Errorf("this site's records are held up, and only returns of jobs from above are sent: %w", err))
		if time.Since(start) > holdBack { // much has gone up since the other lane last asked
			urgent.loop.Forget()
		}
		start = time.Now()
		if err := urgent.run(ctx, func() bool { return time.Since(start) < holdBack }); err != nil {
			return err
		}
	}
}

// run sends without waiting for each batch to be stored.
func (n *lane) run(ctx context.Context, more func() bool) error {
	n.acks, n.window = make(chan func() error, windowBatches), semaphore.NewWeighted(windowBytes)
	sending, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var acknowledging sync.WaitGroup
	acknowledging.Go(func() {
		for ack := range n.acks { // each is called, also after a failure, to free what it holds
			if err := ack(); err != nil {
				fail(err)
			}
		}
	})
	for sending.Err() == nil && more() {
		if err := n.loop.Step(sending); err != nil {
			fail(err)
		}
	}
	close(n.acks)
	acknowledging.Wait()
	if sending.Err() != nil {
		n.loop.Forget()
	}
	return context.Cause(sending)
}

func (n *lane) where(ctx context.Context) (store.Position, error) {
	above, err := subject.AskPosition.Start(ctx, n.up, n.query.Link.Secrets)()
	n.query.Link.Keeps, n.after = above.Keeps, store.RecordID{}
	return above.Have, err
}

func (n *lane) send(ctx context.Context, feed subject.Feed) error {
	batch := feed.Batch
	if batch.Empty() {
		if len(n.acks) == 0 {
			n.backlog.Store(feed.Behind)
		}
		return nil
	}
	batch.Link, batch.After = n.up.ID, n.after
	if !batch.Urgent && len(batch.Packed) > 0 {
		n.after = feed.Last
	}
	size := int64(min(len(batch.Packed), windowBytes))
	if err := n.window.Acquire(ctx, size); err != nil {
		return err
	}
	wait := subject.SendFeed.Start(ctx, n.up, batch)
	n.backlog.Store(feed.Behind + 1)
	n.acks <- func() error {
		_, err := wait()
		n.window.Release(size)
		if err == nil && len(n.acks) == 0 {
			n.backlog.Store(feed.Behind)
		}
		select {
		case n.stored <- struct{}{}:
		default:
		}
		if err != nil && rpc.CodeOf(err) != rpc.OverShare { // which stores what fits, and tells of what was missed
			return err
		}
		return cmp.Or(note(ctx, n.local, feed.Note), err)
	}
	return nil
}
