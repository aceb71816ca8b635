package reports

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/busapi/cluster"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/lazyregexp"
)

// A template can put a value of the pillar into the id of a state. Only the minion's own site has its pillar,
// so a site below is asked to mask the ids of its minions.

const (
	// A value of minWord bytes or more is masked where it stands as a word, and one of minSecret anywhere.
	minWord   = 3
	minSecret = 6
	// maxFound bounds the values that are looked for in one run's ids, and maxDepth the nesting of a pillar.
	maxFound = 1000
	maxDepth = 100
	// siteTimeout is what a site gets to answer in, and askBytes about the most that it is asked at once.
	siteTimeout = 5 * time.Second
	askBytes    = 1 << 20
)

// secretKey matches the keys whose values are masked anywhere. One byte is not: it is a switch, as in
// "manage_key: 1", and to mask it would garble every id that has that character.
var secretKey = lazyregexp.New(`(?i)(pass(word|wd|phrase)?|pwd?|secret|token|key|pin)s?(:\d+)?$`)

// maskRuns leaves no value of the pillar in the ids of some runs, and cuts them short.
func (s *Service) maskRuns(ctx context.Context, runs []*run) {
	left := slices.DeleteFunc(slices.Clone(runs), func(r *run) bool { return r.masked })
	asked := subject.NamedStates{}
	for _, r := range left {
		if names := r.names(); len(names) > 0 {
			asked[s.qualified(r.key)] = append(asked[s.qualified(r.key)], names...)
		}
	}
	answered, _ := s.mask(ctx, asked) // it never fails
	for _, r := range left {
		names, minion := r.names(), s.qualified(r.key)
		masked, known := answered[minion]
		if known {
			answered[minion] = masked[len(names):]
			names = masked[:len(names)]
		}
		for _, list := range [][]subject.StateName{r.Changed, r.Failed, r.Pending} {
			for i := range list {
				list[i].ID = s.keptID(names[i], known && r.maskable)
			}
			names = names[len(list):]
		}
		r.masked = true
	}
}

// keptID returns what is stored of an id. masked says that every secret of its run has left it.
func (s *Service) keptID(name subject.StateName, masked bool) string {
	if masked || name.Function == "" { // without a function, the id is one of this package's own
		return cut(name.ID)
	}
	// Any part may be a secret. The digest keeps states apart, and cannot be guessed at without the bus key.
	return fmt.Sprintf("<hidden:%x>", s.Secret().Derive(3, "id of a state", name.ID))
}

// qualified returns the minion of a key as ID@SITE.
func (s *Service) qualified(key string) subject.MinionID {
	id, site := s.place(key)
	return id + "@" + site
}

// place undoes subject.Returner.
func (s *Service) place(key string) (id subject.MinionID, site string) {
	id, site, below := strings.Cut(key, "/")
	if !below {
		site = s.Sites.Own()
	}
	return id, site
}

// mask answers subject.Mask.
func (s *Service) mask(ctx context.Context, asked subject.NamedStates) (subject.NamedStates, error) {
	answered := subject.NamedStates{}
	below := map[string][]subject.MinionID{} // by branch
	for minion, names := range asked {
		id, site := subject.Split(minion)
		if head, isBelow := s.Sites.Get(site); isBelow {
			below[head.Branch] = append(below[head.Branch], minion)
		} else if sealed, _ := s.Pillars.Get(id); site == s.Sites.Own() && s.cfg.MinionDataCache {
			if pillar, _ := s.Secret().Open(id, sealed); pillar != nil { // one of an earlier bus key is unknown too
				maskNames(names, pillar)
				answered[minion] = names
			}
		}
	}
	for branch, minions := range below {
		maps.Copy(answered, s.maskAt(ctx, branch, minions, asked))
	}
	return answered, nil
}

// maskAt asks a direct site about some minions. If it fails, they are left out.
func (s *Service) maskAt(
	ctx context.Context, branch string, minions []subject.MinionID, asked subject.NamedStates,
) subject.NamedStates {
	answered, part, size := subject.NamedStates{}, subject.NamedStates{}, 0
	for i, minion := range minions {
		part[minion] = asked[minion]
		for _, name := range asked[minion] {
			size += len(name.SLS) + len(name.ID) + len(name.Function) + 20
		}
		if size < askBytes && i+1 < len(minions) {
			continue
		}
		ask, cancel := context.WithTimeout(ctx, siteTimeout)
		reply, err := cluster.AskSite(ask, s.Sites, branch, subject.MaskBelow, part)
		cancel()
		if err != nil {
			s.log.Debug("cannot ask a site to mask the ids of states", "site", branch, "error", err)
			break
		}
		for minion, names := range part {
			if len(reply[minion]) == len(names) {
				answered[minion] = reply[minion]
			}
		}
		part = subject.NamedStates{}
		size = 0
	}
	return answered
}

// pillarValue is a value with the keys that lead to it.
type pillarValue struct {
	text, path string
	secret     bool // see secretKey
}

// maskNames replaces the values of a pillar in some ids.
func maskNames(names []subject.StateName, pillar wire.Raw) {
	var all strings.Builder
	for _, name := range names {
		all.WriteString(name.ID + "\x00")
	}
	search := valueSearch{within: all.String(), found: map[string]pillarValue{}}
	search.walk(pillar, nil)
	found := slices.SortedFunc(maps.Values(search.found), func(a, b pillarValue) int {
		return cmp.Or(cmp.Compare(len(b.text), len(a.text)), strings.Compare(a.text, b.text))
	})
	for i, name := range names {
		switch {
		case name.Function == "": // the id is one of this package's own
		case len(found) > maxFound:
			names[i].ID = "<pillar>"
		case len(found) > 0:
			names[i].ID = maskID(name, found)
		}
	}
}

// valueSearch finds the values of a pillar that a text holds.
type valueSearch struct {
	within string
	found  map[string]pillarValue // by text: the first, or the first that is secret
}

func (v valueSearch) walk(node wire.Raw, path []string) {
	if len(path) > maxDepth || len(v.found) > maxFound {
		return
	}
	text := string(node.Bytes())
	if n, isNumber := node.Int(); isNumber {
		text = strconv.FormatInt(n, 10)
	}
	// A block of YAML ends in a line break, which a template may have trimmed.
	text = strings.TrimSpace(text)
	if len(text) > 1 && strings.Contains(v.within, text) {
		v.add(text, strings.Join(path, ":"))
	}
	for i, item := range node.Items() {
		v.walk(item, append(path, strconv.Itoa(i)))
	}
	if node.IsMap() {
		for key, item := range wire.Pairs(node) {
			v.walk(item, append(path, value.Str(key.Value())))
		}
	}
}

func (v valueSearch) add(text, path string) {
	secret := secretKey().MatchString(path)
	earlier, seen := v.found[text]
	if secret && !earlier.secret || !seen && len(text) >= minWord {
		v.found[text] = pillarValue{text, path, secret}
	}
}

// maskID replaces values, which are in the order of their length. A part of the SLS's name is kept, since that
// is stored anyway.
func maskID(name subject.StateName, values []pillarValue) string {
	id, known := name.ID, strings.Split(name.SLS, ".")
	values = slices.DeleteFunc(slices.Clone(values), func(v pillarValue) bool {
		return !strings.Contains(id, v.text) || slices.Contains(known, v.text)
	})
	var masked strings.Builder
	for at := 0; at < len(id); {
		i := slices.IndexFunc(values, func(v pillarValue) bool {
			return strings.HasPrefix(id[at:], v.text) &&
				(v.secret || len(v.text) >= minSecret || !inWord(id, at-1) && !inWord(id, at+len(v.text)))
		})
		if i < 0 {
			masked.WriteByte(id[at])
			at++
			continue
		}
		masked.WriteString("<pillar:" + values[i].path + ">")
		at += len(values[i].text)
	}
	return masked.String()
}

// inWord reports whether a text has a letter or a digit at an index.
func inWord(text string, at int) bool {
	if at < 0 || at >= len(text) {
		return false
	}
	c := text[at]
	return c >= 0x80 || c >= '0' && c <= '9' || c >= 'a' && c <= 'z' || c >= 'A' && c <= 'Z'
}
