package reports

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/natron-salt/natron/bus"
	"github.com/natron-salt/natron/internal/busapi/bustest"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

// loadOf returns a highstate with a state for each id, which has the fields given.
func loadOf(n int, id func(int) string, fields ...any) wire.Fields {
	result := value.NewDict()
	for i := range n {
		result.Set("file_|-"+id(i)+"_|-/a_|-managed", value.NewDict(fields...))
	}
	return wire.Entries(wire.Marshal(value.NewDict("fun", "state.apply", "return", result)))
}

func numbered(i int) string { return fmt.Sprint("s", i) }

func (m *master) returns(id string, load wire.Fields) {
	m.givePillar(id)
	m.jobs++
	jid := wire.JID(time.Now().Add(time.Duration(m.jobs) * time.Second))
	m.store(m.Events.ReturnRecords(jid, id, subject.Event{Tag: "salt/job/" + jid + "/ret/" + id, Sender: id}, load)...)
}

func TestUnchangedStatesAllocateNothing(t *testing.T) {
	allocations := func(states int) float64 {
		load := loadOf(states, numbered, "comment", "As it is", "changes", value.NewDict(), "duration", 1.5, "result", true)
		return testing.AllocsPerRun(5, func() { parseReturn(load) })
	}
	if few, many := allocations(1), allocations(1000); many > few {
		t.Errorf("1 state takes %v allocations, and 1000 take %v", few, many)
	}
}

func TestARepeatedFunctionReadsItsResultOnce(t *testing.T) {
	functions := "[" + strings.Repeat("state.apply, ", 1000) + "]"
	for result, want := range map[string]int{
		"{state.apply: " + states("^a") + "}":               1,
		"[" + strings.Repeat(states("^a")+", ", 1000) + "]": maxCalls,
	} {
		r := parseReturn(wire.Entries(bustest.Value("{fun: " + functions + ", return: " + result + "}")))
		expect(t, fmt.Sprint(r.Blocked), fmt.Sprint(want))
	}
}

func TestANoisyMinionCannotPushOutTheOthersChanges(t *testing.T) {
	m := start(t, bustest.Open(t, func(o *bus.Options) { o.Changes.Bytes = 1 << 20 }), "reports: {max_size: 1}")
	m.Accept("noisy", "quiet")
	m.highstate("quiet", "+first")
	flood := func(runs int) (total int, notes []string) {
		for range runs {
			m.returns("noisy", loadOf(200, func(int) string { return rpc.RandomHex(100) }, "result", true, "changes", true))
		}
		rows, notes := ask(m, subject.ChangesReport, root, subject.ChangesArgs{By: "minion", Match: "*"})
		return rows.Rows[0].Changes / 200, notes
	}
	total, notes := flood(8)
	expect(t, fmt.Sprint(total, notes), "8 []") // over its share, but the log has room
	for range 6 {
		_, notes = flood(8)
	}
	expect(t, fmt.Sprint(notes), "[some runs of noisy are missing, since they were over a minion's share of reports.max_size]")
	m.highstate("quiet", "+second")
	m.highstate("noisy", "!last")
	quiet := subject.ReportTarget{Target: []string{"quiet"}}
	expect(t, m.changes(root, subject.ChangesArgs{ReportTarget: quiet}), "2: quiet second; quiet first")
	expect(t, m.fleet(root, subject.FleetArgs{}), "2: noisy failed [last]; quiet ok []")
}

func TestSharesGoByTheAgeOfEvents(t *testing.T) {
	s := newShares(1000, 1000, time.Hour)
	at := func(born time.Duration) bool {
		return s.allow("a", store.Record{Born: store.Age{Measured: born}}, 1000-store.RecordOverhead)
	}
	expect(t, fmt.Sprint(at(0), at(time.Minute), at(2*time.Hour)), "true false true")
	s.allow("b", store.Record{Born: store.Age{Measured: 4 * time.Hour}}, 1)
	expect(t, fmt.Sprint(len(s.buckets)), "1")
}

func TestAPageOfLongListsEndsEarly(t *testing.T) {
	m := start(t, bustest.Open(t), "")
	const minions = maxPageNames/maxNames + 10
	r := parseReturn(loadOf(maxNames, numbered, "result", false))
	row := r.row()
	var names []string
	var records []store.Record
	for i := range minions {
		names = append(names, numbered(i))
		records = append(records, m.Highstates.Record(numbered(i), row))
	}
	m.Accept(names...)
	if err := m.State.Append(t.Context(), records...); err != nil {
		t.Fatal(err)
	}
	q := &query{Service: m.service, ctx: t.Context()}
	rows := bustest.Must(q.fleet(subject.FleetArgs{})).([]subject.FleetRow)
	expect(t, fmt.Sprint(len(rows), q.notes), "500 [these are 500 of 510 rows: offset and limit give the others]")
}

func TestChangesAreTheSameWithoutCachedOutcomes(t *testing.T) {
	m := start(t, bustest.Open(t), "")
	m.Accept("a")
	for i := range 2 * denseReads {
		m.highstate("a", fmt.Sprint("+x +y", i))
	}
	for range 2 {
		expect(t, m.changes(root, subject.ChangesArgs{By: "state", Match: "x"}), "1: a x 32/1")
		expect(t, m.changes(root, subject.ChangesArgs{Match: "y3?"}), "2: a y31; a y30")
		m.service.index.outcomes.Clear()
	}
}
