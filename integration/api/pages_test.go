package api

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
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
	if one, two := s.post(admin, "/", lookup).body, s.post(admin, "/", "["+lookup+", "+lookup+"]").body; !strings.HasPrefix(two, strings.TrimSuffix(one, "]}")) {
		t.Error("a result in pages is written in another way than a whole one")
	}
}
