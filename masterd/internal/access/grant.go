package access

import (
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/target"
	"github.com/natron-salt/natron/internal/python/pyre"
	"github.com/natron-salt/natron/internal/python/value"
)

// grant allows functions, perhaps only on a target and with certain arguments.
// As in Salt, every pattern is a regular expression that is anchored at the start only.
type grant struct {
	// scope is what follows the @ of a grant on the master, and "" for one on minions.
	scope      string
	target     *target.Matcher // nil for every minion
	expression string          // of the target
	namesSites bool            // the target may hold an ID@SITE
	function   *pyre.Regexp    // nil for every function
	written    string          // the pattern of function
	limits     []limit         // any one must hold; none is no limit
}

// limit holds patterns for arguments. A nil pattern takes any value.
type limit struct {
	args   []*pyre.Regexp
	kwargs map[string]*pyre.Regexp
}

// call is a function with each way in which its arguments may be read.
type call struct {
	name     string
	readings func() []function.Args
}

func matches(re *pyre.Regexp, text string) bool {
	if re == nil {
		return true
	}
	match, _ := re.Match(text) // a pattern that runs out of time grants nothing
	return match != nil
}

// total reports whether the grant allows every function, with any arguments.
func (g grant) total() bool { return g.function == nil && g.limits == nil }

func (g grant) allows(c call) bool {
	return matches(g.function, c.name) && (g.limits == nil || slices.ContainsFunc(g.limits, func(l limit) bool {
		return !slices.ContainsFunc(c.readings(), func(args function.Args) bool { return !l.holds(args) })
	}))
}

// allowsOnMaster is allows for a runner or a wheel function, which form names.
func (g grant) allowsOnMaster(form string, c call) bool {
	if (g.scope == form || g.scope == form+"s") && g.allows(c) {
		return true
	}
	module, name, _ := strings.Cut(c.name, ".")
	return g.scope != "" && g.scope == module && g.allows(call{name, c.readings})
}

func (l limit) holds(args function.Args) bool {
	for i, re := range l.args {
		if i >= len(args.Positional) || !matchesArgument(re, args.Positional[i]) {
			return false
		}
	}
	for name, re := range l.kwargs {
		if given, ok := args.Keywords.Lookup(name); !ok || !matchesArgument(re, given) {
			return false
		}
	}
	return true
}

// matchesArgument also holds a list of one to the pattern as its item, since a function may read it so.
func matchesArgument(re *pyre.Regexp, v any) bool {
	return matches(re, value.Str(v)) && matches(re, value.Str(function.Scalar(v)))
}

func pattern(v any) (*pyre.Regexp, error) {
	text, ok := v.(string)
	if !ok && (v == nil || !value.Hashable(v)) {
		return nil, fmt.Errorf("%s is not a regular expression", value.Repr(v))
	} else if !ok {
		text = value.Str(v)
	}
	re, err := pyre.Compile(text, 0)
	if err != nil {
		return nil, fmt.Errorf("%s is not a regular expression (write .* for everything): %w", value.Repr(v), err)
	}
	return re, nil
}

// only returns the one entry of a mapping, and whether v is such a mapping.
func only(v any) (key, item any, ok bool) {
	if d, _ := v.(*value.Dict); d.Len() == 1 {
		key, item = d.At(0)
		return key, item, true
	}
	return nil, nil, false
}

// parseGrants reads the list that an access list gives one user, group or minion.
func parseGrants(entries any, nodegroups *value.Dict) (grants []grant, err error) {
	items, ok := value.Items(entries)
	if !ok && entries != nil {
		return nil, fmt.Errorf("it needs a list of grants, as in [test.ping], not a %s", value.TypeName(entries))
	}
	for _, item := range items {
		var base grant
		functions := []any{item}
		if text, ok := item.(string); ok && strings.HasPrefix(text, "@") {
			item = value.NewDict(text, ".*")
		}
		if key, inner, ok := only(item); ok {
			if base, err = parseScope(value.Str(key), nodegroups); err != nil {
				return nil, err
			}
			if inner == nil {
				return nil, fmt.Errorf("%s has no functions below it: list them, or write .* for all", value.Repr(key))
			}
			functions = value.AsList(inner)
		} else if d, ok := item.(*value.Dict); ok {
			return nil, fmt.Errorf("%s has %d targets in one entry: begin each with a dash",
				value.Repr(value.NewList(d.Keys()...)), d.Len())
		}
		for _, f := range functions {
			g, err := parseFunction(base, f)
			if err != nil {
				return nil, err
			}
			grants = append(grants, g)
		}
	}
	return grants, nil
}

// parseScope reads the key of an entry: a compound target, or @ and a word.
func parseScope(key string, nodegroups *value.Dict) (g grant, err error) {
	switch scope, onMaster := strings.CutPrefix(key, "@"); {
	case onMaster && (scope == "" || strings.ContainsAny(scope, ".* ")):
		return g, fmt.Errorf(
			"'%s' names no module: write '@runner', '@wheel', '@jobs', or {'@jobs': [list_jobs]} for one function", key)
	case onMaster:
		return grant{scope: scope}, nil
	case strings.HasPrefix(key, "ldap("):
		return g, fmt.Errorf("Natron does not look up the hosts of %s: name them by a glob or a nodegroup", key)
	case key == "*":
		return g, nil
	}
	g.expression = key
	if g.target, err = target.Compile(key, "compound", target.Options{Nodegroups: nodegroups}); err != nil {
		return g, err
	}
	g.namesSites = slices.ContainsFunc(g.target.Words(), func(word string) bool {
		at := strings.LastIndexByte(word, '@')
		return at > 1 || at == 1 && !unicode.IsUpper(rune(word[0])) // not the @ of a matcher, as in G@os:Debian
	})
	return g, nil
}

func parseFunction(g grant, entry any) (_ grant, err error) {
	if name, limits, ok := only(entry); ok {
		if limits == nil {
			return g, fmt.Errorf("%s has no args or kwargs below it: add them, or drop its colon", value.Repr(name))
		}
		entry, g.limits = name, []limit{}
		for _, item := range value.AsList(limits) {
			l, err := parseLimit(item)
			if err != nil {
				return g, fmt.Errorf("under %s: %w", value.Repr(name), err)
			}
			g.limits = append(g.limits, l)
		}
	}
	text, isText := entry.(string)
	switch {
	case !isText:
		return g, fmt.Errorf("%s is not a pattern for functions", value.Repr(entry))
	case strings.HasPrefix(text, "@"):
		return g, fmt.Errorf("'%s' cannot stand below a target: give it an entry of its own", text)
	case !slices.Contains([]string{".*", ".+", `.*\..*`}, strings.TrimSuffix(strings.TrimPrefix(text, "^"), "$")):
		g.written = text
		g.function, err = pattern(text)
	}
	return g, err
}

func parseLimit(v any) (l limit, err error) {
	d, ok := v.(*value.Dict)
	args, isList := value.Items(d.Get("args"))
	if !ok || d.Has("args") != isList || d.Has("kwargs") != (d.Dict("kwargs") != nil) ||
		slices.ContainsFunc(d.Keys(), func(k any) bool { return k != "args" && k != "kwargs" }) {
		return l, fmt.Errorf("%s must have a list args, a mapping kwargs, or both", value.Repr(v))
	}
	l.args = make([]*pyre.Regexp, len(args))
	l.kwargs = map[string]*pyre.Regexp{}
	for i, item := range args {
		if item != nil && err == nil {
			l.args[i], err = pattern(item)
		}
	}
	for name, item := range d.Dict("kwargs").All() {
		l.kwargs[value.Str(name)] = nil
		if item != nil && err == nil {
			l.kwargs[value.Str(name)], err = pattern(item)
		}
	}
	return l, err
}
