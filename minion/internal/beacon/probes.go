package beacon

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/pyre"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/env"
	"github.com/natron-salt/natron/minion/internal/sysinfo"
)

// percent is a threshold such as 63 or "63%".
type percent float64

// UnmarshalValue implements function.Unmarshaler.
func (p *percent) UnmarshalValue(v any) error {
	n, err := strconv.ParseFloat(strings.TrimSuffix(value.Str(v), "%"), 64)
	if *p = percent(n); err != nil {
		return errors.New("must be a percentage such as 63%")
	}
	return nil
}

func share(part, whole int) float64 {
	return math.Round(1000*float64(part)/float64(max(whole, 1))) / 10
}

type memUsage struct {
	Limit percent `arg:"percent,required"`
}

func newMemUsage(settings *value.Dict) (probe, error) {
	m := &memUsage{}
	return m, function.BindSettings(settings, m)
}

func (m *memUsage) look(context.Context, *env.Env) ([]*value.Dict, error) {
	memory, err := sysinfo.Memory()
	if used := share(memory["MemTotal"]-memory["MemAvailable"], memory["MemTotal"]); err == nil && used >= float64(m.Limit) {
		return []*value.Dict{value.NewDict("memusage", used)}, nil
	}
	return nil, err
}

type diskLimit struct {
	mounts *pyre.Regexp
	limit  percent
}

type diskUsage []diskLimit

func newDiskUsage(settings *value.Dict) (probe, error) {
	var limits diskUsage
	for pattern, v := range settings.All() {
		var l diskLimit
		var err error
		if l.mounts, err = pyre.Compile(strings.TrimSuffix(value.Str(pattern), "$")+"$", 0); err == nil {
			err = l.limit.UnmarshalValue(v)
		}
		if err != nil {
			return nil, fmt.Errorf("%s %w", value.Str(pattern), err)
		}
		limits = append(limits, l)
	}
	return limits, nil
}

func (d diskUsage) look(context.Context, *env.Env) (events []*value.Dict, _ error) {
	mounts, err := sysinfo.Mounts()
	for _, l := range d {
		for _, mount := range mounts {
			if match, _ := l.mounts.Match(mount.Path); match == nil {
				continue
			}
			if space, err := sysinfo.SpaceOf(mount.Path); err == nil && share(space.Used, space.Used+space.Available) >= float64(l.limit) {
				events = append(events, value.NewDict("diskusage", share(space.Used, space.Used+space.Available), "mount", mount.Path))
			}
		}
	}
	return events, err
}

type load struct {
	Averages  *value.Dict `arg:"averages,required"`
	OnChange  bool        `arg:"onchangeonly"`
	AtStartup bool        `arg:"emitatstartup" default:"true"`

	bounds  [3][]float64
	outside [3]bool
	looked  bool
}

var loadKeys = [3]string{"1m", "5m", "15m"}

func newLoad(settings *value.Dict) (probe, error) {
	l := &load{}
	err := function.BindSettings(settings, l)
	for i, key := range loadKeys {
		if l.Averages.Has(key) && (function.Convert(l.Averages.Get(key), &l.bounds[i]) != nil || len(l.bounds[i]) != 2) {
			return nil, fmt.Errorf("averages:%s must be a list of the least and the greatest load", key)
		}
	}
	return l, err
}

func (l *load) look(context.Context, *env.Env) ([]*value.Dict, error) {
	averages, err := sysinfo.Load()
	event, report := value.NewDict(), false
	for i, key := range loadKeys {
		event.Set(key, averages[i])
		outside := l.bounds[i] != nil && (averages[i] < l.bounds[i][0] || averages[i] > l.bounds[i][1])
		report = report || outside && (!l.OnChange || !l.outside[i] && (l.looked || l.AtStartup))
		l.outside[i] = outside
	}
	if l.looked = true; !report || err != nil {
		return nil, err
	}
	return []*value.Dict{event}, nil
}

type watchedService struct {
	OnChange  bool               `arg:"onchangeonly"`
	AtStartup bool               `arg:"emitatstartup" default:"true"`
	Delay     float64            `arg:"delay"`
	Unclean   string             `arg:"uncleanshutdown"`
	OnlyIf    function.Opt[bool] `arg:"is_running_state"`

	name     string
	last     function.Opt[bool]
	repaired bool
	changed  time.Time // of a change that is not yet reported
}

type services []*watchedService

func newService(settings *value.Dict) (probe, error) {
	var all services
	for name := range settings.Dict("services").All() {
		s := &watchedService{name: value.Str(name)}
		if err := function.BindSettings(settings.Dict("services").Dict(name), s); err != nil {
			return nil, fmt.Errorf("services:%s: %w", s.name, err)
		}
		all = append(all, s)
	}
	if all == nil {
		return nil, errors.New("it lacks 'services'")
	}
	return all, nil
}

// afterStateRun makes the next look take a service that has come up for the run's own repair, which is no news.
func (all services) afterStateRun() {
	for _, s := range all {
		s.repaired = true
	}
}

func (all services) look(ctx context.Context, e *env.Env) (events []*value.Dict, _ error) {
	for _, s := range all {
		status, err := e.Call(ctx, "service.status", []any{s.name}, nil)
		if err != nil {
			return events, err
		}
		running := value.Truth(status)
		if s.repaired && running {
			s.last = function.Some(true)
		}
		s.repaired = false
		if s.last.Set && s.last.Value != running || !s.last.Set && s.AtStartup {
			s.changed = time.Now()
		}
		if s.last = function.Some(running); s.OnChange && (s.changed.IsZero() || time.Since(s.changed).Seconds() < s.Delay) {
			continue
		}
		if s.changed = (time.Time{}); s.OnlyIf.Or(running) != running {
			continue
		}
		details := value.NewDict("running", running)
		if s.Unclean != "" && !running {
			_, err := os.Stat(s.Unclean)
			details.Set("uncleanshutdown", err == nil)
		}
		events = append(events, value.NewDict("tag", s.name, s.name, details, "service_name", s.name))
	}
	return events, nil
}
