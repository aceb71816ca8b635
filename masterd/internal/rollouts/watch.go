package rollouts

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/natron-salt/natron/internal/busapi/cluster"
	"github.com/natron-salt/natron/internal/busapi/jobclient"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/sys/sleep"
)

const (
	// checkInterval lies between two looks for minions whose time is up.
	checkInterval = 500 * time.Millisecond
	// unseenInterval is the most that lies between two questions to a minion that is out of sight.
	unseenInterval = 5 * time.Second
)

// watch finds out how a batch's job ends on each minion: by its return, or by asking one that stays silent.
type watch struct {
	*drive
	timeout, gather time.Duration
	endings         chan []subject.Ending

	// crowded says that minions wait for a place. One that is out of sight may be at work, and then keeps its own.
	crowded atomic.Bool

	tracking sync.Mutex
	atWork   map[subject.MinionID]*worker
}

// worker is a minion that has a place in the batch.
type worker struct {
	started time.Time
	// due is when it is to be asked next. It is zero while it is being sent the job, or asked.
	due time.Time
	// unseen is since when it has been out of sight, and reason why.
	unseen time.Time
	reason string
}

// startWatch watches until ctx ends.
func (d *drive) startWatch(ctx context.Context, j journal) *watch {
	w := &watch{
		drive: d, timeout: j.Job.Timeout, gather: j.Batch.Options.Gather, endings: make(chan []subject.Ending),
		atWork: map[subject.MinionID]*worker{},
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

// add watches minions that are about to be sent the job. They are asked once again says so.
func (w *watch) add(ids []subject.MinionID, started time.Time) {
	w.tracking.Lock()
	defer w.tracking.Unlock()
	for _, id := range ids {
		w.atWork[id] = &worker{started: started}
	}
}

func (w *watch) drop(ids []subject.MinionID) {
	w.tracking.Lock()
	defer w.tracking.Unlock()
	for _, id := range ids {
		delete(w.atWork, id)
	}
}

// overdue returns the minions that are to be asked, which are then not due until again says so.
func (w *watch) overdue() (ids []subject.MinionID) {
	w.tracking.Lock()
	defer w.tracking.Unlock()
	for id, m := range w.atWork {
		if !m.due.IsZero() && time.Now().After(m.due) {
			m.due = time.Time{}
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
		switch m := w.atWork[id]; {
		case m == nil:
		case m.unseen.IsZero():
			m.due = time.Now().Add(w.timeout)
		default:
			m.due = time.Now().Add(min(w.timeout, unseenInterval))
		}
	}
}

func (w *watch) report(ctx context.Context, endings []subject.Ending) {
	if len(endings) == 0 {
		return
	}
	w.tracking.Lock()
	for _, ending := range endings {
		delete(w.atWork, ending.Minion)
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
	states := w.keepPlaces(w.statesOf(ctx, asked, w.gather))
	lost := func(s subject.JobState) bool { return s.Stage != subject.StageRunning }
	if !slices.ContainsFunc(states, lost) {
		return
	}
	sleep.For(ctx, w.gather-time.Since(began)) // a job that has just ended may still be on its way back
	if lostMaster := w.contacts.rejoining() > cluster.RejoinTime-time.Since(began); !lostMaster {
		w.giveUp(ctx, states, lost)
	}
}

// keepPlaces returns the states less those of the minions that keep their place although they are out of sight.
func (w *watch) keepPlaces(states []subject.JobState) []subject.JobState {
	w.tracking.Lock()
	defer w.tracking.Unlock()
	return slices.DeleteFunc(states, func(state subject.JobState) bool {
		m := w.atWork[state.Minion]
		if m == nil {
			return false
		}
		if !state.OutOfSight || state.Away > time.Since(m.started) {
			m.unseen = time.Time{}
			return false
		}
		m.unseen, m.reason = cmp.Or(m.unseen, time.Now()), state.Reason
		return w.crowded.Load()
	})
}

// blindness returns for how long every minion at work has been out of sight, and why. That is "" unless all are.
func (w *watch) blindness() (lasted time.Duration, why string) {
	w.tracking.Lock()
	defer w.tracking.Unlock()
	var last *worker
	for id, m := range w.atWork {
		if m.unseen.IsZero() {
			return 0, ""
		}
		if last == nil || m.unseen.After(last.unseen) {
			last, lasted, why = m, time.Since(m.unseen), id+": "+m.reason
		}
	}
	return lasted, why
}

// statesOf returns nothing if the jobs service cannot tell now.
func (w *watch) statesOf(ctx context.Context, ids []subject.MinionID, timeout time.Duration) []subject.JobState {
	w.tracking.Lock()
	ids = slices.DeleteFunc(slices.Clone(ids), func(id subject.MinionID) bool { return w.atWork[id] == nil })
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
