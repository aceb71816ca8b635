package integration

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

// highstateKinds are the states that a formula has for each of its parts. FORMULA and PART stand for their names.
var highstateKinds = []struct{ module, function, name, comment string }{
	{"pkg", "installed", "FORMULA-PART", "All specified packages are already installed"},
	{"user", "present", "FORMULA_PART", "User FORMULA_PART is present and up to date"},
	{"file", "directory", "/var/lib/FORMULA/PART", "The directory /var/lib/FORMULA/PART is in the correct state"},
	{"file", "managed", "/etc/FORMULA/PART.conf", "File /etc/FORMULA/PART.conf is in the correct state"},
	{"cmd", "run", "/usr/bin/FORMULActl check --PART", "State was not run because none of the onchanges reqs changed"},
	{"service", "running", "FORMULA@PART", "The service FORMULA@PART is already running"},
}

// variedHighstate returns a run of 60 to 180 states. Each minion has its own choice of formulas, every time and duration
// is its own, and one file in ten changes.
func variedHighstate(id string, random *rand.Rand) wire.Raw {
	formulas := []string{
		"openssh", "chrony", "rsyslog", "nginx", "postgresql", "redis", "haproxy", "telegraf", "fail2ban", "unbound",
		"postfix", "containerd", "restic", "auditd", "keepalived", "rabbitmq",
	}
	parts := []string{"server", "client", "tls", "logging", "limits", "metrics", "backup", id}
	states := value.NewDict()
	clock := time.Unix(random.Int64N(86400), 0).UTC()
	for _, f := range random.Perm(len(formulas))[:5+random.IntN(11)] {
		for _, p := range random.Perm(len(parts))[:2] {
			for _, kind := range highstateKinds {
				fill := strings.NewReplacer("FORMULA", formulas[f], "PART", parts[p]).Replace
				name, comment, changes := fill(kind.name), fill(kind.comment), value.NewDict()
				if kind.function == "managed" && random.IntN(10) == 0 {
					comment = "File " + name + " updated"
					changes.Set("diff", fmt.Sprintf(
						"--- \n+++ \n@@ -4,5 +4,5 @@\n [main]\n host = %s.example\n-release = %x\n+release = %x\n workers = %d\n",
						id, random.Uint64(), random.Uint64(), random.IntN(64)))
				}
				milliseconds := math.Round(random.ExpFloat64()*20_000) / 1000
				stateID := formulas[f] + "-" + parts[p] + "-" + kind.module + "-" + kind.function
				states.Set(kind.module+"_|-"+stateID+"_|-"+name+"_|-"+kind.function, value.NewDict(
					"name", name, "changes", changes, "result", true, "comment", comment,
					"__sls__", formulas[f]+"."+kind.module, "__run_num__", states.Len(),
					"start_time", clock.Format("15:04:05.000000"), "duration", milliseconds, "__id__", stateID))
				clock = clock.Add(time.Duration((milliseconds + random.Float64()) * float64(time.Millisecond)))
			}
		}
	}
	return wire.Marshal(states)
}

// BenchmarkReturnStorage measures what three highstates of 200 minions add to the disk of each of two masters, and send
// between them. NATRON_BIN may name an earlier release.
func BenchmarkReturnStorage(b *testing.B) {
	const size, runs = 200, 3
	masters := harness.NewCluster(b, 2, "", "")
	routes := harness.NewRoutes(masters...)
	w := newWorkload(b, masters[0], size)
	var returned atomic.Int64
	for i, minion := range w.minions {
		random := rand.New(rand.NewPCG(uint64(i), 0))
		minion.Run = func(job *value.Dict) any {
			if job.Text("fun") != "state.apply" {
				return true
			}
			states := variedHighstate(minion.ID, random)
			returned.Add(int64(len(states)))
			return states
		}
	}
	for _, m := range masters {
		m.Quiet = 15 * time.Millisecond // peers are never quite idle
	}
	startAll(masters)
	harness.AwaitCluster(masters...)
	w.connect()
	used := func() (first, second, carried float64) {
		for _, m := range masters {
			m.SettledCPU()
		}
		routes.Of(masters[0], func(p *harness.Proxy) { carried += mib(p.Carried()) })
		return storeSize(b, masters[0]), storeSize(b, masters[1]), carried
	}

	firstBefore, secondBefore, carriedBefore := used()
	jids := make([]string, runs)
	for i := range jids {
		harness.Check(b, w.returns(&cost{}, &jids[i]))
	}
	first, second, carried := used()

	// The second master must have had all of it by then.
	masters[0].Kill()
	for _, jid := range jids {
		found := masters[1].Run("salt-run", "jobs.lookup_jid", jid, "--out=json")
		if n := strings.Count(found.Out, `"__run_num__": 59,`); n != size {
			b.Errorf("the second master has %d of %d returns of %s: %.300s", n, size, jid, found.Err)
		}
	}
	each := func(mebibytes float64) float64 { return mebibytes * (1 << 20) / 1000 / (size * runs) }
	fmt.Printf("\nfor each return of %.1f kB: %.1f kB on the first master's disk, %.1f kB on the second's, %.1f kB between them\n",
		each(mib(int(returned.Load()))), each(first-firstBefore), each(second-secondBefore), each(carried-carriedBefore))
}
