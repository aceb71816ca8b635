package minion

import (
	"errors"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
)

func TestAFaultyJobEndsAlone(t *testing.T) {
	t.Parallel()
	m, minion := pair(t, "", map[string]string{
		"states/endless.sls": "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
		"states/_modules/broken": `#!/bin/sh
case $(cat) in
*'"describe"'*) echo '{"functions": {"dies": "", "babbles": "", "refuses": ""}}';;
*'"dies"'*) echo it hurts >&2; kill -9 $$;;
*'"babbles"'*) echo hello;;
*) echo '{"error": "not today"}';;
esac`,
	})
	m.Run("salt", "web1", "test.exception", "boom").Want(1, "The minion function caused an exception", "boom")
	m.Run("salt", "web1", "state.apply", "endless").Want(1, "Rendering SLS 'base:endless' failed")
	m.Run("salt", "web1", "no.such").Want(1, "'no.such' is not available.")
	m.Run("salt", "web1", "test.echo").Want(1, "Passed invalid arguments to test.echo")
	m.Run("salt", "web1", "saltutil.sync_all").Want(0, "modules.broken")
	m.Run("salt", "web1", "broken.dies").Want(1, "it hurts")
	m.Run("salt", "web1", "broken.babbles").Want(1, "must write one JSON object")
	m.Run("salt", "web1", "broken.refuses").Want(1, "not today")

	// Opening a pipe that nobody writes to hangs where no deadline reaches.
	harness.Check(t, syscall.Mkfifo(minion.Path("pipe"), 0o600))
	for _, job := range [][]string{{"cmd.run", waitFor(minion)}, {"file.read", minion.Path("pipe")}} {
		jid := m.Run("salt", append([]string{"--async", "web1"}, job...)...).Want(0).JID()
		awaitFile(minion, "started", "\n")
		m.AwaitRun(0, jid, "salt", "web1", "saltutil.running")
		m.Run("salt", "web1", "test.ping").Want(0, "True")
		m.Run("salt", "web1", "saltutil.kill_job", jid).Want(0, "Signal 9 sent to job "+jid)
		harness.Await(t, "the return of the killed job", func() error { return m.Run("salt-run", "jobs.lookup_jid", jid).IsAnyStatus("the job was killed") })
		m.Run("salt", "web1", "saltutil.find_job", jid, "--out=txt").Prints(0, "web1: {}\n")
	}
	pid, err := strconv.Atoi(strings.TrimSpace(harness.Read(t, minion.Path("started"))))
	if harness.Check(t, err); !errors.Is(syscall.Kill(pid, 0), syscall.ESRCH) {
		t.Error("the killed job's program lives on")
	}
	if status := minion.Stop(); status != 0 {
		t.Errorf("exit status %d on SIGTERM", status)
	}
}

func TestStateRunsNeverOverlap(t *testing.T) {
	t.Parallel()
	m, minion := pair(t, "", map[string]string{"states/quick.sls": "quick: test.succeed_with_changes"})
	harness.Write(t, m.Dir, map[string]string{"states/slow.sls": "slow: {cmd.run: [name: '" + waitFor(minion) + "']}"})
	const refusal = `The function "state.apply" is running as PID`

	m.Run("salt", "--async", "web1", "state.apply", "slow").Want(0)
	awaitFile(minion, "started", "\n")
	minion.Run("salt-call", "state.apply", "quick").Want(1, refusal)
	m.Run("salt", "web1", "state.apply", "quick").Want(1, refusal)
	queued := make(chan harness.Result)
	go func() { queued <- minion.Run("salt-call", "state.apply", "quick", "queue=True") }()
	m.AwaitRun(0, "salt-call", "salt", "web1", "saltutil.running")
	harness.Write(t, minion.Dir, map[string]string{"go": ""})
	(<-queued).Want(0, "Succeeded: 1")

	// The other way round, and with a holder that dies.
	harness.Check(t, errors.Join(os.Remove(minion.Path("go")), os.Remove(minion.Path("started"))))
	holder := minion.Command(t.Context(), "salt-call", "state.apply", "slow")
	harness.Check(t, holder.Start())
	awaitFile(minion, "started", "\n")
	m.Run("salt", "web1", "state.apply", "quick").Want(1, refusal)
	harness.Check(t, holder.Process.Kill())
	_ = holder.Wait()
	m.Run("salt", "web1", "state.apply", "quick").Want(0, "Succeeded: 1")
	harness.Write(t, minion.Dir, map[string]string{"go": ""}) // ends the program that the holder left behind
	pid, _ := strconv.Atoi(strings.TrimSpace(harness.Read(t, minion.Path("started"))))
	if pid > 0 {
		_ = syscall.Kill(pid, syscall.SIGKILL) // the folder may vanish before it looks again
	}
}
