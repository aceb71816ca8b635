// Package beacon watches the host and reports to the master, as the beacons
// option and the pillar's beacons describe it, and declares the beacons
// execution functions.
//
// Each beacon is looked at in turn with its own sending, so a master that is
// slow or away holds back the looks and nothing piles up. What could not be
// sent is counted in the log.
package beacon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/pyhost"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/env"
	"github.com/natron-salt/natron/minion/internal/proc"
)

// A probe returns what has happened since its last look. An event's "tag" extends the beacon's.
type probe interface {
	look(ctx context.Context, e *env.Env) ([]*value.Dict, error)
}

func kinds() map[string]func(settings *value.Dict) (probe, error) {
	return map[string]func(*value.Dict) (probe, error){
		"diskusage": newDiskUsage, "inotify": newInotify, "load": newLoad, "memusage": newMemUsage, "service": newService,
	}
}

// beacon is one configured beacon.
type beacon struct {
	Kind        string      `arg:"beacon_module"`
	Enabled     bool        `arg:"enabled" default:"true"`
	Interval    float64     `arg:"interval"`
	Once        bool        `arg:"run_once"`
	QuietStates bool        `arg:"disable_during_state_run"`
	Settings    *value.Dict `arg:"**kwargs"`

	name    string
	probe   probe
	looked  bool
	lastRun time.Time // lastStateRun, as of the last look
}

func parse(name string, definition any, host *pyhost.Host) (*beacon, error) {
	b := &beacon{name: name}
	if err := function.BindSettings(env.Flatten(definition), b); err != nil {
		return nil, err
	}
	module := cmp.Or(b.Kind, name)
	build := kinds()[module]
	described, err := host.Resolve(pyhost.Beacons, module+".beacon", build != nil)
	switch {
	case err != nil:
		err = fmt.Errorf("natron-minion has only the beacons %s, and in Python %w",
			strings.Join(slices.Sorted(maps.Keys(kinds())), ", "), err)
	case described != nil:
		b.probe = newPython(module, name, definition)
	default:
		b.probe, err = build(b.Settings)
		// Salt's may have a setting that Go's lacks.
		if errors.As(err, new(*function.InvocationError)) {
			if installed, _ := host.Resolve(pyhost.Beacons, module+".beacon", false); installed != nil {
				b.probe, err = newPython(module, name, definition), nil
			}
		}
	}
	return b, err
}

// Check returns why a beacon would not run, if so.
func Check(name string, definition any, host *pyhost.Host) error {
	_, err := parse(name, definition, host)
	return err
}

// Combined returns all beacons: the pillar's, and over them the minion's own.
func Combined(m *env.Minion, pillar *value.Dict) *value.Dict {
	all := pillar.Dict("beacons").Copy()
	all.Update(m.Plan(env.Beacons))
	return all
}

// Set is the beacons at work. One goroutine uses it.
type Set struct {
	minion  *env.Minion
	running map[string]started
	group   sync.WaitGroup
}

type started struct {
	definition any
	stop       context.CancelFunc
}

// NewSet returns an empty set.
func NewSet(m *env.Minion) *Set { return &Set{minion: m, running: map[string]started{}} }

// Follow starts and stops beacons to match definitions. They run until ctx ends.
func (s *Set) Follow(ctx context.Context, definitions *value.Dict) {
	if enabled, ok := definitions.Delete("enabled"); ok && !value.Truth(enabled) {
		definitions = nil
	}
	for name, old := range s.running {
		if definition, ok := definitions.Lookup(name); !ok || !value.Equal(definition, old.definition) {
			old.stop()
			delete(s.running, name)
		}
	}
	for key, definition := range definitions.All() {
		name := value.Str(key)
		if _, ok := s.running[name]; ok {
			continue
		}
		ctx, stop := context.WithCancel(ctx)
		s.running[name] = started{definition, stop}
		if b, err := parse(name, definition, s.minion.Python); err != nil {
			s.minion.Log.Error(fmt.Sprintf("the beacon %s will not run: %v", name, err))
		} else if b.Enabled {
			s.group.Go(func() { b.run(ctx, s.minion) })
		}
	}
}

// Wait returns once every beacon has stopped.
func (s *Set) Wait() { s.group.Wait() }

func (b *beacon) run(ctx context.Context, m *env.Minion) {
	if closer, ok := b.probe.(interface{ close() }); ok {
		defer closer.close()
	}
	tick := time.NewTicker(max(cmp.Or(time.Duration(b.Interval*float64(time.Second)), m.Config.LoopInterval), 100*time.Millisecond))
	defer tick.Stop()
	complaint := ""
	for {
		e := m.NewEnv(env.Job{})
		events, err := b.look(ctx, e)
		if len(events) > 0 {
			err = cmp.Or(b.send(ctx, e, events), err)
		}
		if text := fmt.Sprint(err); text != complaint && ctx.Err() == nil {
			if complaint = text; err != nil {
				m.Log.Error("a beacon failed: "+text, "beacon", b.name)
			}
		}
		if b.Once && b.looked {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		}
	}
}

// look asks the probe, and applies disable_during_state_run.
func (b *beacon) look(ctx context.Context, e *env.Env) ([]*value.Dict, error) {
	cachedir := e.Config.Cachedir
	watcher, isInotify := b.probe.(*inotify)
	switch {
	case !b.QuietStates:
	case isInotify && watcher.runs == nil:
		watcher.runs = &runTracker{cachedir: cachedir}
	case isInotify:
	case len(proc.StateRuns(cachedir)) > 0:
		return nil, nil // what still holds after the run is reported then
	default:
		lastRun := lastStateRun(cachedir)
		if watched, ok := b.probe.(services); ok && b.looked && !lastRun.Equal(b.lastRun) {
			watched.afterStateRun()
		}
		b.lastRun = lastRun
	}
	b.looked = true
	return b.probe.look(ctx, e)
}

func (b *beacon) send(ctx context.Context, e *env.Env, events []*value.Dict) error {
	batch := value.NewList()
	for _, data := range events {
		tag := "salt/beacon/" + e.Config.ID + "/" + b.name + "/" + data.Text("tag")
		data.Delete("tag")
		data.Set("id", e.Config.ID)
		batch.Append(value.NewDict("tag", tag, "data", data, "beacon_name", cmp.Or(b.Kind, b.name)))
	}
	if err := e.Announce(ctx, value.NewDict("events", batch, "pretag", nil)); err != nil {
		return fmt.Errorf("%d events were not sent: %w", len(events), err)
	}
	return nil
}
