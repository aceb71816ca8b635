package fileserver

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// tree writes files; content that begins with "->" makes a link, and a name that ends in "/" a folder.
func tree(t testing.TB, dir string, files map[string]string) {
	t.Helper()
	for name, content := range files {
		full := filepath.Join(dir, name)
		err := os.MkdirAll(filepath.Dir(full), 0o755)
		if target, ok := strings.CutPrefix(content, "->"); ok {
			err = os.Symlink(target, full)
		} else if strings.HasSuffix(name, "/") {
			err = os.Mkdir(full, 0o755)
		} else if err == nil {
			err = os.WriteFile(full, []byte(content), 0o644)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
}

func serve(t *testing.T, opts RootsOptions) (*Server, string) {
	dir := t.TempDir()
	tree(t, dir, map[string]string{
		"a/top.sls": "first", "b1/top.sls": "second", "b1/x/y.txt": "y", "a/empty/": "", "a/k.swp": "", "secret": "s",
		"a/out": "->" + dir + "/secret", "a/in": "->top.sls", "a/loop": "->.", "envs/dev/top.sls": "dev", "a/q?a": "q",
	})
	opts.Envs = []Env{{"base", []string{dir + "/a", dir + "/b*"}}, {AnyEnv, []string{dir + "/envs/__env__"}}}
	opts.IgnoreGlob = []string{"*.swp"}
	roots, err := NewRoots(opts)
	if err != nil {
		t.Fatal(err)
	}
	return New(roots), dir
}

func TestFindChecksThePath(t *testing.T) {
	s, dir := serve(t, RootsOptions{ConfineSymlinks: true})
	for request, want := range map[[2]string]string{
		{"base", "top.sls"}: "first", {"base", "x//y.txt"}: "y", {"base", "top.sls?saltenv=dev"}: "dev", {"base", "in"}: "first",
		{"base", "|q?a"}: "q", {"base", "../secret"}: "", {"base", dir + "/secret"}: "", {"base", "out"}: "", {"base", "k.swp"}: "",
		{"..", "secret"}: "", {".", "dev/top.sls"}: "", {"*", "top.sls"}: "", {"base", "x"}: "", {"base", "top.sls\x00"}: "",
	} {
		f, err := s.Find(request[0], request[1])
		var got []byte
		if f != nil {
			got, err = s.Chunk(f, 0, 100)
		}
		if err != nil || string(got) != want || (f == nil) != (want == "") {
			t.Errorf("%q: got %q, %v", request, got, err)
		}
	}
}

func TestListing(t *testing.T) {
	s, _ := serve(t, RootsOptions{})
	files, _ := s.Files("base", "")
	dirs, _ := s.Dirs("base", "")
	empty, _ := s.EmptyDirs("base", "/em")
	links, _ := s.Symlinks("base", "")
	want := "[in out q?a top.sls x/y.txt] [empty loop x] [empty] map[in:top.sls loop:.]"
	if got := fmt.Sprint(files, dirs, empty, links); got != want {
		t.Errorf("got %s", got)
	}
}

func TestAnswersAreNeverStale(t *testing.T) {
	s, dir := serve(t, RootsOptions{})
	seen := map[string]bool{}
	for i := range 6 {
		tree(t, dir, map[string]string{"a/top.sls": fmt.Sprint(i), fmt.Sprint("b1/x/new", i): ""})
		f, _ := s.Find("base", "top.sls")
		for i%3 == 1 && !f.Stat.settled(time.Now().Add(-10*time.Millisecond)) { // let the caches fill
			time.Sleep(10 * time.Millisecond)
		}
		sum, err := s.Hash(f, "sha256")
		if files, _ := s.Files("base", "x/new"); err != nil || seen[sum] || len(files) != i+1 {
			t.Fatalf("round %d: %v, %v, %v", i, files, sum, err)
		}
		seen[sum] = true
	}
}

// cacheListing waits until the folders of base have settled, since no listing is kept before that.
func cacheListing(s *Server) {
	roots := s.backends[0].(*Roots)
	for !roots.scan(roots.Dirs("base")).current("") {
		time.Sleep(10 * time.Millisecond)
	}
	_, _ = s.Files("base", "")
}

func TestAListingUnderAPrefixSeesEachChangeThatConcernsIt(t *testing.T) {
	s, dir := serve(t, RootsOptions{})
	tree(t, dir, map[string]string{"a/app/conf/one": "", "a/other/x": "", "elsewhere/conf/three": ""})
	for _, step := range []struct {
		remove string
		add    map[string]string
		want   string
	}{
		{"", map[string]string{"a/other/y": ""}, "[app/conf/one]"},
		{"", map[string]string{"a/app/conf/two": ""}, "[app/conf/one app/conf/two]"},
		{"", map[string]string{"b1/app/config": ""}, "[app/conf/one app/conf/two app/config]"},
		{"a/app", map[string]string{"a/app": "->../elsewhere"}, "[app/conf/three app/config]"},
		{"elsewhere/conf/three", nil, "[app/config]"},
	} {
		cacheListing(s)
		if step.remove != "" {
			_ = os.RemoveAll(filepath.Join(dir, step.remove))
		}
		tree(t, dir, step.add)
		if files, err := s.Files("base", "app/conf"); fmt.Sprint(files) != step.want {
			t.Fatalf("got %v, %v; want %s", files, err, step.want)
		}
	}
	if files, _ := s.Files("base", "other"); len(files) != 2 {
		t.Errorf("the other folder has %v", files)
	}
}

// BenchmarkListOneFolder is what file.recurse asks of a tree of many folders.
func BenchmarkListOneFolder(b *testing.B) {
	for _, folders := range []int{1000, 10_000} {
		b.Run(fmt.Sprint(folders), func(b *testing.B) {
			dir, files := b.TempDir(), map[string]string{}
			for i := range folders {
				files[fmt.Sprintf("f%03d/%d/file", i/20, i)] = ""
			}
			tree(b, dir, files)
			roots, _ := NewRoots(RootsOptions{Envs: []Env{{"base", []string{dir}}}})
			s := New(roots)
			cacheListing(s)
			for b.Loop() {
				if found, err := s.Files("base", "f007/"); len(found) != 20 {
					b.Fatal(found, err)
				}
			}
		})
	}
}
