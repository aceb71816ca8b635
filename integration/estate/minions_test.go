package estate

import (
	"context"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/integration/internal/simulated"
	"github.com/natron-salt/natron/internal/python/value"
)

// minion is a simulated minion. It runs a job as often as it arrives, and knows when a return is acknowledged.
type minion struct {
	*simulated.Minion
	place
	leave func()
	// knownDeleted is since when all masters of its site have known that its key is deleted. history.mu guards it.
	knownDeleted time.Duration
}

// place is who a minion is.
type place struct {
	site     *site
	id, role string
}

func (p place) String() string { return p.id + "@" + p.site.name }

// simulate signs a minion in, and keeps it connected to some master of its site until ctx ends.
func (e *estate) simulate(ctx context.Context, s *site, id, role string) *minion {
	m := e.newMinion(s, id, role)
	harness.Await(e.t, "a sign-in", func() error { return m.join(ctx) })
	go m.roam(ctx)
	return m
}

func (e *estate) newMinion(s *site, id, role string) *minion {
	m := &minion{Minion: simulated.New(id, ""), place: place{s, id, role}}
	m.Grains.Set("role", role)
	var tokens sync.Map // by job id
	m.Run = func(job *value.Dict) any {
		args, _ := value.Items(job.Get("arg"))
		if job.Text("fun") != "cmd.run" || len(args) == 0 {
			return true
		}
		token := tokenOf(value.Str(args[0]))
		tokens.Store(job.Text("jid"), token)
		e.history.ran(run{token, m.place})
		return token
	}
	m.OnAcknowledged(func(jid string) {
		if token, ok := tokens.LoadAndDelete(jid); ok {
			e.history.acknowledge(run{token.(string), m.place})
		}
	})
	return m
}

func (m *minion) moveOn() *harness.Node {
	master := m.site.masters[rand.IntN(len(m.site.masters))]
	m.MoveTo(master.Address + ":" + harness.RetPort)
	return master
}

func (m *minion) join(ctx context.Context) error {
	m.moveOn()
	if err := m.SignIn(ctx); err != nil {
		return err
	}
	_, err := m.Pillar(ctx)
	return err
}

func (m *minion) roam(ctx context.Context) {
	for pause(ctx, 50*time.Millisecond) {
		if closed, err := m.Subscribe(ctx, m.moveOn().Address+":"+harness.PublishPort); err == nil {
			<-closed
		}
	}
}

// command is what a job runs on a real minion: it notes its token and the time, and returns the token.
func command(token string) string {
	return `read now rest </proc/uptime; echo ` + token + ` $now >>"$ESTATE_RUNS"; echo ` + token
}

func tokenOf(command string) string { return command[strings.LastIndexByte(command, ' ')+1:] }

// uptime is the clock of the history, which a shell can read without starting a program.
func uptime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now)
	return time.Duration(now.Nano())
}

func (e *estate) addAgent(s *site, programs harness.Programs, id, role, options string) {
	agent := harness.NewMinion(e.t, programs, id, "grains: {role: "+role+"}\nrecon_default: 100\nrecon_max: 1000\n"+options, s.masters...)
	agent.Env = []string{"ESTATE_RUNS=" + agent.Path("runs")}
	s.agents = append(s.agents, agent.Start())
	e.history.agents[agent] = place{s, id, role}
}

// timedRun is a line of a real minion's notes.
type timedRun struct {
	run
	at time.Duration
}

func runsOf(agent *harness.Node, p place) (runs []timedRun) {
	text, _ := os.ReadFile(agent.Path("runs")) // it may have run nothing
	for line := range strings.Lines(string(text)) {
		token, at, _ := strings.Cut(strings.TrimSpace(line), " ")
		seconds, _ := strconv.ParseFloat(at, 64)
		runs = append(runs, timedRun{run{token, p}, time.Duration(seconds * float64(time.Second))})
	}
	return runs
}
