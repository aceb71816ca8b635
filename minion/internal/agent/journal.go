package agent

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/natron-salt/natron/internal/masterconn"
	"github.com/natron-salt/natron/internal/sys/atomicfile"
)

// entry is one line of the journal. It holds no arguments, since those can be secrets.
type entry struct {
	JID    string             `json:"jid"`
	Fun    []string           `json:"fun,omitempty"`
	Master masterconn.Address `json:"master,omitempty"`
	Ended  bool               `json:"ended,omitempty"`
}

// journal keeps on disk which jobs have started and which have ended, so that a restart repeats none and hides none.
// It remembers the latest keep of the ended ones, and the file grows to three times that before it is rewritten.
type journal struct {
	path string
	keep int

	mu      sync.Mutex
	order   []string // the keys of entries, oldest first
	entries map[string]entry
	lines   int // in the file; negative if it has to be rewritten
}

// openJournal reads the journal. After an error it is still usable, and knows no earlier job.
func openJournal(path string, keep int) (*journal, error) {
	j := &journal{path: path, keep: keep, entries: map[string]entry{}, lines: -1}
	content, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return j, nil
	}
	for line := range bytes.Lines(content) {
		var e entry
		if json.Unmarshal(line, &e) == nil { // a power cut can leave half a line, of a job that never started
			j.remember(e)
		}
	}
	return j, err
}

func (j *journal) remember(e entry) {
	if _, known := j.entries[e.JID]; !known {
		j.order = append(j.order, e.JID)
	}
	j.entries[e.JID] = e
}

// has reports whether a job has ever started.
func (j *journal) has(jid string) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	_, known := j.entries[jid]
	return known
}

// unended returns the jobs that have started and not ended, oldest first.
func (j *journal) unended() (entries []entry) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, jid := range j.order {
		if !j.entries[jid].Ended {
			entries = append(entries, j.entries[jid])
		}
	}
	return entries
}

// write adds an entry. A start is on the disk when it returns. An end that a power cut loses only makes a second
// return, which the master drops.
func (j *journal) write(e entry) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.remember(e)
	if j.lines >= 0 && j.lines < 3*j.keep && j.append(e) == nil {
		j.lines++
		return nil
	}
	return j.rewrite() // also when an operator has cleared the cache
}

func (j *journal) append(e entry) error {
	file, err := os.OpenFile(j.path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	err = json.NewEncoder(file).Encode(e)
	if err == nil && !e.Ended {
		err = file.Sync()
	}
	return errors.Join(err, file.Close())
}

func (j *journal) rewrite() error {
	excess := len(j.order) - j.keep
	j.order = slices.DeleteFunc(j.order, func(jid string) bool {
		if excess <= 0 || !j.entries[jid].Ended {
			return false
		}
		excess--
		delete(j.entries, jid)
		return true
	})
	var content bytes.Buffer
	encoder := json.NewEncoder(&content)
	j.lines = -1
	for _, jid := range j.order {
		if err := encoder.Encode(j.entries[jid]); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(filepath.Dir(j.path), 0o700); err != nil {
		return err
	}
	if err := atomicfile.Write(j.path, content.Bytes(), 0o600); err != nil {
		return err
	}
	j.lines = len(j.order)
	return nil
}
