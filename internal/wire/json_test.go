package wire

import (
	"testing"

	"pgregory.net/rapid"

	"github.com/natron-salt/natron/internal/pyjson"
	"github.com/natron-salt/natron/internal/value"
)

func TestIndentedJSONIsPythonsAndTextsComeBack(t *testing.T) {
	letters := rapid.StringOf(rapid.RuneFrom([]rune("abcdefgh \"\\/\n\r\t\b\f\x00\x1f\x7f!#[]é\u2028😀")))
	rapid.Check(t, func(t *rapid.T) {
		v := value.NewDict(letters.Draw(t, "key"), value.NewList(letters.Draw(t, "text"), rapid.Int().Draw(t, "n"), 1e22, nil, value.NewDict(), value.NewList()))
		got, exact := IndentedJSON(Marshal(v))
		if want, _ := pyjson.Dumps(v, pyjson.Options{Indent: "    "}); string(got) != want || !exact {
			t.Fatalf("got %s\nwant %s", got, want)
		}
		compact, _ := AppendJSON(nil, Marshal(v))
		if back, err := FromJSON(compact); err != nil || !value.Equal(back.Value(), v) {
			t.Fatalf("%s gives %s, %v", compact, value.Repr(back.Value()), err)
		}
	})
}
