package reactor

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/busapi/subscriber"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/sys/sleep"
	"github.com/natron-salt/natron/reactors/internal/host"
)

const (
	// maxUnderWay bounds the events that one rule has taken from the store and not finished.
	maxUnderWay = 256
	// maxReactions bounds those of one rule to one event.
	maxReactions = 1000
)

func reactorCaller(cause string) subject.Caller {
	return subject.Caller{User: host.ReactorUser, Cause: cause}
}

type slots chan struct{}

func (s slots) acquire(ctx context.Context) bool {
	if ctx.Err() != nil {
		return false
	}
	select {
	case s <- struct{}{}:
		return true
	case <-ctx.Done():
		return false
	}
}

type rule struct {
	*Reactor
	name     string
	current  atomic.Pointer[defined]
	underWay slots
	workers  slots
	errors   *rate.Limiter // of error events; the history has all
	failures failures

	queueing sync.Mutex
	slotsMu  sync.Mutex
	slots    map[string]chan struct{} // by target, the latest reaction that has yet to start
}

type defined struct {
	definition
	scripts slots
}

func newRule(r *Reactor, name string) *rule {
	return &rule{
		Reactor: r, name: name, underWay: make(slots, maxUnderWay),
		workers: make(slots, r.env.Config.ReactorWorkerThreads),
		errors:  rate.NewLimiter(1, 100), slots: map[string]chan struct{}{},
	}
}

func (u *rule) define(d definition) {
	next := &defined{d, make(slots, d.refs[0].limits.Concurrency)}
	if old := u.current.Load(); old != nil && cap(old.scripts) == cap(next.scripts) {
		next.scripts = old.scripts
	}
	u.current.Store(next)
}

// handling is one rule's work on one event.
type handling struct {
	*rule
	item  *subscriber.Item
	event subject.Event
	// replay is set, to a text of its own, if an operator has the rule run again.
	replay string
	// stop ends when nothing more may be started.
	stop context.Context
	// chain leads to the event and includes this rule.
	chain func() (chain, error)

	mu          sync.Mutex
	record      record
	interrupted bool
}

// ownEvent reports whether an event is that of a runner or wheel reaction.
func ownEvent(e subject.Event) bool {
	if !strings.HasPrefix(e.Tag, "salt/run/") && !strings.HasPrefix(e.Tag, "salt/wheel/") {
		return false
	}
	fields, _ := wire.Split(e.Data)
	return fields.Text("user") == host.ReactorUser
}

func (u *rule) take(ctx context.Context, item *subscriber.Item) { u.handle(ctx, item, "") }

// handle starts on an event. It returns the work, whose record is whole once the item has ended, or nil if there is none.
func (u *rule) handle(ctx context.Context, item *subscriber.Item, replay string) *handling {
	if !u.underWay.acquire(ctx) {
		item.Release()
		return nil
	}
	def := u.current.Load()
	refs := def.refsFor(item.Tag)
	event, err := item.Event(ctx)
	wanted := len(refs) > 0 && (err != nil || !ownEvent(event))
	if wanted && err == nil {
		wanted, err = def.gate.admits(ctx, event)
	}
	if !wanted && (err == nil || len(refs) == 0) {
		<-u.underWay
		item.Done()
		return nil
	}
	event.ID = item.ID.Public()
	event.Tag = item.Tag
	h := &handling{
		rule: u, item: item, event: event, stop: ctx, replay: replay,
		record: record{
			Rule: u.name, Event: event.ID, Tag: clip(event.Tag, 1024), Master: item.Master.Name,
			Process: u.hub.Process(), Replayed: replay != "",
		},
	}
	h.chain = sync.OnceValues(func() (chain, error) {
		before, err := u.chainOf(ctx, event)
		return before.with(event, u.name), err
	})
	if err != nil {
		h.fail(err)
	}
	if err != nil || h.tooOld() {
		h.finish()
	} else {
		h.start(def, refs)
	}
	return h
}

// start renders the rule's files, and starts its scripts.
func (h *handling) start(def *defined, refs []ref) {
	u, ctx, event := h.rule, h.stop, h.event
	var templates, scripts []file
	for _, ref := range refs {
		files, err := u.find(ref, def.alone)
		if err != nil {
			h.fail(err)
			continue
		}
		for _, f := range files {
			if f.script {
				scripts = append(scripts, f)
			} else {
				templates = append(templates, f)
			}
		}
	}
	var reactions []reaction
	if len(templates) > 0 {
		var faults []error
		reactions, faults = u.render(ctx, templates, event, u.functions(h.asCaller))
		h.fail(faults...)
	}
	if len(scripts)+len(reactions) > 0 && !h.withinRate(def.gate) {
		h.finish()
		return
	}
	if len(scripts) == 0 {
		h.react(reactions)
		return
	}
	if !def.scripts.acquire(ctx) {
		h.interrupt()
		h.finish()
		return
	}
	u.hub.Go(func(work context.Context) {
		defer func() { <-def.scripts }()
		for _, f := range scripts {
			reactions = append(reactions, h.script(work, f, refs[0])...)
		}
		h.react(reactions)
	})
}

func (h *handling) asCaller(ctx context.Context, _ string) (context.Context, error) {
	chain, err := h.chain()
	if limit := h.depthLimit(); err == nil && len(chain) > limit+1 { // a template's own jobs and events can loop too
		err = chain.loopError(h.env.Config.ReactorMaxDepth)
	}
	return host.WithCaller(ctx, reactorCaller(chain.cause())), err
}

// depthLimit leaves room for one reaction to the error that ends a chain.
func (h *handling) depthLimit() int {
	if h.event.Tag == ErrorTag {
		return h.env.Config.ReactorMaxDepth + 2
	}
	return h.env.Config.ReactorMaxDepth
}

// tooOld records that the event is skipped, if it is. It is asked again after every wait.
func (h *handling) tooOld() bool {
	age := h.item.AgeNow()
	limit := h.env.Config.ReactorMaxAge
	if limit <= 0 || age <= limit || h.replay != "" {
		return false
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.record.Skipped = fmt.Sprintf("the event is %s old, over the reactor_max_age of %s", age.Round(time.Second), limit)
	return true
}

func (h *handling) fail(faults ...error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, err := range faults {
		if h.stop.Err() != nil { // stopping is the likely cause
			h.interrupted = true
		}
		if len(h.record.Errors) < maxErrors {
			h.record.Errors = append(h.record.Errors, clip(err.Error(), maxErrorText))
		}
	}
}

func (h *handling) interrupt() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.interrupted = true
}

// script runs a script until it succeeds or has no retry left.
func (h *handling) script(work context.Context, f file, ref ref) []reaction {
	chain, err := h.chain()
	// At the limit a script still runs, since it may only be keeping a log; its reactions do not.
	if err == nil && len(chain) > h.depthLimit()+1 {
		err = chain.loopError(h.env.Config.ReactorMaxDepth)
	}
	if err != nil {
		h.fail(err)
		return nil
	}
	for attempt, wait := 1, ref.limits.Backoff; !h.tooOld(); attempt, wait = attempt+1, min(2*wait, maxBackoff) {
		reactions, stderr, err := h.runScript(work, f, ref.limits, h.event, "NATRON_CAUSE="+chain.cause(),
			"NATRON_ATTEMPT="+strconv.Itoa(attempt))
		h.record.Attempts++
		h.record.Stderr = lastBytes(h.record.Stderr+stderr, maxErrorText)
		if err == nil {
			return reactions
		}
		if attempt > ref.limits.Retries || !sleep.For(h.stop, wait) {
			h.fail(err)
			break
		}
	}
	return nil
}

// react starts the reactions, each as soon as it is its turn, and finishes the event after the last.
func (h *handling) react(reactions []reaction) {
	if len(reactions) == 0 {
		h.finish()
		return
	}
	chain, err := h.chain()
	switch {
	case err != nil:
	case len(chain) > h.depthLimit():
		err = chain.loopError(h.env.Config.ReactorMaxDepth)
	case len(reactions) > maxReactions:
		err = fmt.Errorf(
			"there are %d reactions, over the limit of %d, so none ran: use a wider target, or an orchestration",
			len(reactions), maxReactions)
	}
	if err != nil {
		h.fail(err)
		h.finish()
		return
	}
	h.record.Depth = len(chain)
	h.record.Reactions = make([]outcome, len(reactions))
	var left atomic.Int64
	left.Store(int64(len(reactions)))
	var previous chan struct{}
	h.queueing.Lock() // or two scripts' reactions could each wait for the other's
	defer h.queueing.Unlock()
	for i := range reactions {
		r, before := &reactions[i], previous
		ahead, started, pass := h.queue(r)
		if r.kind == local || r.kind == caller { // Salt waits for these before it goes on to the next
			previous = started
		}
		h.hub.Go(func(work context.Context) {
			for _, slot := range []chan struct{}{before, ahead} {
				if slot != nil {
					<-slot
				}
			}
			h.record.Reactions[i] = h.perform(work, r, chain, pass)
			if left.Add(-1) == 0 {
				h.finish()
			}
		})
	}
}

// queue puts a reaction behind the rule's last one for the same target. All that run on the master share one line.
func (u *rule) queue(r *reaction) (ahead, own chan struct{}, pass func()) {
	var line string
	if r.kind == local {
		line = string(wire.Marshal(r.Target))
	}
	u.slotsMu.Lock()
	defer u.slotsMu.Unlock()
	ahead = u.slots[line]
	own = make(chan struct{})
	u.slots[line] = own
	return ahead, own, sync.OnceFunc(func() {
		u.slotsMu.Lock()
		defer u.slotsMu.Unlock()
		close(own)
		if u.slots[line] == own {
			delete(u.slots, line)
		}
	})
}

var errStopping = errors.New("the master is stopping")
