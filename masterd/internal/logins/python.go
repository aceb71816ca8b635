package logins

import (
	"cmp"
	"context"
	"fmt"

	"github.com/natron-salt/natron/internal/lang/pyhost"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

// newPython returns the checker of a login module in Python. The module reads its own ^settings from the options.
// An exception is a fault of the checker, which lets nobody in.
func (s *Service) newPython(login string) checker {
	return func(ctx context.Context, a attempt) (who identity, err error) {
		ctx, end := pyhost.Begin(ctx, pyhost.Limits{})
		defer end()
		load := value.NewDict("eauth", login, "username", a.user)
		if a.password != "" {
			load.Set("password", a.password)
		}
		if a.token != "" {
			load.Set("token", a.token)
		}
		answer, err := s.Python.Call(ctx, pyhost.Call{
			Name: "the login " + login, Op: "log_in", Args: value.NewDict("name", login, "load", load),
		})
		admitted, isAdmitted := answer.(*value.Dict)
		if err != nil || !isAdmitted {
			return who, cmp.Or(err, errWrong)
		}
		groups, _ := value.Items(admitted.Get("groups"))
		who.groups = pyhost.Values(groups).Texts()
		if grants := admitted.Get("grants"); value.Truth(grants) {
			who.grants = wire.Marshal(grants)
			if err := s.policy.CheckSupplied(who.grants); err != nil {
				return identity{}, fmt.Errorf("the login %s admits %s, but %w", login, a.user, err)
			}
		}
		return who, nil
	}
}
