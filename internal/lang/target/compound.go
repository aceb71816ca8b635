package target

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/natron-salt/natron/internal/python/value"
)

// The bounds on a compound target, with its nodegroups expanded.
const (
	maxWords   = 100_000
	maxNesting = 100
)

type (
	allOf    []node
	anyOf    []node
	negation struct{ node }
)

func (n allOf) judge(m *Minion) Verdict {
	result := Match
	for i := 0; i < len(n) && result != NoMatch; i++ {
		result = min(result, n[i].judge(m))
	}
	return result
}

func (n anyOf) judge(m *Minion) Verdict {
	result := NoMatch
	for i := 0; i < len(n) && result != Match; i++ {
		result = max(result, n[i].judge(m))
	}
	return result
}

func (n negation) judge(m *Minion) Verdict { return Match - n.node.judge(m) }

func isOperator(word string) bool {
	return word == "and" || word == "or" || word == "not" || word == "(" || word == ")"
}

func (c *compiler) compound(words []string) (node, error) {
	expanded, err := c.expand(words, nil)
	if err != nil {
		return nil, err
	}
	c.matcher.words = expanded
	p := parser{compiler: c, words: expanded}
	root, err := p.or(0)
	if err == nil && len(p.words) > 0 {
		err = fmt.Errorf("expected 'and' or 'or' before %.200q; parentheses need spaces around them", p.words[0])
	}
	return root, err
}

// expand replaces each N@ word; within names the groups being expanded.
func (c *compiler) expand(words, within []string) ([]string, error) {
	var out []string
	for _, word := range words {
		name, isGroup := strings.CutPrefix(word, "N@")
		members := []string{word}
		if isGroup {
			var err error
			if members, err = c.nodegroup(name, within); err != nil {
				return nil, err
			}
		}
		if out = append(out, members...); len(out) > maxWords {
			return nil, fmt.Errorf("it has more than %d words; use L@ for a long list", maxWords)
		}
	}
	return out, nil
}

// nodegroup follows nodegroup_comp in salt/utils/minions.py, which puts a group
// in parentheses only if it holds another or is held by one.
func (c *compiler) nodegroup(name string, within []string) ([]string, error) {
	if slices.Contains(within, name) {
		return nil, fmt.Errorf("nodegroup %s includes itself", name)
	}
	definition, ok := c.opts.Nodegroups.Lookup(name)
	if !ok {
		return nil, fmt.Errorf("there is no nodegroup %.200s; define it under nodegroups in the config", name)
	}
	var words []string
	if items, ok := value.Items(definition); ok {
		words = texts(items)
	} else if text, ok := value.Text(definition); ok {
		words = strings.Fields(text)
	} else {
		return nil, fmt.Errorf("nodegroup %s is neither text nor a list", name)
	}
	if !slices.ContainsFunc(words, func(w string) bool {
		return isOperator(w) || strings.Contains(w, "*") || len(w) > 1 && w[1] == '@' && 'A' <= w[0] && w[0] <= 'Z'
	}) {
		joined := strings.Join(words, ",")
		if strings.ContainsAny(joined, `([{\?}])`) {
			return []string{"E@" + joined}, nil
		}
		return []string{"L@" + joined}, nil
	}
	expanded, err := c.expand(words, append(within, name))
	if err != nil || len(within) == 0 && slices.Equal(expanded, words) {
		return expanded, err
	}
	return slices.Concat([]string{"("}, expanded, []string{")"}), nil
}

type parser struct {
	*compiler
	words []string
}

func (p *parser) at(word string) bool { return len(p.words) > 0 && p.words[0] == word }

func (p *parser) take(word string) bool {
	found := p.at(word)
	if found {
		p.words = p.words[1:]
	}
	return found
}

func (p *parser) or(depth int) (node, error) {
	var alternatives anyOf
	for more := true; more; more = p.take("or") {
		var conditions allOf
		for more := true; more; more = p.take("and") || p.at("not") { // "a not b" is "a and not b"
			n, err := p.operand(depth)
			if err != nil {
				return nil, err
			}
			conditions = append(conditions, n)
		}
		if len(conditions) == 1 {
			alternatives = append(alternatives, conditions[0])
		} else {
			alternatives = append(alternatives, conditions)
		}
	}
	if len(alternatives) == 1 {
		return alternatives[0], nil
	}
	return alternatives, nil
}

func (p *parser) operand(depth int) (node, error) {
	switch {
	case depth > maxNesting:
		return nil, fmt.Errorf("it nests deeper than %d", maxNesting)
	case len(p.words) == 0:
		return nil, errors.New("it ends where a target is expected")
	case p.take("not"):
		p.negated = !p.negated
		n, err := p.operand(depth + 1)
		p.negated = !p.negated
		return negation{n}, err
	case p.take("("):
		n, err := p.or(depth + 1)
		if err == nil && !p.take(")") {
			err = errors.New("expected 'and', 'or' or ')'; parentheses need spaces around them")
		}
		return n, err
	case isOperator(p.words[0]):
		return nil, fmt.Errorf("expected a target before %q", p.words[0])
	}
	word := p.words[0]
	p.words = p.words[1:]
	return p.word(word)
}

func (p *parser) word(word string) (node, error) {
	if len(word) < 3 {
		return p.leaf("glob", word, "")
	}
	delimiter, rest := "", word[1:]
	if _, size := utf8.DecodeRuneInString(rest); strings.Contains("GPIJ", word[:1]) && strings.HasPrefix(rest[size:], "@") {
		delimiter, rest = rest[:size], rest[size:]
	}
	if pattern, ok := strings.CutPrefix(rest, "@"); ok && pattern != "" {
		if i := strings.IndexByte("GPIJLSE", word[0]); i >= 0 {
			kind := [...]string{"grain", "grain_pcre", "pillar", "pillar_pcre", "list", "ipcidr", "pcre"}[i]
			n, err := p.leaf(kind, pattern, delimiter)
			if err != nil {
				return nil, fmt.Errorf("%.200s: %w", word, err)
			}
			return n, nil
		}
		if strings.Contains("RTM", word[:1]) {
			return nil, fmt.Errorf("%s@ %w; use G@, P@, I@, J@, L@, S@, E@ or N@", word[:1], ErrUnsupported)
		}
	}
	return p.leaf("glob", word, "")
}
