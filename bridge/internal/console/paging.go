package console

import (
	"maps"
	"strconv"
	"strings"

	"github.com/natron-salt/natron/internal/busapi/subject"
)

const (
	pageSize = 50
	// maxPage keeps an offset within an int.
	maxPage = 10_000_000
)

// pager is the foot of a list.
type pager struct {
	// First and Last number the rows that are shown, from 1. Total is zero if it is unknown.
	First, Last, Total int
	// Previous and Next are addresses, or "".
	Previous, Next string
}

// with returns the address of this view's first page, with parameters changed.
func (v *visit) with(pairs ...string) string {
	query := changed(maps.Clone(v.query), []string{"page", "", "before", "", "after", "", "done", ""})
	return withQuery(strings.TrimSuffix(v.base+"/"+v.below, "/"), changed(query, pairs))
}

// pageNumber counts from 1.
func (v *visit) pageNumber() int {
	n, _ := strconv.Atoi(v.query.Get("page"))
	return min(max(n, 1), maxPage)
}

func (v *visit) offset() int { return (v.pageNumber() - 1) * pageSize }

func (v *visit) paging() subject.Paging { return subject.Paging{Offset: v.offset(), Limit: pageSize} }

// pagerOf returns the foot of a list of so many rows.
func (v *visit) pagerOf(total int) pager {
	p := pager{First: v.offset() + 1, Last: min(v.offset()+pageSize, total), Total: total}
	if n := v.pageNumber(); n > 1 {
		pages := (total + pageSize - 1) / pageSize
		p.Previous = v.with("page", strconv.Itoa(max(min(n-1, pages), 1)))
	}
	if p.Last < total {
		p.Next = v.with("page", strconv.Itoa(v.pageNumber()+1))
	}
	return p
}

// pageOf returns the rows of a whole list that this page shows.
func pageOf[T any](v *visit, all []T) []T {
	rest := all[min(v.offset(), len(all)):]
	return rest[:min(pageSize, len(rest))]
}

// older is the foot of a list that goes back in time from a cursor. Its fields are addresses, or "".
type older struct{ Latest, Older string }

func (v *visit) olderThan(cursor string) (foot older) {
	if v.query.Get("before") != "" {
		foot.Latest = v.with()
	}
	if cursor != "" {
		foot.Older = v.with("before", cursor)
	}
	return foot
}
