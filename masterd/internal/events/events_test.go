package events

import (
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/busapi/bustest"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

func newService(t *testing.T) (*Service, *bustest.Bus) {
	b := bustest.Open(t)
	b.Accept("web1", "db1")
	deps := Deps{
		Members: b.Members, Sites: b.Sites, Events: b.Events, Budget: b.Budget, State: b.State, Gate: b.Gate,
		Keys: b.Keys, Readers: b.Readers,
	}
	return bustest.Must(New(bustest.Config(t, ""), deps, b.Conn(), hclog.NewNullLogger())), b
}

func TestTagsThatAMinionMayFire(t *testing.T) {
	s, _ := newService(t)
	allowed := `myco/deploy minion_start salt/custom salt/minion/web1/start salt/beacon/web1/inotify//etc
		salt/job/1/prog/web1/0 salt/job/1/start/web1 salt/state_result/1/web1/x salt/state_result/web1/x
		salt/syndic/web1/start salt/engines/docker natronic salt`
	for tag := range strings.FieldsSeq(allowed) {
		if !s.mayFire("web1", tag) {
			t.Errorf("web1 may not fire %s", tag)
		}
	}
	refused := `key salt/auth salt/key salt/job/1/new salt/job/1/ret/web1 salt/job/1/done salt/job/1/prog/db1/0
		salt/minion/db1/start salt/minion salt/beacon/db1/load salt/state_result/1/db1/x salt/run/1/ret salt/wheel/1/ret
		salt/presence/present salt/netapi/hook/x salt/fileserver/gitfs/update salt/batch/1/done salt/cloud/web1/created
		natron/audit/job syndic/web1/x minion/refresh/web1`
	for _, tag := range append(strings.Fields(refused), "", strings.Repeat("x", maxTag+1)) {
		if s.mayFire("web1", tag) {
			t.Errorf("web1 may fire %.80s", tag)
		}
	}
}

func TestEventsOfAMinion(t *testing.T) {
	s, _ := newService(t)
	for _, c := range []struct {
		tag, data string
		taken     bool
	}{
		{"myco/a", "{id: web1}", true},
		{"myco/a", "{id: some-container}", true},
		{"myco/a", "{id: db1}", false},
		{"salt/auth", "{id: web1}", false},
	} {
		_, err := s.fromMaster(t.Context(), subject.NewEvent(c.tag, bustest.Value(c.data)).From("web1"))
		if taken := err == nil; taken != c.taken {
			t.Errorf("%s %s: got %v", c.tag, c.data, err)
		}
	}
	if _, err := s.fromMaster(t.Context(), subject.NewEvent("salt/auth", bustest.Value("{id: db1}"))); err != nil {
		t.Errorf("the master itself is refused: %v", err)
	}
}
