package textedit

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"
)

func TestHasLinesEqualsSaltsRegularExpression(t *testing.T) {
	random := rand.New(rand.NewPCG(7, 8))
	draw := func(most int) (text string) {
		for range random.IntN(most) {
			text += []string{"a", "b", "ab", " ", "\n", "\n", "\r\n", "\t"}[random.IntN(8)]
		}
		return text
	}
	for range 5000 {
		text, chunk := draw(14), draw(5)
		want := regexp.MustCompile(`(?m)^\s*` + strings.Join(strings.Fields(chunk), `\s*`) + `\s*$`).MatchString(text)
		if got, _ := HasLines(text, chunk); got != want {
			t.Fatalf("%q in %q: got %v", chunk, text, got)
		}
	}
}

func BenchmarkHasLines(b *testing.B) {
	for _, lines := range []int{100_000, 1_000_000} {
		text := strings.Repeat("export PATH=/usr/local/bin:/usr/bin:/bin:/opt/bin\n", lines)
		b.Run(fmt.Sprint(lines), func(b *testing.B) {
			for b.Loop() {
				if found, _ := HasLines(text, "export EDITOR=vi"); found {
					b.Fatal("it is found")
				}
			}
		})
	}
}
