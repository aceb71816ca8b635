package sshkeys

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/natron-salt/natron/minion/internal/command"
)

const (
	first  = "AAAAC3NzaC1lZDI1NTE5AAAAIAEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEB"
	second = "AAAAC3NzaC1lZDI1NTE5AAAAIAICAgICAgICAgICAgICAgICAgICAgICAgICAgICAgIC"
)

func TestParseKeyKeepsQuotedOptions(t *testing.T) {
	line := `command="echo ssh-rsa a, \"b\"",no-pty ssh-ed25519 ` + first + " two words"
	if key, ok := ParseKey(line); !ok || key.Data != first || key.String() != line {
		t.Errorf("got %+v", key)
	}
	if (Key{Enc: "ssh-ed25519", Data: first, Comment: "x\nssh-ed25519 " + second}).Check() == nil {
		t.Error("a comment may add a second key")
	}
}

func TestFingerprintPinsOneKey(t *testing.T) {
	scan := func(context.Context, command.Spec) (command.Result, error) {
		return command.Result{Stdout: "# banner\nh ssh-ed25519 " + first + "\nh ssh-ed25519 " + second}, nil
	}
	file, err := Open("", t.TempDir()+"/known")
	if err != nil {
		t.Fatal(err)
	}
	if _, _, err := (HostRequest{Fingerprint: "00:11"}).Apply(t.Context(), scan, file, "h"); err == nil {
		t.Error("a wrong fingerprint was accepted")
	}
	fingerprint, _ := Fingerprint(second, "")
	for _, want := range []int{1, 0} {
		if _, saved, err := (HostRequest{Fingerprint: fingerprint}).Apply(t.Context(), scan, file, "h"); err != nil || len(saved) != want {
			t.Errorf("saved %v, %v; want %d keys", saved, err, want)
		}
	}
	if text, _ := os.ReadFile(file.Path); string(text) != "h ssh-ed25519 "+second+"\n" {
		t.Errorf("the file holds %q", text)
	}
}

func TestOpenSSHFindsAHashedHost(t *testing.T) {
	if _, err := exec.LookPath("ssh-keygen"); err != nil {
		t.Skip("needs ssh-keygen")
	}
	file, _ := Open("", t.TempDir()+"/known")
	request := HostRequest{Key: first, Scan: Scan{Enc: "ed25519", Port: 2222, Hashed: true}}
	_, _, err := request.Apply(t.Context(), nil, file, "git.example.test")
	out, findErr := exec.Command("ssh-keygen", "-F", "[git.example.test]:2222", "-f", file.Path).Output()
	if err = errors.Join(err, findErr); err != nil || !strings.Contains(string(out), "|1|") || request.Need(file, "git.example.test") != Exists {
		t.Errorf("ssh-keygen says %q, %v", out, err)
	}
}

func TestAUsersLinkIsNotFollowedToAnothersFile(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("needs root")
	}
	folder := t.TempDir()
	if err := errors.Join(os.WriteFile(folder+"/root", nil, 0o600), os.Symlink("root", folder+"/keys"), os.Lchown(folder+"/keys", 65534, -1)); err != nil {
		t.Fatal(err)
	}
	if _, err := Open("nobody", folder+"/keys"); err == nil {
		t.Error("the link was followed")
	}
}
