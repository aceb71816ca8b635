package access

import (
	"fmt"
	"slices"

	"github.com/natron-salt/natron/internal/function"
	"github.com/natron-salt/natron/internal/pyre"
	"github.com/natron-salt/natron/internal/target"
	"github.com/natron-salt/natron/internal/value"
)

// rule gives grants to the callers whose name matches. As in Salt, every
// pattern is a regular expression that is anchored at the start only.
type rule struct {
	who    *pyre.Regexp
	grants []grant
}

// grant allows functions, perhaps only on a target and with certain arguments.
type grant struct {
	target   string
	function *pyre.Regexp
	limits   []limit // any one must hold; none is no limit
}

// limit holds patterns for arguments. A nil pattern takes any value.
type limit struct {
	args   []*pyre.Regexp
	kwargs map[string]*pyre.Regexp
}

func matches(re *pyre.Regexp, text string) bool {
	if re == nil {
		return true
	}
	match, _ := re.Match(text) // a pattern that runs out of time grants nothing
	return match != nil
}

func (g grant) allows(name string, args function.Args) bool {
	return matches(g.function, name) && (g.limits == nil || slices.ContainsFunc(g.limits, func(l limit) bool { return l.holds(args) }))
}

func (l limit) holds(args function.Args) bool {
	for i, re := range l.args {
		if i >= len(args.Positional) || !matches(re, value.Str(args.Positional[i])) {
			return false
		}
	}
	for name, re := range l.kwargs {
		if given, ok := args.Keywords.Lookup(name); !ok || !matches(re, value.Str(given)) {
			return false
		}
	}
	return true
}

func pattern(v any) (*pyre.Regexp, error) {
	if v == nil || !value.Hashable(v) {
		return nil, fmt.Errorf("%s is no regular expression", value.Repr(v))
	}
	re, err := pyre.Compile(value.Str(v), 0)
	if err != nil {
		return nil, fmt.Errorf("%s is no regular expression (write .* for everything): %w", value.Repr(v), err)
	}
	return re, nil
}

func listOf(v any) []any {
	if items, ok := value.Items(v); ok {
		return items
	}
	return []any{v}
}

// only returns the one entry of a mapping, and whether v is such a mapping.
func only(v any) (key, item any, ok bool) {
	if d, _ := v.(*value.Dict); d.Len() == 1 {
		key, item = d.At(0)
		return key, item, true
	}
	return nil, nil, false
}

func parseRules(option, nodegroups *value.Dict) (rules []rule, err error) {
	for who, entries := range option.All() {
		var r rule
		if r.who, err = pattern(who); err != nil {
			return nil, err
		}
		items, ok := value.Items(entries)
		if !ok {
			return nil, fmt.Errorf("%s needs a list of functions", value.Repr(who))
		}
		for _, item := range items {
			on, functions := "", []any{item}
			if key, inner, ok := only(item); ok {
				on, functions = value.Str(key), listOf(inner)
				if _, err := target.Compile(on, "compound", target.Options{Nodegroups: nodegroups}); err != nil {
					return nil, err
				}
			}
			for _, f := range functions {
				g, err := parseGrant(on, f)
				if err != nil {
					return nil, err
				}
				r.grants = append(r.grants, g)
			}
		}
		rules = append(rules, r)
	}
	return rules, nil
}

func parseGrant(on string, entry any) (g grant, err error) {
	g.target = on
	if name, limits, ok := only(entry); ok {
		entry, g.limits = name, []limit{}
		for _, item := range listOf(limits) {
			l, err := parseLimit(item)
			if err != nil {
				return g, err
			}
			g.limits = append(g.limits, l)
		}
	}
	g.function, err = pattern(entry)
	return g, err
}

func parseLimit(v any) (l limit, err error) {
	d, ok := v.(*value.Dict)
	args, isList := value.Items(d.Get("args"))
	if !ok || d.Has("args") != isList || d.Has("kwargs") != (d.Dict("kwargs") != nil) ||
		slices.ContainsFunc(d.Keys(), func(k any) bool { return k != "args" && k != "kwargs" }) {
		return l, fmt.Errorf("%s must have a list args, a mapping kwargs, or both", value.Repr(v))
	}
	l.args, l.kwargs = make([]*pyre.Regexp, len(args)), map[string]*pyre.Regexp{}
	for i, item := range args {
		if item != nil && err == nil {
			l.args[i], err = pattern(item)
		}
	}
	for name, item := range d.Dict("kwargs").All() {
		if l.kwargs[value.Str(name)] = nil; item != nil && err == nil {
			l.kwargs[value.Str(name)], err = pattern(item)
		}
	}
	return l, err
}
