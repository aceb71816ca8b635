package proc

import (
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sort"
	"syscall"
)

// Place is a job's place in a queue that processes share. The queue is a folder of empty files, in the
// order of their job ids. Each is locked while its job waits, so a crash holds up nobody.
type Place struct {
	dir, name string
	file      *os.File
	ahead     []string // as last listed
}

// Join takes a place in the queue in dir. With an error the place still works, but later jobs do not see it.
func Join(dir, jid string) (*Place, error) {
	p := &Place{dir: dir, name: filepath.Base("/job-"+jid) + "-" + rand.Text()[:8]}
	err := os.MkdirAll(dir, 0o700)
	if err == nil { // under a name that sorts last, and so is ahead of nobody until it is locked
		p.file, err = os.CreateTemp(dir, "new-")
	}
	if err != nil {
		return p, err
	}
	if err = syscall.Flock(int(p.file.Fd()), syscall.LOCK_EX); err == nil {
		err = os.Rename(p.file.Name(), filepath.Join(dir, p.name))
	}
	if err != nil {
		os.Remove(p.file.Name())
	}
	return p, err
}

// Leave gives up the place.
func (p *Place) Leave() {
	os.Remove(filepath.Join(p.dir, p.name))
	p.file.Close()
}

// Ahead estimates how many jobs are before this one, in a few looks however long the queue.
// The first answer is never too low, and an answer is zero exactly if none is.
func (p *Place) Ahead() int {
	if len(p.ahead) > 0 && p.gone(p.ahead[0]) { // they mostly leave in order
		p.ahead = p.ahead[sort.Search(len(p.ahead), func(i int) bool { return !p.gone(p.ahead[i]) }):]
	}
	if len(p.ahead) == 0 {
		for p.list(); len(p.ahead) > 0 && p.gone(p.ahead[0]); {
			p.ahead = p.ahead[1:]
		}
	}
	return len(p.ahead)
}

// Count is Ahead made exact, by a look at each job.
func (p *Place) Count() int {
	p.list()
	p.ahead = slices.DeleteFunc(p.ahead, p.gone)
	return len(p.ahead)
}

func (p *Place) list() {
	p.ahead = nil
	if dir, err := os.Open(p.dir); err == nil { // operators clear caches
		defer dir.Close()
		names, _ := dir.Readdirnames(0)
		p.ahead = slices.DeleteFunc(names, func(name string) bool { return name >= p.name })
		slices.Sort(p.ahead)
	}
}

// gone removes the file of a job that has died.
func (p *Place) gone(name string) bool {
	file, err := os.Open(filepath.Join(p.dir, name))
	if err != nil {
		return errors.Is(err, os.ErrNotExist)
	}
	defer file.Close()
	if held(file) {
		return false
	}
	os.Remove(file.Name())
	return true
}

func held(file *os.File) bool {
	return errors.Is(syscall.Flock(int(file.Fd()), syscall.LOCK_SH|syscall.LOCK_NB), syscall.EWOULDBLOCK)
}
