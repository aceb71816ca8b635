package access

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/natron-salt/natron/internal/busapi/jobclient"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/fnmatch"
	"github.com/natron-salt/natron/internal/python/value"
)

const (
	// indexedJobs keep their index, so that a page that follows a job reads only the returns that are new.
	indexedJobs = 8
	// maxCopies bounds the returns of one id that are indexed: those of cloned hosts, or that reached two masters.
	maxCopies = 16
)

// returnIndex says where in the log a job's returns lie, and what they came to. It holds none of their values.
type returnIndex struct {
	mu       sync.Mutex
	cursor   uint64
	gatherer *jobclient.Gatherer
	returns  map[subject.MinionID]indexedReturn
}

type indexedReturn struct {
	places  []uint64
	result  subject.Result
	retcode int
}

// pageOfReturn reads one return, under the name by which its job shows the minion.
func (s *Service) pageOfReturn(ctx context.Context, j *job, r store.Record, brief bool) subject.Page {
	page := s.Events.Page(ctx, s.Events.Log, []store.Record{r}, 0, brief)
	for _, e := range page.Events {
		page.Names = append(page.Names, s.Sites.NameOf(&j.Job, e))
	}
	return page
}

// catchUp adds the returns that are new. The caller holds x.mu.
func (s *Service) catchUp(ctx context.Context, j *job, x *returnIndex) error {
	for r, err := range s.Events.Log.Scan(ctx, subject.AllReturnsOf(j.JID), x.cursor) {
		if err != nil {
			return err
		}
		x.cursor = r.Seq
		page := s.pageOfReturn(ctx, j, r, true)
		if len(page.Names) == 0 {
			continue
		}
		id := page.Names[0]
		entry := x.returns[id]
		if len(entry.places) < maxCopies {
			entry.places = append(entry.places, r.Seq)
		}
		if outcome, known := takeOne(x.gatherer, page); known {
			entry.result, entry.retcode = subject.ResultOK, outcome.Retcode()
			if outcome.Failed() {
				entry.result = subject.ResultFailed
			}
		}
		x.returns[id] = entry
	}
	return nil
}

// takeOne returns a minion's outcome so far after a page of one return, and false if that return is a repeat.
func takeOne(g *jobclient.Gatherer, page subject.Page) (jobclient.Outcome, bool) {
	if complete := g.Take(page); len(complete) > 0 {
		return complete[0], true
	}
	return g.Partial(page.Names[0])
}

func (s *Service) browseJob(ctx context.Context, query subject.JobQuery) (*subject.JobPage, error) {
	v := s.records(ctx).visibility(query.Caller)
	j := v.job(query.JID)
	summary, end, err := v.summarize(j)
	if summary == nil || err != nil {
		return nil, cmp.Or(err, v.err)
	}
	page := &subject.JobPage{Job: *summary}
	switch {
	case j.form != "":
		page.Minions, page.Total = []subject.MinionResult{v.runnerResult(j, end)}, 1
	case !s.cfg.JobCache:
		page.Notes = []string{"job_cache is off, so returns are not stored"}
	default:
		err = v.listMinions(j, query, page)
	}
	if err == nil && j.form == "" {
		err = s.explainSilence(ctx, j, end, page)
	}
	if err = cmp.Or(err, v.err); err != nil {
		return nil, err
	}
	return page, nil
}

func (v *visibility) runnerResult(j *job, end wire.Fields) subject.MinionResult {
	row := subject.MinionResult{Minion: value.Str(j.Target.Expression.Value()), Result: resultOfRunner(end)}
	if !end.Has("return") {
		return row
	}
	returned := end.Get("return")
	if readsJobs(j) && !v.all && !returned.IsText() {
		returned = wire.Marshal(v.history(j.calls[0], returned.Value(), 0))
	}
	row.Returns = []wire.Raw{returned}
	return row
}

// listMinions counts the minions on which the viewer sees a job, and adds those that the query selects to the page.
func (v *visibility) listMinions(j *job, query subject.JobQuery, page *subject.JobPage) error {

	x, known := v.s.returns.Get(j.JID)
	if !known {
		x = &returnIndex{gatherer: jobclient.NewGatherer(), returns: map[subject.MinionID]indexedReturn{}}
		v.s.returns.Add(j.JID, x)
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	if err := v.s.catchUp(v.ctx, j, x); err != nil {
		return err
	}
	absent := subject.ResultWaiting
	if page.Job.Ended {
		absent = subject.ResultSilent
	}
	on, _ := v.of(j)
	page.Job.Counts = map[subject.Result]int{}
	selected := map[subject.Result][]subject.MinionID{}
	for _, id := range x.withReturned(j.Minions) {
		if !on(id) {
			continue
		}
		result := cmp.Or(x.returns[id].result, absent)
		page.Job.Counts[result]++
		if cmp.Or(query.Result, result) == result && cmp.Or(query.Minion, id) == id &&
			(query.Match == "" || query.Match == id || fnmatch.Match(query.Match, id)) {
			selected[result] = append(selected[result], id)
		}
	}
	var ids []subject.MinionID
	for _, result := range subject.Results() {
		ids = append(ids, selected[result]...)
	}
	page.Total = len(ids)
	if !v.s.cfg.JobDoneEvents && page.Job.Rollout == nil && page.Job.Counts[subject.ResultWaiting] == 0 {
		page.Job.Ended = true
	}
	ids = ids[min(max(query.Offset, 0), len(ids)):]
	for _, id := range ids[:min(max(query.Limit, 0), maxBrowsed, len(ids))] {
		entry := x.returns[id]
		row := subject.MinionResult{Minion: id, Result: cmp.Or(entry.result, absent), Retcode: entry.retcode}
		if err := v.s.readReturns(v.ctx, j, entry.places, query.Minion != "", &row); err != nil {
			return err
		}
		page.Minions = append(page.Minions, row)
	}
	return nil
}

// withReturned returns the sorted ids of a job's record together with those that have returned unexpectedly.
func (x *returnIndex) withReturned(expected []subject.MinionID) []subject.MinionID {
	all := slices.Clone(expected)
	for id := range x.returns {
		if _, found := slices.BinarySearch(expected, id); !found {
			all = append(all, id)
		}
	}
	if len(all) > len(expected) {
		slices.Sort(all)
	}
	return all
}

// readReturns adds a minion's values to its row. Unless large is set, it leaves out those that are stored in parts.
func (s *Service) readReturns(ctx context.Context, j *job, places []uint64, large bool, row *subject.MinionResult) error {
	gatherer := jobclient.NewGatherer()
	var outcome jobclient.Outcome
	for _, place := range places {
		r, found, err := s.Events.Log.At(ctx, place)
		if err != nil {
			return err
		}
		if !found || r.Seq != place {
			row.Remark = "its return has left the store"
			return nil
		}
		if envelope, _ := subject.OpenEnvelope(r.Data); envelope.Parts.Subject != "" && !large {
			row.Remark = "a large return"
			return nil
		}
		page := s.pageOfReturn(ctx, j, r, false)
		if len(page.Names) == 0 {
			continue
		}
		if latest, known := takeOne(gatherer, page); known {
			outcome = latest
		}
	}
	row.Remark = outcome.Reason
	if len(outcome.Clone.Addresses) > 0 {
		row.Remark = outcome.Clone.Warning(row.Minion)
	}
	if outcome.Return != nil {
		for _, load := range append([]wire.Fields{outcome.Return}, outcome.Others...) {
			row.Returns = append(row.Returns, load.Get("return"))
		}
	}
	return nil
}

// explainSilence says for the page's minions that have not returned what the masters know, and asks no minion.
func (s *Service) explainSilence(ctx context.Context, j *job, end wire.Fields, page *subject.JobPage) error {
	rows := map[subject.MinionID]*subject.MinionResult{}
	request := subject.CheckRequest{JID: j.JID, Peek: true}
	for i, row := range page.Minions {
		if row.Result == subject.ResultSilent || row.Result == subject.ResultWaiting {
			rows[row.Minion] = &page.Minions[i]
			request.Minions = append(request.Minions, row.Minion)
		}
	}
	if len(rows) == 0 {
		return nil
	}
	for _, silent := range wire.Entries(end.Get("silent")) {
		if row := rows[silent.Key]; row != nil {
			row.Remark = string(silent.Value.Bytes())
		}
	}
	states, err := subject.Check.CallNode(ctx, s.conn, s.conn.Home(), request)
	for _, state := range states {
		if row := rows[state.Minion]; row != nil && state.Undelivered() {
			row.Remark = cmp.Or(row.Remark, state.Reason)
		}
	}
	return err
}
