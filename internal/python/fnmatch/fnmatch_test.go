package fnmatch

import "testing"

func TestMatchIsFnmatch(t *testing.T) {
	for _, c := range []struct {
		pattern, name string
		want          bool
	}{
		{"*", "", true}, {"web*", "web/1", true}, {"*.example.*", "a.example.com", true}, {"?", "é", true},
		{"web?", "web", false}, {"web[1-3]", "web2", true}, {"web[!1-3]", "web2", false}, {"[]]", "]", true},
		{"[!]]", "a", true}, {"[a", "[a", true}, {"[a-]", "-", true}, {"[^a]", "^", true}, {`\*`, `\x`, true},
		{"a*b*c", "abcbc", true}, {"a*b*c", "abcb", false}, {"Web", "web", false}, {"[z-a]", "m", false}, {"[]", "[]", true},
	} {
		if got := Match(c.pattern, c.name); got != c.want {
			t.Errorf("%q on %q: got %v", c.pattern, c.name, got)
		}
	}
}
