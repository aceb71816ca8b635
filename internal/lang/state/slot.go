package state

import (
	"context"
	"fmt"
	"strings"
	"unicode"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/value"
)

const slotPrefix = "__slot__:"

// slotDepth is how far into arguments Salt looks for slots: into a dict within a list.
const slotDepth = 3

// fillSlots replaces each "__slot__:salt:fun(args).key ~ text" within v by what the function returns now.
func (a *attempt) fillSlots(ctx context.Context, v any, depth int) (any, error) {
	if text, ok := v.(string); ok && strings.HasPrefix(text, slotPrefix) {
		return a.evaluateSlot(ctx, text)
	}
	if depth >= slotDepth {
		return v, nil
	}
	if d, ok := v.(*value.Dict); ok {
		for key, item := range d.All() {
			filled, err := a.fillSlots(ctx, item, depth+1)
			if err != nil {
				return nil, err
			}
			d.Set(key, filled)
		}
	}
	items, _ := value.Items(v)
	for i, item := range items {
		var err error
		if items[i], err = a.fillSlots(ctx, item, depth+1); err != nil {
			return nil, err
		}
	}
	return v, nil
}

func (a *attempt) evaluateSlot(ctx context.Context, slot string) (any, error) {
	call, isSalt := strings.CutPrefix(slot, slotPrefix+"salt:")
	name, rest, opened := strings.Cut(call, "(")
	args, rest, closed := slotArguments(rest)
	if !isSalt || !opened || !closed {
		return nil, fmt.Errorf("the slot %q is malformed; write %ssalt:module.function(arguments)", slot, slotPrefix)
	}
	answer, err := a.Exec(ctx, strings.TrimSpace(name), args)
	if err != nil {
		return nil, fmt.Errorf("the slot %q failed: %w", slot, err)
	}
	path, suffix, appends := strings.Cut(rest, "~")
	if path = strings.TrimPrefix(strings.TrimSpace(path), "."); path != "" {
		answer.Value, _ = value.Traverse(answer.Value, path, ".")
	}
	if !appends {
		return answer.Value, nil
	}
	text, ok := answer.Value.(string)
	if !ok {
		return nil, fmt.Errorf("the slot %q appends to a %s; only text can be appended to", slot, value.TypeName(answer.Value))
	}
	return text + strings.TrimSpace(suffix), nil
}

// slotArguments reads up to the closing parenthesis. All arguments are text, and spaces count only within quotes.
func slotArguments(text string) (args function.Args, rest string, closed bool) {
	args.Keywords = value.NewDict()
	var word strings.Builder
	var key string
	var quote rune
	depth, escaped := 0, false
	for i, r := range text {
		switch {
		case escaped:
			if escaped = false; quote != 0 && r != quote && r != '\\' {
				word.WriteByte('\\')
			}
			word.WriteRune(r)
		case r == '\\':
			escaped = true
		case r == quote:
			quote = 0
		case quote != 0:
			word.WriteRune(r)
		case r == '"' || r == '\'':
			quote = r
		case depth == 0 && r == '=':
			key = word.String()
			word.Reset()
		case depth == 0 && (r == ',' || r == ')'):
			if key != "" {
				args.Keywords.Set(key, word.String())
			} else if word.Len() > 0 {
				args.Positional = append(args.Positional, word.String())
			}
			if r == ')' {
				return args, text[i+1:], true
			}
			key = ""
			word.Reset()
		case !unicode.IsSpace(r):
			if strings.ContainsRune("([{", r) {
				depth++
			} else if strings.ContainsRune(")]}", r) {
				depth--
			}
			word.WriteRune(r)
		}
	}
	return args, "", false
}
