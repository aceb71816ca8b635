package pyjson

import (
	"encoding/json"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/python/value/valuetest"
)

func TestDumps(t *testing.T) {
	d := value.NewDict("b", value.NewList(1.0, nil, value.Tuple{}), "a", "é😀\n\x7f")
	for _, c := range []struct {
		v    any
		opts Options
		want string
	}{
		{d, Options{}, "{\"b\": [1.0, null, []], \"a\": \"é😀\\n\x7f\"}"},
		{d, Options{SortKeys: true, ASCII: true, ItemSeparator: ",", KeySeparator: ":"}, `{"a":"\u00e9\ud83d\ude00\n\u007f","b":[1.0,null,[]]}`},
		{value.NewDict(1, value.NewList(true), nil, 1e16), Options{Indent: " "}, "{\n \"1\": [\n  true\n ],\n \"null\": 1e+16\n}"},
		{value.Bytes("\xff"), Options{Default: Repr}, `"b'\\xff'"`},
	} {
		if got, err := Dumps(c.v, c.opts); got != c.want || err != nil {
			t.Errorf("got %s, %v; want %s", got, err, c.want)
		}
	}
	loop := value.NewList()
	loop.Append(loop)
	for _, v := range []any{loop, value.Bytes("x"), value.NewDict(1, 1, "a", 1)} {
		if got, err := Dumps(v, Options{SortKeys: true}); err == nil {
			t.Errorf("Dumps(%s) = %s, want an error", value.Repr(v), got)
		}
	}
}

func TestLoadsErrors(t *testing.T) {
	for text, want := range map[string]string{
		"":                       "Expecting value: line 1 column 1 (char 0)",
		"[1,\n 2 3]":             "Expecting ',' delimiter: line 2 column 4 (char 7)",
		"{a: 1}":                 "Expecting property name enclosed in double quotes: line 1 column 2 (char 1)",
		"[\"é\",\n \"\xe9\"]":    "The text is not in UTF-8: line 2 column 3 (char 8)",
		`"abc`:                   "Unterminated string starting at: line 1 column 1 (char 0)",
		`"\q"`:                   `Invalid \escape: line 1 column 2 (char 1)`,
		"01":                     "Extra data: line 1 column 2 (char 1)",
		strings.Repeat("[", 999): "Nested deeper than 500 levels: line 1 column 502 (char 501)",
	} {
		if _, err := Loads(text); err == nil || err.Error() != want {
			t.Errorf("Loads(%.20q) fails with %v, want %s", text, err, want)
		}
	}
}

func TestRoundTrip(t *testing.T) {
	valuetest.Check(t, func(t *rapid.T) {
		v := valuetest.Value(3, valuetest.Text().AsAny()).Draw(t, "v")
		text, err := Dumps(v, Options{ASCII: rapid.Bool().Draw(t, "ascii"), Lines: rapid.Bool().Draw(t, "lines")})
		if err != nil || !json.Valid([]byte(text)) {
			t.Fatalf("wrote %s, %v", text, err)
		}
		if back, err := Loads(text); err != nil || value.Repr(back) != value.Repr(v) {
			t.Fatalf("%s reads back as %s, %v", text, value.Repr(back), err)
		}
	})
}
