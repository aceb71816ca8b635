package api

import (
	"fmt"
	"net/url"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/integration/internal/simulated"
	"github.com/natron-salt/natron/internal/python/value"
)

// stateOf returns a run of one state. A result of nil is pending.
func stateOf(id string, result any, comment string, changes ...any) *value.Dict {
	return value.NewDict("file_|-"+id+"_|-/etc/"+id+"_|-managed", value.NewDict("result", result, "comment", comment,
		"changes", value.NewDict(changes...), "__sls__", "base", "__id__", id, "__run_num__", 0, "duration", 1.5))
}

// running joins a simulated minion that answers each job with what run gives.
func (s *site) running(id string, run func(*value.Dict) any, grains ...any) *simulated.Minion {
	m := s.signIn(id, grains...)
	m.Run = run
	return s.subscribe(m)
}

// offerKey has a minion sign in to a master that does not accept it.
func (s *site) offerKey(id string) {
	s.T.Helper()
	if err := simulated.New(id, s.Address+":"+harness.RetPort).SignIn(s.T.Context()); err == nil {
		s.T.Fatalf("%s was accepted", id)
	}
}

// startWithoutAutoAccept is startSite for a master that accepts only the ids in a pattern.
func startWithoutAutoAccept(t *testing.T, options, accepted string) *site {
	m := harness.NewCluster(t, 1, allClients+options, "name: salt1")[0]
	harness.Write(t, m.Dir, map[string]string{"autosign": accepted})
	m.Configure("keys", "auto_accept: False\nautosign_file: '@DIR@/autosign'")
	return serve(m, "")
}

const consoleStates = `
motd:
  test.succeed_with_changes: [name: greeting]
{% if grains.id == 'web2' and not salt['file.file_exists'](opts.root_dir ~ '/mended') %}
nginx:
  test.fail_without_changes: []
{% endif %}
`

func TestConsoleShowsAnEstateFromItsFirstKeyOn(t *testing.T) {
	t.Parallel()
	harness.Need(t, "chromium")
	s := startWithoutAutoAccept(t, users+"order_masters: True\nreactor: [myco/drift: [salt://react.sls]]\n", "ams\n")
	harness.Write(t, s.Dir, map[string]string{
		"states/top.sls": "base: {'*': [base]}", "states/base.sls": consoleStates,
		"states/react.sls":  "repair: {local.test.echo: [tgt: web1, arg: [repaired]]}",
		"states/deploy.sls": "drain: {salt.function: [name: test.echo, tgt: web1, arg: [drained]]}",
	})
	b := newBrowser(t, s.url+"/console")

	// An address is kept across the login, and each view of an empty estate says what to do.
	b.open("/minions?state=", 401, "Log in").logIn("admin", "wrong", 401, "Could not authenticate")
	b.logIn("admin", secret, 200, "No minions to show yet", "accept its key")
	b.press("Overview", 200, "No minions to show yet", "master salt1 up")
	b.press("Jobs", 200, "No jobs to show").press("Rollouts", 200, "No rollouts to show")
	b.press("Reactions", 200, "No reactions to show").press("Keys", 200, "No key is waiting")

	web1 := harness.NewMinion(t, harness.Natron(t), "web1", "grains: {role: front}", s.Node).Start()
	b.await("web1")
	web2 := harness.NewMinion(t, harness.Natron(t), "web2", "", s.Node).Start()
	s.offerKey("intruder")
	s.AwaitRun(0, "web2", "salt-key", "-l", "unaccepted")
	fingerprint := regexp.MustCompile(`(\w\w:){31}\w\w`).FindString(web1.Run("salt-call", "--local", "key.finger").Out)
	b.open("/keys", 200, "web1 "+fingerprint+" web2")
	b.tick("intruder").press("Reject", 200, "Rejected").lacks("intruder")
	b.tick("web1").tick("web2").press("Accept", 200, "Accepted", "No key is waiting")
	s.Run("salt-key", "-l", "rejected").Want(0, "intruder")
	s.AwaitPing("web1", "web2")

	// A job appears by itself, and only its user can retry it.
	b.press("Jobs", 200)
	s.post(s.login("admin"), "/", local("web*", "state.apply", "")).want(200)
	b.await("state.apply web* failed 1 ok, 1 failed admin")
	b.focus("a", "state.apply")
	s.Run("salt", "web1", "test.version").Want(0)
	equal(t, "the focus after an update", evaluate[string](b.await("test.version"), "document.activeElement.innerText"), "state.apply")
	b.press("state.apply", 200, "web2 failed 2 states, 1 failed, 1 changed web1 ok 1 state, 1 changed")
	job := evaluate[string](b, "location.pathname.replace('/console', '')")
	b.press("web2", 200, "changed motd test.succeed_with_changes", "Name greeting", "failed nginx", "Comment Failure!")
	b.press("1 failed", 200, "nginx").lacks("greeting")
	b.press("This minion's story", 200, "web2 failed", "Failed nginx test.fail_without_changes in base", "connected")
	b.press("Overview", 200, "of 2 minions, 2 connected 1 ok 0 drift 1 failed", "Failed runs 1 in all", "Changes 2 in all",
		"nginx test.fail_without_changes in base 1 minion", "motd test.succeed_with_changes in base web")
	equal(t, "the bars of the plots", evaluate[bool](b,
		`[...document.querySelectorAll(".plot")].every((p) => p.querySelector("rect").getBBox().height > 20)`), true)
	b.press("All failures", 200, "nginx", "Failure!", "web2").press("1 minion", 200, "Failed on 1 minion web2")
	b.open("/changes", 200, "motd", "web1", "web2")
	b.press("Minions", 200, "web1 ok", "web2 failed").press("Failed", 200, "web2").lacks("web1")
	b.press("All", 200).search("G@role:front", 200, "web1").lacks("web2").search("web1 and (", 400, "Search")
	harness.Write(t, web2.Dir, map[string]string{"mended": ""})
	b.open(job, 200).press("Retry", 200, "Failed on web2").press("Retry", 200, "Target web2").await("succeeded", "web2 ok")
	b.open(job+"/retry", 200, "Left out, succeeded in", "no minion on which to retry")

	// A batch is followed as it goes, stopped, and retried on the minions that it had not reached.
	batch := jidPattern.FindString(s.Run("salt", "--async", "-b", "1", "web*", "test.sleep", "600").Want(0).Out)
	b.press("Rollouts", 200, "test.sleep 600 web* running 0 of 2").press("test.sleep", 200).await("1 at work, 1 not started")
	b.press("Stop", 200, batch).tick("Also kill").press("Stop", 200).await("test.sleep stopped").lacks("Stop…", "Retry…")
	awaitEvent(s.Node, "natron/audit/control", batch, `"admin"`, "kill")
	s.Run("salt-run", "state.orchestrate", "deploy").Want(0)
	b.press("Rollouts", 200, "runner.state.orchestrate deploy succeeded")
	b.press("runner.state", 200, "drain salt.function", "Jobs that it has started").press("test.echo", 200, "web1 ok drained")

	b.press("Events", 200, "salt/job/").search("myco/*", 200, "No such event")
	s.Run("salt", "web1", "event.send", "myco/drift", "{what: ports}").Want(0)
	b.await("myco/drift", "ports").lacks("salt/job/")
	equal(t, "the event has a time", regexp.MustCompile(`\d\d:\d\d:\d\d myco/drift`).MatchString(b.text()), true)
	b.press("Reactions", 200).await("myco/drift", "local.test.echo on web1").press("local.test", 200, "Reaction myco/drift")

	// Looking has left no job.
	lacks(t, "the jobs", s.Run("salt-run", "jobs.list_jobs").Out, "runner.report.", "wheel.key.list", "runner.reactor.history")

	ams := &site{Node: harness.NewCluster(t, 1, "syndic_allow: [key.*]", "")[0]}
	syndic := harness.NewSyndic(ams.Node, "ams", s.Address)
	s.Admit("ams")
	ams.Start()
	syndic.Start()
	s.AwaitRun(0, "ams", "salt-key", "-l", "accepted")
	ams.offerKey("db1")
	s.AwaitRun(0, "db1", "salt-key", "--site", "ams", "-l", "unaccepted")
	b.open("/keys", 200).lacks("db1").press("ams", 200).tick("db1").press("Accept", 200, "Accepted", "No key is waiting")
	ams.running("db1", func(*value.Dict) any { return stateOf("postgres", true, "fine") })
	s.AwaitPing("db1")
	s.Run("salt", "db1", "state.apply").Want(0)
	b.press("Overview", 200).await("ams linked 1 of 1 connected").press("ams", 200, "db1 ok").lacks("web1")
	b.press("db1", 200, "Site ams").press("20", 200, "ok postgres")
	ams.Run("salt", "db1", "state.sls", "own").Want(0)
	b.open("/jobs", 200).await("state.sls own db1 succeeded 1 ok root@ams").press("state.sls", 200, "db1 ok 1 state")

	// Every view fits a phone, in the dark too.
	light := evaluate[string](b, "getComputedStyle(document.body).backgroundColor")
	b.become(360, "dark")
	for _, path := range []string{
		"", "/failures", "/changes", "/minions", "/minions/web2", "/jobs", job, job + "/minions/web2", job + "/stop",
		job + "/retry", "/rollouts", "/jobs/" + batch, "/keys", "/reactions", "/events",
	} {
		b.open(path, 200)
		equal(t, "the excess width of "+path, evaluate[int](b, "document.documentElement.scrollWidth - innerWidth") <= 0, true)
	}
	equal(t, "the dark differs", evaluate[string](b, "getComputedStyle(document.body).backgroundColor") != light, true)
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func TestConsoleOutlastsAMasterAndALogin(t *testing.T) {
	t.Parallel()
	harness.Need(t, "chromium")
	s := startSite(t, users, "root_prefix: /salt")
	b := newBrowser(t, s.url+"/salt/console")
	b.open("/events", 401).logIn("admin", secret, 200, "natron/audit/login")
	s.Kill()
	b.await("The master does not answer, so this page may be out of date")
	b.open("/jobs", 503, "The master does not answer", "natron status")
	s.Start()
	b.await("No jobs to show")
	s.Run("natron", "tokens", "--revoke-user", "admin").Want(0)
	b.await("Your login has expired")
	b.load(chromedp.Reload(), 401, "has expired or was revoked: log in again").logIn("admin", secret, 200, "No jobs to show")
	b.open("/nothing", 404, "no page at this address").open("", 200).press("Log out", 200, "Log in")
	lacks(t, "the tokens", s.Run("natron", "tokens").Out, "admin")
}

// markup would run a script if it reached a page as it is. It has no slash, so that it can be an id.
const markup = `"'><img src=x onerror=alert(1)><svg onload=alert(2)>{{.}}&amp;`

func TestConsoleShowsWhatMinionsSendAsText(t *testing.T) {
	t.Parallel()
	harness.Need(t, "chromium")
	s := startWithoutAutoAccept(t, users+"reactor: ['myco/*': [salt://missing.sls]]\n", "evil.*\n")
	id, script := "evil"+markup+"?#%2e", "</pre></textarea><script>alert(3)</script>"
	evil := s.running(id, func(job *value.Dict) any {
		if job.Text("fun") != "state.apply" {
			return value.NewDict(script, "\x1b[31m\u202egnp.exe\xff")
		}
		run := stateOf(markup, false, script, script, markup)
		run.Update(stateOf("changed"+markup, true, "", "diff", strings.Repeat("long\n", 1<<20)))
		return simulated.FailedStates{States: run}
	}, markup, script, "saltversion", markup)
	s.AwaitRun(0, "True", "salt", "evil*", "test.ping")
	s.offerKey("new" + markup)
	s.offerKey("*")
	s.offerKey("bystander")
	states := "/jobs/" + s.Run("salt", "--async", "evil*", "state.apply").JID()
	plain := "/jobs/" + s.Run("salt", "--show-jid", "evil*", "cmd.run", markup).JID()
	_, err := evil.Send(t.Context(), "_minion_event", "tag", "myco/"+markup, "data", value.NewDict(script, markup))
	harness.Check(t, err)
	s.AwaitRun(0, "myco/", "salt-run", "reactor.history")
	s.AwaitRun(0, "failed", "salt-run", "report.fleet", "state=failed", "--out=json")

	b := newBrowser(t, s.url+"/console")
	b.open("", 401).logIn("admin", secret, 200)
	below := "/minions/" + url.PathEscape(id)
	for path, parts := range map[string][]string{
		"": {markup}, "/failures": {id, script}, "/changes": {id, "changed" + markup}, "/minions": {id}, "/jobs": {"cmd.run \"'><img"},
		"/minions?tgt=" + url.QueryEscape("evil*"): {id}, below: {id, script}, states: {id}, states + "/stop": nil,
		states + below: {id, script, "long long", "…"}, plain + below: {script, `\x1b[31m\u202egnp.exe`},
		"/keys": {"new" + markup}, "/reactions": {"myco/" + markup, "missing.sls"}, "/events?tag=myco*": {"myco/" + markup, script},
	} {
		b.open(path, 200)
		evaluate[bool](b, `[...document.querySelectorAll("details")].every((d) => d.open = true)`)
		harness.Check(t, harness.Holds(b.text(), parts...))
		equal(t, "the elements that were smuggled into "+path,
			evaluate[int](b, `document.querySelectorAll("main img, main script, [onerror], [onload]").length`), 0)
		equal(t, path+" is small", evaluate[int](b, "document.documentElement.outerHTML.length") < 256<<10, true)
	}
	b.open("/minions", 200).press("evil", 200, "Last highstate").open("/failures", 200).press("1 minion", 200, markup, id)
	b.open("/events?tag=live*", 200)
	_, err = evil.Send(t.Context(), "_minion_event", "tag", "live/"+markup, "data", value.NewDict())
	harness.Check(t, err)
	b.await("live/" + markup)

	// An id that reads as a glob stands for itself.
	b.open("/keys", 200).tick("*").tick("new").press("Accept", 200, "bystander").lacks("onerror")
	s.Run("salt-key", "-l", "unaccepted").Want(0, "bystander")
	// Were markup to get through, the policy would still keep it from running.
	policy := s.do("GET", "/console/login", "").header.Get("Content-Security-Policy")
	harness.Check(t, harness.Holds(policy, "default-src 'none'", "script-src 'self';", "frame-ancestors 'none'"))
	lacks(t, "the policy", policy, "unsafe")
}

func TestConsoleShowsOnlyWhatGrantsCover(t *testing.T) {
	t.Parallel()
	harness.Need(t, "chromium")
	const grants = "    ann: [{'web*': [state.apply]}, '@report', '@jobs']\n    bob: [{'web1': [test.ping]}]\n"
	s := startSite(t, users+grants, "")
	var mended atomic.Bool
	for _, id := range []string{"web1", "web2", "db1"} {
		s.running(id, func(*value.Dict) any {
			if mended.Load() {
				return stateOf("conf-"+id, true, "fine")
			}
			return simulated.FailedStates{States: stateOf("conf-"+id, false, "secret of "+id, "diff", "new")}
		}, "badge", "grain of "+id)
	}
	s.AwaitPing("web1", "web2", "db1")
	states := "/jobs/" + s.Run("salt", "--show-jid", "*", "state.apply").JID()
	shell := "/jobs/" + s.Run("salt", "--show-jid", "*", "cmd.run", "hunter2").JID()
	b := newBrowser(t, s.url+"/console")

	b.open("", 401).logIn("ann", secret, 200, "of 2 minions", "conf-web1").lacks("db1", "holds")
	for _, path := range []string{"/failures", "/changes", "/minions", "/jobs", states, "/events"} {
		b.open(path, 200, "web1").lacks("db1", "hunter2")
	}
	b.open("/minions/web1", 200, "conf-web1").lacks("grain of")
	b.open(states, 200, "only the minions that your grants cover", "All 2").lacks("Retry").press("web2", 200, "secret of web2")
	for _, path := range []string{"/minions/db1", states + "/minions/db1", shell, shell + "/minions/web1", shell + "/stop"} {
		b.open(path, 404).lacks("secret of", "hunter2")
	}
	b.open(states+"/retry", 400, "no job").open("/keys", 403, "key.list", "external_auth").open("/reactions", 403)

	// A batch is retried as a batch.
	s.post(s.login("ann"), "/", `{"client": "local_batch", "tgt": "web*", "fun": "state.apply", "batch": "1", "failhard": true}`).want(200)
	mended.Store(true)
	b.open("/rollouts", 200, "halted").press("state.apply", 200, "1 failed", "1 silent")
	b.press("Retry", 200, "in batches of 1", "Failed on web1 Never sent to web2").press("Retry", 200, "1 at a time")
	b.await("succeeded", "2 of 2 returned")

	b.press("Log out", 200).logIn("bob", secret, 200, "closed to you", "@report").lacks("web1", "db1", "salt1")
	b.press("Jobs", 200, "No jobs to show").open(states, 404).open("/minions", 403)
	s.post(s.login("bob"), "/", local("web1", "test.ping", "")).want(200)
	b.open("/jobs", 200, "test.ping").lacks("state.apply").press("test.ping", 200, "web1 ok True")
	b.press("Events", 200, "only your own jobs", "/ret/web1").lacks("state.apply", "db1", "audit")
}

// consoleLogin returns the cookie of a console's login, as a header's value.
func (s *site) consoleLogin(user string) string {
	s.T.Helper()
	r := s.consoleForm("/console/login", url.Values{"eauth": {"sharedsecret"}, "username": {user}, "password": {secret}})
	harness.Check(s.T, r.is(303))
	harness.Check(s.T, harness.Holds(r.header.Get("Set-Cookie"), "HttpOnly", "SameSite=Lax", "Path=/console"))
	cookie, _, _ := strings.Cut(r.header.Get("Set-Cookie"), ";")
	return cookie
}

func (s *site) consoleForm(path string, form url.Values, headers ...string) reply {
	return s.do("POST", path, form.Encode(), append(headers, "Content-Type", formType)...)
}

func TestConsoleTakesFormsOnlyFromItsOwnPages(t *testing.T) {
	t.Parallel()
	const grants = "    ann: [{'@wheel': [key.list, key.finger, {key.accept: {kwargs: {match: 'web\\d$'}}}]}]\n"
	s := startWithoutAutoAccept(t, users+grants, "")
	s.offerKey("db1")
	s.offerKey("web1")
	cookie := s.consoleLogin("ann")
	page := s.do("GET", "/console/keys", "", "Cookie", cookie)
	values := func(name string) (all []string) {
		for _, match := range regexp.MustCompile(`name="`+name+`" value="(.*?)"`).FindAllStringSubmatch(page.body, -1) {
			all = append(all, match[1])
		}
		return all
	}
	token, db1, web1 := values("form_token")[0], values("key")[0], values("key")[1]
	accept := func(token, key string, headers ...string) reply {
		form := url.Values{"action": {"accept"}, "key": {key}, "form_token": {token}}
		return s.consoleForm("/console/keys", form, append([]string{"Cookie", cookie}, headers...)...)
	}
	for _, err := range []error{
		accept(token, web1, "Sec-Fetch-Site", "same-site").is(403, "another origin"),
		accept(token, web1, "Origin", "https://other.example").is(403, "another origin"),
		accept("", web1).is(403, "not from this login"),
		accept(token, web1, "Cookie", s.consoleLogin("ann")).is(403, "not from this login"),
		accept(token, db1).is(403, "does not grant"),
		accept(token, "00"+web1).is(400, "no longer pending"),
		accept(token, strings.Repeat("x", 300<<10)).is(400, "too large"),
		s.consoleForm("/console/login", nil, "Sec-Fetch-Site", "cross-site").is(403, "another origin"),
		// The console's cookie opens nothing of the API, whose GET starts jobs.
		s.do("GET", "/minions", "", "Cookie", cookie).is(401),
	} {
		harness.Check(t, err)
	}
	s.Run("salt-key", "-l", "unaccepted").Want(0, "db1", "web1")
	awaitEvent(s.Node, "natron/audit/refused", "POST /console/keys", "another origin")
	// The master checks the fingerprint too, so that a key cannot be replaced between the console's look and its call.
	for _, match := range []string{`"web1"`, `{"minions_pre": ["web1"]}`} {
		command := `{"client": "wheel", "fun": "key.accept", "fingerprint": "00:11", "match": ` + match + `}`
		harness.Check(t, harness.Holds(s.post(s.login("admin"), "/", command).body, "no key to accept has the fingerprint"))
	}
	s.Run("salt-key", "-l", "unaccepted").Want(0, "web1")
	harness.Check(t, accept(token, web1).is(303))
	shown, _, _ := strings.Cut(web1, "/")
	awaitEvent(s.Node, "salt/wheel/*/new", "key.accept", `"ann"`, shown)
	s.Run("salt-key", "-l", "accepted").Want(0, "web1")
	equal(t, "who else may read a page", page.header.Get("Access-Control-Allow-Origin"), "")
}

func TestConsoleOpensNothingThatTheAPIKeepsClosed(t *testing.T) {
	t.Parallel()
	s := serve(harness.NewMaster(t, harness.Natron(t), users), "")
	cookie := s.consoleLogin("admin")
	for path, client := range map[string]string{"/keys": "wheel", "/minions": "runner", "/reactions": "runner"} {
		harness.Check(t, s.do("GET", "/console"+path, "", "Cookie", cookie).is(403, "needs the client "+client))
	}
	runnerOnly := serve(harness.NewMaster(t, harness.Natron(t), users+"netapi_enable_clients: [runner]\n"), "")
	runnerOnly.minion("web1", "badge", "grain of web1")
	story := runnerOnly.do("GET", "/console/minions/web1", "", "Cookie", runnerOnly.consoleLogin("admin"))
	harness.Check(t, story.is(200, "web1"))
	lacks(t, "the story", story.body, "grain of")
	for _, rest := range []string{"enable_console: False", "enable_sessions: False"} {
		startSite(t, users, rest).do("GET", "/console", "").want(404)
	}
	startSite(t, users, "app: '@DIR@/cert.pem', app_path: /console").do("GET", "/console", "").want(200, "CERTIFICATE")
}

func TestConsolePagesLongLists(t *testing.T) {
	t.Parallel()
	s := startSite(t, users, "")
	const size = 55
	var ids []string
	for i := range size {
		ids = append(ids, fmt.Sprintf("m%03d", i))
		s.running(ids[i], func(*value.Dict) any { return stateOf(ids[i], true, "", "diff", "new") })
	}
	s.AwaitPing(ids...)
	job := "/jobs/" + s.Run("salt", "--show-jid", "*", "state.apply").JID()
	token := s.login("admin")
	for _, id := range ids {
		s.post(token, "/", local(id, "test.arg", "")).want(200)
	}
	shows := s.consoleReader("admin")
	shows("/jobs?fun=test.ping", "m000 m001 and 53 more")
	shows("/jobs/"+s.Run("salt", "--show-jid", "-L", strings.Join(ids, ","), "test.ping").JID(), "m029 and 25 more")
	cookie := s.consoleLogin("admin")
	next := regexp.MustCompile(`rel="next" href="(.*?)"`)
	for path, row := range map[string]string{
		"/minions": `>(m\d+)</a>`, "/changes": `>(m\d+)</a>`, job: `>(m\d+)</a>`, "/jobs?fun=test.arg": `<bdi>(m\d+)<`,
		"/events?tag=salt/job/" + job[len("/jobs/"):] + "/ret/*": `/ret/(m\d+)</bdi>`,
	} {
		seen := map[string]int{}
		for address := "/console" + path; address != ""; {
			r := s.do("GET", address, "", "Cookie", cookie)
			harness.Check(t, r.is(200))
			rows := regexp.MustCompile(row).FindAllStringSubmatch(r.body, -1)
			equal(t, address+" is one page", len(rows) <= 50, true)
			for _, match := range rows {
				seen[match[1]]++
			}
			address = ""
			if link := next.FindStringSubmatch(r.body); link != nil {
				address = strings.ReplaceAll(link[1], "&amp;", "&")
			}
		}
		for _, id := range ids {
			equal(t, "the rows of "+id+" in "+path, seen[id], 1)
		}
	}
}
