package account

import (
	"os/exec"
	"sync"
	"time"
)

// A state may ask for one owner once for each file, and each question to getent costs a process.
const (
	answerLifetime = 2 * time.Second
	maxAnswers     = 4096
)

// answers holds what getent has found lately. A miss is not kept, since the next state may add that account.
type answers struct {
	mu    sync.Mutex
	found map[[2]string][]byte
	since time.Time
}

var directory answers

// ask returns getent's line for a key, or nothing.
func (a *answers) ask(database, key string) []byte {
	question := [2]string{database, key}
	a.mu.Lock()
	if time.Since(a.since) > answerLifetime || len(a.found) >= maxAnswers {
		a.found, a.since = map[[2]string][]byte{}, time.Now()
	}
	line, known := a.found[question]
	a.mu.Unlock()
	if known {
		return line
	}
	line, err := exec.Command("getent", database, "--", key).Output()
	if err != nil {
		return nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.found[question] = line
	return line
}
