package input

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/integration/internal/simulated"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

// localClient returns a function that publishes a job as Salt's LocalClient does.
func localClient(t *testing.T, m *harness.Node) func(fields ...any) (jid string, err error) {
	keys, _ := filepath.Glob(m.Path("cache/.*_key"))
	secret, sender := harness.Read(t, keys[0]), simulated.New("tool", m.Address+":"+harness.RetPort)
	return func(fields ...any) (string, error) {
		load := value.NewDict("cmd", "publish", "tgt", "web", "tgt_type", "glob", "fun", "test.ping", "user", "root", "key", secret)
		load.Update(value.NewDict(fields...))
		raw, err := sender.Exchange(t.Context(), value.NewDict("enc", "clear", "version", 3, "load", load))
		reply, understood := raw.Value().(*value.Dict)
		if err != nil || !understood {
			return "", errors.Join(err, fmt.Errorf("LocalClient cannot read the reply %v", raw.Value()))
		} else if reply.Has("error") {
			return "", errors.New(reply.Text("error"))
		}
		return reply.Dict("load").Text("jid"), nil
	}
}

func TestPastTheSizeOfALocalClientsJob(t *testing.T) {
	t.Parallel()
	m, web := cappedMaster(t, "", nil)
	m.AwaitPing("web")
	publish := localClient(t, m)
	for _, size := range []int{4, 100} {
		_, err := publish("arg", value.NewList(mib(size)))
		harness.Check(t, harness.Holds(fmt.Sprint(err), "the job has", "over the limit", "serve large data from salt://"))
	}
	m.AwaitLog("refused a job of Salt's LocalClient", "over the limit")
	jid, err := publish("arg", value.NewList(mib(4)[64<<10:]))
	harness.Check(t, err)
	harness.Await(t, "a job just under the limit", func() error { return harness.Holds(fmt.Sprint(web.Runs(jid), " runs"), "1 runs") })

	_, err = web.Exchange(t.Context(), value.NewDict("enc", "clear", "version", 3, "load", value.NewDict("cmd", "ping", "text", mib(1))))
	harness.Check(t, err)
	m.AwaitLog("not encrypted, and has over 64 KiB")
}

func TestPastTheJobsOfLocalClients(t *testing.T) {
	t.Parallel()
	m, _ := cappedMaster(t, "timeout: 1", nil)
	harness.JoinMute(m)
	publish := localClient(t, m)
	harness.PublishInTurns(t, 64, time.Second, func() (string, error) { return publish("tgt", "web or I@a:b", "tgt_type", "compound") })
}

// saltJob writes a job into Salt's cache, with one return of each minion. The higher its age, the older it is.
func saltJob(t *testing.T, m *harness.Node, age, minions int, result string) string {
	started := time.Now().Add(-time.Duration(age+1) * time.Minute)
	jid := wire.JID(started)
	folder := m.Path("cache/jobs/00/" + jid)
	files := map[string]string{".load.p": string(wire.Marshal(value.NewDict("jid", jid, "fun", "test.echo", "tgt", "*", "user", "root")))}
	for i := range minions {
		files[fmt.Sprint("m", i, "/return.p")] = string(wire.Marshal(value.NewDict("return", result)))
	}
	harness.Write(t, folder, files)
	harness.Check(t, os.Chtimes(filepath.Join(folder, ".load.p"), started, started))
	return jid
}

func TestPastWhatIsTakenOfSaltsHistory(t *testing.T) {
	t.Parallel()
	m := harness.NewMaster(t, harness.Capped(t), "log_level: info\nbus: {max_size: 8}")
	whale, jids := saltJob(t, m, 0, 10, mib(1)), []string(nil)
	for age := range 12 {
		jids = append(jids, saltJob(t, m, 1+age, 9, harness.Noise(100<<10)))
	}
	restart := func(line string, newest int) {
		t.Helper()
		m.Kill()
		harness.Check(t, os.RemoveAll(m.Path("master.console")))
		m.Start().AwaitLog(line)
		listed := m.Run("salt-run", "jobs.list_jobs").Want(0).Out
		for i, jid := range jids {
			if strings.Contains(listed, jid) != (i < newest) {
				t.Fatalf("the jobs are not Salt's %d newest, of %v:\n%s", newest, jids, listed)
			}
		}
	}
	restart("took in Salt's job history", 4)
	m.AwaitLog("left out the oldest of Salt's jobs", "raise bus.max_size", "jobs=8", "alone", whale)

	// Another half with each start would push out the newer jobs, and Natron's own.
	restart("left out the oldest of Salt's jobs", 4)

	m.Configure("test", "log_level: info\nbus: {max_size: 64}")
	restart("took in Salt's job history", len(jids))
	m.Run("salt-run", "jobs.list_jobs").Want(0, whale)
}
