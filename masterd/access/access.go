// Package access decides who may run what.
//
// Root and the master's user reach the bus itself, and may run anything that
// publisher_acl_blacklist leaves. A minion may run what peer and peer_run grant
// it. A rule that cannot be read stops the start, since guessing at it would
// grant too much or too little.
package access

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/bus"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/function"
	"github.com/natron-salt/natron/internal/glob"
	"github.com/natron-salt/natron/internal/pyre"
	"github.com/natron-salt/natron/internal/throttle"
	"github.com/natron-salt/natron/internal/value"
	"github.com/natron-salt/natron/internal/wire"
)

// Service is the access service.
type Service struct {
	conn                     *bus.Conn
	log                      hclog.Logger
	warnings                 throttle.Log
	peer, peerRun            []rule
	barredUsers, barredCalls []string
}

// New reads the rules and subscribes.
func New(cfg *config.Master, conn *bus.Conn, log hclog.Logger) (s *Service, err error) {
	s = &Service{conn: conn, log: log}
	if s.peer, err = parseRules(cfg.Peer, cfg.Nodegroups); err != nil {
		return nil, cfg.Errorf("peer", "cannot be read: %v", err)
	}
	if s.peerRun, err = parseRules(cfg.PeerRun, cfg.Nodegroups); err != nil {
		return nil, cfg.Errorf("peer_run", "cannot be read: %v", err)
	}
	for key, list := range cfg.PublisherACLBlacklist.All() {
		into := map[any]*[]string{"users": &s.barredUsers, "modules": &s.barredCalls}[key]
		if into == nil || function.Convert(list, into) != nil {
			return nil, cfg.Errorf("publisher_acl_blacklist", "has %s, and takes only the lists users and modules", value.Repr(key))
		}
	}
	return s, bus.Authorize.Serve(conn, 256, s.authorize)
}

// barred matches as Salt's blacklist does: exactly, as a glob, or as a whole regular expression.
func barred(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		if pattern == name || glob.Match(pattern, name) {
			return true
		}
		re, err := pyre.Compile(pattern, 0)
		if err != nil {
			return false
		}
		match, err := re.FullMatch(name)
		return match != nil || err != nil
	})
}

func (s *Service) authorize(ctx context.Context, request bus.AccessRequest) (bus.Permission, error) {
	permission, err := s.judge(ctx, request)
	if permission.Refusal != "" {
		who := request.Caller.User + request.Caller.Minion
		s.warnings.Warn(s.log, who+permission.Refusal, "refused a request", "caller", who, "reason", permission.Refusal)
	}
	return permission, err
}

func (s *Service) judge(ctx context.Context, request bus.AccessRequest) (permission bus.Permission, err error) {
	refuse := func(format string, args ...any) (bus.Permission, error) {
		return bus.Permission{Refusal: fmt.Sprintf(format, args...)}, nil
	}
	caller, rules, option := request.Caller, s.peer, "peer"
	if request.Wheel && caller.Minion != "" {
		return refuse("a peer may not run wheel functions")
	} else if request.Runner {
		rules, option = s.peerRun, "peer_run"
	} else if caller.User != "" && barred(s.barredUsers, caller.User) {
		return refuse("publisher_acl_blacklist bars the user %s", caller.User)
	}
	for i, name := range request.Functions {
		switch {
		case !request.Runner && barred(s.barredCalls, name):
			return refuse("publisher_acl_blacklist bars %.100s", name)
		case caller.Minion == "":
			continue
		case !request.Runner && strings.HasPrefix(name, "publish."):
			return refuse("a peer may not run publish functions")
		}
		var args wire.Raw
		if i < len(request.Args) {
			args = request.Args[i]
		}
		granted, limited, err := s.grants(ctx, rules, request, name, args)
		if err != nil {
			return permission, err
		}
		if !granted {
			return refuse("%s does not grant %.100s to this minion, with these arguments and this target", option, name)
		}
		permission.Limited = permission.Limited || limited
	}
	return permission, nil
}

func (s *Service) grants(ctx context.Context, rules []rule, request bus.AccessRequest, name string, rawArgs wire.Raw) (granted, limited bool, err error) {
	items, _ := value.Items(rawArgs.Value())
	args := function.FromWire(items) // as the minion will read them
	for _, r := range rules {
		if !matches(r.who, request.Caller.Minion) {
			continue
		}
		for _, g := range r.grants {
			if !g.allows(name, args) {
				continue
			}
			if g.target == "" {
				return true, false, nil
			}
			if request.Runner || granted {
				continue
			}
			allowed, err := bus.Resolve.Call(ctx, s.conn, bus.Selection{Target: bus.Target{Expression: wire.Marshal(g.target), Type: "compound"}})
			if err != nil {
				return false, false, err
			}
			granted = !slices.ContainsFunc(request.Matched, func(id bus.MinionID) bool {
				_, found := slices.BinarySearch(allowed.Matched, id)
				return !found
			})
		}
	}
	return granted, granted, nil
}
