package beacon

import (
	"context"
	"slices"
	"time"

	"github.com/natron-salt/natron/internal/lang/pyhost"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/env"
)

// pythonTimeout bounds one look of a beacon in Python.
const pythonTimeout = time.Minute

// python is a beacon of the operator's or of the installed Salt. It keeps a process, in which it remembers its last look.
type python struct {
	module string
	config any
	unit   context.Context
	end    func()
}

// newPython gives the module its settings as Salt does: as a list, less those that the minion acts on.
func newPython(module, name string, definition any) *python {
	config := value.NewList()
	for _, item := range value.AsList(value.Copy(definition)) {
		if settings, ok := item.(*value.Dict); ok {
			for _, key := range []string{"beacon_module", "enabled", "interval", "run_once", "disable_during_state_run"} {
				settings.Delete(key)
			}
			if settings.Len() == 0 {
				continue
			}
		}
		config.Append(item)
	}
	config.Append(value.NewDict("_beacon_name", name))
	p := &python{module: module, config: config}
	p.unit, p.end = pyhost.Begin(context.Background(), pyhost.Limits{CallTimeout: pythonTimeout})
	return p
}

func (p *python) look(ctx context.Context, e *env.Env) (events []*value.Dict, _ error) {
	answer, err := e.Python.Call(pyhost.Within(ctx, p.unit), pyhost.Call{
		Name: "the beacon " + p.module, Op: "beacon", Args: value.NewDict("name", p.module, "config", p.config),
		View: pyhost.View{Opts: e.Opts, Grains: e.CurrentGrains(), Pillar: e.HeldPillar(), Answers: e.PythonAnswers()},
	})
	for _, item := range value.AsList(answer) {
		event, _ := item.(*value.Dict)
		events = append(events, event)
	}
	return slices.DeleteFunc(events, func(event *value.Dict) bool { return event == nil }), err
}

func (p *python) close() { p.end() }
