package command

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/pytext"
)

// decoded lets a function that draws a typed result draw an encoded one.
func decoded[T any](draw func(*table, T)) func(*table, wire.Raw) error {
	return func(t *table, encoded wire.Raw) error {
		var result T
		err := rpc.Decode(encoded, &result)
		if err == nil {
			draw(t, result)
		}
		return err
	}
}

// clock returns a time for a column whose heading says UTC.
func clock(at subject.Instant) string {
	return strings.Replace(strings.TrimSuffix(string(at), "Z"), "T", " ", 1)
}

// firstOf names the first of some states, and counts the others.
func firstOf(states []subject.StateName) string {
	switch len(states) {
	case 0:
		return ""
	case 1:
		return states[0].String()
	}
	return fmt.Sprintf("%s, and %d more", states[0], len(states)-1)
}

func drawFleet(t *table, rows []subject.FleetRow) {
	if len(rows) == 0 {
		t.line("No accepted minion matches.")
		return
	}
	t.row("MINION", "STATE", "HIGHSTATE (UTC)", "SITE", "PRESENT", "VERSION", "FAILED OR PENDING")
	counts := map[subject.Verdict]int{}
	stale := 0
	for _, r := range rows {
		counts[r.State]++
		when, present, states := clock(r.When), "no", r.Failed
		if r.Stale {
			when += " stale"
			stale++
		}
		if r.Present {
			present = "yes"
		}
		if len(states) == 0 {
			states = r.Pending
		}
		t.row(r.ID, string(r.State), when, r.Site, present, r.Version, firstOf(states))
	}
	t.line("\n%s: %d ok, %d failed, %d drift, %d never; %d stale.", pytext.Count(len(rows), "minion"),
		counts[subject.VerdictOK], counts[subject.VerdictFailed], counts[subject.VerdictDrift],
		counts[subject.VerdictNever], stale)
}

// maxReason bounds the characters of a comment in a table.
const maxReason = 160

func drawFailures(t *table, rows []subject.FailureRow) {
	if len(rows) == 0 {
		t.line("No such state is in any last highstate.")
		return
	}
	t.row("MINIONS", "STATE", "LATEST (UTC)", "JOB", "ON")
	for _, r := range rows {
		t.row(strconv.Itoa(r.Count), r.State.String(), clock(r.When), r.JID, some(r.Minions))
		if r.Comment != "" {
			t.line("         %s: %s", r.Minion, fmt.Sprintf("%.*s", maxReason, strings.Join(strings.Fields(r.Comment), " ")))
		}
	}
}

func drawChanges(t *table, rows []subject.ChangeRow) {
	if len(rows) == 0 {
		t.line("No state has changed anything in that time.")
		return
	}
	if !slices.ContainsFunc(rows, func(r subject.ChangeRow) bool { return r.Changes > 1 }) {
		t.row("WHEN (UTC)", "MINION", "STATE", "BY", "JOB")
		for _, r := range rows {
			t.row(clock(r.When), r.Minion, r.State.String(), r.User, r.JID)
		}
		return
	}
	t.row("CHANGES", "MINIONS", "LATEST (UTC)", "MINION", "STATE", "BY", "JOB")
	for _, r := range rows {
		t.row(strconv.Itoa(r.Changes), strconv.Itoa(r.Minions), clock(r.When), r.Minion, r.State.String(), r.User, r.JID)
	}
}

func drawAudit(t *table, rows []subject.AuditRow) {
	if len(rows) == 0 {
		t.line("The audit trail has no such entry in that time.")
		return
	}
	t.row("WHEN (UTC)", "USER", "FROM", "SITE", "KIND", "JOB", "WHAT")
	for _, r := range rows {
		if r.Claimed {
			r.User += " (unproved)"
		}
		t.row(clock(r.When), r.User, r.From, r.Site, string(r.Kind), r.JID, r.What)
	}
}

func drawOverview(t *table, o subject.Overview) {
	t.row("SITE", "MINIONS", "PRESENT", "OK", "FAILED", "DRIFT", "NEVER", "STALE")
	add := func(name string, c subject.FleetCounts) {
		cells := []string{name}
		for _, n := range []int{c.Minions, c.Present, c.OK, c.Failed, c.Drift, c.Never, c.Stale} {
			cells = append(cells, strconv.Itoa(n))
		}
		t.row(cells...)
	}
	for _, site := range slices.Sorted(maps.Keys(o.Sites)) {
		add(site, o.Sites[site])
	}
	if len(o.Sites) != 1 {
		add("(all)", o.Counts)
	}
	t.nextTable()
	periods := slices.DeleteFunc(o.Periods, func(p subject.PeriodCounts) bool { return p.Failures+p.Changes == 0 })
	if len(periods) == 0 {
		t.line("No run has failed or changed anything in that time.")
		return
	}
	t.row("FROM (UTC)", "FAILED RUNS", "CHANGES")
	for _, p := range periods {
		t.row(clock(p.Start), strconv.Itoa(p.Failures), strconv.Itoa(p.Changes))
	}
}

func drawStory(t *table, story subject.Story) {
	m := story.Minion
	t.row("MINION", "STATE", "HIGHSTATE (UTC)", "JOB")
	t.row(m.ID, string(m.State), clock(m.When), m.JID)
	drawStates(t, "failed", m.Failed)
	drawBlocked(t, m.Blocked)
	drawStates(t, "pending", m.Pending)
	t.nextTable()
	if len(story.Runs.Rows) == 0 {
		t.line("No run has failed or changed anything in that time.")
		return
	}
	t.row("WHEN (UTC)", "RESULT", "FUNCTION", "BY", "JOB")
	for _, r := range story.Runs.Rows {
		if r.Test {
			r.Function += " test=True"
		}
		t.row(clock(r.When), string(r.State), r.Function, r.User, r.JID)
		drawStates(t, "changed", r.Changed)
		drawStates(t, "failed", r.Failed)
		drawBlocked(t, r.Blocked)
	}
	if len(story.Runs.Rows) < story.Runs.Total {
		t.line("\nThese are %d of %d runs: --offset and --limit give the others.", len(story.Runs.Rows), story.Runs.Total)
	}
}

func drawStates(t *table, fate string, states []subject.StateName) {
	for _, state := range states {
		t.line("  %-8s %s", fate, state.String())
	}
}

func drawBlocked(t *table, blocked int) {
	if blocked > 0 {
		t.line("  %-8s %s, since a requisite failed", "not run", pytext.Count(blocked, "state"))
	}
}
