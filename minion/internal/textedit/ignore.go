package textedit

import (
	"slices"
	"strings"
)

// Ignore names the differences between two texts that do not count.
type Ignore struct {
	Ordering     bool     `arg:"ignore_ordering" doc:"A change in the order of lines sets off no requisite."`
	Whitespace   bool     `arg:"ignore_whitespace" doc:"Nor does one in blank lines, or in white space around a line."`
	CommentMarks []string `arg:"ignore_comment_characters" doc:"Nor does one in what follows any of these on a line."`
}

// IgnoresAny reports whether any difference is ignored.
func (i Ignore) IgnoresAny() bool { return i.Ordering || i.Whitespace || len(i.CommentMarks) > 0 }

// Alike reports whether two texts differ only in what is ignored.
func (i Ignore) Alike(a, b string) bool { return slices.Equal(i.significant(a), i.significant(b)) }

func (i Ignore) significant(text string) (lines []string) {
	for line := range strings.Lines(text) {
		for _, mark := range i.CommentMarks {
			if at := strings.Index(line, mark); at >= 0 && mark != "" {
				line = line[:at]
			}
		}
		if i.Whitespace {
			line = strings.TrimSpace(line)
		}
		if line != "" {
			lines = append(lines, line)
		}
	}
	if i.Ordering {
		slices.Sort(lines)
	}
	return lines
}
