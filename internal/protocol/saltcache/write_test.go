package saltcache

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/natron-salt/natron/internal/protocol/wire"
)

func TestAWriterLeavesTheFilesThatSaltWouldHave(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{
		"grains/web.p", "pillar/web:prod.p", "minions/web/data.p", "pillar/db.p", "pillar/db:dev.p", "pillar/db:2.p",
		"minions/db/files/pushed",
	} {
		path := filepath.Join(dir, name)
		if os.MkdirAll(filepath.Dir(path), 0o700) != nil || os.WriteFile(path, []byte("\x80"), 0o600) != nil {
			t.Fatal("cannot write", path)
		}
	}
	listing, _ := Open(dir)
	w := NewWriter(listing, func(id string) bool { return id == "db:2" })
	for _, step := range []struct {
		data wire.Raw
		want string
	}{
		{wire.Raw("\x81\xa1a\x01"), "grains grains/db.p grains/web.p minions minions/db minions/db/data.p " +
			"minions/db/files minions/db/files/pushed minions/web minions/web/data.p " +
			"pillar pillar/db.p pillar/db:2.p pillar/db:dev.p pillar/web:prod.p"},
		{nil, "grains minions minions/db minions/db/files minions/db/files/pushed pillar pillar/db:2.p"},
	} {
		for _, id := range []string{"web", "db"} {
			item := Stored{Data: step.data, At: time.Now()}
			if err := w.Write(id, item, item, Stored{}); err != nil {
				t.Fatal(err)
			}
		}
		w.EndSweep()
		var left []string
		_ = fs.WalkDir(os.DirFS(dir), ".", func(path string, _ fs.DirEntry, err error) error {
			left = append(left, path)
			return err
		})
		if got := strings.Join(left[1:], " "); got != step.want {
			t.Errorf("got  %s\nwant %s", got, step.want)
		}
	}
}

func TestASweepMendsWhatChangedWhileNoMasterRan(t *testing.T) {
	at := time.Unix(1_700_000_000, 123_456_000)
	one, two := wire.Raw("\x81\xa1a\x01"), wire.Raw("\x81\xa1a\x02")
	grains, pillar := Stored{Data: one, At: at}, Stored{Data: one, At: at.Add(time.Second)}
	overwrite := func(name string, data []byte, at time.Time) func(string) error {
		return func(dir string) error {
			path := filepath.Join(dir, name)
			return errors.Join(os.WriteFile(path, data, 0o600), os.Chtimes(path, at, at))
		}
	}
	for name, change := range map[string]func(dir string) error{
		"nothing":                 func(string) error { return nil },
		"a removed file":          func(dir string) error { return os.Remove(filepath.Join(dir, "grains/web.p")) },
		"an older copy":           overwrite("grains/web.p", two, at.Add(-time.Millisecond)),
		"a file cut by a crash":   overwrite("grains/web.p", one[:2], at),
		"a file that is too long": overwrite("grains/web.p", append(one[:4:4], 0), at),
		"a mine that has gone":    overwrite("minions/web/mine.p", one, at),
		// The file has the time of the grains, also with an earlier pillar of the same size.
		"a pillar that a kill kept from data.p": overwrite("minions/web/data.p",
			joined(grains, Stored{Data: two, At: pillar.At}).Data, at),
	} {
		dir := t.TempDir()
		sweep := func() map[string]string {
			listing, err := Open(dir)
			if err == nil {
				err = NewWriter(listing, func(string) bool { return false }).Write("web", grains, pillar, Stored{})
			}
			if err != nil {
				t.Fatal(err)
			}
			return contents(dir)
		}
		if err := os.CopyFS(dir, fstest.MapFS{"grains/web.p": {}, "minions/web/data.p": {}}); err != nil {
			t.Fatal(err)
		}
		want := sweep()
		if err := change(dir); err != nil {
			t.Fatal(err)
		}
		if got := sweep(); !maps.Equal(got, want) || got["grains/web.p"] != string(one) {
			t.Errorf("after %s:\ngot  %q\nwant %q", name, got, want)
		}
	}
}

func contents(dir string) map[string]string {
	files := map[string]string{}
	_ = fs.WalkDir(os.DirFS(dir), ".", func(path string, _ fs.DirEntry, err error) error {
		data, _ := os.ReadFile(filepath.Join(dir, path))
		files[path] = string(data)
		return err
	})
	return files
}
