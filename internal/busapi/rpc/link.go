package rpc

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"
)

// A syndic is a plain client of one master above. It may publish under up.SITE
// and subscribe under down.SITE, and the site's name is always taken from there.

func up(site string) string   { return "up." + Token(site) + "." }
func down(site string) string { return "down." + Token(site) + "." }

// linkBacklog bounds the bytes that may wait for one subscription of a link.
const linkBacklog = 32 << 20

// LinkSilence is how long a link may go unheard before it counts as lost.
const LinkSilence = 3500 * time.Millisecond

// maxLinkError bounds the text of an error from the other end of a link.
const maxLinkError = 4096

// LinkSubjects returns the wildcards under which a site may publish and subscribe.
func LinkSubjects(site string) (publish, subscribe string) { return up(site) + ">", down(site) + ">" }

// LinkUser names a link's connection by all that its rights depend on.
func LinkUser(site, publicKey string) string { return "site " + site + " " + publicKey }

// Uplink is a syndic's end of a link. It does not reconnect: a new connection is a new link.
type Uplink struct {
	*Conn
	ID     LinkID
	site   string
	opened time.Time
}

// DialUp connects to a master's bus.listen as a site.
func DialUp(address, authority, site string, key nkeys.KeyPair, log hclog.Logger) (*Uplink, error) {
	public, _ := key.PublicKey() // options says so if there is none
	options, err := Credentials{Authority: authority, Key: key}.options()
	if err != nil {
		return nil, err
	}
	c, err := Connect(log, nil, "tls://"+address, append(options, nats.Name(LinkUser(site, public)), nats.NoReconnect(),
		// A ping waits behind the records that are on their way, so this is more patient than the heartbeats.
		nats.PingInterval(2*time.Second), nats.MaxPingsOutstanding(5), nats.FlusherTimeout(10*time.Second))...)
	if err != nil {
		return nil, err
	}
	// Ids rise with time, so the oldest link of a site stays the one that speaks for it.
	return &Uplink{c, LinkID(fmt.Sprintf("%016x%s", time.Now().UnixMicro(), RandomHex(4))), site, time.Now()}, nil
}

// Age returns how long the link has been open.
func (u *Uplink) Age() time.Duration { return time.Since(u.opened) }

// Beat tells all masters above that the link is up, or is about to close.
func (u *Uplink) Beat(backlog uint64, leaving bool) error {
	err := Topic[LinkBeat]{up(u.site) + "beat"}.Publish(u.Conn, LinkBeat{
		Link: u.ID, Holder: u.Home(), Age: u.Age(), Backlog: backlog, Now: time.Now(), Format: Format, Leaving: leaving,
	})
	if leaving && err == nil {
		err = u.nc.FlushTimeout(time.Second)
	}
	return err
}

// Downward is a subject on which a master asks a site, within MaxPayload.
type Downward[Q, R any] struct{ name string }

// NewDownward declares such a subject.
func NewDownward[Q, R any](name string) Downward[Q, R] { return Downward[Q, R]{name} }

// Call asks a site over one of its links. If the error is ErrNoService, the request has surely not reached it.
func (e Downward[Q, R]) Call(ctx context.Context, c *Conn, site string, link LinkID, request Q) (R, error) {
	return startLink[R](ctx, c, down(site)+string(link)+"."+e.name, up(site), request)()
}

// Serve answers on a syndic's link until it closes.
func (e Downward[Q, R]) Serve(u *Uplink, limit int, handle func(context.Context, Q) (R, error)) error {
	return serveLink(u.Conn, down(u.site)+string(u.ID)+"."+e.name, up(u.site), limit, untyped(handle))
}

// Upward is a subject on which a site asks the master that holds its link, within MaxPayload.
type Upward[Q, R any] struct{ name string }

// NewUpward declares such a subject.
func NewUpward[Q, R any](name string) Upward[Q, R] { return Upward[Q, R]{name} }

// Serve answers one site until c closes, one request at a time and in order. A flood thus delays only its own site.
func (e Upward[Q, R]) Serve(c *Conn, site string, handle func(context.Context, Q) (R, error)) error {
	return serveLink(c, up(site)+string(c.Home())+"."+e.name, down(site), 1, untyped(handle))
}

// Start sends a request, and returns the function that waits for the reply. That must be called.
func (e Upward[Q, R]) Start(ctx context.Context, u *Uplink, request Q) func() (R, error) {
	return startLink[R](ctx, u.Conn, up(u.site)+string(u.Home())+"."+e.name, down(u.site), request)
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
			body, err := handle.run(ctx, c.log, subject, func(into any) error { return DecodeForeign(msg.Data, into) })
			if len(body) > MaxPayload {
				err = fmt.Errorf("an answer of %d bytes is over a link's limit of %d", len(body), MaxPayload)
			}
			answer := &nats.Msg{Subject: msg.Reply, Data: body}
			if err != nil {
				setError(answer, err)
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
	msg := &nats.Msg{Subject: subject, Reply: replies + "inbox." + RandomHex(12)}
	msg.Header = nats.Header{headerTimeout: {fmt.Sprint(time.Until(deadline).Milliseconds())}}
	inbox, err := c.nc.SubscribeSync(msg.Reply)
	if err == nil {
		err = inbox.AutoUnsubscribe(1)
	}
	if err == nil {
		msg.Data, err = Encode(request)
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
			answer.Data = answer.Data[:min(len(answer.Data), maxLinkError)]
			return reply, errorOf(answer)
		}
		return reply, DecodeForeign(answer.Data, &reply)
	}
}

// LinkID names one connection of a syndic to the level above.
type LinkID string

// LinkBeat is a syndic's heartbeat.
type LinkBeat struct {
	Link    LinkID
	Holder  BootID        // the master that it is connected to
	Age     time.Duration // of the link, by the syndic's clock
	Backlog uint64        // records that wait to go up
	Now     time.Time     // only to warn of a clock that is off
	Format  int           // of its syndic, which reconnects with its old key after the master above has been upgraded
	Leaving bool
}

// HearLinks calls hear for each heartbeat of a site's links, until c closes.
func HearLinks(c *Conn, site string, hear func(LinkBeat)) error {
	return c.subscribeLink(up(site)+"beat", func(msg *nats.Msg) {
		var beat LinkBeat
		if DecodeForeign(msg.Data, &beat) == nil && len(beat.Link) <= 64 &&
			Token(string(beat.Link)) == string(beat.Link) {
			hear(beat)
		}
	})
}
