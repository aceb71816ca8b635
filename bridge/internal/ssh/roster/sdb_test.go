package roster

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/lang/yaml"
	"github.com/natron-salt/natron/internal/python/value"
)

func TestAddressesInARoster(t *testing.T) {
	t.Setenv("ROSTER_WORD", "hunter2")
	dir := t.TempDir()
	for name, text := range map[string]string{
		"master": "osenv: {driver: env}\nroster_order: {host: id, passwd: 'sdb://osenv/ROSTER_WORD'}",
		"roster": "a: {passwd: 'sdb://osenv/ROSTER_WORD', minion_opts: {x: ['sdb://osenv/ROSTER_WORD']}}\n" +
			"b: {passwd: 'sdb://osenv/ROSTER_UNSET'}\nc: {passwd: 'sdb://nowhere/x'}",
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	cfg, err := config.LoadMaster(config.Source{Dir: dir})
	if err != nil {
		t.Fatal(err)
	}
	r := Roster{Config: cfg, Render: func(_ context.Context, _, text string) (any, error) { return yaml.Load(text) }}
	hosts, err := r.Hosts(t.Context(), subject.TargetOf("*", "glob"))
	if err != nil || len(hosts) != 3 {
		t.Fatal(hosts, err)
	}
	if a := hosts[0]; a.Fault != nil || a.Password != "hunter2" || value.Repr(a.MinionOptions) != "{'x': ['hunter2']}" {
		t.Errorf("got %+v", a)
	}
	for _, h := range hosts[1:] {
		if h.Fault == nil || h.Password != "" {
			t.Errorf("%s logs in with %q", h.ID, h.Password)
		}
	}
	if got, err := lookUp(subject.MinionData{}, "passwd", cfg.RosterOrder.Get("passwd")); got != "hunter2" || err != nil {
		t.Errorf("roster_order gives %v, %v", got, err)
	}
	if fromGrains := newHost(cfg, "d", value.NewDict("passwd", "sdb://osenv/ROSTER_WORD")); fromGrains.Fault == nil {
		t.Error("an address from another kind of roster is taken")
	}
}
