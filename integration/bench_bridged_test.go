package integration

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/integration/internal/simulated"
)

var bridgedMinions = flag.Int("bridged", 50_000, "minions in the larger fleet of BenchmarkBridgedFleet")

// minionsPerBridge keeps a bridge, and the load generator for it, within 20,000 open files.
const minionsPerBridge = 8400

// generatorVariable makes the test binary a load generator. It holds a bridge's address, a range of minions, and a folder.
const generatorVariable = "NATRON_LOAD_GENERATOR"

func bridgedID(i int) string { return fmt.Sprintf("m%05d", i) }

// generateLoad writes its minions' public keys, and connects them once a line has come on standard input.
// It prints a line after each of the two steps.
func generateLoad(order string) error {
	var address, keyDir string
	var first, end int
	if _, err := fmt.Sscanf(order, "%s %d %d %q", &address, &first, &end, &keyDir); err != nil {
		return err
	}
	var minions []*simulated.Minion
	for i := first; i < end; i++ {
		minion := simulated.New(bridgedID(i), address+":"+harness.RetPort)
		minion.Grains, minion.KeepsConnection = benchGrains(minion.ID, i), true
		minions = append(minions, minion)
		if err := os.WriteFile(filepath.Join(keyDir, minion.ID), []byte(minion.Key.Public.PEM), 0o600); err != nil {
			return err
		}
	}
	fmt.Println("written")
	input := bufio.NewReader(os.Stdin)
	if _, err := input.ReadString('\n'); err != nil {
		return err
	}
	var group errgroup.Group
	group.SetLimit(16)
	for _, minion := range minions {
		group.Go(func() error { return joined(context.Background(), &harness.Node{Address: address}, minion) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	fmt.Println("connected")
	_, err := input.ReadString('\n')
	return err
}

type generator struct {
	b      *testing.B
	input  io.Writer
	output *bufio.Reader
}

func startGenerator(b *testing.B, address string, first, end int, keyDir string) generator {
	cmd := exec.Command(os.Args[0])
	cmd.Env = append(os.Environ(), fmt.Sprintf("%s=%s %d %d %q", generatorVariable, address, first, end, keyDir))
	cmd.Stderr = os.Stderr
	input, err := cmd.StdinPipe()
	harness.Check(b, err)
	output, err := cmd.StdoutPipe()
	harness.Check(b, errors.Join(err, cmd.Start()))
	b.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	return generator{b: b, input: input, output: bufio.NewReader(output)}
}

func (g generator) awaitLine() {
	_, err := g.output.ReadString('\n')
	harness.Check(g.b, err)
}

// BenchmarkBridgedFleet measures one master whose minions are behind separate bridges, each with its own load generator.
func BenchmarkBridgedFleet(b *testing.B) {
	defer func(usual time.Duration) { harness.Patience = usual }(harness.Patience)
	harness.Patience = 10 * time.Minute
	for _, size := range []int{800, *bridgedMinions} {
		b.Run(fmt.Sprint(size), func(b *testing.B) { runBridgedFleet(b, size) })
	}
}

func runBridgedFleet(b *testing.B, size int) {
	m := harness.NewCluster(b, 1, "", "separate: [bridge]")[0]
	harness.Write(b, m.Dir, benchPillar)
	m.Start()
	nodes := []*harness.Node{m}
	var generators []generator
	for first := 0; first < size; first += minionsPerBridge {
		bridge := harness.NewPart("bridge", fmt.Sprint("edge", len(nodes)), "log_level: info", m)
		nodes = append(nodes, bridge)
		g := startGenerator(b, bridge.Address, first, min(first+minionsPerBridge, size), m.Path("pki/minions"))
		g.awaitLine()
		generators = append(generators, g)
	}
	m.AwaitRun(0, bridgedID(size-1), "salt-key", "-l", "accepted")
	for _, bridge := range nodes[1:] {
		startBridge(bridge)
	}
	cpu := func() (master, bridges time.Duration) {
		for _, bridge := range nodes[1:] {
			bridges += bridge.CPU()
		}
		return m.CPU(), bridges
	}
	// measure prints the mean of some runs, less what the heartbeats cost meanwhile.
	var idleMaster, idleBridges float64
	measure := func(what string, runs int, work func() (command time.Duration)) {
		master, bridges := cpu()
		start := time.Now()
		var command time.Duration
		for range runs {
			command += work()
		}
		wall := time.Since(start)
		masterAfter, bridgesAfter := cpu()
		master = masterAfter - master - time.Duration(idleMaster*float64(wall))
		bridges = bridgesAfter - bridges - time.Duration(idleBridges*float64(wall))
		each := func(d time.Duration) time.Duration { return (d / time.Duration(runs)).Round(100 * time.Microsecond) }
		all := each(master + bridges + command)
		fmt.Printf("%s: wall %s; CPU %s (%s a minion): master %s, bridges %s, command %s\n",
			what, each(wall), all, (all / time.Duration(size)).Round(time.Microsecond), each(master), each(bridges), each(command))
	}
	fmt.Printf("\n%d minions behind %d bridges\n", size, len(generators))
	measure("all sign in, fetch pillar and connect", 1, func() time.Duration {
		for _, g := range generators {
			fmt.Fprintln(g.input)
			g.awaitLine()
		}
		m.AwaitConnected(size)
		return 0
	})
	time.Sleep(10 * time.Second) // until each has been asked for its mine
	const idle = 20 * time.Second
	master, bridges := cpu()
	time.Sleep(idle)
	masterAfter, bridgesAfter := cpu()
	idleMaster, idleBridges = (masterAfter-master).Seconds()/idle.Seconds(), (bridgesAfter-bridges).Seconds()/idle.Seconds()
	fmt.Printf("idle, as a share of one core: master %.1f %%, bridges %.1f %%\n", 100*idleMaster, 100*idleBridges)

	w := &workload{b: b, m: m}
	ping := func(target string, answers int) func() time.Duration {
		return func() time.Duration {
			var c cost
			_, err := w.command(&c, "true", answers, "salt", "-t", "120", target, "test.ping", "--out=json")
			harness.Check(b, err)
			return c.cpu
		}
	}
	ping("*", size)() // it opens the connections for returns
	measure("ping all", 3, ping("*", size))
	time.Sleep(3 * time.Second)
	measure("ping one", 100, ping(bridgedID(1), 1))
	fmt.Printf("memory: master %.0f MiB, one bridge %.0f MiB\n", mib(m.Memory()), mib(nodes[1].Memory()))
}
