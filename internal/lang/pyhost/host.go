// Package pyhost runs an estate's Python plug-ins with the installed Salt, in child processes.
//
// One template process imports Salt. It holds no minion's data, and starts at the first call. Each unit of work, such
// as one pillar, runner or job, gets a fork of it, which ends with the unit. So nothing of one unit reaches another,
// and a plug-in that hangs, exits or grows fails only its own.
//
// Go decides which function runs (see [Host.Resolve]), and owns all limits. A child holds no bus secret: what it needs
// of the live estate it asks for during a call (see [Answers]). It runs as this process's user, and is no sandbox.
package pyhost

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/python/value"
)

const (
	// MaxChildren bounds the Python processes at work for one host.
	MaxChildren = 256
	// MaxDepth bounds calls from Python to Go to Python.
	MaxDepth = 8
	// DefaultMaxMemory is python_host_max_memory, in MiB.
	DefaultMaxMemory = 1024
	// startTimeout bounds the import of Salt, and that of the modules of one kind.
	startTimeout = time.Minute
	// retryAfter is how long a failure to start or to describe stands.
	retryAfter = 5 * time.Second
)

// ErrNoPython is in the error of whatever needs Python on a host that has none.
var ErrNoPython = errors.New("there is no Python host")

// Host starts and ends the Python processes of one master, minion or command. Set its fields before the first call.
// It is safe for concurrent use. A nil Host has no Python.
type Host struct {
	// Answers serve the plug-ins of every call, unless its [View] has its own.
	Answers Answers
	// OwnView returns the view under which modules decide whether they load here. It may be nil.
	OwnView func() View
	// IdleTimeout, if it is set, ends the template once it has had no child for so long.
	IdleTimeout time.Duration
	// Socket, if it is set, is where [Host.ServeScripts] listens. A process that a plug-in forks asks there.
	Socket string

	opts        *value.Dict
	log         hclog.Logger
	interpreter func() (string, error)
	maxMemory   int
	children    atomic.Int64
	ending      sync.WaitGroup
	index       index

	mu       sync.Mutex
	current  *template
	running  map[*template]bool
	idle     *time.Timer
	isClosed bool
}

// New returns the host for a master's or a minion's options, which must not change afterwards. It starts nothing.
func New(opts *value.Dict, log hclog.Logger) *Host {
	h := &Host{opts: opts, log: log, maxMemory: DefaultMaxMemory, running: map[*template]bool{}}
	if log == nil {
		h.log = hclog.NewNullLogger()
	}
	if limit, ok := opts.Get("python_host_max_memory").(int); ok {
		h.maxMemory = limit
	}
	h.interpreter = func() (string, error) { return findInterpreter(opts.Get("python_host")) }
	h.interpreter = rememberFor(time.Minute, h.interpreter, &h.index.generation)
	return h
}

// rememberFor keeps what find returns for a while, or until the generation changes.
func rememberFor[T any](keep time.Duration, find func() (T, error), generation *atomic.Int64) func() (T, error) {
	var mu sync.Mutex
	var found T
	var err error
	var expires time.Time
	var seen int64
	return func() (T, error) {
		mu.Lock()
		defer mu.Unlock()
		if now := generation.Load(); now != seen || time.Now().After(expires) {
			found, err = find()
			seen, expires = now, time.Now().Add(keep)
		}
		return found, err
	}
}

// Interpreter returns the path of the Python that would run, or an error that wraps [ErrNoPython]. It starts nothing.
func (h *Host) Interpreter() (string, error) {
	if h == nil {
		return "", ErrNoPython
	}
	return h.interpreter()
}

// Available reports whether there is an interpreter.
func (h *Host) Available() bool {
	_, err := h.Interpreter()
	return err == nil
}

// Reload makes the next call see the files and packages that are there by then. Calls under way go on.
func (h *Host) Reload() {
	if h == nil {
		return
	}
	h.index.forget()
	h.mu.Lock()
	defer h.mu.Unlock()
	h.retire()
}

// retire lets the current template end with its last child. The caller holds mu.
func (h *Host) retire() {
	if t := h.current; t != nil {
		h.current = nil
		h.stopIfUnused(t)
	}
}

func (h *Host) stopIfUnused(t *template) {
	if t.users == 0 && h.running[t] {
		delete(h.running, t)
		h.ending.Go(t.stop)
	}
}

// acquire returns the current template, which may still be starting. The caller must release it.
func (h *Host) acquire() (*template, error) {
	interpreter, err := h.Interpreter()
	if err != nil {
		return nil, err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.isClosed {
		return nil, fmt.Errorf("%w: this process is stopping", ErrNoPython)
	}
	if h.current != nil && h.current.isSpent() {
		h.retire()
	}
	if h.current == nil {
		h.current = startTemplate(interpreter, value.NewDict("opts", h.opts, "socket", h.Socket), h.log)
		h.running[h.current] = true
	}
	h.current.users++
	return h.current, nil
}

func (h *Host) release(t *template) {
	h.mu.Lock()
	defer h.mu.Unlock()
	t.users--
	if t != h.current {
		h.stopIfUnused(t)
		return
	}
	if t.users > 0 || h.IdleTimeout == 0 {
		return
	}
	if h.idle == nil {
		h.idle = time.AfterFunc(h.IdleTimeout, h.endIfIdle)
	}
	h.idle.Reset(h.IdleTimeout)
}

func (h *Host) endIfIdle() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.current != nil && h.current.users == 0 {
		h.index.forget()
		h.retire()
	}
}

func (h *Host) isCurrent(t *template) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return t == h.current
}

// Close ends every process of the host, and waits for that.
func (h *Host) Close() {
	if h == nil {
		return
	}
	h.mu.Lock()
	h.isClosed = true
	h.current = nil
	for t := range h.running {
		h.ending.Go(t.stop)
	}
	clear(h.running)
	h.mu.Unlock()
	h.ending.Wait()
}
