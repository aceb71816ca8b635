package inventory

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/busapi/bustest"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/saltcache"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

// newFleet knows the grains of web1, web2 and db1, and the pillar of db1. It knows nothing of bare, and new is pending.
func newFleet(t testing.TB) *Service {
	b := bustest.Open(t)
	ctx := t.Context()
	b.Accept("web1", "web2", "db1", "bare")
	if err := b.Keys.Put(ctx, "new", subject.Key{}.With(subject.KeyPending, "key", "test")); err != nil {
		t.Fatal(err)
	}
	cfg := bustest.Config(t, "nodegroups: {front: 'web* and G@os:Debian', listed: [web1, wbe2], nested: 'N@front or db1'}")
	s := bustest.Must(New(ctx, cfg, Deps{
		Members: b.Members, Sites: b.Sites, Events: b.Events, State: b.State, Health: b.Health, Secret: b.Secret,
		Keys: b.Keys, Denied: b.Denied, Grains: b.Grains, Pillars: b.Pillars, Mines: b.Mines, Seen: b.Seen, Clock: b.Clock,
	}, saltcache.OpenAhead(t.TempDir()), b.Conn(), hclog.NewNullLogger()))
	for _, data := range []subject.MinionData{
		{Minion: "web1", Grains: bustest.Value("{os: Debian, ipv4: [10.0.0.1]}")},
		{Minion: "web2", Grains: bustest.Value("{os: Rocky, ipv4: [10.0.1.1]}")},
		{Minion: "db1", Grains: bustest.Value("{os: Debian, ipv4: [10.0.0.2]}"), Pillar: bustest.Value("{role: db}")},
	} {
		if err := s.learn(ctx, data); err != nil {
			t.Fatal(err)
		}
	}
	return s
}

func TestTargets(t *testing.T) {
	s := newFleet(t)
	for _, c := range []struct {
		kind, expression string
		matched, missing string
		unjudged         int
	}{
		{"glob", "*", "bare db1 web1 web2", "", 0},
		{"glob", "new", "", "", 0},
		{"pcre", `web\d`, "web1 web2", "", 0},
		{"list", "web1,new,nobody", "web1", "new nobody", 0},
		{"grain", "os:deb*", "db1 web1", "", 1},
		{"grain_pcre", "os:(Rocky|Alma)", "web2", "", 1},
		{"ipcidr", "10.0.0.0/24", "db1 web1", "", 1},
		{"pillar", "role:db", "db1", "", 3},
		{"compound", "web* and not G@os:Rocky", "web1", "", 0},
		{"compound", "not G@os:Debian", "web2", "", 1}, // no data, no match, even under not
		{"compound", "bare or G@os:Rocky", "bare web2", "", 0},
		{"compound", "L@web1,wbe2 and G@os:Debian", "web1", "wbe2", 0},
		{"compound", "web* and not ( L@web1,gone )", "web2", "", 0},
		{"nodegroup", "listed", "web1", "wbe2", 0},
		{"nodegroup", "front", "web1", "", 0},
		{"nodegroup", "nested", "db1 web1", "", 0},
	} {
		target := subject.Target{Expression: wire.Marshal(c.expression), Type: c.kind}
		found, err := s.resolveEstate(t.Context(), subject.Selection{Target: target})
		matched := strings.Join(found.Matched, " ")
		missing := strings.Join(found.Missing, " ")
		if err != nil || matched != c.matched || missing != c.missing || found.Unjudged != c.unjudged {
			t.Errorf("%v: matched %q, missing %q, unjudged %d, error %v", c, matched, missing, found.Unjudged, err)
		}
	}
}

func TestFaultyTargetsAreErrors(t *testing.T) {
	s := newFleet(t)
	for kind, expression := range map[string]string{
		"pcre": "web(", "compound": "web1 and", "nodegroup": "nothing", "ipcidr": "10.0.0.0/99", "range": "%all",
	} {
		target := subject.Target{Expression: wire.Marshal(expression), Type: kind}
		if found, err := s.resolveEstate(t.Context(), subject.Selection{Target: target}); err == nil {
			t.Errorf("%s %s matches %v", kind, expression, found.Matched)
		}
	}
}

func TestAKeptVerdictFollowsEveryChange(t *testing.T) {
	s, ctx := newFleet(t), t.Context()
	learn := func(data subject.MinionData) error { return s.learn(ctx, data) }
	accepted := subject.Key{}.With(subject.KeyAccepted, "key", "test")
	flood := func() (err error) {
		var all []subject.MinionData
		for i := range maxChanges + 1 {
			all = append(all, subject.MinionData{Minion: "db1", Grains: wire.Marshal(value.NewDict("n", i))})
		}
		return errors.Join(learn(subject.MinionData{Minion: "web1", Grains: bustest.Value("{os: Debian}")}), s.learn(ctx, all...))
	}
	for i, step := range []struct {
		change  func() error
		matched string
	}{
		{func() error { return nil }, "db1 web1"},
		{func() error { return learn(subject.MinionData{Minion: "web1", Grains: bustest.Value("{os: Rocky}")}) }, "db1"},
		{func() error {
			return learn(subject.MinionData{Minion: "bare", Pillar: bustest.Value("{a: {b: {c: 1}, d: 2}}")})
		}, "bare db1"},
		{func() error { return s.Keys.Put(ctx, "new", accepted) }, "bare db1 new"},
		{func() error { return s.Keys.Put(ctx, "new", accepted.Deleted("test", store.TickOf(time.Now()))) }, "bare db1"},
		{func() error { return s.State.Append(ctx, s.Pillars.Deletion("bare")) }, "db1"},
		{flood, "web1"},
	} {
		failed := step.change()
		const kept = "G@os:Debian or I@a:b:c:1 or new"
		for _, text := range []string{kept, fmt.Sprint(kept, " or nobody", i)} { // a new target reads the roster
			found, err := s.resolve(ctx, subject.Selection{Target: subject.TargetOf(text, "compound")})
			if matched := strings.Join(found.Matched, " "); errors.Join(failed, err) != nil || matched != step.matched {
				t.Fatalf("step %d, %s: matched %q, want %q; %v", i, text, matched, step.matched, errors.Join(failed, err))
			}
		}
	}
}
