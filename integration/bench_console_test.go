package integration

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

const consoleOptions = `
netapi_enable_clients: [runner, wheel]
sharedsecret: secret
external_auth:
  sharedsecret:
    admin: ['.*', '@runner', '@wheel']
    narrow: [{'web0*': ['.*']}, '@report']
`

// BenchmarkConsole measures each page of the console beside manage.status, on a master that knows 50,000 minions.
// As in BenchmarkReports a thousand are connected. The others have returned a highstate, and 10,000 of them a second
// one of 30 kB. The CPU is that of the master, and of the API or the command.
func BenchmarkConsole(b *testing.B) {
	const size, connected, returns, pending = 50_000, 1000, 10_000, 200
	w := newWorkload(b, harness.NewMaster(b, harness.Natron(b), consoleOptions), connected)
	w.m.Configure("api", "rest_cherrypy: {host: "+w.m.Address+", port: 18000, disable_ssl: True}")
	var ids []subject.MinionID
	for i := range size - len(w.minions) {
		id := fmt.Sprintf("web%05d", i)
		ids = append(ids, id)
		files := knownMinion(id, i)
		if i < pending {
			files["pki/minions_pre/new"+id] = benchKeys()[i%16].Public.PEM
		}
		harness.Write(b, w.m.Dir, files)
	}
	w.m.Quiet = 50 * time.Millisecond
	harness.Check(b, w.start(nil))
	w.connect()
	returnStates(b, w.m, ids, func(i int) wire.Raw { return wire.Marshal(highstateOf(ids[i], i)) })
	job := "/jobs/" + returnStates(b, w.m, ids[len(ids)-returns:], func(int) wire.Raw { return stateRun() })
	api := harness.Beside(w.m, "api", "")
	api.Launch()
	w.m.AwaitRun(0, "failed", "salt-run", "report.fleet", "web00000")

	status := w.median(5, func(c *cost) error {
		_, err := w.command(c, "\n    - ", size, "salt-run", "manage.status")
		return err
	})
	harness.Check(b, status.failure)
	fmt.Printf("\n%-58s %s\n", "manage.status", status)
	base := "http://" + w.m.Address + ":18000/console"
	clients := map[string]*http.Client{}
	for _, user := range []string{"admin", "narrow"} {
		jar, _ := cookiejar.New(nil)
		clients[user] = &http.Client{Jar: jar}
		harness.Await(b, "a login", func() error {
			form := url.Values{"eauth": {"sharedsecret"}, "username": {user}, "password": {"secret"}}
			return pageHolds(clients[user].PostForm(base+"/login", form))("Overview") //nolint:bodyclose // pageHolds does
		})
	}
	for _, page := range []struct {
		user, path, text string
		runs             int
	}{
		{"admin", "", "50,000 minions", 5},
		{"narrow", "", "10,000 minions", 5},
		{"admin", "/minions", "1 to 50 of 50,000", 5},
		{"admin", "/minions?page=900", "44,951 to 45,000", 5},
		{"admin", "/minions?state=failed&tgt=G@role:web", "of 3,900", 5},
		{"narrow", "/minions", "of 10,000", 5},
		{"admin", "/minions/web00100", "part2.conf", 5},
		{"admin", "/failures", "part2.conf", 5},
		{"admin", "/changes", "file.managed", 5},
		{"admin", "/changes?by=state", "file.managed", 1},
		{"admin", "/keys", "1 to 50 of 200", 5},
		{"admin", "/jobs", "state.apply", 5},
		{"admin", "/events", "salt/", 5},
		{"admin", job, "10,000 ok", 1}, // the first look reads every return
		{"admin", job + "?page=100", "4,951 to 5,000", 5},
		{"admin", job + "/minions/" + ids[len(ids)-1], "app-config-7", 5},
	} {
		took := w.median(page.runs, func(c *cost) error {
			before := api.CPU()
			defer func() { c.cpu += api.CPU() - before }()
			return pageHolds(clients[page.user].Get(base + page.path))(page.text) //nolint:bodyclose // pageHolds does
		})
		fmt.Printf("%-7s%-51s %s\n", page.user, "/console"+strings.Replace(page.path, job, "/jobs/JID", 1), took)
		if took.failure != nil {
			b.Error(took.failure)
		}
	}
}

func pageHolds(reply *http.Response, err error) func(text string) error {
	return func(text string) error {
		if err != nil {
			return err
		}
		page, err := io.ReadAll(reply.Body)
		return errors.Join(err, reply.Body.Close(), harness.Holds(string(page), text))
	}
}

// returnStates starts a highstate on minions that are not connected, and hands the master their returns as a bridge would.
func returnStates(b *testing.B, m *harness.Node, ids []subject.MinionID, states func(i int) wire.Raw) subject.JID {
	conn, err := rpc.Dial(m.Path("run"))
	harness.Check(b, err)
	defer conn.Close()
	published, err := subject.Publish.Call(b.Context(), conn, subject.JobRequest{
		Target: subject.ListTarget(ids), Function: wire.Marshal("state.apply"), QueueFor: time.Hour,
	})
	harness.Check(b, err)
	var group errgroup.Group
	group.SetLimit(128)
	for i, id := range ids {
		group.Go(func() error {
			load, _ := wire.Split(wire.Marshal(value.NewDict("id", id, "jid", published.JID, "fun", "state.apply",
				"fun_args", value.NewList(), "return", states(i), "retcode", 0, "success", true)))
			_, err := subject.CmdReturn.Endpoint().Call(b.Context(), conn, subject.MinionRequest{Minion: id, Load: load})
			return err
		})
	}
	harness.Check(b, group.Wait())
	return published.JID
}
