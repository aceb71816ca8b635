package conformance

import (
	"bytes"
	"cmp"
	"context"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/internal/python/pyjson"
	"github.com/natron-salt/natron/internal/python/value"
)

var (
	useSalt = flag.Bool("salt", false, "run the cases against the first Salt in SALT_BINS")
	record  = flag.Bool("record", false, "as -salt, and store the answers in testdata")
)

const callTimeout = 2 * time.Minute

func TestCases(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0o022))
	natron := buildNatron(t)
	paths, err := filepath.Glob("testdata/*/*.txtar")
	if err != nil || len(paths) == 0 {
		t.Fatalf("no cases: %v", err)
	}
	for _, path := range paths {
		name := strings.TrimSuffix(strings.TrimPrefix(path, "testdata/"), ".txtar")
		t.Run(strings.ReplaceAll(name, "/", "-"), func(t *testing.T) {
			c := load(t, path)
			check(t, cmp.Or(natron, saltCall(t, c.Text("release"))), path, c)
		})
	}
}

// saltCall returns the first Salt in SALT_BINS whose path holds release, if Salt is to run the cases.
func saltCall(t *testing.T, release string) string {
	if !*useSalt && !*record {
		return ""
	}
	folders := filepath.SplitList(os.Getenv("SALT_BINS"))
	i := slices.IndexFunc(folders, func(folder string) bool { return strings.Contains(folder, release) })
	if i < 0 {
		t.Skipf("SALT_BINS names no Salt %s", release)
	}
	return filepath.Join(folders[i], "salt-call")
}

func buildNatron(t *testing.T) string {
	if *useSalt || *record {
		return ""
	}
	program := filepath.Join(t.TempDir(), "salt-call")
	harness.Check(t, harness.Build(program, "natron-minion"))
	return program
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func items(v any) []any {
	all, _ := value.Items(v)
	return all
}

func check(t *testing.T, program, path string, c *value.Dict) {
	s := newSite(t, c)
	if c.Text("kind") == "system" {
		s.enter = enterSandbox(t, s.root, program)
	}
	for _, need := range items(c.Get("needs")) {
		if !s.has(t, value.Str(need)) {
			t.Skipf("needs %s", need)
		}
	}
	answers := value.NewList()
	var last *value.Dict
	var printed string
	for i, call := range items(c.Get("calls")) {
		last, printed = s.call(t, program, items(call))
		if answers.Append(last); !last.Has("value") && !c.Has("error") {
			t.Fatalf("call %d exits with %v and no answer:\n%s", i+1, last.Get("exit"), printed)
		}
	}
	switch {
	case c.Has("error"):
		// A pillar that does not compile is reported under _errors, with exit status 0.
		failed := last.Get("exit") != 0 || value.Truth(last.Dict("value").Get("_errors"))
		if !failed || !strings.Contains(strings.ToLower(printed), strings.ToLower(c.Text("error"))) {
			t.Errorf("want a failure that says %q, got exit status %v and:\n%s", c.Text("error"), last.Get("exit"), printed)
		}
	case *record:
		storeAnswers(t, path, answers)
	default:
		compare(t, "calls", expected(t, c), answers, c.Get("ordered") == true)
	}
}

// expected returns Salt's answers, with Natron's deliberate differences put in.
func expected(t *testing.T, c *value.Dict) any {
	for _, item := range items(c.Get("differs")) {
		difference := item.(*value.Dict)
		if *useSalt {
			break
		}
		within, last, _ := strings.Cut(difference.Text("at"), "|")
		switch parent, _ := value.Traverse(c.Get("expect"), within, ":"); parent := parent.(type) {
		case *value.Dict:
			parent.Set(last, difference.Get("natron"))
		case *value.List:
			parent.Items[must(strconv.Atoi(last))] = difference.Get("natron")
		default:
			t.Fatalf("the answers have nothing at %s", within)
		}
	}
	return c.Get("expect")
}

// site is the folder of one case.
type site struct {
	c     *value.Dict
	root  string
	fill  *strings.Replacer
	mask  *strings.Replacer // the reverse of fill, for answers
	enter []string          // the words that lead into its sandbox, if it has one
}

func newSite(t *testing.T, c *value.Dict) site {
	// A short name, since Salt puts sockets below it.
	root := must(filepath.EvalSymlinks(must(os.MkdirTemp("", "c")))) //nolint:usetesting // see above
	t.Cleanup(func() { os.RemoveAll(root) })
	me := must(user.Current())
	group := must(user.LookupGroupId(me.Gid)).Name
	s := site{
		c, root, strings.NewReplacer("@ROOT@", root, "@USER@", me.Username, "@GROUP@", group),
		strings.NewReplacer(root, "@ROOT@", "by "+me.Username+":"+group, "by @USER@:@GROUP@", "for user "+me.Username, "for user @USER@"), nil,
	}
	config := must(pyjson.Loads(`{"id": "web1.example.test", "root_dir": "@ROOT@/run", "pki_dir": "@ROOT@/run/pki",
		"master": "127.0.0.1", "file_client": "local", "enable_fqdns_grains": false,
		"grains": {"os": "Debian", "os_family": "Debian", "oscodename": "bookworm", "osmajorrelease": 12,
			"roles": ["web", "cache"], "site": {"dc": "ams", "rack": 7}},
		"file_roots": {"base": ["@ROOT@/states"]}, "pillar_roots": {"base": ["@ROOT@/pillar"]}}`)).(*value.Dict)
	config.Update(c.Dict("config"))
	var minion strings.Builder
	for key, v := range config.All() {
		fmt.Fprintf(&minion, "%s: %s\n", key, must(pyjson.Dumps(v, pyjson.Options{})))
	}
	files := value.NewDict("etc/minion", minion.String(), "run/", "", "states/", "", "pillar/", "", "work/", "")
	files.Update(c.Dict("files"))
	for name := range files.All() {
		folder, base := filepath.Split(root + "/" + name.(string))
		err, mode := os.MkdirAll(folder, 0o777), fs.FileMode(0o666)
		if strings.HasPrefix(name.(string), "bin/") {
			mode = 0o777
		}
		if err == nil && base != "" {
			err = os.WriteFile(folder+base, []byte(s.fill.Replace(files.Text(name))), mode)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	return s
}

// has reports whether the site has one of a case's needs.
func (s site) has(t *testing.T, need string) bool {
	test := fmt.Sprintf("command -v %s || ls -d %[1]s", need)
	switch need {
	case "root":
		return os.Getuid() == 0
	case "ext4":
		test = "lsattr -d . | cut -d' ' -f1 | grep -q e"
	}
	_, _, status := s.run(t, "sh", "-c", test)
	return status == 0
}

// run runs a program in the site, and returns what it printed.
func (s site) run(t *testing.T, words ...string) (out, complaints string, status int) {
	words = slices.Concat(s.enter, words)
	ctx, cancel := context.WithTimeout(t.Context(), callTimeout)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, words[0], words[1:]...)
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = s.root+"/work", &stdout, &stderr, time.Second
	cmd.Env = append(os.Environ(), "HOME="+s.root+"/run")
	if err := cmd.Run(); cmd.ProcessState == nil || ctx.Err() != nil {
		t.Fatalf("%s: %v", words, err)
	}
	return s.mask.Replace(stdout.String()), s.mask.Replace(stderr.String()), cmd.ProcessState.ExitCode()
}

// call returns the answer of one call, and all that it printed.
func (s site) call(t *testing.T, program string, words []any) (*value.Dict, string) {
	args := []string{program, "-c", s.root + "/etc", "--local", "--out=json"}
	if words[0] == "sh" {
		args, words = []string{"sh", "-ec"}, words[1:]
	}
	for _, word := range words {
		args = append(args, s.fill.Replace(value.Str(word)))
	}
	out, complaints, status := s.run(t, args...)
	answer := value.NewDict("exit", status)
	if args[0] == "sh" && status == 0 {
		answer.Set("value", value.StringList(strings.Split(out, "\n")))
		return answer, out + complaints
	}
	parsed, _ := pyjson.Loads(out)
	if all, _ := parsed.(*value.Dict); all.Has("local") {
		answer.Set("value", s.reduce(all.Get("local")))
	}
	if s.c.Text("kind") == "apply" {
		answer.Set("work", s.snapshot(t))
	}
	return answer, out + complaints
}

// reduce drops what varies between runs or is private to Salt.
func (s site) reduce(v any) any {
	reduced := value.NewList()
	states, isDict := v.(*value.Dict)
	keys := states.Keys()
	if kind := s.c.Text("kind"); (kind == "apply" || kind == "system" && len(keys) > 0) && isDict && !slices.ContainsFunc(keys, func(key any) bool { return !strings.Contains(key.(string), "_|-") }) {
		number := func(key any) int { return states.Dict(key).Get("__run_num__").(int) }
		slices.SortStableFunc(keys, func(a, b any) int { return cmp.Compare(number(a), number(b)) })
		for _, key := range keys {
			ret := states.Dict(key)
			changed := ret.Dict("changes").Keys()
			ret.Dict("changes").Delete("pid")
			slices.SortFunc(changed, func(a, b any) int { return cmp.Compare(a.(string), b.(string)) })
			row := value.NewList(key, ret.Get("result"), value.NewList(changed...))
			for _, part := range items(s.c.Get("detail")) {
				row.Append(ret.Get(part))
			}
			reduced.Append(row)
		}
		return reduced
	}
	if !s.c.Has("fields") {
		return v
	}
	for _, item := range items(v) {
		chunk, ok := item.(*value.Dict)
		if !ok {
			return v
		}
		kept := value.NewDict()
		for _, field := range items(s.c.Get("fields")) {
			if chunk.Has(field) {
				kept.Set(field, chunk.Get(field))
			}
		}
		reduced.Append(kept)
	}
	return reduced
}

func (s site) snapshot(t *testing.T) *value.Dict {
	found, work := value.NewDict(), s.root+"/work"
	err := filepath.WalkDir(work, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || path == work {
			return err
		}
		if entry.Name() == ".git" {
			return filepath.SkipDir
		}
		name := path[len(work)+1:]
		mode := strconv.FormatUint(uint64(must(entry.Info()).Sys().(*syscall.Stat_t).Mode&0o7777), 8)
		switch {
		case entry.Type() == fs.ModeSymlink:
			found.Set(name, value.NewList("link", s.mask.Replace(must(os.Readlink(path)))))
		case entry.IsDir():
			found.Set(name, value.NewList("dir", mode))
		default:
			found.Set(name, value.NewList("file", mode, s.mask.Replace(string(bytes.Runes(must(os.ReadFile(path)))))))
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return found
}

// compare reports each difference. 1, 1.0 and true all differ.
func compare(t *testing.T, where string, want, got any, ordered bool) {
	wantDict, _ := want.(*value.Dict)
	gotDict, _ := got.(*value.Dict)
	wantList, _ := want.(*value.List)
	gotList, _ := got.(*value.List)
	switch {
	case wantDict != nil && gotDict != nil:
		for key, v := range wantDict.All() {
			if gotDict.Has(key) {
				compare(t, fmt.Sprintf("%s[%q]", where, key), v, gotDict.Get(key), ordered)
			} else {
				t.Errorf("%s lacks %q: %s", where, key, value.Repr(v))
			}
		}
		for key, v := range gotDict.All() {
			if !wantDict.Has(key) {
				t.Errorf("%s has an extra %q: %s", where, key, value.Repr(v))
			}
		}
		if ordered && !slices.Equal(wantDict.Keys(), gotDict.Keys()) {
			t.Errorf("%s has its keys in the order %q, want %q", where, gotDict.Keys(), wantDict.Keys())
		}
	case wantList != nil && gotList != nil && wantList.Len() == gotList.Len():
		if wantList.Len() > 0 && strings.Contains(value.Str(wantList.Items[0]), "_|-") && value.TypeName(wantList.Items[0]) == "str" {
			where += " " + strings.Split(wantList.Items[0].(string), "_|-")[1] + " "
		}
		for i := range wantList.Items {
			compare(t, fmt.Sprintf("%s[%d]", where, i), wantList.Items[i], gotList.Items[i], ordered)
		}
	case value.Repr(want) != value.Repr(got):
		t.Errorf("%s\nwant %s\n got %s", where, value.Repr(want), value.Repr(got))
	}
}
