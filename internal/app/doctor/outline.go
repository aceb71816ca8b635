package doctor

import (
	"strings"

	"github.com/natron-salt/natron/internal/sys/lazyregexp"
)

// declaration is a state or a reaction, as the text of an SLS file shows it before Jinja has run.
type declaration struct {
	function string
	line     int
	name     string // its name argument, or else its ID
}

var (
	jinjaComment = lazyregexp.New(`(?s)\{#.*?#\}|\{%-?\s*load_(?:yaml|json|text)\b.*?endload\s*-?%\}`)
	jinjaTag     = lazyregexp.New(`(?s)\{%.*?%\}`)
	functionLine = lazyregexp.New(`^([a-z]\w*(?:\.\w+)*)(:?)\s*(?:\[\s*\])?\s*(?:#.*)?$`)
	oneLine      = lazyregexp.New(`^(\S.*):\s+([a-z]\w*\.\w+)\s*$`)
	argumentLine = lazyregexp.New(`^- +(?:name: +['"]?([\w.]+)['"]?|(\w+))\s*$`)
)

// outline finds the declarations that are written out in block style, in every branch.
func outline(text string) (all []declaration) {
	blank := func(tag string) string { return strings.Repeat("\n", strings.Count(tag, "\n")) }
	text = jinjaTag().ReplaceAllStringFunc(jinjaComment().ReplaceAllStringFunc(text, blank), blank)
	id, depth, inside := "", 0, false // depth is the indentation of the ID's functions
	for i, line := range strings.Split(text, "\n") {
		words := strings.TrimSpace(line)
		indent := len(line) - len(strings.TrimLeft(line, " "))
		if words == "" || words[0] == '#' {
			continue
		}
		if indent == 0 {
			id, depth, inside = strings.TrimSuffix(words, ":"), 0, false
			if found := oneLine().FindStringSubmatch(words); found != nil {
				all = append(all, declaration{found[2], i + 1, found[1]})
			}
			continue
		}
		if depth == 0 {
			depth = indent
		}
		if argument := argumentLine().FindStringSubmatch(words); argument != nil && inside && indent <= depth+4 {
			if last := &all[len(all)-1]; argument[1] != "" {
				last.name = argument[1]
			} else if !strings.Contains(last.function, ".") {
				last.function += "." + argument[2]
			}
		} else if indent == depth && words[0] != '-' {
			found := functionLine().FindStringSubmatch(words)
			if inside = found != nil && id != "extend"; inside {
				all = append(all, declaration{found[1], i + 1, id})
			}
		}
	}
	kept := all[:0]
	for _, d := range all {
		if strings.Contains(d.function, ".") {
			kept = append(kept, d)
		}
	}
	return kept
}
