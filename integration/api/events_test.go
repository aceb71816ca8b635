package api

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/integration/internal/simulated"
	"github.com/natron-salt/natron/internal/python/value"
)

var jidPattern = regexp.MustCompile(`\b\d{20}\b`)

// run starts a job as root, waits for it, and returns its id.
func (s *site) run(args ...string) string {
	s.T.Helper()
	return s.Run("salt", append(args, "--show-jid")...).Want(0).JID()
}

func (s *site) fire(tag, data string) {
	s.T.Helper()
	s.Run("salt-run", "event.send", tag, data).Want(0)
}

// idOf returns the id of the event that holds a text.
func (st *stream) idOf(text string) string {
	st.t.Helper()
	st.await(text)
	var id string
	harness.Await(st.t, "the event's id", func() error {
		_, rest, _ := strings.Cut(st.String(), text)
		_, rest, _ = strings.Cut(rest, "\nid: ")
		id, _, _ = strings.Cut(rest, "\n")
		return harness.Holds(rest, "\n")
	})
	return id
}

const viewers = users + `    narrow: [test.ping, test.echo]
    reader: ['@jobs', {'web*': [test.ping, test.echo]}]
    owner: [{'web*': ['.*']}, test.ping]
    keeper: ['@key', test.ping]
`

// A narrowly permitted user does not see other people's returns.
func TestUsersSeeOnlyWhatTheirGrantsCover(t *testing.T) {
	t.Parallel()
	for _, options := range []string{"job_cache: True\n", "job_cache: False\n"} {
		t.Run(options[:len(options)-1], func(t *testing.T) {
			t.Parallel()
			s := startSite(t, options+viewers, "")
			web1, _, db1 := s.fleet()
			tokens, streams := map[string]string{}, map[string]*stream{}
			for _, user := range []string{"admin", "narrow", "reader", "owner", "keeper"} {
				tokens[user] = s.login(user)
				streams[user] = s.listen(tokens[user])
			}
			echo := s.run("*", "test.echo", "root's echo")
			pillar := s.run("*", "pillar.items", "root's pillar")
			s.Run("salt-run", "jobs.lookup_jid", pillar).Want(0)
			s.Run("salt-run", "test.arg", "root's runner").Want(0)
			s.post(tokens["narrow"], "/", local("db1", "test.echo", `"narrow's echo"`)).want(200, "narrow's echo")
			s.post(tokens["admin"], "/hook/deploy", `{"key": "hook's secret"}`).want(200)
			s.minion("new1")
			for id, minion := range map[string]*simulated.Minion{"web1": web1, "db1": db1} {
				_, err := minion.Send(t.Context(), "_minion_event", "tag", "app/"+id, "data", value.NewDict("text", "from "+id))
				harness.Check(t, err)
			}
			for user, token := range tokens { // once each has seen this, it has been shown all that came before
				jid := jidPattern.FindString(s.post(token, "/minions", `{"tgt": "web1", "fun": "test.ping"}`).want(202).body)
				streams[user].await("salt/job/"+jid+"/new", "salt/job/"+jid+"/ret/web1")
			}
			all := []string{
				echo + "/ret/web1", echo + "/ret/db1", pillar + "/ret/web1", pillar + "/ret/db1", "root's runner", "narrow's echo",
				"hook's secret", "from web1", "from db1", "tag: salt/auth", "natron/audit/",
			}
			for user, sees := range map[string][]string{
				"admin":  all,
				"narrow": {"narrow's echo"},
				"reader": {echo + "/ret/web1"},
				"owner":  {echo + "/ret/web1", pillar + "/ret/web1", "from web1"},
				"keeper": {"tag: salt/auth"},
			} {
				streams[user].await(sees...)
				for _, part := range all {
					if !strings.Contains(strings.Join(sees, "\n"), part) {
						lacks(t, user+"'s stream", streams[user].String(), part)
					}
				}
			}
			lacks(t, "reader's stream", streams["reader"].String(), "root's pillar", "db1")
			streams["reader"].await(`"tgt": ["web1", "web2"]`)
		})
	}
}

func TestUsersSeeOnlyTheJobsThatTheirGrantsCover(t *testing.T) {
	t.Parallel()
	s := startSite(t, viewers, "")
	s.fleet()
	admin, reader := s.login("admin"), s.login("reader")
	echo, pillar := s.run("*", "test.echo", "root's echo"), s.run("*", "pillar.items", "root's pillar")
	lookup := s.Run("salt-run", "jobs.list_job", pillar, "--show-jid").Want(0, "root's pillar").JID()
	own := jidPattern.FindString(s.post(reader, "/minions", `{"tgt": "web1", "fun": "test.echo", "arg": ["mine"]}`).want(202).body)

	s.get(admin, "/jobs").want(200, echo, pillar, own, "root's pillar")
	s.get(admin, "/jobs/"+pillar).want(200, `"db1": ["pillar.items"`)
	s.get(reader, "/jobs").want(200, echo, own).lacks("root's pillar", "db1")
	s.get(reader, "/jobs/"+echo).want(200, `"web1": ["test.echo"`, `"Minions": ["web1", "web2"]`).lacks("db1")
	s.get(reader, "/jobs/"+pillar).want(200, "no job with this jid").lacks("pillar.items", "web1")
	s.get(reader, "/jobs/"+lookup).want(200).lacks("root's pillar")
	for _, call := range []string{
		`"jobs.lookup_jid", "jid": "%s", "missing": true`, `"jobs.lookup_jid", "arg": ["%s"]`, `"jobs.print_job", "jid": "%s"`, `"jobs.exit_success", "jid": "%s"`,
		`"jobs.list_job", "jid": "%s", "full_return": true`, `"jobs.list_jobs_filter", "count": 100, "outputter": "%s"`, `"jobs.last_run", "function": "pillar.*", "outputter": "%s"`,
	} {
		for _, jid := range []string{echo, pillar, lookup} {
			body := `{"client": "runner", "fun": ` + fmt.Sprintf(call, jid) + `}`
			s.post(reader, "/", body).want(200).lacks("root's pillar", "db1", "VALUE_TRIMMED", "Exception")
		}
	}

	// A result that was stored whole is narrowed when it is read.
	later := jidPattern.FindString(s.post(reader, "/", `{"client": "runner_async", "fun": "jobs.lookup_jid", "jid": "`+echo+`"}`).want(200).body)
	harness.Await(t, "the runner's result", func() error { return s.get(reader, "/jobs/"+later).is(200, `"web1": ["test.echo"`) })
	s.get(reader, "/jobs/"+later).lacks("db1")

	// The id of another's job gives no way to its returns, and find_job works for one's own job only.
	s.post(reader, "/", `{"client": "local", "tgt": "web1", "fun": "test.ping", "jid": "`+pillar+`"}`).want(409).lacks("root's pillar")
	s.post(reader, "/", `{"client": "local", "tgt": "web1", "fun": "test.ping", "jid": "20200101000000000001", "full_return": true}`).want(200, "20200101000000000001")
	s.post(reader, "/", `{"client": "local", "tgt": "web1", "fun": "test.ping", "jid": "29990101000000000001"}`).want(409, "in the past")
	s.post(reader, "/", local("web1", "saltutil.find_job", `"`+own+`"`)).want(200)
	s.post(reader, "/", local("db1", "saltutil.find_job", `"`+own+`"`)).want(401)
	s.post(reader, "/", local("web1", "saltutil.find_job", `"`+pillar+`"`)).want(401)
}

func TestStreamResumesAndOutlivesTheMaster(t *testing.T) {
	t.Parallel()
	s := startSite(t, users, "")
	web1 := s.minion("web1")
	token := s.login("admin")
	first := s.listen(token)
	s.fire("step/1", "{n: 1}")
	id := first.idOf("tag: step/1\n")
	_, line, _ := strings.Cut(first.String(), "tag: step/1\ndata: ")
	var event struct {
		Tag  string
		Data struct{ N int }
	}
	if line, _, _ = strings.Cut(line, "\n"); json.Unmarshal([]byte(line), &event) != nil || event.Tag != "step/1" || event.Data.N != 1 {
		t.Fatalf("the event's data is %s", line)
	}
	first.stop()
	s.fire("step/2", "{}")
	second := s.listen(token, "Last-Event-ID", id)
	second.await("tag: step/2\n")

	_, err := web1.Send(t.Context(), "_minion_event", "tag", "a\ndata: forged\n\ntag: salt/key", "data", value.NewDict())
	harness.Check(t, err)
	s.Stop()
	s.get(token, "/stats").want(503, "Salt Master is not available")
	s.Start()
	s.fire("step/3", "{}")
	second.await("tag: step/3\n", "forged")
	s.get(token, "/stats").want(200, `"Open Streams": 1`)
	lacks(t, "the resumed stream", second.String(), "tag: step/1\n", "natron/missed", "\ndata: forged", "\ntag: salt/key")
	if n := strings.Count(second.String(), "tag: step/2\n"); n != 1 {
		t.Errorf("step/2 came %d times", n)
	}

	s.do("GET", "/events", "", tokenHeader, token, "Last-Event-ID", "17").want(400, "Last-Event-ID")
	s.listen(token, "Last-Event-ID", "0123456789ab-0000000000000001.1.0").await("tag: natron/missed", "tag: step/1\n", "tag: step/3\n")
	s.post(token, "/logout", "").want(200, "Your token has been cleared")
	second.awaitEnd()
	s.get(token, "/stats").want(401)
}

// A token of one master's API works on another's.
func TestTokenWorksOnEveryMaster(t *testing.T) {
	t.Parallel()
	masters := harness.NewCluster(t, 2, allClients+users+"token_expire_user_override: {sharedsecret: [admin]}", "")
	a, b := serve(masters[0], ""), serve(masters[1], "")
	harness.AwaitCluster(masters...)
	a.minion("web1")
	b.AwaitPing("web1")
	token := a.login("admin")
	b.post(token, "/", local("web1", "test.ping", "")).want(200, `"web1": true`)

	before := a.listen(token)
	a.fire("step/1", "{}")
	id := before.idOf("tag: step/1\n")
	a.fire("step/2", "{}")
	awaitEvent(b.Node, "step/2")
	spare := a.login("admin")
	a.Kill()
	after := b.listen(token, "Last-Event-ID", id)
	after.await("tag: step/2\n")
	lacks(t, "the stream on the other master", after.String(), "tag: step/1\n", "natron/missed")

	// A token that is revoked while a master is away ends there too.
	b.post(token, "/logout", "").want(200)
	a.Start()
	harness.Await(t, "the revocation to arrive", func() error { return a.get(token, "/stats").is(401) })
	a.get(spare, "/stats").want(200)
	lacks(t, "the list of tokens", b.Run("natron", "tokens").Want(0, "admin", "sharedsecret", "127.0.0.1").Out, spare[:12])
	b.Run("natron", "tokens", "--revoke-user", "admin").Want(0, "revoked 1 token")
	harness.Await(t, "the revocation to arrive", func() error { return a.get(spare, "/stats").is(401) })
	b.Run("natron", "tokens", "--revoke-user", "admin").Want(1, "no such token")

	brief := a.do("POST", "/login", `{"eauth": "sharedsecret", "username": "admin", "password": "`+secret+`", "token_expire": 1}`).want(200).header.Get(tokenHeader)
	harness.Await(t, "the token to expire", func() error { return a.get(brief, "/stats").is(401) })
	other := a.do("POST", "/login", `{"eauth": "sharedsecret", "username": "other", "password": "`+secret+`", "token_expire": 1}`).want(200)
	var login struct {
		Return []struct{ Start, Expire float64 }
	}
	if harness.Check(t, json.Unmarshal([]byte(other.body), &login)); int(login.Return[0].Expire-login.Return[0].Start+0.5) != 43200 {
		t.Errorf("a user who may not choose a token's life got %s", other.body)
	}
}

func TestStalledStreamHarmsNoOther(t *testing.T) {
	t.Parallel()
	s := serve(harness.NewMaster(t, harness.Capped(t), allClients+users), "transfer_timeout: 2")
	token := s.login("admin")
	stalled, err := s.open(t.Context(), "GET", "/events", "", tokenHeader, token)
	harness.Check(t, err)
	defer stalled.Body.Close()
	healthy := s.listen(token)
	sent, padding := 0, strings.Repeat("x", 100_000)
	harness.Await(t, "the stalled stream to be closed", func() error {
		for range 5 {
			if sent < 200 {
				s.post(token, fmt.Sprintf("/hook/%d", sent), `{"padding": "`+padding+`"}`).want(200)
				sent++
			}
		}
		return s.get(token, "/stats").is(200, `"Stalled Streams Closed": 1`, `"Open Streams": 1`)
	})
	s.post(token, fmt.Sprintf("/hook/%d", sent), "").want(200)
	healthy.await(fmt.Sprintf("tag: salt/netapi/hook/%d\n", sent))
	for i, tag := range regexp.MustCompile(`(?m)^tag: salt/netapi/hook/(\d+)$`).FindAllStringSubmatch(healthy.String(), -1) {
		if tag[1] != fmt.Sprint(i) {
			t.Fatalf("the other stream has hook %s in place %d", tag[1], i)
		}
	}
}

// The master to which a stream moves has an older event that the first one never got.
func TestAStreamThatMovesMissesNothingThatItsMasterLacked(t *testing.T) {
	t.Parallel()
	masters := harness.NewCluster(t, 2, allClients+users, "")
	routes := harness.NewRoutes(masters...)
	a, b := serve(masters[0], ""), serve(masters[1], "")
	harness.AwaitCluster(masters...)
	token := a.login("admin")
	before := a.listen(token)
	b.fire("both/1", "{}")
	before.await("tag: both/1\n")
	a.fire("both/2", "{}")
	awaitEvent(b.Node, "both/2")
	harness.Await(t, "the token to arrive", func() error { return b.get(token, "/stats").is(200) })

	routes.Of(a.Node, (*harness.Proxy).Cut)
	b.fire("only/b", "{}")
	a.fire("only/a", "{}")
	id := before.idOf("tag: only/a\n")
	a.Kill()
	after := b.listen(token, "Last-Event-ID", id)
	after.await("tag: only/b\n")
	lacks(t, "the stream on the other master", after.String(), "tag: both/2\n", "natron/missed")
}
