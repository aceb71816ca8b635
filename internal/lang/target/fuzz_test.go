package target

import (
	"testing"

	"github.com/natron-salt/natron/internal/python/value"
)

// FuzzCompile wants a target that claims to go by the id alone to give the same verdict without any data.
func FuzzCompile(f *testing.F) {
	kinds := []string{"compound", "glob", "pcre", "list", "grain", "grain_pcre", "pillar", "pillar_pcre", "ipcidr", "nodegroup"}
	for i, seed := range []string{"not ( G@os:Deb* or L@a,b ) and N@loop or S@10.0.0.0/8 and J|@a|b.*", "web[!1-3]?", "w.b\\d+", "a,b", "roles:*", "os:(?i)d", "a:b:0", "a:.*", "::1/64", "web"} {
		f.Add(seed, uint8(i), "web1")
	}
	data := value.NewDict("os", "Debian", "ipv4", value.NewList("10.0.0.1"), "roles", value.NewList("a", value.NewDict("b", 1)), "a", value.NewDict("b", value.NewList(nil)))
	options := Options{Nodegroups: value.NewDict("web", "web* or N@db", "db", value.NewList("db1", "db2"), "loop", "N@loop")}
	f.Fuzz(func(t *testing.T, text string, kind uint8, id string) {
		matcher, err := Compile(text, kinds[int(kind)%len(kinds)], options)
		if err != nil {
			return
		}
		with, without := matcher.Judge(Known(id, data, data)), matcher.Judge(Minion{ID: id})
		if matcher.ByIDAlone() && with != without && with != Unknown && without != Unknown {
			t.Fatalf("%v with data, and %v without", with, without)
		}
	})
}
