package usersocket

import (
	"context"
	"fmt"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

// ServeReaders answers the outside programs that have dialled bus.listen with bus/client. They run things as users do,
// with the grants of their credential, and read events within its scope.
func ServeReaders(conn *rpc.Conn, log hclog.Logger) error {
	edge := &Edge{conn: conn, log: log}
	serve := func(ctx context.Context, call subject.ReaderCall) (rpc.Encoded, error) {
		r := &reader{Reader: call.Reader, session: &session{edge: edge, jobs: map[subject.JID]bool{}}}
		r.viewer.Caller = subject.Caller{User: r.Name, Login: subject.LoginReader, Grants: r.Grants}
		handle := r.handlers()[call.Endpoint]
		if handle == nil {
			return nil, rpc.Errorf(rpc.Forbidden, "%.100s is not open to a reader", call.Endpoint)
		}
		return handle(ctx, call.Body)
	}
	return rpc.ServeEncoded(subject.AsReader, conn, 8192, serve)
}

// reader is the session of one request.
type reader struct {
	subject.Reader
	*session
}

type handlers map[string]func(context.Context, []byte) ([]byte, error)

func offer[Q, R any](
	r *reader, all handlers, e rpc.Endpoint[Q, R], handle func(context.Context, subject.Viewer, Q) (R, error),
) {
	all[e.Name()] = e.Forwarded(r.edge.log, admitted(r.session, handle))
}

func (r *reader) handlers() handlers {
	all := handlers{}
	offer(r, all, subject.Publish, r.publish)
	offer(r, all, subject.RunRunner, r.run)
	offer(r, all, subject.Follow, r.followOwn)
	offer(r, all, subject.Check, r.checkOwn)
	offer(r, all, subject.ReplayEvents, r.replayInScope)
	offer(r, all, subject.FollowEvents, r.followInScope)
	offer(r, all, subject.ForgetFollower, r.forget)
	return all
}

// claim makes a job the session's own, if the reader has published it.
func (r *reader) claim(ctx context.Context, jid subject.JID) error {
	job, err := subject.GetJob.Call(ctx, r.edge.conn, jid)
	if err == nil && (job == nil || !job.Caller.Is(r.viewer.Caller)) {
		err = subject.Refused(fmt.Sprintf("the reader %s did not publish the job %.150q", r.Name, jid))
	}
	r.jobs[jid] = err == nil
	return err
}

func (r *reader) followOwn(ctx context.Context, _ subject.Viewer, request subject.FollowRequest) (subject.Page, error) {
	if err := r.claim(ctx, request.JID); err != nil {
		return subject.Page{}, err
	}
	return subject.Follow.Call(ctx, r.edge.conn, request)
}

func (r *reader) checkOwn(
	ctx context.Context, who subject.Viewer, request subject.CheckRequest,
) ([]subject.JobState, error) {
	if err := r.claim(ctx, request.JID); err != nil {
		return nil, err
	}
	return r.check(ctx, who, request)
}

func (r *reader) replayInScope(ctx context.Context, _ subject.Viewer, query subject.ReplayQuery) (subject.Replay, error) {
	if err := (subject.Scope{Tags: query.Tags}).Check(); err != nil {
		return subject.Replay{}, err
	}
	query.Scope = r.Scope
	return subject.ReplayEvents.Call(ctx, r.edge.conn, query)
}

func (r *reader) followInScope(
	ctx context.Context, _ subject.Viewer, query subject.FollowQuery,
) (subject.Followed, error) {
	if err := (subject.Scope{Tags: query.Tags}).Check(); err != nil {
		return subject.Followed{}, err
	}
	query.Owner, query.Scope = r.Owner(), r.Scope
	page, err := subject.FollowEvents.Call(ctx, r.edge.conn, query)
	if err != nil && rpc.CodeOf(err) == "" {
		err = rpc.Errorf(rpc.Unavailable, "%v", err)
	}
	return page, err
}

func (r *reader) forget(ctx context.Context, _ subject.Viewer, query subject.FollowQuery) (rpc.None, error) {
	return subject.ForgetFollower.Call(ctx, r.edge.conn, subject.FollowQuery{Owner: r.Owner(), Name: query.Name})
}
