package daemon

import (
	"context"

	"github.com/natron-salt/natron/masterd/events"
	"github.com/natron-salt/natron/masterd/runners"
)

// eventSteps adds the events, the runners, and what acts on events.
func (m *master) eventSteps(_ context.Context, lang language) []step {
	cfg, node := m.cfg, m.node
	return []step{
		service("events", func(c conn, log logger) (*events.Service, error) { return events.New(cfg, node, c, log) }),
		service("runners", func(c conn, log logger) (*runners.Service, error) {
			return runners.New(runners.Env{Config: cfg, Conn: c, Node: node, Files: lang.files, Pillar: lang.pillar, Functions: lang.functions}, log)
		}),
	}
}
