package usersocket

import (
	"context"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/busapi/usersocket"
	"github.com/natron-salt/natron/internal/protocol/wire"
)

func (v *session) run(ctx context.Context, who subject.Viewer, asked subject.RunnerCall) (subject.RunnerResult, error) {
	if err := rewrite(&asked.Args); err != nil {
		return subject.RunnerResult{}, err
	}
	result, err := subject.RunFor.Call(ctx, v.edge.conn, subject.RunnerCall{
		Caller: who.Caller, Function: asked.Function, Wheel: asked.Wheel, Args: asked.Args, Async: asked.Async,
		Follows: asked.Follows, Pages: asked.Pages,
	})
	v.mu.Lock()
	defer v.mu.Unlock()
	v.more = result.More
	result.More.Node = usersocket.ProxyName
	return result, err
}

var errForeignPage = subject.Refused("this command was given no such result")

// ownResult admits a request for a page of the last runner's result, and returns how that has to be read.
func (v *session) ownResult(ctx context.Context, query subject.ResultQuery) (subject.MoreResult, error) {
	v.mu.Lock()
	more := v.more
	v.mu.Unlock()
	if more.Token == "" || more.Token != query.Token {
		return more, errForeignPage
	}
	return more, v.AcquireSlot(ctx, "pages")
}

// readPages serves the pages of a result that the user may see whole.
func (v *session) readPages(
	endpoint rpc.Endpoint[subject.ResultQuery, wire.Raw],
) func(context.Context, subject.Viewer, subject.ResultQuery) (wire.Raw, error) {
	return func(ctx context.Context, _ subject.Viewer, query subject.ResultQuery) (wire.Raw, error) {
		more, err := v.ownResult(ctx, query)
		if err != nil {
			return nil, err
		}
		if more.Narrowing != nil && !query.Renew {
			return nil, errForeignPage
		}
		return endpoint.CallNode(ctx, v.edge.conn, more.Node, query)
	}
}

// readNarrowedPage goes by the narrowing that the master gave, whatever the user names.
func (v *session) readNarrowedPage(
	ctx context.Context, _ subject.Viewer, asked subject.NarrowedQuery,
) (subject.NarrowedPage, error) {
	more, err := v.ownResult(ctx, asked.Query)
	if err != nil {
		return subject.NarrowedPage{}, err
	}
	if more.Narrowing == nil {
		return subject.NarrowedPage{}, errForeignPage
	}
	asked.Narrowing = *more.Narrowing
	return subject.ReadResultFor.CallNode(ctx, v.edge.conn, more.Node, asked)
}
