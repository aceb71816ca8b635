package subscriber

import (
	"context"
	"fmt"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

// Item is a record that a consumer has taken.
type Item struct {
	store.Record
	// Tag is "" for a record that is no event.
	Tag string
	// Inherited says that part of its work may be done.
	Inherited bool
	// Master has given the record, and has been up since MasterStarted.
	Master        subject.Master
	MasterStarted time.Time

	conn     *rpc.Conn
	leased   subject.Leased
	received time.Time
	end      func(done bool)
}

func newItem(conn *rpc.Conn, master subject.Master, leased subject.Leased, received time.Time) *Item {
	return &Item{
		Record: leased.Record, Tag: subject.TagOf(leased.Record), Inherited: leased.Inherited, Master: master,
		conn: conn, leased: leased, received: received,
	}
}

// Find returns a stored event as an item that belongs to no consumer, or nil. Its Done and Release call ended.
func (h *Hub) Find(ctx context.Context, id string, ended func(done bool)) (*Item, error) {
	home := h.Home()
	leased, err := subject.FindEvent.CallNode(ctx, h.conn, home.Boot, id)
	if leased == nil {
		return nil, err
	}
	item := newItem(h.conn, home, *leased, time.Now())
	item.end = ended
	return item, nil
}

// Event reads the item's event. If the error is subject.ErrExpired, it is returned too, with only its small fields.
func (i *Item) Event(ctx context.Context) (subject.Event, error) {
	e, parts, err := subject.OpenEvent(i.Record)
	if err != nil || parts.Subject == "" {
		return e, err
	}
	stored, err := subject.ReadEvent.CallNode(ctx, i.conn, i.Master.Boot, i.leased)
	switch {
	case err != nil:
	case stored.Expired:
		err = subject.ErrExpired
	case stored.Damaged:
		err = fmt.Errorf("its data %w", subject.ErrDamaged)
	default:
		return stored.Event, nil
	}
	return e, fmt.Errorf("the event %s: %w", e.Tag, err)
}

// EarlierJob returns the job that has been started for this item under a key, or "".
func (i *Item) EarlierJob(ctx context.Context, key string) (subject.JID, error) {
	search := subject.JobSearch{Key: key, Seq: i.leased.Seq, Transient: i.leased.Transient, Age: i.AgeNow()}
	return subject.FindJob.CallNode(ctx, i.conn, i.Master.Boot, search)
}

// AgeNow returns how long ago the record was written.
func (i *Item) AgeNow() time.Duration { return i.Age.Total() + time.Since(i.received) }

// Done finishes the item.
func (i *Item) Done() { i.end(true) }

// Release leaves the item to another subscriber, or to the next start. It is for when Take's context has ended.
func (i *Item) Release() { i.end(false) }
