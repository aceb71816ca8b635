package reports

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/python/fnmatch"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/sleep"
	"github.com/natron-salt/natron/internal/sys/timetext"
)

const (
	// catchUpTimeout is how long a report waits for the events that have yet to be read.
	catchUpTimeout = 5 * time.Second
	// defaultRows is the size of a page, and maxRows bounds one of changes or of the audit trail.
	defaultRows = 1000
	maxRows     = 1_000_000
	// grantedFunction is what a caller must be allowed to run on a minion, in order to see it.
	grantedFunction = "state.apply"
	day             = 24 * time.Hour
)

// query is one report under way.
type query struct {
	*Service
	ctx    context.Context
	caller subject.Caller
	notes  []string
}

func serve[A, R any](s *Service, runner subject.ReportRunner[A, R], answer func(*query, A) (any, error)) error {
	return runner.Endpoint().Serve(s.conn, atOnce,
		func(ctx context.Context, request subject.ReportRequest[A]) (subject.RunnerResult, error) {
			q := &query{Service: s, ctx: ctx, caller: request.Caller}
			q.catchUp()
			result, err := answer(q, request.Args)
			if err != nil {
				return subject.RunnerResult{}, err
			}
			var encoded bytes.Buffer
			encoder := msgpack.NewEncoder(&encoded)
			encoder.SetSortMapKeys(true)
			err = encoder.Encode(result)
			return subject.RunnerResult{Value: encoded.Bytes(), Notes: q.notes}, err
		})
}

func (q *query) note(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(q.notes, note) {
		q.notes = append(q.notes, note)
	}
}

func (q *query) catchUp() {
	start := time.Now()
	for _, f := range q.followers {
		for end := f.source.End(); f.stored.Load() < end; {
			if time.Since(start) > catchUpTimeout || !sleep.For(q.ctx, 2*time.Millisecond) {
				q.note("the latest returns are missing, since %d records have yet to be read: ask again",
					end-min(f.stored.Load(), end))
				return
			}
		}
	}
}

// minion is one that a report is about.
type minion struct {
	// name is how it is shown, and key how it is stored.
	name, key string
	site      string
}

func (s *Service) minionNamed(name subject.MinionID) minion {
	id, site := s.Sites.Find(name)
	if site == s.Sites.Own() {
		return minion{name: name, key: id, site: site}
	}
	return minion{name: name, key: subject.Returner(id, site), site: site}
}

func targetOf(t subject.ReportTarget) subject.Target {
	if len(t.Target) == 0 {
		return subject.TargetOf("*", "glob")
	}
	if len(t.Target) == 1 {
		return subject.TargetOf(t.Target[0], t.Type)
	}
	return subject.TargetOf(value.StringList(t.Target), t.Type)
}

// resolve returns the names that a target matches, whoever asks.
func (s *Service) resolve(ctx context.Context, target subject.Target) (subject.Resolution, error) {
	return subject.Resolve.Call(ctx, s.conn, subject.Selection{Target: target, NamesOnly: true, Returned: true})
}

// selected returns the minions of a target that the caller may see, in the order of their names.
func (q *query) selected(target subject.Target) ([]minion, error) {
	found, err := q.resolve(q.ctx, target)
	if err != nil {
		return nil, err
	}
	for _, away := range found.Away {
		if strings.HasPrefix(away.Minion, "*") && q.caller.IsRoot() {
			q.note("%s", away.Reason)
		}
	}
	if found.Unjudged > 0 && q.caller.IsRoot() {
		q.note("%d minions are left out, since the master lacks the grains or pillar to judge them by", found.Unjudged)
	}
	names, err := q.granted(found.Matched)
	minions := make([]minion, len(names))
	for i, name := range names {
		minions[i] = q.minionNamed(name)
	}
	return minions, err
}

// granted returns those of some minions that the caller may see.
func (q *query) granted(names []subject.MinionID) ([]subject.MinionID, error) {
	if q.caller.IsRoot() || len(names) == 0 {
		return names, nil
	}
	granted, err := subject.Reachable.Call(q.ctx, q.conn,
		subject.Reach{Caller: q.caller, Minions: names, Function: grantedFunction})
	if len(granted) < len(names) {
		q.note("this shows only the minions on which you may run %s", grantedFunction)
	}
	return granted, err
}

// period is the time from since on, and before until.
type period struct{ since, until time.Time }

// periodOf reads a report's period. One without a start has a given length.
func (q *query) periodOf(given subject.Period, length time.Duration) (p period, err error) {
	p.until = time.Now()
	if given.Until != "" {
		if p.until, err = timetext.Time("until", given.Until); err != nil {
			return p, err
		}
	}
	p.since = p.until.Add(-length)
	if given.Since != "" {
		if p.since, err = timetext.Time("since", given.Since); err != nil {
			return p, err
		}
	}
	if p.since.After(p.until) {
		return p, fmt.Errorf("since is %s, which is after until, %s: swap them", subject.InstantOf(p.since),
			subject.InstantOf(p.until))
	}
	if oldest := time.Now().Add(-q.cfg.Reports.Keep()); p.since.Before(oldest) {
		if given.Since != "" && oldest.Sub(p.since) > time.Minute {
			q.note("reports.keep_days keeps nothing from before %s", subject.InstantOf(oldest))
		}
		p.since = oldest
	}
	if given.Until == "" { // so that a site whose clock is ahead is not left out
		p.until = p.until.AddDate(100, 0, 0)
	}
	return p, nil
}

func (p period) has(t store.Tick) bool { return !t.Time().Before(p.since) && t.Time().Before(p.until) }

// seekMargin allows for the clocks of other masters, by which records are shown.
const seekMargin = time.Hour

// start returns the number after which the records of a period lie in a log.
func (q *query) start(l *store.Log, p period) (uint64, error) {
	if oldest, err := l.Since(q.ctx); err != nil {
		return 0, err
	} else if l.Start() > 1 && oldest.After(p.since) && time.Since(oldest) < q.cfg.Reports.Keep()*7/8 {
		q.note("the records from before %s have left the store", subject.InstantOf(oldest))
	}
	return l.Seek(q.ctx, time.Since(p.since)+seekMargin)
}

// window is the rows of a page, as indexes into all rows.
type window struct {
	subject.Paging
	end int
}

// windowOf checks a report's paging. fallback is the limit where none is given.
func windowOf(paging subject.Paging, fallback int) (window, error) {
	end := paging.Offset + cmp.Or(paging.Limit, fallback)
	if min(paging.Offset, paging.Limit) < 0 || max(paging.Offset, paging.Limit) > maxRows {
		return window{}, fmt.Errorf("offset is %d and limit %d: give each from 0 to %d", paging.Offset, paging.Limit, maxRows)
	}
	return window{Paging: paging, end: end}, nil
}

// pageOf returns the rows of a window.
func pageOf[T any](w window, all []T) []T { return all[min(w.Offset, len(all)):min(w.end, len(all))] }

// answer returns a page as its caller has asked for it.
func answer[T any](q *query, w window, rows []T, total int) any {
	if rows == nil {
		rows = []T{}
	}
	if w.Totals {
		return subject.Rows[T]{Total: total, Rows: rows}
	}
	if w.end < total {
		q.note("these are %d of %d rows: offset and limit give the others", len(rows), total)
	}
	return rows
}

// matches reports whether a glob, which may be empty, selects a state.
func matches(glob string, name subject.StateName) bool {
	return glob == "" || fnmatch.Match(glob, name.ID) || fnmatch.Match(glob, name.Function) ||
		fnmatch.Match(glob, name.SLS)
}

func compareNames(a, b subject.StateName) int {
	return cmp.Or(strings.Compare(a.SLS, b.SLS), strings.Compare(a.ID, b.ID), strings.Compare(a.Function, b.Function))
}

// checkChoices returns an error for the first word that is not among some.
func checkChoices[T ~string](argument string, words []string, choices ...T) error {
	var texts []string
	for _, choice := range choices {
		texts = append(texts, string(choice))
	}
	for _, word := range words {
		if !slices.Contains(texts, word) {
			return fmt.Errorf("%s cannot be %.100q: use one of %s", argument, word, strings.Join(texts, ", "))
		}
	}
	return nil
}
