// Package logins checks passwords, and gives out and revokes tokens.
//
// A token is stored only as its SHA-256, in the STATE log, so it works on every
// master. A master that is cut off honours a revoked token until it hears.
// Failed logins are slowed and limited; each master counts its own.
package logins

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/busapi/cluster"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/lang/pyhost"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/loglimit"
	"github.com/natron-salt/natron/masterd/internal/access"
	"github.com/natron-salt/natron/masterd/internal/audit"
)

const (
	// maxChecks passwords are checked at once, each within checkTimeout.
	maxChecks    = 16
	checkTimeout = 30 * time.Second
	// turnTimeout is how long further ones wait.
	// With checkTimeout it stays below the minute after which callers give up.
	turnTimeout = 25 * time.Second
	// failureFloor is the least time that a wrong password takes, so that the time does not tell whether the user
	// exists.
	failureFloor  = 500 * time.Millisecond
	maxName       = 256
	maxPassword   = 4096
	maxLoginToken = 64 << 10
)

// errWrong is what a checker returns for a wrong name or password. Any other error is a fault of the checker.
var errWrong = errors.New("the name or the password is wrong")

var errBusy = fmt.Errorf("%d other passwords are being checked, and this one could not start within %v: try again, "+
	"and keep a token for later requests", maxChecks, turnTimeout)

// attempt is a login that is to be checked.
type attempt struct{ user, password, from, token string }

// identity is what a checker knows of a user whose password is right.
type identity struct {
	groups []string
	grants wire.Raw
}

type checker func(context.Context, attempt) (identity, error)

// Deps is what the package uses of its master's store and cluster.
type Deps struct {
	Members *cluster.Members
	State   *store.State
	Tokens  *store.Table[subject.Token]
	// Python runs the logins that are not built in. It may be nil.
	Python *pyhost.Host
}

// Service is the logins service.
type Service struct {
	cfg    *config.Master
	policy *access.Policy
	Deps
	conn     *rpc.Conn
	log      hclog.Logger
	warnings loglimit.Log
	tokens   *store.Table[subject.Token]
	checkers map[string]checker
	inPython map[string]bool
	checks   chan struct{}
	failures failures
}

// New reads the settings of each kind of login in external_auth, and subscribes.
func New(cfg *config.Master, policy *access.Policy, deps Deps, conn *rpc.Conn, log hclog.Logger) (*Service, error) {
	s := &Service{
		cfg: cfg, policy: policy, Deps: deps, conn: conn, log: log, tokens: deps.Tokens,
		checkers: map[string]checker{}, inPython: map[string]bool{}, checks: make(chan struct{}, maxChecks),
	}
	kinds := map[string]func(settings *value.Dict) (checker, error){
		"pam": s.newPAM, "ldap": s.newLDAP, "file": s.newFile, "sharedsecret": s.newSharedSecret, "rest": s.newREST,
		"auto": s.newAuto,
	}
	for key := range cfg.ExternalAuth.All() {
		login := value.Str(key)
		if _, err := s.Python.Interpreter(); kinds[login] == nil && err != nil {
			return nil, cfg.Errorf("external_auth", "names %s, which Natron does not have (there are %s), and %v",
				login, strings.Join(slices.Sorted(maps.Keys(kinds)), ", "), err)
		}
		if kinds[login] == nil || s.Python.Available() && s.Python.OwnFile(pyhost.Auth, login) != "" {
			s.checkers[login], s.inPython[login] = s.newPython(login), true
			continue
		}
		settings := value.NewDict()
		for key, v := range cfg.ExternalAuth.Dict(key).All() {
			if name, ok := strings.CutPrefix(value.Str(key), "^"); ok {
				settings.Set(name, v)
			}
		}
		var err error
		if s.checkers[login], err = kinds[login](settings); err != nil {
			return nil, err
		}
		if settings.Len() > 0 { // each kind takes out what it reads
			return nil, cfg.Errorf("external_auth:"+login, "has the setting ^%s, which this login does not know",
				settings.Keys()[0])
		}
	}
	if cfg.TokenExpire <= 0 {
		return nil, cfg.Errorf("token_expire", "must be above 0")
	}
	return s, errors.Join(
		subject.LogIn.Serve(conn, 4096, s.logIn),
		subject.Revoke.Serve(conn, 16, s.revoke),
		subject.ListTokens.Serve(conn, 4, s.list),
		s.serveRunners(),
	)
}

func (s *Service) logIn(ctx context.Context, given subject.Credentials) (admission subject.Admission, err error) {
	if given.Token != "" {
		admission = s.byToken(ctx, given)
	} else if admission, err = s.byPassword(ctx, given); err != nil {
		s.warnings.Warn(s.log, fmt.Sprintf("%s %.100s", given.Login, err), "cannot check a password",
			"login", given.Login, "error", err)
		admission.Denial.Reason = fmt.Sprintf("the %s login is out of order; the master's log says why", given.Login)
		err = errors.New(admission.Denial.Reason)
	}
	if reason := admission.Denial.Reason; reason != "" {
		claimed := subject.Caller{User: given.User, Login: given.Login, From: given.From}
		audit.Record(ctx, s.conn, s.log, subject.RefusalEntry(claimed,
			"login", reason).Claimed())
	}
	return admission, err
}

func denied(format string, args ...any) subject.Admission {
	return subject.Admission{Denial: subject.Denial{Reason: fmt.Sprintf(format, args...)}}
}

// plain reports whether a name is one that every back end reads alike.
func plain(name string) bool {
	return name != "" && len(name) <= maxName && name == strings.TrimSpace(name) && utf8.ValidString(name) &&
		!strings.ContainsFunc(name, unicode.IsControl)
}

func (s *Service) byPassword(ctx context.Context, given subject.Credentials) (subject.Admission, error) {
	check := s.checkers[given.Login]
	switch {
	case check == nil:
		return denied("external_auth has no login %.64q", given.Login), nil
	case !plain(given.User):
		return denied("a name needs 1 to %d bytes of text, with no space at either end", maxName), nil
	case len(given.LoginToken) > maxLoginToken:
		return denied("a token may have %d bytes", maxLoginToken), nil
	case given.Password == "" && given.LoginToken != "" && s.inPython[given.Login]:
	case given.Password == "" || len(given.Password) > maxPassword || strings.ContainsRune(given.Password, 0):
		return denied("a password needs 1 to %d bytes, none of them zero", maxPassword), nil
	}
	floor := time.After(failureFloor)
	who, wait, err := s.check(ctx, check, given)
	switch {
	case wait > 0:
		admission := denied("too many logins have failed: try again in %s", wait)
		admission.Denial.RetryAfter = wait
		return admission, nil
	case errors.Is(err, errBusy):
		return subject.Admission{Denial: subject.Denial{
			Reason: err.Error(), RetryAfter: checkTimeout - turnTimeout,
		}}, nil
	case errors.Is(err, errWrong):
		select {
		case <-floor:
		case <-ctx.Done():
		}
		return denied("%v", errWrong), nil
	case err != nil:
		return subject.Admission{}, err
	}
	token := subject.Token{
		Login: given.Login, User: given.User, Groups: who.groups, Grants: who.grants, From: given.From,
	}
	if !given.Keep {
		return subject.Admission{Caller: s.callerOf(token, given.From)}, nil
	}
	return s.issue(ctx, token, given.Lifetime)
}

// check asks a checker, unless too many logins have failed. Then it says how long to wait.
func (s *Service) check(
	ctx context.Context, check checker, given subject.Credentials,
) (who identity, wait time.Duration, err error) {
	if wait := s.failures.wait(given); wait > 0 {
		return who, wait, nil
	}
	select {
	case s.checks <- struct{}{}:
		defer func() { <-s.checks }()
	case <-time.After(turnTimeout):
		return who, 0, errBusy
	case <-ctx.Done():
		return who, 0, ctx.Err()
	}
	if wait := s.failures.wait(given); wait > 0 { // others have failed meanwhile
		return who, wait, nil
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	if who, err = check(ctx, attempt{given.User, given.Password, given.From, given.LoginToken}); errors.Is(err, errWrong) {
		s.failures.add(given)
	} else if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		err = fmt.Errorf("the login was not checked within %v; see whether its server is up and reachable: %w",
			checkTimeout, err)
	}
	return who, 0, err
}

func (s *Service) callerOf(token subject.Token, from string) subject.Caller {
	return subject.Caller{
		User: token.User, Login: token.Login, Groups: s.policy.Named(token.Login, token.Groups), Grants: token.Grants,
		From: from,
	}
}
