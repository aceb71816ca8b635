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
func ResultPages(ctx context.Context, c *rpc.Conn, result subject.RunnerResult) iter.Seq2[wire.Raw, error] {
	return func(yield func(wire.Raw, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		ask := func(renew bool) (subject.ResultPage, error) {
			query := subject.ResultQuery{Token: result.More.Token, Renew: renew}
			return subject.ReadResult.CallNode(ctx, c, result.More.Node, query)
		}
		go func() {
			for sleep.For(ctx, subject.ResultLease/4) {
				_, _ = ask(true) // the next page tells of a failure
			}
		}()
		page := subject.ResultPage{Entries: result.Value}
		for yield(page.Entries, nil) && !page.Last {
			var err error
			if page, err = ask(false); err != nil {
				yield(nil, fmt.Errorf("the output is incomplete: %w", err))
				return
			}
		}
	}
}
