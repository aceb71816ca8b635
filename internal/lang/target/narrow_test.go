package target

import (
	"testing"

	"github.com/natron-salt/natron/internal/python/value"
)

func TestANarrowedTargetMatchesOnlyTheGivenIdsThatMatchedBefore(t *testing.T) {
	grains := map[string]*value.Dict{
		"a.1": value.NewDict("os", "Big Iron"), "a,2": value.NewDict("os", "Big Iron"),
		"ax1": value.NewDict("os", "Big Iron"), "b": value.NewDict("os", "Other"),
	}
	for _, c := range []struct{ tgt, kind, delimiter string }{
		{"os:Big Iron", "grain", ""}, {"os|Big.*", "grain_pcre", "|"}, {"G@os:Big* or nobody", "compound", ""},
	} {
		tgt, kind := Narrow(c.tgt, c.kind, c.delimiter, []string{"a.1", "a,2", "b"})
		matcher, err := Compile(tgt, kind, Options{})
		if err != nil {
			t.Fatal(err)
		}
		for id, want := range map[string]bool{"a.1": true, "a,2": true, "ax1": false, "b": false} {
			if got := matcher.Matches(Known(id, grains[id], value.NewDict())); got != want {
				t.Errorf("%s narrowed to %s matches %s: %t", c.tgt, value.Repr(tgt), id, got)
			}
		}
	}
}
