package sites

import (
	"cmp"
	"context"
	"fmt"
	"net"

	"github.com/nats-io/nkeys"
	"github.com/vmihailenco/msgpack/v5"

	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

// refusal is why an id may not act as the syndic that it wants to be.
type refusal string

func (r refusal) Error() string { return string(r) }

func refuse(format string, args ...any) error { return refusal(fmt.Sprintf(format, args...)) }

// grant answers a Natron syndic.
func (s *Service) grant(ctx context.Context, syndic subject.MinionID, load wire.Fields) (any, error) {
	var request wire.SiteRequest
	var reply wire.SiteReply
	err := msgpack.Unmarshal(load.Marshal(), &request)
	if err != nil || !nkeys.IsValidPublicUserKey(request.Key) || request.Cluster == "" {
		err = refuse("the request is malformed")
	} else {
		reply, err = s.grantLink(ctx, syndic, request)
	}
	if why, refused := err.(refusal); refused { //nolint:errorlint // never wrapped
		s.warnings.Warn(s.log, "grant "+syndic, "refused a syndic", "syndic", syndic, "reason", why,
			"refused", loglimit.RefusedSite)
		reply = wire.SiteReply{Refusal: string(why)}
		err = nil
	}
	body, _ := msgpack.Marshal(reply) // texts always encode
	return wire.Raw(body), err
}

func (s *Service) grantLink(
	ctx context.Context, syndic subject.MinionID, request wire.SiteRequest,
) (reply wire.SiteReply, err error) {
	grant := subject.SiteGrant{
		Site: request.Site, Cluster: subject.Digest(request.Cluster),
		Pinned: subject.Digest(wire.CleanPEM(request.Pinned)),
	}
	if own, known := s.Sites.Identities.Get(""); known {
		if _, below := request.Below[subject.Digest(own.Cluster)]; below || own.Cluster == request.Cluster {
			return reply, refuse("the hierarchy has a loop: the site %s would be below itself, "+
				"through the syndic %s; correct syndic_master", s.Sites.Own(), syndic)
		}
	}
	if reply.Format = store.Format; s.Members.Clustered() && request.Format != store.Format {
		return reply, refuse("the syndic %s uses format %d and the master above format %d: upgrade the older one; "+
			"the site's records wait there meanwhile", syndic, max(request.Format, 1), store.Format)
	}
	if s.Members.Clustered() {
		grant.Key = request.Key
		reply.Host, reply.Port, _ = net.SplitHostPort(s.cfg.Bus.Listen)
		if reply.Host == s.cfg.Interface || net.ParseIP(reply.Host).IsUnspecified() {
			reply.Host = ""
		}
		if reply.Authority, err = s.Gate.LinkAuthority(); err != nil {
			return reply, err
		}
	}
	if next, _, active := s.ring.Next(); active {
		reply.NextKey = next.PEM
	}
	reply.Site, err = s.enter(ctx, syndic, grant)
	return reply, err
}

// enter checks and stores a grant, and returns its site. A stock syndic has no cluster.
func (s *Service) enter(ctx context.Context, syndic subject.MinionID, grant subject.SiteGrant) (string, error) {
	if !s.cfg.OrderMasters {
		return "", refuse("the master above takes no syndics: set order_masters: True there")
	} else if !s.Sites.MayBeSyndic(syndic) {
		return "", s.keepWaiting(ctx, syndic)
	}
	s.deciding.Lock()
	defer s.deciding.Unlock()
	key, _ := s.Keys.Get(syndic)
	old, had := s.Sites.Grants.Get(syndic)
	grant.For = subject.Digest(key.PEM(s.Members.Name))
	var sibling string
	for other, theirs := range s.Sites.Grants.All() {
		if theirs.Cluster == grant.Cluster && grant.Cluster != "" && s.Sites.Granted(other, theirs) {
			sibling = theirs.Site
		}
	}
	grant.Site = cmp.Or(grant.Site, sibling, old.Site, subject.SiteNamedAfter(syndic))
	if err := subject.CheckSiteName(grant.Site); err != nil {
		return "", refusal(err.Error())
	}
	head, exists := s.Sites.Get(grant.Site)
	holds := old.Site == grant.Site && s.Sites.Granted(syndic, old)
	taken := grant.Site == s.Sites.Own() || exists && head.Branch != grant.Site
	for other, theirs := range s.Sites.Grants.All() {
		taken = taken || !holds && theirs.Site == grant.Site && s.Sites.Granted(other, theirs) &&
			(theirs.Cluster != grant.Cluster || grant.Cluster == "")
	}
	if taken {
		return "", refuse("another site has the name %s: set bus.site to a name of its own", grant.Site)
	}
	var records []store.Record
	if grant != old {
		records = append(records, s.Sites.Grants.Record(syndic, grant))
	}
	if stock := grant.Key == ""; !exists || grant != old && (head.Cluster != grant.Cluster || head.Stock != stock) {
		records = append(records, s.Sites.Inventories.Record(grant.Site, subject.SiteInventory{
			Site: grant.Site, Branch: grant.Site, Cluster: grant.Cluster, Stock: stock,
		}))
	}
	if len(records) == 0 {
		return grant.Site, nil
	}
	if err := s.State.Append(ctx, records...); err != nil {
		return "", err
	}
	if !had || old.Site != grant.Site {
		s.log.Info("a new syndic has linked a site", "syndic", syndic, "site", grant.Site)
		s.Events.Note(subject.NewEvent("natron/site/"+grant.Site+"/new",
			value.NewDict("site", grant.Site, "syndic", syndic)))
	}
	s.State.AwaitCopy(ctx)
	return grant.Site, s.openBranches()
}
