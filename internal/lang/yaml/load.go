// Package yaml reads and writes YAML as Salt does: YAML 1.1 as PyYAML resolves
// it, except that 0644 is decimal, a timestamp stays text, and a key may not
// occur twice. Syntax is left to go.yaml.in/yaml/v3; scalars, merge keys and
// the emitter are our own.
//
// A document may hold maxMarks marks and nest value.MaxDepth levels, and its aliases
// may stand for MaxAliasedNodes nodes and MaxAliasedBytes of text in all.
package yaml

import (
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	syntax "go.yaml.in/yaml/v3"

	"github.com/natron-salt/natron/internal/python/value"
)

// What the aliases of one document may stand for, once written out.
const (
	MaxAliasedNodes = 1_000_000
	MaxAliasedBytes = 64 << 20
)

// The syntax library holds all nodes of a document, at about 230 bytes each, before any can be counted.
// Each needs one of these marks near it, so their number bounds the memory. Those within text count too.
const (
	marks    = ",:-?[{"
	maxMarks = 2_000_000
)

// Error is a fault in a document. Line and Column count from 1. The syntax
// library gives no column, so Column is 0 for its faults.
type Error struct {
	Problem      string
	Line, Column int
}

func (e *Error) Error() string {
	if e.Column == 0 {
		return fmt.Sprintf("%s; line %d", e.Problem, e.Line)
	}
	return fmt.Sprintf("%s; line %d, column %d", e.Problem, e.Line, e.Column)
}

// LoadOptions vary how a document is read.
type LoadOptions struct {
	// Ordered marks every dict as an OrderedDict, as Salt's yaml renderer does.
	Ordered bool
	// LastKeyWins accepts a key that occurs twice, as plain PyYAML does.
	LastKeyWins bool
	// KeyLines, if not nil, receives the line of each top-level key.
	KeyLines map[string]int
}

// Load reads one document, as salt.utils.yaml.safe_load does. An empty one is nil.
func Load(text string) (any, error) { return LoadWith(text, LoadOptions{}) }

// LoadWith is Load with options. Its errors are of type *Error.
func LoadWith(text string, opts LoadOptions) (any, error) {
	l := loader{LoadOptions: opts}
	if err := CheckEncoding(text); err != nil {
		return nil, err
	}
	if err := checkSize(text); err != nil {
		return nil, err
	}
	root, err := parse(text)
	if err != nil {
		masked, ok := mask(text)
		if ok {
			root, err = parse(masked)
		}
		if err != nil {
			return nil, nameCause(err, text)
		}
		unmask(root)
	}
	if root == nil {
		return nil, nil
	}
	if opts.KeyLines != nil && root.Kind == syntax.MappingNode {
		for i := 0; i < len(root.Content); i += 2 {
			opts.KeyLines[root.Content[i].Value] = root.Content[i].Line
		}
	}
	return l.build(root, 0)
}

func checkSize(text string) error {
	count := 0
	for i := 0; i < len(marks) && len(text) > maxMarks; i++ {
		count += strings.Count(text, marks[i:i+1])
	}
	if count > maxMarks {
		return &Error{Problem: fmt.Sprintf("too many items: the document has over %d of the marks %s, so split it", maxMarks, marks), Line: 1}
	}
	return nil
}

func parse(text string) (*syntax.Node, error) {
	decoder := syntax.NewDecoder(strings.NewReader(text))
	var first, second syntax.Node
	if err := decoder.Decode(&first); errors.Is(err, io.EOF) {
		return nil, nil
	} else if err != nil {
		return nil, syntaxError(err)
	}
	if err := decoder.Decode(&second); err == nil {
		return nil, fault(&second, "expected a single document in the stream, but found another document")
	} else if !errors.Is(err, io.EOF) {
		return nil, syntaxError(err)
	}
	return first.Content[0], nil
}

func syntaxError(err error) *Error {
	e := &Error{Problem: strings.TrimPrefix(err.Error(), "yaml: "), Line: 1}
	if rest, ok := strings.CutPrefix(e.Problem, "line "); ok {
		number, problem, _ := strings.Cut(rest, ": ")
		if line, err := strconv.Atoi(number); err == nil {
			e.Problem, e.Line = problem, line
			// The library counts from 0 for the faults of its parser, unlike its scanner.
			for _, prefix := range []string{"did not find expected key", "did not find expected '-'",
				"did not find expected ','", "did not find expected node", "did not find expected <doc"} {
				if strings.HasPrefix(problem, prefix) {
					e.Line++
				}
			}
		}
	}
	return e
}

func fault(n *syntax.Node, format string, args ...any) *Error {
	return &Error{Problem: fmt.Sprintf(format, args...), Line: n.Line, Column: n.Column}
}

// The syntax library refuses two things that libyaml takes: the escape \/ and a
// question mark within a plain scalar in [...] or {...}. A refused document gets
// a second try with both hidden behind characters for private use.
const slashMask, questionMask = "\U0010FFF0", "\U0010FFF1"

func mask(text string) (string, bool) {
	if strings.Contains(text, slashMask) || strings.Contains(text, questionMask) {
		return "", false
	}
	var b strings.Builder
	for i := 0; i < len(text); i++ {
		switch rest := text[i:]; {
		case strings.HasPrefix(rest, `\\`):
			b.WriteString(`\\`)
			i++
		case strings.HasPrefix(rest, `\/`):
			b.WriteString(slashMask)
			i++
		case rest[0] == '?' && i > 0 && !strings.ContainsRune(" \t\r\n[{,", rune(text[i-1])):
			b.WriteString(questionMask)
		default:
			b.WriteByte(rest[0])
		}
	}
	return b.String(), b.Len() != len(text)
}

func unmask(n *syntax.Node) {
	if n == nil {
		return
	}
	slash := `\/`
	if n.Style&syntax.DoubleQuotedStyle != 0 {
		slash = "/"
	}
	n.Value = strings.ReplaceAll(strings.ReplaceAll(n.Value, slashMask, slash), questionMask, "?")
	for _, child := range n.Content {
		unmask(child)
	}
}

// extent is how much a node stands for with its aliases written out.
type extent struct{ nodes, bytes int }

type anchored struct {
	value any
	size  extent
	done  bool
}

type loader struct {
	LoadOptions
	anchors map[*syntax.Node]anchored
	total   extent // of all nodes so far
	aliased extent // the part of it that came through aliases
}

func (l *loader) build(n *syntax.Node, depth int) (any, error) {
	if depth > value.MaxDepth {
		return nil, fault(n, "the document is nested deeper than %d levels", value.MaxDepth)
	}
	if n.Kind == syntax.AliasNode {
		return l.alias(n, depth)
	}
	if n.Anchor == "" {
		return l.construct(n, depth)
	}
	if l.anchors == nil {
		l.anchors = map[*syntax.Node]anchored{}
	}
	l.anchors[n] = anchored{}
	before := l.total
	v, err := l.construct(n, depth)
	l.anchors[n] = anchored{v, extent{l.total.nodes - before.nodes, l.total.bytes - before.bytes}, true}
	return v, err
}

func (l *loader) alias(n *syntax.Node, depth int) (any, error) {
	a, known := l.anchors[n.Alias]
	if !known {
		return l.build(n.Alias, depth+1)
	}
	if !a.done {
		return nil, fault(n, "the alias *%s is used inside its own anchor", n.Value)
	}
	l.total = extent{l.total.nodes + a.size.nodes, l.total.bytes + a.size.bytes}
	l.aliased = extent{l.aliased.nodes + a.size.nodes, l.aliased.bytes + a.size.bytes}
	if l.aliased.nodes > MaxAliasedNodes || l.aliased.bytes > MaxAliasedBytes {
		return nil, fault(n, "aliases stand for more than %d nodes or %d MiB; nest them less",
			MaxAliasedNodes, MaxAliasedBytes>>20)
	}
	return a.value, nil
}

func (l *loader) construct(n *syntax.Node, depth int) (any, error) {
	l.total = extent{l.total.nodes + 1, l.total.bytes + len(n.Value)}
	tag := ""
	if n.Style&syntax.TaggedStyle != 0 {
		tag = n.Tag
	}
	switch {
	case n.Kind == syntax.ScalarNode:
		return scalar(n, tag)
	case n.Kind == syntax.MappingNode && (tag == "" || tag == "!!map" || tag == "!!omap"):
		return l.mapping(n, depth)
	case n.Kind == syntax.MappingNode && tag == "!!set":
		d, err := l.mapping(n, depth)
		return value.NewList(d.Keys()...), err
	case n.Kind == syntax.SequenceNode && (tag == "" || tag == "!!seq" || tag == "!!omap" || tag == "!!pairs"):
		items := make([]any, len(n.Content))
		for i, child := range n.Content {
			var err error
			if items[i], err = l.build(child, depth+1); err != nil {
				return nil, err
			}
			if tag == "!!omap" || tag == "!!pairs" {
				pair, _ := items[i].(*value.Dict)
				if pair.Len() != 1 {
					return nil, fault(child, "expected a mapping of length 1")
				}
				k, v := pair.At(0)
				items[i] = value.Tuple{k, v}
			}
		}
		return value.NewList(items...), nil
	}
	return nil, unknownTag(n)
}

func unknownTag(n *syntax.Node) *Error {
	return fault(n, "could not determine a constructor for the tag '%s'", strings.Replace(n.Tag, "!!", "tag:yaml.org,2002:", 1))
}

func isMergeKey(n *syntax.Node) bool {
	return n.Kind == syntax.ScalarNode && n.Value == "<<" && (n.Style == 0 || n.Tag == "!!merge")
}

func (l *loader) mapping(n *syntax.Node, depth int) (*value.Dict, error) {
	own := value.SizedDict(len(n.Content) / 2)
	own.Ordered = l.Ordered
	var merged []*value.Dict
	for i := 0; i < len(n.Content); i += 2 {
		keyNode, valueNode := n.Content[i], n.Content[i+1]
		if isMergeKey(keyNode) {
			sources, err := l.mergeSources(valueNode, depth)
			if err != nil {
				return nil, err
			}
			merged = append(merged, sources...)
			continue
		}
		key, err := l.key(keyNode, depth)
		if err != nil {
			return nil, err
		}
		v, err := l.build(valueNode, depth+1)
		if err != nil {
			return nil, err
		}
		before := own.Len()
		if own.Set(key, v); own.Len() == before && !l.LastKeyWins {
			return nil, fault(keyNode, "found conflicting ID '%s'", value.Str(key))
		}
	}
	if merged == nil {
		return own, nil
	}
	all := &value.Dict{Ordered: l.Ordered}
	for _, source := range merged {
		for k, v := range source.All() {
			if own.Has(k) {
				continue
			}
			if all.Has(k) && !l.LastKeyWins {
				return nil, fault(n, "found conflicting ID '%s'", value.Str(k))
			}
			all.Set(k, v)
		}
	}
	all.Update(own)
	return all, nil
}

func (l *loader) key(n *syntax.Node, depth int) (any, error) {
	if n.Kind == syntax.ScalarNode && n.Value == "=" && n.Style == 0 {
		return "=", nil
	}
	key, err := l.build(n, depth+1)
	if err == nil && !value.Hashable(key) {
		return nil, fault(n, "found unacceptable key %s; is it a {{ ... }} that no template replaced?", value.Repr(key))
	}
	return key, err
}

// mergeSources returns the maps that a << key names, in the order PyYAML lays them out.
func (l *loader) mergeSources(n *syntax.Node, depth int) ([]*value.Dict, error) {
	v, err := l.build(n, depth+1)
	if err != nil {
		return nil, err
	}
	items, ok := value.Items(v)
	if !ok {
		items = []any{v}
	}
	sources := make([]*value.Dict, len(items))
	for i, item := range items {
		if sources[len(items)-1-i], ok = item.(*value.Dict); !ok {
			return nil, fault(n, "expected a mapping or list of mappings for merging, but found %s", value.TypeName(item))
		}
	}
	return sources, nil
}
