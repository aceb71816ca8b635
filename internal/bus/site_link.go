package bus

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"
)

// A syndic is a plain client of one master above. It may publish under up.SITE
// and subscribe under down.SITE, and the site's name is always taken from there.

func up(site string) string   { return "up." + token(site) + "." }
func down(site string) string { return "down." + token(site) + "." }

// linkBacklog bounds the bytes that may wait for one subscription of a link.
const linkBacklog = 32 << 20

// Granted reports whether a syndic's grant holds: its key is the accepted one, and bus.sites allows it.
func (n *Node) Granted(syndic MinionID, grant SiteGrant) bool {
	key, _ := n.Keys.Get(syndic)
	return key.State == KeyAccepted && grant.For == Digest(key.PEM(n.Name)) && n.MayBeSyndic(syndic)
}

// MayBeSyndic reports whether order_masters and bus.sites allow an id to act as a syndic.
func (n *Node) MayBeSyndic(id MinionID) bool {
	return n.options.OrderMasters && (n.options.Syndics == nil || slices.Contains(n.options.Syndics, id))
}

// linkUser names a link's connection by all that its rights depend on.
func linkUser(grant SiteGrant) string { return "site " + grant.Site + " " + grant.Key }

func (n *Node) admitSite(c server.ClientAuthentication, key string) bool {
	if !n.loaded.Load() {
		return false
	}
	for syndic, grant := range n.Grants.All() {
		if grant.Key == key && c.GetOpts().Name == linkUser(grant) && n.Granted(syndic, grant) {
			c.RegisterUser(&server.User{Username: key, Permissions: &server.Permissions{
				Publish:   &server.SubjectPermission{Allow: []string{up(grant.Site) + ">"}},
				Subscribe: &server.SubjectPermission{Allow: []string{down(grant.Site) + ">"}},
			}})
			return true
		}
	}
	return false
}

// CutLinks closes the links whose grant no longer holds.
func (n *Node) CutLinks() {
	allowed := map[string]bool{}
	for syndic, grant := range n.Grants.All() {
		allowed[linkUser(grant)] = allowed[linkUser(grant)] || n.Granted(syndic, grant)
	}
	open, err := n.router.Connz(&server.ConnzOptions{Limit: 1 << 20})
	if err != nil {
		n.warn("links", "cannot list the links of sites", "error", err)
		return
	}
	for _, conn := range open.Conns {
		if strings.HasPrefix(conn.Name, "site ") && !allowed[conn.Name] {
			_ = n.router.DisconnectClientByID(conn.Cid) // it may have gone by itself
		}
	}
}

// LinkAuthority returns the certificate, in PEM, by which syndics and readers know the masters' TLS port.
func (n *Node) LinkAuthority() (string, error) {
	ca, _, err := authorityOf(n.Secret(), clientAuthority)
	if err != nil {
		return "", err
	}
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: ca.Raw})), nil
}

// Uplink is a syndic's end of a link. It does not reconnect: a new connection is a new link.
type Uplink struct {
	*Conn
	ID     LinkID
	site   string
	opened time.Time
}

// DialUp connects to a master's bus.listen as a site.
func DialUp(address, authority, site string, key nkeys.KeyPair, log hclog.Logger) (*Uplink, error) {
	roots := x509.NewCertPool()
	public, err := key.PublicKey()
	if err != nil || !roots.AppendCertsFromPEM([]byte(authority)) {
		return nil, errors.Join(err, errors.New("the credentials are damaged"))
	}
	c, err := connect(log, "tls://"+address, nats.Nkey(public, key.Sign), nats.Name(linkUser(SiteGrant{Site: site, Key: public})),
		nats.Secure(&tls.Config{MinVersion: tls.VersionTLS13, RootCAs: roots, ServerName: "natron"}), nats.NoReconnect(), nats.Timeout(5*time.Second),
		// A ping waits behind the records that are on their way, so this is more patient than the heartbeats.
		nats.PingInterval(2*time.Second), nats.MaxPingsOutstanding(5), nats.FlusherTimeout(10*time.Second))
	if err != nil {
		return nil, err
	}
	// Ids rise with time, so the oldest link of a site stays the one that speaks for it.
	return &Uplink{c, LinkID(fmt.Sprintf("%016x%s", time.Now().UnixMicro(), randomHex(4))), site, time.Now()}, nil
}

// Age returns how long the link has been open.
func (u *Uplink) Age() time.Duration { return time.Since(u.opened) }

// Beat tells all masters above that the link is up, or is about to close.
func (u *Uplink) Beat(backlog uint64, leaving bool) error {
	err := Topic[LinkBeat]{up(u.site) + "beat"}.Publish(u.Conn, LinkBeat{u.ID, u.home, u.Age(), backlog, leaving})
	if leaving && err == nil {
		err = u.nc.FlushTimeout(time.Second)
	}
	return err
}

// HearLinks passes a site's heartbeats to Sites until c closes.
func (n *Node) HearLinks(c *Conn, site string) error {
	return c.subscribeLink(up(site)+"beat", func(msg *nats.Msg) {
		var beat LinkBeat
		if decodeForeign(msg.Data, &beat) == nil && len(beat.Link) <= 64 && token(string(beat.Link)) == string(beat.Link) {
			n.Sites.Hear(site, beat)
		}
	})
}

// Downward is a subject on which a master asks a site, within MaxRecord.
type Downward[Q, R any] struct{ name string }

// Serve answers on a syndic's link until it closes.
func (e Downward[Q, R]) Serve(u *Uplink, limit int, handle func(context.Context, Q) (R, error)) error {
	return serveLink(u.Conn, down(u.site)+string(u.ID)+"."+e.name, up(u.site), limit, untyped(handle))
}

// Call asks a direct site. If the error is ErrNoService, the request has surely not reached it.
func (e Downward[Q, R]) Call(ctx context.Context, n *Node, site string, request Q) (reply R, err error) {
	link, ok := n.Sites.Link(site)
	if !ok {
		return reply, fmt.Errorf("site %s unreachable: %w", site, ErrNoService)
	}
	return e.CallLink(ctx, n, link, request)
}

// CallLink is Call over one link.
func (e Downward[Q, R]) CallLink(ctx context.Context, n *Node, link SiteLink, request Q) (R, error) {
	reply, err := startLink[R](ctx, n.conn, down(link.Site)+string(link.Link)+"."+e.name, up(link.Site), request)()
	if errors.Is(err, ErrNoService) {
		n.Sites.Hear(link.Site, LinkBeat{Link: link.Link, Leaving: true})
	}
	if err != nil {
		err = fmt.Errorf("site %s: %w", link.Site, err)
	}
	return reply, err
}

// Upward is a subject on which a site asks the master that holds its link, within MaxRecord.
type Upward[Q, R any] struct{ name string }

// Serve answers one site until c closes, one request at a time and in order. A flood thus delays only its own site.
func (e Upward[Q, R]) Serve(c *Conn, site string, handle func(context.Context, Q) (R, error)) error {
	return serveLink(c, up(site)+string(c.home)+"."+e.name, down(site), 1, untyped(handle))
}

// Start sends a request, and returns the function that waits for the reply. That must be called.
func (e Upward[Q, R]) Start(ctx context.Context, u *Uplink, request Q) func() (R, error) {
	return startLink[R](ctx, u.Conn, up(u.site)+string(u.home)+"."+e.name, down(u.site), request)
}

func (c *Conn) subscribeLink(subject string, handle nats.MsgHandler) error {
	sub, err := c.nc.Subscribe(subject, handle)
	if err != nil {
		return err
	}
	return sub.SetPendingLimits(10_000, linkBacklog)
}

func serveLink(c *Conn, subject, replies string, limit int, handle handler) error {
	slots := make(chan struct{}, limit)
	return c.subscribeLink(subject, func(msg *nats.Msg) {
		// NATS does not check a reply subject, and an answer would be written wherever it points.
		if !strings.HasPrefix(msg.Reply, replies+"inbox.") {
			return
		}
		c.take(slots, msg, func(ctx context.Context) {
			body, err := encoded(handle.safely(ctx, c.log, subject, func(into any) error { return decodeForeign(msg.Data, into) }))
			if len(body) > MaxRecord {
				err = fmt.Errorf("an answer of %d bytes is over a link's limit of %d", len(body), MaxRecord)
			}
			answer := &nats.Msg{Subject: msg.Reply, Data: body}
			if err != nil {
				answer.Header, answer.Data = nats.Header{headerError: {"1"}}, []byte(err.Error())
			}
			_ = c.nc.PublishMsg(answer) // the asker notices a closed link itself
		})
	})
}

func startLink[R any](ctx context.Context, c *Conn, subject, replies string, request any) func() (R, error) {
	deadline, ok := ctx.Deadline()
	if !ok {
		deadline = time.Now().Add(DefaultTimeout)
	}
	msg := &nats.Msg{Subject: subject, Reply: replies + "inbox." + randomHex(12)}
	msg.Header = nats.Header{headerTimeout: {fmt.Sprint(time.Until(deadline).Milliseconds())}}
	inbox, err := c.nc.SubscribeSync(msg.Reply)
	if err == nil {
		err = inbox.AutoUnsubscribe(1)
	}
	if err == nil {
		msg.Data, err = encode(request)
	}
	if err == nil {
		err = c.nc.PublishMsg(msg)
	}
	return func() (reply R, _ error) {
		defer func() { _ = inbox.Unsubscribe() }()
		if err != nil {
			return reply, err
		}
		ctx, cancel := context.WithDeadline(ctx, deadline)
		defer cancel()
		answer, err := inbox.NextMsgWithContext(ctx)
		switch {
		case errors.Is(err, nats.ErrNoResponders):
			return reply, ErrNoService
		case err != nil:
			return reply, fmt.Errorf("no answer: %w", err)
		case answer.Header.Get(headerError) != "":
			return reply, Failure(answer.Data[:min(len(answer.Data), 4096)])
		}
		return reply, decodeForeign(answer.Data, &reply)
	}
}
