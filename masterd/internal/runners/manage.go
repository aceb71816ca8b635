package runners

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/busapi/jobclient"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/version"
	"github.com/natron-salt/natron/masterd/internal/wheel"
)

func manageRunners() []runner {
	return []runner{
		function.Define("manage.status", "Ping minions, and list those that are up and down.", status),
		function.Define("manage.up", "List the minions that answer a ping.", up),
		function.Define("manage.down", "List the minions that do not answer a ping.", down),
		function.Define("manage.present", "List the minions that are connected to any master. No job is sent.",
			present).
			Alias("manage.alived", "manage.list_state", "manage.joined", "manage.allowed"),
		function.Define("manage.not_present", "List the accepted minions that are not connected.", absent).
			Alias("manage.not_alived", "manage.list_not_state", "manage.not_joined", "manage.not_allowed"),
		function.Define("manage.versions",
			"Compare the minions' versions with the Salt release that the master follows.", versions),
	}
}

type targetArgs struct {
	Target any    `arg:"tgt" default:"*" doc:"The minions."`
	Type   string `arg:"tgt_type,alias=expr_form" default:"glob" doc:"Kind of target."`
}

func (a targetArgs) target() subject.Target { return subject.TargetOf(a.Target, a.Type) }

type timeoutArgs struct {
	Timeout float64 `arg:"timeout" doc:"Seconds; by default the timeout option."`
	Gather  float64 `arg:"gather_job_timeout" doc:"Seconds; by default the option of that name."`
}

// execute runs a job on minions, and returns the outcomes by id. The silent get a note.
func (e *Env) execute(ctx context.Context, request subject.JobRequest, a timeoutArgs) ([]jobclient.Outcome, error) {
	seconds := func(s float64) time.Duration { return time.Duration(max(s, 0) * float64(time.Second)) }
	timeout := jobclient.Timeouts{
		Timeout: cmp.Or(seconds(a.Timeout), e.Config.Timeout),
		Gather:  cmp.Or(seconds(a.Gather), e.Config.GatherJobTimeout),
	}
	// A runner that a minion was granted acts with the master's rights, as in Salt.
	request.Caller = e.caller.Delegate()
	request.Timeout = timeout.Timeout
	published, err := subject.Publish.Call(ctx, e.Conn, request)
	if err != nil || published.JID == "" {
		return nil, err
	}
	var outcomes []jobclient.Outcome
	for outcome, err := range jobclient.Outcomes(ctx, e.Conn, published, timeout) {
		if err != nil {
			return nil, err
		}
		outcomes = append(outcomes, outcome)
	}
	slices.SortFunc(outcomes, func(a, b jobclient.Outcome) int { return strings.Compare(a.Minion, b.Minion) })
	for _, outcome := range outcomes {
		if outcome.Return == nil {
			e.note("%s: %s", outcome.Minion, outcome.Reason)
		}
	}
	return outcomes, nil
}

type pingArgs struct {
	targetArgs
	timeoutArgs
}

type upAndDown struct {
	Up   []subject.MinionID `salt:"up"`
	Down []subject.MinionID `salt:"down"`
}

func (e *Env) ping(ctx context.Context, a pingArgs) (result upAndDown, err error) {
	outcomes, err := e.execute(ctx, subject.JobRequest{Target: a.target(), Function: wire.Marshal("test.ping")},
		a.timeoutArgs)
	for _, outcome := range outcomes {
		if outcome.Return != nil {
			result.Up = append(result.Up, outcome.Minion)
		} else {
			result.Down = append(result.Down, outcome.Minion)
		}
	}
	return result, err
}

func status(ctx context.Context, e *Env, a struct {
	Output bool `arg:"output" doc:"Has no effect."`
	pingArgs
},
) (upAndDown, error) {
	return e.ping(ctx, a.pingArgs)
}

func up(ctx context.Context, e *Env, a pingArgs) ([]subject.MinionID, error) {
	e.notes = nil
	result, err := e.ping(ctx, a)
	return result.Up, err
}

func down(ctx context.Context, e *Env, a struct {
	RemoveKeys bool `arg:"removekeys" doc:"Also delete their keys."`
	pingArgs
},
) ([]subject.MinionID, error) {
	result, err := e.ping(ctx, a.pingArgs)
	if !a.RemoveKeys || err != nil {
		return result.Down, err
	}
	for _, part := range e.bySite(result.Down) {
		if part.site == "" {
			err = e.deleteKeys(ctx, part.ids())
			continue
		}
		// From here, an outage of the link looks the same as minions that are down.
		e.note("the keys of the site %s stay: `salt-run --site %[1]s manage.down removekeys=True` deletes them", part.site)
	}
	return result.Down, err
}

func (e *Env) deleteKeys(ctx context.Context, ids []subject.MinionID) error {
	keys := subject.KeyList{}
	for _, id := range ids {
		keys.Add(subject.FolderAccepted, id, "")
	}
	client := wheel.Env{Config: e.Config, Conn: e.Conn, Caller: e.caller}
	_, err := client.Change(ctx, subject.KeyChange{Action: subject.DeleteKey, Keys: keys})
	return err
}

type presenceArgs struct {
	Subset []string `arg:"subset,comma" doc:"Only these ids."`
	ShowIP bool     `arg:"show_ip,alias=show_ipv4" doc:"Give the address that each connects from."`
}

func (a presenceArgs) excludes(id subject.MinionID) bool {
	return a.Subset != nil && !slices.Contains(a.Subset, id)
}

func present(ctx context.Context, e *Env, a presenceArgs) (any, error) {
	all, err := subject.PresentEverywhere.Call(ctx, e.Conn, rpc.None{})
	maps.DeleteFunc(all, func(id subject.MinionID, _ string) bool { return a.excludes(id) })
	if a.ShowIP {
		return all, err
	}
	return slices.Sorted(maps.Keys(all)), err
}

func absent(ctx context.Context, e *Env, a presenceArgs) ([]subject.MinionID, error) {
	all, err := subject.PresentEverywhere.Call(ctx, e.Conn, rpc.None{})
	if err != nil {
		return nil, err
	}
	found, err := subject.Resolve.Call(ctx, e.Conn, subject.Selection{Target: subject.TargetOf("*", "glob")})
	return slices.DeleteFunc(found.Matched, func(id subject.MinionID) bool {
		return all[id] != "" || a.excludes(id)
	}), err
}

func versions(ctx context.Context, e *Env, _ function.None) (*value.Dict, error) {
	numbers := func(text string) (parts []int) {
		text, _, _ = strings.Cut(text, "+")
		for part := range strings.SplitSeq(text, ".") {
			n, _ := strconv.Atoi(part)
			parts = append(parts, n)
		}
		return parts
	}
	outcomes, err := e.execute(ctx,
		subject.JobRequest{Target: subject.TargetOf("*", "glob"), Function: wire.Marshal("test.version")}, timeoutArgs{})
	result := value.NewDict()
	for _, outcome := range outcomes {
		var label string
		var theirs any = outcome.Return.Text("return")
		if outcome.Retcode() != 0 {
			label, theirs = "Minion offline", false
		} else {
			switch slices.Compare(numbers(outcome.Return.Text("return")), numbers(version.Salt)) {
			case -1:
				label = "Minion requires update"
			case 0:
				label = "Up to date"
			default:
				label = "Minion newer than master"
			}
		}
		if !result.Has(label) {
			result.Set(label, value.NewDict())
		}
		result.Dict(label).Set(outcome.Minion, theirs)
	}
	result.Set("Master", version.Salt)
	return result, err
}
