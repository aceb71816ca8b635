package python

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/integration/internal/simulated"
	"github.com/natron-salt/natron/internal/python/value"
)

const benchFile = `{%% set role = salt['grains.get']('role', 'none') %%}
service%d:
  owner: {{ grains.id }}
  ports:
{%%- for i in range(5) %%}
    {{ role }}{{ i }}: {{ 8000 + i }}
{%%- endfor %%}
`

const benchSource = `def ext_pillar(minion_id, pillar):
    return {"rack": __salt__["grains.get"]("role") + "-" + minion_id, "services": len(pillar)}
`

// BenchmarkPythonPillar has each of 100 minions fetch a pillar of 30 Jinja files and one source in Python, from
// Natron and from Salt. It compares every pillar, and reports the CPU time of all the master's processes.
func BenchmarkPythonPillar(b *testing.B) {
	salt := harness.Newest(b)
	options := "auto_accept: True\next_pillar: [{racks: {}}]\nmodule_dirs: [@DIR@/plugins]\npython_host: " +
		filepath.Join(salt.Dir, "python")
	own, pillars := pillarCost(b, harness.NewMaster(b, harness.Natron(b), options))
	theirs, wanted := pillarCost(b, harness.NewMaster(b, salt, options))
	for i, want := range wanted {
		if !value.Equal(pillars[i], want) || !want.Has("rack") {
			b.Fatalf("Natron %s\n  Salt %s", value.Repr(pillars[i]), value.Repr(want))
		}
	}
	b.ReportMetric(own, "cpu-ms/pillar")
	b.ReportMetric(theirs, "salt-cpu-ms/pillar")
	b.ReportMetric(theirs/own, "salt/natron")
}

func pillarCost(b *testing.B, m *harness.Node) (milliseconds float64, pillars []*value.Dict) {
	const files, size, warmUp = 30, 100, 10
	var names []string
	for i := range files {
		names = append(names, fmt.Sprint("file", i))
		harness.Write(b, m.Dir, map[string]string{"pillar/" + names[i] + ".sls": fmt.Sprintf(benchFile, i)})
	}
	harness.Write(b, m.Dir, map[string]string{
		"pillar/top.sls": "base: {'*': [" + strings.Join(names, ", ") + "]}", "plugins/pillar/racks.py": benchSource,
	})
	m.Start()
	defer m.Kill()
	key := simulated.NewPair()
	var minions []*simulated.Minion
	for i := range warmUp + size {
		minion := simulated.New(fmt.Sprint("node", i), m.Address+":"+harness.RetPort)
		minion.Key, minion.Grains = key, value.NewDict("id", minion.ID, "kernel", "Linux", "role", fmt.Sprint("role", i%7))
		harness.Await(b, "a sign-in", func() error { return minion.SignIn(b.Context()) })
		minions = append(minions, minion)
	}
	fetch := func(minions []*simulated.Minion) {
		for _, minion := range minions {
			pillar, err := minion.Pillar(b.Context())
			harness.Check(b, err)
			pillars = append(pillars, pillar)
		}
	}
	fetch(minions[:warmUp])
	before := m.SettledCPU()
	fetch(minions[warmUp:])
	return (m.SettledCPU() - before).Seconds() * 1000 / size, pillars
}
