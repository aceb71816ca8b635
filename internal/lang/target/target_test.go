package target

import (
	"slices"
	"strings"
	"testing"

	"github.com/natron-salt/natron/internal/python/value"
)

var options = Options{Nodegroups: value.NewDict(
	"ids", value.NewList("web1", "db1"), "debian", "G@os:Debian or db*", "both", "N@ids and N@debian", "loop", "N@loop")}

func TestVerdicts(t *testing.T) {
	known := Known("web1",
		value.NewDict("os", "Debian", "roles", value.NewList("web", value.NewDict("k", "v")), "mac", "aa:bb",
			"ipv4", value.NewList("10.0.0.7"), "site", value.NewDict("dc", "ams")),
		value.NewDict("tier", "prod"))
	for _, c := range []struct {
		kind, tgt      string
		known, without Verdict
	}{
		{"glob", "web*", Match, Match},
		{"pcre", "eb1", NoMatch, NoMatch},
		{"list", "db1,web1", Match, Match},
		{"grain", "os:debi*", Match, Unknown},
		{"grain", "roles:k:v", Match, Unknown},
		{"grain", "mac:aa:bb", Match, Unknown},
		{"grain", "site:dc", Match, Unknown},
		{"grain", "site:*:ams", Match, Unknown},
		{"grain_pcre", "os:(?:red|deb)", Match, Unknown},
		{"pillar", "tier:p*", Match, Unknown},
		{"pillar_exact", "tier:p*", NoMatch, Unknown},
		{"compound_pillar_exact", "J@tier:p.*", NoMatch, Unknown},
		{"ipcidr", "10.0.0.0/255.255.255.0", Match, Unknown},
		{"ipcidr", "10.0.0.8", NoMatch, Unknown},
		{"nodegroup", "both", Match, Unknown},
		{"compound", "not G@os:Arch", Match, Unknown},
		{"compound", "db* and G@os:Debian", NoMatch, NoMatch},
		{"compound", "web* or G@os:Arch", Match, Match},
		{"compound", "web* not G|@site|dc|ams", NoMatch, Unknown},
		{"compound", "web1 or db1 and nothing", Match, Match},
		{"compound", "( web1 or db1 ) and nothing", NoMatch, NoMatch},
	} {
		m, err := Compile(c.tgt, c.kind, options)
		if err != nil {
			t.Fatal(err)
		}
		if a, b := m.Judge(known), m.Judge(Minion{ID: "web1"}); a != c.known || b != c.without {
			t.Errorf("%s %q: got %d with data and %d without", c.kind, c.tgt, a, b)
		}
	}
}

func TestLiteralIDs(t *testing.T) {
	m, _ := Compile("ids", "nodegroup", options)
	if ids, ok := m.IDs(); !ok || !m.ByIDAlone() || !slices.Equal(ids, []string{"web1", "db1"}) || m.Words()[0] != "L@web1,db1" {
		t.Errorf("got %v and %v", ids, m.Words())
	}
}

func TestBadTargetsSayWhy(t *testing.T) {
	for tgt, want := range map[string]string{
		"a b": "expected 'and'", "and a": "expected a target", "( a": "')'", "": "ends", "N@loop": "itself",
		"N@x": "no nodegroup x", "S@10.0.0.1/8": "10.0.0.0/8", "G@os": "key:value", "E@(": "regular expression", "R@x": "not supported",
	} {
		if _, err := Compile(tgt, "compound", options); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v", tgt, err)
		}
	}
}
