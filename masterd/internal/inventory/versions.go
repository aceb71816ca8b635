package inventory

import (
	"context"
	"fmt"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
)

// versionReader returns a function, for one goroutine, that gives the program and release of a minion of this site.
func (s *Service) versionReader() func(subject.MinionID) string {
	picker := wire.NewPicker(func(key []byte, nested bool) bool {
		return !nested && (string(key) == "saltversion" || string(key) == "natronversion")
	})
	texts := map[[2]string]string{}
	return func(id subject.MinionID) string {
		grains := picker.Pick(s.compactGrains(id))
		found := [2]string{"Salt", grains.Text("saltversion")}
		if grains.Has("natronversion") {
			found = [2]string{"natron-minion", grains.Text("natronversion")}
		}
		if found[1] != "" && texts[found] == "" {
			texts[found] = fmt.Sprintf("%s %.40s", found[0], found[1])
		}
		return texts[found]
	}
}

func (s *Service) readVersions(_ context.Context, names []subject.MinionID) ([]string, error) {
	versions := make([]string, len(names))
	versionOf := s.versionReader()
	for i, name := range names {
		id, site := s.Sites.Find(name)
		if below, known := s.Sites.Minion(site, id); known {
			versions[i] = below.Version
		} else if site == s.Sites.Own() {
			versions[i] = versionOf(id)
		}
	}
	return versions, nil
}
