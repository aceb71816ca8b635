package reactors

import (
	"bufio"
	"encoding/json"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/natron-salt/natron/integration/internal/harness"
)

var record = flag.Bool("record", false, "write testdata/answers.json from the newest Salt in SALT_BINS")

const answersFile = "testdata/answers.json"

func TestLikeSalt(t *testing.T) {
	t.Parallel()
	if *record { // Salt takes two minutes over these cases, so it is not asked in every run
		text, err := json.MarshalIndent(observe(t, harness.Newest(t)), "", " ")
		harness.Check(t, err)
		harness.Check(t, os.WriteFile(answersFile, append(text, '\n'), 0o644))
	}
	var want map[string]any
	harness.Check(t, json.Unmarshal([]byte(harness.Read(t, answersFile)), &want))
	if diff := cmp.Diff(want, observe(t, harness.Natron(t))); diff != "" {
		t.Errorf("-Salt +Natron:\n%s", diff)
	}
}

// observe runs the cases on a master of the given programs. The minions are Natron's on both sides.
func observe(t *testing.T, programs harness.Programs) map[string]any {
	files, tree := map[string]string{}, os.DirFS("testdata/tree")
	harness.Check(t, fs.WalkDir(tree, ".", func(path string, d fs.DirEntry, err error) error {
		if text, unreadable := fs.ReadFile(tree, path); unreadable == nil {
			files[path] = string(text)
		}
		return err
	}))
	files["pki/minions/gone"] = harness.SharedKey().Public.PEM
	m := adopt(t, harness.NewMaster(t, programs, files["master.conf"]), files).start()
	m.native("web1", "web2")
	answers := map[string]any{}
	observeReactor(t, m, answers)
	for _, command := range []string{
		"state.orchestrate orch.deploy pillar={\"release\":{\"name\":\"new\"}}", "state.orch orch.deploy test=True", "state.orchestrate orch.failures",
		"state.orchestrate orch.batches", "state.orchestrate orch.silent", "state.orchestrate orch.nested", "state.orchestrate orch.absent",
		"state.orchestrate_show_sls orch.deploy",
	} {
		result := m.Run("salt-run", append(strings.Fields(command), "--out=json")...)
		// Salt prints this line for a job without a match, in front of the document.
		result.Out = strings.ReplaceAll(result.Out, "No minions matched the target. No command was sent, no jid was assigned.\n", "")
		var printed any
		result.JSON(&printed)
		answers[command] = map[string]any{"status": float64(result.Status), "printed": steady(printed)}
	}
	return answers
}

var (
	volatileKeys = regexp.MustCompile(`^(start_time|duration|pid|__jid__|__pub_.*|__kwarg__|warnings)$`)
	bothMinions  = strings.NewReplacer("web2, web1", "web1, web2", "web1, gone", "gone, web1")
)

// steady takes out what differs from run to run. Salt names minions in the order of a set, and Natron adds warnings.
func steady(v any) any {
	switch v := v.(type) {
	case string:
		return bothMinions.Replace(v)
	case []any:
		for i := range v {
			v[i] = steady(v[i])
		}
	case map[string]any:
		for key := range v {
			if v[key] = steady(v[key]); volatileKeys.MatchString(key) {
				delete(v, key)
			}
		}
	}
	return v
}

// observeReactor fires each case's event, and notes the jobs and runners that follow, as state.event shows them.
func observeReactor(t *testing.T, m master, answers map[string]any) {
	listener := m.Command(t.Context(), "salt-run", "state.event")
	out, err := listener.StdoutPipe()
	harness.Check(t, err)
	harness.Check(t, listener.Start())
	t.Cleanup(func() { _ = listener.Wait() })
	var mu sync.Mutex
	var seen []string
	go func() {
		for lines := bufio.NewScanner(out); lines.Scan(); {
			tag, text, _ := strings.Cut(lines.Text(), "\t")
			var data map[string]any
			_ = json.Unmarshal([]byte(text), &data)
			var shown []any
			switch parts := strings.Split(tag+"///", "/"); {
			case data["fun"] == "runner.event.send" || data["fun"] == "saltutil.find_job":
			case parts[1] == "job" && parts[3] == "new":
				shown = []any{data["fun"], data["tgt"], data["tgt_type"], data["arg"], data["user"] == "Reactor"}
			case (parts[1] == "run" || parts[1] == "wheel") && parts[3] == "ret":
				shown = []any{data["fun"], data["user"], data["success"], data["return"]}
			}
			if line, _ := json.Marshal(steady(shown)); shown != nil {
				mu.Lock()
				seen = append(seen, string(line))
				mu.Unlock()
			}
		}
	}()
	const end = `["test.echo","web1","glob",["end"],false]`
	// gather returns what has been seen once there are so many lines, and a last event has passed through the reactor.
	gather := func(count int) (lines []string) {
		for _, ended := range []bool{false, true} {
			harness.Await(t, "the reactions", func() error {
				mu.Lock()
				lines = slices.Clone(seen)
				mu.Unlock()
				if ended && !slices.Contains(lines, end) {
					m.Run("salt-run", "event.send", "case/end").Want(0)
					return fmt.Errorf("no end in %q", lines)
				}
				if lines = slices.DeleteFunc(lines, func(line string) bool { return line == end }); len(lines) < count {
					return fmt.Errorf("only %q", lines)
				}
				return nil
			})
			mu.Lock()
			if seen = slices.DeleteFunc(seen, func(line string) bool { return ended || line == end }); ended {
				seen = nil
			}
			mu.Unlock()
		}
		return lines
	}
	gather(0)
	for _, c := range []struct {
		name    string
		count   int
		ordered bool
	}{{"styles", 5, true}, {"order", 6, true}, {"files", 3, false}, {"master", 7, false}} {
		m.Run("salt-run", "event.send", "case/"+c.name, `{"who": "web1", "number": 1, "nested": {"a": [true, null]}}`).Want(0)
		lines := gather(c.count)
		if !c.ordered {
			slices.Sort(lines)
		}
		var decoded any
		harness.Check(t, json.Unmarshal([]byte("["+strings.Join(lines, ",")+"]"), &decoded))
		answers["event case/"+c.name] = decoded
	}
}

// A stock minion with two masters gives each a copy of its events, and queues state runs by their ids.
func TestAStockMinionOfTwoMastersGetsOneReaction(t *testing.T) {
	t.Parallel()
	salt := harness.Newest(t)
	a, b := newPair(t, "reactor: [my/event: [salt://react.sls]]", map[string]string{
		"states/react.sls": "x: {local.state.apply: [tgt: {{ data.id }}, args: [mods: note, pillar: {by: {{ data.data.by }}}, queue: True]]}",
		"states/note.sls":  "note {{ pillar.by }}: test.succeed_with_changes",
	})
	startAll(a, b)
	minion := harness.NewMinion(t, salt, "stock", "", a.Node, b.Node).Start()
	a.AwaitRun(0, a.Address, "natron", "why", "stock")
	a.AwaitRun(0, b.Address, "natron", "why", "stock")
	minion.Run("salt-call", "event.send", "my/event", "by=call").Want(0)
	a.Run("salt", "stock", "event.send", "my/event", "by=daemon").Want(0)
	for _, entry := range a.awaitHistory("my/event", 2) {
		a.await("salt/job/"+entry.Reactions[0].JID+"/done", `"succeeded":["stock"]`)
	}
	a.await("salt/job/*/ret/stock", "note call")
	a.await("salt/job/*/ret/stock", "note daemon")
	equal(t, "events stored", len(b.stored("my/event")), 2)
}
