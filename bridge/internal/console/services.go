package console

import (
	"errors"
	"net/http"
	"slices"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

// call is a runner or a wheel function with its keywords.
type call struct {
	// client is runner or wheel.
	client, function string
	positional       []any
	keywords         *value.Dict
}

func runner(name string, keywords ...any) call {
	return call{client: "runner", function: name, keywords: value.NewDict(keywords...)}
}

// wheel returns a call for a site below, or for this one if site is "".
func wheel(site, name string, keywords ...any) call {
	c := call{client: "wheel", function: name, keywords: value.NewDict(keywords...)}
	if site != "" {
		c.function, c.positional = subject.SiteWheel, []any{site, name}
	}
	return c
}

func (c call) args() wire.Raw {
	return wire.Marshal(function.Args{Positional: c.positional, Keywords: c.keywords}.Wire())
}

// needClient holds the console to netapi_enable_clients, so that it opens nothing that the API keeps closed.
func (v *visit) needClient(name string) error {
	if slices.Contains(v.cfg.NetapiEnableClients, name) {
		return nil
	}
	return v.edge.Refuse(http.StatusForbidden, "this needs the client "+name+
		": add it to netapi_enable_clients in the master's configuration, and restart `natron api`")
}

// may reports whether the user could make a call. It is for finding out what to show, and leaves no refusal.
func (v *visit) may(c call) bool {
	return slices.Contains(v.cfg.NetapiEnableClients, c.client) && v.allowed(subject.AccessRequest{
		Runner: true, Wheel: c.client == "wheel", Functions: []string{c.function}, Args: []wire.Raw{c.args()},
	})
}

func (v *visit) allowed(request subject.AccessRequest) bool {
	request.Caller, request.Quiet = v.admission.Caller, true
	permission, err := subject.Authorize.Call(v.ctx, v.conn, request)
	return err == nil && permission.Refusal == ""
}

// run makes a call as the user. The master leaves no job for one that only reads.
func (v *visit) run(c call) (subject.RunnerResult, error) {
	if err := v.needClient(c.client); err != nil {
		return subject.RunnerResult{}, err
	}
	result, err := subject.RunFor.Call(v.ctx, v.conn, subject.RunnerCall{
		Caller: v.admission.Caller, Function: c.function, Wheel: c.client == "wheel", Args: c.args(), Unrecorded: true,
	})
	if err == nil && result.Failed {
		err = errors.New(string(result.Value.Bytes()))
	}
	return result, err
}

// report runs a report as the user, and adds its notes to the page.
func report[A, R any](v *visit, r subject.ReportRunner[A, R], args A) (result R, err error) {
	if err := v.needClient("runner"); err != nil {
		return result, err
	}
	result, notes, err := r.Run(v.ctx, v.conn, v.admission.Caller, args)
	v.note(notes...)
	return result, err
}

// note adds lines to the top of the page, each once.
func (v *visit) note(lines ...string) {
	for _, line := range lines {
		if line != "" && !slices.Contains(v.notes, sentence(line)) {
			v.notes = append(v.notes, sentence(line))
		}
	}
}
