package integration

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

func TestLargeResultsComeWholeAndInOrder(t *testing.T) {
	t.Parallel()
	m := startMaster(t, "")
	const size, text = 40, 100_000 // four pages
	var ids []string
	for i := range size {
		minion := simulate(m, fmt.Sprintf("m%02d", size-i))
		own := strings.Repeat(minion.ID, text/3)
		minion.Grains = value.NewDict("own", own)
		minion.Run = func(*value.Dict) any { return value.NewDict("own", own) }
		harness.Write(t, m.Dir, map[string]string{"pki/minions/" + minion.ID: minion.Key.Public.PEM})
		m.AwaitRun(0, minion.ID, "salt-key", "-l", "accepted")
		harness.Check(t, joined(t.Context(), m, minion))
		_, err := minion.Pillar(t.Context())
		harness.Check(t, err)
		ids = slices.Insert(ids, 0, minion.ID)
	}
	m.AwaitConnected(size)
	jid := m.Run("salt", "*", "big.text", "--async").Want(0).JID()
	for _, call := range [][]string{{"jobs.lookup_jid", jid}, {"cache.grains", "*"}} {
		harness.Await(t, call[0], func() error {
			var got map[string]map[string]any
			r := m.Run("salt-run", call[0], call[1], "--out=json").Want(0)
			harness.Check(t, json.Unmarshal([]byte(r.Out), &got))
			for _, id := range ids {
				if got[id]["own"] != strings.Repeat(id, text/3) {
					return fmt.Errorf("%s has %.40q", id, got[id])
				}
			}
			return nil
		})
		nested := m.Run("salt-run", call...).Want(0).Out
		if shown := regexp.MustCompile(`(?m)^m\d\d`).FindAllString(nested, -1); !slices.Equal(shown, ids) {
			t.Errorf("%s shows %v", call[0], shown)
		}
	}
	type job struct {
		Result map[string]struct{ Return map[string]string }
		States map[string]string
	}
	var listed job
	var printed map[string]job
	harness.Check(t, json.Unmarshal([]byte(m.Run("salt-run", "jobs.list_job", jid, "--out=json").Want(0).Out), &listed))
	harness.Check(t, json.Unmarshal([]byte(m.Run("salt-run", "jobs.print_job", jid, "--out=json").Want(0).Out), &printed))
	for _, id := range ids {
		own := strings.Repeat(id, text/3)
		if listed.Result[id].Return["own"] != own || printed[jid].Result[id].Return["own"] != own || listed.States[id] != "returned" {
			t.Errorf("%s has %.40q and %.40q, and is %q", id, listed.Result[id], printed[jid].Result[id], listed.States[id])
		}
	}
	m.Run("salt-run", "jobs.last_run", "function=runner.cache.grains").Want(0, "VALUE_TRIMMED")
	open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", m.Pid()))
	harness.Check(t, err)
	for _, fd := range open {
		if path, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/%s", m.Pid(), fd.Name())); strings.Contains(path, "natron-result") {
			t.Errorf("the master still holds %s", path)
		}
	}
}

func TestTheGrainsOfALargeSiteComeWholeAndInOrder(t *testing.T) {
	t.Parallel()
	top := startSite(t, "top", 1, "", nil)
	ams := layOutSite(t, "ams", 1, "syndic_allow: ['cache.*']", top)
	key := simulate(top.Node, "any").Key.Public.PEM
	var ids []string
	for i := range 1100 { // three batches from the site, and three pages
		id := fmt.Sprintf("m%04d", i)
		grains := wire.Marshal(value.NewDict("own", strings.Repeat(id, 500)))
		harness.Write(t, ams.Dir, map[string]string{"pki/minions/" + id: key, "cache/grains/" + id + ".p": string(grains)})
		ids = append(ids, id)
	}
	ams.start("ams", top)
	harness.Await(t, "all grains", func() error {
		var got map[string]map[string]string
		harness.Check(t, json.Unmarshal([]byte(top.Run("salt-run", "cache.grains", "m*", "--out=json").Want(0).Out), &got))
		if i := slices.IndexFunc(ids, func(id string) bool { return got[id]["own"] != strings.Repeat(id, 500) }); i >= 0 {
			return fmt.Errorf("%s has %.40q", ids[i], got[ids[i]])
		}
		return nil
	})
	if shown := regexp.MustCompile(`(?m)^m\d+`).FindAllString(top.Run("salt-run", "cache.grains", "m*").Want(0).Out, -1); !slices.Equal(shown, ids) {
		t.Errorf("it shows %v", shown)
	}
}
