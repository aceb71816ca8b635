package inventory

import (
	"testing"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/keyring"
)

func TestMastersThatNoMinionCanTrustTogether(t *testing.T) {
	plain := func(keys ...string) keyring.Identity { return keyring.Identity{Keys: keys} }
	signed := func(key, signer string) keyring.Identity {
		return keyring.Identity{Keys: []string{key}, Signed: true, Signer: signer}
	}
	for name, c := range map[string]struct {
		a, b   keyring.Identity
		warned bool
	}{
		"one key":             {plain("a"), plain("a"), false},
		"two keys":            {plain("a"), plain("b"), true},
		"in a rotation":       {plain("a", "b"), plain("b"), false},
		"one signer":          {signed("a", "s"), signed("b", "s"), false},
		"two signers":         {signed("a", "s"), signed("b", "t"), true},
		"only one signs":      {signed("a", "s"), keyring.Identity{Keys: []string{"b"}, Signer: "s"}, true},
		"a stored signature":  {signed("a", "s"), signed("b", ""), false},
		"one does not answer": {plain("a"), plain(), false},
	} {
		got := compareIdentities([]subject.MasterStatus{{Identity: c.a}, {Identity: c.b}})
		if (len(got) > 0) != c.warned {
			t.Errorf("%s: got %q", name, got)
		}
	}
}
