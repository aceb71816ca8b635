// Package loglimit bounds how often a repeated warning reaches the log, so that
// a stranger, or a lasting fault, cannot fill the disk with it.
package loglimit

import (
	"maps"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
)

const (
	interval = time.Minute
	// maxKinds bounds the kinds that are told apart. Further ones count as one.
	maxKinds = 1000
)

// Log lets each kind of warning through once a minute. The zero value is ready.
type Log struct {
	mu    sync.Mutex
	kinds map[string]*kind
}

type kind struct {
	logged  time.Time
	skipped int
}

// Warn logs the message unless one of its kind was logged lately, and reports
// whether it did. The next line of that kind says how many were left out.
func (t *Log) Warn(log hclog.Logger, name, message string, args ...any) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.kinds == nil {
		t.kinds = map[string]*kind{}
	}
	if t.kinds[name] == nil && len(t.kinds) >= maxKinds {
		if other := t.kinds[""]; other == nil || time.Since(other.logged) >= interval {
			maps.DeleteFunc(t.kinds, func(name string, k *kind) bool { return name != "" && time.Since(k.logged) >= interval })
		}
		if len(t.kinds) >= maxKinds {
			name = ""
		}
	}
	k := t.kinds[name]
	if k == nil {
		k = &kind{}
		t.kinds[name] = k
	}
	if time.Since(k.logged) < interval {
		k.skipped++
		log.Log(hclog.NoLevel, message, args...) // below every level, so that it is counted and not shown
		return false
	}
	if k.skipped > 0 {
		args = append(args, "repeats", k.skipped)
	}
	*k = kind{logged: time.Now()}
	log.Warn(message, args...)
	return true
}
