package inventory

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/natron-salt/natron/internal/busapi/cluster"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

const (
	// An inventory is compared this often while minions come and go, and otherwise each siteInventoryWait.
	inventoryInterval = 100 * time.Millisecond
	siteInventoryWait = time.Second
	// inventoryPage is where a change ends, in minions.
	inventoryPage = 20_000
)

// ownInventory returns the rows that the level above is to hold of this site and those below.
func (s *Service) ownInventory() map[string]subject.SiteInventory {
	present := s.presence.all()
	var ids []subject.MinionID
	for id := range s.Keys.All() {
		if s.Sites.IsMinion(id) {
			ids = append(ids, id)
		}
	}
	reasons := map[subject.MinionID]string{}
	for _, away := range s.away(ids) {
		reasons[away.Minion] = away.Reason
	}
	minions := make([]subject.SiteMinion, len(ids))
	versionOf := s.versionReader()
	for i, id := range ids {
		minions[i] = subject.SiteMinion{ID: id, Address: present[id], Away: reasons[id], Version: versionOf(id)}
	}
	rows := subject.InventoryRows(s.Sites.Own(), minions)
	for key, row := range s.Sites.Inventories.All() {
		row.Branch = ""
		if key == row.Site {
			row.Down = s.Sites.DownSince(row)
			row = row.Sealed()
		}
		rows[key] = row
	}
	return rows
}

func (s *Service) readInventory(
	ctx context.Context, known map[string]string,
) (change subject.InventoryChange, _ error) {
	for start, compared := time.Now(), uint64(0); time.Since(start) < siteInventoryWait &&
		ctx.Err() == nil; time.Sleep(inventoryInterval) {
		if version := s.State.End() + 1; version == compared {
			continue
		} else {
			compared = version
		}
		rows := s.ownInventory()
		size := 0
		change.Gone = slices.DeleteFunc(slices.Collect(maps.Keys(known)), func(key string) bool {
			_, stays := rows[key]
			return stays
		})
		maps.DeleteFunc(rows, func(key string, row subject.SiteInventory) bool {
			if known[key] == row.Digest || size > inventoryPage {
				return true
			}
			size += len(row.Minions)
			return false
		})
		change.Rows = rows
		if len(rows)+len(change.Gone) > 0 {
			break
		}
	}
	return change, nil
}

func (s *Service) presentEverywhere(context.Context, rpc.None) (map[subject.MinionID]string, error) {
	sites := s.Sites
	here := s.presence.all()
	if !sites.Any() {
		return here, nil
	}
	all := map[subject.MinionID]string{}
	for id, address := range here {
		all[sites.Name(id, sites.Own())] = address
	}
	for _, head := range sites.All() {
		if sites.Unreachable(head.Site) != "" {
			continue
		}
		for _, r := range sites.Minions(head.Site) {
			if r.Address != "" {
				all[sites.Name(r.ID, head.Site)] = r.Address
			}
		}
	}
	return all, nil
}

// siteTree describes the sites below.
// Only a site's own parent hears its backlog, so those with sites of their own are asked.
func (s *Service) siteTree(ctx context.Context, _ rpc.None) (tree []subject.SiteStatus, _ error) {
	sites := s.Sites
	heads := sites.All()
	backlogs := sync.Map{}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	var asking sync.WaitGroup
	for _, head := range heads {
		link, up := sites.Link(head.Site)
		backlogs.Store(head.Site, link.Backlog)
		if up && slices.ContainsFunc(heads, func(h subject.SiteInventory) bool { return h.Parent == head.Site }) {
			asking.Go(func() {
				// Without an answer, those backlogs show as none.
				below, _ := cluster.AskLink(ctx, s.Sites, link, subject.SiteTreeBelow, rpc.None{})
				for _, status := range below {
					if h, _ := sites.Get(status.Name); h.Branch == head.Site && h.Parent != "" {
						backlogs.Store("/"+status.Name, status.Backlog)
					}
				}
			})
		}
	}
	asking.Wait()
	var add func(parent string, depth int)
	add = func(parent string, depth int) {
		for _, head := range heads {
			if head.Parent != parent || depth > len(heads) {
				continue
			}
			status := subject.SiteStatus{
				Name: head.Site, Parent: parent, Stock: head.Stock, Trouble: sites.Unreachable(head.Site),
			}
			_, linked := sites.Link(head.Site)
			status.Awaited = parent == "" && status.Trouble == "" && !linked && len(sites.RelayOf(head.Site)) == 0
			for _, key := range []string{head.Site, "/" + head.Site} {
				if backlog, ok := backlogs.Load(key); ok {
					status.Backlog = backlog.(uint64)
				}
			}
			for _, r := range sites.Minions(head.Site) {
				status.Minions++
				if r.Address != "" && status.Trouble == "" {
					status.Connected++
				}
			}
			tree = append(tree, status)
			add(head.Site, depth+1)
		}
	}
	add("", 0)
	return tree, nil
}

// whyAnywhere tells the diagnosis of a minion of any site.
func (s *Service) whyAnywhere(ctx context.Context, name subject.MinionID) (diagnosis subject.Diagnosis, err error) {
	sites := s.Sites
	id, site := sites.Find(name)
	if key, _ := s.Keys.Get(name); key.State != subject.KeyAbsent && key.State != subject.KeyAccepted {
		id, site = name, sites.Own()
	}
	head, below := sites.Get(site)
	switch reason := sites.Unreachable(site); {
	case !below:
		diagnosis, err = s.why(ctx, id)
		if grant, ok := s.Sites.Grants.Get(id); ok {
			diagnosis.Syndic = grant.Site
			if sites.Granted(id, grant) && !sites.IsMinion(id) { // a syndic takes no jobs on publish_port
				trouble := sites.Unreachable(grant.Site)
				diagnosis.Reachability = subject.Reachability{Connected: trouble == "", Reason: trouble}
				diagnosis.Holders = []string{"by the link of its site"}
			}
		}
		if unknown := diagnosis.Key == subject.KeyAbsent && diagnosis.DeniedKey == ""; unknown && id == name && err == nil {
			return s.whyAtAnySite(ctx, id, diagnosis), nil
		}
	case reason == "" && (!head.Stock || head.Parent != ""):
		ctx, cancel := context.WithTimeout(ctx, siteTimeout)
		defer cancel()
		diagnosis, err = cluster.AskSite(ctx, s.Sites, head.Branch, subject.WhyBelow, id+"@"+site)
	case reason == "":
		diagnosis.Reachability.Reason = "unknown, since its syndic speaks only Salt's protocol: ask that site's master"
	default:
		diagnosis.Reachability.Reason = reason
	}
	if _, known := sites.Minion(site, id); known && diagnosis.Key == subject.KeyAbsent {
		diagnosis.Key = subject.KeyAccepted
	}
	diagnosis.Others, diagnosis.Below = nil, below
	if sites.Any() {
		diagnosis.Site = site
	}
	for _, home := range sites.Homes(id) {
		if home != site {
			diagnosis.Others = append(diagnosis.Others, id+"@"+home)
		}
	}
	return diagnosis, err
}

// whyAtAnySite looks below for an id that this site has no key of. The inventories have only the accepted ones.
func (s *Service) whyAtAnySite(ctx context.Context, id subject.MinionID, here subject.Diagnosis) subject.Diagnosis {
	ctx, cancel := context.WithTimeout(ctx, siteTimeout)
	defer cancel()
	heads := slices.DeleteFunc(s.Sites.All(), func(head subject.SiteInventory) bool { return head.Parent != "" })
	answers := make([]subject.Diagnosis, len(heads))
	var asking sync.WaitGroup
	for i, head := range heads {
		asking.Go(func() { answers[i] = s.whyAtBranch(ctx, id, head) })
	}
	asking.Wait()
	for _, answer := range answers {
		switch {
		case answer.Key == subject.KeyAbsent:
			here.Unasked = append(here.Unasked, answer.Unasked...)
		case here.Below:
			here.Others = append(here.Others, id+"@"+answer.Site)
		default:
			here = answer
		}
	}
	return here
}

func (s *Service) whyAtBranch(ctx context.Context, id subject.MinionID, head subject.SiteInventory) subject.Diagnosis {
	if head.Stock {
		return subject.Diagnosis{Unasked: []string{"site " + head.Site + ": its syndic speaks only Salt's protocol"}}
	}
	answer, err := cluster.AskSite(ctx, s.Sites, head.Site, subject.WhyBelow, id)
	if err != nil {
		return subject.Diagnosis{Unasked: []string{cmp.Or(s.Sites.Unreachable(head.Site), err.Error())}}
	}
	if claimed, _ := s.Sites.Get(answer.Site); claimed.Branch != head.Site {
		answer.Site = head.Site
	}
	answer.Below = true
	return answer
}
