package estate

import (
	"cmp"
	"context"
	"math/rand/v2"
	"net"
	"strings"
	"time"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/python/value"
)

// publishAndAsk publishes a job, and soon asks some master of the site whom it has not reached.
// Errors do not count: the checker goes by what the minions saw and the masters said.
func (e *estate) publishAndAsk(ctx context.Context, s *site, m *harness.Node, to target, queue bool) {
	token := e.history.ask(s, to)
	job := request(to, token)
	// Both sides of a partition deliver a queued job, and only the native minion remembers that over a restart.
	if queue && strings.HasPrefix(to.expression, "native@") {
		job.QueueFor = 20 * time.Second
	}
	published, err := ask(ctx, m, subject.Publish, job)
	if err != nil || published.JID == "" {
		return
	}
	deny := func(name subject.MinionID, by string) {
		id, siteName := subject.Split(name)
		for _, at := range e.sites {
			for _, role := range []string{"web", "db"} {
				if at.name == cmp.Or(siteName, s.name) {
					e.history.with(func() { e.history.denied[run{token, place{at, id, role}}] = by })
				}
			}
		}
	}
	for _, away := range published.Resolution.Away {
		if !published.Queued {
			deny(away.Minion, m.Address+" at once: "+away.Reason)
		}
	}
	e.steady.Go(func() {
		pause(ctx, rand.N(2*time.Second))
		asked := pick(rand.IntN, s.masters)
		states, _ := ask(ctx, asked, subject.Check, subject.CheckRequest{JID: published.JID, Minions: published.Resolution.Matched})
		for _, state := range states {
			if state.Stage == subject.StageNeverSent {
				deny(state.Minion, asked.Address+": "+state.Reason)
			}
		}
	})
}

// minionFaults strike a simulated minion, which remembers no job: like a stock one after each reboot.
func (s *storm) minionFaults() []fault {
	anySite := func(*site) bool { return true }
	return []fault{
		{"reboot minion", anySite, func(at *site) (string, func()) {
			back := at.victim.Busy()
			at.victim.Disconnect()
			return at.victim.ID, func() {
				at.victim.Disconnect()
				back()
			}
		}},
		{"change minion's address", anySite, func(at *site) (string, func()) {
			at.victim.ComeFrom(net.IPv4(127, 0, 1, byte(1+s.random.IntN(250))))
			return at.victim.ID, at.victim.Disconnect
		}},
		{"busy minion", anySite, func(at *site) (string, func()) {
			done := at.victim.Busy()
			at.victim.Disconnect() // so that its next connection cannot say whose it is
			return at.victim.ID, func() { time.AfterFunc(2*time.Second, done) }
		}},
		{"clone minion", anySite, func(at *site) (string, func()) {
			ctx, end := context.WithCancel(s.t.Context())
			go s.clone(at.victim).roam(ctx)
			return at.victim.ID, func() { time.AfterFunc(3*time.Second, end) }
		}},
	}
}

func (e *estate) clone(of *minion) *minion {
	clone, h, host := &minion{Minion: of.Twin(""), place: of.place}, e.history, 0
	h.with(func() {
		h.clones[of.place]++
		host = h.clones[of.place]
	})
	clone.Run = func(job *value.Dict) any {
		args, _ := value.Items(job.Get("arg"))
		if job.Text("fun") != "cmd.run" {
			return true
		}
		token := tokenOf(value.Str(args[0]))
		h.with(func() { h.cloneRuns[cloneRun{run{token, of.place}, host}]++ })
		return token
	}
	return clone
}
