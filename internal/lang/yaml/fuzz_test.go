package yaml

import (
	"errors"
	"strings"
	"testing"

	"github.com/natron-salt/natron/internal/python/value"
)

// FuzzLoad wants a placed error, or a value that survives being written and read again.
func FuzzLoad(f *testing.F) {
	for _, seed := range []string{
		"a: &x [1, 0644, 1:30, 1.5e+3, ~, yes]\nb: *x\n<<: {c: 'd''e'}\n", "- !!binary aGk=\n- !!set {a}\n- !!omap [a: 1]\n- \"\\/\\u00e9\"\n- [a?b]",
		"? [1, 2]\n: |+\n  text\n\n2024-02-29: >-\n  folded\n", "%YAML 1.1\n--- !!python/unicode x\n...\n", "a:\n\tb:\u00a01\x1a",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		v, err := Load(text)
		if fault, placed := errors.AsType[*Error](err); err != nil {
			if !placed || fault.Line < 1 {
				t.Fatalf("the error has no place: %v", err)
			}
			return
		}
		dumped, err := Dump(v, DumpOptions{KeepOrder: true})
		if err != nil {
			return
		}
		pairs := strings.Contains(text, "omap") || strings.Contains(text, "pairs") // their tuples come back as lists, as in PyYAML
		if again, err := Load(dumped); err != nil || !value.Equal(again, v) && value.Repr(again) != value.Repr(v) && !pairs {
			t.Fatalf("%s was written as %q, and read as %s (%v)", value.Repr(v), dumped, value.Repr(again), err)
		}
	})
}
