package yaml

import (
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// CheckEncoding returns an *Error for text that is not UTF-8. The syntax library would take UTF-16, which Salt does not.
func CheckEncoding(text string) error {
	if utf8.ValidString(text) {
		return nil
	}
	if strings.HasPrefix(text, "\xff\xfe") || strings.HasPrefix(text, "\xfe\xff") {
		return &Error{Problem: "the text is in UTF-16; save it as UTF-8", Line: 1}
	}
	line := 1
	for part := range strings.Lines(text) {
		if !utf8.ValidString(part) {
			break
		}
		line++
	}
	return &Error{Problem: "the text is not in UTF-8; save it so", Line: line}
}

// nameCause adds to a syntax error what an editor hides, or what came along with a paste.
func nameCause(err error, text string) error {
	e, ok := errors.AsType[*Error](err)
	if !ok {
		return err
	}
	if strings.HasPrefix(e.Problem, "control characters") {
		if i := strings.IndexFunc(text, func(r rune) bool { return unicode.IsControl(r) && !strings.ContainsRune("\t\r\n\u0085", r) }); i >= 0 {
			r, _ := utf8.DecodeRuneInString(text[i:])
			e.Problem, e.Line = fmt.Sprintf("%s (remove the %U)", e.Problem, r), strings.Count(text[:i], "\n")+1
		}
		return e
	}
	// The library may notice a line early or late.
	number := 0
	for line := range strings.Lines(text) {
		if number++; number < e.Line-1 {
			continue
		} else if number > e.Line+1 {
			break
		}
		hint := ""
		switch words := strings.TrimLeft(line, " "); {
		case strings.HasPrefix(words, "\t") && strings.Contains(e.Problem, "character"):
			hint = "is indented with a tab; use spaces"
		case strings.HasPrefix(words, "```") && number == e.Line:
			hint = "is a Markdown fence; remove it"
		case strings.Contains(line, ":\u00a0") || strings.HasPrefix(words, "-\u00a0") || strings.HasPrefix(words, "\u00a0"):
			hint = "has a no-break space; type a plain one"
		default:
			continue
		}
		e.Problem = fmt.Sprintf("%s (line %d %s)", e.Problem, number, hint)
		break
	}
	return e
}
