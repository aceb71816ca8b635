package account

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
)

// directory answers as sssd does: to any spelling, in its own.
const fakeGetent = `#!/bin/sh
case "$1 $3" in
'passwd svc@corp.example' | 'passwd CORP\SVC' | 'passwd 700001') echo 'svc:*:700001:700513::/home/svc:/bin/sh';;
'group Domain Users' | 'group 700513') echo 'domain users:*:700513:svc';;
*) exit 2;;
esac
`

func TestADirectoryAnswersInItsOwnSpelling(t *testing.T) {
	programs := t.TempDir()
	if err := os.WriteFile(filepath.Join(programs, "getent"), []byte(fakeGetent), 0o755); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", programs)
	for _, name := range []string{"svc@corp.example", `CORP\SVC`} {
		if user, ok := UserNamed(name); !ok || user.UID != 700001 {
			t.Errorf("%s: got %v, %v", name, user, ok)
		}
	}
	if group, ok := GroupWithID(700513); !ok || group.Name != "domain users" {
		t.Errorf("by id: got %v, %v", group, ok)
	}
	if user, ok := UserNamed("700001"); ok {
		t.Errorf("an id passes for a name: %v", user)
	}
	if got := GroupNames([]string{"Domain Users", "Nobody's"}); !slices.Equal(got, []string{"domain users", "Nobody's"}) {
		t.Errorf("the names are %q", got)
	}
}
