package input

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/internal/lang/fileserver/gitfs/gittest"
)

func TestStatusComparesTheGitTreesOfAPair(t *testing.T) {
	t.Parallel()
	masters := harness.NewCluster(t, 2, "fileserver_backend: [roots, gitfs]", "")
	repos := []*gittest.Repo{gittest.New(t), gittest.New(t)}
	for i, m := range masters {
		repos[i].Commit("master", map[string]string{"a.sls": "a"})
		repos[i].Commit("dev", nil)
		m.Configure("git", "gitfs_remotes: ["+repos[i].Dir+"]")
		m.Start()
	}
	harness.AwaitCluster(masters...)
	own, peer := masters[0], masters[1]
	own.AwaitRun(0, "", "natron", "status")

	harness.Write(t, peer.Dir, map[string]string{"pillar/a.sls": "a: 1"})
	own.Run("natron", "status").Want(1, "has other pillar files than this master in the environment base,")

	repos[1].Commit("dev", map[string]string{"a.sls": "b"})
	peer.Run("salt-run", "fileserver.update").Want(0)
	own.Run("natron", "status").Want(1, "serves other files than this master in the environment dev,")

	repos[1].Commit("dev", map[string]string{"a.sls": "lost"})
	peer.Run("salt-run", "fileserver.update").Want(0)
	blob := repos[1].Git("rev-parse", "dev:a.sls")
	stored, _ := filepath.Glob(peer.Path("cache/natron-git/gitfs/*/git/objects/" + blob[:2] + "/" + blob[2:]))
	if len(stored) != 1 {
		t.Fatalf("the clone holds the file as %v", stored)
	}
	harness.Check(t, os.Remove(stored[0]))
	own.Run("natron", "status").Want(1, "cannot compare the state tree of", blob)
}
