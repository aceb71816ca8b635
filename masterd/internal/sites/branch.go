package sites

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

const (
	// What one direct site may report of itself and all below it.
	maxSites   = 1000
	maxMinions = 2_000_000
)

// branch serves the links of one direct site.
type branch struct {
	*Service
	site   string
	conn   *rpc.Conn
	shares *shares
}

var errStandby = errors.New("another syndic of this site has taken over the link")

func (s *Service) openBranch(site string) (*branch, error) {
	conn, err := s.Connect("link " + site)
	if err != nil {
		return nil, err
	}
	b := &branch{Service: s, site: site, conn: conn, shares: newShares(s.cfg.Bus.MaxSize)}
	err = errors.Join(
		subject.BeginFeed.Serve(conn, site, b.begin), subject.SendFeed.Serve(conn, site, b.take),
		subject.SendInventory.Serve(conn, site, b.takeInventory),
		subject.CheckInventory.Serve(conn, site, b.checkInventory),
		subject.AskPosition.Serve(conn, site, b.position), subject.AskFed.Serve(conn, site, b.fed),
		rpc.HearLinks(conn, site, b.hear),
	)
	if err != nil {
		conn.Close()
	}
	return b, err
}

// hear does not count a link of another format as up, since no return could come over it.
func (b *branch) hear(beat rpc.LinkBeat) {
	if beat.Format == rpc.Format {
		b.Sites.Hear(b.site, beat)
		return
	}
	b.Members.Refuse(fmt.Sprintf("the site %s does not use this master's format %d: upgrade the older one; "+
		"the site's records wait there meanwhile", b.site, rpc.Format))
}

func (b *branch) active(id rpc.LinkID) bool {
	link, up := b.Sites.Link(b.site)
	return up && link.Link == id
}

func (b *branch) begin(_ context.Context, link rpc.LinkID) (subject.FeedStart, error) {
	if !b.active(link) {
		return subject.FeedStart{Standby: true}, nil
	}
	return subject.FeedStart{SiteInventory: b.Sites.Sent(b.site)}, nil
}

func (b *branch) position(ctx context.Context, secrets []string) (subject.UpperPosition, error) {
	err := b.Events.Log.CatchUp(ctx) // on an outside cluster another master may just have taken some
	return b.receiver.Position(b.site, secrets), err
}

func (b *branch) fed(_ context.Context, query subject.FedQuery) (map[rpc.BootID]subject.Fed, error) {
	return b.receiver.Receipts(query), nil
}

func (b *branch) checkInventory(_ context.Context, sum string) (subject.InventoryCheck, error) {
	if held := b.Sites.Sent(b.site); subject.InventorySum(held) != sum {
		return subject.InventoryCheck{Differs: true, SiteInventory: held}, nil
	}
	return subject.InventoryCheck{}, nil
}

func (b *branch) take(ctx context.Context, batch subject.FeedBatch) (rpc.None, error) {
	if !b.active(batch.Link) {
		return rpc.None{}, errStandby
	}
	err := b.receiver.Take(ctx, b.site, batch, b.ingress(b.site, b.shares))
	if err != nil {
		b.warnings.Warn(b.log, "feed "+b.site, "a site's records are held up, and wait there", "site", b.site,
			"error", err)
	}
	if batch.Missed > 0 && (err == nil || rpc.CodeOf(err) == rpc.OverShare) && b.warnings.Warn(b.log, "missed "+b.site,
		"records left a site's store before they were forwarded: raise keep_jobs_seconds or bus.max_size there",
		"site", b.site, "records", batch.Missed, "dropped", loglimit.DroppedUnread) {
		b.Events.Note(subject.NewEvent("natron/site/"+b.site+"/missed",
			value.NewDict("site", b.site, "records", int(batch.Missed))))
	}
	return rpc.None{}, err
}

func (b *branch) takeInventory(
	ctx context.Context, change subject.InventoryChange,
) (refusals map[string]string, err error) {
	if !b.active(change.Link) {
		return nil, errStandby
	}
	b.deciding.Lock()
	defer b.deciding.Unlock()
	inventories, refusals := b.Sites.Inventories, map[string]string{}
	var records []store.Record
	tooLarge := b.checkSize(change)
	for key, row := range change.Rows {
		if err := cmp.Or(tooLarge, b.checkRow(key, row)); err != nil {
			refusals[key] = err.Error()
			b.warnings.Warn(b.log, "roster "+b.site, "refused part of what a site reports", "site", b.site,
				"reason", err, "refused", loglimit.RefusedSite)
			continue
		}
		row.Branch = b.site
		if row.Parent == "" {
			row.Parent = b.site
		}
		records = append(records, inventories.Record(key, row))
	}
	for _, key := range change.Gone {
		if row, _ := inventories.Get(key); row.Branch == b.site && key != b.site {
			records = append(records, inventories.Deletion(key))
		}
	}
	if len(records) > 0 {
		err = b.State.Append(ctx, records...)
	}
	return refusals, err
}

// checkSize counts what the site would have after the change.
func (b *branch) checkSize(change subject.InventoryChange) error {
	rows := map[string]subject.SiteInventory{}
	for key, row := range b.Sites.Inventories.All() {
		if row.Branch == b.site {
			rows[key] = row
		}
	}
	for _, key := range change.Gone {
		delete(rows, key)
	}
	maps.Copy(rows, change.Rows)
	sites, minions := map[string]bool{}, 0
	for _, row := range rows {
		sites[row.Site] = true
		minions += len(row.Minions)
	}
	if len(sites) > maxSites || minions > maxMinions {
		return fmt.Errorf("%s may report at most %d sites and %d minions: link some of its sites to the master above",
			b.site, maxSites, maxMinions)
	}
	return nil
}

func (b *branch) checkRow(key string, row subject.SiteInventory) error {
	site, number, holdsMinions := strings.Cut(key, "/")
	own, _ := b.Sites.Identities.Get("")
	head, exists := b.Sites.Get(site)
	switch err := subject.CheckSiteName(site); {
	case err != nil:
		return err
	case site != row.Site || key == b.site || len(number) > 2 || !holdsMinions && len(row.Minions) > 0 ||
		len(row.Digest)+len(row.Cluster)+len(row.Parent) > 256:
		return fmt.Errorf("the row %s is malformed", key[:min(len(key), 200)])
	case row.Cluster == subject.Digest(own.Cluster):
		return fmt.Errorf("the hierarchy has a loop: the site %s is both above and below %s; correct syndic_master",
			site, b.site)
	case site == b.Sites.Own() || exists && head.Branch != b.site:
		return fmt.Errorf("another site has the name %s: set bus.site to a name of its own", site)
	}
	for _, r := range row.Minions {
		if !wire.ValidID(r.ID) || len(r.Address)+len(r.Away) > 1024 {
			return fmt.Errorf("the site %s reports a malformed minion", site)
		}
	}
	return nil
}
