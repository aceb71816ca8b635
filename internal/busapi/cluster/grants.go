package cluster

import (
	"slices"

	"github.com/natron-salt/natron/internal/busapi/subject"
)

// Granted reports whether a syndic's grant holds: its key is the accepted one, and bus.sites allows it.
func (s *Sites) Granted(syndic subject.MinionID, grant subject.SiteGrant) bool {
	key, _ := s.tables.Keys.Get(syndic)
	return key.State == subject.KeyAccepted && grant.For == subject.Digest(key.PEM(s.members.Name)) &&
		s.MayBeSyndic(syndic)
}

// MayBeSyndic reports whether order_masters and bus.sites allow an id to act as a syndic.
func (s *Sites) MayBeSyndic(id subject.MinionID) bool {
	return s.options.OrderMasters && (s.options.Syndics == nil || slices.Contains(s.options.Syndics, id))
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
