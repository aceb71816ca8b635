package env

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/pyhost"
	"github.com/natron-salt/natron/internal/python/value"
)

// returnerTimeout bounds one returner's work on one return.
const returnerTimeout = time.Minute

// Returners returns the returners of a job: those that its load names, with commas between them, and those of the
// option return, or of schedule_returner for a scheduled job.
func Returners(opts, load *value.Dict) (all []string) {
	option := "return"
	if load.Has("schedule") {
		option = "schedule_returner"
	}
	named := append(pyhost.Values(value.AsList(opts.Get(option))).Texts(), load.Text("ret"))
	for name := range strings.SplitSeq(strings.Join(named, ","), ",") {
		if name = strings.TrimSpace(name); name != "" && !slices.Contains(all, name) {
			all = append(all, name)
		}
	}
	return all
}

// GiveToReturners gives a job's return to returners, which are Python. One that fails does not stop the others.
func (e *Env) GiveToReturners(ctx context.Context, returners []string, ret *value.Dict) (failures error) {
	if len(returners) == 0 {
		return nil
	}
	ctx, end := pyhost.Begin(ctx, pyhost.Limits{CallTimeout: returnerTimeout})
	defer end()
	ret = ret.Clone()
	ret.Set("id", e.Config.ID)
	for _, key := range []string{"ret_config", "ret_kwargs"} {
		if v := e.Job.Load.Get(key); v != nil {
			ret.Set(key, v)
		}
	}
	for _, name := range returners {
		_, err := e.Python.Invoke(ctx, pyhost.Invocation{
			Kind: pyhost.Returners, Name: name + ".returner", Args: function.Args{Positional: []any{ret.Copy()}},
			View: e.PythonView(),
		})
		if err != nil {
			failures = errors.Join(failures, fmt.Errorf("the returner %s did not get the return: %w", name, err))
		}
	}
	return failures
}
