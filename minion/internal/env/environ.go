package env

import (
	"os"
	"slices"
	"strings"
	"sync"
)

// jobEnviron holds the environment variables of a job that has changed them. In Salt each job is a
// process, so such a change ends with the job. Here jobs share a process, so each keeps a copy.
type jobEnviron struct {
	mu      sync.Mutex
	entries []string // NAME=value; nil until the first change
}

// Environ returns the job's environment variables as NAME=value. The caller must not change them.
func (e *Env) Environ() []string {
	job := Memo[jobEnviron](e)
	job.mu.Lock()
	defer job.mu.Unlock()
	if job.entries == nil {
		return os.Environ()
	}
	return job.entries
}

// LookupEnv returns one of the job's environment variables, and whether it is set.
func (e *Env) LookupEnv(name string) (string, bool) {
	for _, entry := range e.Environ() {
		if text, found := strings.CutPrefix(entry, name+"="); found {
			return text, true
		}
	}
	return "", false
}

// Setenv sets a variable for the rest of the job and the programs that it runs. Nil unsets it.
func (e *Env) Setenv(name string, text *string) {
	job := Memo[jobEnviron](e)
	job.mu.Lock()
	defer job.mu.Unlock()
	if job.entries == nil {
		job.entries = os.Environ()
	}
	job.entries = slices.DeleteFunc(append([]string{}, job.entries...), func(entry string) bool {
		return strings.HasPrefix(entry, name+"=")
	})
	if text != nil {
		job.entries = append(job.entries, name+"="+*text)
	}
}
