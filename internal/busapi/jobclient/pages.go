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
// With repeat the master keeps them for another loop. A page is good only until the next.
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
		pages := laterPages(ctx, c, result.More, repeat)
		if comesPacked(result.More) {
			pages = unpacked(pages)
		}
		for page, err := range pages {
			if err != nil {
				yield(nil, fmt.Errorf("the output is incomplete: %w", err))
				return
			}
			if !yield(page, nil) {
				return
			}
		}
	}
}

func comesPacked(more subject.MoreResult) bool { return more.Packed && more.Narrowing == nil }

func laterPages(ctx context.Context, c *rpc.Conn, more subject.MoreResult, repeat bool) iter.Seq2[wire.Raw, error] {
	return func(yield func(wire.Raw, error) bool) {
		for {
			page, end, err := nextPage(ctx, c, more, repeat)
			if end && err == nil || !yield(page, err) || err != nil {
				return
			}
		}
	}
}

// unpackedBytes is where a page of unpacked values ends.
const unpackedBytes = 64 << 10

// unpacked turns the pages of subject.ReadPackedResult into plain ones, of which each takes the place of the last.
func unpacked(pages iter.Seq2[wire.Raw, error]) iter.Seq2[wire.Raw, error] {
	return func(yield func(wire.Raw, error) bool) {
		var values, plain []byte
		for page, err := range pages {
			if err != nil {
				yield(nil, err)
				return
			}
			for entries := wire.Entries(page); len(entries) > 0; {
				var n int
				if n, values, err = unpackSome(entries, values[:0]); err != nil {
					yield(nil, err)
					return
				}
				plain = wire.Append(plain[:0], entries[:n])
				if !yield(plain, nil) {
					return
				}
				entries = entries[n:]
			}
		}
	}
}

// unpackSome replaces the first n values by what they hold, which it appends to a buffer.
func unpackSome(entries wire.Fields, buffer []byte) (n int, _ []byte, _ error) {
	for ; n < len(entries) && len(buffer) < unpackedBytes; n++ {
		v, err := subject.UnpackInto(buffer[len(buffer):], entries[n].Value.Bytes(), subject.MaxEvent)
		if err != nil {
			return 0, nil, fmt.Errorf("the value of %s: %w", entries[n].Key, err)
		}
		entries[n].Value = v
		buffer = append(buffer, v...) // it is there already, unless the buffer has to grow
	}
	return n, buffer, nil
}

func nextPage(ctx context.Context, c *rpc.Conn, more subject.MoreResult, repeat bool) (_ wire.Raw, end bool, _ error) {
	query := subject.ResultQuery{Token: more.Token, Repeat: repeat}
	if more.Narrowing == nil {
		endpoint := subject.ReadResult
		if more.Packed {
			endpoint = subject.ReadPackedResult
		}
		page, err := endpoint.CallNode(ctx, c, more.Node, query)
		return page, !page.Truth(), err
	}
	narrowed := subject.NarrowedQuery{Query: query, Narrowing: *more.Narrowing}
	page, err := subject.ReadResultFor.CallNode(ctx, c, more.Node, narrowed)
	return page.Entries, page.End, err
}
