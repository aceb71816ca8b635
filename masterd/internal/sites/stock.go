package sites

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

const (
	// maxStockEvents bounds the events of one request.
	maxStockEvents = 100_000
	// noticeSize names of the greatest length fit in one notice.
	noticeSize = 20_000
)

// noteStock answers with "" for a syndic that is refused.
func (s *Service) noteStock(ctx context.Context, report subject.StockReport) (site string, err error) {
	grant, _ := s.Sites.Grants.Get(report.Syndic)
	site = grant.Site
	if grant.Key != "" || !s.Sites.Granted(report.Syndic, grant) {
		site, err = s.enter(ctx, report.Syndic, subject.SiteGrant{Site: grant.Site})
	}
	if why, refused := errors.AsType[refusal](err); refused {
		s.warnings.Warn(s.log, "grant "+report.Syndic, "refused a syndic", "syndic", report.Syndic, "reason", why,
			"refused", loglimit.RefusedSite)
		return "", nil
	} else if err != nil {
		return "", err
	}
	unknown := func(id subject.MinionID) bool {
		_, known := s.Sites.Minion(site, id)
		return !known
	}
	if !report.All && !slices.ContainsFunc(report.Minions, unknown) {
		return site, nil
	}
	s.deciding.Lock()
	defer s.deciding.Unlock()
	var minions []subject.SiteMinion
	if !report.All {
		minions = s.Sites.Minions(site)
		report.Minions = slices.DeleteFunc(report.Minions, func(id subject.MinionID) bool { return !unknown(id) })
	}
	for _, id := range slices.Compact(slices.Sorted(slices.Values(report.Minions))) {
		if wire.ValidID(id) {
			minions = append(minions, subject.SiteMinion{ID: id})
		}
	}
	if len(minions) > maxMinions {
		minions = minions[:maxMinions]
		s.warnings.Warn(s.log, "roster "+site, "left out the minions past the limit for one site", "site", site,
			"limit", maxMinions, "refused", loglimit.RefusedSite)
	}
	inventories := s.Sites.Inventories
	rows := subject.InventoryRows(site, minions)
	var records []store.Record
	for key, old := range inventories.All() {
		if row, stays := rows[key]; !stays && old.Branch == site && key != site {
			records = append(records, inventories.Deletion(key))
		} else if stays && row.Digest == old.Digest {
			delete(rows, key)
		}
	}
	for key, row := range rows {
		row.Branch = site
		records = append(records, inventories.Record(key, row))
	}
	if len(records) > 0 {
		err = s.State.Append(ctx, records...)
	}
	return site, err
}

// stockEvents takes in the events that a syndic passes on by Salt's protocol.
func (s *Service) stockEvents(ctx context.Context, syndic subject.MinionID, load wire.Fields) (any, error) {
	site, err := s.noteStock(ctx, subject.StockReport{Syndic: syndic})
	items := load.Get("events").Items()
	if len(items) > maxStockEvents {
		s.warnings.Warn(s.log, "many "+syndic, "dropped the events past the limit for one request", "syndic", syndic,
			"limit", maxStockEvents, "dropped", loglimit.DroppedEvent)
		items = items[:maxStockEvents]
	}
	if site == "" {
		return false, err
	}
	var events []subject.Event
	ingress := s.ingress(site, nil)
	for _, item := range items {
		entry, _ := wire.Split(item)
		tag := entry.Text("tag")
		data := entry.Get("data")
		if !data.IsMap() {
			data = wire.Marshal(value.NewDict("data", data))
		}
		quiet, err := s.expect(ctx, syndic, site, tag, data)
		place, failed := ingress.Event(ctx, tag, "")
		if err = errors.Join(err, failed); err != nil {
			return nil, err
		}
		if jid, _ := subject.ReturnTag(tag); quiet || jid != "" {
			continue
		}
		var tags []string
		if place.Bare {
			tags = append(tags, tag)
		}
		if place.Prefixed {
			tags = append(tags, "syndic/"+site+"/"+tag)
		}
		for _, tag := range tags {
			e := subject.NewEvent(tag, data)
			e.Site = site
			e.Via = site
			e.Sender = subject.SenderAt("", site)
			events = append(events, e)
		}
	}
	if len(events) == 0 {
		return nil, nil
	}
	if err := s.Budget.ChargeEvents(syndic, events); err != nil {
		return nil, err
	}
	return nil, s.Events.Fire(ctx, events...)
}

// expect learns from the event of a new job whom it went to. It reports whether the event is of a quiet job.
func (s *Service) expect(
	ctx context.Context, syndic subject.MinionID, site, tag string, data wire.Raw,
) (quiet bool, err error) {
	fields, _ := wire.Split(data)
	jid := fields.Text("jid")
	if jid == "" {
		jid = tag // older releases also fire the bare id
	}
	kind, _, _ := subject.ParseQuietJID(jid)
	var ids []subject.MinionID
	if !strings.HasSuffix(tag, "salt/job/"+jid+"/new") {
		return kind != 0, nil
	}
	for _, item := range fields.Get("minions").Items() {
		if id := string(item.Bytes()); wire.ValidID(id) {
			ids = append(ids, id)
		}
	}
	expected := make([]subject.MinionID, len(ids))
	for i, id := range ids {
		expected[i] = id + "@" + site
	}
	// A master with syndics of its own does not know the minions below those.
	all := fields.Text("tgt") == "*" && fields.Text("tgt_type") == "glob" && len(s.Sites.Minions(site)) <= 2*len(ids)
	if _, err = s.noteStock(ctx, subject.StockReport{Syndic: syndic, Minions: ids, All: all}); err != nil || kind != 0 {
		return kind != 0, err
	}
	for part := range slices.Chunk(expected, noticeSize) {
		err = errors.Join(err, subject.Expectations.Publish(s.conn, subject.Expectation{JID: jid, Minions: part}))
	}
	return false, err
}
