package function

import (
	"math/big"
	"slices"
	"strings"
	"unicode"

	"github.com/natron-salt/natron/internal/lang/yaml"
	"github.com/natron-salt/natron/internal/python/value"
)

// keywordMark flags the dict that carries keywords in a job's argument list.
const keywordMark = "__kwarg__"

// ParseWord reads one command-line word as Salt does: as YAML, except where
// YAML would surprise, as with "a: b" or "#1" (salt/utils/args.py, yamlify_arg).
func ParseWord(word string) any {
	trimmed := strings.TrimSpace(word)
	switch {
	case trimmed == "", trimmed == "---", trimmed == "...", word == "|", word == "!",
		strings.Contains(word, "_") && strings.Trim(trimmed, "0123456789_") == "",
		strings.ContainsAny(word, "\t\r\n"):
		return word
	case word == "None":
		return nil
	}
	v, err := yaml.Load(word)
	if err != nil {
		return word
	}
	_, isText := v.(string)
	if strings.Contains(word, "#") && (isText || v == nil) {
		return word
	}
	switch v.(type) {
	case *value.Dict:
		if !strings.HasPrefix(word, "{") {
			return word
		}
	case *value.List:
		if !strings.HasPrefix(word, "[") {
			return word
		}
	case nil, bool, int, *big.Int, float64, string:
	default:
		return word
	}
	return v
}

// CutKeyword splits a word of the form name=value.
func CutKeyword(word string) (name, text string, ok bool) {
	name, text, ok = strings.Cut(word, "=")
	text = strings.TrimSuffix(text, "\n")
	if !ok || name == "" || strings.HasPrefix(text, "=") || strings.Contains(text, "\n") {
		return "", "", false
	}
	for i, r := range name {
		if r != '_' && !unicode.IsLetter(r) && (i == 0 || !unicode.IsDigit(r) && r != '.' && r != '-') {
			return "", "", false
		}
	}
	return name, text, true
}

// ParseWords reads a command line's arguments. The values of the keywords in
// noParse stay text.
func ParseWords(words []string, noParse ...string) Args {
	return ParseInput(value.StringList(words).Items, noParse...)
}

// ParseInput is ParseWords for a list that may already hold values, as an API
// client sends it.
func ParseInput(items []any, noParse ...string) Args { return parse(items, noParse, ParseWord) }

// FromWire reads the "arg" list of a job as a minion does: marked dicts and
// texts of the form name=value are keywords, and other texts stay as they are.
func FromWire(items []any) Args {
	return parse(items, nil, func(word string) any { return word })
}

func parse(items []any, noParse []string, positional func(string) any) Args {
	args := Args{Keywords: value.NewDict()}
	for _, item := range items {
		if word, ok := item.(string); ok {
			name, text, isKeyword := CutKeyword(word)
			if isKeyword && slices.Contains(noParse, name) {
				args.Keywords.Set(name, text)
				continue
			} else if isKeyword {
				args.Keywords.Set(name, ParseWord(text))
				continue
			}
			item = positional(word)
		}
		if d, ok := item.(*value.Dict); ok && d.Get(keywordMark) == true {
			args.Keywords.Update(d)
			args.Keywords.Delete(keywordMark)
		} else {
			args.Positional = append(args.Positional, item)
		}
	}
	return args
}

// Wire returns the "arg" list of a job: the positional arguments, then the
// keywords as one marked dict. A job id that was read as a number is text again.
func (a Args) Wire() []any {
	items := make([]any, 0, len(a.Positional)+1)
	for _, item := range a.Positional {
		if n, ok := item.(*big.Int); ok && n.Sign() > 0 && len(n.String()) == 20 {
			item = n.String()
		}
		items = append(items, item)
	}
	if a.Keywords.Len() > 0 {
		keywords := value.NewDict(keywordMark, true)
		keywords.Update(a.Keywords)
		items = append(items, keywords)
	}
	return items
}
