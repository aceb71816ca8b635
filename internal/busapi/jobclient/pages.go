package jobclient

import (
	"context"
	"fmt"
	"iter"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/sys/sleep"
)

// ResultPages yields the pages of a result that has more. The loop may take any time, as when it writes to a pager.
// With repeat the master keeps them for another loop.
func ResultPages(
	ctx context.Context, c *rpc.Conn, result subject.RunnerResult, repeat bool,
) iter.Seq2[wire.Raw, error] {
	return func(yield func(wire.Raw, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		ask := func(renew bool) (wire.Raw, error) {
			query := subject.ResultQuery{Token: result.More.Token, Renew: renew, Repeat: repeat}
			return subject.ReadResult.CallNode(ctx, c, result.More.Node, query)
		}
		go func() {
			for sleep.For(ctx, subject.ResultLease/4) {
				_, _ = ask(true) // the next page tells of a failure
			}
		}()
		if len(result.More.Path) == 0 && !yield(result.Value, nil) {
			return
		}
		for {
			page, err := ask(false)
			if err != nil {
				yield(nil, fmt.Errorf("the output is incomplete: %w", err))
				return
			}
			if !page.Truth() || !yield(page, nil) {
				return
			}
		}
	}
}
