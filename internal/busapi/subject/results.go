package subject

import (
	"errors"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

// ReadResult gives the next entries of a runner's result, in the order of their keys. An empty map is the end.
var ReadResult = rpc.NewEndpoint[ResultQuery, wire.Raw]("runners.result")

// ReadPackedResult is ReadResult with each value as bytes, which are an S2 block of its msgpack.
var ReadPackedResult = rpc.NewEndpoint[ResultQuery, wire.Raw]("runners.packed-result")

// ReadResultFor is ReadResult for a result of RunFor: it takes out of a page what the caller may not see.
var ReadResultFor = rpc.NewEndpoint[NarrowedQuery, NarrowedPage]("access.result")

// ResultLease is how long a master keeps the rest of a result after its caller's last query.
const ResultLease = time.Minute

// ErrResultGone answers a query that comes later than that.
var ErrResultGone = errors.New("the rest of the result is gone, since this command was suspended for over a minute: " +
	"run it again")

// MoreResult says where the rest of a result waits.
type MoreResult struct {
	Node  rpc.BootID
	Token string
	// Path has the keys that lead to the map which comes in pages. Without any, the result's value is the first page.
	Path []string
	// Narrowing is set if the pages have to be read through ReadResultFor.
	Narrowing *Narrowing
	// Packed says that ReadPackedResult has the pages too.
	Packed bool
}

// Narrowing says who reads the pages of a result, and what they hold.
type Narrowing struct {
	Caller Caller
	// JID is the job whose results they hold, by minion. Without one they hold jobs, by id.
	JID JID
	// Wrapped says that each result is a map, with the value under "return".
	Wrapped bool
}

// NarrowedQuery asks for a page on a caller's behalf.
type NarrowedQuery struct {
	Query     ResultQuery
	Narrowing Narrowing
}

// NarrowedPage is what the caller may see of a page. That can be nothing, also before the end.
type NarrowedPage struct {
	Entries wire.Raw
	End     bool
}

// ResultQuery asks for a page, or with Renew only for more time.
type ResultQuery struct {
	Token string
	Renew bool
	// Repeat has the pages begin again after their end. It is for a result with a Path.
	Repeat bool
}

// Around returns a result that has more, with a value in place of the map that comes in pages.
func (r RunnerResult) Around(inner any) any {
	path := r.More.Path
	if len(path) == 0 {
		return inner
	}
	whole, _ := r.Value.Value().(*value.Dict)
	holder := whole
	for _, key := range path[:len(path)-1] {
		holder = holder.Dict(key)
	}
	holder.Set(path[len(path)-1], inner)
	return whole
}
