package state

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/yaml"
	"github.com/natron-salt/natron/internal/python/fnmatch"
	"github.com/natron-salt/natron/internal/python/value"
)

// The comparison with Salt's answers is in integration/conformance. These tests cover what only a Go caller sees.

// tree holds YAML files by "env:path".
type tree map[string]string

func (t tree) Envs(context.Context) (envs []string, _ error) {
	for _, key := range slices.Sorted(maps.Keys(t)) {
		env, _, _ := strings.Cut(key, ":")
		envs = append(envs, env)
	}
	return envs, nil
}

func (t tree) List(_ context.Context, env string) (paths []string, _ error) {
	for key := range t {
		if path, ok := strings.CutPrefix(key, env+":"); ok {
			paths = append(paths, path)
		}
	}
	return paths, nil
}

func (t tree) Render(_ context.Context, env, path, _ string) (any, bool, error) {
	text, found := t[env+":"+path]
	data, err := yaml.Load(text)
	return data, found, err
}

type testArgs struct {
	Name string `arg:"name,required"`
}

func testEngine(extra ...*function.Func[*Step]) *Engine {
	define := func(name string, result Result) *function.Func[*Step] {
		return function.Define(name, "", func(context.Context, *Step, testArgs) (Result, error) { return result, nil })
	}
	table := function.NewTable(extra, []*function.Func[*Step]{
		define("t.ok", OK("fine")), define("t.strict", OK("fine")), define("t.change", OK("changed").With("a", "secret")), define("t.fail", Fail("no")),
		function.Define("t.panic", "", func(context.Context, *Step, testArgs) (Result, error) { panic("boom") }),
	})
	return &Engine{
		States: &Library[*Step]{Table: table, Env: func(s *Step) *Step { return s }, Strict: []string{"t.strict"}},
		Exec: func(_ context.Context, _ string, args function.Args) (function.Result, error) {
			return function.Result{Value: value.NewDict("first", args.Positional[0])}, nil
		},
	}
}

func apply(ctx context.Context, t *testing.T, e *Engine, sls string) Report {
	t.Helper()
	high, err := (&Compiler{Files: tree{"base:a.sls": sls}}).Render(ctx, Matches{{"base", []string{"a"}}})
	if err != nil {
		t.Fatal(err)
	}
	plan, err := e.Plan(high)
	if err != nil {
		t.Fatal(err)
	}
	return e.Run(ctx, plan)
}

func summary(report Report) string {
	var parts []string
	for _, o := range report {
		parts = append(parts, o.Chunk.ID+"="+value.Str(o.Status.Value()))
	}
	return strings.Join(parts, " ")
}

func TestFaultsFailOnlyTheirState(t *testing.T) {
	e := testEngine()
	e.MaySupply = func(context.Context, []*Chunk, string) bool { return true } // so that b is tried in its turn
	report := apply(t.Context(), t, e, `
a: t.panic
b: t.missing
c: {t.strict: [colour: red]}
d: {t.ok: [colour: red]}
e: {t.ok: [provider: other]}
f: {t.ok: [name: "__slot__:salt:broken"]}
`)
	if got := summary(report); got != "a=False b=False c=False d=True e=False f=False" {
		t.Fatal(got)
	}
	for i, word := range []string{"boom", "'t.missing' was not found", "'colour' is an invalid keyword", "'colour'", "'provider'", "malformed"} {
		if text := report[i].Comment + fmt.Sprint(report[i].Warnings); !strings.Contains(text, word) {
			t.Errorf("state %d says %q, want %q in it", i, text, word)
		}
	}
}

func TestParallelStatesOverlapAndAreWaitedFor(t *testing.T) {
	var both sync.WaitGroup
	both.Add(2)
	meet := function.Define("t.meet", "", func(context.Context, *Step, testArgs) (Result, error) {
		both.Done()
		both.Wait()
		return OK("met").With("met", true), nil
	})
	report := apply(t.Context(), t, testEngine(meet), `
a: {t.meet: [parallel: true]}
b: {t.fail: [parallel: true, onchanges: [a]]}
c: {t.meet: [parallel: true]}
d: {t.ok: [require: [b]]}
`)
	if got := summary(report); got != "a=True b=False c=True d=False" {
		t.Error(got)
	}
}

func TestCancelledRunSaysSo(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	e := testEngine()
	e.After = func(context.Context, *Outcome) { cancel() }
	report := apply(ctx, t, e, "a: t.ok\nb: t.ok\nc: t.ok")
	if got := summary(report); got != "a=True b=False" || report.Succeeded() {
		t.Error(got)
	}
}

func TestEvents(t *testing.T) {
	var tags []string
	e := testEngine()
	e.JID, e.MinionID, e.Progress = "7", "web1", true
	e.Fire = func(_ context.Context, tag string, _ *value.Dict) { tags = append(tags, tag) }
	apply(t.Context(), t, e, "a: t.ok\nb: {t.ok: [fire_event: true]}\nc: {t.ok: [fire_event: my/tag]}")
	if want := []string{"salt/job/7/prog/web1/0", "salt/state_result/7/web1/b", "salt/state_result/7/web1/my/tag"}; !slices.Equal(tags, want) {
		t.Errorf("got %q, want %q", tags, want)
	}
}

func TestSlotsAndNoLog(t *testing.T) {
	report := apply(t.Context(), t, testEngine(), `
a: {t.ok: [name: "__slot__:salt:any.thing('x, y', k=v).first ~ /z"]}
b: {t.change: [no_log: true]}
`)
	if report[0].Name != "x, y/z" || strings.Contains(value.Repr(report.Value()), "secret") {
		t.Error(value.Repr(report.Value()))
	}
}

func TestTopStrategies(t *testing.T) {
	files := tree{
		"base:top.sls":  "{include: [more], base: {'*': [a]}, dev: {'web*': [from_base]}}",
		"base:more.sls": "base: {web1: [m], db1: [never]}",
		"dev:top.sls":   "{dev: {'web*': [from_dev]}, base: {'*': [b]}}",
		"qa:x.sls":      "",
	}
	for strategy, want := range map[string]string{
		"merge":     "{'base': ['a', 'm'], 'dev': ['from_base']}",
		"same":      "{'base': ['a', 'm'], 'dev': ['from_dev']}",
		"merge_all": "{'base': ['a', 'b', 'm'], 'dev': ['from_base', 'from_dev']}",
	} {
		match := func(target, _ string) (bool, error) { return fnmatch.Match(target, "web1"), nil }
		got, err := (&Compiler{Files: files}).Top(t.Context(), TopOptions{Strategy: strategy, Match: match})
		if err != nil || value.Repr(got.Value()) != want {
			t.Errorf("%s: got %s, %v; want %s", strategy, value.Repr(got.Value()), err, want)
		}
	}
}
