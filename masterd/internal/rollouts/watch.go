package rollouts

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/natron-salt/natron/internal/busapi/jobclient"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/sys/sleep"
)

// checkInterval lies between two looks for minions whose time is up.
const checkInterval = 500 * time.Millisecond

// watch finds out how a batch's job ends on each minion: by its return, or by asking one that stays silent.
type watch struct {
	*drive
	timeout, gather time.Duration
	endings         chan []subject.Ending

	tracking sync.Mutex
	// due has when each minion at work is to be asked next.
	due map[subject.MinionID]time.Time
}

// startWatch watches until ctx ends.
func (d *drive) startWatch(ctx context.Context, j journal) *watch {
	w := &watch{
		drive: d, timeout: j.Job.Timeout, gather: j.Batch.Options.Gather, endings: make(chan []subject.Ending),
		due: map[subject.MinionID]time.Time{},
	}
	var cursor uint64
	if d.term == 1 {
		cursor = d.Events.Returns.End()
	}
	go w.followReturns(ctx, cursor)
	go func() {
		for sleep.For(ctx, checkInterval) {
			if ids := w.overdue(); ids != nil {
				go w.check(ctx, ids)
			}
		}
	}()
	return w
}

func (w *watch) add(ids []subject.MinionID) {
	w.tracking.Lock()
	defer w.tracking.Unlock()
	for _, id := range ids {
		w.due[id] = time.Now().Add(w.timeout)
	}
}

func (w *watch) drop(ids []subject.MinionID) {
	w.tracking.Lock()
	defer w.tracking.Unlock()
	for _, id := range ids {
		delete(w.due, id)
	}
}

// overdue returns the minions that are to be asked, which are then not due until again says so.
func (w *watch) overdue() (ids []subject.MinionID) {
	w.tracking.Lock()
	defer w.tracking.Unlock()
	for id, due := range w.due {
		if !due.IsZero() && time.Now().After(due) {
			w.due[id] = time.Time{}
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}

// again has those of some minions that are still at work asked once more.
func (w *watch) again(ids []subject.MinionID) {
	w.tracking.Lock()
	defer w.tracking.Unlock()
	for _, id := range ids {
		if _, active := w.due[id]; active {
			w.due[id] = time.Now().Add(w.timeout)
		}
	}
}

func (w *watch) report(ctx context.Context, endings []subject.Ending) {
	if len(endings) == 0 {
		return
	}
	w.tracking.Lock()
	for _, ending := range endings {
		delete(w.due, ending.Minion)
	}
	w.tracking.Unlock()
	select {
	case w.endings <- endings:
	case <-ctx.Done():
	}
}

func (w *watch) followReturns(ctx context.Context, cursor uint64) {
	returns := jobclient.NewGatherer()
	for ctx.Err() == nil {
		request := subject.FollowRequest{JID: w.jid, After: cursor, Timeout: maxFollowTimeout, Brief: true}
		page, err := subject.Follow.Call(ctx, w.conn, request)
		if err != nil {
			sleep.For(ctx, time.Second) // the store says what is wrong with it
			continue
		}
		cursor = page.Cursor
		var endings []subject.Ending
		for _, outcome := range returns.Take(page) {
			endings = append(endings, subject.Ending{
				Minion: outcome.Minion, Retcode: outcome.Retcode(), Drift: outcome.Drifts(), Silence: outcome.Reason,
			})
		}
		w.report(ctx, endings)
	}
}

// check asks after some minions, and gives up on those that are not running the job.
func (w *watch) check(ctx context.Context, ids []subject.MinionID) {
	defer w.again(ids)
	asked := slices.Clone(ids)
	if w.contacts.rejoining() > 0 {
		// One that is looking for another master may well be at work, and so keeps its place.
		answers, _ := w.ping(ctx, asked, w.gather) // after an error, all are asked later
		asked = slices.DeleteFunc(asked, func(id subject.MinionID) bool { return answers[id] == nil })
	}
	w.giveUp(ctx, w.statesOf(ctx, asked, 0), subject.JobState.Undelivered)
	began := time.Now()
	states := w.statesOf(ctx, asked, w.gather)
	lost := func(s subject.JobState) bool { return s.Stage != subject.StageRunning }
	if !slices.ContainsFunc(states, lost) {
		return
	}
	sleep.For(ctx, w.gather-time.Since(began)) // a job that has just ended may still be on its way back
	if lostMaster := w.contacts.rejoining() > rejoinTime-time.Since(began); !lostMaster {
		w.giveUp(ctx, states, lost)
	}
}

// statesOf returns nothing if the jobs service cannot tell now.
func (w *watch) statesOf(ctx context.Context, ids []subject.MinionID, timeout time.Duration) []subject.JobState {
	w.tracking.Lock()
	ids = slices.DeleteFunc(slices.Clone(ids), func(id subject.MinionID) bool {
		_, active := w.due[id]
		return !active
	})
	w.tracking.Unlock()
	if len(ids) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, timeout+rpc.DefaultTimeout)
	defer cancel()
	states, _ := subject.Check.Call(ctx, w.conn, subject.CheckRequest{JID: w.jid, Minions: ids, Timeout: timeout})
	return states
}

func (w *watch) giveUp(ctx context.Context, states []subject.JobState, lost func(subject.JobState) bool) {
	var endings []subject.Ending
	for _, state := range states {
		if lost(state) {
			endings = append(endings, subject.Ending{Minion: state.Minion, Retcode: 1, Silence: state.Reason})
		}
	}
	w.report(ctx, endings)
}
