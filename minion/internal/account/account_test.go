package account

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/natron-salt/natron/internal/sys/filestamp"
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

// host gives the package an /etc of its own, and a getent and an id that answer from files there and count their runs.
func host(t testing.TB, files map[string]string) (write func(name, text string), runs func() int) {
	dir := t.TempDir() + "/"
	etc = dir
	t.Cleanup(func() { etc = "/etc/" })
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	write = func(name, text string) {
		if err := os.WriteFile(dir+name, []byte(text), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	write("getent", "#!/bin/sh\ncd "+dir+"; echo >>runs; cat $1 $1.ldap | grep -e \"$3\"\n")
	write("id", "#!/bin/sh\ncd "+dir+"; echo >>runs; echo 900\n")
	for name, text := range files {
		write(name, text)
	}
	for name := range files {
		for _, settled := filestamp.Of(dir + name); !settled; _, settled = filestamp.Of(dir + name) {
			time.Sleep(10 * time.Millisecond)
		}
	}
	return write, func() int { log, _ := os.ReadFile(dir + "runs"); return len(log) }
}

func TestAnswersAreKeptUntilTheyMayHaveChanged(t *testing.T) {
	write, runs := host(t, map[string]string{"passwd": "ann:x:1:1:::\nann:x:2:2:::\n", "passwd.ldap": "bob:x:5:5:::\n"})
	want := func(name string, uid, wantRuns int) {
		t.Helper()
		for range 3 {
			if user, _ := UserNamed(name); user.UID != uid {
				t.Fatalf("%s has the uid %d, want %d", name, user.UID, uid)
			}
		}
		if runs() != wantRuns {
			t.Fatalf("getent has run %d times, want %d", runs(), wantRuns)
		}
	}
	want("ann", 1, 0)
	want("bob", 5, 1)
	want("eve", 0, 2)
	write("passwd.ldap", "bob:x:6:6:::\neve:x:7:7:::\n")
	ForgetMisses()
	want("eve", 7, 3)
	Forget()
	want("bob", 6, 4)
	for uid := 3; uid < 6; uid++ { // in place, with the same size, and within one tick of the clock
		write("passwd", fmt.Sprintf("ann:x:%d:1:::\nann:x:2:2:::\n", uid))
		want("ann", uid, 4)
	}
}

func TestAUsersGroups(t *testing.T) {
	for sources, want := range map[string]string{"files systemd # sss": "adm ann", "files sss": "adm ann hidden"} {
		host(t, map[string]string{
			"nsswitch.conf": "group: " + sources + "\n", "group.ldap": "",
			"group": "ann:x:1:\nadm:x:4:bob,ann\nother:x:5:anna\nhidden:x:900:\n",
		})
		var names []string
		for _, group := range (User{Name: "ann", GID: 1}).Groups() {
			names = append(names, group.Name)
		}
		if got := strings.Join(names, " "); got != want {
			t.Errorf("with %s: got %s", sources, got)
		}
	}
}

// BenchmarkEveryUser is what user.present asks about each of a host's users.
func BenchmarkEveryUser(b *testing.B) {
	for _, count := range []int{200, 2000} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			var users, groups strings.Builder
			for i := range count {
				fmt.Fprintf(&users, "u%d:x:%[1]d:%[1]d:::\n", i)
				fmt.Fprintf(&groups, "g%d:x:%[1]d:u%d\n", i, (i+1)%count)
			}
			host(b, map[string]string{"nsswitch.conf": "group: files\n", "passwd": users.String(), "group": groups.String()})
			for b.Loop() {
				Forget()
				for i := range count {
					if user, _ := UserNamed(fmt.Sprint("u", i)); len(user.Groups()) != 2 {
						b.Fatal(user, user.Groups())
					}
				}
			}
		})
	}
}
