// Package engines runs the engines option: programs that live as long as the reactors do, and fire events.
//
// An engine runs once per cluster (see turns), unless it is to run on every master. One that ends is started again
// after a pause, which doubles while it keeps failing. Each end is logged and fires ErrorTag.
package engines

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/loglimit"
	"github.com/natron-salt/natron/internal/sys/sleep"
)

// ErrorTag is the tag of the event that tells of an engine's failure.
const ErrorTag = "natron/engine/error"

// The pause before a restart. It is back at the shortest once an engine has run for the longest.
const (
	shortestPause = time.Second
	longestPause  = time.Minute
)

// steadyAfter is how long an engine that has failed must run before `natron status` stops warning of it.
const steadyAfter = 10 * time.Second

// engine runs until ctx ends. Any other end is a failure.
type engine func(ctx context.Context) error

// entry is one item of the option, with what its engine may use.
type entry struct {
	// name is how the engine is shown, and module is its kind. They differ under engine_module.
	name, module string
	settings     *value.Dict
	// everywhere says that it runs on every master.
	everywhere bool

	cfg      *config.Master
	conn     *rpc.Conn
	log      hclog.Logger
	warnings *loglimit.Log
}

// builtIn lists Natron's own engines. Each checks its settings and starts nothing. A nil engine has nothing to run.
func builtIn() map[string]func(entry) (engine, error) {
	return map[string]func(entry) (engine, error){"reactor": newReactor, "script": newScript, "webhook": newWebhook}
}

// build returns the engine of an entry.
func build(e entry, python Python) (engine, error) {
	if python.serves(e.module) {
		return python.newEngine(e)
	}
	return builtIn()[e.module](e)
}

// Supervisor keeps the engines running.
type Supervisor struct {
	loops []func(context.Context)
	turns *turns
	conn  *rpc.Conn
}

// New reads the option. It must come before the reactor, whose options the engine of that name sets.
func New(cfg *config.Master, master string, python Python, conn *rpc.Conn, log hclog.Logger) (*Supervisor, error) {
	entries, err := parse(cfg.Engines)
	if err != nil {
		return nil, cfg.Errorf("engines", "%v", err)
	}
	s := &Supervisor{conn: conn, turns: &turns{id: rand.Text(), others: map[string]heardBeat{}}}
	if len(cfg.Bus.Peers) > 0 || cfg.Bus.Separates(string(subject.Reactors)) {
		s.turns.listenFirst = silenceLimit
	}
	seen := map[string]int{}
	for _, e := range entries {
		e.cfg, e.conn, e.log, e.warnings = cfg, conn, log.With("engine", e.name), new(loglimit.Log)
		run, err := build(e, python)
		if err != nil {
			return nil, cfg.Errorf("engines", "has the engine %s, which cannot run: %v", e.name, err)
		}
		if run == nil {
			continue
		}
		i := len(s.loops)
		seen[e.name]++
		s.turns.own = append(s.turns.own, subject.EngineState{
			Name: e.name, Master: master, Key: fmt.Sprint(e.name, " ", seen[e.name]), Everywhere: e.everywhere,
			Since: time.Now(),
		})
		note := func(change func(*subject.EngineState)) { s.turns.note(i, change) }
		s.loops = append(s.loops, func(ctx context.Context) {
			s.turns.whileHeld(ctx, i, func(ctx context.Context) { e.supervise(ctx, run, note) })
		})
	}
	if len(s.loops) == 0 {
		return s, nil
	}
	return s, errors.Join(subject.EngineBeats.Subscribe(conn, s.turns.hear), subject.ListEngines.Serve(conn, 4, s.turns.states))
}

// parse reads a list of names and of mappings from one name to its settings, or one mapping of them all.
func parse(option any) (entries []entry, _ error) {
	items, isList := value.Items(option)
	if all, isDict := option.(*value.Dict); isDict {
		for name, settings := range all.All() {
			items = append(items, value.NewDict(name, settings))
		}
	} else if !isList && value.Truth(option) {
		return nil, errors.New("must be a list, as in: - script: {cmd: /usr/local/bin/watch}")
	}
	for i, item := range items {
		if name, isText := item.(string); isText {
			item = value.NewDict(name, nil)
		}
		pair, _ := item.(*value.Dict)
		if pair.Len() != 1 {
			return nil, fmt.Errorf("has an item, number %d, that is not one engine with its settings: "+
				"check its dashes and indentation", i+1)
		}
		name, given := pair.At(0)
		settings, isDict := given.(*value.Dict)
		if !isDict && given != nil {
			return nil, fmt.Errorf("has the engine %s, whose settings are not a mapping", value.Str(name))
		}
		e := entry{name: value.Str(name), module: value.Str(name), settings: settings.Clone()}
		if e.settings.Has("engine_module") {
			e.module = e.settings.Text("engine_module")
			e.settings.Delete("engine_module")
		}
		e.everywhere = e.module == "webhook" // which listens on its own host
		if everywhere, isGiven := e.settings.Delete("on_every_master"); isGiven {
			e.everywhere = value.Truth(everywhere)
		}
		entries = append(entries, e)
	}
	return entries, nil
}

// Run runs the engines until ctx ends.
func (s *Supervisor) Run(ctx context.Context) error {
	if len(s.loops) == 0 {
		return nil
	}
	s.turns.started = time.Now()
	var running sync.WaitGroup
	for _, loop := range s.loops {
		running.Go(func() { loop(ctx) })
	}
	for isUp := true; isUp; isUp = sleep.For(ctx, beatInterval) {
		_ = subject.EngineBeats.Publish(s.conn, s.turns.beat()) // the next one follows
	}
	running.Wait()
	_ = subject.EngineBeats.Publish(s.conn, subject.EngineBeat{Supervisor: s.turns.id}) // or else its silence tells
	return nil
}

func (e entry) supervise(ctx context.Context, run engine, note func(func(*subject.EngineState))) {
	for pause := shortestPause; ; pause = min(2*pause, longestPause) {
		started := time.Now()
		recovered := time.AfterFunc(steadyAfter, func() { note(func(s *subject.EngineState) { s.Fault = "" }) })
		err := run(ctx)
		recovered.Stop()
		if ctx.Err() != nil {
			return
		}
		if err == nil {
			err = errors.New("it exited with no error")
		}
		if time.Since(started) > longestPause {
			pause = shortestPause
		}
		note(func(s *subject.EngineState) {
			s.Restarts++
			s.Since, s.Fault = time.Now(), fmt.Sprintf("%.300s", err)
		})
		e.log.Error("an engine stopped, and is started again", "error", err, "after", pause)
		e.fire(ctx, ErrorTag, value.NewDict("engine", e.name, "error", err.Error()))
		if !sleep.For(ctx, pause) {
			return
		}
	}
}

// fire fires an event as the master. While no master stores it, the engine waits.
func (e entry) fire(ctx context.Context, tag string, data *value.Dict) {
	event := subject.NewEvent(tag, data)
	for {
		_, err := subject.FireEvent.Call(ctx, e.conn, event)
		if err == nil || !sleep.For(ctx, shortestPause) {
			return
		}
		e.warnings.Warn(e.log, "fire", "an engine waits, since its event cannot be stored", "error", err)
	}
}

// newReactor has nothing to run, since the reactor always does.
func newReactor(e entry) (engine, error) {
	var a struct {
		// Files are read for each event, and the backlog is on disk, so these two have no effect.
		RefreshInterval any               `arg:"refresh_interval"`
		WorkerHWM       any               `arg:"worker_hwm"`
		WorkerThreads   function.Opt[int] `arg:"worker_threads"`
	}
	if err := function.BindSettings(e.settings, &a); err != nil {
		return nil, err
	}
	e.cfg.ReactorWorkerThreads = a.WorkerThreads.Or(e.cfg.ReactorWorkerThreads)
	return nil, nil
}
