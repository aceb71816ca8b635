package pyhost

import (
	"context"
	"errors"
	"fmt"
	"math/big"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/value"
)

// TestMain puts testdata/calls.py in the place of all the source that imports Salt.
func TestMain(m *testing.M) {
	files := readSources()
	standIn, err := os.ReadFile("testdata/calls.py")
	if err != nil {
		panic(err)
	}
	files["calls"], files["estate"], files["loaders"], files["old_cache"] = string(standIn), "", "", ""
	readSources = func() map[string]string { return files }
	os.Exit(m.Run())
}

var pythonWithMsgpack = sync.OnceValue(func() string {
	for _, python := range []string{"/usr/bin/python3", "python3"} {
		if exec.Command(python, "-c", "import msgpack").Run() == nil {
			return python
		}
	}
	return ""
})

type lockedText struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *lockedText) Write(data []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(data)
}

func (l *lockedText) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

type testHost struct {
	*Host
	t   *testing.T
	log *lockedText
}

func newHost(t *testing.T, options ...any) testHost {
	if pythonWithMsgpack() == "" {
		t.Skip("this needs a Python that has msgpack")
	}
	opts := value.NewDict("python_host", pythonWithMsgpack())
	opts.Update(value.NewDict(options...))
	log := &lockedText{}
	h := New(opts, hclog.New(&hclog.LoggerOptions{Output: log}))
	h.Answers = Answers{}
	t.Cleanup(h.Close)
	return testHost{h, t, log}
}

func (h testHost) try(ctx context.Context, op string, args ...any) (any, error) {
	return h.Call(ctx, Call{Name: op, Op: op, Args: value.NewDict(args...)})
}

func (h testHost) gives(ctx context.Context, want, op string, args ...any) {
	h.t.Helper()
	if got, err := h.try(ctx, op, args...); err != nil || value.Repr(got) != want {
		h.t.Errorf("%s gave %s and the error %v, want %s", op, value.Repr(got), err, want)
	}
}

func (h testHost) fails(ctx context.Context, want, op string, args ...any) {
	h.t.Helper()
	if _, err := h.try(ctx, op, args...); err == nil || !strings.Contains(err.Error(), want) {
		h.t.Errorf("%s gave the error %v, want %q", op, err, want)
	}
}

func (h testHost) templatePID() int {
	h.t.Helper()
	pids, err := h.try(h.t.Context(), "pids")
	if err != nil {
		h.t.Fatal(err)
	}
	return value.AsList(pids)[1].(int)
}

func await(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func awaitEnd(t *testing.T, pid any) {
	t.Helper()
	await(t, fmt.Sprint("the end of process ", pid), func() bool {
		stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
		return err != nil || strings.Contains(string(stat), ") Z ")
	})
}

func TestValuesKeepTheirTypes(t *testing.T) {
	h := newHost(t)
	for _, v := range []any{
		nil, true, -1, 1.5, "é\xff", value.Bytes("\x00"), value.Tuple{1, value.Tuple{}}, new(big.Int).Lsh(big.NewInt(1), 70),
		time.Date(987, 1, 2, 3, 4, 5, 6000, time.UTC), value.NewDict("z", 1, 2, value.NewList(), "a", nil),
	} {
		h.gives(t.Context(), value.Repr(v), "echo", "item", v)
	}
	day := value.Repr(time.Date(2020, 1, 2, 0, 0, 0, 0, time.UTC))
	h.gives(t.Context(), "[[1], [2], [3], "+day+", {(4, 5): 6}]", "kinds")
	h.fails(t.Context(), "an object of the class Secret cannot leave Python", "secret")
	if strings.Contains(h.log.String(), "hunter2") {
		t.Error("the log holds an object's repr")
	}
	circle := value.NewList()
	circle.Append(circle)
	h.fails(t.Context(), "a reference to itself", "echo", "item", circle)
}

func TestUnitsShareNothing(t *testing.T) {
	h := newHost(t)
	first, end := Begin(t.Context(), Limits{})
	defer end()
	h.gives(first, "['a']", "remember", "item", "a")
	h.gives(t.Context(), "['b']", "remember", "item", "b")
	h.fails(first, "fail raised ValueError: no luck", "fail")
	h.gives(first, "['a', 'c']", "remember", "item", "c")
}

func TestOnlyChangesOfTheViewAreSent(t *testing.T) {
	h := newHost(t)
	ctx, end := Begin(t.Context(), Limits{})
	defer end()
	for _, step := range [][2]string{
		{"web", "[['grains', 'opts', 'pillar'], {'role': 'web'}]"},
		{"web", "[[], {'role': 'web'}]"},
		{"db", "[['grains'], {'role': 'db'}]"},
	} {
		got, err := h.Call(ctx, Call{Op: "view", View: View{Grains: value.NewDict("role", step[0])}})
		if err != nil || value.Repr(got) != step[1] {
			t.Errorf("got %s and the error %v, want %s", value.Repr(got), err, step[1])
		}
	}
}

func TestAFaultFailsOnlyItsOwnUnit(t *testing.T) {
	h := newHost(t, "python_host_max_memory", 100)
	bystander, end := Begin(t.Context(), Limits{})
	defer end()
	h.gives(bystander, "[1]", "remember", "item", 1)
	template := h.templatePID()
	for op, want := range map[string]string{
		"fail": "ValueError", "exit": "SystemExit", "die": "ended without an answer", "grow": "more than 100 MiB",
	} {
		h.fails(t.Context(), want, op)
	}
	h.gives(bystander, "[1, 2]", "remember", "item", 2)
	if h.templatePID() != template {
		t.Error("a child's fault has cost the template")
	}
	if log := h.log.String(); !strings.Contains(log, `raise ValueError("no luck")`) {
		t.Errorf("the log has no traceback:\n%s", log)
	}
}

func TestAHangIsKilledWithItsPrograms(t *testing.T) {
	h := newHost(t)
	ctx, cancel := context.WithCancel(t.Context())
	var pids Values
	h.Answers["started"] = func(_ context.Context, args Values) (any, error) {
		pids = args
		cancel()
		return nil, nil
	}
	h.fails(ctx, "canceled", "hang")
	awaitEnd(t, pids.At(0))
	awaitEnd(t, pids.At(1))

	ctx, end := Begin(t.Context(), Limits{CallTimeout: 100 * time.Millisecond})
	defer end()
	h.fails(ctx, "time limit of 100ms", "hang")
}

func TestOutputNeverReachesTheProtocol(t *testing.T) {
	h := newHost(t)
	var stdout strings.Builder
	got, err := h.Call(t.Context(), Call{Op: "talk", Stdout: &stdout})
	if got != "answer" || stdout.String() != "printed\n" {
		t.Errorf("got %v, the output %q and the error %v", got, stdout.String(), err)
	}
	await(t, "the log", func() bool {
		return strings.Contains(h.log.String(), "Python wrote: written") && strings.Contains(h.log.String(), "plug: logged")
	})
}

func TestQuestions(t *testing.T) {
	h := newHost(t)
	h.Answers["plain"] = func(context.Context, Values) (any, error) { return 7, nil }
	h.Answers["refused"] = func(context.Context, Values) (any, error) { return nil, errors.New("not today") }
	h.Answers["again"] = func(ctx context.Context, _ Values) (any, error) { return h.try(ctx, "ask", "question", "again") }
	h.gives(t.Context(), "7", "ask", "question", "plain")
	h.fails(t.Context(), "not today", "ask", "question", "refused")
	h.fails(t.Context(), `cannot answer "unknown"`, "ask", "question", "unknown")
	h.fails(t.Context(), "probably calls itself", "ask", "question", "again")
	h.fails(Forbid(t.Context(), "not in a dry run"), "not in a dry run", "ask", "question", "plain")
}

func TestAUnitWaitsForASlot(t *testing.T) {
	h := newHost(t)
	limits := Limits{Slots: make(chan struct{}, 1)}
	first, endFirst := Begin(t.Context(), limits)
	h.gives(first, "1", "echo", "item", 1)
	second, endSecond := Begin(t.Context(), limits)
	defer endSecond()
	impatient, cancel := context.WithTimeout(second, 20*time.Millisecond)
	defer cancel()
	h.fails(impatient, "still waiting", "echo", "item", 2)
	endFirst()
	h.gives(second, "2", "echo", "item", 2)
}

func TestTheTemplateEndsAndComesBack(t *testing.T) {
	for name, end := range map[string]func(h testHost, pid int){
		"reloaded": func(h testHost, _ int) { h.Reload() },
		"killed":   func(_ testHost, pid int) { _ = syscall.Kill(pid, syscall.SIGKILL) },
		"idle":     func(testHost, int) {},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t)
			if name == "idle" {
				h.IdleTimeout = 10 * time.Millisecond
			}
			old := h.templatePID()
			end(h, old)
			awaitEnd(t, old)
			await(t, "a new template", func() bool {
				_, err := h.try(t.Context(), "pids")
				return err == nil
			})
			fresh := h.templatePID()
			h.Close()
			awaitEnd(t, fresh)
		})
	}
}

func TestWithoutUsablePython(t *testing.T) {
	newHost(t, "python_host", false).fails(t.Context(), "echo needs Python, but there is no Python host", "echo")
	newHost(t, "python_host", "/no/python").fails(t.Context(), "must name an interpreter", "echo")
	newHost(t, "broken", true).fails(t.Context(), "No module named 'salt'", "echo")
}

func TestTheOperatorBeatsGoWhichBeatsSalt(t *testing.T) {
	dir := t.TempDir()
	for name, source := range map[string]string{"acme.py": "", "mine.py": "__virtualname__ = 'test'\n"} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(source), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	h := newHost(t, "runner_dirs", value.NewList(dir))
	if f, err := h.Resolve(Runners, "jobs.active", true); f != nil || err != nil || h.current != nil {
		t.Errorf("a function of Go's has started Python, or gave %v and %v", f, err)
	}
	for _, c := range []struct {
		name           string
		inGo, inPython bool
	}{{"acme.own", false, true}, {"test.ping", true, true}, {"test.echo", true, false}, {"test.extra", false, true}} {
		if f, err := h.Resolve(Runners, c.name, c.inGo); err != nil || (f != nil) != c.inPython {
			t.Errorf("%s: got %v and the error %v", c.name, f, err)
		}
	}
	if _, err := h.Resolve(Runners, "test.nothing", false); !errors.As(err, new(*function.UnavailableError)) {
		t.Errorf("a function that nobody has gave the error %v", err)
	}
	_, err := newHost(t, "runner_dirs", value.NewList(dir), "python_host", false).Resolve(Runners, "acme.own", false)
	if err == nil || !strings.Contains(err.Error(), "acme.py is Python") {
		t.Errorf("with no Python the error is %v", err)
	}
}
