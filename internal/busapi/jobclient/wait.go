package jobclient

import (
	"context"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/sys/sleep"
)

// Timeouts say how long to wait for returns.
type Timeouts struct {
	// Timeout passes before the silent minions are asked whether the job is still
	// running, and Gather is their time to answer. One that is running it is asked again.
	Timeout, Gather time.Duration
	// Longest, if set, lets the time between two questions double until it is this long.
	Longest time.Duration
	// Running, if set, is told each time who is still at work.
	Running func([]subject.MinionID)
	// Brief is for a caller that reads only a return's small fields, such as its retcode, and keeps none of them.
	Brief bool
}

// followWait is how long one request for returns is held.
const followWait = 20 * time.Second

// Outcomes yields one outcome for each minion: a return as it arrives, also
// from a minion that was not expected, or the reason for its silence. It ends
// with the last of those, or after an error.
func Outcomes(ctx context.Context, c *rpc.Conn, p subject.Published, timeout Timeouts) iter.Seq2[Outcome, error] {
	return func(yield func(Outcome, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		w := newWait(yield)
		w.job, w.conn, w.timeout = p, c, timeout
		w.lends = timeout.Brief
		if err := w.run(ctx); err != nil {
			yield(Outcome{}, err)
		}
	}
}

// wait is the state of Outcomes. Only run's goroutine touches it; the others send it functions to run.
type wait struct {
	job      subject.Published
	conn     *rpc.Conn
	timeout  Timeouts
	yield    func(Outcome, error) bool
	waiting  map[subject.MinionID]bool
	returned map[subject.MinionID]bool
	partial  map[subject.MinionID]Outcome // cloned ids of which some hosts have returned
	news     chan func() (goOn bool)
	err      error
	// lends says that each return is unpacked into buffer, over the one before it.
	lends  bool
	buffer []byte
}

func newWait(yield func(Outcome, error) bool) *wait {
	return &wait{
		yield: yield, waiting: map[subject.MinionID]bool{}, returned: map[subject.MinionID]bool{},
		partial: map[subject.MinionID]Outcome{}, news: make(chan func() bool),
	}
}

func (w *wait) run(ctx context.Context) error {
	r := w.job.Resolution
	for _, id := range r.Matched {
		w.waiting[id] = true
	}
	// The silent are shown last, as Salt shows them, although nobody waits for them.
	silent := slices.Clone(r.Away)
	stage := subject.StageNeverSent
	if w.job.Queued {
		stage = subject.StageQueued
	}
	for _, s := range silent {
		delete(w.waiting, s.Minion)
	}
	for _, id := range r.Missing {
		silent = append(silent, subject.Silence{Minion: id, Reason: "it has no accepted key"})
	}
	go w.follow(ctx)
	go w.check(ctx)
	var linger <-chan time.Time
	if w.job.Linger > 0 {
		linger = time.After(w.job.Linger)
	}
	for len(w.waiting) > 0 || linger != nil {
		select {
		case apply := <-w.news:
			if !apply() {
				return w.err
			}
		case <-linger:
			linger = nil
			if !w.job.Syndics {
				continue
			}
			expected, err := subject.Expected.CallNode(ctx, w.conn, w.conn.Home(), w.job.JID)
			if err != nil {
				return err
			}
			for _, id := range expected {
				if !w.returned[id] {
					w.waiting[id] = true
				}
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	for _, s := range silent {
		if !w.returned[s.Minion] && !w.yield(Outcome{Minion: s.Minion, Stage: stage, Reason: s.Reason}, nil) {
			break
		}
	}
	return nil
}

// tell has run apply a piece of news, and reports whether the wait goes on.
func (w *wait) tell(ctx context.Context, err error, apply func() bool) bool {
	if err != nil {
		apply = func() bool {
			w.err = err
			return false
		}
	}
	done := make(chan bool, 1)
	select {
	case w.news <- func() bool {
		goOn := apply()
		done <- goOn
		return goOn
	}:
		return <-done
	case <-ctx.Done():
		return false
	}
}

func (w *wait) follow(ctx context.Context) {
	for cursor := w.job.Cursor; ; {
		page, err := subject.Follow.Call(ctx, w.conn, subject.FollowRequest{
			JID: w.job.JID, After: cursor, Timeout: followWait, Brief: w.timeout.Brief, Packed: true,
		})
		// No further request after the last return: the master would hold it long after this caller has gone.
		var over bool
		cursor = page.Cursor
		if !w.tell(ctx, err, func() bool {
			goOn := w.take(page)
			over = len(w.waiting) == 0 && w.job.Linger == 0
			return goOn
		}) || over {
			return
		}
	}
}

func (w *wait) take(page subject.Page) bool {
	for i, e := range page.Events {
		outcome := Outcome{Stage: subject.StageReturned}
		_, outcome.Minion = subject.ReturnTag(e.Tag)
		if page.Names != nil {
			outcome.Minion = page.Names[i]
		}
		if e.Via != "" {
			outcome.Site = e.Site
		}
		if w.returned[outcome.Minion] {
			continue
		}
		var damage error
		outcome.Return, damage = w.open(e.Data, page.Packed != nil && page.Packed[i])
		if outcome = w.gather(outcome); outcome.SilentHosts() > 0 {
			w.buffer = nil // the return waits in it for those of the other hosts
			continue
		}
		w.returned[outcome.Minion] = true
		delete(w.waiting, outcome.Minion)
		if slices.Contains(page.Lost, e.Tag) {
			outcome.Return = nil
			outcome.Reason = "it returned, but more than the store can hold: raise bus.max_size"
		} else if damage != nil && outcome.Return == nil {
			outcome.Reason = "it returned, but the stored record is damaged: " + damage.Error()
		}
		if !w.yield(outcome, nil) {
			return false
		}
	}
	return true
}

// open takes apart the data of a return.
func (w *wait) open(data wire.Raw, packed bool) (wire.Fields, error) {
	if !packed {
		return wire.Split(data)
	}
	data, err := subject.Envelope{Packed: data}.DataInto(w.buffer)
	if err != nil {
		return nil, err
	}
	if w.lends {
		w.buffer = data
	}
	return wire.Split(data)
}

// gather joins the returns of a cloned id into one outcome, and waits for that id until all its hosts have returned.
func (w *wait) gather(outcome Outcome) Outcome {
	id, ret := outcome.Minion, outcome.Return
	if before, known := w.partial[id]; known {
		outcome = before.with(ret)
		delete(w.partial, id)
	} else {
		for _, address := range ret.Get(subject.CloneField).Items() {
			outcome.Clone.Addresses = append(outcome.Clone.Addresses, string(address.Bytes()))
		}
	}
	if outcome.SilentHosts() > 0 {
		w.partial[id], w.waiting[id] = outcome, true
	}
	return outcome
}

// check looks after the minions that stay silent, in rounds.
func (w *wait) check(ctx context.Context) {
	interval := w.timeout.Timeout
	for sleep.For(ctx, interval) {
		interval = max(interval, min(2*interval, w.timeout.Longest))
		states, err := w.ask(ctx, 0)
		if !w.giveUp(ctx, states, err, subject.JobState.Undelivered) {
			return
		}
		asked := time.Now()
		states, err = w.ask(ctx, w.timeout.Gather)
		var running []subject.MinionID
		for _, s := range states {
			if s.Stage == subject.StageRunning {
				running = append(running, s.Minion)
			}
		}
		if len(running) > 0 && w.timeout.Running != nil {
			w.tell(ctx, nil, func() bool {
				w.timeout.Running(running)
				return true
			})
		}
		if len(running) < len(states) {
			sleep.For(ctx, w.timeout.Gather-time.Since(asked)) // a job that has just ended may still be on its way back
		}
		if !w.giveUp(ctx, states, err, func(s subject.JobState) bool { return s.Stage != subject.StageRunning }) {
			return
		}
	}
}

func (w *wait) ask(ctx context.Context, timeout time.Duration) ([]subject.JobState, error) {
	request := subject.CheckRequest{JID: w.job.JID, Timeout: timeout}
	if !w.tell(ctx, nil, func() bool {
		request.Minions = slices.Sorted(maps.Keys(w.waiting))
		return true
	}) {
		return nil, ctx.Err()
	}
	ctx, cancel := context.WithTimeout(ctx, timeout+rpc.DefaultTimeout)
	defer cancel()
	return subject.Check.CallNode(ctx, w.conn, w.conn.Home(), request)
}

func (w *wait) giveUp(
	ctx context.Context, states []subject.JobState, err error, lost func(subject.JobState) bool,
) bool {
	return w.tell(ctx, err, func() bool {
		for _, s := range states {
			if w.waiting[s.Minion] && lost(s) {
				delete(w.waiting, s.Minion)
				outcome, partial := w.partial[s.Minion]
				if !partial {
					outcome = Outcome{Minion: s.Minion, Stage: s.Stage, Reason: s.Reason}
				}
				w.returned[s.Minion] = partial
				if !w.yield(outcome, nil) {
					return false
				}
			}
		}
		return true
	})
}
