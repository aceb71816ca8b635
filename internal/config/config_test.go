package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/natron-salt/natron/internal/python/value"
)

func folderOf(t *testing.T, files ...string) Source {
	t.Helper()
	dir := t.TempDir()
	for i := 0; i < len(files); i += 2 {
		path := filepath.Join(dir, files[i])
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(files[i+1]), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return Source{Dir: dir}
}

func TestMerging(t *testing.T) {
	src := folderOf(t,
		"minion", "root_dir: /r\nid: 7\nmaster: a\ngrains: {lost: 1}\ninclude: extra\npki_dir: /r/keys\nrecon_max: 1500\nown: x\n",
		"minion.d/a.conf", "grains: {roles: [a], x: 1}\nmaster_port: '99'\n",
		"minion.d/b.conf", "grains: {roles: [a, b]}\n",
		"minion.d/.swap.conf", "{{{",
		"minion.d/_schedule.conf", "{{{",
		"extra", "master: [b, c]\n")
	src.Overrides = value.NewDict("log_level", "debug")
	m, err := LoadMinion(src)
	if err != nil {
		t.Fatal(err)
	}
	got := value.Repr(value.Of([]any{m.ID, m.Masters, m.MasterPort, m.Grains, m.PKIDir, m.Opts.Get("cachedir"), m.LogLevel, m.Opts.Get("own"), len(m.Warnings)}))
	if want := "['7', ['b', 'c'], 99, {'roles': ['a', 'b'], 'x': 1}, '/r/keys', '/r/var/cache/salt/minion', 'debug', 'x', 1]"; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	if m.ReconMax != 1500*time.Millisecond || m.MineInterval != time.Hour {
		t.Errorf("durations %v, %v", m.ReconMax, m.MineInterval)
	}
}

func TestFaultsNameFileAndLine(t *testing.T) {
	for text, want := range map[string]string{
		"id: a\nmaster_port: many\n": "minion:2: option master_port is 'many', which is not a number",
		"\n\ngrains: [a]\n":          "minion:3: option grains must be a mapping, not a list",
		"id: a\nid: b\n":             "minion:2: not valid YAML",
		"transport: tcp\n":           "minion:1: option transport is not supported",
		"master_type: func\n":        "use one of str, failover",
		"just text":                  "minion:1: holds a str",
		"include: minion\n":          "remove the cycle",
		"file_roots: {base: /x}\n":   "must give a list of folders for base",
	} {
		if _, err := LoadMinion(folderOf(t, "minion", text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestWarnings(t *testing.T) {
	m, err := LoadMinion(folderOf(t, "minion", "recon_randomize: Tru\nmastre: a\nmultiprocessing: true\nmy_app: 1\nopen_mode: Tru\n"))
	if err != nil {
		t.Fatal(err)
	}
	all := strings.Join(m.Warnings, "\n")
	if !m.ReconRandomize || m.OpenMode || len(m.Warnings) != 3 ||
		!strings.Contains(all, "minion:1: option recon_randomize is 'Tru'") || !strings.Contains(all, "did you mean master?") {
		t.Errorf("warnings:\n%s", all)
	}
	if got := strings.Join(m.Ignored, " "); got != "multiprocessing" {
		t.Errorf("ignored: %s", got)
	}
}

func TestNestedBlock(t *testing.T) {
	type nested struct {
		Common
		Bus struct {
			Port  int      `opt:"port" default:"4222"`
			Peers []string `opt:"peers"`
		} `opt:"bus"`
	}
	var bare, set nested
	if err := Load(&bare, RoleMaster, Source{}); err != nil || bare.Bus.Port != 4222 || bare.PKIDir != "/etc/salt/pki/master" {
		t.Errorf("defaults: %+v, %v", bare.Bus, err)
	}
	err := Load(&set, RoleMaster, folderOf(t, "master", "bus: {peers: a, peerz: b}\n"))
	if err != nil || len(set.Bus.Peers) != 1 || len(set.Warnings) != 1 || !strings.Contains(set.Warnings[0], "bus:peerz") {
		t.Errorf("got %+v, %v, %v", set.Bus, set.Warnings, err)
	}
	if !strings.Contains(Markdown[nested](RoleMaster), "| `bus.port` | `4222` |") {
		t.Error("the reference lacks bus.port")
	}
}
