package orchestrate

import (
	"os"
	"strings"
	"testing"

	"github.com/natron-salt/natron/internal/lang/render"
	"github.com/natron-salt/natron/internal/python/value"
)

func TestPillarEncDecryptsACopy(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(dir+"/gpg", []byte("#!/bin/sh\necho hunter2\n"), 0o700); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", dir)
	scope := &render.Scope{Opts: value.NewDict("gpg_keydir", dir)}
	const message = "-----BEGIN PGP MESSAGE----- x -----END PGP MESSAGE-----"
	given := value.NewDict("db", value.NewDict("password", message))
	for encoding, want := range map[string]string{"": message, "gpg": "hunter2", "GPG": "hunter2", "nacl": "the only one is gpg"} {
		pillar, err := pillarOptions{Pillar: given, Encoding: encoding}.override(t.Context(), scope)
		got := pillar.Dict("db").Text("password")
		if err != nil {
			got = err.Error()
		}
		if !strings.HasSuffix(got, want) || given.Dict("db").Text("password") != message {
			t.Errorf("pillar_enc=%s: got %s, and the argument is now %s", encoding, got, value.Repr(given))
		}
	}
}
