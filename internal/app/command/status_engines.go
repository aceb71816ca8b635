package command

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/python/value"
)

// engineStates are the engines of a cluster, as `natron status` shows them.
type engineStates []subject.EngineState

func listEngines(ctx context.Context, conn *rpc.Conn) (engineStates, error) {
	states, err := subject.ListEngines.Call(ctx, conn, rpc.None{})
	if errors.Is(err, rpc.ErrNoService) { // there are none
		return nil, nil
	}
	return states, err
}

func engineStateName(e subject.EngineState) string {
	switch {
	case !e.Held:
		return "standby"
	case e.Fault != "":
		return "failing"
	}
	return "running"
}

func (all engineStates) warnings() (warnings []string) {
	for _, e := range all {
		if e.Fault != "" {
			warnings = append(warnings, fmt.Sprintf("the engine %s keeps stopping on %s: %s", e.Name, e.Master, e.Fault))
		}
	}
	return warnings
}

func (all engineStates) value() *value.List {
	list := value.NewList()
	for _, e := range all {
		list.Append(value.NewDict("name", e.Name, "master", e.Master, "state", engineStateName(e),
			"since", moment(e.Since), "restarts", e.Restarts))
	}
	return list
}

func (all engineStates) draw(w io.Writer) {
	if len(all) > 0 {
		fmt.Fprintln(w, "\nENGINE\tMASTER\tSTATE\tSINCE\tRESTARTS")
	}
	for _, e := range all {
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%d\n", e.Name, e.Master, engineStateName(e), moment(e.Since), e.Restarts)
	}
}
