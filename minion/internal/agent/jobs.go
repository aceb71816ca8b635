package agent

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync"
	"time"

	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/sys/gcpace"
)

const (
	defaultRunning = 256  // jobs that run at once, unless process_count_max says otherwise
	maxWaiting     = 1024 // jobs that wait for their turn; one more is refused with an error as its return
	minRemembered  = 4096 // job ids kept to drop a repeat
	restAfter      = time.Second
)

var errKilled = errors.New("the job was killed")

// jobs knows which jobs have been seen, and which are under way.
type jobs struct {
	turns chan struct{}

	mu       sync.Mutex
	seen     map[string]bool
	order    []string // the keys of seen, oldest first
	remember int
	active   map[string]context.CancelCauseFunc
	idle     chan struct{} // closed when the last active job ends
	lastOwn  time.Time
	resting  *time.Timer
}

func newJobs(cfg *config.Minion) *jobs {
	running := cfg.ProcessCountMax
	if running <= 0 {
		running = defaultRunning
	}
	return &jobs{
		turns: make(chan struct{}, running), seen: map[string]bool{}, remember: max(cfg.JIDQueueHWM, minRemembered),
		active: map[string]context.CancelCauseFunc{},
	}
}

// first reports whether jid is new, and remembers it.
func (j *jobs) first(jid string) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.seen[jid] || j.active[jid] != nil {
		return false
	}
	j.seen[jid], j.order = true, append(j.order, jid)
	if len(j.order) > j.remember {
		delete(j.seen, j.order[0])
		j.order = j.order[1:]
	}
	return true
}

// newJID returns an id for a job that the minion starts itself.
func (j *jobs) newJID() string {
	j.mu.Lock()
	defer j.mu.Unlock()
	now := time.Now().Truncate(time.Microsecond)
	if !now.After(j.lastOwn) {
		now = j.lastOwn.Add(time.Microsecond)
	}
	j.lastOwn = now
	return wire.JID(now)
}

// enter lists a job until leave is called. The error says that too many are waiting.
func (j *jobs) enter(jid string, kill context.CancelCauseFunc) (leave func(), err error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if len(j.active) >= cap(j.turns)+maxWaiting {
		err = fmt.Errorf("the minion has %d jobs under way and refuses more; see saltutil.running", len(j.active))
	}
	if len(j.active) == 0 {
		j.idle = make(chan struct{})
	}
	j.active[jid] = kill
	return func() {
		j.mu.Lock()
		if delete(j.active, jid); len(j.active) == 0 {
			close(j.idle)
		}
		j.mu.Unlock()
		j.rest()
	}, err
}

// turn waits until fewer than process_count_max jobs run.
func (j *jobs) turn(ctx context.Context) (done func(), err error) {
	select {
	case j.turns <- struct{}{}:
		restore := gcpace.Job.Hold()
		return func() {
			restore()
			<-j.turns
		}, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

func (j *jobs) kill(jid string) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	kill, ok := j.active[jid]
	if ok {
		kill(errKilled)
	}
	return ok
}

// drain waits for the jobs under way, but no longer than limit.
func (j *jobs) drain(limit time.Duration) {
	j.mu.Lock()
	idle := j.idle
	j.mu.Unlock()
	if idle != nil {
		select {
		case <-idle:
		case <-time.After(limit):
		}
	}
}

// rest hands memory back once work has paused, since a minion is idle most of its life.
func (j *jobs) rest() {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.resting == nil {
		j.resting = time.AfterFunc(restAfter, debug.FreeOSMemory)
	} else {
		j.resting.Reset(restAfter)
	}
}
