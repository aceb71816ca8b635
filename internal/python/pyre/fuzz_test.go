package pyre

import (
	"testing"
	"unicode/utf8"
)

// FuzzCompile wants every match to lie within its text, and an escaped text to match itself.
func FuzzCompile(f *testing.F) {
	f.Add(`(?ix)(?P<n>a{,2}|[^\W\d-]+?)(?<!b)(?P=n)\Z # c`, "aa é\n", `\g<n>\1\n`, uint8(0))
	f.Add(`^(a)?(?(1)b|c)(?:\x41|\u00e9|\0)*+(?>x)\b$`, "abA", `\g<0>`, uint8(Multiline))
	f.Fuzz(func(t *testing.T, pattern, text, replacement string, flags uint8) {
		if literal, err := Compile(Escape(text), 0); utf8.ValidString(text) && len(text) < 1000 {
			if err != nil {
				t.Fatalf("%q does not compile once escaped: %v", text, err)
			} else if m, err := literal.FullMatch(text); m == nil && err == nil {
				t.Fatalf("%q does not match itself once escaped", text)
			}
		}
		re, err := Compile(pattern, Flags(flags)&(IgnoreCase|Multiline|DotAll|Verbose))
		if err != nil {
			return
		}
		_ = re.each(text, 0, func(m *Match) error { // a pattern may be too slow
			if start, end := m.Span(0); start < 0 || start > end || end > len(text) || len(m.Groups()) != re.groups {
				t.Fatalf("a match spans %d to %d of %d bytes, with %d of %d groups", start, end, len(text), len(m.Groups()), re.groups)
			}
			return nil
		})
		_, _, _ = re.Sub(replacement, text, 0)
	})
}
