package pytext

import (
	"slices"
	"strings"
	"testing"

	"github.com/natron-salt/natron/internal/python/value"
)

func TestSplitLines(t *testing.T) {
	if got := SplitLines("a\r\nb\n\nc\u2028d\n", false); !slices.Equal(got, []string{"a", "b", "", "c", "d"}) {
		t.Errorf("got %q", got)
	}
}

func TestFill(t *testing.T) {
	want := "  a well-\n  known wo\n  rdthatis\n  toolong"
	if got := Fill("a well-known\nwordthatistoolong", 10, "  "); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestPformat(t *testing.T) {
	long := strings.Repeat("x", 50)
	want := "{'a': 1,\n 'b': ['" + long + " '\n       '" + long + "']}"
	if got := Pformat(value.NewDict("b", value.NewList(long+" "+long), "a", 1), 1); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
