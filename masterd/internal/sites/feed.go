package sites

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/klauspost/compress/s2"

	"github.com/natron-salt/natron/internal/busapi/cluster"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

// A site's records keep their ticks above, under runs that derive from the site's
// name and their own. So the marks that stop one master from copying a record
// twice also stop a site's from being stored twice, whichever master takes it in.
// An event can be stored under two tags, and each tag has a boot of its own.

const (
	// feedWait is how long an empty ReadFeed is held.
	feedWait = 2 * time.Second
	// maxUnpacked bounds a batch.
	maxUnpacked = 4 * store.MaxRecord
	// maxAhead is how far a site's clock may be ahead. Its marks would otherwise never expire.
	maxAhead = 24 * time.Hour
)

func siteRuns(site string) string { return store.SitePrefix + subject.Digest(site)[:16] }

func siteRun(site string, returns bool, boot rpc.BootID, lane byte) rpc.BootID {
	return rpc.BootID(siteRuns(site) + subject.Digest(string(boot), fmt.Sprint(returns))[:12] + string(lane))
}

// The lanes of a site's run.
const (
	bareLane     = 'a'
	prefixedLane = 'b'
)

// Floor says which records are not to go up, whatever the marks of a query.
type Floor struct {
	Since store.Tick                // the time of the site's first link
	Gone  map[rpc.BootID]store.Tick // how far each boot has gone up by other ways
}

func (s *Service) fedLog(returns bool) *store.Log {
	if returns {
		return s.Events.Returns
	}
	return s.Events.Log
}

// heldAbove returns how far the marks of a master above reach in one of the site's own boots.
func heldAbove(marks map[rpc.BootID]store.Tick, site string, returns bool, boot rpc.BootID) store.Tick {
	return max(marks[siteRun(site, returns, boot, bareLane)], marks[siteRun(site, returns, boot, prefixedLane)])
}

// OwnRuns returns a Holding of one log by the boots that the records have here.
func (s *Service) OwnRuns(h subject.Holding, returns bool) map[rpc.BootID]store.Tick {
	own := map[rpc.BootID]store.Tick{}
	for boot := range s.fedLog(returns).Marks().Newest {
		if tick := heldAbove(h.Held, h.Site, returns, boot); tick > 0 {
			own[boot] = tick
		}
	}
	return own
}

// Feed answers ReadFeed.
// It asks for the floor when it has the records, since they may come from a master that has just changed it.
func (s *Service) Feed(
	ctx context.Context, query subject.FeedQuery, floorOf func(subject.FeedQuery) (Floor, error),
) (feed subject.Feed, err error) {
	l := s.fedLog(query.Returns)
	feed.Source = s.Members.Name + "/" + l.Name()
	at, err := l.Verified(ctx, query.Marks.Cursors[feed.Source])
	if err != nil {
		return feed, err
	}
	records, err := l.Await(ctx, store.Everything, at.Seq, feedWait)
	if err != nil {
		return feed, err
	}
	if !s.State.AwaitMet(ctx, feedWait, s.Members.Alive) {
		records = nil
	}
	floor, err := floorOf(query)
	if err != nil {
		return feed, err
	}
	// A site that has lost its STATE takes its next link for the first.
	// What has gone up already shows that there was an earlier one.
	carried := slices.AppendSeq(slices.Collect(maps.Values(query.Marks.Newest)), maps.Values(floor.Gone))
	since := slices.Min(append(carried, floor.Since))
	reach := slices.Max(append(carried, 0))
	// A cursor also grows old while other masters, here or above, carry the site's records.
	// The marks then reach past the gap.
	if known := query.Marks.Cursors[feed.Source]; len(records) > 0 && known.Seq > 0 && records[0].Seq > known.Seq &&
		reach < records[0].ID.Tick {
		feed.Missed = records[0].Seq - known.Seq - 1
	}
	feed.Cursor = at.Past(records)
	feed.Behind = l.End() - min(l.End(), feed.Cursor.Seq)
	newest := map[rpc.BootID]store.Tick{}
	records = slices.DeleteFunc(records, func(r store.Record) bool {
		kind, _, _ := strings.Cut(r.Subject, ".")
		if _, known := newest[r.ID.Boot]; !known && query.Site != "" {
			// The record at the mark itself may be stored under only one of its tags.
			newest[r.ID.Boot] = heldAbove(query.Marks.Newest, query.Site, query.Returns, r.ID.Boot) - 1
		} else if !known {
			newest[r.ID.Boot] = query.Marks.Newest[r.ID.Boot]
		}
		return kind != "ev" && kind != "part" && kind != "job" || r.ID.Tick < since ||
			r.ID.Tick <= max(newest[r.ID.Boot], floor.Gone[r.ID.Boot])
	})
	if query.Site != "" {
		if records, err = s.withoutEchoes(ctx, records); err != nil || len(records) == 0 {
			return feed, err
		}
		body, err := rpc.Encode(records)
		feed.Packed = s2.Encode(nil, body)
		return feed, err
	}
	for _, r := range records {
		if subject.TagOf(r) == "" {
			continue
		}
		if e, err := s.Events.Decode(ctx, l, r); err == nil {
			feed.Events = append(feed.Events, e)
			feed.Names = append(feed.Names, s.Sites.NameOf(nil, e))
		} else {
			feed.Missed++
		}
	}
	return feed, nil
}

// withoutEchoes leaves out what this site says of the jobs that came from above, which tells of them itself.
// It cannot be left to the master above, whose copy of the job may not have arrived yet.
func (s *Service) withoutEchoes(ctx context.Context, records []store.Record) (kept []store.Record, _ error) {
	above := map[string]bool{} // by the job's subject
	// Beside a job's own record may lie one that another master made up from a return. That has no origin.
	learn := func(r store.Record) (own bool) {
		var job struct {
			Origin rpc.BootID `msgpack:"origin"`
			Above  bool       `msgpack:"above"`
		}
		own = r.Decode(&job) == nil && job.Origin != ""
		if own {
			above[r.Subject] = job.Above
		}
		return own
	}
	for _, r := range records {
		subject := ""
		rest, ofJob := strings.CutPrefix(r.Subject, "ev.salt.job.")
		if jid, what, _ := strings.Cut(rest, "."); ofJob && (what == "new" || what == "publish" || what == "done") {
			subject = "job." + jid
		} else if strings.HasPrefix(r.Subject, "job.") {
			learn(r)
			subject = r.Subject
		}
		if _, known := above[subject]; !known && subject != "" {
			above[subject] = false
			for job, err := range s.Events.Log.Scan(ctx, subject, 0) {
				if err != nil {
					return nil, err
				}
				if learn(job) {
					break
				}
			}
		}
		if !above[subject] {
			kept = append(kept, r)
		}
	}
	return kept, nil
}

// Forget drops the marks of runs whose records have all expired.
func (s *Service) Forget(m store.Marks) {
	maps.DeleteFunc(m.Newest, func(_ rpc.BootID, t store.Tick) bool { return s.Events.Log.TooOld(t) })
}

// MarksOf returns how far this master has got with a site's records.
func (s *Service) MarksOf(site string) store.Marks {
	all := s.Events.Log.Marks()
	own := store.Marks{Newest: map[rpc.BootID]store.Tick{}, Cursors: map[string]store.Cursor{}}
	addRunsOf(site, all.Newest, own.Newest)
	for name, at := range all.Cursors {
		if source, ok := strings.CutPrefix(name, sourcesOf(site)); ok {
			own.Cursors[source] = at
		}
	}
	return own
}

func addRunsOf(site string, from, to map[rpc.BootID]store.Tick) {
	prefix := siteRuns(site)
	for boot, tick := range from {
		if strings.HasPrefix(string(boot), prefix) {
			to[boot] = max(to[boot], tick)
		}
	}
}

func sourcesOf(site string) string { return "site/" + site + "/" }

// Placement says how an event from below is stored: under its own tag, under syndic/SITE/TAG, both or neither.
type Placement struct {
	Site           string
	Bare, Prefixed bool
}

// IngressFilter judges what a site sends.
type IngressFilter interface {
	// Event is given the site that the event claims, or "" for the sending site itself.
	Event(ctx context.Context, tag, site string) (Placement, error)
	// Job returns the record to keep of a job that was started below, or nil.
	Job(ctx context.Context, job subject.Job) (*subject.Job, error)
	// Charge waits until the site may store so many bytes.
	Charge(ctx context.Context, size int) error
}

func isPartSubject(subject string) bool {
	name, ok := strings.CutPrefix(subject, "part.")
	return ok && name != "" && len(name) <= 64 && strings.Trim(name, "0123456789abcdef") == ""
}

// TakeFeed stores a batch from a direct site, as the filter allows.
func (s *Service) TakeFeed(ctx context.Context, branch string, batch subject.FeedBatch, ingress IngressFilter) error {
	feed := batch.Feed
	if len(feed.Source) > 512 {
		return errors.New("a master of the site has too long a name: set bus.name")
	}
	var sent, kept, transient []store.Record
	if size, err := s2.DecodedLen(feed.Packed); len(feed.Packed) > 0 {
		if err != nil || size > maxUnpacked {
			return errors.New("a batch is damaged or too large")
		}
		body, err := s2.Decode(nil, feed.Packed)
		if err = errors.Join(err, rpc.DecodeForeign(body, &sent), ingress.Charge(ctx, size)); err != nil {
			return err
		}
	}
	for _, r := range sent {
		if ahead := time.Until(r.ID.Tick.Time()); ahead > maxAhead {
			return fmt.Errorf("the site's clock is %s ahead: run NTP there", ahead.Round(time.Hour))
		}
		records, err := s.relabel(ctx, branch, batch.Returns, r, ingress)
		if err != nil {
			return err
		}
		for _, r := range records {
			if jid := subject.JobOf(r.Subject); s.Events.Returns != s.Events.Log &&
				(isPartSubject(r.Subject) || r.Subject == subject.ReturnsOf(jid)) {
				transient = append(transient, r)
			} else {
				kept = append(kept, r)
			}
		}
	}
	// A write that was given up on would be stored all the same, and then taken again.
	source := sourcesOf(branch) + feed.Source
	ctx = context.WithoutCancel(ctx)
	if len(transient) > 0 {
		if err := s.Events.Returns.StoreCopies(ctx, source, store.PullReply{Records: transient}); err != nil {
			return err
		}
	}
	return s.Events.Log.StoreCopies(ctx, source, store.PullReply{Records: kept, Cursor: feed.Cursor})
}

// relabel returns what one record of a site becomes here. A record that cannot be read is dropped and logged.
func (s *Service) relabel(
	ctx context.Context, branch string, returns bool, r store.Record, ingress IngressFilter,
) (records []store.Record, _ error) {
	id := store.RecordID{siteRun(branch, returns, r.ID.Boot, bareLane), r.ID.Tick}
	var job subject.Job
	switch {
	case isPartSubject(r.Subject) && len(r.Data) <= cluster.StoredPart:
		return []store.Record{{ID: id, Subject: r.Subject, Data: r.Data}}, nil
	case strings.HasPrefix(r.Subject, "job.") && rpc.DecodeForeign(r.Data, &job) == nil:
		kept, err := ingress.Job(ctx, job)
		if kept == nil {
			return nil, err
		}
		record := store.NewRecord(subject.JobSubject(kept.JID), *kept)
		record.ID = id
		if len(record.Data) <= cluster.InlineLimit {
			return []store.Record{record}, nil
		}
	case len(r.Data) <= cluster.InlineLimit+64<<10:
		e, rest, ok := parseForeign(r.Data)
		if !ok {
			break
		}
		claimed := ""
		if e.Via != "" {
			claimed = cmp.Or(e.Site, branch)
		}
		place, err := ingress.Event(ctx, e.Tag, claimed)
		e.Site = place.Site
		e.Via = branch
		e.Sender = subject.SenderAt(e.Sender, place.Site)
		if place.Bare {
			records = append(records, s.foreignRecord(id, e, rest))
		}
		if place.Prefixed {
			e.Tag = "syndic/" + place.Site + "/" + e.Tag
			id.Boot = siteRun(branch, returns, r.ID.Boot, prefixedLane)
			records = append(records, s.foreignRecord(id, e, rest))
		}
		return records, err
	}
	s.warnings.Warn(s.log, "feed "+branch, "dropped a record of a site that is malformed or too large", "site", branch,
		"subject", r.Subject[:min(len(r.Subject), 200)], "dropped", loglimit.DroppedRecord)
	return nil, nil
}

// parseForeign reads a stored event, and returns its members from data on as they
// are to be stored here. Writing them anew leaves a site no member of its own choosing.
func parseForeign(stored []byte) (e subject.Event, rest []byte, ok bool) {
	raw, err := wire.FromJSON(stored)
	fields, malformed := wire.Split(raw)
	parts, _ := wire.Split(fields.Get("parts"))
	if err != nil || malformed != nil || !fields.Has("data") ||
		fields.Has("parts") && !isPartSubject(parts.Text("subject")) {
		return e, nil, false
	}
	rest, _ = wire.AppendJSON(make([]byte, 0, len(stored)), fields.Get("data"))
	for _, member := range []string{"msgpack", "parts"} {
		if fields.Has(member) {
			rest, _ = wire.AppendJSON(append(rest, `,"`+member+`":`...), fields.Get(member))
		}
	}
	sender := fields.Text("sender")
	return subject.Event{Tag: fields.Text("tag"), Site: fields.Text("site"), Sender: sender, Via: fields.Text("via")}, rest, len(sender) <= 1024
}

func (s *Service) foreignRecord(id store.RecordID, e subject.Event, rest []byte) store.Record {
	r := s.Events.EventRecord(e, append(s.Events.EventHead(id, e, len(rest)), rest...))
	r.ID = id
	if jid, minion := subject.ReturnTag(e.Tag); jid != "" {
		r.Subject = subject.ReturnsOf(jid)
		r.Sender = subject.Returner(minion, e.Site)
	}
	return r
}

// HeldOf returns the last tick that this master has of each boot of a site, in either log.
func (s *Service) HeldOf(site string) map[rpc.BootID]store.Tick {
	held := map[rpc.BootID]store.Tick{}
	for _, l := range []*store.Log{s.Events.Log, s.Events.Returns} {
		addRunsOf(site, l.Marks().Newest, held)
	}
	return held
}
