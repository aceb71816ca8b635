package console

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/output"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

// A value is shown up to maxText bytes, maxItems items and maxDepth levels.
const (
	maxText  = 64 << 10
	maxItems = 5000
	maxDepth = 20
	cutMark  = "…"
)

// number writes a count with commas between its thousands.
func number(n int) string {
	digits := strconv.Itoa(n)
	for at := len(digits) - 3; at > 0 && n > 0; at -= 3 {
		digits = digits[:at] + "," + digits[at:]
	}
	return digits
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return number(n) + " " + noun
}

func stamp(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05 UTC") }

func ago(t time.Time) string {
	switch age := time.Since(t); {
	case age < -time.Minute:
		return stamp(t)
	case age < time.Minute:
		return "just now"
	case age < time.Hour:
		return fmt.Sprintf("%d min ago", int(age.Minutes()))
	case age < 48*time.Hour:
		return fmt.Sprintf("%d h ago", int(age.Hours()))
	default:
		return fmt.Sprintf("%d days ago", int(age.Hours()/24))
	}
}

// started is zero for a job whose id is no time.
func started(jid subject.JID) time.Time {
	t, _ := wire.JIDTime(jid)
	return t
}

// sentence makes one of a service's message. A first word that names an option or a function keeps its case.
func sentence(text string) string {
	if text == "" {
		return ""
	}
	word, _, _ := strings.Cut(text, " ")
	if !strings.ContainsFunc(word, func(r rune) bool { return r < 'a' || r > 'z' }) {
		text = string(unicode.ToUpper(rune(text[0]))) + text[1:]
	}
	return strings.TrimSuffix(clip(4096, text), ".") + "."
}

func clip(limit int, text string) string {
	if len(text) <= limit {
		return text
	}
	for step := 0; step < utf8.UTFMax && limit > 0 && !utf8.RuneStart(text[limit]); step++ {
		limit--
	}
	return text[:limit] + cutMark
}

// pruner copies values within a budget of items and bytes, so that no return makes a page large or slow.
type pruner struct{ items, bytes int }

func (p *pruner) copy(v any, depth int) any {
	p.items--
	items, isList := value.Items(v)
	dict, isDict := v.(*value.Dict)
	switch text, isText := value.Text(v); {
	case isText:
		text = clip(max(p.bytes, 0), text)
		p.bytes -= len(text)
		return text
	case (isList || isDict) && depth >= maxDepth:
		return cutMark
	case isList:
		list := value.NewList()
		for _, item := range items {
			if p.spent() {
				list.Append(cutMark)
				break
			}
			list.Append(p.copy(item, depth+1))
		}
		return list
	case isDict:
		pruned := value.NewDict()
		for key, item := range dict.All() {
			if p.spent() {
				pruned.Set(cutMark, cutMark)
				break
			}
			pruned.Set(p.copy(value.Str(key), depth+1), p.copy(item, depth+1))
		}
		return pruned
	}
	return v
}

func (p *pruner) spent() bool { return p.items <= 0 || p.bytes <= 0 }

// decoded takes a value that may still be encoded.
func decoded(v any) any {
	if raw, ok := v.(wire.Raw); ok {
		return raw.Value()
	}
	return v
}

// nested writes a value as the salt command does, in up to limit bytes.
func nested(limit int, v any) string {
	pruned := (&pruner{items: maxItems, bytes: limit}).copy(decoded(v), 0)
	text, _ := output.Format("nested", pruned, output.Options{KeepEscapes: true}) // that outputter exists
	return clip(limit, strings.TrimPrefix(text, "----------\n"))
}

// oneLine writes the start of a value.
func oneLine(limit int, v any) string {
	pruned := (&pruner{items: limit, bytes: limit}).copy(decoded(v), 0)
	return clip(limit, strings.Join(strings.Fields(value.Str(pruned)), " "))
}

// words writes a function's name, a target or arguments as they are typed: a list by its items, and keywords as a=b.
func words(limit int, raw wire.Raw) string {
	if raw.IsNil() {
		return ""
	}
	pruned := (&pruner{items: limit, bytes: limit}).copy(raw.Value(), 0)
	items, isList := value.Items(pruned)
	if !isList {
		return clip(limit, value.Str(pruned))
	}
	var all []string
	for _, item := range items {
		keywords, _ := item.(*value.Dict)
		if !keywords.Has("__kwarg__") {
			all = append(all, value.Str(item))
			continue
		}
		for name, given := range function.FromWire([]any{keywords}).Keywords.All() {
			all = append(all, value.Str(name)+"="+value.Str(given))
		}
	}
	return clip(limit, strings.Join(all, " "))
}

// describeTarget writes a job's target in about the room of so many ids.
func describeTarget(limit int, job subject.JobSummary) string {
	const idLength = 24
	t := job.Target
	text := words(limit*idLength, t.Expression)
	if ids := t.Expression.Items(); len(ids)+job.MoreIDs > limit {
		var first []string
		for _, id := range ids[:min(limit, len(ids))] {
			first = append(first, oneLine(2*idLength, id))
		}
		text = strings.Join(first, " ") + " and " + number(len(ids)+job.MoreIDs-len(first)) + " more"
	}
	if kind := cmp.Or(t.Type, "glob"); kind != "glob" && kind != "compound" && kind != "list" {
		text += " (" + clip(idLength, kind) + ")"
	}
	return text
}

// some returns the start of a list, and how many more there are.
func some[T any](limit int, all []T) (first []T, more int) {
	return all[:min(limit, len(all))], max(len(all)-limit, 0)
}

// globFor returns a glob that matches a text, and perhaps a few others. It has no comma, which would separate two.
func globFor(text string) string {
	return strings.NewReplacer("*", "?", "[", "?", ",", "?").Replace(text)
}
