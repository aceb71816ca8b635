// Package proc keeps the list of running jobs in cachedir/proc, which the
// daemon and salt-call share. A job's file is locked for as long as the job
// runs, so one that a crash leaves behind is never taken for a live job.
package proc

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

// Announce lists a job, whose load holds at least a jid, until done is called.
func Announce(cachedir string, load *value.Dict) (done func(), err error) {
	jid := value.Str(load.Get("jid"))
	if !wire.ValidID(jid) {
		return nil, fmt.Errorf("the job id %q cannot name a file", jid)
	}
	path := filepath.Join(cachedir, "proc", jid)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return nil, err
	}
	done = func() { os.Remove(path); file.Close() }
	record := value.NewDict("pid", os.Getpid())
	record.Update(load)
	if err = syscall.Flock(int(file.Fd()), syscall.LOCK_EX); err == nil {
		_, err = file.Write(wire.Marshal(record))
	}
	if err != nil {
		done()
		return nil, err
	}
	return done, nil
}

// Running returns the loads of the running jobs, oldest first, each with its pid.
func Running(cachedir string) []*value.Dict {
	var jobs []*value.Dict
	paths, _ := os.ReadDir(filepath.Join(cachedir, "proc"))
	for _, entry := range paths {
		if load := read(filepath.Join(cachedir, "proc", entry.Name())); load.Has("jid") {
			jobs = append(jobs, load)
		}
	}
	return jobs
}

// Find returns the load of one running job, or nil. A master asks after each long job, so this reads no other.
func Find(cachedir, jid string) *value.Dict {
	if !wire.ValidID(jid) {
		return nil
	}
	return read(filepath.Join(cachedir, "proc", jid))
}

func read(path string) *value.Dict {
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer file.Close()
	if !held(file) {
		removeIfAbandoned(file)
		return nil
	}
	content, _ := io.ReadAll(file)
	load, _ := wire.UnmarshalDict(content)
	return load
}

// removeIfAbandoned removes a file that nobody has locked. A young one may be about to be locked, and stays.
func removeIfAbandoned(file *os.File) {
	if info, err := file.Stat(); err == nil && time.Since(info.ModTime()) > time.Minute {
		os.Remove(file.Name())
	}
}
