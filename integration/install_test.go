package integration

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/internal/python/value"
)

func TestLinksComeAndGo(t *testing.T) {
	t.Parallel()
	m, root := harness.NewMaster(t, harness.Natron(t), ""), t.TempDir()
	harness.Write(t, root, map[string]string{
		"usr/bin/salt": "the package's", "usr/local/bin/salt-key": "pip's", "etc/systemd/system/salt-master.service": "the operator's",
	})
	harness.Check(t, os.Symlink(os.DevNull, filepath.Join(root, "etc/systemd/system/salt-api.service")))
	listing := func() string {
		out, err := exec.Command("sh", "-c", `find "$0" ! -type d -printf '%P %s %l\n' | sort`, root).Output()
		harness.Check(t, err)
		return string(out)
	}
	before := listing()
	links := func(args ...string) harness.Result {
		return m.Run("natron", append([]string{"links", "--root", root}, args...)...)
	}
	links("add", "salt-cloud").Want(64, "salt-cloud")
	links("add").Want(0, "moved /usr/local/bin/salt-key", "salt-api.service is masked")
	links("add").Want(0) // again, with nothing more set aside
	equal(t, "the minion is left alone", strings.Contains(listing(), "salt-minion") || strings.Contains(listing(), "salt-call"), false)
	links("add", "minion").Want(0)
	for name := range strings.FieldsSeq("salt salt-master salt-minion salt-call salt-key salt-run salt-cp salt-ssh salt-api salt-syndic") {
		out, err := exec.Command(filepath.Join(root, "usr/local/bin", name), "--version").Output()
		harness.Check(t, err)
		harness.Check(t, harness.Holds(string(out), name+" 3008", "(Natron "))
	}
	harness.Check(t, harness.Holds(harness.Read(t, root, "etc/systemd/system/salt-master.service"), "ExecStart="+m.Programs.Dir+"/natron master\n"))
	links().Want(0, "salt-syndic.service  Natron", "masked")
	links("remove").Want(0, "put back the earlier /usr/local/bin/salt-key")
	equal(t, "the files", listing(), before)
}

func TestCompletionKnowsMinionsAndFunctions(t *testing.T) {
	t.Parallel()
	m := startMaster(t, "nodegroups: {front: web*}")
	web := simulate(m, "web 1;x")
	web.Run = func(*value.Dict) any { return value.NewList("house.clean", "house.\x1b[2J") }
	fleetOf(t, m, web, simulate(m, "web2"))
	script := m.Run("natron", "completion", "bash").Want(0).Out
	for line, want := range map[string]string{
		"natron ba":                   "backup",
		"natron exec we":              `web\ 1\;x web2`,
		"salt -t 5 --out = json web2": "web2",
		"salt -L db,web2":             `db\,web2`,
		"salt -N f":                   "front",
		"salt -G we":                  "",
		"salt * house.":               "house.clean",
		"salt --preview":              "--preview-target",
		"salt-key -d web2":            "web2",
		"salt-key -a web2":            "",
		"salt-run jobs.lookup":        "jobs.lookup_jid",
		"salt-call test.pin":          "test.ping",
	} {
		harness.Await(t, line, func() error { // a minion may take longer than a key waits
			cmd := m.Command(t.Context(), "natron")
			bash := exec.Command("bash", "-c", script+`COMP_WORDS=("$@"); COMP_CWORD=$(($#-1)); _natron "$1"; echo "${COMPREPLY[*]}"`, "bash")
			bash.Args, bash.Env = append(bash.Args, strings.Fields(line)...), append(cmd.Env, "PATH="+m.Programs.Dir, "XDG_CACHE_HOME="+m.Dir)
			out, err := bash.Output()
			if got := strings.TrimSpace(string(out)); err != nil || got != want {
				return fmt.Errorf("got %q, want %q: %w", got, want, err)
			}
			return nil
		})
	}
}

func TestManPagesAndUnitsAreSound(t *testing.T) {
	t.Parallel()
	m := harness.NewMaster(t, harness.Natron(t), "")
	m.Run("natron", "--versions-report").Want(0, "Salt: 3008", "nats-server: 2.")
	m.Run("natron", "__generate", m.Dir).Want(0)
	t.Run("man", func(t *testing.T) {
		if _, err := exec.LookPath("groff"); err != nil {
			t.Skip("this needs groff")
		}
		out, err := exec.Command("groff", "-man", "-ww", "-Tascii", "-P-cbou", m.Path("man/natron-exec.1")).CombinedOutput()
		harness.Check(t, err)
		harness.Check(t, harness.Holds(string(out), "salt [options] '<target>' <function>", "-b, --batch"))
		equal(t, "groff warns", strings.Contains(string(out), "warning:"), false)
	})
	t.Run("systemd", func(t *testing.T) {
		if _, err := exec.LookPath("systemd-analyze"); err != nil {
			t.Skip("this needs systemd-analyze")
		}
		units, _ := filepath.Glob(m.Path("systemd/*"))
		for _, unit := range units {
			harness.Write(t, "/", map[string]string{unit: strings.ReplaceAll(harness.Read(t, unit), "/usr/bin", m.Programs.Dir)})
		}
		out, _ := exec.Command("systemd-analyze", append([]string{"verify", "--man=no"}, units...)...).CombinedOutput()
		if len(units) != 6 || strings.Contains(string(out), "natron-") {
			t.Errorf("%v:\n%s", units, out)
		}
	})
}
