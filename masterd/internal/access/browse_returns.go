package access

import (
	"cmp"
	"context"
	"maps"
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
	places []uint64
	// result is "" for a cloned id until all its hosts have returned.
	result  subject.Result
	retcode int
}

func newReturnIndex() *returnIndex {
	return &returnIndex{gatherer: jobclient.NewGatherer(), returns: map[subject.MinionID]indexedReturn{}}
}

// logOf returns the log that has a job's returns.
func (s *Service) logOf(j *job) *store.Log {
	if j.Origin == subject.SaltMaster {
		return s.Events.Log
	}
	return s.Events.Returns
}

// pageOfReturn reads one return, under the name by which its job shows the minion.
func (s *Service) pageOfReturn(ctx context.Context, j *job, r store.Record, brief bool) subject.Page {
	page := s.Events.Page(ctx, s.logOf(j), []store.Record{r}, 0, brief)
	for _, e := range page.Events {
		page.Names = append(page.Names, s.Sites.NameOf(&j.Job, e))
	}
	return page
}

// catchUp adds the returns that are new. The caller holds x.mu.
func (s *Service) catchUp(ctx context.Context, j *job, x *returnIndex) error {
	for r, err := range s.logOf(j).Scan(ctx, subject.AllReturnsOf(j.JID), x.cursor) {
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
		for _, outcome := range x.gatherer.Take(page) {
			entry.result, entry.retcode = resultOf(outcome), outcome.Retcode()
		}
		x.returns[id] = entry
	}
	return nil
}

func resultOf(outcome jobclient.Outcome) subject.Result {
	switch {
	case outcome.Failed():
		return subject.ResultFailed
	case outcome.Drifts():
		return subject.ResultDrift
	}
	return subject.ResultOK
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
	if j.form != "" {
		page.Minions, page.Total = []subject.MinionResult{v.runnerResult(j, end)}, 1
	} else if err = v.listMinions(j, end, query, page); err == nil {
		err = s.explainSilence(ctx, j, end, page)
	}
	if err = cmp.Or(err, v.err); err != nil {
		return nil, err
	}
	return page, nil
}

func (v *visibility) runnerResult(j *job, end jobEnd) subject.MinionResult {
	row := subject.MinionResult{Minion: value.Str(j.Target.Expression.Value()), Result: end.runnerResult()}
	if !end.event.Has("return") {
		row.Remark = end.remark
		return row
	}
	returned := end.event.Get("return")
	if readsJobs(j) && !v.all && !returned.IsText() {
		returned = wire.Marshal(v.history(j.calls[0], returned.Value(), 0))
	}
	row.Returns = []wire.Raw{returned}
	return row
}

// tally returns the minions on which the viewer sees a job, by their result, and enters their counts in its summary.
// The caller holds x.mu.
func (v *visibility) tally(
	j *job, end jobEnd, x *returnIndex, summary *subject.JobSummary,
) (map[subject.Result][]subject.MinionID, error) {
	if err := v.s.catchUp(v.ctx, j, x); err != nil {
		return nil, err
	}
	on, _ := v.of(j)
	atEnd := maps.Collect(end.results())
	byResult := map[subject.Result][]subject.MinionID{}
	summary.Counts = map[subject.Result]int{}
	for _, id := range x.withReturned(j.Minions) {
		if on(id) {
			result := cmp.Or(x.returns[id].result, atEnd[id], end.absent)
			byResult[result] = append(byResult[result], id)
			summary.Counts[result]++
		}
	}
	if !v.s.cfg.JobDoneEvents && !j.Batch && summary.Counts[subject.ResultWaiting] == 0 {
		summary.Ended = true
	}
	return byResult, nil
}

// countReturns is tally for a row of a list. It pushes no index out that a job's own page needs.
func (v *visibility) countReturns(j *job, end jobEnd, summary *subject.JobSummary) error {
	_, err := v.tally(j, end, newReturnIndex(), summary)
	return err
}

// listMinions counts the minions on which the viewer sees a job, and adds those that the query selects to the page.
func (v *visibility) listMinions(j *job, end jobEnd, query subject.JobQuery, page *subject.JobPage) error {
	x, known := v.s.returns.Get(j.JID)
	if !known {
		x = newReturnIndex()
		v.s.returns.Add(j.JID, x)
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	byResult, err := v.tally(j, end, x, &page.Job)
	if err != nil {
		return err
	}
	for _, result := range subject.Results() {
		for _, id := range byResult[result] {
			if !selectsMinion(query, id, result) {
				continue
			}
			page.Total++
			if page.Total > query.Offset && len(page.Minions) < min(query.Limit, maxBrowsed) {
				row := subject.MinionResult{Minion: id, Result: result, Retcode: x.returns[id].retcode}
				page.Minions = append(page.Minions, row)
			}
		}
	}
	for i, row := range page.Minions {
		if err := v.s.readReturns(v.ctx, j, x.returns[row.Minion].places, query.Minion != "", &page.Minions[i]); err != nil {
			return err
		}
	}
	return nil
}

func selectsMinion(query subject.JobQuery, id subject.MinionID, result subject.Result) bool {
	return cmp.Or(query.Result, result) == result && cmp.Or(query.Minion, id) == id &&
		(query.Match == "" || query.Match == id || fnmatch.Match(query.Match, id))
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
		r, found, err := s.logOf(j).At(ctx, place)
		if err != nil {
			return err
		}
		if !found || r.Seq != place {
			row.Remark = s.whyGone()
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

// whyGone is the remark on a minion that has returned, and whose return cannot be shown.
func (s *Service) whyGone() string {
	if !s.cfg.JobCache {
		return notKept
	}
	return "its return has left the store"
}

// explainSilence says for the page's minions that have not returned what the masters know, and asks no minion.
func (s *Service) explainSilence(ctx context.Context, j *job, end jobEnd, page *subject.JobPage) error {
	rows := map[subject.MinionID]*subject.MinionResult{}
	request := subject.CheckRequest{JID: j.JID, Peek: true}
	for i := range page.Minions {
		switch row := &page.Minions[i]; {
		case row.Remark != "" || len(row.Returns) > 0:
		case row.Result == subject.ResultSilent || row.Result == end.absent:
			row.Remark = end.remark
			rows[row.Minion] = row
			request.Minions = append(request.Minions, row.Minion)
		default:
			row.Remark = s.whyGone()
		}
	}
	if len(rows) == 0 {
		return nil
	}
	states, err := subject.Check.CallNode(ctx, s.conn, s.conn.Home(), request)
	for _, state := range states {
		if row := rows[state.Minion]; row != nil && state.Undelivered() {
			row.Remark = state.Reason
		}
	}
	for _, silent := range wire.Entries(end.event.Get("silent")) {
		if row := rows[silent.Key]; row != nil {
			row.Remark = string(silent.Value.Bytes())
		}
	}
	return err
}
