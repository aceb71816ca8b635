package account

import (
	"os/exec"
	"sync/atomic"
	"time"
)

// A state may ask for one owner once for each file, and each question to getent costs a process.
const (
	answerLifetime = 2 * time.Second
	maxAnswers     = 16_384
)

// How often Forget and ForgetMisses have been called.
var forgotten, missesForgotten atomic.Int64

// Forget drops all that the directory has answered. Call it before each job, and after a program has run.
func Forget() { forgotten.Add(1) }

// ForgetMisses drops the answers that an account does not exist. Call it before each state,
// since the one before may have added that account.
func ForgetMisses() { missesForgotten.Add(1) }

// answer is what getent has printed.
type answer struct {
	*table
	asked                      time.Time
	forgotten, missesForgotten int64
}

func (a answer) holds() bool {
	return time.Since(a.asked) < answerLifetime && a.forgotten == forgotten.Load() &&
		(len(a.entries) > 0 || a.missesForgotten == missesForgotten.Load())
}

// ask returns getent's entries for a key, or all that it lists for an empty key.
func (f *file) ask(key string) *table {
	if known, ok := f.answers.Get(key); ok && known.holds() {
		return known.table
	}
	a := answer{forgotten: forgotten.Load(), missesForgotten: missesForgotten.Load()}
	args := []string{f.name}
	if key != "" {
		args = append(args, "--", key)
	}
	text, err := exec.Command("getent", args...).Output()
	if err != nil {
		text = nil
	}
	a.table, a.asked = parse(text, f.width), time.Now()
	f.answers.Add(key, a, 1)
	return a.table
}
