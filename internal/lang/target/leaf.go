package target

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"github.com/natron-salt/natron/internal/python/fnmatch"
	"github.com/natron-salt/natron/internal/python/ipaddress"
	"github.com/natron-salt/natron/internal/python/pyre"
	"github.com/natron-salt/natron/internal/python/value"
)

func (c *compiler) leaf(kind, pattern, delimiter string) (node, error) {
	switch kind {
	case "glob":
		if !fnmatch.HasWildcard(pattern) {
			return newIDSet([]string{pattern}), nil
		}
		return idGlob(pattern), nil
	case "list":
		return c.list(strings.Split(pattern, ",")), nil
	case "pcre":
		re, err := pyre.Compile(pattern, 0)
		return idRegexp{re}, err
	case "ipcidr":
		c.matcher.grains = true
		c.matcher.paths = append(c.matcher.paths, "ipv4 ipv6")
		return newSubnet(pattern)
	case "grain", "grain_pcre", "pillar", "pillar_pcre", "pillar_exact":
		n := &dataMatch{expr: pattern, delimiter: cmp.Or(delimiter, ":"), pillar: kind[0] == 'p'}
		switch {
		case kind == "pillar_exact" || n.pillar && c.opts.ExactPillar:
			n.mode = exactly
		case strings.HasSuffix(kind, "_pcre"):
			n.mode = byRegexp
		}
		if !strings.Contains(pattern, n.delimiter) {
			return nil, fmt.Errorf("write it as key%svalue", n.delimiter)
		}
		c.matcher.paths = append(c.matcher.paths, pattern)
		if strings.Contains(pattern, n.delimiter+"*") || strings.Contains(pattern, ":*") || strings.ContainsAny(pattern, `"'`) {
			c.matcher.anyNestedKey = true
		}
		c.matcher.pillar = c.matcher.pillar || n.pillar
		c.matcher.grains = c.matcher.grains || !n.pillar
		return n, nil
	}
	return nil, fmt.Errorf("this type %w; use glob, pcre, list, grain, grain_pcre, pillar, pillar_pcre, pillar_exact, ipcidr, nodegroup or compound", ErrUnsupported)
}

type idSet struct {
	ordered []string
	has     map[string]bool
}

func (c *compiler) list(ids []string) *idSet {
	if !c.negated {
		c.matcher.listed = append(c.matcher.listed, ids...)
	}
	return newIDSet(ids)
}

func newIDSet(ids []string) *idSet {
	set := &idSet{has: make(map[string]bool, len(ids))}
	for _, id := range ids {
		if id != "" && !set.has[id] {
			set.has[id] = true
			set.ordered = append(set.ordered, id)
		}
	}
	return set
}

func (n *idSet) judge(m *Minion) Verdict { return verdict(n.has[m.ID]) }

type idGlob string

func (n idGlob) judge(m *Minion) Verdict { return verdict(fnmatch.Match(string(n), m.ID)) }

type idRegexp struct{ re *pyre.Regexp }

func (n idRegexp) judge(m *Minion) Verdict {
	found, err := n.re.Match(m.ID)
	if err != nil {
		return Unknown
	}
	return verdict(found != nil)
}

func fetch(source func() *value.Dict) *value.Dict {
	if source == nil {
		return nil
	}
	return source()
}

type subnet struct{ netip.Prefix }

func newSubnet(pattern string) (node, error) {
	address, mask, _ := strings.Cut(pattern, "/")
	if _, err := netip.ParseAddr(address); err != nil {
		return nil, errors.New("write an address or a network, such as 10.0.0.0/24")
	}
	prefix, ok := ipaddress.ParseInterface(pattern)
	if !ok {
		return nil, fmt.Errorf("%.200s is not a prefix length or netmask", mask)
	}
	if prefix.Masked() != prefix {
		return nil, fmt.Errorf("it has host bits set; the network is %s", prefix.Masked())
	}
	return subnet{prefix}, nil
}

func (n subnet) judge(m *Minion) Verdict {
	grains := fetch(m.Grains)
	if grains == nil {
		return Unknown
	}
	name := "ipv6"
	if n.Addr().Is4() {
		name = "ipv4"
	}
	addresses, ok := value.Items(grains.Get(name))
	if !ok {
		addresses = []any{grains.Get(name)}
	}
	for _, item := range addresses {
		text, _ := value.Text(item)
		if addr, err := netip.ParseAddr(text); err == nil && n.Contains(addr.WithZone("")) {
			return Match
		}
	}
	return NoMatch
}

type comparison int8

const (
	byGlob comparison = iota
	byRegexp
	exactly
)

type dataMatch struct {
	expr, delimiter string
	mode            comparison
	pillar          bool
}

func (n *dataMatch) judge(m *Minion) Verdict {
	source := m.Grains
	if n.pillar {
		source = m.Pillar
	}
	data := fetch(source)
	if data == nil {
		return Unknown
	}
	s := search{mode: n.mode}
	if s.subdict(data, n.expr, n.delimiter) {
		return Match
	}
	if s.gaveUp {
		return Unknown
	}
	return NoMatch
}

// search is one run of subdict_match in salt/utils/data.py.
type search struct {
	mode   comparison
	steps  int
	gaveUp bool
}

// maxSteps bounds a search, whose cost can double with each delimiter of the target.
const maxSteps = 100_000

// subdict tries every way to split expr into a path and a pattern, longest path first.
func (s *search) subdict(data *value.Dict, expr, delimiter string) bool {
	for end := strings.LastIndex(expr, delimiter); end >= 0; end = strings.LastIndex(expr[:end], delimiter) {
		if s.steps++; s.steps > maxSteps {
			s.gaveUp = true
		}
		if s.gaveUp {
			return false
		}
		path, pattern := expr[:end], expr[end+len(delimiter):]
		found, ok := any(data), true
		if path == "*" {
			pattern = expr
		} else {
			found, ok = value.Traverse(data, path, delimiter)
		}
		if ok && s.found(found, pattern) {
			return true
		}
	}
	return false
}

func (s *search) found(found any, pattern string) bool {
	if d, ok := found.(*value.Dict); ok {
		return d.Len() > 0 && s.dict(d, pattern)
	}
	members, ok := value.Items(found)
	if !ok {
		return s.scalar(found, pattern)
	}
	for _, member := range members {
		if d, ok := member.(*value.Dict); ok && s.dict(d, pattern) || s.scalar(member, pattern) {
			return true
		}
	}
	return false
}

func (s *search) dict(d *value.Dict, pattern string) bool {
	pattern, anyKey := strings.CutPrefix(pattern, "*:")
	if pattern == "*" || d.Has(pattern) || s.subdict(d, pattern, ":") {
		return true
	}
	if !anyKey {
		return false
	}
	for _, v := range d.All() {
		if sub, ok := v.(*value.Dict); ok {
			if s.dict(sub, pattern) {
				return true
			}
			continue
		}
		members, ok := value.Items(v)
		if !ok {
			members = []any{v}
		}
		for _, member := range members {
			if s.scalar(member, pattern) {
				return true
			}
		}
	}
	return false
}

// scalar compares in lower case. Salt also lowers a regular expression, so that
// \D reads as \d there; minions judge live targets that way, and so must the master.
func (s *search) scalar(v any, pattern string) bool {
	text, pattern := strings.ToLower(value.Str(v)), strings.ToLower(pattern)
	switch s.mode {
	case exactly:
		return text == pattern
	case byGlob:
		return fnmatch.Match(pattern, text)
	}
	// A split of the target in the middle of a group, as in (?:a), is no valid pattern.
	re, err := pyre.Compile(pattern, 0)
	if err != nil || s.gaveUp {
		return false
	}
	found, err := re.Match(text)
	s.gaveUp = err != nil
	return found != nil
}
