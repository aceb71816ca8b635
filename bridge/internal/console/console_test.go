package console

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

func TestALoginLeadsOnlyToTheConsole(t *testing.T) {
	c := New(nil, "/console")
	for next, want := range map[string]string{
		"": "/console", "?since=1h": "/console?since=1h", "minions/a%20b?page=2": "/console/minions/a%20b?page=2",
		"//other.example": "/console", "https://other.example/": "/console", `../\other.example`: "/console",
		`minions/\other.example`: "/console/minions/%5Cother.example", "jobs?x=\r\nA: b": "/console/jobs?x=%0D%0AA%3A+b",
		"login": "/console", "logout": "/console",
	} {
		if got := c.afterLogin(next); got != want {
			t.Errorf("%q leads to %q, want %q", next, got, want)
		}
	}
}

func TestHiddenCharactersAreWrittenOut(t *testing.T) {
	got := string(reveal([]byte("é\t名\n\x1b\r\x00\xff\u202e\u200b\u0085")))
	if want := "é\t名\n" + `\x1b\x0d\x00\xff\u202e\u200b\u0085`; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestALargeValueIsCutAndSaysSo(t *testing.T) {
	var deep any = "core"
	for range 90 {
		deep = value.NewList(deep)
	}
	for name, v := range map[string]any{
		"text": strings.Repeat("é\n", 1<<20), "list": value.NewList(make([]any, 1<<20)...), "depth": deep,
		"key": value.NewDict(strings.Repeat("k", 1<<20), 1),
	} {
		raw := wire.Marshal(v)
		for limit, text := range map[int]string{maxText: nested(maxText, raw), 80: oneLine(80, raw), 90: words(90, raw)} {
			if len(text) > limit+len(cutMark) || !strings.Contains(text, cutMark) {
				t.Errorf("the %s takes %d bytes of %d: %.100q", name, len(text), limit, text)
			}
		}
	}
}

func TestStatesAreReadWhateverTheirFields(t *testing.T) {
	state := func(result, changes any) *value.Dict { return value.NewDict("result", result, "changes", changes) }
	run := value.NewDict("a_|-b_|-c_|-d", state(false, nil), "a_|-e_|-f_|-g_|-d", state(nil, 7), "_|-_|-_|-", state(true, "x"))
	orchestration := value.NewDict("data", value.NewDict("master", run), "outputter", "highstate")
	for want, returns := range map[string][]any{
		"3 states, 1 failed, 1 pending, 1 changed": {run, orchestration},
		"{'a_|-b': {'result': True}}":              {value.NewDict("a_|-b", value.NewDict("result", true))},
		"['No matching sls']":                      {value.NewList("No matching sls")},
		"{}":                                       {value.NewDict()},
	} {
		for _, v := range returns {
			if got := summarizeReturn(wire.Marshal(v)); got != want {
				t.Errorf("got %q, want %q", got, want)
			}
		}
	}
}

func TestAPlotIsToScale(t *testing.T) {
	start := time.Date(2026, 12, 20, 12, 0, 0, 0, time.UTC)
	overview := subject.Overview{StepSeconds: 24 * 60 * 60}
	for day, changes := range []int{0, 30, 0, 15} {
		overview.Periods = append(overview.Periods,
			subject.PeriodCounts{Start: subject.InstantOf(start.AddDate(0, 0, day)), Changes: changes})
	}
	got := newPlot("Changes", "changed", "change", overview, func(p subject.PeriodCounts) int { return p.Changes })
	want := plot{
		Title: "Changes", Class: "changed", Top: 40, Total: 45,
		Bars: []bar{
			{"28.00%", "25.00%", "19.00%", "75.00%", "30 changes from Dec 21 12:00 UTC"},
			{"78.00%", "62.50%", "19.00%", "37.50%", "15 changes from Dec 23 12:00 UTC"},
		},
		Ticks: []tick{{"12.50%", "Dec 21"}, {"37.50%", "Dec 22"}, {"62.50%", "Dec 23"}, {"87.50%", "Dec 24"}},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestTargetsAreWrittenShortly(t *testing.T) {
	for want, target := range map[string]subject.Target{
		"web*": subject.TargetOf("web*", "glob"), "os:Debian (grain)": subject.TargetOf("os:Debian", "grain"),
		"a b": subject.ListTarget([]string{"a", "b"}), "a b and 2 more": subject.ListTarget([]string{"a", "b", "c", "d"}),
	} {
		if got := describeTarget(2, subject.JobSummary{Target: target}); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
