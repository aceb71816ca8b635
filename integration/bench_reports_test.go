package integration

import (
	"fmt"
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

// highstateOf returns a run of 20 states. Two change something, one of them under an id of the minion's own,
// and on every tenth minion one fails.
func highstateOf(id string, n int) *value.Dict {
	result := value.NewDict()
	for i := range 20 {
		name := fmt.Sprintf("/etc/app/part%d.conf", i)
		state := value.NewDict("result", i != 2 || n%10 > 0, "comment", "As it is", "__sls__", "app", "__run_num__", i)
		if i == 0 {
			name = "/etc/ssl/" + id + ".pem"
		}
		if i < 2 {
			state.Set("changes", value.NewDict("diff", "New file"))
		}
		result.Set("file_|-"+name+"_|-"+name+"_|-managed", state)
	}
	return result
}

// knownMinion returns the files in which Salt has a minion. Without its pillar, the reports would hide its states' ids.
func knownMinion(id string, n int) map[string]string {
	return map[string]string{
		"pki/minions/" + id:         benchKeys()[n%16].Public.PEM,
		"cache/grains/" + id + ".p": string(wire.Marshal(benchGrains(id, n))),
		"cache/pillar/" + id + ".p": string(wire.Marshal(value.NewDict("password", "secret of "+id))),
	}
}

// BenchmarkReports compares each report on 50,000 minions, after two highstates of each, with manage.status.
// One host has open files for only some thousand connections, so that is measured on the 1,000 which are connected,
// and on all, of which 49,000 cost next to nothing since they are known to be away.
func BenchmarkReports(b *testing.B) {
	const size, connected, rounds = 50_000, 1000, 2
	w := newWorkload(b, harness.NewMaster(b, harness.Natron(b), ""), connected)
	for i := connected; i < size; i++ {
		id := fmt.Sprintf("m%05d", i)
		harness.Write(b, w.m.Dir, knownMinion(id, i))
	}
	w.m.Quiet = 20 * time.Millisecond
	w.m.Start()
	w.connect()
	conn, err := rpc.Dial(w.m.Path("run"))
	harness.Check(b, err)
	defer conn.Close()
	before := w.m.Memory()
	var group errgroup.Group
	group.SetLimit(256)
	storing := w.measure(func(*cost) error {
		for i := range rounds * size {
			group.Go(func() error {
				id := fmt.Sprintf("m%05d", i%size)
				load := wire.Marshal(value.NewDict("jid", "req", "fun", "state.apply", "return", highstateOf(id, i)))
				_, err := subject.CmdReturn.Endpoint().Call(b.Context(), conn, subject.MinionRequest{Minion: id, Load: wire.Entries(load)})
				return err
			})
		}
		return group.Wait()
	})
	harness.Check(b, storing.failure)
	fmt.Printf("\n%d returns: %s; from %.0f to %.0f MiB\n", rounds*size, storing, mib(before), mib(w.m.Memory()))
	for _, c := range []struct {
		text  string
		times int
		words string
	}{
		{`"m`, size, "salt-run manage.status --out=json"},
		{`"m`, connected, "salt-run manage.status tgt=m00* --out=json"},
		{"\nm", size, "natron report fleet"},
		{`"state"`, size, "salt-run report.fleet --out=json"},
		{"\nm", 100, "natron report fleet --limit 100"},
		{"part2.conf", 1, "natron report failures"},
		{"file.managed", 1000, "natron report changes"},
		{"file.managed", 1000, "natron report changes --by minion"},
		{"file.managed", 1000, "natron report changes --by state"},
		{"file.managed", rounds, "natron report changes --match */m40007.pem"},
		{"\ntop ", 1, "natron report overview"},
		{"changed", 2 * rounds, "natron report minion m40007"},
		{"WHAT", 1, "natron report audit"},
	} {
		work := func(cost *cost) error {
			_, err := w.command(cost, c.text, c.times, strings.Fields(c.words)...)
			return err
		}
		first, again := w.measure(work), w.measure(work)
		fmt.Printf("%s: %s; again: %s\n", c.words, first, again)
		harness.Check(b, again.failure)
	}
	w.m.Stop()
	w.m.Start()
	cold := w.measure(func(cost *cost) error {
		_, err := w.command(cost, "file.managed", 1000, "natron", "report", "changes")
		return err
	})
	harness.Check(b, cold.failure)
	fmt.Printf("the first natron report changes after a start: %s; then %.0f MiB\n", cold, mib(w.m.Memory()))
}
