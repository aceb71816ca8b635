package input

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/natron-salt/natron/integration/internal/harness"
)

// side says whose CPU time a case counts.
type side int

const (
	// ofCommand is a masterless salt-call, with the programs that it starts.
	ofCommand side = iota
	// ofMaster is the master alone. Natron's salt-call asks either master.
	ofMaster
	// ofBoth is a master and its own kind of salt-call.
	ofBoth
)

// largeInput is one feature on an input of some size.
type largeInput struct {
	name   string
	size   int // the smaller one
	side   side
	layOut func(b *testing.B, n int) layout
}

// layout is a case at one size. In its texts, @DIR@ is the folder of the master, or of a masterless minion.
type layout struct {
	options string
	files   map[string]string
	mounts  string   // a script that prepares the command's own mount namespace
	call    []string // state.apply a, if empty
	want    string
	// before runs ahead of each call, and is not counted.
	before func(n *harness.Node)
}

// BenchmarkLargeInputs reports the CPU time of a call at one size and at ten times that, under Natron and under the
// newest Salt in SALT_BINS. A first call, which is not counted, fills the caches of both.
func BenchmarkLargeInputs(b *testing.B) {
	for _, c := range slices.Concat(largeOnTheMaster, largeOnTheMinion) {
		for _, p := range contenders(b) {
			b.Run(c.name+"/"+p.Name, func(b *testing.B) {
				for _, n := range []int{c.size, 10 * c.size} {
					b.ReportMetric(c.cost(b, p, n).Seconds()*1000, fmt.Sprint("ms-at-", n))
				}
				b.ReportMetric(0, "ns/op")
			})
		}
	}
}

func contenders(b *testing.B) []harness.Programs {
	if harness.HaveSalt() {
		return []harness.Programs{harness.Natron(b), harness.Newest(b)}
	}
	return []harness.Programs{harness.Natron(b)}
}

func (c largeInput) cost(b *testing.B, p harness.Programs, n int) time.Duration {
	l := c.layOut(b, n)
	var host, minion *harness.Node
	masterCPU := func() time.Duration { return 0 }
	switch c.side {
	case ofCommand:
		const masterless = "file_client: local\nfile_roots: {base: [@DIR@/states]}\n"
		minion = harness.NewMinion(b, p, "web1", masterless+l.options)
		host = minion
	case ofMaster, ofBoth:
		host = harness.NewMaster(b, p, "auto_accept: True\n"+l.options)
		defer host.Kill()
		masterCPU = host.SettledCPU
		if c.side == ofMaster {
			p = harness.Natron(b)
		}
		minion = harness.NewMinion(b, p, "web1", "", host)
	}
	expand := strings.NewReplacer("@DIR@", host.Dir).Replace
	for name, text := range l.files {
		harness.Write(b, host.Dir, map[string]string{name: expand(text)})
	}
	if l.mounts != "" {
		inNamespace(b, minion, expand(l.mounts))
	}
	if c.side != ofCommand {
		host.Start()
	}
	if l.call == nil {
		l.call = []string{"state.apply", "a"}
	}
	call := func() time.Duration {
		if l.before != nil {
			l.before(host)
		}
		start := masterCPU()
		command := minion.Run("salt-call", l.call...).Want(0, l.want).CPU
		if c.side == ofMaster {
			command = 0
		}
		return command + masterCPU() - start
	}
	call()
	var total time.Duration
	for range b.N {
		total += call()
	}
	return total / time.Duration(b.N)
}

// inNamespace makes a node's salt-call run in a mount namespace of its own, after a script.
func inNamespace(b *testing.B, n *harness.Node, script string) {
	if exec.Command("unshare", "--map-root-user", "--mount", "true").Run() != nil {
		b.Skip("this user cannot make a mount namespace")
	}
	harness.Write(b, n.Dir, map[string]string{
		"bin/salt-call": fmt.Sprintf("#!/bin/sh\nexec unshare --map-root-user --mount sh -e %s/bin/inside \"$@\"\n", n.Dir),
		"bin/inside":    fmt.Sprintf("%s\nexec %s/salt-call \"$@\"\n", script, n.Programs.Dir),
	})
	harness.Check(b, os.Chmod(n.Path("bin/salt-call"), 0o755))
	n.Programs.Dir = n.Path("bin")
}

// lines joins what format makes of each number below n.
func lines(n int, format string) string {
	var text strings.Builder
	for i := range n {
		text.WriteString(strings.ReplaceAll(format, "#N", fmt.Sprint(i)))
	}
	return text.String()
}
