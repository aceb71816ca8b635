package input

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/integration/internal/simulated"
	"github.com/natron-salt/natron/internal/value"
)

// The caps under which each refusal must come. Time is CPU time, which a busy machine does not stretch.
const (
	memoryCap = 1 << 30
	cpuCap    = 15
)

func skipUnderRace(t *testing.T) {
	if os.Getenv("NATRON_RACE") != "" {
		t.Skip("the race detector takes more than the caps allow")
	}
}

func chain(folder string, n int) map[string]string {
	files := map[string]string{"pillar/top.sls": "base: {}", folder + "/top.sls": "base: {'*': [s0]}"}
	for i := range n {
		files[fmt.Sprintf("%s/s%d.sls", folder, i)] = fmt.Sprintf("include: [s%d]", i+1)
	}
	return files
}

func TestPastEachLimitOfTheLanguage(t *testing.T) {
	t.Parallel()
	skipUnderRace(t)
	bomb := "a0: &a0 [x, x]\n"
	for i := range 60 {
		bomb += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	pillar := func(text string) map[string]string {
		return map[string]string{"pillar/top.sls": "base: {'*': [p]}", "pillar/p.sls": text}
	}
	for name, c := range map[string]struct {
		sls, options, want string
		files              map[string]string
		call               []string // state.apply of sls, if empty
	}{
		"macro calls":     {sls: "{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", want: "limit of 200"},
		"work":            {sls: "{% for i in range(99999) %}{% for j in range(99999) %}{% endfor %}{% endfor %}", want: "limit"},
		"string":          {sls: "{{ 'x' * 10 ** 10 }}", want: "64 MiB"},
		"output":          {sls: "{% for i in range(99999) %}{{ 'x' * 99999 }}{% endfor %}", want: "64 MiB"},
		"range":           {sls: "{{ range(10 ** 9)|list }}", want: "100000"},
		"integer":         {sls: "{{ 9 ** (9 ** 9) }}", want: "65536 bits"},
		"regex":           {sls: "{{ ('a' * 64 ~ 'b')|regex_match('(a+)+$') }}", want: "simplify its nested repeats"},
		"template depth":  {sls: "{{ " + strings.Repeat("(", 1_000_000), want: "nests deeper than 2000"},
		"YAML depth":      {sls: "a: " + strings.Repeat("[", 501) + strings.Repeat("]", 501), want: "500"},
		"YAML aliases":    {sls: bomb, want: "aliases"},
		"JSON depth":      {sls: "#!json\n" + strings.Repeat("[", 1_000_000), want: "500"},
		"digits":          {sls: "#!json\n" + strings.Repeat("9", 1_000_000), want: "4300"},
		"file":            {call: []string{"state.apply", "huge"}, want: "64 MiB"},
		"state includes":  {files: chain("states", 202), call: []string{"state.apply"}, want: "more than 200 levels"},
		"states":          {sls: "a: {test.nop: [names: {{ (range(100000)|list + range(100000, 200000)|list + [-1])|map('string')|list|json }}]}", want: "more than 200000 states"},
		"pillar includes": {files: chain("pillar", 203), want: "deeper than 200"},
		"pillar nesting":  {files: pillar("a: {{ salt['pillar.items']() }}"), want: "4 deep"},
		"ext_pillar":      {options: "ext_pillar: [cmd_json: yes x]", want: "64 MiB"},
		"target depth":    {sls: "{{ raise('matched: ' ~ salt['match.compound']('( ' * 101 ~ '*' ~ ' )' * 101)) }}", want: "100"},
		"command output":  {call: []string{"cmd.run", "yes | head -c 200M; exit 1", "--out=json", "--out-file=@DIR@/out"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := masterless(t, c.options, c.files)
			harness.Write(t, n.Dir, map[string]string{"states/a.sls": c.sls, "states/huge.sls": ""})
			harness.Check(t, os.Truncate(n.Path("states/huge.sls"), 10<<30))
			if c.call == nil {
				c.call = []string{"state.apply", "a"}
			}
			args := []string{"-c", fmt.Sprintf(`ulimit -d %d; ulimit -t %d; exec "$@"`, memoryCap>>10, cpuCap), "sh", n.Programs.Dir + "/salt-call", "-c", n.Dir, "--skip-grains"}
			for _, arg := range c.call {
				args = append(args, strings.ReplaceAll(arg, "@DIR@", n.Dir))
			}
			cmd := exec.CommandContext(t.Context(), "sh", args...)
			out, _ := cmd.CombinedOutput()
			if status := cmd.ProcessState.ExitCode(); status != 1 || !strings.Contains(string(out), c.want) || len(out) > 20_000 {
				t.Errorf("status %d, and %d bytes that should hold %q:\n%.1500s", status, len(out), c.want, out)
			}
			if name == "command output" {
				harness.Check(t, harness.Holds(harness.Read(t, n.Dir, "out"), "176160768 further bytes were left out"))
			}
			t.Log("CPU:", cmd.ProcessState.UserTime()+cmd.ProcessState.SystemTime())
		})
	}
}

func TestPastEachLimitOfAMaster(t *testing.T) {
	t.Parallel()
	skipUnderRace(t)
	m := harness.NewMaster(t, harness.Natron(t), "auto_accept: True\nmax_request_size: 16\nfile_recv: True\nfile_recv_max_size: 1").Start()
	harness.Check(t, unix.Prlimit(m.Pid(), unix.RLIMIT_DATA, &unix.Rlimit{Cur: memoryCap, Max: memoryCap}, nil))
	harness.Check(t, unix.Prlimit(m.Pid(), unix.RLIMIT_CPU, &unix.Rlimit{Cur: cpuCap, Max: cpuCap}, nil))
	ctx, address := t.Context(), m.Address+":"+harness.RetPort
	minion := simulated.New("web", address)
	harness.Check(t, minion.SignIn(ctx))
	_, err := minion.Subscribe(ctx, m.Address+":"+harness.PublishPort)
	harness.Check(t, err)
	mib := func(n int) string { return strings.Repeat("x", n<<20) }

	if _, err := minion.Send(ctx, "_return", "jid", "req", "return", mib(17)); err == nil {
		t.Error("a request over max_request_size is taken")
	}
	m.AwaitLog("max_request_size")
	if simulated.New("large", address).SignIn(ctx, "autosign_grains", value.NewDict("a", strings.Repeat("x", 65<<10))) == nil {
		t.Error("a sign-in of 65 KiB is taken")
	}
	if simulated.New(strings.Repeat("i", 256), address).SignIn(ctx) == nil {
		t.Error("an id of 256 bytes is taken")
	}
	_, _ = minion.Send(ctx, "_minion_event", "tag", strings.Repeat("t", 4097), "data", value.NewDict()) // the log tells
	m.AwaitLog("tag is too long")
	_, _ = minion.Send(ctx, "_file_recv", "path", value.NewList("f"), "loc", 0, "data", mib(2))
	m.AwaitLog("file_recv_max_size")
	minion.Grains.Set("large", mib(9))
	_, err = minion.Pillar(ctx)
	harness.Check(t, err)
	m.AwaitLog("too large to store")
	harness.Write(t, m.Dir, map[string]string{"large": mib(5)})
	m.Run("salt-cp", "web", m.Path("large"), "/tmp/never").Want(1, "add --chunked")
	m.Run("salt", "-C", strings.Repeat("( ", 101)+"*"+strings.Repeat(" )", 101), "test.ping").Want(1, "invalid compound target", "100")
	m.AwaitPing("web")
}
