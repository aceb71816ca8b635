package call

import (
	"context"

	"github.com/natron-salt/natron/internal/masterconn"
	"github.com/natron-salt/natron/minion/internal/env"
)

// connect signs in, if the minion has a master. Pillar is fetched only if the function needs it.
func connect(ctx context.Context, minion *env.Minion) (disconnect func(), err error) {
	if !minion.Config.HasMaster() {
		return func() {}, nil
	}
	masters, err := masterconn.New(minion.Config, minion.Log, minion.SharedGrains)
	if err != nil {
		return nil, err
	}
	minion.Master = masters
	return masters.Connect(ctx)
}
