package usersocket

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/natron-salt/natron/internal/busapi/jobclient"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/busapi/usersocket"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/fnmatch"
)

// maxTimeout bounds how long a user's job can be delivered, and how long it can have minions asked.
const maxTimeout = time.Hour

// session is one connection of a user.
type session struct {
	*usersocket.User
	edge *Edge

	mu     sync.Mutex
	viewer subject.Viewer // zero until a greeting is admitted
	token  string
	jobs   map[subject.JID]bool // those that it has published
	more   subject.MoreResult   // of its last runner
}

// maxJobs bounds the jobs of one connection.
const maxJobs = 1 << 20

func newSession(e *Edge, g *usersocket.User) *session {
	v := &session{User: g, edge: e, jobs: map[subject.JID]bool{}}
	usersocket.Serve(g, usersocket.Greet, v.greet)
	usersocket.Serve(g, subject.Publish, admitted(v, v.publish))
	usersocket.Serve(g, subject.Follow, admitted(v, v.follow))
	usersocket.Serve(g, subject.Check, admitted(v, v.check))
	usersocket.Serve(g, subject.Resolve, admitted(v, v.resolve))
	usersocket.Serve(g, subject.RunRunner, admitted(v, v.run))
	usersocket.Serve(g, subject.ReadResult, admitted(v, v.readPages(subject.ReadResult)))
	usersocket.Serve(g, subject.ReadPackedResult, admitted(v, v.readPages(subject.ReadPackedResult)))
	usersocket.Serve(g, subject.ReadResultFor, admitted(v, v.readNarrowedPage))
	usersocket.Serve(g, subject.PrepareBatch, admitted(v, v.prepareBatch))
	usersocket.Serve(g, subject.StartBatch, admitted(v, v.startBatch))
	usersocket.Serve(g, subject.FollowRollout, admitted(v, v.followRollout))
	usersocket.Serve(g, subject.ControlRollout, admitted(v, v.stopRollout))
	usersocket.Serve(g, subject.PlanRetry, admitted(v, v.planRetry))
	usersocket.Serve(g, subject.DescribeSight, admitted(v, v.describeSight))
	usersocket.Serve(g, subject.ReplayEvents, admitted(v, v.replay))
	return v
}

func (v *session) greet(ctx context.Context, given subject.Credentials) (admission subject.Admission, err error) {
	given.From = origin(v.UID)
	if given.Token != "" || given.Login != "" {
		admission, err = subject.LogIn.Call(ctx, v.edge.conn, given)
	} else {
		admission.Caller, err = v.edge.localCaller(ctx, v.UID)
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	v.viewer, v.token, v.more = subject.Viewer{}, "", subject.MoreResult{}
	clear(v.jobs)
	if err == nil && admission.Denial.Reason == "" {
		v.viewer = subject.Viewer{Caller: admission.Caller, Token: admission.Token.ID}
		v.token = given.Token + admission.Secret
	}
	return admission, err
}

// admitted lets a handler serve a user who has greeted, for as long as the user's token is good.
func admitted[Q, R any](
	v *session, handle func(context.Context, subject.Viewer, Q) (R, error),
) func(context.Context, Q) (R, error) {
	return func(ctx context.Context, request Q) (reply R, err error) {
		v.mu.Lock()
		viewer, token := v.viewer, v.token
		v.mu.Unlock()
		if viewer.Caller.Login == "" {
			return reply, errors.New("the connection has not been admitted")
		}
		if token != "" {
			admission, err := subject.LogIn.Call(ctx, v.edge.conn, subject.Credentials{
				Token: token, From: viewer.Caller.From,
			})
			if err != nil {
				return reply, err
			}
			if admission.Denial.Reason != "" {
				return reply, errors.New(admission.Denial.Reason)
			}
		}
		return handle(ctx, viewer, request)
	}
}

// rewrite encodes values anew.
// They are spliced into the job as they are, so stray bytes behind one could add a field to it.
func rewrite(values ...*wire.Raw) error {
	for _, raw := range values {
		if len(*raw) > 0 {
			decoded, err := wire.Unmarshal(*raw)
			if err != nil {
				return fmt.Errorf("the request is damaged: %w", err)
			}
			*raw = wire.Marshal(decoded)
		}
	}
	return nil
}

// requestOf returns the fields of a request that a user may set.
func requestOf(who subject.Viewer, asked subject.JobRequest) (subject.JobRequest, error) {
	request := subject.JobRequest{
		Caller: who.Caller, JID: asked.JID,
		Target: subject.Target{
			Expression: asked.Target.Expression, Type: asked.Target.Type, Delimiter: asked.Target.Delimiter,
		},
		Function: asked.Function, Args: asked.Args, Returner: asked.Returner, Extra: asked.Extra,
		Timeout: min(asked.Timeout, maxTimeout), QueueFor: asked.QueueFor,
		Retries: asked.Retries, KnownRetries: asked.KnownRetries,
	}
	err := rewrite(&request.Target.Expression, &request.Function, &request.Args, &request.Extra)
	return request, err
}

func (v *session) publish(
	ctx context.Context, who subject.Viewer, asked subject.JobRequest,
) (subject.Published, error) {
	request, err := requestOf(who, asked)
	if err != nil {
		return subject.Published{}, err
	}
	v.mu.Lock()
	full := len(v.jobs) >= maxJobs
	v.mu.Unlock()
	if full {
		return subject.Published{}, fmt.Errorf("one command may publish %d jobs", maxJobs)
	}
	published, err := jobclient.PublishFor(ctx, v.edge.conn, request)
	v.mu.Lock()
	defer v.mu.Unlock()
	if published.JID != "" {
		v.jobs[published.JID] = true
	}
	return published, err
}

func (v *session) own(jid subject.JID) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	if !v.jobs[jid] {
		return subject.Refused(fmt.Sprintf("this command did not publish the job %.150q", jid))
	}
	return nil
}

func (v *session) follow(ctx context.Context, _ subject.Viewer, request subject.FollowRequest) (subject.Page, error) {
	if err := v.own(request.JID); err != nil {
		return subject.Page{}, err
	}
	if err := v.AcquireSlot(ctx, "returns of "+request.JID); err != nil {
		return subject.Page{}, err
	}
	return subject.Follow.Call(ctx, v.edge.conn, request)
}

func (v *session) check(
	ctx context.Context, _ subject.Viewer, request subject.CheckRequest,
) ([]subject.JobState, error) {
	if err := v.own(request.JID); err != nil {
		return nil, err
	}
	job, err := subject.GetJob.Call(ctx, v.edge.conn, request.JID)
	if job == nil {
		return nil, errors.Join(err, fmt.Errorf("the job %s is not in the store", request.JID))
	}
	request.Minions = slices.DeleteFunc(request.Minions, func(id subject.MinionID) bool {
		_, targeted := slices.BinarySearch(job.Minions, id)
		return !targeted
	})
	request.Timeout = min(request.Timeout, maxTimeout)
	return subject.Check.CallNode(ctx, v.edge.conn, v.edge.conn.Home(), request)
}

// resolve previews a target: it names only minions on which the user holds a grant, and sends them no question.
func (v *session) resolve(
	ctx context.Context, who subject.Viewer, selection subject.Selection,
) (subject.Resolution, error) {
	if err := rewrite(&selection.Target.Expression); err != nil {
		return subject.Resolution{}, err
	}
	found, err := subject.Resolve.Call(ctx, v.edge.conn, subject.Selection{Target: selection.Target, ExactPillar: true})
	if err != nil {
		return subject.Resolution{}, err
	}
	matched, err := subject.Reachable.Call(ctx, v.edge.conn, subject.Reach{Caller: who.Caller, Minions: found.Matched})
	return subject.Resolution{Target: selection.Target, Matched: matched}, err
}

func (v *session) describeSight(ctx context.Context, who subject.Viewer, _ subject.Caller) (subject.Sight, error) {
	return subject.DescribeSight.Call(ctx, v.edge.conn, who.Caller)
}

// replay reads one log as the user may see it, by reading the other from beyond its end.
func (v *session) replay(
	ctx context.Context, who subject.Viewer, query subject.ReplayQuery,
) (page subject.Replay, err error) {
	if query.Locate {
		return subject.ReplayEvents.CallNode(ctx, v.edge.conn, v.edge.conn.Home(), subject.ReplayQuery{
			Locate: true, Since: query.Since, Returns: query.Returns,
		})
	}
	if err := v.AcquireSlot(ctx, fmt.Sprint("events ", query.Returns)); err != nil {
		return page, err
	}
	after := subject.Place{Events: query.After, Returns: math.MaxInt64}
	cursor := func(p subject.Place) uint64 { return p.Events }
	if query.Returns {
		after = subject.Place{Events: math.MaxInt64, Returns: query.After}
		cursor = func(p subject.Place) uint64 { return p.Returns }
	}
	views, err := subject.ReadViews.CallNode(ctx, v.edge.conn, v.edge.conn.Home(), subject.ViewQuery{
		After: after, Timeout: query.Timeout, Viewers: []subject.Viewer{who},
	})
	if err != nil {
		return page, err
	}
	if views.ListOf[0] == subject.ViewEnded {
		return page, errors.New("the token has expired or was revoked: log in again")
	}
	page.Cursor = cursor(views.End)
	page.Missed = views.Missed
	for _, i := range views.Lists[views.ListOf[0]] {
		e := views.Events[i]
		if len(query.Tags) == 0 || slices.ContainsFunc(query.Tags, func(g string) bool {
			return fnmatch.Match(g, e.Event.Tag)
		}) {
			if query.Returns {
				e.Place.Events = 0 // it is not on disk
			}
			page.Events = append(page.Events, subject.Placed{Event: e.Event, Position: e.Place.Events})
		}
	}
	return page, nil
}
