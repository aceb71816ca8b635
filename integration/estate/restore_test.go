package estate

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

// saved is a master's data at an earlier time, both as a snapshot of its folders and as a backup.
type saved struct {
	dir string
	// at is a time before either was begun.
	at time.Duration
}

func (s saved) backup() string { return filepath.Join(s.dir, "backup.tgz") }

// save replaces what a master would be restored to.
func (s *storm) save(m *harness.Node) {
	now := saved{m.Path("saved"), uptime()}
	removeAll(s.t, now.dir)
	harness.Write(s.t, now.dir, map[string]string{".keep": ""})
	m.AwaitRun(0, "", "natron", "backup", now.backup())
	thaw := freeze(m)
	awaitFrozen(m)
	for _, folder := range dataFolders {
		copyTree(s.t, m.Path(folder), now.dir)
	}
	thaw()
	s.saved[m] = now
}

// awaitFrozen waits until no thread of a daemon is still in a write.
func awaitFrozen(n *harness.Node) {
	harness.Await(n.T, "every thread to stop", func() error {
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", n.Pid()))
		for _, thread := range threads {
			if !strings.Contains(harness.Read(n.T, thread), "(stopped)") {
				return fmt.Errorf("%s runs", thread)
			}
		}
		return nil
	})
}

// copyTree copies a folder into another, with the modes and times of its files.
func copyTree(t testing.TB, folder, into string) {
	t.Helper()
	if out, err := exec.Command("cp", "-a", folder, into).CombinedOutput(); err != nil {
		t.Fatalf("copying %s: %v: %s", folder, err, out)
	}
}

func (s *storm) putSnapshotBack(m *harness.Node) {
	for _, folder := range dataFolders {
		removeAll(s.t, m.Path(folder+"/*"))
		copyTree(s.t, filepath.Join(s.saved[m].dir, folder), m.Dir)
	}
}

func (s *storm) putBackupBack(m *harness.Node) {
	m.Run("natron", "restore", s.saved[m].backup()).Want(0)
	removeAll(s.t, m.Path("cache/natron/before-restore-*"), m.Path("pki/before-restore-*"))
}

// restore kills a master, and takes its data back to the last save.
func (s *storm) restore(putBack func(*harness.Node)) func(*site) (string, func()) {
	return func(at *site) (string, func()) {
		m := pick(s.random.IntN, at.masters)
		since := s.saved[m].at
		s.awaitDeletions(at, m)
		end := s.killToLose(at, m, since)
		s.history.undoDeletions(at, m, since)
		putBack(m)
		if d := s.drives[m]; d != nil {
			d.sync() // or a power cut would undo the test's own copying
		}
		return fmt.Sprintf("%s, back to %.2f", m.Address, since.Seconds()), end
	}
}

// awaitDeletions waits until no master of a site accepts a key that m has deleted.
func (e *estate) awaitDeletions(at *site, m *harness.Node) {
	query := subject.KeyQuery{Globs: []string{"doomed*"}}
	harness.Await(e.t, "the deletions of "+m.Address+" to be copied", func() error {
		own, err := ask(e.t.Context(), m, subject.ListKeys, query)
		if err != nil {
			return err
		}
		for _, other := range at.masters {
			keys, err := ask(e.t.Context(), other, subject.ListKeys, query)
			if err != nil {
				return err
			}
			for id := range keys[subject.FolderAccepted] {
				if _, accepted := own[subject.FolderAccepted][id]; !accepted {
					return fmt.Errorf("%s accepts %s", other.Address, id)
				}
			}
		}
		return nil
	})
}

// undoDeletions notes that a master no longer knows of the keys that were deleted since a time.
// It may serve them until a peer tells it, so their minions leave. A lone master has nobody to tell it.
func (h *history) undoDeletions(at *site, master *harness.Node, since time.Duration) {
	h.with(func() {
		for m := range h.deleted {
			if m.site != at || m.knownDeleted != 0 && m.knownDeleted < since {
				continue
			}
			m.leave()
			h.unlearned[lesson{master, m}]++
			if m.knownDeleted = 0; len(at.masters) == 1 {
				delete(h.deleted, m)
			}
		}
	})
}
