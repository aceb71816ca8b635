package bus_test

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/hashicorp/go-hclog"
	"github.com/nats-io/nats.go"

	"github.com/natron-salt/natron/bus/internal/migrate"
	"github.com/natron-salt/natron/bus/internal/server"
	"github.com/natron-salt/natron/bus/internal/streams"
	"github.com/natron-salt/natron/internal/busapi/bustest"
	"github.com/natron-salt/natron/internal/busapi/store"
)

// after is a context that has ended once a connection has sent so many messages.
type after struct {
	context.Context
	conn     *nats.Conn
	messages uint64
	ended    context.Context
}

func (a after) now() context.Context {
	if a.conn.Stats().OutMsgs >= a.messages {
		return a.ended
	}
	return a.Context
}

func (a after) Done() <-chan struct{} { return a.now().Done() }
func (a after) Err() error            { return a.now().Err() }

func keptTop(t *testing.T) string {
	dir := t.TempDir()
	must(0, exec.Command("tar", "-xzf", "../integration/testdata/estates/0.1.0/top.tgz", "--no-same-owner", "-C", dir).Run())
	return filepath.Join(dir, "cache/natron")
}

// contents leaves out what differs from one migration to the next: ages, and the ids and times of STATE.
func contents(t *testing.T, dir string) (lines []string) {
	n := bustest.Open(t, bustest.In(dir))
	defer n.Close()
	for r, err := range n.Events.Log.Scan(t.Context(), store.Everything, 0) {
		lines = append(lines, fmt.Sprintf("%d %v %d %s %x", must(r, err).Seq, r.ID, r.Skips, r.Subject, sha256.Sum256(r.Data)))
	}
	for r, err := range n.State.Scan(t.Context(), store.Everything, 0) {
		var decoded any
		if len(must(r, err).Data) > 0 {
			_ = r.Decode(&decoded) // some hold bytes of their own
		}
		lines = append(lines, fmt.Sprint(r.Subject, decoded))
	}
	slices.Sort(lines)
	return lines
}

func TestAMigrationThatIsCutShortAnywhereLosesNothing(t *testing.T) {
	t.Parallel()
	want := contents(t, keptTop(t))
	ended, end := context.WithCancel(t.Context())
	end()
	for messages, cuts := uint64(1), 0; ; cuts++ {
		dir, health := keptTop(t), store.NewHealth()
		servers := must(server.Start(server.Options{Dir: dir, Health: health, Log: hclog.NewNullLogger()}))
		conn := servers.JetStream()
		err := migrate.Run(after{t.Context(), conn, messages, ended},
			streams.Disk{NATS: conn, Dir: dir, Health: health, Log: hclog.NewNullLogger()}, "test")
		messages = max(messages, conn.Stats().OutMsgs) + 1
		servers.Close()
		if diff := cmp.Diff(want, contents(t, dir)); diff != "" {
			t.Fatalf("after a cut at message %d: %s", messages, diff)
		}
		if err == nil {
			if cuts < 10 || len(want) < 30 {
				t.Errorf("only %d cuts of a migration of %d records", cuts, len(want))
			}
			return
		}
	}
}

// The release would have cut the file short at the damage, and said nothing.
func TestADamagedStoreOfFormat1IsSalvaged(t *testing.T) {
	t.Parallel()
	dir := keptTop(t)
	edit(dir, store.EventsName, "msgs/1.blk", flip(`"tag":"mark/unwritten"`, 1))
	n := bustest.Open(t, bustest.In(dir))
	bustest.Await(t, "the salvage", func() bool { return !n.Health.Salvaging() })
	var tags []string
	for r, err := range n.Events.Log.Scan(t.Context(), "ev.mark.*", 0) {
		tags = append(tags, must(n.Events.Decode(t.Context(), n.Events.Log, must(r, err))).Tag)
	}
	if fmt.Sprint(tags) != "[mark/written mark/carried]" {
		t.Error(tags)
	}
}
