package formulas

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/natron-salt/natron/internal/python/value"
)

// applied names the SLS files that are applied for real, by formula.
var applied = map[string]string{
	"nginx": "nginx", "users": "users", "openssh": "openssh,openssh.config,openssh.client,openssh.banner",
	"sudoers": "sudoers,sudoers.included", "logrotate": "logrotate,logrotate.jobs",
}

// ownPillars stand in for an example that cannot be applied, as paths in the formula.
var ownPillars = map[string]string{"nginx": "test/salt/default/pillar/nginx.sls"}

// standAlone frees such a pillar from its test states, and from a long search for primes.
var standAlone = strings.NewReplacer("file: created_to_test_dependencies", "pkg: nginx", "keysize: 2048", "keysize: 512")

// deliberate matches what differs on purpose. It all comes from the placeholders in the example of users.
var deliberate = regexp.MustCompile(strings.Join([]string{
	`users_ssh_auth_source_delete_`,                   // removing the keys of a missing source file fails
	`^dry: ssh_auth.*(PUBLICKEY|_source_).*present\n`, // a bad key or a missing source fails already in a dry run
	`^dry: ssh_known_hosts.*absent\n`,                 // Salt would remove a host from the file of a user who does not exist
	`ssh_known_hosts.*present\n`,                      // a key that is not one is refused
	`^files: .*/known_hosts(\.old)?\n`,                // and so is in no file
}, "|"))

// enter runs a command in an overlay of the chroot, with no network and its own processes. What it changes stays in $2/upper.
const enter = `set -e
base=$1 work=$2 formula=$3 programs=$4; shift 4
mkdir -p "$work/upper" "$work/scratch" "$work/root"
mount -t overlay overlay -o "lowerdir=$base,upperdir=$work/upper,workdir=$work/scratch" "$work/root"
cd "$work/root"
mkdir -p srv/formula ".$programs"
mount --bind -o ro "$formula" srv/formula
mount --bind -o ro "$programs" ".$programs"
mount -t proc proc proc
exec env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME=/root SHELL=/bin/sh LANG=C.UTF-8 chroot . "$@"`

// TestApply applies formulas dry, for real and again, and compares the results and the files with Salt's.
func TestApply(t *testing.T) {
	salt, base, all := filepath.Join(need(t, "SALT_BINS"), "salt-call"), need(t, "SALT_CHROOT"), formulas(t)
	needRoot(t)
	natron := buildNatron(t)
	for _, f := range all {
		if applied[f.name] == "" {
			continue
		}
		t.Run(f.name, func(t *testing.T) {
			if path := ownPillars[f.name]; path != "" {
				text, err := os.ReadFile(filepath.Join(f.folder, path))
				if f.pillar = standAlone.Replace(string(text)); err != nil {
					t.Fatal(err)
				}
			}
			run := func(program, programs string) *value.Dict {
				work := t.TempDir()
				layOut(t, work+"/upper/srv/site", "minion", minionConfig("/srv/site", "/srv/formula"))
				layOut(t, work+"/upper/srv/site", f.pillarFiles()...)
				seen := value.NewDict()
				for _, step := range [][2]string{{"dry", "test=True"}, {"applied", "test=False"}, {"again", "test=False"}} {
					report, err := answer(t, "unshare", "--mount", "--net", "--pid", "--fork", "sh", "-c", enter, "sh", base, work, f.folder, programs,
						program, "-c", "/srv/site", "--out=json", "state.apply", applied[f.name], step[1])
					if err != nil {
						t.Fatal(err)
					}
					seen.Set(step[0], outcomes(report))
				}
				seen.Set("files", changedFiles(t, work+"/upper"))
				return seen
			}
			// Salt's programs need their Python, which is looked for below the same top folder.
			want, got := run(salt, "/"+strings.Split(salt, "/")[1]), run(natron, filepath.Dir(natron))
			if want.Dict("applied").Has("errors") {
				t.Fatalf("Salt refuses it: %s", value.Repr(want.Get("applied")))
			}
			for part := range want.All() {
				for key := range cmp.Or(got.Dict(part), want).All() {
					if !want.Dict(part).Has(key) {
						t.Errorf("%s: only Natron has %s", part, key)
					}
				}
				for key, v := range want.Dict(part).All() {
					for _, difference := range differences(fmt.Sprint(part, ": ", key), v, got.Dict(part).Get(key)) {
						if !deliberate.MatchString(difference) {
							t.Error(difference)
						}
					}
				}
			}
			failed := strings.Count(value.Repr(want.Get("applied")), " False [")
			t.Logf("%d states, of which %d fail under Salt; %d files", want.Dict("applied").Len(), failed, want.Dict("files").Len())
		})
	}
}

// outcomes returns each state's place in the run, its result and the keys of its changes.
func outcomes(report any) *value.Dict {
	byTag, ok := report.(*value.Dict)
	if !ok {
		return value.NewDict("errors", report)
	}
	tags := byTag.Keys()
	slices.SortFunc(tags, func(a, b any) int {
		return byTag.Dict(a).Get("__run_num__").(int) - byTag.Dict(b).Get("__run_num__").(int)
	})
	reduced := value.NewDict()
	for place, tag := range tags {
		keys := byTag.Dict(tag).Dict("changes").Keys()
		slices.SortFunc(keys, func(a, b any) int { return strings.Compare(a.(string), b.(string)) })
		reduced.Set(tag, fmt.Sprint(place, " ", value.Str(byTag.Dict(tag).Get("result")), " ", keys))
	}
	return reduced
}

// changedFiles describes what a run left in the overlay. Of files with keys, salts or times, it leaves the content out.
func changedFiles(t *testing.T, upper string) *value.Dict {
	found := value.NewDict()
	err := filepath.WalkDir(upper, func(path string, entry fs.DirEntry, err error) error {
		name := strings.TrimPrefix(path, upper)
		if err != nil || name == "" {
			return err
		}
		if slices.Contains([]string{"/srv", "/dev", "/opt", "/tmp", "/run", "/var/cache", "/var/log", "/var/lib/apt"}, name) {
			return filepath.SkipDir
		}
		var st syscall.Stat_t
		if err := syscall.Lstat(path, &st); err != nil {
			return err
		}
		content, _ := os.Readlink(path)
		varies := strings.Contains(name, "ssh_host_") || strings.Contains(name, "dhparam") || strings.Contains(name, "shadow") || strings.HasSuffix(name, ".pyc") || strings.HasSuffix(name, "-old") || strings.HasSuffix(name, "-")
		if entry.Type().IsRegular() && !varies {
			data, err := os.ReadFile(path)
			if content = string(data); err != nil {
				return err
			}
		}
		found.Set(name, value.NewList(fmt.Sprintf("%o %d:%d", st.Mode, st.Uid, st.Gid), value.StringList(strings.Split(content, "\n"))))
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return found
}
