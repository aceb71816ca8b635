package textedit

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/pyre"
	"github.com/natron-salt/natron/internal/python/pytext"
	"github.com/natron-salt/natron/internal/python/value"
)

// Flags are the flags of Python's re as an argument: a number, a name or a list of names.
type Flags pyre.Flags

// UnmarshalValue implements function.Unmarshaler.
func (f *Flags) UnmarshalValue(v any) error {
	if n, ok := v.(int); ok {
		*f = Flags(n)
		return nil
	}
	var names []string
	if err := function.Convert(v, &names); err != nil {
		return err
	}
	*f = 0
	for _, name := range names {
		flag, ok := pyre.FlagNamed(name)
		if !ok {
			return fmt.Errorf("holds an invalid re flag: %s", name)
		}
		*f |= Flags(flag)
	}
	return nil
}

// Search reports whether pattern occurs in text.
func Search(pattern string, flags pyre.Flags, text string) (bool, error) {
	re, err := pyre.Compile(pattern, flags)
	if err != nil {
		return false, err
	}
	match, err := re.Search(text)
	return match != nil, err
}

// Replace is the edit of file.replace.
type Replace struct {
	Pattern         string               `arg:"pattern,required" doc:"Python regular expression."`
	Repl            string               `arg:"repl,required" doc:"Replacement, in which \\1 and \\g<name> are groups."`
	Count           int                  `arg:"count" default:"0" doc:"Replace at most this many matches; 0 for all."`
	Flags           Flags                `arg:"flags" default:"8" doc:"Flags of re, as a number or a list of names. The default is MULTILINE."`
	BufSize         any                  `arg:"bufsize" doc:"Has no effect: the whole file is read."`
	Append          bool                 `arg:"append_if_not_found" doc:"Add a last line if nothing matches."`
	Prepend         bool                 `arg:"prepend_if_not_found" doc:"Add a first line if nothing matches."`
	NotFoundContent function.Opt[string] `arg:"not_found_content" doc:"The line to add, if not repl."`
	Literal         bool                 `arg:"backslash_literal,keyword" doc:"Take backslashes in repl as text."`
	Encoding        string               `arg:"encoding,keyword" doc:"The file's encoding, such as utf-16. Without it, bytes are matched."`
}

// RegexFlags returns the flags of the pattern. Unless the file has an encoding, Salt matches bytes.
func (r Replace) RegexFlags() pyre.Flags {
	if r.Encoding != "" {
		return pyre.Flags(r.Flags)
	}
	return pyre.Flags(r.Flags) | pyre.ASCII
}

// Apply returns the edited text.
func (r Replace) Apply(text string) (string, error) {
	if r.Append && r.Prepend {
		return "", function.Invalid("Only one of append and prepend_if_not_found is permitted")
	}
	flags := r.RegexFlags()
	re, err := pyre.Compile(r.Pattern, flags)
	if err != nil {
		return "", err
	}
	repl := r.Repl
	if r.Literal {
		repl = strings.ReplaceAll(repl, `\`, `\\`)
	}
	edited, matches, err := re.Sub(repl, text, r.Count)
	if err != nil || matches > 0 || !r.Append && !r.Prepend {
		return edited, err
	}
	present, err := Search("^"+pyre.Escape(cmp.Or(r.NotFoundContent.Value, r.Repl))+"($|(?=\\r\\n))", flags, text)
	switch line := r.NotFoundContent.Or(r.Repl) + "\n"; {
	case present || err != nil:
		return text, err
	case r.Prepend:
		return line + text, nil
	default:
		return EndLine(text) + line, nil
	}
}

// EndLine returns text with a newline at its end, unless it is empty.
func EndLine(text string) string {
	if text == "" || strings.HasSuffix(text, "\n") {
		return text
	}
	return text + "\n"
}

// HasLines reports whether text holds the lines of chunk as whole lines, whatever the white space.
func HasLines(text, chunk string) (bool, error) {
	const space = " \t\n\r\f\v"
	words := strings.FieldsFunc(chunk, func(r rune) bool { return strings.ContainsRune(space, r) })
	startsWithThem := func(rest string) bool {
		for _, word := range words {
			var found bool
			if rest, found = strings.CutPrefix(strings.TrimLeft(rest, space), word); !found {
				return false
			}
		}
		rest, _, _ = strings.Cut(rest, "\n")
		return strings.TrimLeft(rest, space) == ""
	}
	for more := true; more; _, text, more = strings.Cut(text, "\n") {
		if len(words) > 0 { // go on to the next line that has the first word
			at := strings.Index(text, words[0])
			if at < 0 {
				break
			}
			text = text[strings.LastIndexByte(text[:at], '\n')+1:]
		}
		if startsWithThem(text) {
			return true, nil
		}
	}
	return false, nil
}

// Comment puts char before each line that regex matches at its start. With undo
// it takes char off the commented lines that regex would match.
func Comment(text, regex, char string, undo bool) (string, error) {
	pattern := "(" + strings.TrimRight(strings.TrimLeft(regex, "^"), "$") + ")"
	if strings.HasSuffix(regex, "$") {
		pattern += "$"
	}
	if undo {
		pattern = char + `\s*` + pattern
	}
	re, err := pyre.Compile(pattern, 0)
	if err != nil {
		return "", err
	}
	var edited strings.Builder
	for line := range strings.Lines(text) {
		match, err := re.Match(line)
		switch {
		case err != nil:
			return "", err
		case match != nil && undo:
			line = strings.TrimLeft(line, char)
		case match != nil:
			edited.WriteString(char)
		}
		edited.WriteString(line)
	}
	return edited.String(), nil
}

// Block is the edit of file.blockreplace.
type Block struct {
	Start        string `arg:"marker_start" default:"#-- start managed zone --" doc:"Text on the line before the block."`
	End          string `arg:"marker_end" default:"#-- end managed zone --" doc:"Text on the line after the block."`
	Content      string `arg:"content" doc:"What goes between the markers."`
	Append       bool   `arg:"append_if_not_found" doc:"Add the block at the end if there are no markers."`
	Prepend      bool   `arg:"prepend_if_not_found" doc:"Add the block at the start if there are no markers."`
	InsertBefore string `arg:"insert_before_match,keyword" doc:"Add the block before the first line that matches, if there are no markers."`
	InsertAfter  string `arg:"insert_after_match,keyword" doc:"Add the block after the first line that matches, if there are no markers."`
}

// Apply returns the edited text. newline puts a line break between the content and the end marker.
func (b Block) Apply(text string, newline bool) (string, error) {
	ways := 0
	for _, way := range []bool{b.Append, b.Prepend, b.InsertBefore != "", b.InsertAfter != ""} {
		if way {
			ways++
		}
	}
	if ways > 1 {
		return "", function.Invalid("Only one of append_if_not_found, prepend_if_not_found, insert_before_match, and insert_after_match is permitted")
	}
	lines, eol := Lines(text), "\n"
	if len(lines) > 0 && strings.HasSuffix(lines[0], "\r\n") {
		eol = "\r\n"
	}
	body := strings.ReplaceAll(strings.ReplaceAll(b.Content, "\r\n", "\n"), "\n", eol)
	if newline {
		body += eol
	}
	var edited strings.Builder
	inside, found := false, false
	for _, line := range lines {
		if end := strings.Index(line, b.End); inside && end >= 0 && (b.Start == b.End || !strings.Contains(line, b.Start) || strings.Contains(b.End, b.Start)) {
			edited.WriteString(body + strings.TrimRight(line[end:], "\r\n") + eol)
			inside, found = false, true
		} else if starts := strings.Contains(line, b.Start); starts || !inside {
			edited.WriteString(line)
			inside = inside || starts
		}
	}
	block := b.Start + eol + body + strings.TrimRight(b.End, "\r\n") + eol
	switch {
	case inside:
		return "", errors.New("Unterminated marked block. End of file reached before marker_end.")
	case found:
		return edited.String(), nil
	case b.Prepend:
		return block + text, nil
	case b.Append && text != "" && !strings.HasSuffix(text, "\n"):
		return text + eol + block, nil
	case b.Append:
		return text + block, nil
	case ways == 1:
		for i, line := range lines {
			if matches, err := Search(b.InsertBefore+b.InsertAfter, 0, line); err != nil {
				return "", err
			} else if matches {
				if b.InsertAfter != "" {
					i++
				}
				return EndLine(strings.Join(lines[:i], "")) + block + strings.Join(lines[i:], ""), nil
			}
		}
	}
	return "", errors.New("Cannot edit marked block. Markers were not found in file.")
}

// KeyValue is the edit of file.keyvalue.
type KeyValue struct {
	Separator       string               `arg:"separator" default:"=" doc:"What stands between a key and its value."`
	Append          bool                 `arg:"append_if_not_found" doc:"Add a missing key at the end."`
	Prepend         bool                 `arg:"prepend_if_not_found" doc:"Add a missing key at the start."`
	Count           int                  `arg:"count" default:"1" doc:"Lines to keep of each key; -1 for all."`
	Uncomment       function.Opt[string] `arg:"uncomment" doc:"Characters to take off the start of a line to find its key."`
	KeyIgnoreCase   bool                 `arg:"key_ignore_case" doc:"Compare keys in any case."`
	ValueIgnoreCase bool                 `arg:"value_ignore_case" doc:"Compare values in any case."`
	Prune           bool                 `arg:"prune" doc:"Remove the lines of all other keys."`
}

// KeyValueEdit is the outcome of a KeyValue, with Salt's own kind of diff.
type KeyValueEdit struct {
	Text             string
	Diff             []string
	Changed, Deleted int
}

// Apply gives each key its value.
func (k KeyValue) Apply(text string, values *value.Dict) KeyValueEdit {
	var edit KeyValueEdit
	fold := func(s string, ignoreCase bool) string {
		if ignoreCase {
			return strings.ToLower(s)
		}
		return s
	}
	wanted := make([]int, values.Len()) // how many more lines each key may have
	for i := range wanted {
		wanted[i] = k.Count
	}
	var kept strings.Builder
	var pruned []string
	for line := range strings.Lines(text) {
		bare := strings.TrimLeftFunc(line, pytext.IsSpace)
		if k.Uncomment.Set {
			bare = strings.TrimLeft(line, k.Uncomment.Value)
		}
		key, have, separated := strings.Cut(bare, k.Separator)
		known := false
		for i := range wanted {
			name, want := values.At(i)
			folded := fold(value.Str(name), k.KeyIgnoreCase)
			known = known || strings.HasPrefix(fold(bare, k.KeyIgnoreCase), folded)
			if !separated || fold(key, k.KeyIgnoreCase) != folded {
				continue
			}
			differs := fold(strings.TrimSpace(have), k.ValueIgnoreCase) != fold(strings.TrimSpace(value.Str(want)), k.ValueIgnoreCase)
			if commented := bare != line; commented && wanted[i] > 0 || !commented && (differs || wanted[i] == 0) {
				edit.Diff, line = append(edit.Diff, "- "+line), ""
				if wanted[i] != 0 {
					line = key + k.Separator + value.Str(want) + "\n"
					shown := line
					if _, isText := want.(string); !isText {
						shown = fmt.Sprintf("%s (from %s type)\n", strings.TrimRightFunc(line, pytext.IsSpace), value.TypeName(want))
					}
					edit.Diff = append(edit.Diff, "+ "+shown)
				}
				edit.Changed++
			}
			if wanted[i] > 0 {
				wanted[i]--
			}
		}
		if k.Prune && !known {
			pruned = append(pruned, "- "+line)
		} else {
			kept.WriteString(line)
		}
	}
	edit.Text, edit.Deleted = kept.String(), len(pruned)
	k.addMissing(&edit, values, wanted)
	slices.Reverse(pruned)
	edit.Diff = slices.Insert(edit.Diff, min(1, len(edit.Diff)), pruned...) // where Salt puts them
	return edit
}

func (k KeyValue) addMissing(edit *KeyValueEdit, values *value.Dict, wanted []int) {
	var added []string
	for i := range wanted {
		if wanted[i] <= 0 || !k.Append && !k.Prepend {
			continue
		}
		name, want := values.At(i)
		line := value.Str(name) + k.Separator + value.Str(want) + "\n"
		if edit.Changed++; k.Append {
			edit.Text, added = EndLine(edit.Text)+line, append(added, "+ "+line)
		} else {
			edit.Text, added = line+edit.Text, append([]string{"+ " + line}, added...)
		}
	}
	switch {
	case added == nil:
	case k.Append:
		edit.Diff = append(append(append(edit.Diff, "- <EOF>\n"), added...), "+ <EOF>\n")
	default:
		edit.Diff = append(append([]string{"  <SOF>\n"}, added...), edit.Diff...)
	}
}
