package subject

import (
	"bytes"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/protocol/wire"
)

// PendingField stands, among the small fields of a large return, for a value that has pending states.
const PendingField = "_pending"

// HasPendingStates reports whether a return, or a runner's ret event, is of a dry run that would change something.
func HasPendingStates(load wire.Fields) bool {
	const nilResult = "result\xc0" // in msgpack; the search spares other returns from being taken apart
	returned := load.Get("return")
	return load.Has(PendingField) || bytes.Contains(returned, []byte(nilResult)) && holdsPending(returned, runDepth)
}

// runDepth is how far down a run of states can lie. An orchestration has it under "data" and the master's id.
const runDepth = 2

func holdsPending(raw wire.Raw, depth int) bool {
	inner := raw.Items() // the results of several functions
	for _, entry := range wire.Entries(raw) {
		if strings.Count(entry.Key, "_|-") < 3 {
			inner = append(inner, entry.Value)
		} else if state := wire.Entries(entry.Value); state.Has("result") && state.Get("result").IsNil() {
			return true
		}
	}
	return depth > 0 && slices.ContainsFunc(inner, func(item wire.Raw) bool { return holdsPending(item, depth-1) })
}
