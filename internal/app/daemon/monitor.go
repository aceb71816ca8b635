package daemon

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sys/unix"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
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

// monitorBeside gives a daemon that runs beside a master its own port, if an option names one.
// It is ready while that master answers.
func monitorBeside(cfg *config.Master, option, address string, log hclog.Logger) (stop func(), _ error) {
	if address == "" {
		return func() {}, nil
	}
	m, err := startMonitor(cfg, option, address, log)
	if err != nil {
		return nil, err
	}
	m.Ready(func() error {
		conn, err := rpc.Dial(cfg.SockDir)
		if err != nil {
			return err
		}
		defer conn.Close()
		ctx, cancel := context.WithTimeout(context.Background(), scrapeTimeout)
		defer cancel()
		status, err := subject.Describe.CallNode(ctx, conn, conn.Home(), rpc.None{})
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
	subject.Publish.Observe(m.bus.Registry, func(s rpc.Served[subject.JobRequest, subject.Published]) {
		if log.IsInfo() && s.Err == nil && s.Reply.JID != "" {
			log.Info("published a job", "jid", s.Reply.JID, "function", value.Str(s.Request.Function.Value()),
				"user", s.Request.Caller.User, "minions", len(s.Reply.Resolution.Matched))
		}
	})
	subject.CmdReturn.Endpoint().Observe(m.bus.Registry, func(s minionRequest) {
		if log.IsInfo() && s.Err == nil && s.Reply.IsNil() {
			log.Info("got a return", "minion", s.Request.Minion, "jid", s.Request.Load.Text("jid"),
				"failed", failed(s.Request.Load))
		}
	})
}

type minionRequest = rpc.Served[subject.MinionRequest, wire.Raw]

func failed(ret wire.Fields) bool {
	return ret.Get("retcode").Truth() || ret.Has("success") && !ret.Get("success").Truth()
}

// countRequests has the monitor told of what the services answer. They must not be serving yet.
func (m *master) countRequests() {
	registry, watch := m.bus.Registry, m.monitor
	timed := watch.Histogram(monitor.RequestSeconds)
	for name, commands := range map[string][]subject.Command{
		"pillar": {subject.CmdPillar}, "return": {subject.CmdReturn, subject.CmdSyndicReturn},
		"event": {subject.CmdEvent}, "mine": {subject.CmdMine, subject.CmdMineGet},
		"file": {
			subject.CmdServeFile, subject.CmdFileHash, subject.CmdFileFind, subject.CmdFileHashAndStat,
			subject.CmdFileList, subject.CmdDirList,
		},
	} {
		for _, command := range commands {
			command.Endpoint().Observe(registry, func(s minionRequest) { timed(s.Took, name) })
		}
	}
	signIn := watch.Counter(monitor.SignIns, "accept", "pend", "reject", "denied", "full", "error")
	subject.SignIn.Observe(registry, func(s rpc.Served[subject.SignInRequest, subject.SignInVerdict]) {
		timed(s.Took, "sign_in")
		if s.Err != nil {
			signIn("error")
		} else {
			signIn(string(s.Reply.Act))
		}
	})
	job := watch.Counter(monitor.Jobs, "sent", "unmatched", "error")
	subject.Publish.Observe(registry, func(s rpc.Served[subject.JobRequest, subject.Published]) {
		timed(s.Took, "publish")
		switch {
		case s.Err != nil:
			job("error")
		case s.Reply.JID == "":
			job("unmatched")
		default:
			job("sent")
		}
	})
	returned := watch.Counter(monitor.Returns, "success", "failure")
	waited := watch.Histogram(monitor.JobSeconds)
	subject.CmdReturn.Endpoint().Observe(registry, func(s minionRequest) {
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
	subject.CmdPillar.Endpoint().Observe(registry, func(s minionRequest) {
		if pillar, _ := wire.Split(s.Reply); s.Err != nil || pillar.Has("_errors") {
			pillarFailed()
		}
	})
}

// scrapeTimeout bounds each question that a scrape asks. What does not answer is left out.
const scrapeTimeout = 3 * time.Second

// reportState has each scrape ask the services, until ctx ends.
func (m *master) reportState(ctx context.Context) error {
	conn, err := m.services.Connect("metrics")
	if err != nil {
		return err
	}
	expected := sync.OnceValue(m.bus.Handles.Members.ExpectedPeers) // it may ask DNS
	log := m.log.Named("metrics")
	warnings := new(loglimit.Log)
	for name, read := range map[string]func(context.Context, *rpc.Conn, monitor.Report){
		"minions": m.reportMinions, "store": m.reportStore, "sites": m.reportSites, "backlogs": m.reportBacklogs,
		"highstates": reportHighstates,
	} {
		m.monitor.Read(func(report monitor.Report) {
			ctx, cancel := context.WithTimeout(ctx, scrapeTimeout)
			defer cancel()
			read(ctx, conn, report)
			if errors.Is(ctx.Err(), context.DeadlineExceeded) {
				warnings.Warn(log, name, "left metrics out of a scrape, for lack of an answer within "+
					scrapeTimeout.String()+": check the load on this master and on its store", "of", name)
			}
		})
	}
	m.monitor.Read(func(report monitor.Report) {
		peers := m.bus.Handles.Members.Peers()
		report(monitor.Peers, float64(len(peers)))
		report(monitor.PeersExpected, float64(expected()))
		for i, peer := range peers {
			if i == 0 || peer.Name != peers[i-1].Name {
				// A master that was killed is heard of for a moment beside its next run.
				report(monitor.PeerLag, float64(peer.Behind), peer.Name)
				report(monitor.PeerSkew, peer.Skew.Seconds(), peer.Name)
			}
		}
	})
	m.monitor.Ready(func() error {
		if ctx.Err() != nil {
			return errors.New("stopping")
		}
		return m.bus.Handles.Health.Fault()
	})
	return nil
}

func (m *master) reportMinions(ctx context.Context, conn *rpc.Conn, report monitor.Report) {
	keys := map[subject.KeyState]int{}
	for _, key := range m.bus.Handles.Keys.All() {
		keys[key.State]++
	}
	for _, state := range []subject.KeyState{subject.KeyAccepted, subject.KeyPending, subject.KeyRejected} {
		report(monitor.Keys, float64(keys[state]), state.String())
	}
	if status, err := subject.Describe.CallNode(ctx, conn, conn.Home(), rpc.None{}); err == nil {
		report(monitor.MinionsConnected, float64(status.Minions))
	}
	if present, err := subject.Present.CallNode(ctx, conn, conn.Home(), rpc.None{}); err == nil {
		report(monitor.MinionsPresent, float64(len(present)))
	}
}

func (m *master) reportStore(ctx context.Context, _ *rpc.Conn, report monitor.Report) {
	report(monitor.StoreLimit, float64(int64(m.cfg.Bus.MaxSize)<<20))
	report(monitor.StoreDamaged, float64(len(m.bus.Handles.Health.Quarantines())))
	var disk unix.Statfs_t
	if unix.Statfs(m.cfg.Cachedir, &disk) == nil {
		report(monitor.StoreFree, float64(disk.Bavail)*float64(disk.Bsize))
	}
	for _, l := range append([]*store.Log{m.bus.Store.State.Log}, m.bus.Store.Histories()...) {
		if records, bytes, err := l.Size(ctx); err == nil {
			report(monitor.StoreRecords, float64(records), l.Name())
			report(monitor.StoreBytes, float64(bytes), l.Name())
		}
	}
}

func (m *master) reportSites(ctx context.Context, conn *rpc.Conn, report monitor.Report) {
	sites, _ := subject.SiteTree.CallNode(ctx, conn, conn.Home(), rpc.None{})
	for _, site := range sites {
		report(monitor.SiteUp, monitor.Flag(site.Trouble == "" && !site.Awaited), site.Name)
		report(monitor.SiteMinions, float64(site.Connected), site.Name)
		report(monitor.SiteBacklog, float64(site.Backlog), site.Name)
	}
}

func reportHighstates(ctx context.Context, conn *rpc.Conn, report monitor.Report) {
	sites, _ := subject.CountFleet.CallNode(ctx, conn, conn.Home(), rpc.None{})
	for site, counts := range sites {
		report(monitor.Highstates, float64(counts.OK), site, string(subject.VerdictOK))
		report(monitor.Highstates, float64(counts.Failed), site, string(subject.VerdictFailed))
		report(monitor.Highstates, float64(counts.Drift), site, string(subject.VerdictDrift))
		report(monitor.Highstates, float64(counts.Never), site, string(subject.VerdictNever))
		report(monitor.HighstatesStale, float64(counts.Stale), site)
	}
}

func (m *master) reportBacklogs(ctx context.Context, conn *rpc.Conn, report monitor.Report) {
	backlogs, _ := subject.Backlogs.CallNode(ctx, conn, conn.Home(), rpc.None{})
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
