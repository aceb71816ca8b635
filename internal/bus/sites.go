package bus

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode"
)

const (
	// TopSite is the name of a site that has been given none.
	TopSite = "top"
	// inventoryRows is how many rows hold a site's minions, so that one minion's change rewrites only a few others.
	inventoryRows = 64
)

// Sites is a master's view of the sites below it: their minions, from the STATE
// log, and the links that are up. Every part of a master may read it.
//
// Within the estate a minion is ID@SITE. It is shown by its bare id where no other minion has that.
type Sites struct {
	// Inventories has the rows, and Identities this site's own under "".
	Inventories *Table[SiteInventory]
	Identities  *Table[Identity]

	node   *Node
	mu     sync.RWMutex
	heads  map[string]SiteInventory
	rows   map[string]map[string][]SiteMinion // by site and row
	homes  map[MinionID][]home
	sent   map[string]map[string]string // the digests of the rows that each direct site has sent
	sender map[string]string            // that site, by row
	links  map[string]map[LinkID]SiteLink
	relays map[MinionID]bool
	heard  map[string]time.Time // when each direct site was last up
	lapsed map[string]bool      // the direct sites that were down and came back
}

type home struct {
	site string
	*SiteMinion
}

func openSites(n *Node) *Sites {
	s := &Sites{
		Inventories: OpenTable[SiteInventory](n, "roster"), Identities: OpenTable[Identity](n, "identity"), node: n,
		heads: map[string]SiteInventory{}, rows: map[string]map[string][]SiteMinion{}, homes: map[MinionID][]home{},
		sent: map[string]map[string]string{}, sender: map[string]string{},
		links: map[string]map[LinkID]SiteLink{}, relays: map[MinionID]bool{}, heard: map[string]time.Time{}, lapsed: map[string]bool{},
	}
	s.Identities.merge, s.Identities.same = Identity.merge, Identity.same
	s.Inventories.Watch(s.index)
	return s
}

func (s *Sites) index(key string) {
	row, exists := s.Inventories.Get(key)
	site, _, holdsMinions := strings.Cut(key, "/")
	s.mu.Lock()
	defer s.mu.Unlock()
	s.indexSent(key, row, exists && key != row.Branch)
	if !holdsMinions {
		if s.heads[site] = row; !exists {
			delete(s.heads, site)
		}
		return
	}
	old := s.rows[site][key]
	for i := range old {
		id := old[i].ID
		if s.homes[id] = slices.DeleteFunc(s.homes[id], func(h home) bool { return h.SiteMinion == &old[i] }); len(s.homes[id]) == 0 {
			delete(s.homes, id)
		}
	}
	if s.rows[site] == nil {
		s.rows[site] = map[string][]SiteMinion{}
	}
	s.rows[site][key] = row.Minions
	for i, r := range row.Minions {
		s.homes[r.ID] = append(s.homes[r.ID], home{site, &row.Minions[i]})
	}
}

func (s *Sites) indexSent(key string, row SiteInventory, sent bool) {
	delete(s.sent[s.sender[key]], key)
	if delete(s.sender, key); !sent {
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
	return withEntries(s.sent[branch])
}

// InventorySum sums up the digests of a roster's rows.
func InventorySum(digests map[string]string) string {
	var texts []string
	for _, key := range slices.Sorted(maps.Keys(digests)) {
		texts = append(texts, key, digests[key])
	}
	return Digest(texts...)
}

// Digest returns a short hash of texts.
func Digest(texts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(texts, "\x00")))
	return hex.EncodeToString(sum[:12])
}

// CheckSiteName returns why a text cannot name a site, or nil. With two characters or more, NAME@ never reads as a matcher.
func CheckSiteName(name string) error {
	if len(name) < 2 || len(name) > 128 || strings.ContainsFunc(name, func(r rune) bool { return !siteLetter(r) }) {
		return fmt.Errorf("%.140q cannot name a site: set bus.site to 2 to 128 letters, digits, dots, dashes or underscores", name)
	}
	return nil
}

func siteLetter(r rune) bool {
	return unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune("._-", r)
}

// SiteNamedAfter returns the default name for a syndic's site.
func SiteNamedAfter(syndic MinionID) string {
	name := []rune(strings.Map(func(r rune) rune {
		if siteLetter(r) {
			return r
		}
		return '_'
	}, syndic))
	for len(string(name)) > 128 {
		name = name[:len(name)-1]
	}
	return string(name) + "__"[:max(0, 2-len(name))]
}

// InventoryRows spreads a site's minions over its rows.
func InventoryRows(site string, minions []SiteMinion) map[string]SiteInventory {
	slices.SortFunc(minions, func(a, b SiteMinion) int { return strings.Compare(a.ID, b.ID) })
	var spread [inventoryRows][]SiteMinion
	for _, r := range minions {
		i := crc32.ChecksumIEEE([]byte(r.ID)) % inventoryRows
		spread[i] = append(spread[i], r)
	}
	rows := map[string]SiteInventory{}
	for i, members := range spread {
		if len(members) > 0 {
			rows[site+"/"+strconv.Itoa(i)] = SiteInventory{Site: site, Minions: members}.Sealed()
		}
	}
	return rows
}

// Sealed returns the row with its Digest.
func (r SiteInventory) Sealed() SiteInventory {
	r.Digest = ""
	body, _ := encode(r) // plain values always encode
	r.Digest = Digest(string(body))
	return r
}

// Own returns the name of this master's site.
func (s *Sites) Own() string {
	identity, _ := s.Identities.Get("")
	return cmp.Or(s.node.options.Site, identity.Site, TopSite)
}

// Any reports whether there are sites below.
func (s *Sites) Any() bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return len(s.heads) > 0
}

// All returns the sites below, by name.
func (s *Sites) All() []SiteInventory {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.SortedFunc(maps.Values(s.heads), func(a, b SiteInventory) int { return strings.Compare(a.Site, b.Site) })
}

// Get returns a site below, and whether there is one.
func (s *Sites) Get(site string) (SiteInventory, bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	head, ok := s.heads[site]
	return head, ok
}

// Minions returns a site's minions, in no order.
func (s *Sites) Minions(site string) []SiteMinion {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.Concat(slices.Collect(maps.Values(s.rows[site]))...)
}

// SiteMinion returns one minion of a site, and whether it has it.
func (s *Sites) Minion(site string, id MinionID) (SiteMinion, bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for _, h := range s.homes[id] {
		if h.site == site {
			return *h.SiteMinion, true
		}
	}
	return SiteMinion{}, false
}

// Homes returns the sites that have a minion with this id, this master's own first.
func (s *Sites) Homes(id MinionID) (sites []string) {
	if s.node.IsMinion(id) {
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
func (s *Sites) Name(id MinionID, site string) MinionID {
	if homes := s.Homes(id); len(homes) == 1 && homes[0] == site || len(homes) == 0 && site == s.Own() {
		return id
	}
	return id + "@" + site
}

// Split takes ID@SITE apart. The site is "" if there is no @.
func Split(name MinionID) (id MinionID, site string) {
	if at := strings.LastIndexByte(name, '@'); at >= 0 {
		return name[:at], name[at+1:]
	}
	return name, ""
}

// Find undoes Name. A real id wins over ID@SITE, and a name that fits nothing counts as this master's.
func (s *Sites) Find(name MinionID) (id MinionID, site string) {
	if homes := s.Homes(name); len(homes) > 0 {
		return name, homes[0]
	}
	id, site = Split(name)
	if _, below := s.Get(site); below || site == s.Own() {
		return id, site
	}
	return name, s.Own()
}

// NameOf returns the name, among those of a job that may be nil, of the minion that a return comes from.
func (s *Sites) NameOf(job *Job, e Event) MinionID {
	id, site := e.Tag[strings.LastIndexByte(e.Tag, '/')+1:], s.Own()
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

// IsMinion reports whether an id is accepted, and is not just a syndic's.
func (n *Node) IsMinion(id MinionID) bool {
	if _, syndic := n.Grants.Get(id); syndic {
		if seen, _ := n.Seen.Get(id); seen.Connected.IsZero() {
			return false
		}
	}
	return n.Accepted(id)
}
