package cli

import (
	"context"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/python/value"
)

func newCommand() (*Command, *strings.Builder) {
	var out strings.Builder
	c := New("salt-x", "[options]", "Test.", Stdio{Out: &out, Err: &out})
	c.AddDaemonFlags()
	c.Alias("user", "login")
	return c, &out
}

func TestParse(t *testing.T) {
	for line, want := range map[string]string{
		"a --log-l=debug b --logi x":   "{'user': 'x', 'log_level': 'debug'} a b",
		"-du --log --pid p -- --log-f": "{'user': '--log', 'pidfile': 'p'} --log-f",
		"--log-fi=x":                   "ambiguous option: --log-fi (--log-file, --log-file-level?)",
		"--deamon":                     "no such option: --deamon (did you mean --daemon?)",
		"-c /no/such/folder":           "/no/such/folder does not exist",
	} {
		c, out := newCommand()
		status, done := c.Parse(strings.Fields(line))
		got := value.Repr(c.Source().Overrides) + " " + strings.Join(c.Flags.Args(), " ")
		if done {
			got = out.String()
		}
		if !strings.Contains(got, want) || done != (status == ExitUsage) {
			t.Errorf("%s: status %d, got %q, want %q", line, status, got, want)
		}
	}
}

func TestDaemonDuties(t *testing.T) {
	cfg, err := config.LoadMinion(config.Source{Overrides: value.NewDict("root_dir", t.TempDir(), "multiprocessing", true)})
	if err != nil {
		t.Fatal(err)
	}
	// A stale file that names a live, unrelated process.
	if err := os.MkdirAll(filepath.Dir(cfg.Pidfile), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(cfg.Pidfile, []byte(strconv.Itoa(os.Getppid())), 0o644); err != nil {
		t.Fatal(err)
	}
	first, console := newCommand()
	status := first.RunDaemon(t.Context(), &cfg.Common, func(ctx context.Context, log hclog.Logger, _ func()) error {
		second, out := newCommand()
		if second.RunDaemon(ctx, &cfg.Common, nil) != ExitFailure || !strings.Contains(out.String(), "already running") {
			t.Errorf("a second daemon: %s", out)
		}
		log.Info("hidden")
		if err := os.Rename(cfg.LogFile, cfg.LogFile+".1"); err != nil {
			return err
		}
		log.Named("jobs").Error("failed", "id", "a\nb")
		return nil
	})
	want := "[WARNING ] these options of Salt have no effect here: multiprocessing\n[ERROR   ] failed id=\"a\\nb\"\n"
	if status != ExitOK || console.String() != want {
		t.Errorf("status %d, console:\n%s", status, console)
	}
	if text, _ := os.ReadFile(cfg.LogFile); !strings.Contains(string(text), "[jobs             ][ERROR   ]") {
		t.Errorf("after rotation the log holds %q", text)
	}
	if _, err := os.Stat(cfg.Pidfile); err == nil {
		t.Error("the pid file outlives the daemon")
	}
}
