package integration

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/integration/internal/simulated"
	"github.com/natron-salt/natron/internal/busapi/jobclient"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/python/value"
)

func TestMain(m *testing.M) {
	if order := os.Getenv(generatorVariable); order != "" {
		log.Fatal(generateLoad(order))
	}
	harness.Main(m)
}

// startMaster starts a Natron master that accepts every key.
func startMaster(t testing.TB, options string) *harness.Node {
	t.Helper()
	m := harness.NewMaster(t, harness.Natron(t), options)
	m.Configure("accept", "auto_accept: True")
	return m.Start()
}

// startCapped is startMaster under the caps on memory and time.
func startCapped(t testing.TB, options string) *harness.Node {
	t.Helper()
	return harness.NewMaster(t, harness.Capped(t), "auto_accept: True\n"+options).Start()
}

// simulate returns a simulated minion of a master, with grains as alternating keys and values.
func simulate(m *harness.Node, id string, grains ...any) *simulated.Minion {
	minion := simulated.New(id, m.Address+":"+harness.RetPort)
	minion.Grains.Update(value.NewDict(grains...))
	return minion
}

// join signs a simulated minion in, fetches its pillar and subscribes, as a real one does at its start.
func join(t testing.TB, m *harness.Node, minion *simulated.Minion) *simulated.Minion {
	t.Helper()
	harness.Check(t, joined(t.Context(), m, minion))
	return minion
}

func joined(ctx context.Context, m *harness.Node, minion *simulated.Minion) error {
	if err := minion.SignIn(ctx); err != nil {
		return err
	}
	_, err := minion.Pillar(ctx)
	_, failed := minion.Subscribe(ctx, m.Address+":"+harness.PublishPort)
	return errors.Join(err, failed)
}

// subscribe opens a simulated minion's connection for jobs.
func subscribe(t testing.TB, m *harness.Node, minion *simulated.Minion) {
	t.Helper()
	_, err := minion.Subscribe(t.Context(), m.Address+":"+harness.PublishPort)
	harness.Check(t, err)
}

// fleet joins n simulated minions to a master that accepts every key.
func fleet(t testing.TB, m *harness.Node, n int) []*simulated.Minion {
	t.Helper()
	minions := make([]*simulated.Minion, n)
	for i := range minions {
		minions[i] = simulate(m, fmt.Sprintf("m%04d", i))
	}
	return fleetOf(t, m, minions...)
}

// fleetOf joins minions, and waits until they are all that is connected.
func fleetOf(t testing.TB, m *harness.Node, minions ...*simulated.Minion) []*simulated.Minion {
	t.Helper()
	var group errgroup.Group
	group.SetLimit(16)
	for _, minion := range minions {
		group.Go(func() error { return joined(t.Context(), m, minion) })
	}
	harness.Check(t, group.Wait())
	m.AwaitConnected(len(minions))
	return minions
}

// send sends a command from a simulated minion, and returns the reply as Python would print it.
func send(t testing.TB, minion *simulated.Minion, cmd string, fields ...any) string {
	t.Helper()
	reply, err := minion.Send(t.Context(), cmd, fields...)
	if refusal, ok := errors.AsType[simulated.Refusal](err); ok {
		return refusal.Error()
	}
	harness.Check(t, err)
	return value.Repr(reply)
}

// storedOn returns who has returned for each job, as one master's store has it.
func storedOn(ctx context.Context, m *harness.Node, jids []subject.JID) (map[subject.JID][]subject.MinionID, error) {
	conn, err := rpc.Dial(m.Path("run"))
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	stored := map[subject.JID][]subject.MinionID{}
	for _, jid := range jids {
		for outcome, err := range jobclient.ReturnsSoFar(ctx, conn, jid, true) {
			if err != nil {
				return nil, err
			}
			stored[jid] = append(stored[jid], outcome.Minion)
		}
		slices.Sort(stored[jid])
	}
	return stored, nil
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// transcript collects text as it arrives.
type transcript struct {
	t     testing.TB
	mu    sync.Mutex
	lines strings.Builder
}

func (l *transcript) Write(text []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.lines.Write(text)
}

// watch starts a command, and collects both its streams.
func watch(t testing.TB, cmd *exec.Cmd) *transcript {
	t.Helper()
	output := &transcript{t: t}
	cmd.Stdout, cmd.Stderr = output, output
	harness.Check(t, cmd.Start())
	return output
}

// listen collects a master's events, each as a line of tag, sender and data.
func listen(t testing.TB, m *harness.Node) *transcript {
	t.Helper()
	conn, err := rpc.Dial(m.Path("run"))
	harness.Check(t, err)
	t.Cleanup(conn.Close)
	log, listening := &transcript{t: t}, make(chan struct{})
	go func() {
		for e, err := range jobclient.Events(t.Context(), conn, func() { close(listening) }) {
			if err == nil {
				fmt.Fprintf(log, "%s <%s> %s\n", e.Tag, e.Sender, value.Repr(e.Data.Value()))
			}
		}
	}()
	<-listening
	return log
}

func (l *transcript) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.lines.String()
}

func (l *transcript) await(parts ...string) {
	l.t.Helper()
	harness.Await(l.t, "output", func() error { return harness.Holds(l.String(), parts...) })
}
