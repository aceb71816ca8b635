package estate

import (
	"errors"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
)

// ownMounts is set in the environment of a test that has a mount namespace to itself.
const ownMounts = "ESTATE_OWN_MOUNTS"

// TestMain starts the tests again in a mount namespace, where that is allowed, so that each master can have a small disk.
func TestMain(m *testing.M) {
	if os.Getenv(ownMounts) == "" {
		runtime.LockOSThread() // Pdeathsig follows the thread
		again := exec.Command("/proc/self/exe", os.Args[1:]...)
		again.Stdout, again.Stderr, again.Env = os.Stdout, os.Stderr, append(os.Environ(), ownMounts+"=1")
		again.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL}
		if uid, gid := os.Geteuid(), os.Getegid(); uid != 0 {
			again.SysProcAttr.Cloneflags = syscall.CLONE_NEWUSER
			again.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: uid, Size: 1}}
			again.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: gid, Size: 1}}
		}
		if err := again.Run(); err == nil || errors.As(err, new(*exec.ExitError)) {
			os.Exit(again.ProcessState.ExitCode())
		}
	}
	harness.Main(m)
}
