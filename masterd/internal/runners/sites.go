package runners

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/busapi/cluster"
	"github.com/natron-salt/natron/internal/busapi/jobclient"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/fnmatch"
	"github.com/natron-salt/natron/internal/sys/sleep"
	"github.com/natron-salt/natron/masterd/internal/audit"
)

// fromAbove is where a site's audit trail says that a call of the level above came from.
const fromAbove = "the level above"

func siteRunners() []runner {
	return []runner{
		function.Define(subject.SiteRunner, "Run a runner at a site below, if its syndic_allow has it.", siteRunner).
			Example("salt-run --site ams fileserver.update"),
	}
}

func siteRunner(ctx context.Context, e *Env, a struct {
	Site     string `arg:"site,required" doc:"The site."`
	Function string `arg:"runner,required" doc:"The runner."`
	anyArgs
},
) (any, error) {
	result, err := e.atSite(ctx, subject.SiteCall{Site: a.Site, Function: a.Function},
		function.Args{Positional: a.Args, Keywords: a.Keywords})
	return e.adopt(ctx, result), err
}

// atSite makes a call at a site, in the name of the runner's caller. One that fails there is an error.
func (e *Env) atSite(ctx context.Context, call subject.SiteCall, args function.Args) (subject.RunnerResult, error) {
	return jobclient.RunAtSite(ctx, e.Conn, e.caller, call, wire.Marshal(args.Wire()))
}

// adopt makes the result of a site this runner's own, and returns its value.
func (e *Env) adopt(ctx context.Context, result subject.RunnerResult) any {
	e.secret = e.secret || result.Secret
	fmt.Fprint(e.Out, result.Printed)
	for _, note := range result.Notes {
		e.note("%s", note)
	}
	function.SetRetcode(ctx, result.Retcode)
	function.SetOutputter(ctx, result.Outputter)
	return result.Value.Value()
}

// runFromAbove answers subject.RunFromAbove. A site on the way judges the call too, since it lends it its own right.
func (s *Service) runFromAbove(ctx context.Context, call subject.SiteCall) (subject.RunnerResult, error) {
	call.User = fmt.Sprintf("%.256s", cmp.Or(call.User, "root"))
	if !slices.ContainsFunc(s.env.Config.SyndicAllow, func(glob string) bool { return fnmatch.Match(glob, call.Function) }) {
		module, _, _ := strings.Cut(call.Function, ".")
		reason := fmt.Sprintf("the site %s does not let the level above run %.100s: "+
			"add that, or '%.100s.*', to syndic_allow on its masters, and restart them",
			s.env.Sites.Own(), call.Function, module)
		audit.Record(ctx, s.env.Conn, s.log,
			subject.RefusalEntry(subject.Caller{User: call.User, From: fromAbove}, call.Function, reason))
		return jobclient.RunnerFailure(errors.New(reason)), nil
	}
	if err := rpc.CheckForeign(call.Args); err != nil {
		return subject.RunnerResult{}, fmt.Errorf("the arguments cannot be read: %w", err)
	}
	return s.runOrPass(ctx, call)
}

// runAtSite answers subject.RunAtSite.
func (s *Service) runAtSite(ctx context.Context, call subject.SiteCall) (subject.RunnerResult, error) {
	if call.Site == s.env.Sites.Own() { // it would run with the master's rights, whatever the caller's grants
		return subject.RunnerResult{}, fmt.Errorf("%s is this master's own site: run %.100s without naming one", call.Site,
			call.Function)
	}
	return s.runOrPass(ctx, call)
}

func (s *Service) runOrPass(ctx context.Context, call subject.SiteCall) (subject.RunnerResult, error) {
	sites := s.env.Sites
	head, below := sites.Get(call.Site)
	switch {
	case call.Function == Streaming && !call.Wheel:
		return subject.RunnerResult{}, fmt.Errorf("%s cannot stream from a site: use `natron events --site %.100s`",
			Streaming, call.Site)
	case call.Site == sites.Own():
		return s.run(ctx, subject.RunnerCall{
			Caller: subject.Caller{User: call.User, Cause: call.Cause, From: fromAbove}, Function: call.Function,
			Wheel: call.Wheel, Args: call.Args, Local: call.Local, Depth: call.Depth,
		})
	case !below:
		return subject.RunnerResult{}, fmt.Errorf("there is no site %.100q: `natron status` lists them", call.Site)
	case head.Stock:
		return subject.RunnerResult{}, fmt.Errorf("the site %s cannot be asked, since its syndic speaks only Salt's "+
			"protocol: run %.100s on its own master", call.Site, call.Function)
	}
	link, up := sites.Link(head.Branch)
	if reason := sites.Unreachable(call.Site); reason != "" || !up {
		return subject.RunnerResult{}, fmt.Errorf("%.100s was not run: %s", call.Function,
			cmp.Or(reason, "site "+head.Branch+" has no link yet"))
	}
	return s.passDown(ctx, link, call)
}

var errLinkLost = errors.New("the link is lost")

// passDown waits for a site's answer for as long as its link lasts.
func (s *Service) passDown(
	ctx context.Context, link cluster.SiteLink, call subject.SiteCall,
) (subject.RunnerResult, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() {
		for sleep.For(ctx, 500*time.Millisecond) {
			if !s.env.Sites.Lasts(link) {
				cancel(errLinkLost)
			}
		}
	}()
	result, err := cluster.AskLink(ctx, s.env.Sites, link, subject.RunBelow, call)
	if err != nil && errors.Is(context.Cause(ctx), errLinkLost) {
		err = fmt.Errorf("the link to the site %s was lost, so it is unknown whether %.100s has run: "+
			"`natron report audit` shows it once the link is back", link.Site, call.Function)
	}
	if err == nil && rpc.CheckForeign(result.Value) != nil {
		err = fmt.Errorf("the answer of the site %s cannot be read", link.Site)
	}
	return result, err
}
