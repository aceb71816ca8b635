package saltcache

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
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
	w := NewWriter(dir, func(id string) bool { return id == "db:2" })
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
