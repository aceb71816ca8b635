package bus

import (
	"strings"
	"testing"
	"unicode"

	"pgregory.net/rapid"
)

// Three masters change one key and hear of one another in any order.
func TestKeysConvergeAndADeletionBeatsWhatHadNotSeenIt(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var views [3]Key
		names, now := [3]string{"a", "b", "c"}, Tick(0)
		master := func() int { return rapid.IntRange(0, 2).Draw(t, "master") }
		for range rapid.IntRange(0, 20).Draw(t, "steps") {
			switch i := master(); rapid.IntRange(0, 2).Draw(t, "step") {
			case 0:
				if views[i].State < KeyAccepted {
					views[i] = views[i].With(views[i].State+1, rapid.SampledFrom([]string{"one", "two"}).Draw(t, "key"), names[i])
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

func TestAnyTextIsOneToken(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.StringOf(rapid.RuneFrom([]rune(".~%*> \t\x00aé\ufffd\u2028"))).Draw(t, "text") + string(rapid.SliceOf(rapid.Byte()).Draw(t, "bytes"))
		tok := token(text)
		if untoken(tok) != text || tok == "" || strings.ContainsAny(tok, ".*>") || strings.ContainsFunc(tok, unicode.IsSpace) {
			t.Fatalf("%q gives %q", text, tok)
		}
	})
	if got := TagSubject("salt/job/1/ret/web 1.example.com*"); got != "ev.salt.job.1.ret.web%201~example~com%2A" {
		t.Error(got)
	}
	if a, b := TagSubject(strings.Repeat("x/", 2000)+"a"), TagSubject(strings.Repeat("x/", 2000)+"b"); a == b || len(a) > maxSubject+100 {
		t.Errorf("long tags give %d bytes, equal: %t", len(a), a == b)
	}
}
