package cluster

import (
	"slices"

	"github.com/natron-salt/natron/internal/busapi/subject"
)

// Granted reports whether a syndic's grant holds: its key is the accepted one, and it is admitted.
func (s *Sites) Granted(syndic subject.MinionID, grant subject.SiteGrant) bool {
	key, _ := s.tables.Keys.Get(syndic)
	return key.State == subject.KeyAccepted && grant.For == subject.Digest(key.PEM(s.members.Name)) &&
		s.MayBeSyndic(syndic)
}

// TakesSyndics reports whether order_masters is set.
func (s *Sites) TakesSyndics() bool { return s.options.OrderMasters }

// MayBeSyndic reports whether an operator has let an id act as a syndic. An accepted key does not do that.
func (s *Sites) MayBeSyndic(id subject.MinionID) bool {
	if !s.options.OrderMasters {
		return false
	}
	deleted := s.tables.Keys.LastDeletion(id) // what is older was for another host
	admission, _ := s.Admissions.Get(id)
	admitted := admission == subject.SyndicAdmitted && s.Admissions.Written(id) > deleted
	// A site that has been linked stays admitted, until bus.sites or an operator leaves it out.
	_, linked := s.Grants.Get(id)
	stays := linked && s.Grants.Written(id) > deleted && admission != subject.SyndicRemoved && s.options.Syndics == nil
	return admitted || stays || slices.Contains(s.options.Syndics, id)
}

// IsMinion reports whether an id is accepted, and is not just a syndic's.
func (s *Sites) IsMinion(id subject.MinionID) bool {
	if _, syndic := s.Grants.Get(id); syndic {
		if seen, _ := s.tables.Seen.Get(id); seen.Connected.IsZero() {
			return false
		}
	}
	return s.tables.Keys.Accepted(id)
}
