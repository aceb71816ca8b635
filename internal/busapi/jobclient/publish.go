package jobclient

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
)

// Publisher publishes a job.
type Publisher func(context.Context, subject.JobRequest) (subject.Published, error)

// ErrJIDTaken means that a user chose the id of someone else's job.
var ErrJIDTaken = errors.New("the job id is taken, so choose another or none")

// PublishFor is Publish for an edge. Publish answers a known id with that job, and
// checks no access, which would let a user follow the returns of anyone's job.
func PublishFor(ctx context.Context, c *rpc.Conn, request subject.JobRequest) (subject.Published, error) {
	own := func() error {
		job, err := subject.GetJob.Call(ctx, c, request.JID)
		if job != nil && !job.Caller.Is(request.Caller) {
			return ErrJIDTaken
		}
		return err
	}
	if request.JID == "" {
		return subject.Publish.Call(ctx, c, request)
	}
	if at, ok := wire.JIDTime(request.JID); ok && at.After(time.Now()) { // the master may yet give it out
		return subject.Published{}, fmt.Errorf("%w: one that reads as a time must lie in the past, in UTC", ErrJIDTaken)
	}
	if err := own(); err != nil {
		return subject.Published{}, err
	}
	published, err := subject.Publish.Call(ctx, c, request)
	if err == nil {
		err = own() // the other job may have come in between
	}
	if err != nil {
		return subject.Published{}, err
	}
	return published, nil
}
