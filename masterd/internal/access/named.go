package access

import (
	"cmp"
	"strings"
)

// MasterGrant is a pattern by which an access list grants runners or wheel functions.
type MasterGrant struct {
	Option string
	// Runner and Wheel say which kinds it grants. A grant for a module, such as @jobs, holds for both.
	Runner, Wheel bool
	// Pattern is a regular expression for the start of full names.
	Pattern string
}

// MasterGrants returns the grants on the master that name some functions, and not all.
func (p *Policy) MasterGrants() (all []MasterGrant) {
	for _, g := range rightsOf(p.peerRun) {
		if g.scope == "" && g.function != nil {
			all = append(all, MasterGrant{Option: "peer_run", Runner: true, Pattern: g.written})
		}
	}
	lists := map[string][]rule{"publisher_acl": p.publisher}
	for _, rules := range p.external {
		lists["external_auth"] = append(lists["external_auth"], rules...)
	}
	for option, rules := range lists {
		for _, g := range rightsOf(rules) {
			named := MasterGrant{Option: option, Pattern: g.written}
			switch strings.TrimSuffix(g.scope, "s") {
			case "":
				continue
			case formRunner:
				named.Runner = true
			case formWheel:
				named.Wheel = true
			default:
				named.Runner, named.Wheel = true, true
				named.Pattern = g.scope + `\.(` + strings.TrimPrefix(cmp.Or(g.written, ".*"), "^") + ")"
			}
			if named.Pattern != "" {
				all = append(all, named)
			}
		}
	}
	return all
}
