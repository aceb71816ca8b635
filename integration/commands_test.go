package integration

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/internal/python/shlex"
)

var record = flag.Bool("record", false, "rewrite the references in docs, and testdata/commands.txt from the newest Salt in SALT_BINS")

// commandsFile holds command lines, each followed by the standard output and the status that Salt 3008.2 gave.
// "$ answer | command" types an answer. @JID@ is the id of the last job that showed one.
const commandsFile = "testdata/commands.txt"

// varying replaces what differs from run to run.
var varying = []struct {
	pattern *regexp.Regexp
	with    string
}{
	{regexp.MustCompile(`\d{20}`), "JID"},
	{regexp.MustCompile(`States:\n  web1: returned\n`), ""}, // which Natron adds to jobs.list_job
	{regexp.MustCompile(`\d{4}, \w{3} \d\d `), "DATE "},
	{regexp.MustCompile(`\d\d:\d\d:\d\d\.\d{6}`), "TIME"},
	{regexp.MustCompile(` +\d+\.\d+ +m?s\b`), " DURATION"},
	{regexp.MustCompile(`([0-9a-f]{2}:){31}[0-9a-f]{2}`), "FINGERPRINT"},
	{regexp.MustCompile(`(User"?: "?|User:\n +)\w+`), "${1}USER"},
	{regexp.MustCompile("\x1b"), `\e`},
}

// replay runs the recorded commands on a master, over native minions, and returns the file as they would write it.
func replay(t *testing.T, programs harness.Programs) string {
	m := harness.NewMaster(t, programs, "id: boss\nnodegroups: {front: web1}")
	pem := simulate(m, "any").Key.Public.PEM + "\n"
	harness.Write(t, m.Dir, map[string]string{
		"states/good.sls": "one: test.succeed_without_changes\ntwo: test.succeed_with_changes\n",
		"states/bad.sls":  "one: test.succeed_with_changes\ntwo: test.fail_without_changes\n",
		"pillar/top.sls":  "base: {'*': [p]}", "pillar/p.sls": "nested: {b: [1, two, {c: null}], a: \"line\\nbreak\"}", "note.txt": "copied\n",
	})
	m.Start()
	minions := []*harness.Node{
		harness.NewMinion(t, harness.Natron(t), "web1", "grains: {role: web}\nmine_functions: {test.echo: [mined]}", m).Start(),
		harness.NewMinion(t, harness.Natron(t), "db1", "grains: {role: db}", m).Start(),
	}
	m.AwaitRun(0, "db1\nweb1\n", "salt-key", "-l", "unaccepted")
	m.Run("salt-key", "-y", "-A").Want(0)
	m.AwaitPing("web1", "db1")
	m.AwaitRun(0, "mined", "salt-run", "mine.get", "web1", "test.echo")
	harness.Write(t, m.Dir, map[string]string{"pki/minions_pre/new1": pem, "pki/minions_pre/new2": pem, "pki/minions_rejected/bad1": pem})
	m.AwaitRun(0, "new2\nRejected Keys:\nbad1", "salt-key", "-L")

	var out strings.Builder
	jid := ""
	for line := range strings.Lines(harness.Read(t, commandsFile)) {
		command, ok := strings.CutPrefix(line, "$ ")
		if !ok {
			continue
		}
		input, rest, typed := strings.Cut(command, " | ")
		if !typed {
			input, rest = "", command
		}
		words, err := shlex.Split(strings.NewReplacer("@JID@", jid, "@MASTER@", m.Dir, "@WEB@", minions[0].Dir).Replace(rest))
		harness.Check(t, err)
		r := m.Type(input+"\n", words[0], words[1:]...)
		if strings.Contains(rest, "--show-jid") {
			jid = r.JID()
		}
		text := strings.ReplaceAll(r.Out, minions[0].Dir, "@WEB@")
		for _, v := range varying {
			text = v.pattern.ReplaceAllString(text, v.with)
		}
		fmt.Fprintf(&out, "%s%s[status %d]\n", line, text, r.Status)
	}
	return out.String()
}

func TestCommandsPrintWhatSaltPrints(t *testing.T) {
	t.Parallel()
	if diff := cmp.Diff(harness.Read(t, commandsFile), replay(t, harness.Natron(t))); diff != "" {
		t.Fatalf("- Salt, + Natron:\n%s", diff)
	}
}

func TestTheRecordedCommandsAreSalts(t *testing.T) {
	t.Parallel()
	got := replay(t, harness.Newest(t))
	if *record {
		harness.Check(t, os.WriteFile(commandsFile, []byte(got), 0o644))
	}
	if diff := cmp.Diff(harness.Read(t, commandsFile), got); diff != "" {
		t.Fatalf("- recorded, + Salt now:\n%s", diff)
	}
}

// The cases in which Salt reports success for a failure.
func TestAFailureNeverExitsZero(t *testing.T) {
	t.Parallel()
	m := startMaster(t, "timeout: 3\ngather_job_timeout: 3")
	fleet(t, m, 3)[2].Disconnect()
	m.Run("salt", "-b", "1", "nobody", "test.ping").Want(2, "No minions matched the target.")
	m.Run("salt", "-b", "50%", "*", "test.ping").Want(1, "Minion m0002 did not respond. No job will be sent.", "Executing run on ['m0001']")
	for _, flags := range [][]string{{"--static"}, {"--static", "-b", "1"}} {
		var returns map[string]bool
		m.Run("salt", append(flags, "--out=json", "*", "test.ping")...).Want(1).JSON(&returns)
		equal(t, "returns", fmt.Sprint(returns), "map[m0000:true m0001:true]")
	}
	m.Run("salt", "--progress", "*", "test.ping").Want(1, "2/3 returned", "# of minions that did not return: 1")
	m.Run("salt", "--hide-timeout", "--out=txt", "m000[02]", "test.ping").Prints(1, "m0000: True\n")
	m.Run("salt-run", "jobs.lookup_jd").Want(1, "'jobs.lookup_jd' is not available.", "did you mean jobs.lookup_jid")
	m.Run("salt-run", "manage.status").Prints(0, "down:\n    - m0002\nup:\n    - m0000\n    - m0001\n")
	m.Run("salt-cp", "m0002", m.Path("master"), "/nowhere").Want(1)
}
