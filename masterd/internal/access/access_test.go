package access

import (
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/busapi/bustest"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
)

const lists = `
external_auth:
  pam:
    ann: [test.ping, {'web*': ['pkg.*']}, {'db*': [pkg.version]}, '@jobs', {'@wheel': [key.list_all]}]
    bob: [{'G@os:Debian': [{cmd.run: {args: ['uptime$'], kwargs: {runas: 'nobody$'}}}]}]
    ops%: ['.*', '@runner']
    '*': [test.echo]
    dan: [{'*': [{cmd.run: {kwargs: {runas: '(?!root)'}}}]}]
    hooks: []
publisher_acl: {'dev.*': [test.version]}
publisher_acl_blacklist: {users: [eve], modules: ['system.*']}
peer: {'web.*': ['.*']}
peer_run: {web1: [manage.up]}
`

func newService(t *testing.T) *Service {
	b := bustest.Open(t)
	b.Accept("web1", "web2", "db1")
	if err := b.Grains.Put(t.Context(), "web1", wire.NewCompact(bustest.Value("{os: Debian}"))); err != nil {
		t.Fatal(err)
	}
	deps := Deps{
		Sites: b.Sites, Events: b.Events, Budget: b.Budget, Secret: b.Secret, Keys: b.Keys, Grains: b.Grains,
		Pillars: b.Pillars, Tokens: b.Tokens,
	}
	policy := bustest.Must(NewPolicy(bustest.Config(t, lists)))
	return bustest.Must(New(policy, deps, b.Conn(), hclog.NewNullLogger()))
}

func user(name string, groups ...string) subject.Caller {
	return subject.Caller{User: name, Login: "pam", Groups: groups}
}

func TestGrants(t *testing.T) {
	s := newService(t)
	root := subject.Caller{User: "root"}
	dev := subject.Caller{User: "dev1", Login: subject.LoginLocal}
	web1 := subject.Caller{Minion: "web1"}
	const asNobody = "[uptime, {__kwarg__: true, runas: nobody}]"
	for _, c := range []struct {
		caller subject.Caller
		// on is the minions, or runner or wheel.
		on, function, args, want string
	}{
		{root, "web1", "cmd.run", "", "allowed"},
		{root, "web1", "system.reboot", "", "refused"},
		{user("ann"), "web1 db1", "test.ping", "", "allowed"},
		{user("ann"), "web1 web2", "pkg.install", "", "limited"},
		{user("ann"), "db1", "pkg.install", "", "refused"},
		{user("ann"), "web1 db1", "pkg.version", "", "refused"}, // two entries do not add up
		{user("ann"), "web1", "test.echo", "", "refused"},       // * is for those who have no entry
		{user("ann"), "runner", "jobs.active", "", "allowed"},
		{user("ann"), "runner", "manage.up", "", "refused"},
		{user("ann"), "wheel", "key.list_all", "", "allowed"},
		{user("ann"), "wheel", "key.accept", "", "refused"},
		{user("bob"), "web1", "cmd.run", asNobody, "limited"},
		{user("bob"), "web2", "cmd.run", asNobody, "refused"}, // its grains are unknown
		{user("bob"), "web1", "cmd.run", "[uptime]", "refused"},
		{user("bob"), "web1", "cmd.run", "['uptime; id', {__kwarg__: true, runas: nobody}]", "refused"},
		{user("dan"), "web1", "cmd.run", asNobody, "allowed"},
		{user("dan"), "web1", "cmd.run", "[id, {__kwarg__: true, runas: [root]}]", "refused"},
		{user("cat"), "web1", "test.echo", "", "allowed"},
		{user("cat", "ops"), "db1", "cmd.run", "", "allowed"},
		{user("cat", "ops"), "wheel", "key.accept", "", "refused"},
		{user("eve", "ops"), "db1", "test.ping", "", "refused"},
		{subject.Caller{User: "ann", Login: "ldap"}, "web1", "test.ping", "", "refused"},
		{dev, "web1", "test.version", "", "allowed"},
		{dev, "web1", "test.ping", "", "refused"},
		{web1, "db1", "test.ping", "", "allowed"},
		{web1, "db1", "publish.publish", "", "refused"},
		{web1, "runner", "manage.up", "", "allowed"},
		{web1, "wheel", "manage.up", "", "refused"},
		{subject.Caller{Minion: "web2"}, "runner", "manage.up", "", "refused"},
		{subject.Caller{Minion: "db1"}, "web1", "test.ping", "", "refused"},
	} {
		permission, err := s.judge(t.Context(), subject.AccessRequest{
			Caller: c.caller, Runner: c.on == "runner" || c.on == "wheel", Wheel: c.on == "wheel",
			Functions: []string{c.function}, Args: []wire.Raw{bustest.Value(c.args)}, Matched: strings.Fields(c.on),
		})
		got := "allowed"
		if permission.Refusal != "" {
			got = "refused"
		} else if permission.Limited {
			got = "limited"
		}
		if got != c.want || err != nil {
			t.Errorf("%+v: got %+v, %v", c, permission, err)
		}
	}
}

func TestUnreadableGrantsStopTheStart(t *testing.T) {
	for grants, want := range map[string]string{
		"['*']":                         "write .* for everything",
		"test.ping":                     "needs a list",
		"[{'web*': null}]":              "no functions below it",
		"[{'web*': [{cmd.run: null}]}]": "no args or kwargs",
		"[{a: [x], b: [y]}]":            "2 targets in one entry",
		"['@jobs.active']":              "names no module",
		"[{'web*': ['@runner']}]":       "cannot stand below a target",
	} {
		_, err := NewPolicy(bustest.Config(t, "publisher_acl: {ann: "+grants+"}"))
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", grants, err, want)
		}
	}
}

func TestAUserIsToldWhatIsHidden(t *testing.T) {
	s := newService(t)
	for _, c := range []struct {
		caller               subject.Caller
		refused, noted, only bool
	}{
		{subject.Caller{User: "root"}, false, false, false},
		{user("hooks"), true, false, false},
		{user("eve"), true, false, false}, // the blacklist takes away what * grants
		{user("cat"), false, true, true},
		{user("ann"), false, true, false},
		{user("cat", "ops"), false, true, false},
	} {
		sight, err := s.describeSight(t.Context(), c.caller)
		if err != nil || (sight.Refusal != "") != c.refused || (sight.Note != "") != c.noted || sight.OwnJobsOnly != c.only {
			t.Errorf("%+v: got %+v, %v", c, sight, err)
		}
	}
}
