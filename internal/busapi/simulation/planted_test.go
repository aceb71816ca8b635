package simulation

import (
	"encoding/json"
	"errors"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

var planted = flag.Bool("planted", false, "build the simulation with each planted fault, and demand that it is found")

// plants are faults in the product's code: a file below internal/busapi, what stands there, and what takes its place.
var plants = map[string][3]string{
	"a copy is stored twice":                {"store/index.go", "!x.held.Holds(r) && !batch.Holds(r)", "!batch.Holds(r)"},
	"a hint outlives an error":              {"store/copy.go", "if err == nil {\n\t\tl.query =", "if hint.Boot != \"\" {\n\t\tl.query ="},
	"records overtake their STATE":          {"store/peers.go", "stateCopied.Load() >= batch.State", "true"},
	"a failed write is taken for not made":  {"store/write.go", "l.unsure = true", "l.unsure = false"},
	"an index is believed unchecked":        {"store/index.go", "|| kept.End > info.Last {\n\t\treturn empty", "{\n\t\treturn empty, nil\n\t}\n\tif kept.End > info.Last {\n\t\treturn kept"},
	"ages go by the wall clock":             {"store/clock.go", "Measured: c.host.Uptime() + c.ageAhead,", "Measured: c.host.Wall().Sub(time.Unix(1.7e9, 0)),"},
	"writes are ordered by the wall clock":  {"store/write.go", "r.Tick = l.clock.Now()", "r.Tick = TickOf(l.clock.Wall())"},
	"two eras have one name":                {"store/serial.go", "renewals, c.boot, c.leapt)", "renewals, \"\", 0)"},
	"an era outlives its host":              {"store/clock.go", "a.Kernel == host.Kernel() && a.Uptime <= host.Uptime()", "host != nil"},
	"shared rows are merged without a look": {"store/write.go", "if !exact || !l.owner.options.Shared {", "if !exact || true {"},
	"a mine is replaced whole":              {"subject/mine.go", "slices.Concat(m.Entries, other.Entries)", "other.Entries"},
	"a batch overtakes one that failed":     {"feed/receive.go", "batch.After.Boot != \"\" &&", "false &&"},
	"receipts are not handed back":          {"feed/receipts.go", "if len(batch.Receipts) == 0 {", "if len(batch.Receipts) >= 0 {"},
	"a link forgets Salt's protocol":        {"feed/send.go", "row.Settled.Union(identity.Before[boot])", "row.Settled.Without(row.Settled).Union(identity.Before[boot])"},
	"adoption asks nobody":                  {"consumer/adopt.go", "if verdict.Kept {", "if false {"},
	"work is done when it is taken":         {"consumer/cursor.go", "c.open[r.ID] = true", "c.finishOne(r)"},
	"a later wave is not recorded":          {"delivery/ledger.go", "if len(unnamed) == 0 {", "if len(unnamed) >= 0 {"},
	"an heir sends the first wave again":    {"delivery/ledger.go", "|| l.inFirstWave(id) && !l.own", ""},
	"a barred minion is still owed":         {"delivery/ledger.go", "&& !l.barred[id] && !l.closed[id]", "&& !l.closed[id]"},
	"one side of a partition is sure":       {"delivery/ledger.go", "(united || !l.heritable)", "true"},
	"a master that was down knows all":      {"cluster/informed.go", "(informed || len(peers) >= expected)", "(informed || len(peers) >= 0)"},
	"a lost index hides what expired":       {"store/index.go", "if !whole && !l.config.Transient &&", "if false &&"},
	"expiry is not told":                    {"consumer/cursor.go", "if len(missed) == 0 {", "if len(missed) >= 0 {"},
	"receipts go down only one level":       {"feed/receipts.go", "handedBack := done[higherLevels]", "handedBack := done[\"\"]"},
}

func TestPlantedFaultsAreFound(t *testing.T) {
	for name, plant := range plants {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			path, _ := filepath.Abs(filepath.Join("..", plant[0]))
			source, err := os.ReadFile(path)
			if strings.Count(string(source), plant[1]) != 1 {
				t.Fatalf("%s does not hold %q once: %v", plant[0], plant[1], err)
			}
			if !*planted {
				t.Skip("run it with -planted")
			}
			overlay, _ := json.Marshal(map[string]any{"Replace": map[string]string{path: filepath.Join(dir, "planted.go")}})
			err = errors.Join(os.WriteFile(filepath.Join(dir, "overlay.json"), overlay, 0o600),
				os.WriteFile(filepath.Join(dir, "planted.go"), []byte(strings.Replace(string(source), plant[1], plant[2], 1)), 0o600))
			out, _ := exec.CommandContext(t.Context(), "go", "test", "-vet=off", "-timeout", "2m", "-overlay", filepath.Join(dir, "overlay.json"),
				"-run", "Promises|RunsOnce", ".", "-faults", "50000", "-breaches", "1").CombinedOutput()
			found := regexp.MustCompile(`: (.*; replay it with -seed \d+)`).FindSubmatch(out)
			if err != nil || found == nil {
				t.Fatalf("it was not found: %v\n%s", err, out)
			}
			t.Logf("%s", found[1])
		})
	}
}
