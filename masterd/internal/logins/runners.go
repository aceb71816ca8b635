package logins

import (
	"context"
	"errors"
	"time"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

// Runners returns Salt's auth runners. A nil Service gives a table that can be listed, but not called.
func (s *Service) Runners() *function.Table[subject.Caller] {
	return function.NewTable([]*function.Func[subject.Caller]{
		function.Define("auth.mk_token", "Check a password, and return a token.", s.makeToken),
		function.Define("auth.del_token", "Revoke a token.", s.deleteToken),
	})
}

func (s *Service) serveRunners() (err error) {
	table := s.Runners()
	serve := func(ctx context.Context, call subject.RunnerCall) (subject.RunnerResult, error) {
		items, _ := value.Items(call.Args.Value())
		result, err := table.Call(ctx, call.Caller, call.Function, function.FromWire(items))
		return subject.RunnerResult{Value: wire.Marshal(result.Value), Secret: true}, err
	}
	for _, name := range table.Names() {
		err = errors.Join(err, subject.Runner(name).Serve(s.conn, 64, serve))
	}
	return err
}

func (s *Service) makeToken(ctx context.Context, caller subject.Caller, a struct {
	User     string  `arg:"username,required,keyword"`
	Password string  `arg:"password,required,keyword"`
	Login    string  `arg:"eauth,required,keyword"`
	Seconds  float64 `arg:"token_expire,keyword"`
},
) (*value.Dict, error) {
	admission, err := s.logIn(ctx, subject.Credentials{
		Login: a.Login, User: a.User, Password: a.Password, From: caller.From, Keep: true,
		Lifetime: time.Duration(min(a.Seconds, 1<<32) * float64(time.Second)),
	})
	if err == nil && admission.Denial.Reason != "" {
		err = errors.New(admission.Denial.Reason)
	}
	return admission.Salt(), err
}

func (s *Service) deleteToken(ctx context.Context, caller subject.Caller, a struct {
	Token string `arg:"token,required"`
},
) (bool, error) {
	ended, err := s.revoke(ctx, subject.Revocation{Caller: caller, ID: idOf(a.Token)})
	return len(ended) > 0, err
}
