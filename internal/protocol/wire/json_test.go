package wire

import (
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/natron-salt/natron/internal/python/pyjson"
	"github.com/natron-salt/natron/internal/python/value"
)

func TestIndentedJSONIsPythonsAndTextsComeBack(t *testing.T) {
	letters := rapid.StringOf(rapid.RuneFrom([]rune("abcdefgh \"\\/\n\r\t\b\f\x00\x1f\x7f!#[]é\u2028😀")))
	rapid.Check(t, func(t *rapid.T) {
		v := value.NewDict(letters.Draw(t, "key"), value.NewList(letters.Draw(t, "text"), rapid.Int().Draw(t, "n"), 1e22, nil, value.NewDict(), value.NewList()))
		var got strings.Builder
		err := IndentedJSON(&got, Marshal(v), nil)
		if want, _ := pyjson.Dumps(v, pyjson.Options{Indent: "    "}); got.String() != want+"\n" || err != nil {
			t.Fatalf("got %s\nwant %s", &got, want)
		}
		compact, _ := AppendJSON(nil, Marshal(v))
		if back, err := FromJSON(compact); err != nil || !value.Equal(back.Value(), v) {
			t.Fatalf("%s gives %s, %v", compact, value.Repr(back.Value()), err)
		}
	})
}

func TestIndentedJSONHandsOverOnlyTheInexactEntries(t *testing.T) {
	states := value.NewList(slices.Repeat([]any{value.NewDict("comment", "File /etc/motd is in the correct state", "duration", 7.25)}, 5000)...)
	v, options := value.NewDict(1, "first", "a", states, "b", value.NewList(value.Bytes("\xff")), "c", states), pyjson.Options{Indent: "    ", Default: pyjson.Repr}
	var got strings.Builder
	var handed []any
	err := IndentedJSON(&got, Marshal(v), func(entry Raw) (string, error) {
		handed = append(handed, entry.Value().(*value.Dict).Keys()...)
		return pyjson.Dumps(entry.Value(), options)
	})
	if want, _ := pyjson.Dumps(v, options); got.String() != want+"\n" || err != nil || !slices.Equal(handed, []any{1, "b"}) {
		t.Fatalf("got %d bytes, want %d; handed over %v: %v", got.Len(), len(want)+1, handed, err)
	}
}
