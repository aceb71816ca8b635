package subscriptions

import (
	"context"
	"errors"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
)

func (s *Service) readEvent(ctx context.Context, leased subject.Leased) (stored subject.StoredEvent, err error) {
	l := s.Events.Log
	if leased.Transient {
		l = s.Events.Returns
	}
	stored.Event, err = s.Events.Decode(ctx, l, leased.Record)
	stored.Expired, stored.Damaged = errors.Is(err, subject.ErrExpired), errors.Is(err, subject.ErrDamaged)
	if stored.Expired || stored.Damaged {
		err = nil
	}
	return stored, err
}

func (s *Service) findEvent(ctx context.Context, id string) (*subject.Leased, error) {
	r, l, err := s.Events.Find(ctx, id)
	if err != nil || subject.TagOf(r) == "" {
		return nil, err
	}
	r.Age = l.AgeOf(r)
	return &subject.Leased{Record: r, Seq: r.Seq, Transient: l != s.Events.Log}, nil
}

func (s *Service) findJob(ctx context.Context, search subject.JobSearch) (_ subject.JID, err error) {
	place := search.Seq
	if search.Transient {
		// The minute is for the event's time on the way here.
		if place, err = s.Events.Log.Seek(ctx, search.Age+time.Minute); err != nil {
			return "", err
		}
	}
	return s.earlier.find(ctx, s.Events.Log, place, search.Key)
}

func (s *Service) findRunner(ctx context.Context, search subject.RunnerSearch) (p subject.RunnerProgress, _ error) {
	for _, err := range s.Events.Log.Scan(ctx, subject.JobSubject(search.JID), 0) {
		if err != nil {
			return p, err
		}
		p.Starts++
	}
	if p.Starts == 0 {
		return p, nil
	}
	tag := "salt/run/" + search.JID + "/ret"
	if search.Wheel {
		tag = "salt/wheel/" + search.JID + "/ret"
	}
	record, found, err := s.Events.Returns.Last(ctx, subject.TagSubject(tag))
	if found {
		ret, _, _ := subject.OpenEvent(record) // the small fields are enough
		p.Ended = !wire.Entries(ret.Data).Get("interrupted").Truth()
	}
	return p, err
}

func (s *Service) recordReactions(ctx context.Context, reactions subject.Reactions) (rpc.None, error) {
	records := []store.Record{{Subject: subject.ReactionsSubject, Data: reactions.List}}
	return rpc.None{}, s.Events.Log.Append(ctx, append(records, s.Events.Records(reactions.Events...)...)...)
}

func (s *Service) readReactions(ctx context.Context, after uint64) (page subject.ReactionPage, _ error) {
	records, err := s.Events.Log.Read(ctx, subject.ReactionsSubject, after)
	for _, r := range records {
		page.Lists, page.Cursor = append(page.Lists, r.Data), r.Seq
	}
	return page, err
}
