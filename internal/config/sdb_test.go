package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/natron-salt/natron/internal/python/value"
)

// withProfiles writes a configuration for both roles that has three sdb profiles and the given options.
func withProfiles(t *testing.T, options string) Source {
	dir := t.TempDir()
	text := strings.ReplaceAll(options+`
osenv: {driver: env}
vault: {driver: vault}
broken: {driver: yaml, files: [@/broken.yaml]}
secrets: {driver: yaml, files: [@/a.yaml, @/absent.yaml, @/b.yaml]}
`, "@", dir)
	for name, text := range map[string]string{
		"master": text, "minion": text,
		"a.yaml": "db: {user: app, port: 1}", "b.yaml": "db: {port: 4700}", "broken.yaml": "word: [hunter2",
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return Source{Dir: dir}
}

func TestAddressesInOptionsAreResolved(t *testing.T) {
	t.Setenv("NATRON_TEST_WORD", "hunter2")
	source := withProfiles(t, `publish_port: sdb://secrets/db:port
own: {list: [sdb://osenv/NATRON_TEST_WORD, sdb://osenv/NATRON_TEST_WORD], user: "sdb://secrets/db:user"}`)
	master, err := LoadMasterDaemon(source)
	if err != nil {
		t.Fatal(err)
	}
	minion, err := LoadMinion(source)
	if err != nil {
		t.Fatal(err)
	}
	if master.PublishPort != 4700 || minion.PublishPort != 4700 {
		t.Errorf("the ports are %d and %d", master.PublishPort, minion.PublishPort)
	}
	for _, opts := range []*value.Dict{master.Opts, minion.Opts} {
		if got := value.Repr(opts.Get("own")); got != "{'list': ['hunter2', 'hunter2'], 'user': 'app'}" {
			t.Errorf("got %s", got)
		}
	}
}

func TestUnresolvedAddressStopsADaemonAndIsNeverTheValue(t *testing.T) {
	for address, cause := range map[string]string{
		"sdb://osenv/NATRON_TEST_UNSET": "NATRON_TEST_UNSET is not set",
		"sdb://typo/word":               "names no profile",
		"sdb://osenv":                   "names no key",
		"sdb://vault/word":              "only env and yaml",
		"sdb://secrets/word":            "absent.yaml (which does not exist)",
		"sdb://broken/word":             "broken.yaml:2: not valid YAML",
	} {
		source := withProfiles(t, "sharedsecret: "+address)
		_, masterErr := LoadMasterDaemon(source)
		_, minionErr := LoadMinion(source)
		for _, err := range []error{masterErr, minionErr} {
			if err == nil || !strings.Contains(err.Error(), ":1: option sharedsecret") ||
				!strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "hunter2") {
				t.Errorf("%s: got %v", address, err)
			}
		}
		source.SkipForbidden = true
		if command, err := LoadMaster(source); err != nil || value.Truth(command.Opts.Get("sharedsecret")) {
			t.Errorf("%s: a command must start without the value: %v", address, err)
		}
	}
}
