package function

import (
	"strings"
	"testing"
)

// FuzzParseWords wants no word of a command line lost, before or after the wire.
func FuzzParseWords(f *testing.F) {
	f.Add("a=[1, {b: 2}]\x00010\x00x==y\x00'q' # c\x001_000\x00None\x00{a: &x [*x]}\x00é=2024-01-02")
	f.Add("'a=b'\x00 c=d")
	f.Fuzz(func(t *testing.T, line string) {
		words := strings.Split(line, "\x00")
		positional, keywords := 0, map[string]bool{}
		for _, word := range words {
			if name, _, ok := CutKeyword(word); ok {
				keywords[name] = true
			} else {
				positional++
			}
		}
		args := ParseWords(words)
		if len(args.Positional) != positional || args.Keywords.Len() != len(keywords) {
			if !strings.Contains(line, "__kwarg__") {
				t.Fatalf("%d words and %d keywords became %d and %d", positional, len(keywords), len(args.Positional), args.Keywords.Len())
			}
			return
		}
		for _, item := range args.Positional { // as in Salt, a minion takes the text of 'a=b' for a keyword
			word, _ := item.(string)
			if name, _, ok := CutKeyword(word); ok {
				positional, keywords[name] = positional-1, true
			}
		}
		if back := FromWire(args.Wire()); !strings.Contains(line, "__") && (len(back.Positional) != positional || back.Keywords.Len() != len(keywords)) {
			t.Fatalf("%+v came back as %+v", args, back)
		}
		var typed struct {
			Text   string   `arg:"text"`
			Number int      `arg:"n"`
			Float  float64  `arg:"f"`
			List   []string `arg:"l,comma"`
			Rest   []any    `arg:"*rest"`
		}
		_ = Bind("fuzz", args, &typed)
	})
}
