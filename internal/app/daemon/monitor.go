package daemon

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sys/unix"

	"github.com/natron-salt/natron/internal/bus"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/loglimit"
	"github.com/natron-salt/natron/internal/sys/monitor"
)

// startMonitor opens the port that an option names.
func startMonitor(cfg *config.Master, option, address string, log hclog.Logger) (*monitor.Monitor, error) {
	m, err := monitor.Start(address, log)
	if err != nil {
		return nil, cfg.Errorf(option, "cannot be used: %v; give a free HOST:PORT, such as 127.0.0.1:9450", err)
	}
	return m, nil
}

// monitorBeside gives a daemon that runs beside a master its own port, if an option names one. It is ready while that master answers.
func monitorBeside(cfg *config.Master, option, address string, log hclog.Logger) (stop func(), _ error) {
	if address == "" {
		return func() {}, nil
	}
	m, err := startMonitor(cfg, option, address, log)
	if err != nil {
		return nil, err
	}
	m.Ready(func() error {
		conn, err := bus.Dial(cfg.SockDir)
		if err != nil {
			return err
		}
		defer conn.Close()
		ctx, cancel := context.WithTimeout(context.Background(), scrapeTimeout)
		defer cancel()
		status, err := bus.Describe.CallNode(ctx, conn, conn.Home(), bus.None{})
		if err == nil && status.Fault != "" {
			err = errors.New(status.Fault)
		}
		return err
	})
	return m.Close, nil
}

// logJobs puts each job and return into the log at the level info, as Salt does.
func (m *master) logJobs() {
	log := m.log.Named("jobs")
	bus.Publish.Observe(m.node, func(s bus.Served[bus.JobRequest, bus.Published]) {
		if log.IsInfo() && s.Err == nil && s.Reply.JID != "" {
			log.Info("published a job", "jid", s.Reply.JID, "function", value.Str(s.Request.Function.Value()), "user", s.Request.Caller.User, "minions", len(s.Reply.Resolution.Matched))
		}
	})
	bus.CmdReturn.Endpoint().Observe(m.node, func(s minionRequest) {
		if log.IsInfo() && s.Err == nil && s.Reply.IsNil() {
			log.Info("got a return", "minion", s.Request.Minion, "jid", s.Request.Load.Text("jid"), "failed", failed(s.Request.Load))
		}
	})
}

type minionRequest = bus.Served[bus.MinionRequest, wire.Raw]

func failed(ret wire.Fields) bool {
	return ret.Get("retcode").Truth() || ret.Has("success") && !ret.Get("success").Truth()
}

// countRequests has the monitor told of what the services answer. They must not be serving yet.
func (m *master) countRequests() {
	node, watch := m.node, m.monitor
	timed := watch.Histogram(monitor.RequestSeconds)
	for name, commands := range map[string][]bus.Command{
		"pillar": {bus.CmdPillar}, "return": {bus.CmdReturn, bus.CmdSyndicReturn}, "event": {bus.CmdEvent}, "mine": {bus.CmdMine, bus.CmdMineGet},
		"file": {bus.CmdServeFile, bus.CmdFileHash, bus.CmdFileFind, bus.CmdFileHashAndStat, bus.CmdFileList, bus.CmdDirList},
	} {
		for _, command := range commands {
			command.Endpoint().Observe(node, func(s minionRequest) { timed(s.Took, name) })
		}
	}
	signIn := watch.Counter(monitor.SignIns, "accept", "pend", "reject", "denied", "full", "error")
	bus.SignIn.Observe(node, func(s bus.Served[bus.SignInRequest, bus.SignInVerdict]) {
		if timed(s.Took, "sign_in"); s.Err != nil {
			signIn("error")
		} else {
			signIn(string(s.Reply.Act))
		}
	})
	job := watch.Counter(monitor.Jobs, "sent", "unmatched", "error")
	bus.Publish.Observe(node, func(s bus.Served[bus.JobRequest, bus.Published]) {
		switch timed(s.Took, "publish"); {
		case s.Err != nil:
			job("error")
		case s.Reply.JID == "":
			job("unmatched")
		default:
			job("sent")
		}
	})
	returned, waited := watch.Counter(monitor.Returns, "success", "failure"), watch.Histogram(monitor.JobSeconds)
	bus.CmdReturn.Endpoint().Observe(node, func(s minionRequest) {
		if s.Err != nil || !s.Reply.IsNil() { // a malformed one gets an answer
			return
		}
		if failed(s.Request.Load) {
			returned("failure")
		} else {
			returned("success")
		}
		// A result that no job asked for was given its id during this request, and has waited for nothing.
		if published, ok := wire.JIDTime(s.Request.Load.Text("jid")); ok && time.Since(published) > s.Took {
			waited(time.Since(published))
		}
	})
	pillarFailed := watch.Counter(monitor.PillarFailures)
	bus.CmdPillar.Endpoint().Observe(node, func(s minionRequest) {
		if pillar, _ := wire.Split(s.Reply); s.Err != nil || pillar.Has("_errors") {
			pillarFailed()
		}
	})
}

// scrapeTimeout bounds each question that a scrape asks. What does not answer is left out.
const scrapeTimeout = 3 * time.Second

// reportState has each scrape ask the services, until ctx ends.
func (m *master) reportState(ctx context.Context) error {
	conn, err := m.node.Connect("metrics")
	if err != nil {
		return err
	}
	m.closers = append(m.closers, conn.Close)
	expected := sync.OnceValue(m.node.ExpectedPeers) // it may ask DNS
	log, warnings := m.log.Named("metrics"), new(loglimit.Log)
	for name, read := range map[string]func(context.Context, *bus.Conn, monitor.Report){
		"minions": m.reportMinions, "store": m.reportStore, "sites": m.reportSites, "backlogs": m.reportBacklogs,
	} {
		m.monitor.Read(func(report monitor.Report) {
			ctx, cancel := context.WithTimeout(ctx, scrapeTimeout)
			defer cancel()
			if read(ctx, conn, report); errors.Is(ctx.Err(), context.DeadlineExceeded) {
				warnings.Warn(log, name, "left metrics out of a scrape, for lack of an answer within "+scrapeTimeout.String()+": check the load on this master and on its store", "of", name)
			}
		})
	}
	m.monitor.Read(func(report monitor.Report) {
		peers := m.node.Peers()
		report(monitor.Peers, float64(len(peers)))
		report(monitor.PeersExpected, float64(expected()))
		for i, peer := range peers {
			if i == 0 || peer.Name != peers[i-1].Name { // a master that was killed is heard of for a moment beside its next run
				report(monitor.PeerLag, float64(peer.Behind), peer.Name)
				report(monitor.PeerSkew, peer.Skew.Seconds(), peer.Name)
			}
		}
	})
	m.monitor.Ready(func() error {
		if ctx.Err() != nil {
			return errors.New("stopping")
		}
		return m.node.Fault()
	})
	return nil
}

func (m *master) reportMinions(ctx context.Context, conn *bus.Conn, report monitor.Report) {
	keys := map[bus.KeyState]int{}
	for _, key := range m.node.Keys.All() {
		keys[key.State]++
	}
	for _, state := range []bus.KeyState{bus.KeyAccepted, bus.KeyPending, bus.KeyRejected} {
		report(monitor.Keys, float64(keys[state]), state.String())
	}
	if status, err := bus.Describe.CallNode(ctx, conn, m.node.Boot, bus.None{}); err == nil {
		report(monitor.MinionsConnected, float64(status.Minions))
	}
	if present, err := bus.Present.CallNode(ctx, conn, m.node.Boot, bus.None{}); err == nil {
		report(monitor.MinionsPresent, float64(len(present)))
	}
}

func (m *master) reportStore(ctx context.Context, _ *bus.Conn, report monitor.Report) {
	report(monitor.StoreLimit, float64(int64(m.cfg.Bus.MaxSize)<<20))
	report(monitor.StoreDamaged, float64(len(m.node.Quarantines())))
	var disk unix.Statfs_t
	if unix.Statfs(m.cfg.Cachedir, &disk) == nil {
		report(monitor.StoreFree, float64(disk.Bavail)*float64(disk.Bsize))
	}
	for _, l := range []*bus.Log{m.node.State, m.node.Events} {
		if records, bytes, err := l.Size(ctx); err == nil {
			report(monitor.StoreRecords, float64(records), l.Name())
			report(monitor.StoreBytes, float64(bytes), l.Name())
		}
	}
}

func (m *master) reportSites(ctx context.Context, conn *bus.Conn, report monitor.Report) {
	sites, _ := bus.SiteTree.CallNode(ctx, conn, m.node.Boot, bus.None{})
	for _, site := range sites {
		report(monitor.SiteUp, monitor.Flag(site.Trouble == "" && !site.Awaited), site.Name)
		report(monitor.SiteMinions, float64(site.Connected), site.Name)
		report(monitor.SiteBacklog, float64(site.Backlog), site.Name)
	}
}

func (m *master) reportBacklogs(ctx context.Context, conn *bus.Conn, report monitor.Report) {
	backlogs, _ := bus.Backlogs.CallNode(ctx, conn, m.node.Boot, bus.None{})
	for _, b := range backlogs {
		age := time.Duration(0)
		if b.Waiting > 0 {
			age = time.Since(b.Oldest)
		}
		report(monitor.Backlog, float64(b.Waiting+b.Running), b.Consumer)
		report(monitor.BacklogAge, age.Seconds(), b.Consumer)
		report(monitor.BacklogTrouble, monitor.Flag(b.Trouble != ""), b.Consumer)
	}
}
