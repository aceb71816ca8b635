package subject

import (
	"errors"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/protocol/wire"
)

// ReadResult gives the next entries of a runner's result, in the order of their keys.
var ReadResult = rpc.NewEndpoint[ResultQuery, ResultPage]("runners.result")

// ResultLease is how long a master keeps the rest of a result after its caller's last query.
const ResultLease = time.Minute

// ErrResultGone answers a query that comes later than that.
var ErrResultGone = errors.New("the rest of the result is gone, since this command was suspended for over a minute: " +
	"run it again")

// MoreResult says where the rest of a result waits.
type MoreResult struct {
	Node  rpc.BootID
	Token string
}

// ResultQuery asks for a page, or with Renew only for more time.
type ResultQuery struct {
	Token string
	Renew bool
}

// ResultPage answers a ResultQuery.
type ResultPage struct {
	Entries wire.Raw // a map
	Last    bool
}

// EncodedSize implements rpc.Sized.
func (p ResultPage) EncodedSize() int { return fieldsSize + len(p.Entries) }
