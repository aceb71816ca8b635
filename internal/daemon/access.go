package daemon

import (
	"context"

	"github.com/natron-salt/natron/masterd/access"
)

// accessSteps adds what decides who may run what.
func (m *master) accessSteps(_ context.Context, _ language) []step {
	cfg := m.cfg
	return []step{
		service("access", func(c conn, log logger) (*access.Service, error) { return access.New(cfg, c, log) }),
	}
}
