package pyre

import (
	"errors"
	"strings"
	"testing"
)

func TestSubIsPythons(t *testing.T) {
	for _, c := range [][4]string{
		{`(?P<a>\w)(\d)`, `\2\g<a>$1`, "é1 b2", "1é$1 2b$1"},
		{`(?P<q>['"]).*?(?P=q)`, `S`, `'a"' "b"`, "S S"},
		{`x*`, `-`, "abxd", "-a-b--d-"},
		{`a{,2}`, `-`, "aaab", "---b-"},
		{`a{x}\_`, `-`, "a{x}_", "-"},
		{`b$`, `-`, "ab\n", "a-\n"},
		{`b\Z`, `-`, "ab\n", "ab\n"},
		{`(?im)^A`, `\n\.`, "a\na", "\n\\.\n\n\\."},
		{`(?x) a \  [ #] # comment`, `-`, "a #", "-"},
		{`(?a)\w+`, `-`, "aéb", "-é-"},
		{`[[a]+[]]`, `-`, "[a]", "-"},
		{`(a)|b`, `<\1>`, "ab", "<a><>"},
		{`a*+a`, `-`, "aaa", "aaa"},
		{`(a)\1\101\U0001F600`, `\0`, "aaA😀", "\x00"},
		{`(?<=\<)b`, `-`, "\xff<b", "\xff<-"},
	} {
		re, err := Compile(c[0], 0)
		if err != nil {
			t.Errorf("%s: %v", c[0], err)
			continue
		}
		if got, _, err := re.Sub(c[1], c[2], 0); got != c[3] || err != nil {
			t.Errorf("%s: got %q, %v; want %q", c[0], got, err, c[3])
		}
	}
}

func TestMatchIsAnchoredAtTheStartOnly(t *testing.T) {
	re, _ := Compile("a|b", Multiline)
	for text, want := range map[string][2]bool{"b": {true, true}, "bx": {true, false}, "x\nb": {}} {
		prefix, _ := re.Match(text)
		full, _ := re.FullMatch(text)
		if got := [2]bool{prefix != nil, full != nil}; got != want {
			t.Errorf("%q: got %v", text, got)
		}
	}
}

func TestBadPatternsAreNamed(t *testing.T) {
	for _, pattern := range []string{"(", "[a", `\q`, "*a", `\`, `\2`} {
		if _, err := Compile(pattern, 0); err == nil || !strings.Contains(err.Error(), "invalid regular expression") {
			t.Errorf("%s: got %v", pattern, err)
		}
	}
}

func TestSlowPatternEndsAndKeepsTheTextSecret(t *testing.T) {
	t.Parallel()
	re, _ := Compile(`^(\w+\s?)*(x)\2$`, 0)
	_, err := re.Search(strings.Repeat("secretx", 10) + "!")
	if !errors.Is(err, ErrTimeout) || strings.Contains(err.Error(), "secret") {
		t.Errorf("got %v", err)
	}
}
