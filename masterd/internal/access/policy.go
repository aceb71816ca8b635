package access

import (
	"fmt"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/fnmatch"
	"github.com/natron-salt/natron/internal/python/pyre"
	"github.com/natron-salt/natron/internal/python/value"
)

// Policy holds the access lists of a configuration.
type Policy struct {
	cfg                      *config.Master
	peer, peerRun, publisher []rule
	external                 map[string][]rule
	barredUsers, barredCalls []name
}

// rule is one key of an access list, with its grants.
type rule struct {
	who     name
	group   bool // who is a group's name, less the %
	grants  []grant
	written []any
}

// name matches as Salt's lists of names do: exactly, as a glob, or as a whole regular expression.
type name struct {
	text string
	re   *pyre.Regexp // nil if the text is none
}

func newName(text string) name {
	re, _ := pyre.Compile(text, 0) // many a glob is no regular expression
	return name{text, re}
}

// match also reports whether the regular expression ran out of time.
func (n name) match(text string) (matched, undecided bool) {
	if n.text == text || fnmatch.Match(n.text, text) {
		return true, false
	}
	if n.re == nil {
		return false, false
	}
	match, err := n.re.FullMatch(text)
	return match != nil, err != nil
}

func barred(names []name, text string) bool {
	return slices.ContainsFunc(names, func(n name) bool {
		matched, undecided := n.match(text)
		return matched || undecided
	})
}

// NewPolicy reads the access lists.
func NewPolicy(cfg *config.Master) (p *Policy, err error) {
	p = &Policy{cfg: cfg, external: map[string][]rule{}}
	for _, list := range []struct {
		option string
		given  *value.Dict
		into   *[]rule
	}{
		{"peer", cfg.Peer, &p.peer}, {"peer_run", cfg.PeerRun, &p.peerRun},
		{"publisher_acl", cfg.PublisherACL, &p.publisher},
	} {
		if *list.into, err = p.parseRules(list.option, list.given); err != nil {
			return nil, err
		}
	}
	for key, given := range cfg.ExternalAuth.All() {
		login := value.Str(key)
		users, ok := given.(*value.Dict)
		if !ok && given != nil {
			return nil, cfg.Errorf("external_auth:"+login,
				"must map users to lists of grants, as in {ann: [test.ping]}")
		}
		if p.external[login], err = p.parseRules("external_auth:"+login, users); err != nil {
			return nil, err
		}
	}
	for key, list := range cfg.PublisherACLBlacklist.All() {
		var texts []string
		var into *[]name
		switch key {
		case "users":
			into = &p.barredUsers
		case "modules":
			into = &p.barredCalls
		}
		if into == nil || function.Convert(list, &texts) != nil {
			return nil, cfg.Errorf("publisher_acl_blacklist", "has %s, and takes only the lists users and modules",
				value.Repr(key))
		}
		for _, text := range texts {
			*into = append(*into, newName(text))
		}
	}
	return p, nil
}

func (p *Policy) parseRules(option string, list *value.Dict) (rules []rule, err error) {
	peers := strings.HasPrefix(option, "peer")
	external := strings.HasPrefix(option, "external_auth")
	for key, entries := range list.All() {
		who := value.Str(key)
		if external && strings.HasPrefix(who, "^") { // a setting of the login
			continue
		}
		r := rule{who: newName(strings.TrimRight(who, "%")), group: !peers && strings.HasSuffix(who, "%")}
		if peers {
			r.who.re, err = pattern(key)
		}
		if err == nil {
			r.grants, err = parseGrants(entries, p.cfg.Nodegroups)
		}
		if err != nil {
			return nil, p.cfg.Errorf(option, "cannot be read at %s: %v", value.Repr(key), err)
		}
		r.written, _ = value.Items(entries)
		rules = append(rules, r)
	}
	return rules, nil
}

// Warnings names the entries that are likely to do less than their author meant.
func (p *Policy) Warnings() (warnings []string) {
	for login, rules := range p.external {
		for _, r := range rules {
			if r.who.text != "*" && strings.ContainsAny(r.who.text, "*?[(|") {
				warnings = append(warnings, p.cfg.Errorf("external_auth:"+login,
					"has '%s', which is read as a name and not as a pattern, as in Salt: list the users, or use a group",
					r.who.text).Error())
			}
		}
	}
	return warnings
}

// rules returns the rules that apply to a caller, and the option that holds them.
func (p *Policy) rules(caller subject.Caller, onMaster bool) (applying []rule, option string) {
	keep := func(rules []rule, applies func(rule) bool) {
		for _, r := range rules {
			if r.group && slices.Contains(caller.Groups, r.who.text) || !r.group && applies(r) {
				applying = append(applying, r)
			}
		}
	}
	isPeer := func(r rule) bool { return matches(r.who.re, caller.Minion) }
	switch {
	case caller.Minion != "" && onMaster:
		keep(p.peerRun, isPeer)
		return applying, "peer_run"
	case caller.Minion != "":
		keep(p.peer, isPeer)
		return applying, "peer"
	case caller.Login == subject.LoginLocal || caller.Login == subject.LoginSudo:
		keep(p.publisher, func(r rule) bool {
			matched, _ := r.who.match(realName(caller))
			return matched
		})
		return applying, "publisher_acl"
	}
	rules := p.external[caller.Login]
	named := caller.Grants.Truth() || slices.ContainsFunc(rules, func(r rule) bool {
		return !r.group && r.who.text == caller.User
	})
	keep(rules, func(r rule) bool {
		return r.who.text == caller.User || r.who.text == "*" && (!named || p.cfg.PermissiveACL)
	})
	if supplied, err := p.supplied(caller.Grants); err == nil && caller.Grants.Truth() {
		applying = append(applying, supplied)
	}
	if caller.Login == subject.LoginReader {
		return applying, "the reader's credential"
	}
	return applying, "external_auth"
}

func (p *Policy) supplied(grants wire.Raw) (r rule, err error) {
	r.written, _ = value.Items(grants.Value())
	r.grants, err = parseGrants(grants.Value(), p.cfg.For("nodegroups").Nodegroups)
	return r, err
}

func realName(caller subject.Caller) string {
	if caller.Login == subject.LoginSudo {
		return strings.TrimPrefix(caller.User, "sudo_")
	}
	return caller.User
}

// bars reports whether publisher_acl_blacklist keeps a user from running jobs.
// A directory takes a name in any case, so its lower case is barred too.
func (p *Policy) bars(caller subject.Caller) bool {
	return caller.User != "" && (barred(p.barredUsers, caller.User) ||
		caller.Login == "ldap" && barred(p.barredUsers, strings.ToLower(caller.User)))
}

// Named returns those of a user's groups that the list for a kind of login names.
func (p *Policy) Named(login string, groups []string) (named []string) {
	rules := p.external[login]
	if login == subject.LoginLocal {
		rules = p.publisher
	}
	for _, r := range rules {
		if r.group && slices.Contains(groups, r.who.text) {
			named = append(named, r.who.text)
		}
	}
	return named
}

// HasLocalGroups reports whether publisher_acl names any group.
func (p *Policy) HasLocalGroups() bool {
	return slices.ContainsFunc(p.publisher, func(r rule) bool { return r.group })
}

// CheckSupplied says what is wrong with grants that a login service supplied.
func (p *Policy) CheckSupplied(grants wire.Raw) error {
	if _, err := p.supplied(grants); err != nil {
		return fmt.Errorf("its grants cannot be read: %w", err)
	}
	return nil
}

// Perms returns a caller's grants as they are written, in the order of salt-api's login reply.
func (p *Policy) Perms(caller subject.Caller) *value.List {
	var perms []any
	rules, _ := p.rules(caller, false)
	for _, r := range rules {
		perms = append(perms, r.written...)
	}
	slices.SortFunc(perms, func(a, b any) int {
		_, aText := a.(string)
		_, bText := b.(string)
		switch {
		case aText && !bText:
			return -1
		case bText && !aText:
			return 1
		}
		return strings.Compare(value.Str(a), value.Str(b))
	})
	return value.NewList(slices.CompactFunc(perms, value.Equal)...)
}
