package guest

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/natron-salt/natron/internal/bus"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/fnmatch"
)

// maxTimeout bounds how long a guest's job can be delivered, and how long it can have minions asked.
const maxTimeout = time.Hour

// session is one connection of a guest.
type session struct {
	*bus.User
	edge *Edge

	mu     sync.Mutex
	viewer bus.Viewer // zero until a greeting is admitted
	token  string
	jobs   map[bus.JID]bool // those that it has published
}

// maxJobs bounds the jobs of one connection.
const maxJobs = 1 << 20

func newSession(e *Edge, g *bus.User) *session {
	v := &session{User: g, edge: e, jobs: map[bus.JID]bool{}}
	bus.Greet.ServeUser(g, v.greet)
	bus.Publish.ServeUser(g, admitted(v, v.publish))
	bus.Follow.ServeUser(g, admitted(v, v.follow))
	bus.Check.ServeUser(g, admitted(v, v.check))
	bus.Resolve.ServeUser(g, admitted(v, v.resolve))
	bus.RunRunner.ServeUser(g, admitted(v, v.run))
	bus.ReplayEvents.ServeUser(g, admitted(v, v.replay))
	return v
}

func (v *session) greet(ctx context.Context, given bus.Credentials) (admission bus.Admission, err error) {
	if given.From = origin(v.UID); given.Token != "" || given.Login != "" {
		admission, err = bus.LogIn.Call(ctx, v.edge.conn, given)
	} else {
		admission.Caller, err = v.edge.localCaller(ctx, v.UID)
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	v.viewer, v.token = bus.Viewer{}, ""
	if clear(v.jobs); err == nil && admission.Denial.Reason == "" {
		v.viewer, v.token = bus.Viewer{Caller: admission.Caller, Token: admission.Token.ID}, given.Token+admission.Secret
	}
	return admission, err
}

// admitted lets a handler serve a guest who has greeted, for as long as the guest's token is good.
func admitted[Q, R any](v *session, handle func(context.Context, bus.Viewer, Q) (R, error)) func(context.Context, Q) (R, error) {
	return func(ctx context.Context, request Q) (reply R, err error) {
		v.mu.Lock()
		viewer, token := v.viewer, v.token
		v.mu.Unlock()
		if viewer.Caller.Login == "" {
			return reply, errors.New("the connection has not been admitted")
		}
		if token != "" {
			admission, err := bus.LogIn.Call(ctx, v.edge.conn, bus.Credentials{Token: token, From: viewer.Caller.From})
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

// rewrite encodes values anew. They are spliced into the job as they are, so stray bytes behind one could add a field to it.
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

func (v *session) publish(ctx context.Context, who bus.Viewer, asked bus.JobRequest) (bus.Published, error) {
	request := bus.JobRequest{
		Caller: who.Caller, JID: asked.JID, Target: bus.Target{Expression: asked.Target.Expression, Type: asked.Target.Type, Delimiter: asked.Target.Delimiter},
		Function: asked.Function, Args: asked.Args, Returner: asked.Returner, Extra: asked.Extra, Timeout: min(asked.Timeout, maxTimeout), QueueFor: asked.QueueFor,
	}
	if err := rewrite(&request.Target.Expression, &request.Function, &request.Args, &request.Extra); err != nil {
		return bus.Published{}, err
	}
	v.mu.Lock()
	full := len(v.jobs) >= maxJobs
	v.mu.Unlock()
	if full {
		return bus.Published{}, fmt.Errorf("one command may publish %d jobs", maxJobs)
	}
	published, err := bus.PublishFor(ctx, v.edge.conn, request)
	v.mu.Lock()
	defer v.mu.Unlock()
	if published.JID != "" {
		v.jobs[published.JID] = true
	}
	return published, err
}

func (v *session) own(jid bus.JID) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	if !v.jobs[jid] {
		return fmt.Errorf("%s: this command did not publish the job %.150q", bus.RefusedText, jid)
	}
	return nil
}

func (v *session) follow(ctx context.Context, _ bus.Viewer, request bus.FollowRequest) (bus.Page, error) {
	if err := v.own(request.JID); err != nil {
		return bus.Page{}, err
	}
	if err := v.AcquireSlot(ctx, "returns of "+request.JID); err != nil {
		return bus.Page{}, err
	}
	return bus.Follow.Call(ctx, v.edge.conn, request)
}

func (v *session) check(ctx context.Context, _ bus.Viewer, request bus.CheckRequest) ([]bus.JobState, error) {
	if err := v.own(request.JID); err != nil {
		return nil, err
	}
	job, err := bus.GetJob.Call(ctx, v.edge.conn, request.JID)
	if job == nil {
		return nil, errors.Join(err, fmt.Errorf("the job %s is not in the store", request.JID))
	}
	request.Minions = slices.DeleteFunc(request.Minions, func(id bus.MinionID) bool {
		_, targeted := slices.BinarySearch(job.Minions, id)
		return !targeted
	})
	request.Timeout = min(request.Timeout, maxTimeout)
	return bus.Check.CallNode(ctx, v.edge.conn, v.edge.conn.Home(), request)
}

// resolve previews a target: it names only minions on which the guest holds a grant, and sends them no question.
func (v *session) resolve(ctx context.Context, who bus.Viewer, selection bus.Selection) (bus.Resolution, error) {
	if err := rewrite(&selection.Target.Expression); err != nil {
		return bus.Resolution{}, err
	}
	found, err := bus.Resolve.Call(ctx, v.edge.conn, bus.Selection{Target: selection.Target, ExactPillar: true})
	if err != nil {
		return bus.Resolution{}, err
	}
	matched, err := bus.Reachable.Call(ctx, v.edge.conn, bus.Reach{Caller: who.Caller, Minions: found.Matched})
	return bus.Resolution{Target: selection.Target, Matched: matched}, err
}

func (v *session) run(ctx context.Context, who bus.Viewer, asked bus.RunnerCall) (bus.RunnerResult, error) {
	if err := rewrite(&asked.Args); err != nil {
		return bus.RunnerResult{}, err
	}
	return bus.RunFor.Call(ctx, v.edge.conn, bus.RunnerCall{Caller: who.Caller, Function: asked.Function, Wheel: asked.Wheel, Args: asked.Args, Async: asked.Async})
}

// replay reads one log as the guest may see it, by reading the other from beyond its end.
func (v *session) replay(ctx context.Context, who bus.Viewer, query bus.ReplayQuery) (page bus.Replay, err error) {
	if query.Locate {
		return bus.ReplayEvents.CallNode(ctx, v.edge.conn, v.edge.conn.Home(), bus.ReplayQuery{Locate: true, Since: query.Since, Returns: query.Returns})
	}
	if err := v.AcquireSlot(ctx, fmt.Sprint("events ", query.Returns)); err != nil {
		return page, err
	}
	after, cursor := bus.Place{Events: query.After, Returns: math.MaxInt64}, func(p bus.Place) uint64 { return p.Events }
	if query.Returns {
		after, cursor = bus.Place{Events: math.MaxInt64, Returns: query.After}, func(p bus.Place) uint64 { return p.Returns }
	}
	views, err := bus.ReadViews.CallNode(ctx, v.edge.conn, v.edge.conn.Home(), bus.ViewQuery{After: after, Timeout: query.Timeout, Viewers: []bus.Viewer{who}})
	if err != nil {
		return page, err
	}
	if views.ListOf[0] == bus.ViewEnded {
		return page, errors.New("the token has expired or was revoked: log in again")
	}
	page.Cursor, page.Missed = cursor(views.End), views.Missed
	for _, i := range views.Lists[views.ListOf[0]] {
		e := views.Events[i]
		if len(query.Tags) == 0 || slices.ContainsFunc(query.Tags, func(g string) bool { return fnmatch.Match(g, e.Event.Tag) }) {
			if query.Returns {
				e.Place.Events = 0 // it is not on disk
			}
			page.Events = append(page.Events, bus.Placed{Event: e.Event, Position: e.Place.Events})
		}
	}
	return page, nil
}
