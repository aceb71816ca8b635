package textedit

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/pyre"
	"github.com/natron-salt/natron/internal/python/pytext"
)

// Line is the edit of file.line.
type Line struct {
	Content  function.Opt[string] `arg:"content" doc:"The line."`
	Match    string               `arg:"match" doc:"Text or regular expression of the line to replace or delete; content by default."`
	Mode     string               `arg:"mode" doc:"ensure, replace, delete or insert."`
	Location string               `arg:"location" doc:"start or end, for insert."`
	Before   string               `arg:"before" doc:"Text or regular expression of the line that follows."`
	After    string               `arg:"after" doc:"Text or regular expression of the line that precedes."`
	Indent   bool                 `arg:"indent,keyword" default:"true" doc:"Indent like the neighbouring line."`
}

// Apply returns the edited text.
func (l Line) Apply(text string) (string, error) {
	l.Mode = strings.ToLower(l.Mode)
	switch {
	case l.Mode == "":
		return "", errors.New("Mode was not defined. How to process the file?")
	case !slices.Contains([]string{"insert", "ensure", "delete", "replace"}, l.Mode):
		return "", fmt.Errorf("Unknown mode: %q", l.Mode)
	case l.Mode != "delete" && !l.Content.Set:
		return "", errors.New("Content can only be empty if mode is ['delete']")
	case l.Match == "" && l.Before == "" && l.After == "":
		l.Match = l.Content.Value
	}
	lines := Lines(text)
	if ending(text) != "" {
		lines = append(lines, "")
	}
	lines, err := l.edit(lines)
	for i := 0; i < len(lines)-1; i++ {
		if ending(lines[i]) == "" {
			lines[i] = endLike(lines[max(i-1, 1-i)], lines[i])
		}
	}
	return strings.Join(lines, ""), err
}

func ending(line string) string {
	for _, end := range []string{"\r\n", "\n", "\r"} {
		if strings.HasSuffix(line, end) {
			return end
		}
	}
	return ""
}

func endLike(model, line string) string {
	end := ending(model)
	if end == "" {
		end = "\n"
	}
	return strings.TrimRightFunc(line, pytext.IsSpace) + end
}

// like returns the content with the indentation of model.
func (l Line) like(model string) string {
	if !l.Indent {
		return l.Content.Value
	}
	return model[:len(model)-len(strings.TrimLeft(model, " \t"))] + strings.TrimLeftFunc(l.Content.Value, pytext.IsSpace)
}

// is reports whether lines[i] is the content, as given or as it would be written beside model.
func (l Line) is(lines []string, i int, model string) bool {
	if i < 0 || i >= len(lines) {
		return false
	}
	line := strings.TrimRight(lines[i], "\r\n")
	return line == strings.TrimRight(l.Content.Value, "\r\n") || line == strings.TrimRight(l.like(model), "\r\n")
}

// matching returns the indexes of the lines that hold expression, as text or as a regular expression.
func matching(lines []string, expression string) (found []int, err error) {
	if expression == "" {
		return nil, nil
	}
	re, invalid := pyre.Compile(expression, pyre.DotAll)
	for i, line := range lines {
		var match *pyre.Match
		if invalid == nil {
			if match, err = re.Search(line); err != nil {
				return nil, err
			}
		}
		if match != nil || strings.Contains(line, expression) {
			found = append(found, i)
		}
	}
	if found == nil {
		return nil, invalid
	}
	return found, nil
}

func (l Line) edit(lines []string) ([]string, error) {
	if l.Mode == "delete" || l.Mode == "replace" {
		found, err := matching(lines, l.Match)
		if found == nil {
			return lines, err
		}
		first := lines[found[0]]
		if l.Mode == "delete" {
			return slices.DeleteFunc(lines, func(line string) bool { return line == first }), nil
		}
		lines[found[0]] = l.like(first)
		return lines, nil
	}
	if l.Mode == "insert" && l.Location != "" {
		return l.atEdge(lines)
	}
	var places [2]int // of the line after which, and of the line before which; -1 for none
	for i, expression := range []string{l.After, l.Before} {
		found, err := matching(lines, expression)
		if err != nil {
			return nil, err
		}
		if len(found) > 1 {
			return nil, fmt.Errorf("Found more than expected occurrences in %q expression", []string{"after", "before"}[i])
		}
		places[i] = append(found, -1)[0]
	}
	return l.between(lines, places[0], places[1])
}

func (l Line) atEdge(lines []string) ([]string, error) {
	switch {
	case l.Location == "start":
		return slices.Insert(lines, 0, endLike(append(lines, "")[0], l.Content.Value)), nil
	case l.Location != "end":
		return nil, fmt.Errorf("Unknown location: %q; use start or end", l.Location)
	case len(lines) == 0:
		return []string{l.Content.Value}, nil
	}
	return append(lines, l.like(lines[len(lines)-1])), nil
}

func (l Line) between(lines []string, after, before int) ([]string, error) {
	insert := func(at, neighbour int, model string) ([]string, error) {
		if l.is(lines, neighbour, model) {
			return lines, nil
		}
		return slices.Insert(lines, at, l.like(model)), nil
	}
	ensure := l.Mode == "ensure"
	switch {
	case after >= 0 && before >= 0 && !ensure:
		return insert(before, before-1, lines[before])
	case after >= 0 && before == after+1:
		return insert(before, -1, lines[after])
	case after >= 0 && before == after+2:
		lines[after+1] = l.like(lines[after])
		return lines, nil
	case after >= 0 && before >= 0:
		if slices.ContainsFunc(lines, func(line string) bool { return strings.TrimLeftFunc(line, pytext.IsSpace) == l.Content.Value }) {
			return lines, nil
		}
		return nil, errors.New(`Found more than one line between boundaries "before" and "after".`)
	case after >= 0:
		return insert(after+1, after+1, lines[after])
	case before >= 0 && ensure:
		return insert(before, before-1, lines[(before+len(lines)-1)%len(lines)])
	case before >= 0:
		return insert(before, before-1, lines[before])
	case ensure:
		return nil, errors.New("Wrong conditions? Unable to ensure line without knowing where to put it before and/or after.")
	case l.Before == "" && l.After == "":
		return nil, errors.New(`On insert either "location" or "before/after" conditions are required.`)
	}
	return nil, errors.New("Neither before or after was found in file")
}
