package output

import (
	"errors"
	"os"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/natron-salt/natron/internal/python/pyjson"
	"github.com/natron-salt/natron/internal/python/value"
)

// salt.json holds named data, and what Salt 3008.2's out_format made of it under each outputter and configuration.
func TestFormatEqualsSalt(t *testing.T) {
	text, err := os.ReadFile("testdata/salt.json")
	if err != nil {
		t.Fatal(err)
	}
	parsed, err := pyjson.Loads(string(text))
	if err != nil {
		t.Fatal(err)
	}
	recorded := parsed.(*value.Dict)
	for _, item := range recorded.Get("cases").(*value.List).Items {
		c := item.(*value.Dict)
		opts := OptionsFrom(c.Dict("config"))
		opts.Color = c.Dict("config").Get("color") == true
		got, err := Format(c.Text("out"), recorded.Dict("data").Get(c.Text("data")), opts)
		if diff := cmp.Diff(c.Text("text"), got); diff != "" || err != nil {
			t.Errorf("%s of %s with %s: %v\n%s", c.Text("out"), c.Text("data"), value.Repr(c.Get("config")), err, diff)
		}
	}
}

func TestUnknownOutputterFallsBackToNested(t *testing.T) {
	got, err := Format("jsno", value.NewDict("web1", true), Options{})
	if _, ok := errors.AsType[*UnknownError](err); !ok || got != "web1:\n    True" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestNothingIsDropped(t *testing.T) {
	for _, c := range []struct {
		out  string
		data any
		want string
	}{
		{"nested", value.NewList(value.Bytes("\xff")), `- b'\xff'`},
		{"table", value.NewDict("a", 1), "a:\n----------\n    1"},
		{"newline_values_only", value.NewDict("a", value.NewList(1, 2), "b", "x"), "1\n2\nx"},
	} {
		if got, err := Format(c.out, c.data, Options{}); got != c.want || err != nil {
			t.Errorf("%s: got %q, %v; want %q", c.out, got, err, c.want)
		}
	}
}
