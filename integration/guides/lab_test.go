package guides

import (
	"bufio"
	"context"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
)

var deb = flag.String("deb", "", "the absolute path of a package for the real dpkg to install")

// A lab is some hosts on a network of their own. They end with the test.
type lab struct {
	t       *testing.T
	scripts string
	pid     int
	env     []string
}

func startLab(t *testing.T, hosts []string) *lab {
	t.Helper()
	harness.Need(t, "unshare", "nsenter", "ip")
	scripts, err := filepath.Abs("testdata")
	harness.Check(t, err)
	l := &lab{t: t, scripts: scripts, env: []string{
		"PATH=/run/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "HOME=/root", "LANG=C.UTF-8",
		"LAB=" + t.TempDir(), "LAB_DEB=" + *deb, "LAB_NATRON=" + filepath.Join(harness.Natron(t).Dir, "natron"),
	}}
	if nats, err := exec.LookPath("nats"); err == nil {
		l.env = append(l.env, "LAB_NATS="+nats)
	}
	namespaces := []string{"--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"}
	if out, err := exec.Command("unshare", append(namespaces, filepath.Join(scripts, "probe.sh"), t.TempDir())...).CombinedOutput(); err != nil {
		t.Skipf("hosts cannot be made here; that needs root, network bridges and overlay mounts: %s", out)
	}

	cmd := exec.Command("unshare", append(append(namespaces, filepath.Join(scripts, "lab.sh")), hosts...)...)
	cmd.Env = l.env
	cmd.Stderr = os.Stderr
	input, err := cmd.StdinPipe()
	harness.Check(t, err)
	output, err := cmd.StdoutPipe()
	harness.Check(t, err)
	harness.Check(t, cmd.Start())
	l.pid = cmd.Process.Pid
	t.Cleanup(func() {
		if t.Failed() {
			l.showLogs(hosts)
		}
		_ = input.Close()
		_ = cmd.Wait()
	})
	_, err = bufio.NewReader(output).ReadString('\n')
	harness.Check(t, err)
	return l
}

// run returns what a command prints on both of its outputs, and its status.
func (l *lab) run(host, command, input string) (string, int) {
	ctx, cancel := context.WithTimeout(context.Background(), harness.Patience)
	defer cancel()
	ns := "/proc/" + strconv.Itoa(l.pid) + "/ns/"
	cmd := exec.CommandContext(ctx, "nsenter", "--pid="+ns+"pid_for_children", "--mount="+ns+"mnt",
		filepath.Join(l.scripts, "enter.sh"), host, command)
	cmd.Env = l.env
	cmd.Stdin = strings.NewReader(input)
	cmd.WaitDelay = harness.Patience
	out, _ := cmd.CombinedOutput()
	return string(out), cmd.ProcessState.ExitCode()
}

func (l *lab) must(host, command, input string) {
	l.t.Helper()
	if out, status := l.run(host, command, input); status != 0 {
		l.t.Fatalf("%s# %s\n%s", host, command, out)
	}
}

func (l *lab) showLogs(hosts []string) {
	for _, host := range hosts {
		out, _ := l.run(host, "tail -n 15 /var/log/salt/*", "")
		l.t.Logf("the logs of %s:\n%s", host, out)
	}
}
