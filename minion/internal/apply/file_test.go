package apply

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/natron-salt/natron/internal/python/value"
)

// sh runs a script in the host's folder, and returns what it prints.
func (h host) sh(script string) string {
	h.t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir = h.root
	out, err := cmd.Output()
	if err != nil {
		h.t.Fatalf("%s: %v", script, err)
	}
	return strings.TrimSpace(string(out))
}

func need(t *testing.T, program string) {
	if _, err := exec.LookPath(program); err != nil {
		t.Skip(program + " is not installed")
	}
}

func TestSignedSources(t *testing.T) {
	need(t, "gpg")
	h := newHost(t, "states/app", "genuine\n", "states/forged", "forged\n")
	home, err := os.MkdirTemp("", "gpg") //nolint:usetesting // the agent's socket needs a short path
	if err != nil {
		t.Fatal(err)
	}
	t.Setenv("GNUPGHOME", home)
	t.Cleanup(func() { h.sh("gpgconf --kill all; rm -r $GNUPGHOME") })
	fingerprint := h.sh(`cd states; gpg --batch --passphrase '' --quick-gen-key release ed25519
gpg --detach-sign app; sha256sum app | gpg --clearsign > sums; { sha256sum forged; cat sums; } > padded
gpg --with-colons --list-keys | awk -F: '$1 == "fpr" { print $10 }'`)
	other := strings.Repeat("A", 40)
	for arguments, want := range map[string]bool{
		`source: "salt://app", signature: "salt://app.sig"`:                                              true,
		`source: "salt://forged", signature: "salt://app.sig"`:                                           false,
		`source: "salt://app", signature: true`:                                                          false,
		`source: "salt://app", signature: "salt://app.sig", keyring: "@/empty.kbx"`:                      false,
		`source: "salt://app", signature: "salt://app.sig", signed_by_any: [` + other + `, FINGERPRINT]`: true,
		`source: "salt://app", signature: "salt://app.sig", signed_by_all: [` + other + `, FINGERPRINT]`: false,
		`source: "@/states/app", source_hash: "salt://sums", source_hash_sig: true`:                      true,
		`source: "@/states/forged", source_hash: "salt://sums", source_hash_sig: true`:                   false,
		`source: "@/states/forged", source_hash: "salt://padded", source_hash_sig: true`:                 false,
	} {
		os.Remove(h.root + "/out")
		h.write("states/t.sls", `"@/out": {file.managed: [`+strings.ReplaceAll(arguments, "FINGERPRINT", `"`+fingerprint+`"`)+"]}")
		result := h.call("1", "state.apply", "t")
		if _, err := os.Stat(h.root + "/out"); (err == nil) != want || (result.Retcode == 0) != want {
			t.Errorf("%s: got %s", arguments, value.Repr(result.Value))
		}
	}
}

func TestSELinuxContext(t *testing.T) {
	h := newHost(t, "f", "", "bin/semanage", "#!/bin/sh\necho \"$*\" >> @/policy\n",
		"states/t.sls", `"@/f": {file.managed: [selinux: {setype: httpd_sys_content_t, seuser: system_u}]}`)
	t.Setenv("PATH", h.root+"/bin:"+os.Getenv("PATH"))
	if err := unix.Setxattr(h.root+"/f", "security.selinux", []byte("system_u:object_r:tmp_t:s0:c1\x00"), 0); err != nil {
		t.Skipf("cannot label a file: %v", err)
	}
	h.expect("None+", "test=True")
	h.expect("True+")
	h.expect("True")
	if got := h.read("policy"); got != "fcontext --add -s system_u -t httpd_sys_content_t -r s0:c1 "+h.root+"/f\n" {
		t.Errorf("semanage was told %q", got)
	}
}

func TestAHalfAppliedPatchFails(t *testing.T) {
	need(t, "patch")
	h := newHost(t, "src/a", "new\n", "src/b", "old\n", "states/t.sls", `"@/src": {file.patch: [source: "salt://p"]}`,
		"states/p", "--- a\n+++ a\n@@ -1 +1 @@\n-old\n+new\n--- b\n+++ b\n@@ -1 +1 @@\n-old\n+new\n")
	h.sh(`sed -i "s|$PWD|@|g" states/p`) // the @ of a hunk is not the host's folder
	if comment := h.expect("False"); !strings.Contains(comment, "would not apply cleanly") || h.read("src/b") != "old\n" {
		t.Error(comment)
	}
}

func TestATemplateIsNotRenderedOverItselfThroughALink(t *testing.T) {
	h := newHost(t, "page", "{{ 1 }}", "states/t.sls", `"@/link": {file.managed: [source: "@/page", template: jinja]}`)
	h.sh("ln -s page link")
	if h.expect("False"); h.read("page") != "{{ 1 }}" {
		t.Errorf("the template has become %q", h.read("page"))
	}
}

func TestOnlyIgnoredChangesAreMuted(t *testing.T) {
	h := newHost(t, "reordered", "b\na\n", "spaced", " a\nb\n", "states/t.sls", `
{% for name in ['reordered', 'spaced', 'new'] %}
{{ name }}: {file.managed: [name: "@/{{ name }}", contents: [a, b], ignore_whitespace: true]}
on-{{ name }}: {test.succeed_with_changes: [onchanges: [{{ name }}]]}
{% endfor %}
on-both: {test.succeed_with_changes: [onchanges: [spaced, new]]}`)
	h.expect("True+ True+ True+ True True+ True+ True+")
}

func TestFindKeepsEachPathOneWord(t *testing.T) {
	h := newHost(t, "logs/a b", "text")
	got := value.Repr(h.call("1", "file.find", h.root+"/logs", "type=f", "exec=cat {}").Value)
	if want := "['cat " + h.root + `/logs/a b:\ntext\n']`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
