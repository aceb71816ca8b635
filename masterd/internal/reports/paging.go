package reports

import (
	"cmp"
	"fmt"

	"github.com/natron-salt/natron/internal/busapi/subject"
)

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

// maxPageNames bounds the names of states or minions in the lists of one page, unless its caller has given a limit.
const maxPageNames = 1_000_000

// full reports whether a page that lists so many names ends there.
func (w window) full(names int) bool { return w.Limit == 0 && names >= maxPageNames }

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
	if w.Offset+len(rows) < total {
		q.note("these are %d of %d rows: offset and limit give the others", len(rows), total)
	}
	return rows
}
