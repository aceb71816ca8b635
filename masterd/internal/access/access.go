// Package access decides who may run what, and who may see what.
//
// Root and the master's user reach the bus itself, and may run anything that
// publisher_acl_blacklist leaves. Everyone else is named by an edge, and may run
// what external_auth, publisher_acl, peer or peer_run grants. A rule that cannot
// be read stops the start, since guessing at it would grant too much or too
// little. Each refusal goes to the audit trail before its caller hears of it.
package access

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/natron-salt/natron/internal/busapi/cluster"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/protocol/keyring"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/masterd/internal/audit"
)

// Deps is what the package uses of its master's store and cluster.
type Deps struct {
	Members *cluster.Members
	Sites   *cluster.Sites
	Events  *cluster.Events
	Budget  *cluster.Budget
	Secret  func() keyring.Secret
	Keys    cluster.Keys
	Grains  *store.Table[wire.Compact]
	Pillars *store.Table[[]byte]
	Tokens  *store.Table[subject.Token]
}

// Service is the access service.
type Service struct {
	cfg    *config.Master
	policy *Policy
	Deps
	conn   *rpc.Conn
	log    hclog.Logger
	tokens *store.Table[subject.Token]
	news   news
	// returns has the jobs that were looked at last.
	returns *lru.Cache[subject.JID, *returnIndex]
}

// New subscribes.
func New(policy *Policy, deps Deps, conn *rpc.Conn, log hclog.Logger) (*Service, error) {
	s := &Service{cfg: policy.cfg, policy: policy, Deps: deps, conn: conn, log: log, tokens: deps.Tokens}
	for _, warning := range policy.Warnings() {
		log.Warn(warning)
	}
	s.news.watch(deps)
	s.returns, _ = lru.New[subject.JID, *returnIndex](indexedJobs) // it fails only for a size below 1
	return s, errors.Join(
		subject.Authorize.Serve(conn, 256, s.authorize),
		subject.Reachable.Serve(conn, 64, s.reachable),
		subject.RunFor.Serve(conn, 1024, s.runFor),
		subject.ReadResultFor.Serve(conn, 128, s.readResultFor),
		subject.ReadViews.Serve(conn, 1024, s.readViews),
		subject.DescribeSight.Serve(conn, 64, s.describeSight),
		subject.BrowseJobs.Serve(conn, 4, s.browseJobs),
		subject.BrowseJob.Serve(conn, 8, s.browseJob),
		subject.FindPlace.Serve(conn, 16, deps.Events.Resume),
		subject.FireHook.Serve(conn, 256, s.fireHook),
		subject.CheckGrants.Serve(conn, 4, func(_ context.Context, grants wire.Raw) (rpc.None, error) {
			return rpc.None{}, policy.CheckSupplied(grants)
		}),
	)
}

func (s *Service) authorize(ctx context.Context, request subject.AccessRequest) (subject.Permission, error) {
	permission, err := s.judge(ctx, request)
	if permission.Refusal != "" && !request.Quiet {
		action := strings.Join(request.Functions, ",")
		if request.Runner {
			action = formOf(request.Wheel) + "." + action
		} else {
			action = fmt.Sprintf("%.200s on %s", action, value.Str(request.Target.Expression.Value()))
		}
		audit.Record(ctx, s.conn, s.log, subject.RefusalEntry(request.Caller, action, permission.Refusal))
	}
	return permission, err
}

func formOf(wheel bool) string {
	if wheel {
		return formWheel
	}
	return formRunner
}

func refuse(format string, args ...any) (subject.Permission, error) {
	return subject.Permission{Refusal: fmt.Sprintf(format, args...)}, nil
}

func (s *Service) judge(ctx context.Context, request subject.AccessRequest) (permission subject.Permission, err error) {
	caller := request.Caller
	if !request.Runner && s.policy.bars(caller) {
		return refuse("publisher_acl_blacklist bars the user %s", caller.User)
	}
	if i := slices.IndexFunc(request.Functions, func(name string) bool {
		return barred(s.policy.barredCalls, name)
	}); i >= 0 && !request.Runner {
		return refuse("publisher_acl_blacklist bars %.100s", request.Functions[i])
	}
	if caller.Trusted() || caller.Login == subject.LoginSudo &&
		(request.Runner || !s.cfg.SudoACL || len(s.policy.publisher) == 0) {
		return permission, nil
	}
	rules, option := s.policy.rules(caller, request.Runner)
	held := rightsOf(rules)
	who := "the user " + realName(caller)
	if caller.Minion != "" {
		who = "this minion"
	}
	for i, name := range request.Functions {
		var args wire.Raw
		if i < len(request.Args) {
			args = request.Args[i]
		}
		c := newCall(name, args)
		switch {
		case caller.Minion != "" && request.Wheel:
			return refuse("a peer may not run wheel functions")
		case caller.Minion != "" && request.Runner:
			if !held.forCall(c).everywhere() {
				return refuse("peer_run does not grant %.100s to this minion, with these arguments", name)
			}
			continue
		case request.Runner:
			if !held.allowOnMaster(formOf(request.Wheel), c) {
				return refuse("%s does not grant the %s function %.100s to %s, with these arguments", option,
					formOf(request.Wheel), name, who)
			}
			continue
		case caller.Minion != "" && strings.HasPrefix(name, "publish."):
			return refuse("a peer may not run publish functions")
		}
		allowing := held.forCall(c)
		if allowing.everywhere() {
			continue
		}
		permission.Limited = true
		if f := s.fleet(ctx); f.oneCovers(allowing, request.Matched) {
			continue
		} else if f.err != nil {
			return subject.Permission{}, f.err
		}
		switch own, err := s.asksAfterOwnJob(ctx, request, c); {
		case err != nil:
			return subject.Permission{}, err
		case own:
		case len(allowing) > 0:
			return refuse("%s grants %.100s to %s, but no single entry covers all the minions of this target", option, name,
				who)
		default:
			return refuse("%s does not grant %.100s to %s, with these arguments", option, name, who)
		}
	}
	return permission, nil
}

// oneCovers reports whether a single grant holds for all the minions. As in Salt, two do not add up.
func (f *fleet) oneCovers(grants rights, ids []subject.MinionID) bool {
	return slices.ContainsFunc(grants, func(g grant) bool {
		return !slices.ContainsFunc(ids, func(id subject.MinionID) bool { return !f.covers(g, id) })
	})
}

// asksAfterOwnJob reports whether a call only asks the minions of the caller's own
// job whether it is running. Salt lets anyone ask about any job, which shows its arguments.
func (s *Service) asksAfterOwnJob(ctx context.Context, request subject.AccessRequest, c call) (bool, error) {
	if c.name != "saltutil.find_job" {
		return false, nil
	}
	job, err := subject.GetJob.Call(ctx, s.conn, jidOf(c.readings()[0]))
	return job != nil && job.Caller.Is(request.Caller) &&
		!slices.ContainsFunc(request.Matched, func(id subject.MinionID) bool {
			_, found := slices.BinarySearch(job.Minions, id)
			return !found
		}), err
}

func (s *Service) reachable(ctx context.Context, reach subject.Reach) ([]subject.MinionID, error) {
	rules, _ := s.policy.rules(reach.Caller, false)
	held := rightsOf(rules)
	if reach.Function != "" {
		held = s.records(ctx).visibility(reach.Caller).held.forCall(newCall(reach.Function, nil))
	}
	f := s.fleet(ctx)
	reached := slices.DeleteFunc(reach.Minions, func(id subject.MinionID) bool { return !held.cover(f, id) })
	return reached, f.err
}

// hookPause is what a webhook that is over its budget is asked to wait.
const hookPause = time.Minute

// fireHook fires a webhook's event for a user whom external_auth names, even with no grants, or for anyone if hooks are
// open.
func (s *Service) fireHook(ctx context.Context, hook subject.Hook) (denial subject.Denial, err error) {
	caller := hook.Caller
	if rules, option := s.policy.rules(caller, false); caller.Login != "" && len(rules) == 0 {
		denial.Reason = fmt.Sprintf("%s has no entry for the user %s: an empty list is enough for webhooks", option,
			caller.User)
	} else if !s.Budget.Afford("webhooks "+caller.Login+" "+caller.User, len(hook.Event.Data)) {
		denial = subject.Denial{
			Reason:     "webhooks are over their share of the store: send less, or raise bus.max_size",
			RetryAfter: hookPause,
		}
	}
	if denial.Reason != "" {
		audit.Record(ctx, s.conn, s.log, subject.RefusalEntry(caller, hook.Event.Tag, denial.Reason))
		return denial, nil
	}
	if _, err = subject.FireEvent.Call(ctx, s.conn, hook.Event); err == nil {
		audit.Record(ctx, s.conn, s.log, subject.NewAuditEntry(subject.AuditHook, caller, "tag", hook.Event.Tag))
	}
	return denial, err
}
