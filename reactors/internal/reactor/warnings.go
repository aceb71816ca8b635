package reactor

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
)

// A rule keeps failing if its last failingEvents events failed, the latest within failingFor.
// The time limit ends the warning of a rule that has moved to another master.
const (
	failingEvents = 3
	failingFor    = time.Hour
)

// failures counts the events in a row on which a rule has failed.
type failures struct {
	mu     sync.Mutex
	count  int
	latest time.Time
}

func (f *failures) note(failed bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !failed {
		f.count = 0
		return
	}
	f.count++
	f.latest = time.Now()
}

// recent returns the count, or 0 if the latest is older than failingFor.
func (f *failures) recent() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	if time.Since(f.latest) > failingFor {
		return 0
	}
	return f.count
}

func (r *Reactor) currentRules() []*rule {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.order)
}

// unusableFiles names the rules whose file is missing, or whose script is not executable.
func (r *Reactor) unusableFiles() (warnings []string) {
	for _, u := range r.currentRules() {
		def := u.current.Load()
		for _, ref := range def.refs {
			if _, err := r.find(ref, def.alone); err != nil {
				warnings = append(warnings, fmt.Sprintf("the reactor rule for %s cannot run: %v", def.glob, err))
			}
		}
	}
	return warnings
}

// listWarnings answers subject.ReactorWarnings.
func (r *Reactor) listWarnings(context.Context, rpc.None) ([]string, error) {
	warnings := r.unusableFiles()
	for _, u := range r.currentRules() {
		if count := u.failures.recent(); count >= failingEvents {
			warnings = append(warnings, fmt.Sprintf("the reactor rule %s has failed on its last %d events: "+
				"see `salt-run reactor.history errors=True`", u.name, count))
		}
	}
	return warnings, nil
}
