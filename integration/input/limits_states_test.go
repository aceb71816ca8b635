package input

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/natron-salt/natron/bus/client"
	"github.com/natron-salt/natron/integration/internal/harness"
)

// latch locks a file, so that "flock -s FILE" waits until open is called.
func latch(t *testing.T, path string) (open func()) {
	file, err := os.Create(path)
	harness.Check(t, err)
	harness.Check(t, syscall.Flock(int(file.Fd()), syscall.LOCK_EX))
	t.Cleanup(func() { file.Close() })
	return func() { harness.Check(t, syscall.Flock(int(file.Fd()), syscall.LOCK_UN)) }
}

func matchCount(pattern string, want int) error {
	if found, _ := filepath.Glob(pattern); len(found) != want {
		return fmt.Errorf("%d files match %s, want %d", len(found), pattern, want)
	}
	return nil
}

func awaitFiles(t *testing.T, pattern string, want int) {
	t.Helper()
	harness.Await(t, "files", func() error { return matchCount(pattern, want) })
}

func TestPastTheParallelStatesAtOnce(t *testing.T) {
	t.Parallel()
	harness.Need(t, "flock")
	n := capped(t, "", map[string]string{"states/a.sls": `{% for i in range(300) %}
s{{ i }}: {cmd.run: [name: ': > started{{ i }}; exec flock -s latch true', cwd: {{ opts.root_dir }}, shell: /bin/sh, parallel: True]}
{% endfor %}
last: {file.managed: [name: {{ opts.root_dir }}/last, contents: a]}`})
	open, done := latch(t, n.Path("latch")), make(chan harness.Result, 1)
	go func() { done <- n.Run("salt-call", "--skip-grains", "state.apply", "a", "--state-output=terse") }()
	awaitFiles(t, n.Path("last"), 1)
	awaitFiles(t, n.Path("started*"), 256)
	time.Sleep(time.Second) // for one too many to show
	harness.Check(t, matchCount(n.Path("started*"), 256))
	open()
	(<-done).Want(0, "Succeeded: 301")
}

// holder is a state file whose run lasts until the file latch of its minion is opened.
const holder = "held: {cmd.run: [name: ': > held; exec flock -s latch true', cwd: {{ opts.root_dir }}]}"

func TestPastTheStateRunsThatMayWait(t *testing.T) {
	harness.Heavy(t)
	harness.Need(t, "flock")
	// The waiting runs look at the queue for as long as the test takes.
	programs := harness.Natron(t).Limited(t, harness.Caps{CPUSeconds: 60})
	m, _ := masterOf(t, programs, unhurried, map[string]string{"states/holder.sls": holder})
	minion := harness.NewMinion(t, programs, "busy", "process_count_max: 2000", m).Start()
	m.AwaitPing("busy")
	open, c := latch(t, minion.Path("latch")), masterClient(t, m)
	start := func(function string, args ...any) {
		_, err := c.Start(t.Context(), client.Job{Target: "busy", Function: function, Args: args, Kwargs: map[string]any{"queue": true}})
		harness.Check(t, err)
	}
	start("state.apply", "holder")
	awaitFiles(t, minion.Path("held"), 1)
	var want strings.Builder
	for i := range 1000 {
		start("state.single", "file.append", minion.Path("order"), map[string]any{"__kwarg__": true, "text": fmt.Sprintf("run %04d", i)})
		fmt.Fprintf(&want, "run %04d\n", i)
	}
	awaitFiles(t, minion.Path("cache/state_waiting/job-*"), 1000)
	refusal := []string{`"state.apply" is running as PID`, "queue of state runs is full, at its limit of 1000 waiting: try again later"}
	m.Run("salt", "busy", "state.single", "test.nop", "a", "queue=True").Refusal(1, refusal...)
	minion.Run("salt-call", "--skip-grains", "state.single", "test.nop", "a", "queue=True").Refusal(1, refusal...)
	t.Log("CPU of the minion with a full queue:", minion.CPU())
	open()
	for left := 900; left >= 0; left -= 100 {
		harness.Await(t, "the queue to shorten", func() error {
			if found, _ := filepath.Glob(minion.Path("cache/proc/*")); len(found) > left {
				return fmt.Errorf("%d jobs are left", len(found))
			}
			return nil
		})
	}
	if got := harness.Read(t, minion.Path("order")); got != want.String() {
		t.Errorf("the runs are not all there, in order:\n%s", got)
	}
	t.Log("CPU of the minion:", minion.CPU())
}

func TestAQueuedRunDoesNotWaitForAJobThatHasNoTurn(t *testing.T) {
	t.Parallel()
	harness.Need(t, "flock")
	m, _ := cappedMaster(t, "", nil)
	minion := harness.NewMinion(t, harness.Capped(t), "busy", "process_count_max: 1", m).Start()
	m.AwaitPing("busy")
	open := latch(t, minion.Path("latch"))
	// The job that holds the only turn queues a run whose id is later than that of the next job.
	script := fmt.Sprintf("cd %s; : > held; flock -s latch %s/salt-call -c %[1]s --local --skip-grains state.single file.touch %[1]s/ran1 queue=True", minion.Dir, minion.Programs.Dir)
	m.Run("salt", "busy", "cmd.run", "cmd="+script, "--async").Want(0)
	awaitFiles(t, minion.Path("held"), 1)
	m.Run("salt", "busy", "state.single", "file.touch", minion.Path("ran2"), "queue=True", "--async").Want(0)
	awaitFiles(t, minion.Path("cache/proc/*"), 2)
	open()
	awaitFiles(t, minion.Path("ran*"), 2)
}
