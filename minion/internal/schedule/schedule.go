// Package schedule runs jobs at intervals, by cron expression or at set times,
// as the schedule option and the pillar's schedule describe them, and declares
// the schedule execution functions.
//
// A run that falls due while maxrunning earlier ones go on is skipped. Runs
// missed while the host slept become one.
package schedule

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/python/value"
)

// longestSleep bounds how late a run can be after the wall clock jumps.
const longestSleep = time.Minute

// Scheduler starts jobs when they are due. It is safe for concurrent use.
type Scheduler struct {
	start   func(job *Job, done func())
	log     hclog.Logger
	changed chan struct{}

	mu      sync.Mutex
	entries map[string]*entry
	running map[string]int
	paused  bool
}

type entry struct {
	definition *value.Dict
	job        *Job      // nil if the definition is faulty
	base, due  time.Time // without and with the splay
}

// New returns a scheduler. Start must not block, and must have done called when the run has ended.
func New(log hclog.Logger, start func(job *Job, done func())) *Scheduler {
	return &Scheduler{start: start, log: log, changed: make(chan struct{}, 1), running: map[string]int{}}
}

// IsJob tells a job's name from a setting of the whole schedule, and from the
// entries that salt-minion saves for its own use.
func IsJob(name string) bool {
	return !strings.HasPrefix(name, "__") && !slices.Contains([]string{"enabled", "splay", "skip_during_range", "skip_function"}, name)
}

// Set replaces the schedule. A job whose definition is unchanged keeps its timing.
func (s *Scheduler) Set(schedule *value.Dict) {
	s.mu.Lock()
	defer s.mu.Unlock()
	entries, now := map[string]*entry{}, time.Now()
	for key := range schedule.All() {
		name, definition := value.Str(key), schedule.Dict(key).Clone()
		if !IsJob(name) {
			continue
		}
		for _, setting := range []string{"splay", "skip_during_range"} {
			if schedule.Has(setting) && !definition.Has(setting) {
				definition.Set(setting, schedule.Get(setting))
			}
		}
		if old := s.entries[name]; old != nil && value.Equal(old.definition, definition) {
			entries[name] = old
		} else {
			entries[name] = s.newEntry(name, definition, now)
		}
	}
	s.entries, s.paused = entries, schedule.Has("enabled") && !value.Truth(schedule.Get("enabled"))
	select {
	case s.changed <- struct{}{}:
	default:
	}
}

func (s *Scheduler) newEntry(name string, definition *value.Dict, now time.Time) *entry {
	job, err := Parse(name, definition)
	if err != nil {
		s.log.Error(fmt.Sprintf("the scheduled job %s will not run: %v", name, err))
		return &entry{definition: definition}
	}
	for key := range job.Other.All() {
		if text := value.Str(key); text != "jid_include" && text != "saved" && !strings.HasPrefix(text, "_") {
			s.log.Warn("a scheduled job has a setting that has no effect here", "job", name, "setting", text)
		}
	}
	e := &entry{definition, job, now, now}
	if !job.RunOnStart.Or(job.interval > 0) {
		e.advance(now)
	}
	return e
}

func (e *entry) advance(now time.Time) {
	if e.base = e.job.next(e.base); !e.base.IsZero() && !e.base.After(now) {
		e.base = e.job.next(now)
	}
	if e.due = e.base; !e.base.IsZero() {
		e.due = e.base.Add(e.job.Splay.draw())
	}
}

// Next returns when a job is due, if ever.
func (s *Scheduler) Next(name string) (time.Time, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if e := s.entries[name]; e != nil && !e.due.IsZero() {
		return e.due, true
	}
	return time.Time{}, false
}

// RunNow starts a job out of turn.
func (s *Scheduler) RunNow(name string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if e := s.entries[name]; e == nil || e.job == nil {
		return fmt.Errorf("Job %s does not exist, or is faulty.", name)
	} else if !s.launch(e.job) {
		return fmt.Errorf("Job %s is running already, and maxrunning is %d.", name, e.job.MaxRunning)
	}
	return nil
}

func (s *Scheduler) launch(job *Job) bool {
	if s.running[job.Name] >= max(job.MaxRunning, 1) {
		return false
	}
	s.running[job.Name]++
	s.start(job, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.running[job.Name]--; s.running[job.Name] == 0 {
			delete(s.running, job.Name)
		}
	})
	return true
}

// Run starts jobs until ctx ends.
func (s *Scheduler) Run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.changed:
		case <-time.After(s.startDue(time.Now())):
		}
	}
}

// startDue returns the time until the next job is due.
func (s *Scheduler) startDue(now time.Time) time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	wait := longestSleep
	for name, e := range s.entries {
		if !e.due.IsZero() && !e.due.After(now) {
			if !s.paused && e.job.allowed(now) && !s.launch(e.job) {
				s.log.Warn("a scheduled job is skipped, since it is still running", "job", name)
			}
			e.advance(now)
		}
		if !e.due.IsZero() {
			wait = min(wait, e.due.Sub(now))
		}
	}
	return wait
}
