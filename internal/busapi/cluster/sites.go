package cluster

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

// Sites is a master's view of the sites below it: their minions, from the STATE
// log, and the links that are up. Every part of a master may read it.
//
// Within the estate a minion is ID@SITE. It is shown by its bare id where no other minion has that.
type Sites struct {
	// Inventories has the rows, and Identities this site's own under "".
	Inventories *store.Table[subject.SiteInventory]
	Identities  *store.Table[subject.Identity]

	Grants     *store.Table[subject.SiteGrant] // by syndic
	Admissions *store.Table[subject.SyndicState]

	options SiteOptions
	members *Members
	tables  *Tables
	conn    *rpc.Conn

	mu     sync.RWMutex
	heads  map[string]subject.SiteInventory
	rows   map[string]map[string][]subject.SiteMinion // by site and row
	homes  map[subject.MinionID][]home
	sent   map[string]map[string]string // the digests of the rows that each direct site has sent
	sender map[string]string            // that site, by row
	links  map[string]map[rpc.LinkID]SiteLink
	relays map[subject.MinionID]bool
	heard  map[string]time.Time // when each direct site was last up
	lapsed map[string]bool      // the direct sites that were down and came back
}

type home struct {
	site string
	*subject.SiteMinion
}

// SiteOptions are the options that concern sites.
type SiteOptions struct {
	// Site is this site's name. The default is the one that the level above grants, or TopSite.
	Site string
	// OrderMasters lets admitted ids act as syndics, and Syndics are those that the config admits.
	OrderMasters bool
	Syndics      []subject.MinionID
}

// OpenSites reads the sites from the tables. conn carries the requests to them.
func OpenSites(options SiteOptions, state *store.State, tables *Tables, members *Members, conn *rpc.Conn) *Sites {
	s := &Sites{
		Inventories: store.OpenTable[subject.SiteInventory](state, "roster"),
		Identities:  tables.Identities,
		Grants:      store.OpenTable[subject.SiteGrant](state, "grant"),
		Admissions:  store.OpenTable[subject.SyndicState](state, "admission"),
		options:     options, members: members, tables: tables, conn: conn,
		heads: map[string]subject.SiteInventory{}, rows: map[string]map[string][]subject.SiteMinion{},
		homes: map[subject.MinionID][]home{},
		sent:  map[string]map[string]string{}, sender: map[string]string{},
		links: map[string]map[rpc.LinkID]SiteLink{}, relays: map[subject.MinionID]bool{}, heard: map[string]time.Time{},
		lapsed: map[string]bool{},
	}
	s.Inventories.Watch(s.index)
	for key := range s.Inventories.All() {
		s.index(key)
	}
	return s
}

func (s *Sites) index(key string) {
	row, exists := s.Inventories.Get(key)
	site, _, holdsMinions := strings.Cut(key, "/")
	s.mu.Lock()
	defer s.mu.Unlock()
	s.indexSent(key, row, exists && key != row.Branch)
	if !holdsMinions {
		s.heads[site] = row
		if !exists {
			delete(s.heads, site)
		}
		return
	}
	old := s.rows[site][key]
	for i := range old {
		id := old[i].ID
		s.homes[id] = slices.DeleteFunc(s.homes[id], func(h home) bool { return h.SiteMinion == &old[i] })
		if len(s.homes[id]) == 0 {
			delete(s.homes, id)
		}
	}
	if s.rows[site] == nil {
		s.rows[site] = map[string][]subject.SiteMinion{}
	}
	s.rows[site][key] = row.Minions
	for i, r := range row.Minions {
		s.homes[r.ID] = append(s.homes[r.ID], home{site, &row.Minions[i]})
	}
}

func (s *Sites) indexSent(key string, row subject.SiteInventory, sent bool) {
	delete(s.sent[s.sender[key]], key)
	delete(s.sender, key)
	if !sent {
		return
	}
	if s.sent[row.Branch] == nil {
		s.sent[row.Branch] = map[string]string{}
	}
	s.sent[row.Branch][key], s.sender[key] = row.Digest, row.Branch
}

// Sent returns the digests, by row, of what a direct site has reported of its minions and of the sites below it.
func (s *Sites) Sent(branch string) map[string]string {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return maps.Collect(maps.All(s.sent[branch]))
}

// Own returns the name of this master's site.
func (s *Sites) Own() string {
	identity, _ := s.Identities.Get("")
	return cmp.Or(s.options.Site, identity.Site, subject.TopSite)
}

// Any reports whether there are sites below.
func (s *Sites) Any() bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return len(s.heads) > 0
}

// All returns the sites below, by name.
func (s *Sites) All() []subject.SiteInventory {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.SortedFunc(maps.Values(s.heads), func(a, b subject.SiteInventory) int {
		return strings.Compare(a.Site, b.Site)
	})
}

// Get returns a site below, and whether there is one.
func (s *Sites) Get(site string) (subject.SiteInventory, bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	head, ok := s.heads[site]
	return head, ok
}

// Minions returns a site's minions, in no order.
func (s *Sites) Minions(site string) []subject.SiteMinion {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.Concat(slices.Collect(maps.Values(s.rows[site]))...)
}

// SiteMinion returns one minion of a site, and whether it has it.
func (s *Sites) Minion(site string, id subject.MinionID) (subject.SiteMinion, bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for _, h := range s.homes[id] {
		if h.site == site {
			return *h.SiteMinion, true
		}
	}
	return subject.SiteMinion{}, false
}

// Homes returns the sites that have a minion with this id, this master's own first.
func (s *Sites) Homes(id subject.MinionID) (sites []string) {
	if s.IsMinion(id) {
		sites = append(sites, s.Own())
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	for _, h := range s.homes[id] {
		sites = append(sites, h.site)
	}
	return sites
}

// Name returns how a site's minion is shown.
func (s *Sites) Name(id subject.MinionID, site string) subject.MinionID {
	if homes := s.Homes(id); len(homes) == 1 && homes[0] == site || len(homes) == 0 && site == s.Own() {
		return id
	}
	return id + "@" + site
}

// Find undoes Name. A real id wins over ID@SITE, and a name that fits nothing counts as this master's.
func (s *Sites) Find(name subject.MinionID) (id subject.MinionID, site string) {
	if homes := s.Homes(name); len(homes) > 0 {
		return name, homes[0]
	}
	id, site = subject.Split(name)
	if _, below := s.Get(site); below || site == s.Own() {
		return id, site
	}
	return name, s.Own()
}

// NameOf returns the name, among those of a job that may be nil, of the minion that a return comes from.
func (s *Sites) NameOf(job *subject.Job, e subject.Event) subject.MinionID {
	id := e.Tag[strings.LastIndexByte(e.Tag, '/')+1:]
	site := s.Own()
	if e.Via != "" {
		site = e.Site
	}
	if job != nil {
		if _, listed := slices.BinarySearch(job.Minions, id+"@"+site); listed && len(s.Homes(id+"@"+site)) == 0 {
			return id + "@" + site
		}
		if _, listed := slices.BinarySearch(job.Minions, id); listed && e.Via == "" {
			return id
		}
	}
	return s.Name(id, site)
}

// NoteHomes enters in a job's record where its minions are. An id can later come to mean another site's minion.
func (s *Sites) NoteHomes(job *subject.Job) {
	job.Homes, job.HomeNames = make([]uint32, len(job.Minions)), []string{""}
	indexes := map[string]uint32{s.Own(): 0}
	for i, name := range job.Minions {
		_, site := s.Find(name)
		if _, known := indexes[site]; !known {
			indexes[site] = uint32(len(job.HomeNames))
			job.HomeNames = append(job.HomeNames, site)
		}
		job.Homes[i] = indexes[site]
	}
}

// FindIn is Find as of the start of a job, which may be nil.
func (s *Sites) FindIn(job *subject.Job, name subject.MinionID) (id subject.MinionID, site string) {
	id, site = s.Find(name)
	if job == nil {
		return id, site
	}
	i, listed := slices.BinarySearch(job.Minions, name)
	if !listed || i >= len(job.Homes) || int(job.Homes[i]) >= len(job.HomeNames) {
		return id, site
	}
	home := cmp.Or(job.HomeNames[job.Homes[i]], s.Own())
	if _, below := s.Get(home); below || home == s.Own() { // unless it has been renamed
		site = home
	}
	return id, site
}
