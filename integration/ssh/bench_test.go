package ssh

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/natron-salt/natron/integration/internal/harness"
)

// compare times two commands in turn, after a run of each, and reports their medians.
func compare(b *testing.B, runs int, other string, ours, theirs func() *exec.Cmd) {
	timed := func(command func() *exec.Cmd) float64 {
		start := time.Now()
		if out, err := command().CombinedOutput(); err != nil {
			b.Fatalf("%v: %s", err, out)
		}
		return time.Since(start).Seconds() * 1000
	}
	timed(ours)
	timed(theirs)
	var our, their []float64
	for range runs {
		our, their = append(our, timed(ours)), append(their, timed(theirs))
	}
	slices.Sort(our)
	slices.Sort(their)
	middle := len(our) / 2
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(our[middle], "natron-ms")
	b.ReportMetric(their[middle], other+"-ms")
	b.ReportMetric(our[middle]/their[middle], "ratio")
}

// OpenSSH's default key exchange may be a far slower one than Go's, so the second run holds both clients to the same.
func BenchmarkPing(b *testing.B) {
	harness.Need(b, "ssh")
	for name, kex := range map[string]string{"default": "", "curve25519": "KexAlgorithms curve25519-sha256\n"} {
		b.Run(name, func(b *testing.B) {
			h := newHost(b, "", kex)
			d := newDesk(h, harness.Natron(b), "", "web1:")
			compare(b, 15, "ssh", func() *exec.Cmd { return d.command(b.Context(), "web1", "test.ping") }, func() *exec.Cmd {
				return exec.Command("ssh", "-F", "none", "-o", "UserKnownHostsFile="+d.Path(".ssh/known_hosts"), "-o", "UpdateHostKeys=no", "-i", h.key, "-p", port, h.address, "true")
			})
		})
	}
}

func BenchmarkOneState(b *testing.B) {
	salt := harness.Newest(b)
	h := newHost(b, "", forSalt)
	apply := func(programs harness.Programs) func() *exec.Cmd {
		d := newDesk(h, programs, "", "web1: {thin_dir: "+h.path(programs.Name)+"}")
		return func() *exec.Cmd { return d.command(b.Context(), "web1", "state.apply", "ok") }
	}
	compare(b, 3, "salt", apply(harness.Natron(b)), apply(salt))
}

// The hosts are 500 logins to one sshd. Each applies a state, and then waits until all have.
func BenchmarkFiveHundredHosts(b *testing.B) {
	const hosts = 500
	harness.Need(b, "flock")
	h := newHost(b, "", "")
	d := newDesk(h, harness.Natron(b), "", fmt.Sprintf("{%% for n in range(%d) %%}\nh{{ n }}: {timeout: 600}\n{%% endfor %%}", hosts))
	harness.Write(b, d.Dir, map[string]string{"states/meet.sls": "'touch " + h.path("here-{{ grains.id }}") + "; exec flock -s " + h.path("key") + " true': cmd.run"})
	d.ssh("h0", "test.ping").want(0)
	gate, err := syscall.Open(h.key, syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
	harness.Check(b, err)
	defer syscall.Close(gate)
	harness.Check(b, syscall.Flock(gate, syscall.LOCK_EX))
	cmd := d.command(b.Context(), "*", "state.apply", "meet", "--max-procs", fmt.Sprint(hosts))
	var out strings.Builder
	cmd.Stdout = &out
	harness.Check(b, cmd.Start())
	harness.Await(b, "all hosts", func() error {
		if n := len(h.files("here-*")); n < hosts {
			return fmt.Errorf("%d are there", n)
		}
		return nil
	})
	harness.Check(b, syscall.Flock(gate, syscall.LOCK_UN))
	if err := cmd.Wait(); err != nil || strings.Count(out.String(), "Succeeded: 1") != hosts {
		b.Fatalf("%v: %.2000s", err, &out)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss)*1024/1e6, "peak-MB")
}
