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
		go func() {
			for sleep.For(ctx, subject.ResultLease/4) {
				renewal := subject.ResultQuery{Token: result.More.Token, Renew: true}
				_, _ = subject.ReadResult.CallNode(ctx, c, result.More.Node, renewal) // the next page tells of a failure
			}
		}()
		if len(result.More.Path) == 0 && !yield(result.Value, nil) {
			return
		}
		for {
			page, end, err := nextPage(ctx, c, result.More, repeat)
			if err != nil {
				yield(nil, fmt.Errorf("the output is incomplete: %w", err))
				return
			}
			if end || !yield(page, nil) {
				return
			}
		}
	}
}

func nextPage(ctx context.Context, c *rpc.Conn, more subject.MoreResult, repeat bool) (_ wire.Raw, end bool, _ error) {
	query := subject.ResultQuery{Token: more.Token, Repeat: repeat}
	if more.Narrowing == nil {
		page, err := subject.ReadResult.CallNode(ctx, c, more.Node, query)
		return page, !page.Truth(), err
	}
	narrowed := subject.NarrowedQuery{Query: query, Narrowing: *more.Narrowing}
	page, err := subject.ReadResultFor.CallNode(ctx, c, more.Node, narrowed)
	return page.Entries, page.End, err
}
