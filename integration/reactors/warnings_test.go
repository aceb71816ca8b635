package reactors

import (
	"os"
	"syscall"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
)

func TestARuleThatCannotRunOrKeepsFailingIsNamed(t *testing.T) {
	t.Parallel()
	m := newMaster(t, "", nil).start()
	script := m.Path("script")
	m.Configure("rules", "reactor: [work: [script: "+script+"]]")
	m.Signal(syscall.SIGHUP)
	m.AwaitLog("the reactor rule for work cannot run: there is no file")
	m.Run("natron", "status").Want(1, "there is no file "+script)

	harness.Check(t, os.WriteFile(script, []byte("#!/bin/sh\ncat > "+m.Path("event")+"\ntest -e "+m.Path("mended")), 0o644))
	m.Run("natron", "status").Want(1, "chmod +x")
	harness.Check(t, os.Chmod(script, 0o755))
	m.Run("natron", "status").Want(0)

	for range 3 {
		m.fire("work")
	}
	m.AwaitRun(1, "has failed on its last 3 events", "natron", "status")
	m.write(map[string]string{"mended": ""})
	m.fire("work")
	m.AwaitRun(0, "MASTER", "natron", "status")

	m.Run("salt-run", "reactor.test", "work", "execute=True").Want(0)
	holds(t, m.read("event"), `"id":"test-`)
}
