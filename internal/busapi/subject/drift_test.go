package subject

import (
	"testing"

	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

func TestPendingStatesAreFoundInEachFormOfReturn(t *testing.T) {
	run := func(result, changes any) *value.Dict {
		return value.NewDict("a_|-b_|-c_|-d", value.NewDict("result", result, "changes", changes))
	}
	pending := run(nil, nil)
	for want, returns := range map[bool][]any{
		true: {
			pending, value.NewList(true, pending), value.NewDict("state.apply", pending),
			value.NewDict("data", value.NewDict("master", pending), "outputter", "highstate"),
		},
		false: {nil, run(true, nil), run(false, nil), run(true, pending), value.NewDict("a", value.NewDict("result", nil))},
	} {
		for _, returned := range returns {
			if HasPendingStates(wire.Fields{{Key: "return", Value: wire.Marshal(returned)}}) != want {
				t.Errorf("%s: want %v", value.Repr(returned), want)
			}
		}
	}
}
