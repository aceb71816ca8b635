package config

import (
	"slices"
	"sync"

	"github.com/natron-salt/natron/internal/python/value"
)

// reloads holds how each option that can change in a running daemon is applied, and where its value now comes from.
type reloads struct {
	apply  sync.Map // option to func(*Master) error
	source sync.Map // option to *Master
}

// OnReload lets an option change without a restart. apply is given the new configuration, and may refuse it.
// It is nil for an option that is always read through For.
func (m *Master) OnReload(option string, apply func(fresh *Master) error) {
	m.reloads.apply.Store(option, apply)
}

// For returns the configuration that an option now holds in: m, or one that was reloaded since.
func (m *Master) For(option string) *Master {
	if m.reloads != nil {
		if fresh, ok := m.reloads.source.Load(option); ok {
			return fresh.(*Master)
		}
	}
	return m
}

// Reloaded tells what became of the options that have changed.
type Reloaded struct {
	Taken, NeedRestart []string
	Refusals           []error
}

// Reload applies those of fresh's changes that can be.
func (m *Master) Reload(fresh *Master) (outcome Reloaded) {
	var options []string
	for _, given := range []*value.Dict{m.Given, fresh.Given} {
		for key := range given.All() {
			options = append(options, value.Str(key))
		}
	}
	m.reloads.source.Range(func(option, _ any) bool { options = append(options, option.(string)); return true })
	slices.Sort(options)
	for _, option := range slices.Compact(options) {
		if value.Equal(m.For(option).Given.Get(option), fresh.Given.Get(option)) || slices.Contains(m.Ignored, option) || slices.Contains(fresh.Ignored, option) {
			continue
		}
		found, reloadable := m.reloads.apply.Load(option)
		if !reloadable {
			outcome.NeedRestart = append(outcome.NeedRestart, option)
			continue
		}
		if apply := found.(func(*Master) error); apply != nil {
			if err := apply(fresh); err != nil {
				outcome.Refusals = append(outcome.Refusals, err)
				continue
			}
		}
		m.reloads.source.Store(option, fresh)
		outcome.Taken = append(outcome.Taken, option)
	}
	return outcome
}
