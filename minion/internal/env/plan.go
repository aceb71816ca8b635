package env

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/natron-salt/natron/internal/lang/yaml"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/atomicfile"
)

// Plan names an option that functions change while the minion runs. Pillar adds to it under the same name.
type Plan string

// The plans.
const (
	Schedule Plan = "schedule"
	Beacons  Plan = "beacons"
)

// Plan returns a copy of the minion's own entries, without those of the pillar.
func (m *Minion) Plan(plan Plan) *value.Dict {
	m.planMu.Lock()
	defer m.planMu.Unlock()
	return m.plan(plan).Copy()
}

func (m *Minion) plan(plan Plan) *value.Dict {
	if edited, ok := m.plans[plan]; ok {
		return edited
	}
	return m.Config.Opts.Dict(string(plan))
}

// PlanFile returns where a plan is saved, which is where Salt saves it.
func (m *Minion) PlanFile(plan Plan) string {
	name, dir := "beacons.conf", "minion.d"
	if plan == Schedule {
		name = "_schedule.conf"
	}
	if include := m.Config.DefaultInclude; len(include) > 0 && strings.HasSuffix(include[0], "*.conf") {
		dir = filepath.Dir(include[0])
	}
	if !filepath.IsAbs(dir) {
		dir = filepath.Join(m.Config.Dir, dir)
	}
	return filepath.Join(dir, name)
}

// EditPlan changes a plan, saves it if persist is true, and has the daemon follow it.
func (m *Minion) EditPlan(plan Plan, persist bool, edit func(entries *value.Dict)) error {
	if err := m.editPlan(plan, persist, edit); err != nil {
		return fmt.Errorf("cannot save %s: %w", m.PlanFile(plan), err)
	}
	if m.Daemon != nil {
		m.Daemon.Reconfigure()
	}
	return nil
}

func (m *Minion) editPlan(plan Plan, persist bool, edit func(*value.Dict)) error {
	m.planMu.Lock()
	defer m.planMu.Unlock()
	entries := m.plan(plan).Copy()
	edit(entries)
	if persist {
		text, err := yaml.Dump(value.NewDict(string(plan), entries), yaml.DumpOptions{NoAnchors: true})
		if err == nil {
			err = os.MkdirAll(filepath.Dir(m.PlanFile(plan)), 0o755)
		}
		if err == nil {
			err = atomicfile.Write(m.PlanFile(plan), []byte(text), 0o600) // arguments may be secrets
		}
		if err != nil {
			return err
		}
	}
	if m.plans == nil {
		m.plans = map[Plan]*value.Dict{}
	}
	m.plans[plan] = entries
	return nil
}
