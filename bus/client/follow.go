package client

import (
	"context"
	"crypto/x509"
	"errors"
	"iter"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/sys/sleep"
)

const (
	// A position is stored after saveInterval if events have been yielded, and otherwise after idleInterval.
	saveInterval = 250 * time.Millisecond
	idleInterval = 30 * time.Second
	followWait   = 10 * time.Second
	// answerTimeout is what a master gets beyond the wait, and retryPause lies between two tries.
	answerTimeout = 10 * time.Second
	retryPause    = 250 * time.Millisecond
)

// Follow yields the events that have not been dealt with under a name, and then waits for more. The masters keep that
// position, so a program that starts again goes on where it was, on any of them. A new name starts at filter.Since,
// or else at the present. One program at a time should use a name.
//
// An event has been dealt with once the loop's body has ended for it, also by break. When the master goes away, Follow
// waits for it or another, and misses and repeats nothing. After a crash of the program, what it dealt with since its
// position was last stored is yielded again: as a rule, a quarter of a second's events.
//
// Where events have expired unread, it yields one with the tag natron/missed. An error is the last thing yielded.
// Events have no Position here, and filter.After must be 0.
func (c *Client) Follow(ctx context.Context, name string, filter Filter) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		if filter.After != 0 {
			yield(Event{}, errors.New("a position of After holds on one master only: give Follow a Since"))
			return
		}
		f := &follower{client: c, query: subject.FollowQuery{Name: name, Tags: filter.Tags}}
		opened, err := f.ask(ctx, subject.FollowQuery{Name: name, Open: true, Since: filter.Since})
		if err != nil {
			yield(Event{}, err)
			return
		}
		f.query.Have, f.saved = store.Union(opened.Passed), time.Now()
		err = f.run(ctx, yield)
		f.save()
		if err != nil {
			yield(Event{}, err)
		}
	}
}

// Forget drops the position that Follow keeps under a name.
func (c *Client) Forget(ctx context.Context, name string) error {
	conn, err := c.connection()
	if err == nil {
		_, err = subject.ForgetFollower.Call(ctx, conn, subject.FollowQuery{Name: name})
	}
	return err
}

// follower owns a position while Follow runs.
type follower struct {
	client *Client
	query  subject.FollowQuery
	// saved is when the position was last stored, and unsaved says that events have been yielded since.
	saved   time.Time
	unsaved bool
}

// run returns nil if the loop has been left.
func (f *follower) run(ctx context.Context, yield func(Event, error) bool) error {
	for {
		page, err := f.next(ctx)
		if err != nil {
			return err
		}
		more := true
		if page.Missed > 0 {
			data := map[string]any{"consumer": f.query.Name, "records": int(page.Missed)}
			more, f.unsaved = yield(eventOf(subject.NewEvent(subject.MissedTag, data), 0), nil), true
		}
		f.query.Have.Join(page.Passed)
		for i := 0; more && i < len(page.Events); i++ {
			e := page.Events[i]
			more, f.unsaved = yield(eventOf(e.Event, 0), nil), true
			f.query.Have.Join(store.Position{e.Boot: {e.Span}})
			if more && time.Since(f.saved) > saveInterval {
				f.save()
			}
		}
		if !more {
			return nil
		}
		f.query.Hints = page.Hints
	}
}

// next reads a page, and stores the position on the way if that is due.
func (f *follower) next(ctx context.Context) (subject.Followed, error) {
	query := f.query
	query.Timeout = followWait
	query.Save = f.unsaved && time.Since(f.saved) > saveInterval || time.Since(f.saved) > idleInterval
	if f.unsaved && !query.Save {
		query.Timeout = saveInterval
	}
	page, err := f.ask(ctx, query)
	if err == nil && query.Save {
		f.saved, f.unsaved = time.Now(), false
	}
	return page, err
}

// save tries once to store the position. If that fails, a later Follow repeats some events.
func (f *follower) save() {
	conn, err := f.client.connection()
	if err == nil {
		ctx, cancel := context.WithTimeout(context.Background(), answerTimeout)
		defer cancel()
		query := f.query
		query.Save, query.Last = true, true
		_, err = subject.FollowEvents.Call(ctx, conn, query)
	}
	f.saved, f.unsaved = time.Now(), err != nil
}

// ask tries until a master answers or refuses.
func (f *follower) ask(ctx context.Context, query subject.FollowQuery) (page subject.Followed, _ error) {
	for {
		conn, err := f.client.connection()
		if errors.Is(err, ErrRefused) || errors.Is(err, ErrClosed) || errors.As(err, new(x509.UnknownAuthorityError)) {
			return page, err
		}
		if err == nil {
			limited, cancel := context.WithTimeout(ctx, query.Timeout+answerTimeout)
			page, err = subject.FollowEvents.CallNode(limited, conn, conn.Home(), query)
			cancel()
		}
		if code := rpc.CodeOf(err); err == nil || code != "" && code != rpc.Unavailable {
			return page, err
		}
		if !sleep.For(ctx, retryPause) {
			return page, ctx.Err()
		}
	}
}
