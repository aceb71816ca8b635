package client

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"iter"
	"time"

	"github.com/natron-salt/natron/internal/busapi/jobclient"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
)

// ErrNoMatch means that no minion matches a job's target, so that nothing was sent.
var ErrNoMatch = errors.New("no minions matched the target")

// Job is a function to run on minions.
type Job struct {
	Target string
	// TargetType is Salt's tgt_type, such as "grain" or "compound".
	// The default is "glob". A "list" has commas between its ids.
	TargetType string
	Function   string
	// As in Salt, a minion takes a text of the form name=value in Args for a keyword. Pass untrusted text in Kwargs.
	Args   []any
	Kwargs map[string]any
	// Timeout passes before silent minions are asked whether they are still at work.
	// The default is the master's timeout option, and 5 s after DialRemote.
	Timeout time.Duration
}

// Result is what one minion did with a job.
type Result struct {
	JID    string
	Minion string
	// Return is nil for a minion that did not return, and Silence then says why.
	Return  json.RawMessage
	Silence string
	// Retcode is 0 for success, and 1 for a minion that did not return.
	Retcode int
}

// Start sends a job and returns its id. The event salt/job/JID/done tells how it ended.
func (c *Client) Start(ctx context.Context, job Job) (jid string, err error) {
	published, _, err := c.publish(ctx, job)
	return published.JID, err
}

// Run sends a job, and yields one result for each minion as it comes. A minion
// that is still at work is waited for. An error is the last thing yielded.
func (c *Client) Run(ctx context.Context, job Job) iter.Seq2[Result, error] {
	return func(yield func(Result, error) bool) {
		published, conn, err := c.publish(ctx, job)
		if err != nil {
			yield(Result{}, err)
			return
		}
		timeouts := c.timeouts
		timeouts.Timeout = cmp.Or(job.Timeout, timeouts.Timeout)
		for outcome, err := range jobclient.Outcomes(ctx, conn, published, timeouts) {
			result := Result{
				JID: published.JID, Minion: outcome.Minion, Silence: outcome.Reason, Retcode: outcome.Retcode(),
			}
			if outcome.Return != nil {
				result.Return = toJSON(outcome.Return.Get("return"))
			}
			if !yield(result, err) {
				return
			}
		}
	}
}

func (c *Client) publish(ctx context.Context, job Job) (published subject.Published, conn *rpc.Conn, err error) {
	request := subject.JobRequest{
		Caller: c.caller, Function: wire.Marshal(job.Function), Timeout: job.Timeout,
		Target: subject.Target{Expression: wire.Marshal(job.Target), Type: cmp.Or(job.TargetType, "glob")},
	}
	if request.Args, err = encodeArgs(job.Args, job.Kwargs); err != nil {
		return published, nil, err
	}
	if conn, err = c.connection(); err != nil {
		return published, nil, err
	}
	if published, err = subject.Publish.Call(ctx, conn, request); err == nil && published.JID == "" {
		err = ErrNoMatch
	}
	return published, conn, err
}
