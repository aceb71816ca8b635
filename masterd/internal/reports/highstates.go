package reports

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

// deletion is the end of a minion's key.
type deletion struct {
	source store.Record
	key    string
}

// dated is a row with its age.
type dated struct {
	subject.Highstate
	age store.Age
}

// clockTolerance is how far apart two ages must be to overrule the times that the masters have given.
const clockTolerance = time.Minute

// follows reports whether a row is of a later event than another.
func (d dated) follows(held dated) bool {
	younger := held.age.Total() - d.age.Total()
	switch {
	case d.Source.Boot == held.Source.Boot:
		return d.Source.N > held.Source.N
	case younger.Abs() > clockTolerance:
		return younger > 0
	}
	return d.Time > held.Time
}

func (f *follower) writeRows(ctx context.Context) error {
	rows := map[string]dated{}
	offer := func(key string, source store.Record, row subject.Highstate) {
		row.Order, row.Source, row.Time = source.Time, source.ID, source.Time
		next := dated{row, f.source.AgeOf(source)}
		held, known := rows[key]
		if !known {
			held.Highstate, known = f.Highstates.Get(key)
			held.age = store.Age{Measured: f.Highstates.Age(key)}
		}
		if known && !next.follows(held) || !known && row.Verdict == subject.VerdictNever {
			return
		}
		next.Order = max(next.Order, held.Order+1)
		rows[key] = next
	}
	for _, r := range f.runs {
		if r.highstate {
			offer(r.key, r.source, r.row())
		}
	}
	for _, d := range f.deletions { // so that another host under the same id does not inherit the row
		offer(d.key, d.source, subject.Highstate{Verdict: subject.VerdictNever})
	}
	var records []store.Record
	for _, key := range slices.Sorted(maps.Keys(rows)) {
		record := f.Highstates.Record(key, rows[key].Highstate)
		record.Age = rows[key].age
		records = append(records, record)
	}
	if len(records) == 0 {
		return nil
	}
	return f.State.Append(ctx, records...)
}

func (s *Service) forgetExpired(ctx context.Context) error {
	for key := range s.Highstates.Names() {
		if s.Highstates.MeasuredAge(key) > s.cfg.Reports.Keep() {
			if err := s.Highstates.Forget(ctx, key); err != nil {
				return err
			}
		}
	}
	return nil
}
