package integration

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/vmihailenco/msgpack/v5"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

func dialSocket(t *testing.T, m *harness.Node, name string) net.Conn {
	t.Helper()
	conn, err := net.Dial("unix", m.Path("run/"+name))
	harness.Check(t, err)
	harness.Check(t, conn.SetDeadline(time.Now().Add(harness.Patience)))
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func TestEventSockets(t *testing.T) {
	t.Parallel()
	for _, lengths := range []bool{false, true} {
		m := startMaster(t, fmt.Sprint("event_socket_lengths: ", lengths))
		for name, mode := range map[string]fs.FileMode{"master_event_pub.ipc": 0o660, "master_event_pull.ipc": 0o600} {
			info, err := os.Stat(m.Path("run/" + name))
			harness.Check(t, err)
			equal(t, "the mode of "+name, info.Mode().Perm(), mode)
		}
		dialSocket(t, m, "master_event_pub.ipc") // one that never reads holds up nobody
		reader, writer := msgpack.NewDecoder(dialSocket(t, m, "master_event_pub.ipc")), dialSocket(t, m, "master_event_pull.ipc")
		data := wire.MarshalModern(value.NewDict("text", "é", "bytes", value.Bytes("\xff"), "large", strings.Repeat("x", 1<<20)))
		for _, tag := range []string{"app/plain", "app/with length"} {
			message := wire.MarshalModern(value.NewDict("head", value.NewDict(), "body", append([]byte(tag+"\n\n"), data...)))
			if tag != "app/plain" {
				message = append(binary.BigEndian.AppendUint32(nil, uint32(len(message))), message...)
			}
			_, err := writer.Write(message)
			harness.Check(t, err)
			length := make([]byte, 4)
			if lengths {
				harness.Check(t, reader.ReadFull(length))
			}
			raw, err := reader.DecodeRaw()
			harness.Check(t, err)
			equal(t, "the length is given", int(binary.BigEndian.Uint32(length)) == len(raw), lengths)
			var frame map[string]any
			harness.Check(t, msgpack.Unmarshal(raw, &frame))
			gotTag, body, _ := bytes.Cut(frame["body"].([]byte), []byte("\n\n"))
			var got map[string]any
			harness.Check(t, msgpack.Unmarshal(body, &got))
			equal(t, "the event", fmt.Sprintf("%s %#v %#v %d", gotTag, got["text"], got["bytes"], len(got["large"].(string))), tag+` "é" []byte{0xff} 1048576`)
		}
		_, err := writer.Write([]byte("not an event"))
		harness.Check(t, err)
		m.AwaitLog("expected an event of up to 64 MiB")
		equal(t, "exit status", m.Stop(), 0)
		left, _ := filepath.Glob(m.Path("run/*.ipc"))
		equal(t, "sockets left", len(left), 0)
	}
}

func TestEventSocketGivesReturnsThatAreNotStored(t *testing.T) {
	t.Parallel()
	m := startMaster(t, "job_cache: False")
	fleet(t, m, 1)
	earlier := m.Run("salt", "*", "test.ping", "--show-jid").Want(0).JID()
	reader := msgpack.NewDecoder(dialSocket(t, m, "master_event_pub.ipc"))
	jid := m.Run("salt", "*", "test.ping", "--show-jid").Want(0).JID()
	for missing := map[string]bool{"salt/job/" + jid + "/new": true, "salt/job/" + jid + "/ret/m0000": true}; len(missing) > 0; {
		var frame struct {
			Body []byte `msgpack:"body"`
		}
		harness.Check(t, reader.Decode(&frame))
		tag, _, _ := strings.Cut(string(frame.Body), "\n\n")
		equal(t, "a return from before the connection", strings.Contains(tag, earlier+"/ret/"), false)
		delete(missing, tag)
	}
}

func TestClearPublishNeedsTheRootKey(t *testing.T) {
	t.Parallel()
	m := startMaster(t, "publisher_acl_blacklist: {modules: [cmd.run]}\nkeep_jobs_seconds: 3600")
	web := join(t, m, simulate(m, "web"))
	m.AwaitConnected(1)
	keys, _ := filepath.Glob(m.Path("cache/.*_key"))
	info, err := os.Stat(keys[0])
	harness.Check(t, err)
	equal(t, "the key file's mode", info.Mode(), 0o600)
	secret := harness.Read(t, keys[0])
	publish := func(fields ...any) *value.Dict {
		load := value.NewDict("cmd", "publish", "tgt", "*", "tgt_type", "glob", "fun", "test.ping", "arg", value.NewList(), "ret", "", "jid", "", "user", "root", "key", secret)
		load.Update(value.NewDict(fields...))
		reply, err := web.Exchange(t.Context(), value.NewDict("enc", "clear", "version", 3, "load", load))
		harness.Check(t, err)
		return reply.Value().(*value.Dict)
	}
	for _, wrong := range []any{nil, "", "x", secret[1:], secret + "x", true} {
		equal(t, "a wrong secret", publish("key", wrong).Dict("error").Text("name"), "AuthenticationError")
	}
	equal(t, "a barred function", publish("fun", "cmd.run").Dict("error").Text("name"), "AuthorizationError")
	for name, given := range map[string]any{"eauth": "pam", "token": "abc", "auth_list": value.NewList("test.*")} {
		harness.Check(t, harness.Holds(publish("kwargs", value.NewDict(name, given)).Text("error"), "takes no "+name))
	}
	equal(t, "no match", value.Repr(publish("tgt", "none").Dict("load").Get("minions")), "[]")
	m.Run("salt-run", "jobs.list_jobs", "search_function=test.*,cmd.*", "--out=json").Prints(0, "{}\n")

	answer := publish("arg", value.NewList(strings.Repeat("x", 100_000)), "kwargs", value.NewDict("metadata", value.NewDict("by", "tool"))).Dict("load")
	equal(t, "the minions", value.Repr(answer.Get("minions")), "['web']")
	m.AwaitRun(0, "True", "salt-run", "jobs.lookup_jid", answer.Text("jid"))
	m.Run("salt-run", "jobs.list_job", answer.Text("jid")).Want(0, "by:", "tool")
	harness.Await(t, "the copy in Salt's job cache", func() error {
		copies, _ := filepath.Glob(m.Path("cache/jobs/*/*/web/return.p"))
		return harness.Holds(fmt.Sprint(len(copies), " copies"), "1 copies")
	})
	loads, _ := filepath.Glob(m.Path("cache/jobs/*/*/.load.p"))
	equal(t, "jobs in Salt's cache", len(loads), 1)
	equal(t, "the secret is in the cache or the log", strings.Contains(harness.Read(t, loads[0])+m.Log(), secret), false)

	// The secret outlasts a restart unless others could read it, and an old copy goes.
	m.Stop()
	harness.Check(t, os.Chtimes(loads[0], time.Time{}, time.Now().Add(-2*time.Hour)))
	m.Configure("loop", "loop_interval: 1")
	m.Start()
	equal(t, "the secret after a restart", harness.Read(t, keys[0]), secret)
	harness.Await(t, "the old copy to go", func() error { _, err := os.Stat(loads[0]); return harness.Holds(fmt.Sprint(err), "no such file") })
	m.Stop()
	harness.Check(t, os.Chmod(keys[0], 0o644))
	m.Start()
	equal(t, "a secret that was readable is kept", harness.Read(t, keys[0]) == secret, false)
}

// tool is an in-house tool. It runs as an execution module, since that finds Salt's library wherever Salt is installed.
const tool = `
import time, salt.client, salt.config, salt.utils.event

def run(folder):
    opts = salt.config.master_config(folder + "/master")
    events = salt.utils.event.get_event("master", opts=opts, sock_dir=opts["sock_dir"], listen=True)
    local = salt.client.LocalClient(folder + "/master")
    seen = {"cmd": local.cmd("*", "test.echo", ["hi"]), "grain": local.cmd("id:web", "test.arg", kwarg={"a": 1}, tgt_type="grain")["web"]["kwargs"]["a"]}
    seen["iter"] = [list(r) for r in local.cmd_iter(["web"], "test.ping", tgt_type="list")]
    jid = local.cmd_async("web", "test.echo", ["later"])
    seen["event"] = events.get_event(wait=60, tag="salt/job/%s/ret/" % jid)["return"]
    while not local.get_cache_returns(jid):
        time.sleep(0.05)
    seen["cache"] = local.get_cache_returns(jid)
    events.fire_event({"step": 1}, "tool/done")
    seen["fired"] = events.get_event(wait=60, tag="tool/done")["step"]
    return seen
`

func TestSaltsOwnClientsWork(t *testing.T) {
	t.Parallel()
	for _, salt := range harness.Salts(t) {
		t.Run(salt.Name, func(t *testing.T) {
			m := startMaster(t, fmt.Sprint("event_socket_lengths: ", strings.HasPrefix(salt.Name, "3006")))
			harness.NewMinion(t, harness.Natron(t), "web", "", m).Start()
			m.AwaitPing("web")
			host := harness.NewMinion(t, salt, "host", "", m)
			harness.Write(t, host.Dir, map[string]string{"modules/tool.py": tool})
			host.Run("salt-call", "--local", "-m", host.Path("modules"), "tool.run", m.Dir, "--out=json", "--out-indent=-1").Prints(0,
				`{"local": {"cmd": {"web": "hi"}, "grain": 1, "iter": [["web"]], "event": "later", "cache": {"web": {"ret": "later"}}, "fired": 1}}`+"\n")
			host.Run("salt", "-c", m.Dir, "*", "test.ping").Prints(0, "web:\n    True\n")
			host.Run("salt", "-c", m.Dir, "web", "cmd.run", "exit 3").Want(1, "non-zero exit code")
			host.Run("salt", "-c", m.Dir, "none", "test.ping").Want(2, "No minions matched")
			host.Run("salt", "-c", m.Dir, "-b", "1", "*", "test.echo", "batch").Want(0, "Executing run on ['web']", "batch")
			host.Run("salt", "-c", m.Dir, "web", "test.sleep", "3", "-t", "1").Want(0, "True")
			harness.NewMinion(t, harness.Natron(t), "web2", "", m).Start()
			m.AwaitPing("web2")
			batches := host.Run("salt", "-c", m.Dir, "-b", "1", "web*", "test.echo", "my turn").Want(0)
			equal(t, "minions of Salt's own batch", strings.Count(batches.Out, "my turn"), 2)
		})
	}
}

// saltHistory is the job cache that a release of Salt has written, and what its jobs.list_job says of each job.
type saltHistory struct {
	Files map[string][]byte
	Jobs  map[string]map[string]any
}

const saltHistoryFile = "testdata/job_history.json"

func recordSaltHistory(t *testing.T, salt harness.Programs) saltHistory {
	m := harness.NewMaster(t, salt, "auto_accept: True").Start()
	web := harness.NewMinion(t, harness.Natron(t), "web.example", "", m).Start()
	m.AwaitPing(web.ID)
	h := saltHistory{map[string][]byte{}, map[string]map[string]any{}}
	for _, words := range [][]string{{"test.echo", "é"}, {"cmd.run", "exit 3"}, {"state.single", "test.succeed_without_changes", "x", "--metadata={by: tool}"}} {
		jid := m.Run("salt", append([]string{"--show-jid", "web*"}, words...)...).JID()
		var job map[string]any
		m.Run("salt-run", "jobs.list_job", jid, "--out=json").Want(0).JSON(&job)
		h.Jobs[jid] = job
		loads, _ := filepath.Glob(m.Path("cache/jobs/*/*/jid"))
		for _, path := range loads {
			if harness.Read(t, path) != jid {
				continue
			}
			harness.Check(t, filepath.WalkDir(filepath.Dir(path), func(path string, entry fs.DirEntry, err error) error {
				if err == nil && !entry.IsDir() {
					h.Files[strings.TrimPrefix(path, m.Dir+"/")], err = os.ReadFile(path)
				}
				return err
			}))
		}
	}
	return h
}

// TestSaltsHistoryIsTakenIn also records the caches anew, with -record.
func TestSaltsHistoryIsTakenIn(t *testing.T) {
	t.Parallel()
	releases := map[string]saltHistory{}
	if *record {
		for _, salt := range harness.Salts(t) {
			releases[salt.Name] = recordSaltHistory(t, salt)
		}
		text, err := json.MarshalIndent(releases, "", " ")
		harness.Check(t, err)
		harness.Check(t, os.WriteFile(saltHistoryFile, append(text, '\n'), 0o644))
	}
	harness.Check(t, json.Unmarshal([]byte(harness.Read(t, saltHistoryFile)), &releases))
	m := harness.NewMaster(t, harness.Natron(t), "log_level: info")
	harness.Write(t, m.Dir, map[string]string{"cache/jobs/00/damaged/.load.p": "\xc1", "cache/jobs/00/never-started/jid": "1"})
	for _, h := range releases {
		for path, content := range h.Files {
			harness.Write(t, m.Dir, map[string]string{path: string(content)})
		}
	}
	m.Start().AwaitLog("took in Salt's job history", "jobs=9", "00/damaged/.load.p")
	m.Stop()
	m.Start()
	for release, h := range releases {
		for jid, want := range h.Jobs {
			var got map[string]any
			m.Run("salt-run", "jobs.list_job", jid, "--out=json").Want(0).JSON(&got)
			equal(t, "the states, which Salt lacks", fmt.Sprint(got["States"]), "map[web.example:returned]")
			delete(got, "States")
			if diff := cmp.Diff(want, got); diff != "" {
				t.Errorf("a job of %s:\n%s", release, diff)
			}
			m.Run("salt-run", "jobs.list_jobs").Want(0, jid)
			equal(t, "an old job is an event", strings.Contains(m.Run("natron", "events", "--all", "salt/job/*").Want(0).Out, jid), false)
		}
	}
	equal(t, "times that the history is taken in", strings.Count(m.Log(), "took in Salt's job history"), 1)
}
