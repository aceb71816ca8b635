package estate

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/internal/busapi/rpc"
)

// estate is two masters on top, the site eu with three, and the site ams with
// one. Every site has minions of the same ids. The top has a reactor, a sink
// and an outside reader.
type estate struct {
	t            *testing.T
	top, eu, ams *site
	sites        []*site
	history      *history
	rollouts     *rollouts // nil unless the load has them

	// steady holds the goroutines that make the load. stopLoad ends load, and waits for them.
	load     context.Context
	steady   sync.WaitGroup
	stopLoad func()
}

type site struct {
	name              string
	above             *site
	masters, syndics  []*harness.Node
	agents            []*harness.Node // the real minions
	bridges, reactors []*harness.Node // under -separate
	routes            harness.Routes
	wan               *harness.WAN
	ticker            *minion
	victim            *minion         // it reboots, moves, is busy and is cloned
	doomed            []*minion       // those that are yet to lose their keys, in order
	storeNodes        []*harness.Node // the NATS cluster of storeURL, if the site has one
	storeURL          string
}

// host returns a master and, below the top, its syndic.
func (s *site) host(m *harness.Node) []*harness.Node {
	if s.above == nil {
		return []*harness.Node{m}
	}
	return []*harness.Node{m, s.syndics[slices.Index(s.masters, m)]}
}

// setBusOption sets an option of the block that harness.NewRoutes wrote, for the master's next start.
// The value is YAML. One in single quotes can be set again.
func setBusOption(m *harness.Node, name, value string) {
	block := strings.TrimSuffix(harness.Read(m.T, m.Path("master.d/bus.conf")), "}\n")
	block = regexp.MustCompile(", "+name+": '[^']*'").ReplaceAllString(block, "")
	m.Configure("bus", fmt.Sprintf("%s, %s: %s}", block, name, value))
}

// within reports whether s is other, or lies below it.
func (s *site) within(other *site) bool { return s != nil && (s == other || s.above.within(other)) }

const topOptions = `
reactor: ['estate/tick/*': [salt://note.sls]]
event_return: rawfile_json
event_return_whitelist: ['estate/*']
rawfile_json.filename: @DIR@/sink.json
`

// layOut prepares the masters. With nested, ams lies below eu, and otherwise beside it.
func layOut(t *testing.T, nested bool, options string) *estate {
	e := &estate{t: t, history: newHistory()}
	e.top = e.addSite("top", 2, options+topOptions, nil)
	e.eu = e.addSite("eu", 3, options, e.top)
	if nested {
		e.ams = e.addSite("ams", 1, options, e.eu)
	} else {
		e.ams = e.addSite("ams", 1, options, e.top)
	}
	for _, m := range e.top.masters {
		harness.Write(t, m.Dir, map[string]string{
			"states/note.sls": "note: {caller.file.mkdir: [args: ['" + m.Dir + "/reactions/{{ tag.split('/')[-1] }} {{ (10**15) | random_hash }}']]}",
			"reactions/.keep": "",
		})
	}
	return e
}

func (e *estate) addSite(name string, size int, options string, above *site) *site {
	s := &site{name: name, above: above}
	s.masters = harness.NewCluster(e.t, size, "order_masters: True\nautosign_file: @DIR@/autosign\n"+options, "")
	s.routes = harness.NewRoutes(s.masters...)
	if above != nil {
		s.wan = harness.NewWAN(above.masters...)
	}
	for i, m := range s.masters {
		harness.Write(e.t, m.Dir, map[string]string{"autosign": "sim*\nnative\nstock\neu*\nams\n"})
		setBusOption(m, "sites", "[eu, eu-b, eu-c, ams]")
		if above != nil {
			s.syndics = append(s.syndics, harness.NewSyndic(m, name+[]string{"", "-b", "-c"}[i], s.wan.Address))
		}
	}
	e.sites = append(e.sites, s)
	return s
}

// start starts the masters, syndics and minions, and returns once the top reaches all of them.
func (e *estate) start() {
	for _, s := range e.sites {
		for _, m := range s.masters {
			m.Start()
		}
		s.startParts()
		harness.AwaitCluster(s.masters...)
		for _, syndic := range s.syndics {
			syndic.Start()
			for _, m := range s.above.masters { // until then its key passes for a minion's
				m.AwaitRun(0, "syndic of", "natron", "why", syndic.ID)
			}
		}
		s.ticker = e.simulate(e.t.Context(), s, "sim0", "web")
		s.victim = e.simulate(e.t.Context(), s, "sim1", "db")
	}
	// One native minion holds all its masters at once, one moves between them, and one has a single master.
	e.addAgent(e.top, harness.Natron(e.t), "native", "web", "")
	e.addAgent(e.eu, harness.Natron(e.t), "native", "db", "master_type: failover\nmaster_alive_interval: 2")
	e.addAgent(e.ams, harness.Natron(e.t), "native", "web", "")
	if harness.HaveSalt() {
		e.addAgent(e.top, harness.Newest(e.t), "stock", "rare", "")
	}
	e.awaitHealth()
}

func (e *estate) masters() (all []*harness.Node) {
	for _, s := range e.sites {
		all = append(all, s.masters...)
	}
	return all
}

// awaitHealth waits until every master of the top reaches every lasting minion.
func (e *estate) awaitHealth() {
	var names []string
	for _, s := range e.sites {
		harness.AwaitCluster(s.masters...)
		names = append(names, "sim0@"+s.name, "sim1@"+s.name, "native@"+s.name)
	}
	if slices.ContainsFunc(e.top.agents, func(n *harness.Node) bool { return n.Programs.Stock() }) {
		names = append(names, "stock")
	}
	for _, m := range e.top.masters {
		m.AwaitPing(names...)
	}
}

// ask makes one request of a master, whatever state it is in.
func ask[Q, R any](ctx context.Context, m *harness.Node, endpoint rpc.Endpoint[Q, R], request Q) (reply R, err error) {
	conn, err := rpc.Dial(m.Path("run"))
	if err != nil {
		return reply, err
	}
	defer conn.Close()
	ctx, cancel := m.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	if reply, err = endpoint.CallNode(ctx, conn, conn.Home(), request); err != nil {
		err = fmt.Errorf("%s: %w", m.Address, err)
	}
	return reply, err
}

// pause waits for d, and reports whether ctx is still alive.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
