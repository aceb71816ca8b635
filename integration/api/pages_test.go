package api

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/busapi/usersocket"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

func TestLargeResultsComeWholeAndAreStillNarrowed(t *testing.T) {
	t.Parallel()
	s := startSite(t, users+"    ann: [{'m0': ['.*']}, '@jobs']\n", "")
	want := map[string]string{}
	for i := range 6 { // three pages
		minion := s.signIn(fmt.Sprint("m", i))
		own := strings.Repeat(minion.ID, 300_000)
		want[minion.ID] = own
		minion.Run = func(*value.Dict) any { return own }
		s.subscribe(minion)
	}
	s.AwaitConnected(len(want))
	jid := s.Run("salt", "*", "big.text", "--async").Want(0).JID()
	lookup := fmt.Sprintf(`{"client": "runner", "fun": "jobs.lookup_jid", "jid": %q}`, jid)
	admin := s.login("admin")
	harness.Await(t, "all returns", func() error {
		var got struct{ Return []map[string]string }
		harness.Check(t, json.Unmarshal([]byte(s.post(admin, "/", lookup).want(200).body), &got))
		if !reflect.DeepEqual(got.Return, []map[string]string{want}) {
			return fmt.Errorf("the lookup has %.10q", got.Return)
		}
		return nil
	})
	for user, want := range map[string]map[string]string{"admin": want, "ann": {"m0": want["m0"]}} {
		var got struct {
			Info []struct {
				Result map[string]struct{ Return string }
			}
			Return []map[string]string
		}
		harness.Check(t, json.Unmarshal([]byte(s.get(s.login(user), "/jobs/"+jid).want(200).body), &got))
		results := map[string]string{}
		for id, result := range got.Info[0].Result {
			results[id] = result.Return
		}
		if !reflect.DeepEqual(got.Return[0], want) || !reflect.DeepEqual(results, want) {
			t.Errorf("%s gets %.10q and %.10q", user, got.Return, results)
		}
	}
	for user, want := range map[string]map[string]string{"admin": want, "ann": {"m0": want["m0"]}} {
		out := s.Run("salt-run", "-a", "sharedsecret", "--username", user, "--password", secret, "jobs.lookup_jid", jid, "--out=json").Want(0).Out
		var got map[string]string
		if err := json.Unmarshal([]byte(out), &got); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("salt-run gives %s %.10q: %v", user, got, err)
		}
	}
	checkPagesOfAUser(t, s, jid)
	if one, two := s.post(admin, "/", lookup).body, s.post(admin, "/", "["+lookup+", "+lookup+"]").body; !strings.HasPrefix(two, strings.TrimSuffix(one, "]}")) {
		t.Error("a result in pages is written in another way than a whole one")
	}
}

// checkPagesOfAUser demands that ann's command gets pages, and that no request of its own widens them.
func checkPagesOfAUser(t *testing.T, s *site, jid string) {
	t.Helper()
	conn, err := usersocket.DialUser(s.Path("run"))
	harness.Check(t, err)
	defer conn.Close()
	ctx := t.Context()
	_, err = usersocket.Greet.Call(ctx, conn, subject.Credentials{Login: "sharedsecret", User: "ann", Password: secret})
	harness.Check(t, err)
	result, err := subject.RunRunner.Call(ctx, conn, subject.RunnerCall{
		Function: "jobs.lookup_jid", Args: wire.Marshal(value.NewList(jid)), Pages: true,
	})
	if err != nil || result.More.Token == "" {
		t.Fatalf("the result has no pages: %v", err)
	}
	query := subject.ResultQuery{Token: result.More.Token}
	_, plain := subject.ReadResult.Call(ctx, conn, query)
	_, packed := subject.ReadPackedResult.Call(ctx, conn, query)
	_, foreign := subject.ReadResultFor.Call(ctx, conn, subject.NarrowedQuery{Query: subject.ResultQuery{Token: "other"}})
	for _, err := range []error{plain, packed, foreign} {
		harness.Check(t, harness.Holds(fmt.Sprint(err), "no such result"))
	}
	asAdmin := subject.Narrowing{Caller: subject.Caller{User: "admin", Login: "sharedsecret"}, JID: jid}
	if page, err := subject.ReadResultFor.Call(ctx, conn, subject.NarrowedQuery{Query: query, Narrowing: asAdmin}); err != nil || page.Entries.Truth() {
		t.Errorf("ann reads %.100q as admin: %v", page.Entries, err)
	}
}

// Two commands in one request are answered whole, so they show what the pages of one must add up to.
func TestPagesAreNarrowedAsAWholeResultIs(t *testing.T) {
	t.Parallel()
	s := startSite(t, users+"    ann: [{'m[08]': ['.*']}, '@jobs']\n    bob: [{'other': ['.*']}, '@jobs']\n", "")
	const size = 9 // in three pages, of which ann sees nothing in the second
	for i := range size {
		minion := s.signIn(fmt.Sprint("m", i))
		minion.Run = func(job *value.Dict) any {
			if job.Text("fun") != "big.text" {
				return true
			}
			return strings.Repeat("of-"+minion.ID+" ", 50_000)
		}
		s.subscribe(minion)
	}
	s.AwaitConnected(size)
	admin := s.login("admin")
	for i := range size { // so that the list of jobs has pages too
		argument := strings.Repeat(fmt.Sprint("of-m", i, "_"), 50_000)
		s.post(admin, "/", fmt.Sprintf(`{"client": "local", "tgt": "m%d", "fun": "big.echo", "arg": [%q]}`, i, argument)).want(200)
	}
	jid := s.Run("salt", "*", "big.text", "--show-jid").Want(0).JID()

	ann, bob := s.login("ann"), s.login("bob")
	for _, call := range []string{
		`"jobs.lookup_jid", "jid": "JID"`, `"jobs.list_job", "jid": "JID"`, `"jobs.print_job", "jid": "JID"`,
		`"jobs.last_run", "function": "big.text"`, `"jobs.list_jobs", "search_function": "big.*"`,
	} {
		command := `{"client": "runner", "fun": ` + strings.Replace(call, "JID", jid, 1) + "}"
		paged := s.post(ann, "/", command).want(200, "of-m0", "of-m8").lacks("of-m1", "of-m4", "of-m7")
		if paged.header.Get("Content-Length") != "" || paged.header.Get("Natron-Note") == "" {
			t.Errorf("%s is not streamed, or does not say that it is narrowed: %v", call, paged.header)
		}
		for token, one := range map[string]reply{ann: paged, bob: s.post(bob, "/", command).want(200).lacks("of-m")} {
			two := s.post(token, "/", "["+command+", "+command+"]").want(200)
			if !strings.HasPrefix(two.body, strings.TrimSuffix(one.body, "]}")+", ") {
				t.Errorf("%s gives %.300s in pages, and %.300s whole", call, one.body, two.body)
			}
		}
	}
}
