package jinja

import (
	"context"
	"slices"
	"strings"
	"time"
)

// Uses is what a template's text asks for, whether or not a rendering gets there.
type Uses struct {
	// Calls leaves out a function whose name is computed, or whose presence the template tests.
	Calls []Use
	// Filters holds the filters that do not exist.
	Filters []Use
	// Files holds the paths that are imported or included, where they are written out.
	Files []string
}

// Use is one mention of a name.
type Use struct {
	Name string
	Line int
	// Argument is the first argument of a call, if that is a plain string.
	Argument string
}

// Inspect reads a template without running it. With a syntax error it still returns what it could read.
func Inspect(ctx context.Context, name, text string, syntax Syntax) (uses Uses, err error) {
	r := &run{ctx: ctx, env: &Env{Syntax: syntax}, deadline: time.Now().Add(MaxTime)}
	defer func() {
		if cause := recover(); cause != nil {
			err = r.explain(cause)
		}
	}()
	source := normalize(text, syntax)
	r.enter(&file{name: name, template: &template{source: source}}, "loaded")
	uses = usesIn(source, lex(r, source, syntax))
	r.leave()
	r.compile(name, text)
	return uses, nil
}

var loadingTags = []string{"import", "from", "include", "extends", "import_yaml", "import_json", "import_text"}

func usesIn(source string, tokens []token) (uses Uses) {
	at := func(i int) token { return tokens[max(0, min(i, len(tokens)-1))] }
	line, counted, tested := 1, 0, map[string]bool{}
	use := func(t token, name string) Use {
		if offset := min(t.offset, len(source)); offset > counted {
			line, counted = line+strings.Count(source[counted:offset], "\n"), offset
		}
		return Use{Name: name, Line: line}
	}
	for i, t := range tokens {
		switch next := at(i + 1); {
		case t.is("|") && next.kind == tokName && !at(i+2).is(".") && tables().filters[next.text] == nil:
			uses.Filters = append(uses.Filters, use(next, next.text))
		case t.kind == tokBlockStart && slices.ContainsFunc(loadingTags, next.is):
			if path, after := at(i+2), at(i+3); path.kind == tokString && after.kind != tokOperator {
				uses.Files = append(uses.Files, path.text)
			}
		case !t.is("salt") || at(i-1).is("."):
		case at(i - 1).is("in"):
			tested[at(i-2).text], tested[at(i-3).text] = true, true // the second is for "not in"
		default:
			name, end := calledName(at, i+1)
			if call := use(t, name); strings.Contains(name, ".") && !at(end).is("is") {
				if at(end).is("(") && at(end+1).kind == tokString && (at(end+2).is(",") || at(end+2).is(")")) {
					call.Argument = at(end + 1).text
				}
				uses.Calls = append(uses.Calls, call)
			} else {
				tested[name] = true
			}
		}
	}
	uses.Calls = slices.DeleteFunc(uses.Calls, func(call Use) bool { return tested[call.Name] })
	return uses
}

// calledName reads ['a.b'], .a.b or a mix of the two, and returns the position after it.
func calledName(at func(int) token, i int) (name string, end int) {
	for !strings.Contains(name, ".") {
		part := at(i + 1)
		switch {
		case at(i).is(".") && part.kind == tokName:
			i += 2
		case at(i).is("[") && part.kind == tokString && at(i+2).is("]"):
			i += 3
		default:
			return name, i
		}
		name = strings.TrimPrefix(name+"."+part.text, ".")
	}
	return name, i
}
