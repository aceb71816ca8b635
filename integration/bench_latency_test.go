package integration

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

// pingTime returns the median wall time of salt ID test.ping.
func pingTime(m *harness.Node, id string, runs int) time.Duration {
	m.T.Helper()
	m.AwaitRun(0, "True", "salt", id, "test.ping")
	var took []time.Duration
	for range runs {
		took = append(took, m.Run("salt", id, "test.ping").Want(0, "True").Wall)
	}
	slices.Sort(took)
	return took[runs/2].Round(100 * time.Microsecond)
}

// BenchmarkOnePing times one ping of one real minion, of the master's own make.
func BenchmarkOnePing(b *testing.B) {
	for _, p := range append(saltIfAny(b), harness.Natron(b)) {
		m := harness.NewMaster(b, p, "auto_accept: True").Start()
		minion := harness.NewMinion(b, p, "web1", "", m).Start()
		took := pingTime(m, "web1", 11)
		m.SettledCPU()
		fmt.Printf("\n%s: one ping %s; idle master %.1f MiB\n", p.Name, took, mib(m.Memory()))
		m.Kill()
		minion.Kill()
	}
}

// BenchmarkFailover times the first answer through the survivor after kill -9 of a master.
func BenchmarkFailover(b *testing.B) {
	for _, p := range append(saltIfAny(b), harness.Natron(b)) {
		options, how := "master_type: failover", "that fails over"
		if p.Stock() {
			options, how = "", "that holds both masters"
		}
		masters := startCluster(b, 2, "auto_accept: True", "")
		minion := harness.NewMinion(b, p, "web1", options, masters...).Start()
		usual := pingTime(masters[1], "web1", 5)
		var took []time.Duration
		for round := range 5 {
			dies, survives := masters[round%2], masters[1-round%2]
			survives.AwaitRun(0, "to "+dies.Address, "natron", "why", "web1")
			if p.Stock() {
				survives.AwaitRun(0, "; and ", "natron", "why", "web1")
			}
			time.Sleep(2 * time.Second) // a master that dies at once is retried more slowly
			start := time.Now()
			dies.Kill()
			survives.Run("salt", "web1", "test.ping").Want(0, "True")
			took = append(took, time.Since(start).Round(time.Millisecond))
			harness.AwaitCluster(dies.Start(), survives)
		}
		fmt.Printf("\n%s minion %s: first ping after the kill %v; usual ping %s\n", p.Name, how, took, usual)
		minion.Kill()
	}
}

// BenchmarkSitePing times a ping from the top to each level, with and without delay on the links.
func BenchmarkSitePing(b *testing.B) {
	for _, delay := range []time.Duration{0, 50 * time.Millisecond} {
		levels := []*site{startSite(b, "top", 1, "", nil)}
		for _, name := range []string{"eu", "ams"} {
			above := levels[len(levels)-1]
			s := layOutSite(b, name, 1, "", above)
			s.wan.Each(func(p *harness.Proxy) { p.Delay(delay) })
			levels = append(levels, s.start(name, above))
		}
		fmt.Printf("\nNatron, round trip %s: a ping by depth takes", 2*delay)
		for depth, level := range levels {
			id := harness.NewMinion(b, harness.Natron(b), fmt.Sprint("web", depth), "", level.Node).Start().ID
			fmt.Print(" ", pingTime(levels[0].Node, id, 11))
		}
	}
	for _, p := range saltIfAny(b) {
		top, lower := harness.NewMaster(b, p, "auto_accept: True\norder_masters: True").Start(), harness.NewMaster(b, p, "auto_accept: True")
		syndic := harness.NewSyndic(lower, "dc2", top.Address)
		harness.NewMinion(b, p, "web1", "", lower.Start()).Start()
		lower.AwaitPing("web1")
		syndic.Start()
		fmt.Printf("\nSalt: a ping one level down takes %s", pingTime(top, "web1", 3))
	}
	fmt.Println()
}

// BenchmarkSiteCatchUp times 50,000 waiting returns of 2 kB over a link with 100 ms of delay each way.
func BenchmarkSiteCatchUp(b *testing.B) {
	const minions, jobs = 250, 200
	top := startSite(b, "top", 1, "", nil)
	ams := layOutSite(b, "ams", 1, "", top)
	ams.wan.Each(func(p *harness.Proxy) { p.Delay(100 * time.Millisecond) })
	for i, minion := range fleet(b, ams.start("ams", top).Node, minions) {
		minion.KeepsConnection = true
		minion.Run = func(*value.Dict) any { return randomText(2000 + i%2) }
	}
	ams.wan.Each((*harness.Proxy).Cut)
	var jids []subject.JID
	for range jobs {
		jids = append(jids, ams.Run("salt", "*", "test.echo", "--show-jid", "--out=txt").Want(0).JID())
	}
	events, returns := listen(b, top.Node), func(jids ...subject.JID) (n int) {
		stored, err := storedOn(b.Context(), top.Node, jids)
		harness.Check(b, err)
		for _, ids := range stored {
			n += len(ids)
		}
		return n
	}
	start, topCPU, siteCPU := time.Now(), top.CPU(), ams.CPU()+ams.syndics[0].CPU()
	await := func(jid subject.JID, count int) time.Duration {
		for returns(jid) < count && time.Since(start) < phasePatience {
			time.Sleep(20 * time.Millisecond)
		}
		return time.Since(start).Round(time.Millisecond)
	}
	ams.wan.Each((*harness.Proxy).Heal)
	first, last := await(jids[0], 1), await(jids[jobs-1], minions)
	topCPU, siteCPU = top.CPU()-topCPU, ams.CPU()+ams.syndics[0].CPU()-siteCPU
	equal(b, "returns", returns(jids...), minions*jobs)
	events.await("salt/job/" + jids[jobs-1] + "/ret/")
	fmt.Printf("\nthe first return arrived %s after the link healed, and then %.0f a second; CPU for each: %s at the top, %s at the site\n",
		first, minions*jobs/(last-first).Seconds(), topCPU/(minions*jobs), siteCPU/(minions*jobs))
}

// BenchmarkSiteTargeting measures the top over 100,000 minions in 20 simulated sites.
func BenchmarkSiteTargeting(b *testing.B) {
	const sites, each = 20, 5000
	top := startSite(b, "top", 1, "", nil)
	var group errgroup.Group
	for s := range sites {
		name, residents, qualified := fmt.Sprint("dc", s), []subject.SiteMinion(nil), []subject.MinionID(nil)
		for i := range each {
			residents = append(residents, subject.SiteMinion{ID: fmt.Sprintf("web%04d.%s.example.com", i, name), Address: fmt.Sprintf("10.%d.%d.%d", s, i>>8, i&255)})
			qualified = append(qualified, residents[i].ID+"@"+name)
		}
		link := simulateSite(b, top.Node, name)
		harness.Check(b, subject.ResolveBelow.Serve(link.Uplink, 1, func(context.Context, subject.Selection) (subject.Resolution, error) {
			return subject.Resolution{Matched: qualified}, nil
		}))
		harness.Check(b, subject.OrderBelow.Serve(link.Uplink, 1, func(context.Context, subject.Order) (rpc.None, error) { return rpc.None{}, nil }))
		group.Go(func() error {
			_, err := subject.SendInventory.Start(b.Context(), link.Uplink, subject.InventoryChange{Link: link.ID, Rows: subject.InventoryRows(name, residents)})()
			return err
		})
	}
	harness.Check(b, group.Wait())
	peak := 0
	for _, c := range []struct {
		matches int
		target  []string
	}{{sites * each, []string{"*"}}, {sites * each, []string{"-G", "os:Debian"}}, {each, []string{"*@dc7"}}, {1, []string{"web0001.dc3.example.com"}}} {
		r := top.Run("salt", append(c.target, "--preview-target")...).Want(0)
		equal(b, r.Command, strings.Count(r.Out, "\n"), c.matches)
		job := top.Run("salt", append(c.target, "test.ping", "--async")...).Want(0)
		peak = max(peak, top.Memory())
		fmt.Printf("\n%v: %d minions found in %s; a job sent in %s", c.target, c.matches, r.Wall.Round(time.Millisecond), job.Wall.Round(time.Millisecond))
	}
	fmt.Printf("\nthe top holds at most %.0f MiB\n", mib(peak))
}

// randomText returns text that does not compress.
func randomText(size int) string {
	var text strings.Builder
	for text.Len() < size {
		text.Write(wire.NewKey().Text())
	}
	return text.String()[:size]
}
