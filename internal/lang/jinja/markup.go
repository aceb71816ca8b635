package jinja

import (
	"slices"
	"strings"
	"unsafe"

	"github.com/natron-salt/natron/internal/python/value"
)

// textID tells a string from another with the same content. Jinja's Markup is a
// string that is known to need no escaping. Marking such strings by identity
// keeps them ordinary strings for every other purpose. The mark holds the string, so its address is not used again.
//
// Go returns a string itself where an operation changes nothing. So whatever makes text says whether that is safe,
// through markSafe or plain.
type textID struct {
	data *byte
	size int
}

func (r *run) markSafe(s string) string {
	if s == "" || r.isSafe(s) {
		return s
	}
	if r.safe == nil {
		r.safe = map[textID]struct{}{}
	}
	r.spend(len(s) + stepCost)
	s = strings.Clone(s)
	r.safe[textID{unsafe.StringData(s), len(s)}] = struct{}{}
	return s
}

func (r *run) isSafe(s string) bool {
	_, ok := r.safe[textID{unsafe.StringData(s), len(s)}]
	return ok
}

// escape escapes s for HTML, unless it is safe.
func (r *run) escape(s string) string {
	if r.isSafe(s) {
		return s
	}
	return r.markSafe(escapeHTML(s))
}

// plain returns s without its mark.
func (r *run) plain(s string) string {
	if r.isSafe(s) {
		return strings.Clone(s)
	}
	return s
}

// markedLike returns text that was made from model: safe if model is, and otherwise not.
func (r *run) markedLike(model, text string) string {
	if r.isSafe(model) {
		return r.markSafe(text)
	}
	return r.plain(text)
}

// escapeAll returns the texts in v escaped, as Markup does with what is put into it.
func (r *run) escapeAll(v any) any {
	return mapTexts(v, r.escape)
}

// mapTexts applies change to a string, or to the strings directly in a list, tuple or dict.
func mapTexts(v any, change func(string) string) any {
	one := func(item any) any {
		if s, ok := item.(string); ok {
			return change(s)
		}
		return item
	}
	if d, ok := v.(*value.Dict); ok && d != nil {
		changed := value.SizedDict(d.Len())
		for key, item := range d.All() {
			changed.Set(key, one(item))
		}
		return changed
	}
	items, ok := value.Items(v)
	if !ok {
		return one(v)
	}
	changed := make([]any, len(items))
	for i, item := range items {
		changed[i] = one(item)
	}
	return like(v, changed)
}

var (
	// reshapingFilters give Markup for Markup, as all methods of a string do.
	reshapingFilters = []string{
		"upper", "lower", "capitalize", "center", "indent", "trim", "truncate", "reverse", "format", "last",
	}
	// selectingFilters return a value as it is, or mark their result themselves.
	selectingFilters = []string{"default", "d", "string", "safe", "e", "escape", "forceescape"}
)

// callWithMarkup runs a builtin whose first argument is a string, in a rendering that has safe strings.
func (c *call) callWithMarkup(b *builtin, subject string) any {
	reshapes := b.ofString || slices.Contains(reshapingFilters, c.name) || c.name == "replace" && c.autoescape
	if reshapes && c.isSafe(subject) {
		c.escapeInserted()
	}
	result := b.fn(c)
	if reshapes {
		return mapTexts(result, func(s string) string { return c.markedLike(subject, s) })
	}
	if text, ok := result.(string); ok && text == subject && c.isSafe(subject) &&
		!slices.Contains(selectingFilters, c.name) && !c.autoescape {
		return c.plain(text)
	}
	return result
}

// escapeInserted escapes the arguments that a builtin is about to put into a safe string.
func (c *call) escapeInserted() {
	switch c.name {
	case "replace":
		c.args[2] = c.escapeAll(c.args[2])
	case "join", "format_map":
		c.args[1] = c.escapeAll(c.args[1])
	case "format":
		c.rest = c.escapeAll(value.Tuple(c.rest)).(value.Tuple)
		c.keywords = c.escapeAll(c.keywords).(*value.Dict)
	}
}
