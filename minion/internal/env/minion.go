package env

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/pillar"
	"github.com/natron-salt/natron/internal/lang/pyhost"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/command"
	"github.com/natron-salt/natron/minion/internal/extension"
	"github.com/natron-salt/natron/minion/internal/files"
	"github.com/natron-salt/natron/minion/internal/grains"
)

// Master is the minion's link to its masters.
type Master interface {
	files.Requester
	// Pillar sends a _pillar request and returns the verified pillar.
	Pillar(ctx context.Context, load *value.Dict) (*value.Dict, error)
	// Announce sends a _minion_event to every master that the minion holds.
	Announce(ctx context.Context, load *value.Dict) error
	// InUse returns the options that name the master which takes ctx's requests, if there are any.
	InUse(ctx context.Context) *value.Dict
}

// Host is the master that execution functions are embedded in.
type Host interface {
	// Run runs a runner, or a wheel function.
	Run(ctx context.Context, name string, wheel bool, args function.Args) (function.Result, error)
	// Pillar compiles a pillar.
	Pillar(ctx context.Context, request pillar.Request) (*value.Dict, error)
}

// Minion is what outlives a job. Set its fields before the first NewEnv.
type Minion struct {
	Config    *config.Minion
	Log       hclog.Logger
	Runner    command.Runner
	Functions *Table
	// Source serves salt:// for every job; nil means the master.
	Source files.Source
	Master Master // nil without one
	Daemon Daemon // nil in salt-call
	Host   Host   // nil outside a master
	// Python runs the plug-ins. Its processes end with this one, or when it is closed.
	Python *pyhost.Host
	// SkipGrains leaves detection out, for salt-call --skip-grains.
	SkipGrains bool
	// NoPillar, if it is set, hears why a job goes on without a pillar.
	NoPillar func(error)

	grainsMu sync.Mutex // held while detecting, and while the grains file changes
	core     *value.Dict
	pillarMu sync.Mutex // held while refreshing, so that an older answer never replaces a newer

	planMu sync.Mutex
	plans  map[Plan]*value.Dict

	mu             sync.Mutex
	grains, pillar *value.Dict
	extensions     *extension.Set

	moduleNames, preferredFunctions func() []string // of Functions
}

// NewMinion returns a minion that runs real programs. Grains and pillar are loaded at their first use.
func NewMinion(cfg *config.Minion, log hclog.Logger, functions *Table) *Minion {
	m := &Minion{Config: cfg, Log: log, Runner: command.Host{}, Functions: functions}
	m.Python = m.newPython()
	m.moduleNames = sync.OnceValue(functions.Modules)
	m.preferredFunctions = sync.OnceValue(func() []string {
		return slices.DeleteFunc(functions.Names(), func(name string) bool { return !IsDaemonFunction(name) })
	})
	if cfg.LocalFiles() {
		m.Source = files.NewRoots(cfg, log)
	}
	return m
}

// Extensions returns the executable extensions.
func (m *Minion) Extensions() *extension.Set {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.extensions == nil {
		m.extensions = extension.NewSet(m.Config, m.Runner, m.Log)
	}
	return m.extensions
}

// ReloadExtensions makes the next use look at the disk again.
func (m *Minion) ReloadExtensions() {
	m.Python.Reload()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.extensions = nil
}

// SharedGrains returns the current grains, which the caller must not change.
func (m *Minion) SharedGrains() *value.Dict {
	m.mu.Lock()
	current := m.grains
	m.mu.Unlock()
	if current != nil {
		return current
	}
	m.grainsMu.Lock()
	defer m.grainsMu.Unlock()
	if m.grains == nil {
		m.combineGrains()
	}
	return m.grains
}

// DetectGrains detects the grains afresh.
func (m *Minion) DetectGrains() {
	m.grainsMu.Lock()
	defer m.grainsMu.Unlock()
	m.core = nil
	m.combineGrains()
}

// combineGrains takes no context: a cancelled job must not leave half the grains behind for all others.
func (m *Minion) combineGrains() {
	combined := value.NewDict()
	if !m.SkipGrains {
		if m.core == nil {
			m.core = grains.Detect(context.Background(), m.Config, m.Runner)
		}
		stored, err := grains.ReadFile(m.Config)
		if err != nil {
			m.Log.Error("the grains file is left out: " + err.Error())
		}
		layers := append([]*value.Dict{m.core, stored}, m.Extensions().Grains(context.Background(), m.core)...)
		own, err := m.Python.OwnGrains(grains.Combine(m.Config, layers...))
		if err != nil {
			m.Log.Error("custom grains are missing: " + err.Error())
		}
		combined = grains.Combine(m.Config, append(layers, own...)...)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.grains = combined
}

// EditGrainsFile changes the grains file and brings the grains up to date.
func (m *Minion) EditGrainsFile(edit func(stored *value.Dict)) error {
	m.grainsMu.Lock()
	defer m.grainsMu.Unlock()
	stored, err := grains.ReadFile(m.Config)
	if err != nil {
		return fmt.Errorf("Unable to read existing grains file: %w", err)
	}
	edit(stored)
	if err := grains.WriteFile(m.Config, stored); err != nil {
		return fmt.Errorf("cannot write the grains file: %w", err)
	}
	m.combineGrains()
	return nil
}

// HeldPillar returns the pillar in memory, which the caller must not change, or nil before the first.
func (m *Minion) HeldPillar() *value.Dict {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.pillar
}

// LoadPillar compiles the pillar afresh and holds it. After an error the old one stays.
func (m *Minion) LoadPillar(ctx context.Context, cleanCache bool) error {
	m.pillarMu.Lock()
	defer m.pillarMu.Unlock()
	pillar, err := m.NewEnvFor(ctx, Job{}).CompilePillar(ctx, PillarRequest{Saltenv: m.Config.Saltenv, CleanCache: cleanCache})
	if err != nil {
		return err
	}
	m.mu.Lock()
	m.pillar = pillar
	m.mu.Unlock()
	if m.Daemon != nil {
		m.Daemon.Reconfigure()
	}
	return nil
}
