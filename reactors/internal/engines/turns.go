package engines

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

const (
	beatInterval = time.Second
	// silenceLimit is how long a supervisor that says nothing keeps its engines, and how long a new one listens first.
	silenceLimit = 4 * beatInterval
)

// turns decides which supervisor runs each engine that runs once per cluster.
//
// Every supervisor tells all others which engines it has, and which of them it holds. It takes one that nobody holds
// if its id is the lowest of those that have it. Of two that hold one, as after a partition, the higher id lets go.
type turns struct {
	id      string
	started time.Time
	// listenFirst is zero for a lone master, which has nobody to hear from.
	listenFirst time.Duration

	mu     sync.Mutex
	own    []subject.EngineState
	others map[string]heardBeat
}

type heardBeat struct {
	engines []subject.EngineState
	at      time.Time
}

func (t *turns) hear(beat subject.EngineBeat) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if beat.Supervisor != t.id {
		t.others[beat.Supervisor] = heardBeat{beat.Engines, time.Now()}
	}
}

func (t *turns) forgetSilent() {
	maps.DeleteFunc(t.others, func(_ string, beat heardBeat) bool { return time.Since(beat.at) > silenceLimit })
}

// mayRun decides whether this supervisor holds the engine at an index from now on.
func (t *turns) mayRun(i int) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.forgetSilent()
	own := &t.own[i]
	mayRun := own.Held || time.Since(t.started) >= t.listenFirst
	for id, beat := range t.others {
		for _, theirs := range beat.engines {
			outranks := theirs.Held && !own.Held || theirs.Held == own.Held && id < t.id
			if theirs.Key == own.Key && outranks {
				mayRun = false
			}
		}
	}
	mayRun = mayRun || own.Everywhere
	if mayRun != own.Held {
		own.Held, own.Since, own.Fault = mayRun, time.Now(), ""
	}
	return mayRun
}

// note changes what is told of the engine at an index.
func (t *turns) note(i int, change func(*subject.EngineState)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	change(&t.own[i])
}

func (t *turns) beat() subject.EngineBeat {
	t.mu.Lock()
	defer t.mu.Unlock()
	return subject.EngineBeat{Supervisor: t.id, Engines: slices.Clone(t.own)}
}

// states returns the engines of all supervisors.
func (t *turns) states(context.Context, rpc.None) ([]subject.EngineState, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.forgetSilent()
	all := slices.Clone(t.own)
	for _, beat := range t.others {
		all = append(all, beat.engines...)
	}
	slices.SortStableFunc(all, func(a, b subject.EngineState) int { return strings.Compare(a.Name, b.Name) })
	return all, nil
}

// whileHeld calls run each time that this supervisor gets the engine at an index, and ends it when it loses it.
func (t *turns) whileHeld(ctx context.Context, i int, run func(context.Context)) {
	var running sync.WaitGroup
	var stop context.CancelFunc
	ticker := time.NewTicker(beatInterval / 4)
	defer ticker.Stop()
	for {
		switch mayRun := ctx.Err() == nil && t.mayRun(i); {
		case mayRun && stop == nil:
			held, cancel := context.WithCancel(ctx)
			stop = cancel
			running.Go(func() { run(held) })
		case !mayRun && stop != nil:
			stop()
			stop = nil
			running.Wait()
		case ctx.Err() != nil:
			return
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
		}
	}
}
