package orchestrate

import (
	"cmp"
	"context"
	"math/big"
	"slices"
	"time"

	"github.com/natron-salt/natron/internal/busapi/jobclient"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/state"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

const catchUpTime = 5 * time.Second

func waitForEvent(ctx context.Context, s step, a struct {
	Tag     string  `arg:"name,required"`
	IDs     []any   `arg:"id_list,required"`
	Field   string  `arg:"event_id" default:"id"`
	Timeout float64 `arg:"timeout" default:"300"`
	Node    string  `arg:"node" default:"master"`
},
) (result state.Result, _ error) {
	if a.Node != "master" {
		return result, function.Invalid("only the master's events can be waited for: leave out node")
	}
	if s.Test {
		return state.Would("Orchestration would wait for event '%s'", a.Tag), nil
	}
	started, err := s.startChild(ctx, "start")
	if err != nil {
		return result, err
	}
	if s.journal != nil {
		var done func()
		ctx, done = until(ctx, s.journal.stopped)
		defer done()
	}
	start := time.Now().Add(-started.age)
	missing := slices.Clone(a.IDs)
	seen := value.NewList()
	deadline := start.Add(time.Duration(min(a.Timeout, 1e9) * float64(time.Second)))
	if started.resumed { // the events that have come meanwhile must be read, however late it is
		deadline = time.Now().Add(max(time.Until(deadline), catchUpTime))
	}
	limited, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	if len(missing) > 0 {
		for e, err := range (jobclient.Reading{Tags: []string{a.Tag}, Since: start}).Events(limited, s.host.Conn) {
			if err != nil && (time.Now().Before(deadline) || ctx.Err() != nil) {
				return result, cmp.Or(context.Cause(ctx), err)
			}
			data, _ := e.Data.Value().(*value.Dict)
			got := data.Get(a.Field)
			if got == nil {
				got = data.Dict("data").Get(a.Field)
			}
			ids, isList := value.Items(got)
			if !isList {
				ids = []any{got}
			}
			if bare, _ := subject.Split(e.Sender); e.Via != "" && got == bare {
				// A site's minion, which id_list may name as id@site.
				ids = append(ids, e.Sender)
			}
			missing = slices.DeleteFunc(missing, func(id any) bool {
				found := id != nil && slices.ContainsFunc(ids, func(v any) bool { return sameID(id, v) })
				if found {
					seen.Append(id)
				}
				return found
			})
			if len(missing) == 0 {
				break
			}
		}
	}
	result = state.OK("All events seen in %s seconds.", value.FormatFloat(time.Since(start).Seconds()))
	if len(missing) > 0 {
		result = state.Fail("Timeout value reached.")
		result.Warnings = []string{"no event came for " + value.Repr(value.NewList(missing...))}
	}
	if seen.Len() > 0 {
		result = result.With("minions_seen", seen)
	}
	return result, nil
}

// sameID reports whether an event's value is an entry of id_list. YAML reads the minion 101 as a number, and msgpack
// carries a number beyond 64 bits, such as a job id, as text. So a whole number also equals its digits.
func sameID(listed, got any) bool {
	listed = wire.Marshal(listed).Value() // what an event makes of it
	return value.Equal(listed, got) || isDigitsOf(listed, got) || isDigitsOf(got, listed)
}

func isDigitsOf(text, number any) bool {
	switch number.(type) {
	case int, *big.Int:
		return text == value.Str(number)
	}
	return false
}
