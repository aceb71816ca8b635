package input

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"strings"
	"testing"

	"github.com/natron-salt/natron/bus/client"
	"github.com/natron-salt/natron/integration/internal/harness"
)

func TestPastEachLimitOfAMinion(t *testing.T) {
	t.Parallel()
	n := capped(t, "", map[string]string{"states/new": "a\n" + mib(8), "old": "b\n" + mib(8)})
	n.Run("salt-call", "--skip-grains", "cmd.run", "yes | head -c 200M; exit 1", "--out=json", "--out-file="+n.Path("out")).Refusal(1)
	harness.Check(t, harness.Holds(harness.Read(t, n.Dir, "out"), "176160768 further bytes were left out"))

	n.Run("salt-call", "--skip-grains", "state.single", "file.managed", n.Path("old"), "source=salt://new").Refusal(0, "larger than 8 MiB", "changed=1")
	if harness.Read(t, n.Dir, "old") != "a\n"+mib(8) {
		t.Error("a file that is too large for a diff is not replaced")
	}

	harness.Huge(t, n.Dir, "grains")
	n.Run("salt-call", "grains.get", "id").Refusal(0, n.Path("grains")+" is larger than 64 MiB")
}

func TestPastTheEntriesOfAnArchive(t *testing.T) {
	harness.Heavy(t)
	var thousand bytes.Buffer // gzip reads such parts in a row as one stream
	packer := gzip.NewWriter(&thousand)
	archive := tar.NewWriter(packer)
	for range 1000 {
		harness.Check(t, archive.WriteHeader(&tar.Header{Name: "a", Format: tar.FormatGNU}))
	}
	harness.Check(t, errors.Join(archive.Flush(), packer.Close()))
	n := capped(t, "", map[string]string{"a.tar.gz": strings.Repeat(thousand.String(), 1001)})
	r := n.Run("salt-call", "--skip-grains", "archive.list", n.Path("a.tar.gz"))
	r.Refusal(1, "more than 1000000 entries")
	t.Log("CPU:", r.CPU)
}

func TestPastTheJobsThatMayWaitOnAMinion(t *testing.T) {
	harness.Heavy(t)
	m, _ := cappedMaster(t, unhurried, nil)
	minion := harness.NewMinion(t, harness.Capped(t), "busy", "process_count_max: 1", m).Start()
	m.AwaitPing("busy")
	c, err := client.Dial(m.Dir)
	harness.Check(t, err)
	defer c.Close()
	for range 1 + 1024 + 1 {
		_, err := c.Start(t.Context(), client.Job{Target: "busy", Function: "test.sleep", Args: []any{3600}})
		harness.Check(t, err)
	}
	m.AwaitRun(0, "jobs under way and refuses more", "natron", "events", "--all", "--json", "salt/job/*/ret/busy")
	if !minion.Running() {
		t.Error("the minion has died")
	}
}
