package shlex

import (
	"slices"
	"strings"
	"testing"
)

// FuzzSplit wants the words of a line to come back once they are quoted.
func FuzzSplit(f *testing.F) {
	f.Add(`a 'b c'"d\"\e" \' '' é`)
	f.Fuzz(func(t *testing.T, line string) {
		words, err := Split(line)
		if err != nil {
			return
		}
		quoted := make([]string, len(words))
		for i, word := range words {
			quoted[i] = Quote(word)
		}
		if again, err := Split(strings.Join(quoted, " ")); err != nil || !slices.Equal(again, words) {
			t.Fatalf("%q came back as %q (%v)", words, again, err)
		}
	})
}
