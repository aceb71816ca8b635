package integration

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nkeys"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/version"
)

// workingEstate is a top and a site that are stopped in the midst of their work.
type workingEstate struct {
	t                 *testing.T
	top, site, syndic *harness.Node
}

func layOutWorkingEstate(t *testing.T) workingEstate {
	top := harness.NewMaster(t, harness.Natron(t), `auto_accept: True
order_masters: True
keep_jobs_seconds: 0
reactor_max_age: 0
reactor: ['mark/*': [salt://echo.sls]]
event_return: rawfile_json
event_return_whitelist: ['mark/*']
rawfile_json.filename: @DIR@/sink/events`)
	top.Configure("bus", fmt.Sprintf("bus: {listen: '%s:%s'}", top.Address, harness.BusPort))
	harness.Write(t, top.Dir, map[string]string{
		"states/echo.sls": "echo: {runner.event.send: [args: {tag: 'echo/{{ tag }}', data: {a: 1}}]}", "sink/events": "",
	})
	site := harness.NewMaster(t, harness.Natron(t), "keep_jobs_seconds: 0")
	return workingEstate{t, top, site, harness.NewSyndic(site, "ams", top.Address)}
}

// read takes the next events from an outside reader's durable consumer.
func (e workingEstate) read(count int) (tags []string) {
	key, err := nats.NkeyOptionFromSeed(e.top.Path("reader/kept.nk"))
	harness.Check(e.t, err)
	conn, err := nats.Connect("tls://"+e.top.Address+":"+harness.BusPort, key, nats.RootCAs(e.top.Path("reader/natron-ca.pem")))
	harness.Check(e.t, err)
	defer conn.Close()
	js, err := jetstream.NewWithDomain(conn, "natron")
	harness.Check(e.t, err)
	harness.Await(e.t, "the reader's events", func() error {
		consumer, err := js.CreateOrUpdateConsumer(e.t.Context(), "EVENTS", jetstream.ConsumerConfig{Durable: "kept", FilterSubject: "ev.mark.*"})
		for err == nil && len(tags) < count {
			var msg jetstream.Msg
			if msg, err = consumer.Next(jetstream.FetchMaxWait(time.Second)); err == nil {
				tags = append(tags, strings.TrimPrefix(msg.Subject(), "ev.mark."))
				err = msg.DoubleAck(e.t.Context())
			}
		}
		return err
	})
	return tags
}

// count waits until a master has an event, and returns how many it has under that glob.
func count(m *harness.Node, last, glob string) int {
	m.AwaitRun(0, last, "natron", "events", "--all", last)
	return strings.Count(m.Run("natron", "events", "--all", glob).Want(0).Out, "\n")
}

var keptFolders = map[string][]string{"top": {"pki", "cache/natron", "reader"}, "site": {"pki", "cache/natron"}, "syndic": {"minion-pki"}}

func (e workingEstate) nodes() map[string]*harness.Node {
	return map[string]*harness.Node{"top": e.top, "site": e.site, "syndic": e.syndic}
}

func writeWorkingEstate(t *testing.T, dir string) {
	e := layOutWorkingEstate(t)
	e.top.Start().Run("natron", "reader", "add", "kept", "--dir", e.top.Path("reader")).Want(0)
	mark(e.site.Start(), "private")
	e.top.Admit("ams")
	e.syndic.Start()
	awaitSite(e.top, "ams")
	mark(e.top, "written")
	harness.Await(t, "the sink", func() error { return harness.Holds(harness.Read(t, e.top.Path("sink/events")), "mark/written") })
	equal(t, "the reader's events", fmt.Sprint(e.read(1)), "[written]")
	e.top.Stop()
	harness.Check(t, errors.Join(os.Remove(e.top.Path("sink/events")), os.Mkdir(e.top.Path("sink/events"), 0o755)))
	web := join(t, e.top.Start(), simulate(e.top, "web"))
	send(t, web, "_minion_event", "tag", "large", "data", value.NewDict("text", strings.Repeat("long ", 200_000), "bytes", value.Bytes("\xff")))
	mark(e.top, "unwritten")
	mark(e.site, "carried")
	awaitMarks(t, e.top, "written", "unwritten", "carried")
	e.syndic.Kill() // perhaps before the site has noted that
	equal(t, "reactions", count(e.top, "echo/mark/carried", "echo/*"), 3)
	mark(e.site, "waiting")
	harness.Check(t, os.MkdirAll(dir, 0o755))
	for name, n := range e.nodes() {
		if n.Running() {
			n.Stop()
		}
		archive := append([]string{"-czf", filepath.Join(dir, name+".tgz"), "-C", n.Dir}, keptFolders[name]...)
		harness.Check(t, exec.Command("tar", archive...).Run())
	}
}

// The masters come back under other names and addresses, as containers do. Those files never change.
func TestEveryKeptEstateGoesOnWhereItWas(t *testing.T) {
	t.Parallel()
	if *keepStore {
		writeWorkingEstate(t, "testdata/estates/"+version.Natron)
	}
	dirs, _ := filepath.Glob("testdata/estates/*")
	equal(t, "there is an estate", len(dirs) > 0, true)
	for _, dir := range dirs {
		e := layOutWorkingEstate(t)
		for name, n := range e.nodes() {
			harness.Check(t, exec.Command("tar", "-xzf", filepath.Join(dir, name+".tgz"), "--no-same-owner", "-C", n.Dir).Run())
		}
		startAll([]*harness.Node{e.top, e.site, e.syndic})
		mark(e.site, "new")
		awaitMarks(t, e.top, "written", "unwritten", "carried", "waiting", "new")
		equal(t, "reactions", count(e.top, "echo/mark/new", "echo/*"), 5)
		equal(t, "the reader's events", fmt.Sprint(e.read(4)), "[unwritten carried waiting new]")
		harness.Await(t, "the sink", func() error { return harness.Holds(harness.Read(t, e.top.Path("sink/events")), "mark/new") })
		written := regexp.MustCompile(`"tag": ?"mark/\w+`).FindAllString(harness.Read(t, e.top.Path("sink/events")), -1)
		equal(t, "what the sink has written", strings.ReplaceAll(fmt.Sprint(written), `"tag": "mark/`, ""), "[unwritten carried waiting new]")
		large := e.top.Run("natron", "events", "--all", "--json", "large").Want(0, `"/w=="`).Out
		equal(t, "the large event", strings.Count(large, "long "), 200_000)
		e.top.Run("natron", "status").Want(0)
	}
}

func TestASyndicOfAnotherFormatIsRefusedByName(t *testing.T) {
	t.Parallel()
	top := startSite(t, "top", 1, "", nil)
	key, err := nkeys.CreateUser()
	harness.Check(t, err)
	public, _ := key.PublicKey()
	syndic := simulate(top.Node, "old")
	harness.Check(t, syndic.SignIn(t.Context()))
	answer := send(t, syndic, "_natron_site", "cluster", "secret", "key", public)
	harness.Check(t, harness.Holds(value.Repr(answer), "the syndic old uses format 1", "upgrade the older one"))
}

// A syndic that was linked at the upgrade comes back with the key that it has, and is not asked for its format.
func TestAnOldLinkThatComesBackIsNamed(t *testing.T) {
	t.Parallel()
	top := startSite(t, "top", 1, "", nil)
	grant, key := askForLink(t, top.Admit("old"), "old", "old")
	conn, _ := dialAsSite(t, top.Node, "old", grant, key)
	harness.Await(t, "the warning", func() error {
		harness.Check(t, conn.Publish("up.old.beat", wire.Marshal(value.NewDict("Link", "first"))))
		r := top.Run("natron", "status")
		equal(t, "it warns of a clock", strings.Contains(r.Out+r.Err, "clock"), false)
		return r.Is(1, "the site old does not use this master's format")
	})
}
