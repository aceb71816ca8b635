package mastertops

import (
	"testing"

	"github.com/natron-salt/natron/internal/python/value"
)

func TestExtNodes(t *testing.T) {
	for command, want := range map[string]string{
		`printf 'classes: ["%s", b]'`:                     `{'base': ['a; b', 'b']}`,
		`printf '{environment: dev, classes: {"%s": 1}}'`: `{'dev': ['a; b']}`,
		`true`:          `{}`,
		`false`:         "failure",
		`echo classes:`: "failure",
	} {
		tops, err := New(value.NewDict("ext_nodes", command), nil)
		if err != nil {
			t.Fatal(err)
		}
		got, err := tops.For(t.Context(), "a; b", nil)
		if (err != nil) != (want == "failure") || err == nil && value.Repr(got) != want {
			t.Errorf("%s: got %s, %v", command, value.Repr(got), err)
		}
	}
	if _, err := New(value.NewDict("reclass", nil), nil); err == nil {
		t.Error("an unknown system was accepted")
	}
}
