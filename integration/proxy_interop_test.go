package integration

import (
	"strings"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
)

func TestSaltsProxiesAndDeltaproxy(t *testing.T) {
	for _, salt := range harness.Salts(t) {
		t.Run(salt.Name, func(t *testing.T) {
			t.Parallel() // a deltaproxy before 3008 blocks itself for a minute as it starts, also under salt-master
			m := startMaster(t, "auto_accept: True")
			harness.Write(t, m.Dir, map[string]string{
				"pillar/top.sls":     "base: {control: [control], 'dev* or plain': [match: compound, device]}",
				"pillar/control.sls": "proxy: {proxytype: deltaproxy, ids: [dev1, dev2]}",
				"pillar/device.sls":  "proxy: {proxytype: dummy}\nkind: edge switch",
			})
			harness.NewProxyMinion(t, salt, "plain", "", m).Start()
			harness.NewProxyMinion(t, salt, "control", "metaproxy: deltaproxy", m).Start()
			m.AwaitPing("plain", "control", "dev1", "dev2")
			returns := func(want string, target ...string) {
				t.Helper()
				m.Run("salt", append(target, "test.echo", "x", "-t", "30", "--static")...).Prints(0, strings.ReplaceAll(want, ": ", ":\n    "))
			}
			returns("dev2: x\n", "dev2")
			returns("control: x\ndev1: x\ndev2: x\nplain: x\n", "*")
			returns("dev1: x\ndev2: x\nplain: x\n", "-I", "kind:edge switch")
			returns("dev1: x\n", "-C", "I@kind:edge* and not L@dev2,plain")

			m.Stop()
			m.Start().AwaitPing("plain", "control", "dev1", "dev2")
			returns("dev1: x\ndev2: x\n", "dev*")
		})
	}
}
