package sites

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/saltcache"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/shlex"
	"github.com/natron-salt/natron/internal/python/value"
)

// keepWaiting records that an id has asked to be a syndic, and returns its refusal.
func (s *Service) keepWaiting(ctx context.Context, id subject.MinionID) error {
	s.deciding.Lock()
	defer s.deciding.Unlock()
	if _, known := s.Sites.Admissions.Get(id); !known && !s.Sites.MayBeSyndic(id) {
		// It counts as the oldest write, so that a decision which another master has just taken stands.
		waiting := s.Sites.Admissions.Record(id, subject.SyndicWaiting)
		waiting.Tick = max(s.Sites.Admissions.Written(id), s.Keys.LastDeletion(id)) + 1
		if err := s.State.Append(ctx, waiting); err != nil {
			return err
		}
		s.tellAdmission(id, subject.SyndicWaiting)
	}
	return refuse("%s is not admitted as a syndic: on the master above, run `natron site accept %s` "+
		"or add it to bus.sites", id, shlex.Quote(id))
}

func (s *Service) tellAdmission(id subject.MinionID, admission subject.SyndicState) {
	s.Events.Note(subject.NewEvent("natron/syndic/"+id+"/"+string(admission), value.NewDict("id", id)))
}

// decide answers DecideSyndic.
func (s *Service) decide(ctx context.Context, syndic subject.Syndic) (_ rpc.None, err error) {
	id := syndic.ID
	known := slices.ContainsFunc(s.syndics(), func(other subject.Syndic) bool { return other.ID == id })
	switch removes := syndic.Admission == subject.SyndicRemoved; {
	case !wire.ValidID(id):
		err = fmt.Errorf("%.100q cannot be an id: give the id of the syndic, as `salt-key -L` shows it", id)
	case !removes && !s.cfg.OrderMasters:
		err = errors.New("this master takes no syndics: set order_masters: True, and restart it")
	case removes && slices.Contains(s.cfg.Bus.Sites, id):
		err = fmt.Errorf("bus.sites admits %s: take it out there, and restart the masters", id)
	case removes && !known:
		err = fmt.Errorf("there is no syndic %s: `natron site list` shows them", id)
	}
	if err != nil {
		return rpc.None{}, err
	}
	s.deciding.Lock()
	err = s.Sites.Admissions.Put(ctx, id, syndic.Admission)
	s.deciding.Unlock()
	if err != nil {
		return rpc.None{}, err
	}
	s.log.Info("a syndic is "+string(syndic.Admission), "syndic", id)
	s.tellAdmission(id, syndic.Admission)
	s.Gate.CutLinks()
	s.State.AwaitCopy(ctx)
	return rpc.None{}, nil
}

func (s *Service) listSyndics(context.Context, rpc.None) ([]subject.Syndic, error) {
	return s.syndics(), nil
}

func (s *Service) syndics() (all []subject.Syndic) {
	admissions, grants := maps.Collect(s.Sites.Admissions.All()), maps.Collect(s.Sites.Grants.All())
	ids := slices.Concat(slices.Collect(maps.Keys(admissions)), slices.Collect(maps.Keys(grants)), s.cfg.Bus.Sites)
	slices.Sort(ids)
	for _, id := range slices.Compact(ids) {
		syndic := subject.Syndic{
			ID: id, Admission: cmp.Or(admissions[id], subject.SyndicRemoved), Site: grants[id].Site,
			Configured: slices.Contains(s.cfg.Bus.Sites, id),
		}
		if s.Sites.MayBeSyndic(id) {
			syndic.Admission = subject.SyndicAdmitted
		}
		all = append(all, syndic)
	}
	return all
}

// lapsedAdmissions returns the deletions of those that are older than a deletion of their key,
// so that whoever takes the id next inherits nothing.
func (s *Service) lapsedAdmissions() (deletions []store.Record) {
	for id := range s.Sites.Admissions.All() {
		if s.Sites.Admissions.Written(id) < s.Keys.LastDeletion(id) {
			deletions = append(deletions, s.Sites.Admissions.Deletion(id))
		}
	}
	return deletions
}

// adoptSyndics admits those that salt-master has had returns from, since their keys were accepted.
func (s *Service) adoptSyndics(ctx context.Context) error {
	syndics, err := saltcache.Syndics(s.cfg.Cachedir)
	if err != nil {
		s.log.Warn("cannot read which syndics salt-master had: admit them with `natron site accept`", "error", err)
	}
	for id, since := range syndics {
		if s.Sites.Admissions.Written(id) != 0 || !s.Keys.Accepted(id) || store.TickOf(since) < s.Keys.LastDeletion(id) ||
			!s.cfg.OrderMasters || s.cfg.Bus.Sites != nil {
			continue
		}
		if err := s.Sites.Admissions.Put(ctx, id, subject.SyndicAdmitted); err != nil {
			return err
		}
		s.log.Info("admitted a syndic that salt-master had", "syndic", id)
	}
	return nil
}
