package feed

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"strings"

	"github.com/natron-salt/natron/internal/busapi/cluster"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

// maxSender bounds the sender that a site names.
const maxSender = 1024

// relabel returns what one record of a site becomes here, and the job that it is charged to, if any.
// Of the record itself only the id, the time and the age are kept. One that is refused becomes a void one.
func (rc *Receiver) relabel(
	ctx context.Context, site string, r store.Record, filter Filter,
) (records []store.Record, charged subject.JID, err error) {
	var wellFormed bool
	switch {
	case r.Void():
		wellFormed = true
	case rc.posesAsOwn(r.ID):
	case subject.IsPart(r.Subject):
		if wellFormed = len(r.Data) <= subject.StoredPart; wellFormed {
			records = []store.Record{{Subject: r.Subject, Data: r.Data}}
		}
	case strings.HasPrefix(r.Subject, "job."):
		records, wellFormed, err = relabelJob(ctx, r, filter)
	default:
		records, wellFormed, err = relabelEvent(ctx, site, r, filter)
	}
	if err != nil {
		return nil, "", err
	}
	if !wellFormed {
		rc.warnings.Warn(rc.Log, "feed "+site, "dropped a record of a site that is malformed or too large",
			"site", site,
			"subject", r.Subject[:min(len(r.Subject), 200)], "dropped", loglimit.DroppedRecord)
	}
	if len(records) == 0 {
		return []store.Record{r.Voided()}, "", nil
	}
	for i := range records {
		records[i].ID, records[i].Time, records[i].Age = r.ID, r.Time, r.Age
	}
	// A copy goes first, under the odd counter, so that the site is asked again if only it is stored.
	records[0].ID.N -= uint64(len(records) - 1)
	records[0].Skips = r.Skips - uint64(len(records)-1)
	if !subject.IsPart(r.Subject) && records[0].Subject != subject.ReturnsOf(r.Upper) || r.Upper == "" {
		return records, "", nil
	}
	job, err := filter.Given(ctx, r.Upper)
	if job == nil {
		return records, "", err
	}
	return cluster.OfJob(job, records), job.JID, nil
}

// posesAsOwn reports whether readers would take a record for one that was written at this level.
func (rc *Receiver) posesAsOwn(id store.RecordID) bool {
	id.Boot = id.Boot[strings.LastIndexByte(string(id.Boot), '/')+1:]
	return rc.Events.Log.Wrote(id) || len(rc.Events.Log.Spans(id.Boot)) > 0
}

func relabelJob(ctx context.Context, r store.Record, filter Filter) (_ []store.Record, wellFormed bool, _ error) {
	var job subject.Job
	if wellFormed = rpc.DecodeForeign(r.Data, &job) == nil; !wellFormed {
		return nil, false, nil
	}
	kept, err := filter.Job(ctx, job)
	if kept == nil {
		return nil, true, err
	}
	record := store.NewRecord(subject.JobSubject(kept.JID), *kept)
	if len(record.Data) > subject.InlineLimit {
		return nil, false, nil
	}
	return []store.Record{record}, true, nil
}

func relabelEvent(
	ctx context.Context, site string, r store.Record, filter Filter,
) (records []store.Record, wellFormed bool, _ error) {
	e, ok := openForeign(r.Data)
	if !ok {
		return nil, false, nil
	}
	claimed := ""
	if e.Via != "" {
		claimed = cmp.Or(e.Site, site)
	}
	place, err := filter.Event(ctx, e.Tag, claimed)
	e.Site, e.Via, e.Sender = place.Site, site, subject.SenderAt(e.Sender, place.Site)
	// Only a record that the site wrote itself has a counter to spare.
	if spare := strings.Count(string(r.ID.Boot), "/") == 1; place.Prefixed && (spare || !place.Bare) {
		prefixed := e
		prefixed.Tag = "syndic/" + place.Site + "/" + e.Tag
		records = append(records, prefixed.Record())
	}
	if place.Bare {
		bare := e.Record()
		if jid, minion := subject.ReturnTag(e.Tag); jid != "" {
			bare.Subject, bare.Sender = subject.ReturnsOf(jid), subject.Returner(minion, e.Site)
		}
		records = append(records, bare)
	}
	return records, true, err
}

// openForeign reads an event of a site, and reports whether all of it is sound.
func openForeign(stored []byte) (e subject.Envelope, sound bool) {
	e, err := subject.OpenEnvelope(stored)
	if err != nil || len(e.Sender) > maxSender || len(e.Packed) > subject.InlineLimit+64<<10 {
		return e, false
	}
	if _, notHex := hex.DecodeString(e.Parts.SHA256); e.Parts != (subject.Parts{}) &&
		(!subject.IsPart(e.Parts.Subject) || notHex != nil || len(e.Parts.SHA256) != 2*sha256.Size ||
			max(e.Parts.Size, e.Parts.Unpacked) > subject.MaxEvent) {
		return e, false
	}
	data, err := e.Data()
	return e, err == nil && len(data) <= subject.InlineLimit && rpc.CheckForeign(data) == nil
}
