package reactors

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/natron-salt/natron/bus/client"
	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/integration/internal/simulated"
	"github.com/natron-salt/natron/internal/python/value"
)

func TestMain(m *testing.M) { harness.Main(m) }

// master is a Natron master that accepts every key.
type master struct {
	*harness.Node
	t testing.TB
}

// newMaster lays one out. In files, @DIR@ stands for its folder, and one that begins with #!/ is executable.
func newMaster(t testing.TB, options string, files map[string]string) master {
	t.Helper()
	return adopt(t, harness.NewMaster(t, harness.Natron(t), options), files)
}

func adopt(t testing.TB, node *harness.Node, files map[string]string) master {
	t.Helper()
	m := master{node, t}
	m.Configure("accept", "auto_accept: True")
	m.write(files)
	return m
}

func (m master) write(files map[string]string) {
	m.t.Helper()
	for name, text := range files {
		harness.Write(m.t, m.Dir, map[string]string{name + ".new": strings.ReplaceAll(text, "@DIR@", m.Dir)})
		if strings.HasPrefix(text, "#!/") {
			harness.Check(m.t, os.Chmod(m.Path(name+".new"), 0o755))
		}
		harness.Check(m.t, os.Rename(m.Path(name+".new"), m.Path(name)))
	}
}

func (m master) start() master {
	m.t.Helper()
	m.Start()
	return m
}

func (m master) dial() *client.Client {
	m.t.Helper()
	c, err := client.Dial(m.Dir)
	harness.Check(m.t, err)
	return c
}

// fire fires an event as the master, with data as alternating keys and values.
func (m master) fire(tag string, pairs ...any) {
	m.t.Helper()
	data := map[string]any{}
	for pair := range slices.Chunk(pairs, 2) {
		data[pair[0].(string)] = pair[1]
	}
	c := m.dial()
	defer c.Close()
	harness.Check(m.t, c.Fire(m.t.Context(), tag, data))
}

// stored returns the events in the store whose tag matches a glob.
func (m master) stored(pattern string) (events []client.Event) {
	m.t.Helper()
	for line := range strings.Lines(m.Run("natron", "events", "--all", "--json", pattern).Want(0).Out) {
		var e client.Event
		harness.Check(m.t, json.Unmarshal([]byte(line), &e))
		events = append(events, e)
	}
	return events
}

// await returns the first event, stored or to come, whose tag matches and whose data holds all the parts.
func (m master) await(pattern string, parts ...string) client.Event {
	m.t.Helper()
	c := m.dial()
	defer c.Close()
	ctx, cancel := context.WithTimeout(m.t.Context(), harness.Patience)
	defer cancel()
	var last string
	for e, err := range c.Events(ctx, client.Filter{Tags: []string{pattern}, Since: time.Unix(1, 0)}) {
		if err != nil {
			m.t.Fatalf("no event %s with %q: %v; the last was %.2000s", pattern, parts, err, last)
		}
		if last = string(e.Data); e.ID != "" && harness.Holds(last, parts...) == nil {
			return e
		}
	}
	panic("the events end only with an error")
}

// runner runs one, and decodes its result.
func (m master) runner(into any, name string, kwargs map[string]any) {
	m.t.Helper()
	c := m.dial()
	defer c.Close()
	result, err := c.Runner(m.t.Context(), name, nil, kwargs)
	harness.Check(m.t, errors.Join(err, json.Unmarshal(result, into)))
}

type backlog struct {
	Waiting  int
	UnderWay int `json:"under_way"`
	Trouble  string
}

// backlog sums up a consumer over the masters.
func (m master) backlog(consumer string) (sum backlog) {
	m.t.Helper()
	var masters map[string]map[string]backlog
	result := m.Run("salt-run", "reactor.status", "--out=json")
	if result.Status != 0 { // a master that has just died is still asked
		return backlog{Trouble: result.Out + result.Err}
	}
	result.JSON(&masters)
	for _, consumers := range masters {
		b := consumers[consumer]
		sum = backlog{sum.Waiting + b.Waiting, sum.UnderWay + b.UnderWay, sum.Trouble + b.Trouble}
	}
	return sum
}

func (m master) awaitIdle(consumer string) {
	m.t.Helper()
	harness.Await(m.t, consumer+" to be idle", func() error { return same(m.backlog(consumer), backlog{}) })
}

type historyEntry struct {
	Rule, Event, Tag, Master, Skipped string
	Stderr, Process                   string
	Attempts, Depth                   int
	Errors                            []string
	Reactions                         []struct{ ID, JID, Note string }
}

// awaitHistory waits until a tag has so many entries, and fails if it has more.
func (m master) awaitHistory(tag string, count int) (entries []historyEntry) {
	m.t.Helper()
	harness.Await(m.t, "the history of "+tag, func() error {
		entries = nil
		if m.runner(&entries, "reactor.history", map[string]any{"tag": tag, "count": 100_000}); len(entries) < count {
			return fmt.Errorf("%d of %d entries", len(entries), count)
		}
		return nil
	})
	equal(m.t, "entries for "+tag, len(entries), count)
	return entries
}

func (m master) read(name string) string {
	text, _ := os.ReadFile(m.Path(name))
	return string(text)
}

func (m master) awaitFile(name, want string) {
	m.t.Helper()
	harness.Await(m.t, name, func() error { return same(m.read(name), want) })
}

// simulate joins a simulated minion, whose jobs go to run.
func (m master) simulate(id string, run func(job *value.Dict) any) *simulated.Minion {
	m.t.Helper()
	minion := simulated.New(id, m.Address+":"+harness.RetPort)
	minion.Run = run
	harness.Await(m.t, "a sign-in", func() error { return minion.SignIn(m.t.Context()) })
	_, err := minion.Subscribe(m.t.Context(), m.Address+":"+harness.PublishPort)
	harness.Check(m.t, err)
	return minion
}

// native starts real minions.
func (m master) native(ids ...string) (minions []*harness.Node) {
	m.t.Helper()
	for _, id := range ids {
		minions = append(minions, harness.NewMinion(m.t, harness.Natron(m.t), id, "", m.Node).Start())
	}
	m.AwaitPing(ids...)
	return minions
}

// numbered returns the entries of one request with events from..to, each with its number as n.
func numbered(tag string, from, to int) *value.List {
	events := value.NewList()
	for n := from; n < to; n++ {
		events.Append(value.NewDict("tag", tag, "data", value.NewDict("n", n)))
	}
	return events
}

func sendEvents(t testing.TB, minion *simulated.Minion, events *value.List) {
	t.Helper()
	_, err := minion.Send(t.Context(), "_minion_event", "events", events)
	harness.Check(t, err)
}

func same[T comparable](got, want T) error {
	if got != want {
		return fmt.Errorf("got %+v, want %+v", got, want)
	}
	return nil
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if err := same(got, want); err != nil {
		t.Fatalf("%s: %v", what, err)
	}
}

func holds(t testing.TB, text string, parts ...string) {
	t.Helper()
	harness.Check(t, harness.Holds(text, parts...))
}
