package inventory

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/natron-salt/natron/internal/busapi/cluster"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/lang/target"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/fnmatch"
	"github.com/natron-salt/natron/internal/python/value"
)

// siteTimeout is what a site gets to answer in, besides the time for which it may ask its minions.
const siteTimeout = 5 * time.Second

// reading is a target as each site is to read it. An id or glob may end in @SITE, where SITE may be a glob.
type reading struct {
	s      *Service
	target subject.Target
	words  []string // the ids of a list, the words of a compound target, or the one glob
	real   map[string]bool
}

func (s *Service) read(selection subject.Selection) (*reading, error) {
	matcher, err := s.compile(selection.Target, selection.ExactPillar)
	if err != nil {
		return nil, err
	}
	r := &reading{s: s, target: selection.Target, words: matcher.Words(), real: map[string]bool{}}
	text, _ := r.target.Expression.Value().(string)
	switch {
	case r.target.Type == "nodegroup" || r.words != nil && s.cfg.For("nodegroups").Nodegroups.Len() > 0 &&
		!slices.Equal(r.words, strings.Fields(text)):
		r.target = subject.Target{Expression: wire.Marshal(r.words), Type: "compound"}
	case r.target.Type == "list":
		r.words, _ = matcher.IDs()
	case r.target.Type == "glob" || r.target.Type == "":
		r.words = []string{text}
	}
	return r, nil
}

// at returns an id or glob as a site is to read it, and whether it names that site, or another.
func (r *reading) at(word, site string) (text string, here, elsewhere bool) {
	id, named := subject.Split(word)
	if named == "" || id == "" {
		return word, false, false
	}
	isReal, known := r.real[word]
	if !known {
		isReal = len(r.s.Sites.Homes(word)) > 0
		if strings.ContainsAny(word, "*?[") {
			for id := range r.s.Keys.All() {
				isReal = isReal || strings.Contains(id, "@") && fnmatch.Match(word, id) && r.s.Keys.Accepted(id)
			}
		}
		r.real[word] = isReal
	}
	if _, isSite := r.s.Sites.Get(named); isReal || !fnmatch.Match(named, site) {
		return word, false, !isReal && (isSite || named == r.s.Sites.Own())
	}
	return id, true, false
}

// unknownSites returns what follows an @ in the target, where that fits no site and no id.
func (r *reading) unknownSites() (unknown []string) {
	for _, word := range r.words {
		id, named := subject.Split(word)
		if named == "" || id == "" || id == "L" || hasMatcherPrefix(word) {
			continue
		}
		fits := func(head subject.SiteInventory) bool { return fnmatch.Match(named, head.Site) }
		_, here, elsewhere := r.at(word, r.s.Sites.Own())
		if !here && !elsewhere && !r.real[word] && !slices.ContainsFunc(r.s.Sites.All(), fits) {
			unknown = append(unknown, named)
		}
	}
	slices.Sort(unknown)
	return slices.Compact(unknown)
}

// siteTarget is a target at one site.
type siteTarget struct {
	subject.Target
	named bool // the target names this site
	empty bool // it names only others
	// entries holds, for a list, what was written for each id.
	entries map[subject.MinionID][]string
}

func (r *reading) atSite(site string, namedOnly bool) (t siteTarget) {
	t.Target = r.target
	switch r.target.Type {
	case "list":
		var ids []subject.MinionID
		t.entries = map[subject.MinionID][]string{}
		for _, word := range r.words {
			if id, here, elsewhere := r.at(word, site); here || !elsewhere && !namedOnly {
				ids = append(ids, id)
				t.entries[id] = append(t.entries[id], word)
				t.named = t.named || here
			}
		}
		t.empty = len(ids) == 0
		if t.named || len(ids) != len(r.words) {
			t.Expression = wire.Marshal(value.StringList(ids))
		}
	case "glob", "":
		var text string
		text, t.named, t.empty = r.at(r.words[0], site)
		if t.named {
			t.Expression = wire.Marshal(text)
		}
	case "compound":
		words := slices.Clone(r.words)
		for i, word := range words {
			prefix, parts := "", []string{word}
			if list, ok := strings.CutPrefix(word, "L@"); ok {
				prefix = "L@"
				parts = strings.Split(list, ",")
			} else if hasMatcherPrefix(word) {
				continue
			}
			for j := range parts {
				text, here, _ := r.at(parts[j], site)
				parts[j], t.named = text, t.named || here
			}
			words[i] = prefix + strings.Join(parts, ",")
		}
		if t.named {
			t.Expression = wire.Marshal(words)
		}
	}
	t.empty = t.empty || namedOnly && !t.named
	return t
}

// hasMatcherPrefix reports whether a word of a compound target is one like G@os:Debian, whose @ names no site.
func hasMatcherPrefix(word string) bool {
	switch strings.IndexByte(word, '@') {
	case 1:
		return strings.ContainsRune("GPIJNSER", rune(word[0]))
	case 2: // with a delimiter of its own
		return strings.ContainsRune("GPIJ", rune(word[0]))
	}
	return false
}

// estate gathers a resolution over all sites.
type estate struct {
	subject.Resolution
	selection      subject.Selection
	sites          *cluster.Sites
	siteDeliveries map[string]*subject.SiteDelivery
	listed         map[string]map[string]bool // for a list, the entries that each direct site needs
	found          map[string]bool            // the entries that name a known minion
}

func (e *estate) name(id subject.MinionID, site string) subject.MinionID {
	if e.selection.Qualified {
		return id + "@" + site
	}
	return e.sites.Name(id, site)
}

func (e *estate) match(id subject.MinionID, site string) {
	name := e.name(id, site)
	e.Matched = append(e.Matched, name)
	if name != id && !e.selection.Qualified {
		e.Doubles = append(e.Doubles, id)
	}
}

func (e *estate) siteDelivery(branch string) *subject.SiteDelivery {
	if e.siteDeliveries[branch] == nil {
		e.siteDeliveries[branch] = &subject.SiteDelivery{Site: branch, Target: e.Target}
		e.listed[branch] = map[string]bool{}
	}
	return e.siteDeliveries[branch]
}

func (e *estate) away(id subject.MinionID, head subject.SiteInventory, reason string) {
	e.Away = append(e.Away, subject.Silence{Minion: e.name(id, head.Site), Reason: reason})
	if siteDelivery := e.siteDelivery(head.Branch); id != "*" {
		siteDelivery.Barred = append(siteDelivery.Barred, id+"@"+head.Site)
	}
}

// resolveEstate answers Resolve. It judges a target by id from the inventories, and leaves any other to the sites.
func (s *Service) resolveEstate(ctx context.Context, selection subject.Selection) (subject.Resolution, error) {
	r, err := s.read(selection)
	if err != nil {
		return subject.Resolution{}, err
	}
	sites := s.Sites
	own := s.Sites.Own()
	here := r.atSite(own, false)
	local := selection
	local.Target = here.Target
	e := &estate{
		selection: selection, sites: sites, siteDeliveries: map[string]*subject.SiteDelivery{},
		listed: map[string]map[string]bool{}, found: map[string]bool{},
	}
	if e.Resolution, err = s.resolve(ctx, local); err != nil {
		return e.Resolution, err
	}
	e.Target, e.UnknownSites = r.target, r.unknownSites()
	if selection.NamesOnly && !sites.Any() && !selection.Qualified {
		return e.Resolution, nil
	}
	e.Plan = subject.Plan{Target: here.Target, Minions: e.Matched, Absent: s.presence.absent(e.Matched)}
	for _, away := range e.Away {
		e.Plan.Away = append(e.Plan.Away, away.Minion)
	}
	if !sites.Any() && !selection.Qualified {
		return e.Resolution, nil
	}
	e.Matched = nil
	e.Missing = slices.DeleteFunc(e.Missing, s.mayBeBelow)
	for _, id := range e.Plan.Minions {
		e.match(id, own)
		for _, entry := range here.entries[id] {
			e.found[entry] = true
		}
	}
	for i := range e.Away {
		e.Away[i].Minion = e.name(e.Away[i].Minion, own)
	}
	var asked []string
	for _, head := range sites.All() {
		switch t := r.atSite(head.Site, selection.Named); {
		case selection.Local || t.empty:
		case head.Stock && !selection.Named && !selection.Returned:
			e.addStock(head, t)
		case e.ByID:
			err = s.judgeInventory(e, head, t)
		case !head.Stock:
			asked = append(asked, head.Branch)
		}
		if err != nil {
			return e.Resolution, err
		}
	}
	slices.Sort(asked)
	s.askSites(ctx, e, slices.Compact(asked))
	return e.finish(r), nil
}

// mayBeBelow reports whether a site below may have a minion of this name. Nobody knows all those of a stock syndic.
func (s *Service) mayBeBelow(name subject.MinionID) bool {
	id, site := subject.Split(name)
	if _, known := s.Sites.Minion(site, id); known || len(s.Sites.Homes(name)) > 0 {
		return true
	}
	isPattern := fnmatch.HasWildcard(site) && len(s.Sites.Homes(id)) > 0
	return isPattern || slices.ContainsFunc(s.Sites.All(), func(head subject.SiteInventory) bool { return head.Stock })
}

// addStock sends a job to a site whose minions cannot be predicted.
func (e *estate) addStock(head subject.SiteInventory, t siteTarget) {
	siteDelivery := e.siteDelivery(head.Branch)
	if head.Parent == "" {
		siteDelivery.Target = t.Target
	}
	for _, entries := range t.entries {
		for _, entry := range entries {
			e.found[entry] = true
			if head.Parent != "" {
				e.listed[head.Branch][entry] = true
			}
		}
	}
	if reason := e.sites.Unreachable(head.Site); reason == "" {
		e.Plan.Stock = true
	} else if !e.ByID || t.named || len(e.Matched) == 0 ||
		t.entries == nil && strings.ContainsAny(string(t.Expression.Bytes()), "*?[ ") {
		e.away("*", head, reason)
	}
}

func (s *Service) judgeInventory(e *estate, head subject.SiteInventory, t siteTarget) error {
	matcher, err := s.compile(t.Target, false)
	if err != nil {
		return err
	}
	var minions []subject.SiteMinion
	if ids, literal := matcher.IDs(); literal {
		for _, id := range ids {
			if r, ok := e.sites.Minion(head.Site, id); ok {
				minions = append(minions, r)
			}
		}
	} else {
		minions = slices.DeleteFunc(e.sites.Minions(head.Site), func(r subject.SiteMinion) bool {
			return !matcher.Matches(target.Minion{ID: r.ID})
		})
	}
	unreachable := e.sites.Unreachable(head.Site)
	for _, r := range minions {
		e.match(r.ID, head.Site)
		e.siteDelivery(head.Branch)
		for _, entry := range t.entries[r.ID] {
			e.found[entry], e.listed[head.Branch][entry] = true, true
		}
		if unreachable != "" {
			e.away(r.ID, head, unreachable)
		} else if r.Away != "" {
			e.away(r.ID, head, r.Away)
		}
	}
	return nil
}

// askSites has direct sites judge a target by their own grains and pillar.
func (s *Service) askSites(ctx context.Context, e *estate, branches []string) {
	question := e.selection
	question.Target, question.Qualified = e.Target, true
	ctx, cancel := context.WithTimeout(ctx, 2*question.Timeout+siteTimeout)
	defer cancel()
	answers := make([]subject.Resolution, len(branches))
	failures := make([]error, len(branches))
	var asking sync.WaitGroup
	for i, branch := range branches {
		asking.Go(func() {
			answers[i], failures[i] = cluster.AskSite(ctx, s.Sites, branch, subject.ResolveBelow, question)
		})
	}
	asking.Wait()
	for i, branch := range branches {
		if head, _ := e.sites.Get(branch); failures[i] != nil {
			reason := e.sites.Unreachable(branch)
			if reason == "" {
				reason = failures[i].Error()
			}
			e.away("*", head, reason+", so its minions could not be judged")
			continue
		}
		e.siteDelivery(branch)
		within := func(name subject.MinionID) (subject.MinionID, subject.SiteInventory, bool) {
			id, site := subject.Split(name)
			head, _ := e.sites.Get(site)
			return id, head, head.Branch == branch && wire.ValidID(id)
		}
		for _, name := range answers[i].Matched {
			if id, head, ok := within(name); ok {
				e.match(id, head.Site)
			}
		}
		for _, away := range answers[i].Away {
			if id, head, ok := within(away.Minion); ok {
				e.away(id, head, away.Reason)
			}
		}
		e.Unjudged += answers[i].Unjudged
		e.Unheard += answers[i].Unheard
	}
}

func (e *estate) finish(r *reading) subject.Resolution {
	slices.Sort(e.Matched)
	slices.Sort(e.Doubles)
	e.Matched = slices.Compact(e.Matched)
	e.Doubles = slices.Compact(e.Doubles)
	isList := e.Target.Type == "list"
	if isList {
		e.Missing = slices.DeleteFunc(slices.Clone(r.words), func(entry string) bool { return e.found[entry] })
	}
	for branch, siteDelivery := range e.siteDeliveries {
		if needed := e.listed[branch]; isList && len(needed) > 0 { // a site learns nothing of the others' minions
			siteDelivery.Target = subject.ListTarget(slices.DeleteFunc(slices.Clone(r.words), func(entry string) bool {
				return !needed[entry]
			}))
		}
		e.Plan.SiteDeliveries = append(e.Plan.SiteDeliveries, *siteDelivery)
	}
	return e.Resolution
}
