// Package reactor is Salt's reactor: rules that answer events with jobs, runners
// and wheel functions, from SLS files or from scripts.
//
// Each rule is a consumer (see package subscriber), so it sees each event once per
// cluster, and what it has yet to see stays in the store. A rule renders its
// events in order, and its jobs for one target go out in that order. What it did
// is in the history before the event counts as handled.
package reactor

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/busapi/subscriber"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/lang/render"
	"github.com/natron-salt/natron/internal/lang/yaml"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/loglimit"
	"github.com/natron-salt/natron/internal/sys/sleep"
	"github.com/natron-salt/natron/internal/sys/textfile"
	"github.com/natron-salt/natron/reactors/internal/host"
)

// mapInterval lies between two looks at a reactor option that is a file.
const mapInterval = time.Second

// deepestChain keeps a chain within what fits into a script's environment.
const deepestChain = 100

// Reactor runs the rules of one process.
type Reactor struct {
	env      host.Env
	conn     *rpc.Conn
	hub      *subscriber.Hub
	log      hclog.Logger
	warnings loglimit.Log
	grains   func() *value.Dict // shared, so never changed
	catalog  render.Functions   // answers Has and Names
	causes   causes
	records  chan recording
	mapFile  string

	mu         sync.Mutex
	configured []entry
	added      []entry
	deleted    map[string]bool
	follower   bool // reactor.set_leader False
	rules      map[string]*rule
	order      []*rule
}

// New reads the rules and adds them to the hub.
func New(env host.Env, hub *subscriber.Hub, conn *rpc.Conn, log hclog.Logger) (*Reactor, error) {
	cfg := env.Config
	r := &Reactor{
		env: env, conn: conn, hub: hub, log: log, grains: sync.OnceValue(env.Grains),
		catalog: env.Functions(cfg.Opts, nil, nil),
		records: make(chan recording, historyBatch), deleted: map[string]bool{}, rules: map[string]*rule{},
	}
	if cfg.ReactorWorkerThreads < 1 {
		return nil, cfg.Errorf("reactor_worker_threads", "is %d; use 1 or more", cfg.ReactorWorkerThreads)
	}
	if cfg.ReactorMaxDepth < 1 || cfg.ReactorMaxDepth > deepestChain {
		return nil, cfg.Errorf("reactor_max_depth", "is %d; use 1 to %d", cfg.ReactorMaxDepth, deepestChain)
	}
	if err := checkLimits(cfg.ReactorScripts); err != nil {
		return nil, cfg.Errorf("reactor_scripts", "%v", err)
	}
	if err := r.configure(); err != nil {
		return nil, err
	}
	r.apply()
	if len(r.rules) > 0 {
		go r.grains()
	}
	hub.Go(r.writeHistory)
	env.Config.OnReload("reactor", r.reload)
	return r, errors.Join(subject.ReactorWarnings.Serve(conn, 4, r.listWarnings),
		host.ServeRunners(conn, log, Runners(), 16, func(subject.RunnerCall) *Reactor { return r }))
}

// configure reads the reactor option.
func (r *Reactor) configure() (err error) {
	cfg := r.env.Config
	r.mapFile, _ = cfg.For("reactor").Reactor.(string)
	if r.mapFile != "" {
		r.configured, _, err = r.readMap("")
	} else {
		r.configured, err = parseEntries(cfg.For("reactor").Reactor, cfg.ReactorScripts)
	}
	if err != nil {
		return cfg.Errorf("reactor", "%v", err)
	}
	return nil
}

// readMap reads the reactor option's file. It returns no entries if the text is still known.
func (r *Reactor) readMap(known string) (entries []entry, text string, err error) {
	raw, err := textfile.Read(r.mapFile)
	if err != nil {
		return nil, "\n", fmt.Errorf("names a file that cannot be read: %w", err)
	}
	text = "#" + raw
	if text == known {
		return nil, text, nil
	}
	data, err := yaml.Load(raw)
	if err == nil {
		entries, err = parseEntries(data, r.env.Config.ReactorScripts)
	}
	if err != nil {
		err = fmt.Errorf("names %s, which has an error: %w", r.mapFile, err)
	}
	return entries, text, err
}

// Run follows the reactor option's file until ctx ends. A faulty one leaves the rules as they are.
func (r *Reactor) Run(ctx context.Context) error {
	for applied, seen := "", ""; r.mapFile != "" && sleep.For(ctx, mapInterval); {
		entries, text, err := r.readMap(applied)
		// An editor empties a file before it writes it, and a rule that is dropped loses its backlog.
		steady := text == seen
		seen = text
		if !steady || text == applied {
			continue
		}
		applied = text
		if err == nil {
			err = r.change(ctx, func() { r.configured = entries })
		}
		if err != nil && ctx.Err() == nil {
			problem := "the option reactor " + err.Error() + "; the rules stay as they were"
			r.log.Error(problem)
			r.hub.Note(subject.NewEvent(ErrorTag,
				value.NewDict("rule", nil, "error", problem, "master", r.hub.Home().Name)))
		}
	}
	return nil
}

// reloadTimeout bounds the wait for the store, after the rules have changed.
const reloadTimeout = 30 * time.Second

// reload takes the rules of a changed configuration.
func (r *Reactor) reload(fresh *config.Master) error {
	if _, isFile := fresh.Reactor.(string); isFile || r.mapFile != "" {
		return fresh.Errorf("reactor",
			"needs a restart to name another file, or none; changes in the file itself need nothing")
	}
	entries, err := parseEntries(fresh.Reactor, r.env.Config.ReactorScripts)
	if err != nil {
		return fresh.Errorf("reactor", "%v", err)
	}
	ctx, cancel := context.WithTimeout(context.Background(), reloadTimeout)
	defer cancel()
	if err := r.change(ctx, func() { r.configured = entries }); err != nil {
		r.log.Warn("reloaded the option reactor", "error", err)
	}
	return nil
}

func (r *Reactor) change(ctx context.Context, edit func()) error {
	r.mu.Lock()
	edit()
	r.apply()
	r.mu.Unlock()
	err := r.hub.Save(ctx)
	for _, warning := range r.unusableFiles() {
		r.log.Warn(warning)
	}
	if err != nil {
		return errors.Join(errors.New("the change holds, but is not stored"), err)
	}
	return nil
}

// entries returns the reactor option as it stands now. The caller holds r.mu.
func (r *Reactor) entries() []entry {
	return append(slices.DeleteFunc(slices.Clone(r.configured), func(e entry) bool { return r.deleted[e.glob] }),
		r.added...)
}

// apply makes the consumers follow the entries. A rule that keeps its name keeps its progress.
func (r *Reactor) apply() {
	gone := maps.Clone(r.rules)
	r.order = nil
	for _, def := range definitions(r.entries()) {
		known := r.rules[def.name]
		if known == nil {
			known = newRule(r, def.name)
		}
		known.define(def)
		r.order = append(r.order, known)
		if r.follower {
			continue
		}
		delete(gone, def.name)
		r.rules[def.name] = known
		r.hub.Add(subscriber.Consumer{Subscription: def.subscription(), Take: known.take})
	}
	for name := range gone {
		delete(r.rules, name)
		r.hub.Remove(consumerPrefix + name)
	}
}

const consumerPrefix = "reactor "
