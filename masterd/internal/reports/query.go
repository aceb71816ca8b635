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

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/python/fnmatch"
	"github.com/natron-salt/natron/internal/sys/sleep"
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
