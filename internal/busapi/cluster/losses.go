package cluster

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

// FullTag is the event that tells of history which a bound on size has pushed out.
const FullTag = "natron/store/full"

const (
	// lossWarning is how long `natron status` tells of a loss.
	lossWarning = time.Hour
	// cutInterval lies between two events under FullTag, unless the last has been pushed out itself.
	cutInterval = 10 * time.Minute
)

// remedyForFull says how a log is made to hold its records for as long as it should.
func remedyForFull(log string) string {
	switch log {
	case store.ChangesStream:
		return "raise reports.max_size, or lower reports.keep_days"
	case store.AuditStream:
		return "raise reports.audit_max_size, or lower reports.keep_days"
	}
	return "raise bus.max_size, or lower keep_jobs_seconds"
}

// ReportLosses tells whenever a log's size pushes out history before its time, or its ids turn out to be used twice.
func (ev *Events) ReportLosses(l *store.Log, master string, clock *store.Clock) {
	l.OnReuse(func() {
		ev.Missed("the copies of the log", master, 0, "this master has gone on from a snapshot of its memory, "+
			"so others may lack its first records; take snapshots of disks only")
	})
	var toldAt time.Duration
	var toldAfter uint64
	l.OnCut(func(cut store.Cut) {
		if toldAfter >= ev.Log.Start() && clock.Uptime()-toldAt < cutInterval {
			return
		}
		toldAt, toldAfter = clock.Uptime(), ev.Log.End()+1
		kept := cut.Age.Round(time.Second)
		ev.warnings.Warn(ev.log, "full "+l.Name(), "the store is full, so history goes before its time: "+
			remedyForFull(l.Name()), "log", l.Name(), "kept", kept)
		ev.Note(subject.NewEvent(FullTag,
			value.NewDict("master", master, "log", l.Name(), "kept_seconds", int(kept.Seconds()))))
	})
}

// Missed tells that something which reads the log will never get some records.
func (ev *Events) Missed(consumer, master string, records uint64, reason string) {
	ev.Note(ev.MissedEvent(consumer, master, records, reason))
}

// MissedEvent is Missed for a caller that stores the event itself.
func (ev *Events) MissedEvent(consumer, master string, records uint64, reason string) subject.Event {
	ev.warnings.Warn(ev.log, "missed "+consumer, "a consumer may have missed events: "+reason,
		"consumer", consumer, "records", records, "dropped", loglimit.DroppedUnread)
	return subject.NewEvent(subject.MissedTag,
		value.NewDict("consumer", consumer, "master", master, "records", int(records), "reason", reason))
}

// Losses describes what has been lost within lossWarning, for `natron status`.
func (ev *Events) Losses(ctx context.Context) (warnings []string, _ error) {
	after, err := ev.Log.Seek(ctx, lossWarning)
	if err != nil {
		return nil, err
	}
	latest := map[string]string{} // by what it is about
	for _, filter := range []string{subject.TagSubject(FullTag), "ev.natron.missed", "ev.natron.site.*.missed"} {
		for r, err := range ev.Log.Scan(ctx, filter, after) {
			if err != nil {
				return nil, err
			}
			e, _ := brief(r) // a damaged one has nothing to tell
			about, warning := describeLoss(e)
			latest[about] = warning
		}
	}
	delete(latest, "")
	return slices.Sorted(maps.Values(latest)), nil
}

func describeLoss(e subject.Event) (about, warning string) {
	fields, _ := wire.Split(e.Data)
	records, _ := fields.Get("records").Int()
	switch master := fields.Text("master"); {
	case e.Tag == FullTag:
		kept, _ := fields.Get("kept_seconds").Int()
		log := fields.Text("log")
		held := cmp.Or(map[string]string{store.ChangesStream: "changes", store.AuditStream: "the audit trail"}[log], "history")
		return "full " + log + master, fmt.Sprintf("the store of %s is full, and holds only %s of %s: %s",
			master, time.Duration(kept)*time.Second, held, remedyForFull(log))
	case e.Tag == subject.MissedTag:
		what := "records"
		if records > 0 {
			what = fmt.Sprint(records, " records")
		}
		return "missed " + fields.Text("consumer"), fmt.Sprintf("%s on %s may have missed %s: %s",
			fields.Text("consumer"), master, what, fields.Text("reason"))
	case e.Tag != "":
		return e.Tag, fmt.Sprintf("%d records left the store of the site %s before they could come up: "+
			"raise keep_jobs_seconds or bus.max_size there", records, fields.Text("site"))
	}
	return "", ""
}
