package ssh

import (
	"encoding/json"
	"flag"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
)

var record = flag.Bool("record", false, "run the newest Salt of SALT_BINS, and store what it prints")

// forSalt lets Salt's scp work.
const forSalt = "Subsystem sftp internal-sftp\n"

type answer struct {
	Status int
	Out    string
}

func TestAsSalt(t *testing.T) {
	t.Parallel()
	programs, path, recorded := harness.Natron, "testdata/salt.json", map[string]answer{}
	if *record {
		programs = harness.Newest
	} else {
		harness.Check(t, json.Unmarshal([]byte(harness.Read(t, path)), &recorded))
	}
	h := newHost(t, "", forSalt)
	d := newDesk(h, programs(t), "ssh_list_nodegroups: {pair: [web2, nobody]}",
		"{% for n in [1, 2] %}\nweb{{ n }}: {timeout: 60}\n{% endfor %}\nclosed: {port: 1}\n"+
			// In one folder, Salt would give this host the cached grains of another.
			"db: {grains: {role: db}, minion_opts: {colour: red}, thin_dir: "+h.path("db")+"}")
	varying := regexp.MustCompile(`\d\d:\d\d:\d\d\.\d+| +[\d.]+ m?s\n|\d{20}|` + regexp.QuoteMeta(h.address))
	for _, args := range [][]string{
		{"web1", "-r", "echo hi"},
		{"web1", "-r", "echo", `"a  b"`, "; echo oops >&2; exit 3"},
		{"web1", "-r", "echo hi", "--out=json"},
		{"web1", "test.ping"},
		{"web1", "test.ping", "-v"},
		{"-E", "w.b2", "test.ping", "--out=yaml"},
		{"-N", "pair", "test.echo", "it's", "--out=txt"},
		{"-L", "web1,nobody", "test.ping", "--static", "--out=json"},
		{"web1", "test.false"},
		{"web1", "cmd.run", "echo out; exit 3"},
		{"web1", "no.such"},
		{"web1", "pillar.get", "secret"},
		{"db", "pillar.items"},
		{"db", "grains.get", "role"},
		{"db", "config.get", "colour"},
		{"web1", "state.apply", "ok"},
		{"web1", "state.apply", "bad"},
		{"web1", "state.apply", "missing"},
		{"web1", "state.apply", "ok", "--static"},
		{"closed", "test.ping"},
		{"closed", "-r", "true"},
	} {
		r, name := d.ssh(args...), strings.Join(args, " ")
		if got := (answer{r.Status, varying.ReplaceAllString(r.Out, "~")}); *record {
			recorded[name] = got
			t.Log(name, r.Wall, r.Err)
		} else if got != recorded[name] {
			t.Errorf("%s: status %d\n%s%s\nSalt: status %d\n%s", name, got.Status, got.Out, r.Err, recorded[name].Status, recorded[name].Out)
		}
	}
	if *record {
		text, err := json.MarshalIndent(recorded, "", " ")
		harness.Check(t, err)
		harness.Check(t, os.WriteFile(path, append(text, '\n'), 0o644))
	}
}
