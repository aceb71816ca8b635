package minion

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
)

var binDir string

func TestMain(m *testing.M) {
	defer func() { _ = os.RemoveAll(binDir) }()
	harness.Main(m)
}

var build = sync.OnceValue(func() (err error) {
	if binDir, err = os.MkdirTemp("", "natron-minion-"); err != nil {
		return err
	}
	return errors.Join(harness.Build(binDir, "natron-minion"), os.Symlink("natron-minion", binDir+"/salt-minion"), os.Symlink("natron-minion", binDir+"/salt-call"))
})

// native returns the small binary that minions run, under Salt's names.
func native(t testing.TB) harness.Programs {
	harness.Check(t, build())
	return harness.Programs{Name: "natron", Dir: binDir}
}

// newMaster lays out a Natron master that accepts every key.
func newMaster(t testing.TB, options string) *harness.Node {
	return harness.NewMaster(t, harness.Natron(t), "auto_accept: True\n"+options)
}

// pair starts a Natron master and its minion, web1.
func pair(t testing.TB, options string, files map[string]string) (master, minion *harness.Node) {
	master = newMaster(t, "")
	harness.Write(t, master.Dir, files)
	minion = harness.NewMinion(t, native(t), "web1", options, master.Start()).Start()
	master.AwaitPing("web1")
	return master, minion
}

func awaitFile(n *harness.Node, name string, parts ...string) {
	n.T.Helper()
	harness.Await(n.T, name, func() error {
		text, err := os.ReadFile(n.Path(name))
		return errors.Join(err, harness.Holds(string(text), parts...))
	})
}

// waitFor is a command line that marks its start, and ends once the minion's folder holds a file "go".
func waitFor(minion *harness.Node) string {
	return fmt.Sprintf("cd %s; echo $$ >> started; until [ -e go ]; do sleep 0.02; done; echo finished", minion.Dir)
}

// watch prints a master's events into its file "events", from the moment that it returns.
func watch(m *harness.Node) {
	out, err := os.Create(m.Path("events"))
	harness.Check(m.T, err)
	defer out.Close()
	ctx, stop := context.WithCancel(context.Background())
	cmd := m.Command(ctx, "salt-run", "state.event")
	cmd.Stdout = out
	harness.Check(m.T, cmd.Start())
	m.T.Cleanup(func() { stop(); _ = cmd.Wait() })
	harness.Await(m.T, "state.event to listen", func() error {
		m.Run("salt-run", "event.send", "listening")
		return harness.Holds(harness.Read(m.T, m.Path("events")), "listening")
	})
}

func awaitReturns(minion *harness.Node, want int) {
	minion.T.Helper()
	harness.Await(minion.T, "the returns on disk", func() error {
		if held, _ := filepath.Glob(minion.Path("cache/returns/*.return")); len(held) != want {
			return fmt.Errorf("there are %d, want %d", len(held), want)
		}
		return nil
	})
}

func lines(n *harness.Node, name string) int {
	return strings.Count(harness.Read(n.T, n.Path(name)), "\n")
}
