package subject

import (
	"testing"

	"pgregory.net/rapid"

	"github.com/natron-salt/natron/internal/busapi/store"
)

// Three masters change one key and hear of one another in any order.
func TestKeysConvergeAndADeletionBeatsWhatHadNotSeenIt(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var views [3]Key
		names, now := [3]string{"a", "b", "c"}, store.Tick(0)
		master := func() int { return rapid.IntRange(0, 2).Draw(t, "master") }
		for range rapid.IntRange(0, 20).Draw(t, "steps") {
			switch i := master(); rapid.IntRange(0, 2).Draw(t, "step") {
			case 0:
				if views[i].State < KeyAccepted {
					views[i] = views[i].With(views[i].State+1, rapid.SampledFrom([]string{"one", "two"}).Draw(t, "key"),
						names[i])
				}
			case 1:
				now++
				views[i] = views[i].Deleted(names[i], now)
			default:
				views[i] = views[i].Merge(views[master()])
			}
		}
		a, b, c := views[0], views[1], views[2]
		all := a.Merge(b).Merge(c)
		for _, other := range []Key{c.Merge(b).Merge(a), b.Merge(a.Merge(c)), all.Merge(a), all.Merge(all)} {
			if !all.Same(other) {
				t.Fatalf("%+v and %+v", all, other)
			}
		}
		if got := a.Deleted("a", now+1).Merge(b).Merge(c); got.State != KeyAbsent {
			t.Fatalf("after a deletion that the others have not seen: %+v", got)
		}
	})
}

func TestMastersThatEachReplaceAKeyByTheSameOneAgree(t *testing.T) {
	old := Key{}.With(KeyAccepted, "old", "a").Deleted("c", 1).With(KeyAccepted, "old", "b")
	a, b := old.Deleted("a", 2).With(KeyAccepted, "new", "a"), old.Deleted("b", 3)
	for pem, want := range map[string]KeyState{"new": KeyAccepted, "another": KeyAbsent} {
		if merged := a.Merge(b.With(KeyAccepted, pem, "b")); merged.State != want || merged.Conflict() {
			t.Errorf("with %s: %+v", pem, merged)
		}
	}
	if merged := a.Merge(b); merged.State != KeyAbsent {
		t.Errorf("an acceptance has beaten a deletion that it had not seen: %+v", merged)
	}
}
