package login

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func write(t *testing.T, path, text string) string {
	t.Helper()
	if err := cmp.Or(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)); err != nil {
		t.Fatal(err)
	}
	return path
}

// ssh -G prints the options that it would use, and connects to nothing.
func TestConfigFilesAsOpenSSHReadsThem(t *testing.T) {
	if _, err := exec.LookPath("ssh"); err != nil {
		t.Skip("ssh is not on PATH")
	}
	dir := t.TempDir()
	write(t, dir+"/parts/a", "HostKeyAlias included\nHost db\n Port 1\n")
	write(t, dir+"/parts/b", "Host *\n Port 2\n")
	write(t, dir+"/parts/.hidden", "Port 3\n")
	write(t, dir+"/parts/folder/c", "Port 4\n")
	for _, text := range []string{
		"Host other\tweb\n Port 1\nHost \"db\" # web\n Port=2\r\n",
		"Host * !db\n Port 1\nHost [w]eb d?\n Port = 2",
		"Match host other,WEB\n ProxyJump gate",
		"Match host *,!web\n ProxyJump gate",
		"Match host web user ann\n Port 1\nMatch !user ann originalhost db\n Port 2\nMatch localuser " + localUser() +
			"\n Port 3",
		"Host web\n HostName %h.example.test\n User bob\nMatch host *.example.test\n Port 1\nMatch user bob\n " +
			"HostKeyAlias his",
		"Match final all\n Port 1\n HostName late\nHost web\n HostName real\n IdentityFile /a\nHost real\n " +
			"HostKeyAlias second\nHost *\n IdentityFile /b",
		"Match canonical all\n Port 1\nMatch all\n Port 2",
		"Host web\n ProxyCommand nc \"%h\" %p # kept\nHost db\n ProxyJump first\nHost *\n ProxyJump gate\n " +
			"ProxyCommand other",
		"Host web\n User 'DOMAIN\\ann'\nHost *\n IdentityFile /keys/#1 # a comment\n IdentityFile \"/my keys\"/two\n " +
			"IdentityFile /my\\ three",
		"Host web\n Include " + dir + "/parts/* " + dir + "/none\n IdentityFile /after\nHost *\n Port 5",
	} {
		path := write(t, dir+"/config", text)
		file, err := ReadConfig(path)
		if err != nil {
			t.Fatal(err)
		}
		for _, c := range [][2]string{{"web", ""}, {"web", "ann"}, {"db", ""}, {"db", "ann"}} {
			args := []string{"-G", "-F", path, c[0]}
			if c[1] != "" {
				args = append([]string{"-l", c[1]}, args...)
			}
			out, err := exec.Command("ssh", args...).Output()
			if err != nil {
				t.Fatalf("%s: %v", text, err)
			}
			want := map[string][]string{}
			for line := range strings.Lines(string(out)) {
				if name, text, _ := strings.Cut(strings.TrimSpace(line), " "); !strings.HasPrefix(text, "~/.ssh/id_") {
					want[name] = append(want[name], text)
				}
			}
			found := optionsOf([]ConfigFile{file}, c[0], "", c[1])
			first := func(name string) string { return cmp.Or(found[name]...) }
			for name, got := range map[string]string{
				"port": cmp.Or(first("port"), "22"), "user": cmp.Or(c[1], first("user"), localUser()),
				"hostname":  strings.ReplaceAll(cmp.Or(first("hostname"), "%h"), "%h", c[0]),
				"proxyjump": first("proxyjump"), "proxycommand": first("proxycommand"),
				"hostkeyalias": first("hostkeyalias"), "identityfile": strings.Join(found["identityfile"], "|"),
			} {
				if got != strings.Join(want[name], "|") {
					t.Errorf("%s\n%s of %q is %q, want %q", text, name, c, got, want[name])
				}
			}
		}
	}
}

func TestTokensAsOpenSSHExpandsThem(t *testing.T) {
	if _, err := exec.LookPath("ssh"); err != nil {
		t.Skip("ssh is not on PATH")
	}
	const path = "/%%h/%h/%n/%k/%p/%r/%u/%i/%l/%L"
	for _, option := range []string{"HostKeyAlias=other", "BatchMode=yes"} {
		out, err := exec.Command("ssh", "-G", "-F", os.DevNull, "-p", "2", "-l", "ann", "-o", "HostName=real",
			"-o", option, "-o", "UserKnownHostsFile="+path, "web").Output()
		target := Target{Address: "web", Port: 2, User: "ann", Options: []string{option}}
		s, unread := NewDialer(Options{ConfigFile: os.DevNull}).settingsOf(target)
		if err = cmp.Or(err, unread); err != nil {
			t.Fatal(err)
		}
		if got := (route{Target: target, settings: s, host: "real"}).expand(path); !strings.Contains(string(out),
			"\nuserknownhostsfile "+got+"\n") {
			t.Errorf("with %s, %s is not in:\n%s", option, got, out)
		}
	}
}

func TestABadConfigFileSaysWhere(t *testing.T) {
	home := t.TempDir()
	t.Setenv("HOME", home)
	for text, want := range map[string]string{
		"\nMatch host a exec true": "config:2: there is no Match exec", "Match host": "no pattern",
		"Match # a": "no condition",
		"Port":      "no value", "User 'a": "quote", "Include config": "through 16 files",
	} {
		if _, err := ReadConfig(write(t, home+
			"/.ssh/config", text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", text, err)
		}
	}
}
