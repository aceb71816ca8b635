package wire

import (
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/natron-salt/natron/internal/pyjson"
	"github.com/natron-salt/natron/internal/value"
)

func TestIndentedJSONIsPythonsAndTextsComeBack(t *testing.T) {
	letters := rapid.StringOf(rapid.RuneFrom([]rune("abcdefgh \"\\/\n\r\t\b\f\x00\x1f\x7f!#[]é\u2028😀")))
	rapid.Check(t, func(t *rapid.T) {
		v := value.NewDict(letters.Draw(t, "key"), value.NewList(letters.Draw(t, "text"), rapid.Int().Draw(t, "n"), 1e22, nil, value.NewDict(), value.NewList()))
		var got strings.Builder
		exact, _ := IndentedJSON(&got, Marshal(v))
		if want, _ := pyjson.Dumps(v, pyjson.Options{Indent: "    "}); got.String() != want+"\n" || !exact {
			t.Fatalf("got %s\nwant %s", &got, want)
		}
		compact, _ := AppendJSON(nil, Marshal(v))
		if back, err := FromJSON(compact); err != nil || !value.Equal(back.Value(), v) {
			t.Fatalf("%s gives %s, %v", compact, value.Repr(back.Value()), err)
		}
	})
}

func TestLargeIndentedJSONIsWrittenWholeOrNotAtAll(t *testing.T) {
	v := value.NewList(slices.Repeat([]any{value.NewDict("comment", "File /etc/motd is in the correct state", "duration", 7.25)}, 20_000)...)
	var got strings.Builder
	exact, err := IndentedJSON(&got, Marshal(v))
	if want, _ := pyjson.Dumps(v, pyjson.Options{Indent: "    "}); got.String() != want+"\n" || !exact || err != nil {
		t.Fatalf("got %d bytes, want %d: %v, %v", got.Len(), len(want)+1, exact, err)
	}
	got.Reset()
	v.Append(value.Bytes("\xff"))
	if exact, _ := IndentedJSON(&got, Marshal(v)); exact || got.Len() > 0 {
		t.Fatalf("with bytes at the end: exact is %v, and %d bytes are written", exact, got.Len())
	}
}
