// Package target decides whether a minion is among those that a Salt target names.
//
// A target is compiled once and then judged against any number of minions, from
// any goroutine. The verdict has three values, since a master may lack a minion's
// grains or pillar: what cannot be judged is [Unknown], also under "not".
package target

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/python/value"
)

// ErrUnsupported is wrapped by the error for a kind of target that Natron does not have.
var ErrUnsupported = errors.New("is not supported")

// Verdict is the answer for one minion.
type Verdict int8

// The verdicts, in the order that makes "and" the least of two and "or" the greatest.
const (
	NoMatch Verdict = iota
	Unknown         // the answer depends on data that is missing, or a regular expression ran out of time
	Match
)

func verdict(matched bool) Verdict {
	if matched {
		return Match
	}
	return NoMatch
}

// Minion is what a target is judged against. Grains and Pillar are called only
// when the verdict depends on them, possibly several times; a nil function or a
// nil result means that the data is unknown.
type Minion struct {
	ID             string
	Grains, Pillar func() *value.Dict
}

// Known returns a minion whose data is all at hand. A nil dict is an empty one.
func Known(id string, grains, pillar *value.Dict) Minion {
	return Minion{
		ID:     id,
		Grains: func() *value.Dict { return cmp.Or(grains, &value.Dict{}) },
		Pillar: func() *value.Dict { return cmp.Or(pillar, &value.Dict{}) },
	}
}

// Options are the settings that give a target its meaning.
type Options struct {
	// Delimiter separates keys in grain and pillar targets; the default is ":".
	// Words of a compound target carry their own, as in G|@a|b.
	Delimiter string
	// Nodegroups is the option of that name.
	Nodegroups *value.Dict
	// ExactPillar makes every pillar target compare exactly, so that a minion
	// which asks the mine cannot probe another's pillar with patterns.
	ExactPillar bool
}

// Matcher is a compiled target.
type Matcher struct {
	root           node
	words          []string
	listed         []string
	grains, pillar bool
	paths          []string // the texts that name what is read of those
	anyNestedKey   bool     // one of them has a * for a key, or may spell one in YAML's quotes and escapes
}

type node interface{ judge(m *Minion) Verdict }

// Compile reads a target, which is a string or, for list and compound, also a
// list or a []string. An empty type means glob.
func Compile(tgt any, tgtType string, opts Options) (*Matcher, error) {
	c := compiler{opts: opts, matcher: &Matcher{}}
	var err error
	if c.matcher.root, err = c.compile(tgt, cmp.Or(tgtType, "glob")); err != nil {
		return nil, fmt.Errorf("invalid %s target %.200s: %w", cmp.Or(tgtType, "glob"), value.Repr(value.Of(tgt)), err)
	}
	return c.matcher, nil
}

// Judge gives the verdict on one minion.
func (t *Matcher) Judge(m Minion) Verdict { return t.root.judge(&m) }

// Matches reports whether the minion is known to match.
func (t *Matcher) Matches(m Minion) bool { return t.Judge(m) == Match }

// ByIDAlone reports whether the verdict never depends on grains or pillar.
func (t *Matcher) ByIDAlone() bool { return !t.grains && !t.pillar }

// UsesGrains reports whether the verdict may depend on grains.
func (t *Matcher) UsesGrains() bool { return t.grains }

// UsesPillar reports whether the verdict may depend on pillar.
func (t *Matcher) UsesPillar() bool { return t.pillar }

// MayRead reports whether the verdict may depend on the grain, or the pillar's entry, of this name.
// nested asks for a key of a dict that lies in one, with no list between them.
func (t *Matcher) MayRead(name []byte, nested bool) bool {
	return nested && t.anyNestedKey || slices.ContainsFunc(t.paths, func(path string) bool {
		// A path may start at any key, or spell its first in YAML's quotes and escapes.
		return path[0] == '*' || path[0] == '"' || path[0] == '\'' || strings.Contains(path, string(name))
	})
}

// IDs returns the ids that match, in the target's order and without repeats, if
// the target simply spells them out.
func (t *Matcher) IDs() ([]string, bool) {
	if set, ok := t.root.(*idSet); ok {
		return slices.Clone(set.ordered), true
	}
	return nil, false
}

// Listed returns the ids that a list or an L@ word names, in order and without repeats. Those under "not" are left out.
func (t *Matcher) Listed() []string { return newIDSet(t.listed).ordered }

// Words returns a compound or nodegroup target with its nodegroups expanded,
// which is the compound target to send to minions: they do not know the master's
// nodegroups. It is nil for other types.
func (t *Matcher) Words() []string { return slices.Clone(t.words) }

type compiler struct {
	opts    Options
	matcher *Matcher
	negated bool // under an odd number of "not"
}

func (c *compiler) compile(tgt any, tgtType string) (node, error) {
	words, isList := tgt.([]string)
	if items, ok := value.Items(tgt); ok {
		words, isList = texts(items), true
	}
	text, isText := value.Text(tgt)
	if !isText && !isList {
		if !value.IsNumber(tgt) {
			return nil, fmt.Errorf("it must be text, not %s", value.TypeName(tgt))
		}
		text = value.Str(tgt)
	}
	switch tgtType {
	case "compound_pillar_exact":
		c.opts.ExactPillar = true
		fallthrough
	case "compound":
		if !isList {
			words = strings.Fields(text)
		}
		return c.compound(words)
	case "list":
		if isList {
			return c.list(words), nil
		}
	}
	if isList {
		return nil, errors.New("it must be text, not a list; for a list of ids set tgt_type to list")
	}
	if tgtType == "nodegroup" {
		return c.compound([]string{"N@" + text})
	}
	return c.leaf(tgtType, text, c.opts.Delimiter)
}

func texts(items []any) []string {
	words := make([]string, len(items))
	for i, item := range items {
		var ok bool
		if words[i], ok = value.Text(item); !ok {
			words[i] = value.Str(item)
		}
	}
	return words
}
