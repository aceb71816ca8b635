package python

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
)

const (
	vaultToken   = "root-of-this-test"
	vaultOptions = `
auto_accept: True
peer_run: {.*: [vault.get_config, vault.generate_new_token]}
ext_pillar: [{vault: 'path=secret/minions/{minion}'}]
cellar: {driver: vault}
vault:
  server: {url: '%s'}
  auth: {token: %s}
  policies:
    assign: ['minion_{minion}', 'role_{grains[role]}', 'team_{pillar[team]}']
    refresh_pillar: False
    cache_time: 0
`
)

var tokens = regexp.MustCompile(vaultToken + `|hvs\.`)

// startVault starts a real server that holds its data in memory. It returns its address, and its command line.
func startVault(t *testing.T) (url string, vault func(input string, args ...string)) {
	url = "http://" + harness.Address() + ":18200"
	env := append(os.Environ(), "VAULT_ADDR="+url, "VAULT_TOKEN="+vaultToken, "HOME="+t.TempDir())
	server := exec.CommandContext(t.Context(), "vault", "server", "-dev", "-dev-root-token-id="+vaultToken,
		"-dev-listen-address="+strings.TrimPrefix(url, "http://"))
	server.Env = env
	harness.Check(t, server.Start())
	t.Cleanup(func() { _ = server.Wait() }) // the test's end has killed it
	return url, func(input string, args ...string) {
		harness.Await(t, "vault "+args[0], func() error {
			cmd := exec.Command("vault", args...)
			cmd.Env, cmd.Stdin = env, strings.NewReader(input)
			if out, err := cmd.CombinedOutput(); err != nil {
				return fmt.Errorf("%w: %s", err, out)
			}
			return nil
		})
	}
}

// TestVault needs the program vault, and saltext.vault for each Salt. PYTHONPATH can supply that.
func TestVault(t *testing.T) {
	harness.Salts(t)
	harness.Need(t, "vault")
	url, vault := startVault(t)
	for policy, path := range map[string]string{
		"minion_stock": "minions/stock", "minion_native": "minions/native",
		"role_web": "web", "role_db": "db", "team_red": "red",
	} {
		vault(`path "secret/data/`+path+`" { capabilities = ["read"] }`, "policy", "write", policy, "-")
		vault("", "kv", "put", "secret/"+path, "word=word-of-"+path)
	}
	withEachSalt(t, func(t *testing.T, python string) {
		if exec.Command(python, "-c", "import saltext.vault").Run() != nil {
			t.Skip("this Salt lacks saltext.vault")
		}
		m := harness.NewMaster(t, harness.Natron(t), fmt.Sprintf(vaultOptions, url, vaultToken)+"python_host: "+python)
		harness.Write(t, m.Dir, map[string]string{"pillar/top.sls": "base: {'*': [team]}", "pillar/team.sls": "team: red"})
		m.Start()
		stock := harness.Programs{Name: "salt", Dir: filepath.Dir(python)}
		harness.NewMinion(t, stock, "stock", "grains: {role: web}", m).Start()
		harness.NewMinion(t, harness.Natron(t), "native", "grains: {role: db}\npython_host: "+python, m).Start()
		m.AwaitPing("stock", "native")

		for _, c := range []struct{ id, role, other string }{{"stock", "web", "db"}, {"native", "db", "web"}} {
			m.AwaitRun(0, "team_red", "salt-run", "vault.show_policies", c.id)
			m.Run("salt-run", "pillar.show_pillar", c.id).Want(0, "word-of-minions/"+c.id)
			m.Run("salt", c.id, "saltutil.refresh_pillar", "wait=True").Want(0)
			m.Run("salt", "-C", "I@word:word-of-minions/"+c.id, "grains.get", "id", "--out=txt").Prints(0, c.id+": "+c.id+"\n")

			m.Run("salt", "-t30", c.id, "vault.read_secret", "secret/"+c.role).Want(0, "word-of-"+c.role)
			m.Run("salt", "-t30", c.id, "vault.read_secret", "secret/red").Want(0, "word-of-red")
			m.Run("salt", "-t30", c.id, "vault.read_secret", "secret/"+c.other).Want(1, "VaultPermissionDeniedError")
		}
		m.Run("salt-run", "sdb.get", "sdb://cellar/secret/red/word").Prints(0, "word-of-red\n")
		events := m.Run("natron", "events", "--all").Want(0, "vault.get_config").Out
		files, _ := exec.Command("grep", "-rsaE", tokens.String(), m.Path("cache/jobs")).Output() // it fails if it finds none
		for line := range strings.Lines(m.Log() + events + string(files)) {
			if tokens.MatchString(line) {
				t.Errorf("a token is in the log, among the events or in Salt's job cache: %s", line)
			}
		}
	})
}
