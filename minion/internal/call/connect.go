package call

import (
	"context"
	"errors"

	"github.com/natron-salt/natron/minion/internal/env"
)

func connect(_ context.Context, minion *env.Minion) (disconnect func(), err error) {
	if minion.Config.HasMaster() {
		return nil, errors.New("salt-call needs --local")
	}
	return func() {}, nil
}
