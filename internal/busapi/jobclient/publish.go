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

// checkPast refuses an id that the master may yet give out.
func checkPast(jid subject.JID) error {
	if at, ok := wire.JIDTime(jid); ok && at.After(time.Now()) {
		return fmt.Errorf("%w: one that reads as a time must lie in the past, in UTC", ErrJIDTaken)
	}
	return nil
}

// CheckNewJID refuses an id that a caller has chosen if it is, or may become, that of another job.
func CheckNewJID(ctx context.Context, c *rpc.Conn, jid subject.JID) error {
	if job, err := subject.GetJob.Call(ctx, c, jid); err != nil {
		return err
	} else if job != nil {
		return ErrJIDTaken
	}
	return checkPast(jid)
}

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
	if err := checkPast(request.JID); err != nil {
		return subject.Published{}, err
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
