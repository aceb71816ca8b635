package reactor

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/natron-salt/natron/internal/busapi/jobclient"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/sleep"
)

const (
	// For rejoinTime after a master's start or death, minions are still finding their way back, so a job waits that
	// long for them.
	rejoinTime = time.Minute
	// heldInLine is how long a job that is held back keeps the rule's later reactions waiting too.
	heldInLine = 10 * time.Second
	// maxStarts bounds the attempts at a runner that never ends, as when it restarts the master itself.
	maxStarts = 3
)

// key derives from the event, the rule and the reaction, so that a repeat is known for one.
// It has the form of Salt's unique_jid, the event's time and a number, and is the id of a runner's job.
func (h *handling) key(r *reaction) string {
	sum := sha256.Sum256(wire.Marshal([]string{h.item.ID.String(), h.name, r.key + h.replay}))
	return fmt.Sprintf("%s_%012d", wire.JID(h.item.Time.Time()), binary.BigEndian.Uint64(sum[:])%1e12)
}

// perform carries a reaction out. It calls pass once the next in line may start.
func (h *handling) perform(work context.Context, r *reaction, chain chain, pass func()) (o outcome) {
	defer pass()
	o = outcome{
		ID: clip(r.id, 256), Type: string(r.kind), Function: clip(r.Function, 256), Note: clip(r.warning(), 512),
	}
	if o.Note != "" {
		h.warnings.Warn(h.log, h.name+o.ID, "in a reaction, "+o.Note, "rule", h.name, "reaction", o.ID)
	}
	if r.kind != local {
		if !h.workers.acquire(h.stop) {
			h.interrupt()
			return o
		}
		defer func() { <-h.workers }()
	}
	if h.tooOld() {
		return o
	}
	var err error
	switch r.kind {
	case local:
		err = h.publish(r, chain, &o, pass)
	case caller:
		_, err = h.functions(h.asCaller).Call(work, r.Function, r.Args.Positional, r.Args.Keywords)
	default:
		pass()
		err = h.runOnMaster(work, r, chain.cause(), &o)
	}
	if err != nil {
		o.Failed = true
		h.fail(fmt.Errorf("the reaction %s (%s.%s): %w", r.id, r.kind, r.Function, err))
	}
	return o
}

// publish gives a job an ordinary id, and a repeat the id of the first. The key itself would not do: under queue=True
// a stock minion waits only for state runs with a lower id, and Salt 3008 cuts a queued job's id at its underscore.
func (h *handling) publish(r *reaction, chain chain, o *outcome, pass func()) (err error) {
	if h.item.Inherited && h.event.Via == "" {
		if err := h.awaitOthers(pass); err != nil {
			return err
		}
	}
	key := h.key(r)
	chain = slices.Clone(chain)
	chain[len(chain)-1].Key = key
	request := r.Request(subject.Caller{User: cmp.Or(h.env.Config.User, "root"), Cause: chain.cause()})
	request.Resend, request.Target.Delimiter = true, r.delimiter
	if h.item.Inherited {
		request.JID, err = h.item.EarlierJob(h.stop, key)
	}
	if request.JID == "" && err == nil {
		request.JID, err = subject.NewJID.CallNode(h.stop, h.conn, h.item.Master.Boot, rpc.None{})
	}
	if err != nil {
		return err
	}
	if h.item.Inherited && h.event.Via == "" || time.Since(h.item.MasterStarted) < rejoinTime {
		request.Timeout = max(request.Timeout, h.env.Config.Timeout, rejoinTime)
	}
	o.Target = clip(value.Str(r.Target), 256)
	for {
		published, err := subject.Publish.CallNode(h.stop, h.conn, h.item.Master.Boot, request)
		if h.stop.Err() != nil { // the bridges are closing, so it may be stored and not sent
			return errStopping
		}
		code := rpc.CodeOf(err)
		if err != nil && (code == "" || code == rpc.Unavailable) && sleep.For(h.stop, time.Second) && !h.tooOld() {
			continue // the store is at fault, and the job's id makes this safe
		}
		o.JID = published.JID
		o.Minions = len(published.Resolution.Matched)
		if err == nil && published.JID == "" {
			o.Note = "no minions matched the target"
		}
		return err
	}
}

// awaitOthers waits until this master knows what the others have done, since one may have sent the job already.
func (h *handling) awaitOthers(pass func()) error {
	for start := time.Now(); ; {
		why, err := subject.Held.CallNode(h.stop, h.conn, h.item.Master.Boot, rpc.None{})
		if err == nil && why == "" {
			return nil
		}
		if time.Since(start) > heldInLine {
			h.warnings.Warn(h.log, "held", "the jobs of earlier events are held back: "+why, "rule", h.name)
			pass()
		}
		if !sleep.For(h.stop, 200*time.Millisecond) {
			return errStopping
		}
		if h.tooOld() {
			return fmt.Errorf("its job was not sent: %s", why)
		}
	}
}

func (h *handling) runOnMaster(work context.Context, r *reaction, cause string, o *outcome) error {
	o.JID = h.key(r)
	if h.item.Inherited {
		ended, err := h.endedBefore(work, r, o.JID)
		if ended || err != nil {
			o.Note = "it had been started before this master took the event"
			return err
		}
	}
	ctx, cancel := context.WithTimeout(work, jobclient.RunnerTimeout)
	defer cancel()
	result, err := subject.RunRunner.CallNode(ctx, h.conn, h.item.Master.Boot, subject.RunnerCall{
		Caller: reactorCaller(cause), Function: r.Function, Wheel: r.kind == wheel, Args: wire.Marshal(r.Args.Wire()),
		JID: o.JID,
	})
	switch {
	case err != nil:
		return err
	case result.Failed:
		return errors.New(value.Str(result.Value.Value()))
	case result.Retcode != 0:
		return fmt.Errorf("it ended with status %d: `salt-run jobs.lookup_jid %s` shows its result", result.Retcode,
			o.JID)
	}
	return nil
}

// endedBefore reports whether a runner has run to its end already, on any master.
func (h *handling) endedBefore(ctx context.Context, r *reaction, jid subject.JID) (bool, error) {
	search := subject.RunnerSearch{JID: jid, Wheel: r.kind == wheel}
	progress, err := subject.FindRunner.CallNode(ctx, h.conn, h.item.Master.Boot, search)
	if !progress.Ended && progress.Starts >= maxStarts {
		err = fmt.Errorf("it was started %d times and its master stopped each time, so it is given up", progress.Starts)
	}
	return progress.Ended, err
}
