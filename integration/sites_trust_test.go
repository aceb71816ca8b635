package integration

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/klauspost/compress/s2"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"
	"github.com/vmihailenco/msgpack/v5"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
)

// askForLink signs in as a syndic would, and asks for a site.
func askForLink(t testing.TB, top *harness.Node, id, name string) (wire.SiteReply, nkeys.KeyPair) {
	t.Helper()
	key, err := nkeys.CreateUser()
	harness.Check(t, err)
	public, _ := key.PublicKey()
	syndic := simulate(top, id)
	harness.Check(t, syndic.SignIn(t.Context()))
	answer, err := syndic.Send(t.Context(), "_natron_site", "format", store.Format, "site", name, "cluster", "secret of "+id, "key", public)
	harness.Check(t, err)
	var grant wire.SiteReply
	harness.Check(t, msgpack.Unmarshal(wire.Marshal(answer), &grant))
	return grant, key
}

// simulatedSite is a link with no site behind it.
type simulatedSite struct {
	*rpc.Uplink
	t     testing.TB
	sent  uint64
	ahead time.Duration // its clock
}

func simulateSite(t testing.TB, top *harness.Node, name string) *simulatedSite {
	t.Helper()
	grant, key := askForLink(t, top.Admit(name), name, name)
	up, err := rpc.DialUp(top.Address+":"+grant.Port, grant.Authority, name, key, hclog.NewNullLogger())
	harness.Check(t, err)
	t.Cleanup(up.Close)
	// natron site accept asks this of every site, and a link that serves nothing would count as gone.
	harness.Check(t, subject.WhyBelow.Serve(up, 1, func(context.Context, subject.MinionID) (subject.Diagnosis, error) {
		return subject.Diagnosis{}, os.ErrNotExist
	}))
	go func() {
		for up.Beat(0, false) == nil {
			time.Sleep(500 * time.Millisecond)
		}
	}()
	harness.Await(t, "the link", func() error {
		start, err := subject.BeginFeed.Start(t.Context(), up, up.ID)()
		if start.Standby {
			return os.ErrNotExist
		}
		return err
	})
	return &simulatedSite{Uplink: up, t: t}
}

// siteEvent returns an event as a site stores it. With a site, it claims to have come through that one.
// dialAsSite returns a plain client with a link's credentials, and the errors that the master tells it of.
func dialAsSite(t testing.TB, top *harness.Node, site string, grant wire.SiteReply, key nkeys.KeyPair) (*nats.Conn, chan error) {
	public, _ := key.PublicKey()
	roots, denied := x509.NewCertPool(), make(chan error, 16)
	roots.AppendCertsFromPEM([]byte(grant.Authority))
	conn, err := nats.Connect("tls://"+top.Address+":"+grant.Port, nats.Nkey(public, key.Sign), nats.Name("site "+site+" "+public), nats.NoReconnect(),
		nats.Secure(&tls.Config{RootCAs: roots}), nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { denied <- err }))
	harness.Check(t, err)
	t.Cleanup(conn.Close)
	return conn, denied
}

func siteEvent(tag, site, sender string, data map[string]any) []byte {
	e := subject.Envelope{Tag: tag, Site: site, Via: site, Sender: sender, Packed: s2.Encode(nil, wire.Marshal(data))}
	return e.Record().Data
}

func (s *simulatedSite) feed(ctx context.Context, events ...[]byte) error {
	var records []store.Record
	for _, data := range events {
		s.sent++
		records = append(records, store.Record{
			ID: store.RecordID{Boot: "run", N: s.sent}, Subject: "ev.x", Data: data, Time: store.TickOf(time.Now().Add(s.ahead)),
		})
	}
	body, err := msgpack.Marshal(records)
	harness.Check(s.t, err)
	_, err = subject.SendFeed.Start(ctx, s.Uplink, subject.FeedBatch{Link: s.ID, Packed: s2.Encode(nil, body)})()
	return err
}

func TestASiteSpeaksOnlyForItself(t *testing.T) {
	t.Parallel()
	top := startSite(t, "top", 1, "", nil)
	ams := startSite(t, "ams", 1, "", top)
	join(t, ams.Node, simulate(ams.Node, "web"))
	join(t, top.Node, simulate(top.Node, "hq"))
	top.AwaitPing("web", "hq")
	events := listen(t, top.Node)
	jid := top.Run("salt", "*", "test.ping", "--show-jid").Want(0).JID()

	for _, name := range []string{"ams", "top"} {
		grant, _ := askForLink(t, top.Admit("thief"), "thief", name)
		equal(t, "the refusal", grant.Refusal, "another site has the name "+name+": set bus.site to a name of its own")
	}
	rogue := simulateSite(t, top.Node, "rogue")
	events.await("natron/site/rogue/new")
	refusals, err := subject.SendInventory.Start(t.Context(), rogue.Uplink, subject.InventoryChange{Link: rogue.ID, Rows: subject.InventoryRows("ams", []subject.SiteMinion{{ID: "planted"}}), Gone: []string{"ams"}})()
	harness.Check(t, err)
	equal(t, "refused rows", len(refusals), 1)
	harness.Check(t, rogue.feed(t.Context(),
		siteEvent("salt/job/"+jid+"/ret/web", "ams", "", map[string]any{"id": "web", "return": "forged"}),
		siteEvent("salt/job/"+jid+"/new", "", "", map[string]any{"forged": 1}),
		siteEvent("app/x", "ams", "web@ams", nil), siteEvent("syndic/ams/app/y", "ams", "", map[string]any{"forged": 1}),
		siteEvent("salt/auth", "", "", nil), []byte("no event"), siteEvent("app/end", "top", "hq", nil)))
	events.await("\napp/x <web@ams@rogue>", "syndic/rogue/salt/auth <@rogue>", "\napp/end <hq@rogue>")
	equal(t, "something forged was stored", strings.Contains(events.String(), "forged") || strings.Contains(events.String(), "\nsalt/auth <@"), false)
	top.Run("salt-run", "jobs.lookup_jid", jid, "--out=txt").Prints(0, "hq: True\nweb: True\n")
	top.Run("salt", "*", "--preview-target").Prints(0, "- hq\n- thief\n- web\n")

	_, err = subject.SendInventory.Start(t.Context(), rogue.Uplink, subject.InventoryChange{Link: rogue.ID, Rows: subject.InventoryRows("plain", []subject.SiteMinion{{ID: "planted"}})})()
	harness.Check(t, err)

	// With a plain client, its credentials open its own subjects and nothing else.
	grant, key := askForLink(t, top.Admit("plain"), "plain", "plain")
	top.AwaitRun(2, "", "salt", "*@plain", "--preview-target")
	conn, denied := dialAsSite(t, top.Node, "plain", grant, key)
	for _, subject := range []string{">", "down.ams.>", "down.*.>", "up.ams.>", "ev.>", "_INBOX.>", "offers"} {
		_, err := conn.SubscribeSync(subject)
		harness.Check(t, err)
		harness.Check(t, harness.Holds((<-denied).Error(), "Permissions Violation"))
	}
	for _, subject := range []string{"svc.any.jobs.publish", "up.ams.beat", "ev.app", "$JS.natron.API.STREAM.DELETE.EVENTS", "in.EVENTS.ev.x", "in.2.LOG.ev.x"} {
		harness.Check(t, conn.Publish(subject, nil))
		harness.Check(t, harness.Holds((<-denied).Error(), "Permissions Violation"))
	}
	top.Run("salt-key", "-y", "-d", "plain,rogue").Want(0)
	<-rogue.Done()
	harness.Await(t, "the link to be cut", func() error { return harness.Holds(conn.Status().String(), "CLOSED") })
	harness.Await(t, "the site to be forgotten", func() error {
		return harness.Holds(top.Run("salt-key", "-L").Err, "in 1 site")
	})
}

func TestASiteThatFloodsSlowsOnlyItself(t *testing.T) {
	t.Parallel()
	top := layOutSite(t, "top", 1, "", nil)
	top.Configure("bus", fmt.Sprintf("bus: {listen: '%s:%s', max_size: 128}", top.Address, harness.BusPort))
	top.Programs = harness.Capped(t)
	ams := startSite(t, "ams", 1, "", top.start("top", nil))
	join(t, ams.Node, simulate(ams.Node, "web"))
	top.AwaitPing("web")
	jid := top.Run("salt", "web", "test.ping", "--show-jid").Want(0).JID()
	loud, noise := simulateSite(t, top.Node, "loud"), siteEvent("noise", "", "", map[string]any{"a": strings.Repeat("x", 700_000)})
	harness.Await(t, "the flood to be held back", func() error {
		return harness.Holds(fmt.Sprint(loud.feed(t.Context(), noise, noise, noise, noise, noise, noise, noise, noise)), "over its share")
	})
	top.Run("salt", "web", "test.ping").Want(0)
	top.Run("salt-run", "jobs.lookup_jid", jid).Want(0, "True")
}

func TestSyndicsThatAreRefusedAreToldWhy(t *testing.T) {
	t.Parallel()
	top := layOutSite(t, "top", 1, "", nil)
	top.Configure("bus", fmt.Sprintf("bus: {listen: '%s:%s', sites: [ams]}", top.Address, harness.BusPort))
	ams, lon := layOutSite(t, "ams", 1, "", top), layOutSite(t, "lon", 1, "", top)
	loop := harness.NewSyndic(top.Node, "loop", ams.Address)
	ams.start("ams", top.start("top", nil))
	lon.Start()
	lon.syndics[0].Start().AwaitLog("lon is not admitted")
	ams.Admit("loop")
	loop.Start().AwaitLog("the hierarchy has a loop", "ams")

	plain := startMaster(t, "")
	grant, _ := askForLink(t, plain, "any", "")
	harness.Check(t, harness.Holds(grant.Refusal, "order_masters"))
	plain.Run("salt-syndic").Want(1, "syndic_master is not set")
}
