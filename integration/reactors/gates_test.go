package reactors

import (
	"fmt"
	"strings"
	"testing"

	"github.com/natron-salt/natron/internal/python/value"
)

func TestAConditionKeepsAScriptFromStarting(t *testing.T) {
	t.Parallel()
	m := newMaster(t, `
reactor:
  - 'my/*':
      - @DIR@/note
      - {script: '@DIR@/other', when: data.a.b.c}
    when: data.n is defined and data.n > 1 and sender == ''`, map[string]string{
		"note": "#!/bin/sh\necho ran >> @DIR@/runs; echo all is well >&2", "other": "#!/bin/sh\n",
	}).start()
	m.fire("my/low", "n", 1, "a", map[string]any{"b": map[string]any{}})
	m.fire("my/odd", "n", "text", "a", map[string]any{"b": map[string]any{}})
	m.fire("my/high", "n", 2, "a", map[string]any{"b": map[string]any{}})
	equal(t, "standard error", m.awaitHistory("my/high", 1)[0].Stderr, "all is well\n")
	holds(t, m.awaitHistory("my/odd", 1)[0].Errors[0], "when cannot be evaluated")
	m.awaitHistory("my/low", 0)
	equal(t, "runs", m.read("runs"), "ran\n")
	m.Run("salt-run", "reactor.test", "my/x", "{n: 0, a: {b: {}}}").Want(0, "its condition is false")
}

func TestARateHoldsForTheClusterAndAcrossARestart(t *testing.T) {
	t.Parallel()
	a, b := newPair(t, "reactor: [{'flap': [@DIR@/r.sls], rate: {minion: 2/hour, all: 3/1d}}]", map[string]string{
		"r.sls": "{% if data.n < 90 %}a: {runner.test.arg: []}{% endif %}",
	})
	startAll(a, b)
	web1, web2 := a.simulate("web1", nil), b.simulate("web2", nil)
	sendEvents(t, web1, value.NewList(append(numbered("flap", 90, 95).Items, numbered("flap", 0, 4).Items...)...))
	b.awaitHistory("flap", 9)
	a.Stop()
	a.start()
	sendEvents(t, web2, numbered("flap", 0, 3))
	var outcomes []string
	for _, entry := range b.awaitHistory("flap", 12) {
		if reason, _, _ := strings.Cut(entry.Skipped, ","); len(entry.Reactions) > 0 || reason != "" {
			outcomes = append(outcomes, reason)
		}
	}
	count := func(reason string) int { return strings.Count("<"+strings.Join(outcomes, "><")+">", "<"+reason+">") }
	equal(t, fmt.Sprint(outcomes),
		[3]int{count(""), count("held back by the rate of 2/hour for web1"), count("held back by the rate of 3/1d for all minions")},
		[3]int{3, 2, 2})
	b.await("natron/reactor/skipped", "held back by the rate")
	b.Run("salt-run", "reactor.replay", "skipped=True", "count=3").Want(1, "4 reactions would run again")
	var replayed []historyEntry
	b.runner(&replayed, "reactor.replay", map[string]any{"skipped": true})
	equal(t, "replayed, and the reactions of the last", [2]int{len(replayed), len(replayed[3].Reactions)}, [2]int{4, 1})
}

func TestReplayRunsARuleAgain(t *testing.T) {
	t.Parallel()
	m := newMaster(t, "reactor: ['my/*': [@DIR@/a.sls], 'my/?': [@DIR@/b.sls]]", map[string]string{
		"a.sls": "{{ broken.now }}", "b.sls": "b: {local.test.echo: [tgt: web1, arg: ['{{ data.n }}']]}", "out": "",
	}).start()
	jobs := make(chan string, 10)
	m.simulate("web1", func(job *value.Dict) any {
		if job.Text("fun") == "test.echo" {
			jobs <- job.Text("jid")
		}
		return true
	})
	m.AwaitConnected(1)
	m.fire("my/a", "n", 1)
	m.fire("my/bb", "n", 2)
	m.awaitHistory("my/*", 3)
	m.Run("salt-run", "reactor.replay", "failed=True").Want(1, "broken")
	m.write(map[string]string{"a.sls": appendTo("out", "{{ data.n }}")})
	m.Run("salt-run", "reactor.replay", "failed=True", "test=True").Want(0, "my/*")
	equal(t, "what a test runs", m.read("out"), "")
	m.Run("salt-run", "reactor.replay", "failed=True").Want(0, "replayed")
	equal(t, "what the failed events run", m.read("out"), "1\n2\n")
	m.Run("salt-run", "reactor.replay", "failed=True").Want(0, "nothing to run again")

	m.Run("salt-run", "reactor.replay", m.stored("my/a")[0].ID, "rule=my/[?]").Want(0)
	first := <-jobs
	equal(t, "a replay has a job of its own", <-jobs != first, true)
	equal(t, "what the other rule ran", m.read("out"), "1\n2\n")
	m.Run("salt-run", "reactor.replay", "abc-1").Want(1, "the store has no event abc-1")
	m.Run("salt-run", "reactor.replay").Want(1, "give an event's id")
}
