package conformance

import (
	"flag"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/internal/python/value"
)

var speed = flag.Bool("speed", false, "compare the CPU of runs with nothing to do with Salt's")

func childCPU() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_CHILDREN, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// TestSpeed applies each file of testdata/speed.txtar with Natron, then measures a second run by Natron and one by
// Salt.
// Neither may find anything to do. The CPU includes the programs that they start, and not the database servers.
func TestSpeed(t *testing.T) {
	if !*speed {
		t.Skip("pass -speed, and set SALT_BINS")
	}
	c := load(t, "testdata/speed.txtar")
	natron, s := buildNatron(t), newSite(t, c)
	c.Set("kind", "system")
	s.enter = enterSandbox(t, s.root, natron)
	if answer, printed := s.call(t, natron, items(items(c.Get("calls"))[0])); answer.Get("exit") != 0 {
		t.Fatal(printed)
	}
	for file := range c.Dict("files").All() {
		name, isState := strings.CutPrefix(strings.TrimSuffix(file.(string), ".sls"), "states/")
		if !isState {
			continue
		}
		t.Run(name, func(t *testing.T) {
			measure := func(program string) time.Duration {
				before := childCPU()
				answer, printed := s.call(t, program, []any{"state.apply", name})
				spent := childCPU() - before
				for _, row := range items(answer.Get("value")) {
					if row := items(row); len(row) < 3 || row[1] != true || value.Truth(row[2]) {
						t.Fatalf("%s has something to do: %.2000s", program, printed)
					}
				}
				return spent
			}
			s.call(t, natron, []any{"state.apply", name})
			ours, theirs := measure(natron), measure(judgeOf(t, c, name))
			t.Logf("Natron %v, Salt %v: 1/%.0f", ours.Round(time.Millisecond), theirs.Round(time.Millisecond),
				float64(theirs)/float64(ours))
		})
	}
}

// judgeOf returns the salt-call of the latest release that has a file's states.
func judgeOf(t *testing.T, c *value.Dict, name string) string {
	if release := c.Dict("releases").Text(name); release != "" {
		for _, p := range harness.Salts(t) {
			if p.Name == release {
				return filepath.Join(p.Dir, "salt-call")
			}
		}
		t.Skipf("SALT_BINS names no Salt %s", release)
	}
	return filepath.Join(harness.Newest(t).Dir, "salt-call")
}
