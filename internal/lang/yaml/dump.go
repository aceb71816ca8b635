package yaml

import (
	"bytes"
	"fmt"
	"math"
	"slices"

	"github.com/natron-salt/natron/internal/python/value"
)

// Style is PyYAML's default_flow_style.
type Style int

// The styles of lists and dicts.
const (
	Block     Style = iota // False
	Flow                   // True
	FlowLeafs              // None: flow for those that hold only scalars
)

// StyleOf returns the style for a default_flow_style argument.
func StyleOf(defaultFlowStyle any) Style {
	switch {
	case defaultFlowStyle == nil:
		return FlowLeafs
	case value.Truth(defaultFlowStyle):
		return Flow
	}
	return Block
}

// DumpOptions are the arguments of PyYAML's dump. The zero value writes block
// style, indents by 2, folds at 80 columns and keeps non-ASCII text.
type DumpOptions struct {
	Style         Style
	Indent        int  // 2 to 9; anything else is 2
	Width         int  // negative for no folding
	ASCII         bool // allow_unicode=False
	KeepOrder     bool // sort_keys=False
	SortOrdered   bool // sort Ordered dicts too, as Salt's serializer and outputter do
	NoAnchors     bool // write a shared list or dict out each time
	ExplicitStart bool // open with ---
	ExplicitEnd   bool // close with ...
	Quote         byte // default_style: ' or " quotes every scalar
}

// MaxDumpBytes bounds the text that Dump writes.
const MaxDumpBytes = 256 << 20

// Dump writes v as salt.utils.yaml.safe_dump does on libyaml, final newline
// included. As there, a value with no YAML form is written as NULL.
func Dump(v any, opts DumpOptions) (string, error) {
	if opts.Indent < 2 || opts.Indent > 9 {
		opts.Indent = 2
	}
	if opts.Width < 0 {
		opts.Width = math.MaxInt
	} else if opts.Width <= 2*opts.Indent {
		opts.Width = 80
	}
	e := emitter{DumpOptions: opts, indent: -1, afterSpace: true, inIndent: true}
	if !opts.NoAnchors {
		e.anchors = map[any]anchor{}
		e.findShared(v, 0)
	}
	if opts.ExplicitStart {
		e.indicator("---", spaced)
	}
	e.node(v, place{}, 0)
	e.startLine()
	if opts.ExplicitEnd {
		e.indicator("...", spaced)
		e.startLine()
	}
	return e.out.String(), e.err
}

type anchor struct {
	number  int // 0 for what occurs once
	written bool
}

type emitter struct {
	DumpOptions
	out        bytes.Buffer
	err        error
	anchors    map[any]anchor
	lastAnchor int
	indent     int
	column     int
	flowDepth  int
	afterSpace bool // the last character separates tokens
	inIndent   bool // the line holds only indentation and the marks - ? :
}

// place is where a node stands in its parent.
type place struct{ inMapping, simpleKey bool }

func (e *emitter) keys(d *value.Dict) []any {
	keys := d.Keys()
	if e.KeepOrder || len(keys) < 2 || d.Ordered && !e.SortOrdered {
		return keys
	}
	comparable := true
	slices.SortStableFunc(keys, func(a, b any) int {
		order, err := value.Compare(a, b)
		comparable = comparable && err == nil
		return order
	})
	if !comparable {
		return d.Keys()
	}
	return keys
}

// findShared numbers the lists and dicts that occur twice, in the order of their second occurrence.
func (e *emitter) findShared(v any, depth int) {
	if depth > value.MaxDepth {
		return
	}
	switch v.(type) {
	case *value.List, *value.Dict:
		if a, seen := e.anchors[v]; seen {
			if a.number == 0 {
				e.lastAnchor++
				e.anchors[v] = anchor{number: e.lastAnchor}
			}
			return
		}
		e.anchors[v] = anchor{}
	}
	if d, ok := v.(*value.Dict); ok {
		for _, key := range e.keys(d) {
			e.findShared(d.Get(key), depth+1)
		}
	}
	items, _ := value.Items(v)
	for _, item := range items {
		e.findShared(item, depth+1)
	}
}

func (e *emitter) node(v any, at place, depth int) {
	if e.err == nil && (depth > value.MaxDepth || e.out.Len() > MaxDumpBytes) {
		e.err = fmt.Errorf("cannot write YAML deeper than %d levels or longer than %d MiB", value.MaxDepth, MaxDumpBytes>>20)
	}
	if e.err != nil {
		return
	}
	switch v.(type) {
	case *value.List, *value.Dict:
		if a := e.anchors[v]; a.written {
			e.indicator(fmt.Sprintf("*id%03d", a.number), spaced)
			return
		} else if a.number != 0 {
			e.indicator(fmt.Sprintf("&id%03d", a.number), spaced)
			e.anchors[v] = anchor{a.number, true}
		}
	}
	outer := e.indent
	if d, ok := v.(*value.Dict); ok {
		e.mapping(d, depth)
	} else if items, ok := value.Items(v); ok {
		e.sequence(items, at, depth)
	} else {
		e.deepen(true)
		e.scalar(v, at)
	}
	e.indent = outer
}

func (e *emitter) deepen(flow bool) {
	switch {
	case e.indent >= 0:
		e.indent += e.Indent
	case flow:
		e.indent = e.Indent
	default:
		e.indent = 0
	}
}

func needsBlock(v any) bool {
	switch v.(type) {
	case *value.List, *value.Dict, value.Tuple, value.Bytes:
		return true
	}
	return false
}

func (e *emitter) inFlow(children []any) bool {
	return e.flowDepth > 0 || len(children) == 0 || e.Style == Flow ||
		e.Style == FlowLeafs && e.Quote == 0 && !slices.ContainsFunc(children, needsBlock)
}

func (e *emitter) flow(opening, closing string, n int, item func(int)) {
	e.indicator(opening, spaced|separates)
	e.deepen(true)
	e.flowDepth++
	for i := range n {
		if i > 0 {
			e.indicator(",", 0)
		}
		e.foldIfLong()
		item(i)
	}
	e.flowDepth--
	e.indicator(closing, 0)
}

func (e *emitter) foldIfLong() {
	if e.column > e.Width {
		e.startLine()
	}
}

func (e *emitter) sequence(items []any, at place, depth int) {
	if e.inFlow(items) {
		e.flow("[", "]", len(items), func(i int) { e.node(items[i], place{}, depth+1) })
		return
	}
	if !at.inMapping || e.inIndent {
		e.deepen(false)
	}
	for _, item := range items {
		e.startLine()
		e.indicator("-", spaced|indents)
		e.node(item, place{}, depth+1)
	}
}

func (e *emitter) mapping(d *value.Dict, depth int) {
	pairs := make([]any, 0, 2*d.Len())
	for _, key := range e.keys(d) {
		pairs = append(pairs, key, d.Get(key))
	}
	pair := func(i int, marks mark, beforeValue func()) {
		if key := pairs[2*i]; e.isSimpleKey(key) {
			e.node(key, place{true, true}, depth+1)
			e.indicator(":", 0)
		} else {
			e.indicator("?", marks)
			e.node(key, place{inMapping: true}, depth+1)
			beforeValue()
			e.indicator(":", marks)
		}
		e.node(pairs[2*i+1], place{inMapping: true}, depth+1)
	}
	if e.inFlow(pairs) {
		e.flow("{", "}", d.Len(), func(i int) { pair(i, spaced, e.foldIfLong) })
		return
	}
	e.deepen(false)
	for i := range d.Len() {
		e.startLine()
		pair(i, spaced|indents, e.startLine)
	}
}

func (e *emitter) isSimpleKey(key any) bool {
	if items, ok := value.Items(key); ok {
		return len(items) == 0
	}
	text, _ := represent(key)
	return len(text) <= 128 && !hasBreak(text)
}

// mark says how an indicator meets its neighbours.
type mark int

const (
	spaced    mark = 1 << iota // needs a separator before it
	separates                  // is a separator itself
	indents                    // counts as indentation
)

func (e *emitter) indicator(text string, m mark) {
	if m&spaced != 0 && !e.afterSpace {
		e.put(' ')
	}
	e.ascii(text)
	e.afterSpace = m&separates != 0
	e.inIndent = e.inIndent && m&indents != 0
}

func (e *emitter) ascii(text string) {
	e.out.WriteString(text)
	e.column += len(text)
}

func (e *emitter) put(r rune) {
	e.out.WriteRune(r)
	e.column++
}

func (e *emitter) lineBreak(r rune) {
	e.out.WriteRune(r)
	e.column = 0
}

// startLine moves to the current indentation, on a new line unless this one is still blank.
func (e *emitter) startLine() {
	indent := max(e.indent, 0)
	if !e.inIndent || e.column > indent || e.column == indent && !e.afterSpace {
		e.lineBreak('\n')
	}
	for e.column < indent {
		e.put(' ')
	}
	e.afterSpace, e.inIndent = true, true
}
