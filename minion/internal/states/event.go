package states

import (
	"context"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/state"
	"github.com/natron-salt/natron/internal/python/value"
)

type eventArgs struct {
	named
	Data        any         `arg:"data"`
	ShowChanged bool        `arg:"show_changed" default:"true"`
	Sfun        string      `arg:"sfun"`
	Kwargs      *value.Dict `arg:"**kwargs" doc:"As for the function event.send."`
}

func eventStates() []*Func {
	return []*Func{
		function.Define("event.send", "Fire an event, with the name as its tag.", eventSend).Alias("event.fire_master", "event.mod_watch"),
		function.Define("event.wait", "Fire an event only when a watched state changes.", func(context.Context, *Env, eventArgs) (state.Result, error) {
			return state.OK(""), nil
		}).Alias("event.watch"),
	}
}

func eventSend(ctx context.Context, e *Env, a eventArgs) (result state.Result, err error) {
	if result = state.Would("Event would have been fired"); !e.Test {
		var sent any
		sent, err = e.Call(ctx, "event.send", []any{a.Name, a.Data}, a.Kwargs)
		if result = state.OK("Event fired"); sent == false {
			result.Status, result.Warnings = state.Failed, []string{"There is neither a master nor a minion daemon to hear the event."}
		}
	}
	if a.ShowChanged {
		result = result.With("tag", a.Name, "data", a.Data)
	}
	return result, err
}
