package subject

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
)

// A batch starts in two requests, so that a caller who gives up during the roll call has started nothing.
var (
	// PrepareBatch stores a job without sending it, and finds out which of its minions answer.
	PrepareBatch = rpc.NewEndpoint[BatchRequest, Batch]("rollouts.prepare-batch")
	// StartBatch starts what PrepareBatch has answered with. It is safe to repeat.
	StartBatch = rpc.NewEndpoint[Batch, rpc.None]("rollouts.start-batch")
)

// BatchRequest asks for a job that runs on some minions at a time.
// If the job has the id of a batch that has been started, that batch is the answer.
type BatchRequest struct {
	Job     JobRequest
	Options BatchOptions
}

// BatchOptions say how a batch goes through its minions.
type BatchOptions struct {
	// Size is a number or a percentage, or several with commas between them. All but the last are one stage each.
	Size string `msgpack:"size"`
	// Wait passes before a finished minion's place is taken.
	Wait time.Duration `msgpack:"wait,omitempty"`
	// Gather is a minion's time to say whether it is still running the job.
	Gather time.Duration `msgpack:"gather,omitempty"`
	// FailHard halts at the first failure, and MaxFailures at a number or a percentage of them.
	FailHard    bool   `msgpack:"failhard,omitempty"`
	MaxFailures string `msgpack:"max_failures,omitempty"`
	// MayFail are minions whose failures do not count for MaxFailures.
	MayFail []MinionID `msgpack:"may_fail,omitempty"`
	// RequireAll starts nothing unless every targeted minion answers.
	RequireAll bool `msgpack:"require_all,omitempty"`
	// By is "" or BySite.
	By string `msgpack:"by,omitempty"`
	// Attended says that a command waits for it.
	Attended bool `msgpack:"attended,omitempty"`
}

// BySite finishes each site before the next.
const BySite = "site"

// maxStages bounds the sizes of one batch.
const maxStages = 100

// Wanted reports whether the options ask for a batch at all.
func (o BatchOptions) Wanted() bool {
	return o.Size != "" || o.MaxFailures != "" || o.RequireAll || o.By != ""
}

// Completed returns the options as a user has given them, with the size of all minions at once if they have none.
func (o BatchOptions) Completed() (BatchOptions, error) {
	if o.Size == "" && o.By == "" && o.MaxFailures != "" {
		return o, errors.New("a limit on failures needs a batch size, or all minions would have started by then")
	}
	o.Size = cmp.Or(o.Size, "100%")
	return o, o.Check()
}

// Check returns what is wrong with the options.
func (o BatchOptions) Check() error {
	if _, err := o.Sizes(1); err != nil {
		return err
	}
	if _, err := o.FailureLimit(1); err != nil {
		return err
	}
	if o.By != "" && o.By != BySite {
		return fmt.Errorf("a batch cannot go by %.100q: the only choice is %s", o.By, BySite)
	}
	return nil
}

// Sizes returns the size of each stage, for n minions.
func (o BatchOptions) Sizes(n int) (sizes []int, _ error) {
	if strings.Count(o.Size, ",") >= maxStages {
		return nil, fmt.Errorf("a batch may have up to %d sizes: the last one holds for all that is left", maxStages)
	}
	for text := range strings.SplitSeq(o.Size, ",") {
		size, ok := share(text, n)
		if written, _ := share(text, 1); !ok || written == 0 {
			return nil, fmt.Errorf("Invalid batch data sent: %.200s. Data must be in the form of %%10, 10%% or 3", o.Size)
		}
		sizes = append(sizes, max(int(size), 1))
	}
	return sizes, nil
}

// FailureLimit returns the number of failures at which MaxFailures halts a batch of n minions, or 0 for none.
func (o BatchOptions) FailureLimit(n int) (int, error) {
	if o.MaxFailures == "" {
		return 0, nil
	}
	limit, ok := share(o.MaxFailures, n)
	if !ok {
		return 0, fmt.Errorf("%.100q is no limit on failures: give a number such as 3, or a percentage such as 10%%",
			o.MaxFailures)
	}
	return max(int(math.Ceil(limit)), 1), nil
}

// share reads a whole number, or a percentage of n.
func share(text string, n int) (float64, bool) {
	number, err := strconv.ParseFloat(strings.Trim(text, "% "), 64)
	if err != nil || !(number >= 0) {
		return 0, false
	}
	if strings.Contains(text, "%") {
		return min(number, 100) * float64(n) / 100, true
	}
	return min(number, math.MaxInt32), number == math.Trunc(number)
}

// Batch is a batch that is ready to start. JID is empty if nothing matched.
type Batch struct {
	Caller  Caller       `msgpack:"caller"`
	JID     JID          `msgpack:"jid"`
	Options BatchOptions `msgpack:"options"`
	// Up have answered the roll call. Down have not, and are not sent the job.
	Up   []MinionID `msgpack:"up"`
	Down []Silence  `msgpack:"down,omitempty"`
	// Resolution has no Matched, Away or Plan.
	Resolution Resolution `msgpack:"resolution"`
	// Cursor is where to follow its returns from, on the master that has answered.
	Cursor uint64 `msgpack:"cursor,omitempty"`
	// KnownRetries is that of its request.
	KnownRetries int `msgpack:"known_retries,omitempty"`
}

// Ending is the end of a batch's job on one minion.
type Ending struct {
	Minion  MinionID `msgpack:"id"`
	Retcode int      `msgpack:"retcode,omitempty"`
	// Drift says that it was a dry run that would change something.
	Drift bool `msgpack:"drift,omitempty"`
	// Silence says why it did not return, and is "" if it did.
	Silence string `msgpack:"silence,omitempty"`
}

// Halt is why a batch starts no further minion.
type Halt struct {
	Reason HaltReason `msgpack:"reason"`
	// Text says the same to a user.
	Text string `msgpack:"text"`
}

// HaltReason is the reason in a batch's halted event.
type HaltReason string

// The reasons. The first four are Salt's.
const (
	HaltStop        HaltReason = "stop"
	HaltFailHard    HaltReason = "failhard"
	HaltStale       HaltReason = "stale"
	HaltCorrupt     HaltReason = "corrupt"
	HaltMaxFailures HaltReason = "max_failures"
	HaltRequireAll  HaltReason = "require_all"
	HaltUnreachable HaltReason = "unreachable"
	HaltRefused     HaltReason = "refused"
)

// BatchStatus counts the minions of a batch.
type BatchStatus struct {
	Total    int `msgpack:"total"`
	Size     int `msgpack:"size"`
	Returned int `msgpack:"returned"`
	// Errors counts those of Returned with a status other than 0, and Drift those with pending states.
	Errors  int `msgpack:"errors"`
	Drift   int `msgpack:"drift,omitempty"`
	Silent  int `msgpack:"silent"`
	Pending int `msgpack:"pending"`
	// Active are at work.
	Active  []MinionID   `msgpack:"active,omitempty"`
	Options BatchOptions `msgpack:"options"`
}

// BatchDriver returns what Salt calls the driver of a batch that a command waits for, or does not.
func BatchDriver(attended bool) string {
	if attended {
		return "cli"
	}
	return "master"
}
