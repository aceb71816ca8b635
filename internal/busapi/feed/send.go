// Package feed carries a site's records to the level above, with the loop of package store.
//
// On a link the master above says what it has, and takes the records under their own ids. Salt's protocol has no such
// question, so there the site goes by its own notes. What has gone by one way is not sent again by the other.
// A site is not trusted: its ids get a prefix, its events are written anew, and its records are charged to a budget.
package feed

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/klauspost/compress/s2"

	"github.com/natron-salt/natron/internal/busapi/cluster"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/busapi/upgrade"
)

// Deps is what the package uses of its master's store.
type Deps struct {
	Events     *cluster.Events
	State      *store.State
	Fed        *store.Table[subject.Fed]
	Identities *store.Table[subject.Identity]
	Listed     *store.Table[[]string]
	Consumers  *store.Table[subject.Consumers]
	Done       *store.Table[subject.Done]
}

// DepsOf picks them from all tables.
func DepsOf(events *cluster.Events, state *store.State, t *cluster.Tables) Deps {
	return Deps{events, state, t.Fed, t.Identities, t.Listed, t.Consumers, t.Done}
}

// Sender reads a site's records for the masters above. It runs in each master of the site.
type Sender struct {
	Deps
	// Master is this master's name, and NameOf returns how the minion of a return is shown.
	Master string
	NameOf func(subject.Event) subject.MinionID
	// Wait is how long an empty Read is held.
	Wait time.Duration
}

// Read answers subject.ReadFeed.
func (s *Sender) Read(ctx context.Context, query subject.FeedQuery) (feed subject.Feed, _ error) {
	l := s.Events.Log
	if query.Returns {
		l = s.Events.Returns
	}
	if query.Link != nil && query.Query.Hint.Boot == "" {
		earlier := upgrade.HeldAbove(query.Query.Have, query.Link.Site, l)
		if err := s.Note(ctx, settling(query.Above, earlier, 0)); err != nil {
			return feed, err
		}
	}
	if query.Query.Hint.Boot == "" {
		l.NoteHeld(query.Query.Have)
		query.Query.Have = store.Union(query.Query.Have, s.withheld(query, l.Position().Boots()))
	}
	batch, err := l.Next(ctx, query.Query, s.Wait)
	if err != nil {
		return feed, err
	}
	l.NoteSent(batch.Records)
	// The records may come from a master that has just been met, and whose notes have come just ahead of them.
	if err := s.checkIdentity(query.Link); err != nil {
		return feed, err
	}
	records := slices.DeleteFunc(batch.Records, s.withheld(query, store.PositionOf(batch.Records).Boots()).Holds)
	gone := store.Position{}
	for boot, spans := range batch.Gone {
		gone.Set(boot, spans.Without(s.row(query.Above, boot).Linked))
	}
	feed = subject.Feed{Hint: batch.Hint, Behind: batch.Behind}
	switch {
	case query.Link == nil:
		var lost uint64
		lost, err = s.decode(ctx, l, records, &feed)
		feed.Note = settling(query.Above, store.Union(gone, store.PositionOf(records)), l.Missed(gone)+lost)
	case query.Link.Urgent:
		err = s.pack(query, slices.DeleteFunc(records, func(r store.Record) bool { return !awaited(r) }), &feed)
	default:
		feed.Note = settling(query.Above, gone, l.Missed(gone))
		err = s.pack(query, records, &feed)
	}
	return feed, err
}

func (s *Sender) checkIdentity(link *subject.FeedLink) error {
	identity, _ := s.Identities.Get("")
	switch {
	case link == nil:
	case identity.Site != "" && identity.Site != link.Site:
		return fmt.Errorf("the site is now named %s, and they go up once it is linked under that name", identity.Site)
	case !slices.Equal(identity.Secrets(), link.Secrets):
		return errors.New("the site has been joined with another, and they go up once it is linked as that")
	}
	return nil
}

func (s Deps) row(above string, boot rpc.BootID) subject.Fed {
	row, _ := s.Fed.Get(subject.FedName(above, boot))
	return row
}

// withheld returns the records of some boots that do not go up, whatever the master above says that it has.
func (s *Sender) withheld(query subject.FeedQuery, boots []rpc.BootID) store.Position {
	identity, _ := s.Identities.Get("")
	withheld := store.Position{}
	for _, boot := range boots {
		row := s.row(query.Above, boot)
		spans := row.Settled.Union(identity.Before[boot])
		if query.Link == nil { // no receipt can go with them
			done, _ := s.Done.Get(string(boot))
			spans = spans.Union(row.Linked).Union(done[higherLevels])
		}
		withheld.Set(boot, spans)
	}
	return withheld
}

// awaited reports whether a record is all or part of a return for a job from above.
func awaited(r store.Record) bool {
	return r.Upper != "" && (subject.IsReturn(r.Subject) || subject.IsPart(r.Subject))
}

// goesUp leaves out the site's private records, and what it says of a job from above, which tells of that itself.
func goesUp(r store.Record) bool {
	kind, _, _ := strings.Cut(r.Subject, ".")
	return awaited(r) || r.Upper == "" && (kind == "ev" || kind == "part" || kind == "job")
}

func (s *Sender) pack(query subject.FeedQuery, records []store.Record, feed *subject.Feed) error {
	link := query.Link
	feed.Batch = subject.FeedBatch{
		Secret: link.Secrets[0], Urgent: link.Urgent, Missed: feed.Note.Missed,
		Receipts: s.receiptsFor(query.Above, store.PositionOf(records)),
	}
	for i, r := range records {
		finished := feed.Batch.Receipts[r.ID.Boot][allLevels].Has(lift("", r).ID.N)
		if !goesUp(r) || finished && link.Keeps > 0 && r.Age.Measured > link.Keeps {
			records[i] = r.Voided()
		}
	}
	if records = store.Collapse(records); len(records) == 0 {
		return nil
	}
	body, err := rpc.Encode(records)
	feed.Batch.Packed, feed.Last = s2.Encode(nil, body), records[len(records)-1].ID
	return err
}

// decode adds the events among records to a feed, and returns how many can no longer be read.
func (s *Sender) decode(
	ctx context.Context, l *store.Log, records []store.Record, feed *subject.Feed,
) (lost uint64, _ error) {
	for _, r := range records {
		if subject.TagOf(r) == "" {
			continue
		}
		e, err := s.Events.Decode(ctx, l, r)
		if errors.Is(err, subject.ErrExpired) || errors.Is(err, subject.ErrDamaged) {
			lost++
			continue
		} else if err != nil {
			return 0, err
		}
		feed.Events = append(feed.Events, e)
		feed.Names = append(feed.Names, s.NameOf(e))
	}
	return lost, nil
}
