package reactor

import (
	"context"
	"strings"
	"time"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/busapi/subscriber"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/loglimit"
	"github.com/natron-salt/natron/internal/sys/sleep"
)

// The reactor's own events.
const (
	ErrorTag   = "natron/reactor/error"
	SkippedTag = "natron/reactor/skipped"
)

const (
	maxErrors    = 20 // of one rule for one event
	maxErrorText = 8192
	// The history is written in batches of up to historyBatch records or historyBytes, at most once in historyPause.
	historyBatch = 1024
	historyBytes = 512 << 10
	historyPause = 25 * time.Millisecond
)

// record is what one rule did for one event. It is stored, in lists under subject.ReactionsSubject.
type record struct {
	Time      store.Tick `msgpack:"time"`
	Rule      string     `msgpack:"rule" salt:"rule"`
	Event     string     `msgpack:"event" salt:"event"`
	Tag       string     `msgpack:"tag" salt:"tag"`
	Master    string     `msgpack:"master" salt:"master"`
	Process   string     `msgpack:"process,omitempty" salt:"process,omitempty"`
	Replayed  bool       `msgpack:"replayed,omitempty" salt:"replayed,omitempty"`
	Depth     int        `msgpack:"depth,omitempty" salt:"depth,omitempty"`
	Attempts  int        `msgpack:"attempts,omitempty" salt:"attempts,omitempty"`
	Reactions []outcome  `msgpack:"reactions,omitempty" salt:"reactions"`
	Errors    []string   `msgpack:"errors,omitempty" salt:"errors,omitempty"`
	Skipped   string     `msgpack:"skipped,omitempty" salt:"skipped,omitempty"`
	Stderr    string     `msgpack:"stderr,omitempty" salt:"stderr,omitempty"`
}

type outcome struct {
	ID       string `msgpack:"id" salt:"id"`
	Type     string `msgpack:"type" salt:"type"`
	Function string `msgpack:"fun" salt:"fun"`
	Target   string `msgpack:"tgt,omitempty" salt:"tgt,omitempty"`
	JID      string `msgpack:"jid,omitempty" salt:"jid,omitempty"`
	Minions  int    `msgpack:"minions,omitempty" salt:"minions,omitempty"`
	Failed   bool   `msgpack:"failed,omitempty" salt:"failed,omitempty"`
	Note     string `msgpack:"note,omitempty" salt:"note,omitempty"`
}

// recording is a record on its way to the store, with the event that tells of it, if any.
type recording struct {
	encoded msgpack.RawMessage
	told    []subject.Event
	item    *subscriber.Item
}

func clip(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit], "") + "..."
}

func lastBytes(text string, limit int) string {
	return strings.ToValidUTF8(text[max(0, len(text)-limit):], "")
}

// shown returns the record as the runners give it.
func (r record) shown() *value.Dict {
	d := value.NewDict("time", r.Time.Time().UTC().Format(time.RFC3339Nano))
	d.Update(value.Of(r).(*value.Dict))
	return d
}

// finish hands the record to the history, which then marks the event as handled.
func (h *handling) finish() {
	defer func() { <-h.underWay }()
	if h.interrupted {
		h.item.Release()
		return
	}
	if h.record.Skipped == "" {
		h.failures.note(len(h.record.Errors) > 0)
	}
	h.record.Time = store.TickOf(time.Now())
	encoded, _ := msgpack.Marshal(h.record) // plain fields always encode
	select {
	case h.records <- recording{encoded, h.tell(), h.item}:
	case <-h.hub.Stopped():
		h.item.Release()
	}
}

// tell logs a failure or a skip, and returns the event for it.
func (h *handling) tell() []subject.Event {
	tag := SkippedTag
	data := value.NewDict("rule", h.name, "event", h.event.ID, "tag", h.record.Tag, "master", h.record.Master)
	switch {
	case len(h.record.Errors) > 0:
		first, _, _ := strings.Cut(h.record.Errors[0], "\n") // the rest may quote rendered text, and so a secret
		h.warnings.Warn(h.log, "error "+h.name, "a rule failed; `salt-run reactor.history errors=True` has the details",
			"rule", h.name, "event", h.event.ID, "error", clip(first, 300))
		tag = ErrorTag
		data.Set("error", strings.Join(h.record.Errors, "\n"))
	case h.record.Skipped != "":
		h.warnings.Warn(h.log, "skipped "+h.name, "a rule skipped an event: "+h.record.Skipped, "rule", h.name,
			"event", h.event.ID, "dropped", loglimit.DroppedReaction)
		data.Set("reason", h.record.Skipped)
	default:
		return nil
	}
	// A broken rule that matches these events, or what a reaction to them starts, must not feed itself.
	chain, _ := h.chain()
	for _, l := range chain {
		if strings.HasPrefix(l.Tag, "natron/reactor/") {
			return nil
		}
	}
	if !h.errors.Allow() {
		return nil
	}
	data.Set(subject.CauseField, chain.cause())
	return []subject.Event{subject.NewEvent(tag, data)}
}

func (r *Reactor) writeHistory(ctx context.Context) {
	for {
		var batch []recording
		select {
		case first := <-r.records:
			batch = append(batch, first)
		case <-ctx.Done():
			return
		}
		if len(r.records) < historyBatch/2 {
			sleep.For(ctx, historyPause)
		}
		for size := 0; len(r.records) > 0 && len(batch) < historyBatch && size < historyBytes; {
			batch = append(batch, <-r.records)
			size += len(batch[len(batch)-1].encoded)
		}
		var list []msgpack.RawMessage
		var told []subject.Event
		for _, b := range batch {
			list = append(list, b.encoded)
			told = append(told, b.told...)
		}
		data, _ := msgpack.Marshal(list)
		if err := r.store(ctx, subject.Reactions{List: data, Events: told}); err != nil {
			r.warnings.Warn(r.log, "history", "reactions ran but are missing from reactor.history",
				"events", len(batch), "error", err, "dropped", loglimit.DroppedRecord)
		}
		for _, b := range batch {
			b.item.Done()
		}
	}
}

// store gives reactions to the first master that takes them.
func (r *Reactor) store(ctx context.Context, reactions subject.Reactions) error {
	_, err := subject.RecordReactions.Call(ctx, r.conn, reactions)
	if err == nil || r.hub.Process() == "" {
		return err
	}
	masters, _ := r.hub.Masters(ctx) // with none, the first error stands
	for _, master := range masters.List {
		if _, err = subject.RecordReactions.CallNode(ctx, r.conn, master.Boot, reactions); err == nil {
			break
		}
	}
	return err
}
