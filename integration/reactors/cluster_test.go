package reactors

import (
	"flag"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/internal/busapi/jobclient"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/python/value"
)

var seed = flag.Uint64("seed", 1, "seed of the kills in TestKillingMastersMissesNoEvent")

func newPair(t testing.TB, options string, files map[string]string) (a, b master) {
	t.Helper()
	nodes := harness.NewCluster(t, 2, options, "")
	return adopt(t, nodes[0], files), adopt(t, nodes[1], files)
}

func startAll(masters ...master) {
	var nodes []*harness.Node
	for _, m := range masters {
		nodes = append(nodes, m.Start())
	}
	harness.AwaitCluster(nodes...)
}

func TestOneMasterReactsAndAnotherTakesOver(t *testing.T) {
	t.Parallel()
	t.Run("own stores", func(t *testing.T) {
		t.Parallel()
		testTakeover(t, "")
	})
	t.Run("store_url", func(t *testing.T) {
		t.Parallel()
		testTakeover(t, "store_url: '"+harness.NewNATS(t).URL()+"'")
	})
}

func testTakeover(t *testing.T, bus string) {
	const both = "reactor:\n- work: [salt://gated]\n- sent: [salt://note.sls]\n"
	files := map[string]string{"states/gated": gated, "states/note.sls": appendTo("out", "{{ tag }}{{ data.n }}"), "out": ""}
	nodes := harness.NewCluster(t, 2, both, bus)
	a, b := adopt(t, nodes[0], files), adopt(t, nodes[1], files)
	b.Configure("test", both+"- lone: [salt://note.sls]")
	startAll(a, b)

	// A rule that only one master has serves the events of both.
	a.fire("lone", "n", 1)
	b.awaitFile("out", "lone1\n")

	// A minion with two masters gives its event to each, and two events that are alike stay two.
	minion := a.simulate("web1", nil)
	for _, m := range []master{a, b, a, b} {
		minion.MoveTo(m.Address + ":" + harness.RetPort)
		harness.Await(t, "an event to be taken", func() error {
			_, err := minion.Send(t.Context(), "_minion_event", "events", numbered("sent", 7, 8))
			return err
		})
	}
	a.awaitHistory("sent", 2)
	equal(t, "reactions", strings.Count(a.read("out")+b.read("out"), "sent7"), 2)
	equal(t, "events stored", len(a.stored("sent")), 2)

	a.fire("work", "n", 1)
	a.awaitFile("started", "1\n")
	b.await("work")
	b.write(map[string]string{"go": ""})
	b.fire("work", "n", 2)
	b.awaitFile("done", "2\n")
	a.Kill()
	b.awaitFile("done", "2\n1\n")
	b.awaitHistory("work", 2)
	a.write(map[string]string{"go": ""})
	startAll(a)
	a.fire("work", "n", 3)
	a.awaitFile("done", "3\n")
	a.awaitHistory("work", 3)

	// A master that was only frozen gets its own events back.
	harness.Check(t, os.Remove(a.Path("go")))
	a.fire("work", "n", 4)
	a.awaitFile("started", "1\n3\n4\n")
	b.await("work", `"n":4`)
	a.Signal(syscall.SIGSTOP)
	b.awaitText("done", "4\n")
	a.Signal(syscall.SIGCONT)
	a.write(map[string]string{"go": ""})
	harness.AwaitCluster(a.Node, b.Node)
	a.awaitFile("done", "3\n4\n")
	a.fire("work", "n", 5)
	a.awaitFile("done", "3\n4\n5\n")
	b.await("work", `"n":5`)
	b.awaitIdle("reactor work salt://gated")
	equal(t, "the other master took it too", strings.Contains(b.read("started"), "5"), false)
}

func TestATakeoverStartsNoSecondJob(t *testing.T) {
	t.Parallel()
	a, b := newPair(t, "reactor: [work: [salt://work.sls]]", map[string]string{
		"states/work.sls": "a: {local.my.job: [tgt: '*', order: 1]}\nb: {runner.test.arg: [order: 2]}\nc: {runner.hold.on: [order: 3]}",
		"runners/hold":    strings.Replace(gated, "[ -e /proc/$PPID ] && echo $n >>@DIR@/done", `echo '{"return": 1}'`, 1), "master.d/dirs.conf": "runner_dirs: [@DIR@/runners]",
	})
	startAll(a, b)
	jids := make(chan string, 10)
	quick, slow := b.simulate("quick", nil), b.simulate("slow", func(job *value.Dict) any {
		jids <- job.Text("jid")
		<-t.Context().Done()
		return true
	})
	a.AwaitConnected(2)
	a.fire("work")
	jid := <-jids
	b.await("salt/job/" + jid + "/ret/quick")
	b.await("salt/run/*/ret", "runner.test.arg")
	b.await("salt/run/*/new", "runner.hold.on")
	a.Kill()
	b.write(map[string]string{"go": ""})
	equal(t, "the id in the history", b.awaitHistory("work", 1)[0].Reactions[0].JID, jid)
	b.Run("salt", "*", "test.ping").Want(0) // behind any second offer
	equal(t, "offers to the minion that had returned, and to the other", [2]int{quick.Runs(jid), slow.Runs(jid)}, [2]int{1, 1})
	starts := b.Run("natron", "events", "--all", "salt/*/*/new").Want(0).Out
	equal(t, "jobs, finished runners and runners that were cut off",
		[3]int{strings.Count(starts, "my.job"), strings.Count(starts, "runner.test.arg"), strings.Count(starts, "runner.hold.on")}, [3]int{1, 1, 2})
}

func TestTheScheduleRunsOncePerCluster(t *testing.T) {
	t.Parallel()
	a, b := newPair(t, "schedule: {tick: {function: salt.cmd, args: [file.append, @DIR@/ticks, x], seconds: 1}}", map[string]string{"ticks": ""})
	startAll(a, b)
	harness.Await(t, "three runs", func() error { return harness.Holds(a.read("ticks"), "x\nx\nx\n") })
	equal(t, "runs on the younger master", b.read("ticks"), "")
	a.Kill()
	harness.Await(t, "the other master to run it", func() error { return harness.Holds(b.read("ticks"), "x\n") })
}

// cutOff returns the first argument of each job that a killed master had recorded for web1, and that shows as unknown.
func cutOff(t *testing.T, running ...master) map[string]bool {
	found, alive := map[string]bool{}, map[rpc.BootID]bool{}
	var conn *rpc.Conn
	for _, m := range running {
		var err error
		conn, err = rpc.Dial(m.Path("run"))
		harness.Check(t, err)
		defer conn.Close()
		alive[conn.Home()] = true
	}
	for job, err := range jobclient.Jobs(t.Context(), conn, subject.JobCursor{}) {
		if err != nil {
			break // the caller tries again
		}
		returns, _ := subject.Follow.Call(t.Context(), conn, subject.FollowRequest{JID: job.JID})
		if alive[job.Origin] || len(returns.Events) > 0 {
			continue
		}
		states, _ := jobclient.Peek(t.Context(), conn, job.JID, []string{"web1"})
		if len(states) == 1 && states[0].Stage == subject.StageUnknown {
			found[string(job.Args.Items()[0].Bytes())] = true
		}
	}
	return found
}

// Each event is noted by a reaction on the master, and every 25th also starts a job. The manual admits one kind of
// repeat here: what a master did just before it was killed. A job that it had recorded and not yet written is not sent.
func TestKillingMastersMissesNoEvent(t *testing.T) {
	t.Parallel()
	const rounds, perRound, perRequest = 5, 2000, 50
	t.Log("-seed", *seed)
	random := rand.New(rand.NewPCG(*seed, 0))
	a, b := newPair(t, "reactor: [work: [salt://work.sls]]", map[string]string{
		"states/work.sls": "note: {caller.file.mkdir: [args: ['@DIR@/notes/{{ data.n }} {{ event_id }} {{ (10**15) | random_hash }}'], order: 1]}\n" +
			"{% if data.n is divisibleby 25 %}job: {local.my.job: [tgt: web1, arg: ['{{ data.n }}', '{{ event_id }}']]}{% endif %}",
	})
	pair := []master{a, b}
	for _, m := range pair {
		harness.Check(t, os.Mkdir(m.Path("notes"), 0o755))
	}
	startAll(a, b)

	var mu sync.Mutex
	jobs, jids := map[string]bool{}, map[string][]string{}
	worker := a.simulate("web1", func(job *value.Dict) any {
		args, _ := value.Items(job.Get("arg"))
		mu.Lock()
		defer mu.Unlock()
		event := args[1].(string)
		if jobs[args[0].(string)] = true; !slices.Contains(jids[event], job.Text("jid")) {
			jids[event] = append(jids[event], job.Text("jid"))
		}
		return true
	})
	subscribe := func(m master) {
		_, err := worker.Subscribe(t.Context(), m.Address+":"+harness.PublishPort)
		harness.Check(t, err)
	}
	subscribe(b)
	senders := []string{"s1", "s2", "s3", "s4"} // so that both masters store events first
	send := make([]func(master, *value.List) error, len(senders))
	for i, id := range senders {
		minion := a.simulate(id, nil)
		send[i] = func(m master, events *value.List) error {
			minion.MoveTo(m.Address + ":" + harness.RetPort)
			_, err := minion.Send(t.Context(), "_minion_event", "events", events)
			return err
		}
	}

	type note struct {
		n, round int
		master   string
		excused  bool // its master was killed in that round, or early in the next
	}
	notes, known := map[string][]*note{}, map[string]bool{}
	seen := map[int]bool{}
	collect := func(m master, round int, killed bool) {
		entries, err := os.ReadDir(m.Path("notes"))
		harness.Check(t, err)
		for _, entry := range entries {
			if words := strings.Fields(entry.Name()); !known[entry.Name()] {
				n, _ := strconv.Atoi(words[0])
				known[entry.Name()], seen[n], notes[words[1]] = true, true, append(notes[words[1]], &note{n: n, round: round, master: m.Address})
			}
		}
		for _, runs := range notes {
			for _, run := range runs {
				run.excused = run.excused || killed && run.master == m.Address && run.round >= round-1
			}
		}
	}
	for round := range rounds {
		victims := [][]master{{a}, {b}, {a, b}}[(round+int(*seed))%3]
		killAt := random.IntN(perRound / perRequest)
		restartAt := killAt + random.IntN(perRound/perRequest-killAt)
		if len(victims) == 2 {
			restartAt = killAt
		}
		for request := range perRound / perRequest {
			first := round*perRound + request*perRequest
			harness.Await(t, "a master to take events", func() error {
				return send[random.IntN(len(send))](pair[random.IntN(2)], numbered("work", first, first+perRequest))
			})
			for _, m := range victims {
				if request == killAt {
					m.Kill()
					collect(m, round, true)
				}
			}
			for _, m := range victims {
				if request == restartAt {
					subscribe(m.start())
				}
			}
		}
		harness.Await(t, "all reactions of the round", func() error {
			collect(a, round, false)
			collect(b, round, false)
			accounted := cutOff(t, a, b)
			mu.Lock()
			defer mu.Unlock()
			maps.Copy(accounted, jobs)
			return same([2]int{len(seen), len(accounted)}, [2]int{(round + 1) * perRound, (round + 1) * perRound / 25})
		})
	}
	a.awaitIdle("reactor work")
	collect(a, rounds, false)
	collect(b, rounds, false)
	mu.Lock()
	defer mu.Unlock()
	repeats, secondJobs := 0, 0
	for id, runs := range notes {
		unexcused := 0
		for _, run := range runs {
			if !run.excused {
				unexcused++
			}
		}
		// A reaction's note comes before its job, so there is one for each attempt.
		if secondJobs += max(len(jids[id])-1, 0); len(jids[id]) > len(runs) {
			t.Errorf("the event %s was handled %d times and started the jobs %q", id, len(runs), jids[id])
		}
		if repeats += len(runs) - 1; unexcused > 1 {
			t.Errorf("the event %s (number %d) was handled %d times by masters that were not then killed", id, runs[0].n, unexcused)
		}
	}
	t.Logf("%d events stored, %d handled again, %d jobs offered again, %d second jobs", len(notes), repeats, len(worker.Repeats()), secondJobs)
}
