package subject

import (
	"strings"
	"testing"
	"unicode"

	"pgregory.net/rapid"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
)

func TestAnyTextIsOneToken(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.StringOf(rapid.RuneFrom([]rune(".~%*> \t\x00aé\ufffd\u2028"))).Draw(t, "text") +
			string(rapid.SliceOf(rapid.Byte()).Draw(t, "bytes"))
		tok := rpc.Token(text)
		if rpc.Untoken(tok) != text || tok == "" || strings.ContainsAny(tok, ".*>") ||
			strings.ContainsFunc(tok, unicode.IsSpace) {
			t.Fatalf("%q gives %q", text, tok)
		}
	})
	if got := TagSubject("salt/job/1/ret/web 1.example.com*"); got != "ev.salt.job.1.ret.web%201~example~com%2A" {
		t.Error(got)
	}
	if a, b := TagSubject(strings.Repeat("x/", 2000)+
		"a"), TagSubject(strings.Repeat("x/", 2000)+"b"); a == b || len(a) > store.MaxSubject+100 {
		t.Errorf("long tags give %d bytes, equal: %t", len(a), a == b)
	}
}
