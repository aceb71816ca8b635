package ssh

import (
	"os"
	"strings"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
)

func TestPastEachLimitUnderTheCaps(t *testing.T) {
	t.Parallel()
	h := newHost(t, "", "")
	d := newDesk(h, harness.Capped(t), "", "web1:\nlooped: {ssh_options: [ProxyJump=gate]}")
	harness.Write(t, d.Dir, map[string]string{
		"loud": "#!/bin/sh\nexec yes", "busy": "{% for i in range(99999) %}{{ 'x' * 99999 }}{% endfor %}",
		".ssh/config": "Host gate\n HostName " + h.address + "\n ProxyJump gate\n",
	})
	harness.Check(t, os.Chmod(d.Path("loud"), 0o755))
	harness.Huge(t, d.Dir, "huge")
	harness.Huge(t, h.dir, "large")
	harness.Check(t, os.Truncate(h.path("large"), 101<<20))
	refused := func(status int, want string, args ...string) {
		t.Helper()
		if err := d.ssh(args...).Refused(status, want); err != nil {
			t.Error(err)
		}
	}
	for _, roster := range []string{"huge", "/dev/zero", "loud", "busy"} {
		refused(1, "64 MiB", "*", "-r", "true", "--roster-file="+roster)
	}
	refused(1, "64 MiB", "*", "-r", "true", "--saltfile=huge")
	refused(20, "more than 8 hosts", "looped", "-r", "true")
	refused(20, "over the limit", "web1", "file.read", h.path("large"))
	d.ssh("web1", "-r", "head -c 100000000 /dev/zero | tr '\\0' x", "--out=json").want(20, "printed more than 32 M")
}

func TestRostersAsPeopleSaveThem(t *testing.T) {
	t.Parallel()
	h := newHost(t, "", "")
	d := newDesk(h, harness.Natron(t), "", "")
	roster, script := "café:\n  host: "+h.address+"\n  port: '"+port+"'\n", "#!/bin/sh\necho 'café:'\n"
	crlf := strings.NewReplacer("\n", "\r\n").Replace
	for _, form := range []struct {
		text   string
		status int
		want   string
	}{
		{crlf(roster), 0, "café: {'stdout': 'in"},
		{"\uFEFF" + roster, 0, "café: {'stdout': 'in"},
		{script, 0, "café: {'stdout': 'in"},
		{strings.Replace(roster, "é", "\xe9", 1), 1, "not in UTF-8"},
		{strings.Replace(roster, "  port", "\tport", 1), 1, "line 3 is indented with a tab"},
		{strings.Replace(roster, "host: ", "host:\u00a0", 1), 1, "line 2 has a no-break space"},
		{crlf(script), 1, "save it with Unix line ends"},
		{"\uFEFF" + script, 1, "begins with a byte order mark"},
		{"", 2, "roster is empty"},
	} {
		harness.Write(t, d.Dir, map[string]string{"roster": form.text})
		harness.Check(t, os.Chmod(d.Path("roster"), 0o755))
		d.ssh("*", "-r", "echo in", "--out=txt").want(form.status, form.want)
	}
}
