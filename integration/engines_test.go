package integration

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
)

func TestAnEngineRunsOncePerCluster(t *testing.T) {
	t.Parallel()
	starts := t.TempDir() + "/starts"
	script := fmt.Sprintf("echo @DIR@ >> %s; exec sleep 600", starts)
	masters := harness.NewCluster(t, 2, `engines: [{script: {cmd: "sh -c '`+script+`'"}}]`, "")
	for _, m := range masters {
		m.Start()
	}
	harness.AwaitCluster(masters...)
	masters[0].AwaitRun(0, "running", "natron", "status")
	masters[0].AwaitRun(0, "standby", "natron", "status")
	await := func(count int) (dirs []string) {
		harness.Await(t, "the engine's starts", func() error {
			text, _ := os.ReadFile(starts)
			if dirs = strings.Fields(string(text)); len(dirs) != count {
				return fmt.Errorf("it has started on %v", dirs)
			}
			return nil
		})
		return dirs
	}
	holder, other := masters[0], masters[1]
	if await(1)[0] != holder.Dir {
		holder, other = other, holder
	}
	holder.Stop()
	if dirs := await(2); dirs[1] != other.Dir {
		t.Errorf("it has started on %v", dirs)
	}
}
