package proc

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"syscall"
)

// StateRunsDir returns the folder that holds a locked file for each state run under way. The file is made as the run
// starts, and is closed after writing as it ends or dies, so inotify reports both in order with what the run did.
func StateRunsDir(cachedir string) string { return filepath.Join(cachedir, "state_runs") }

// MarkStateRun lists a state run until done is called.
func MarkStateRun(cachedir string) (done func(), err error) {
	dir := StateRunsDir(cachedir)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(filepath.Join(dir, rand.Text()), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	_ = syscall.Flock(int(file.Fd()), syscall.LOCK_EX) // some file systems have no locks
	return func() {
		os.Remove(file.Name())
		file.Close()
	}, nil
}

// StateRuns returns the names of the files of the runs under way.
func StateRuns(cachedir string) (names []string) {
	entries, _ := os.ReadDir(StateRunsDir(cachedir))
	for _, entry := range entries {
		file, err := os.Open(filepath.Join(StateRunsDir(cachedir), entry.Name()))
		if err != nil {
			continue
		}
		if held(file) {
			names = append(names, entry.Name())
		} else {
			removeIfAbandoned(file)
		}
		file.Close()
	}
	return names
}
