package yaml

import (
	"bufio"
	"os"
	"testing"

	"pgregory.net/rapid"

	"github.com/natron-salt/natron/internal/python/pyjson"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/python/value/valuetest"
)

// Each line of dump.jsonl holds a document, the arguments of Salt 3008.2's
// safe_dump, and the text it wrote for what Salt read from that document.
func TestDumpEqualsSalt(t *testing.T) {
	f, err := os.Open("testdata/dump.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	lines := bufio.NewScanner(f)
	for n := 1; lines.Scan(); n++ {
		parsed, err := pyjson.Loads(lines.Text())
		if err != nil {
			t.Fatal(err)
		}
		c := parsed.(*value.Dict)
		v, err := Load(c.Text("document"))
		if err != nil {
			t.Fatalf("line %d: %v", n, err)
		}
		args := c.Dict("args")
		opts := DumpOptions{
			Style: StyleOf(args.Get("default_flow_style")), Indent: args.Get("indent").(int), Width: args.Get("width").(int),
			ASCII: args.Get("allow_unicode") == false, KeepOrder: args.Get("sort_keys") == false,
			ExplicitStart: args.Get("explicit_start") == true, ExplicitEnd: args.Get("explicit_end") == true,
		}
		if quote := args.Text("default_style"); quote != "" {
			opts.Quote = quote[0]
		}
		if got, err := Dump(v, opts); err != nil || got != c.Text("text") {
			t.Errorf("line %d: %v\n got %q\nwant %q", n, err, got, c.Text("text"))
		}
	}
	if err := lines.Err(); err != nil {
		t.Fatal(err)
	}
}

func TestDumpKeepsOrderedDicts(t *testing.T) {
	d := value.NewDict("b", 1, "a", value.NewDict("d", 1, "c", 2))
	d.Ordered = true
	if got, _ := Dump(d, DumpOptions{Style: Flow}); got != "{b: 1, a: {c: 2, d: 1}}\n" {
		t.Errorf("got %q", got)
	}
}

func TestDumpEndsOnACycle(t *testing.T) {
	loop := value.NewList()
	loop.Append(loop)
	if got, _ := Dump(loop, DumpOptions{}); got != "&id001\n- *id001\n" {
		t.Errorf("got %q", got)
	}
	if _, err := Dump(loop, DumpOptions{NoAnchors: true}); err == nil {
		t.Error("a cycle was written without anchors")
	}
}

func TestRoundTrip(t *testing.T) {
	valuetest.Check(t, func(t *rapid.T) {
		v := valuetest.Value(3, valuetest.Scalar()).Draw(t, "v")
		text, err := Dump(v, DumpOptions{
			Style: Style(rapid.IntRange(0, 2).Draw(t, "style")), Indent: rapid.IntRange(2, 5).Draw(t, "indent"),
			Width: rapid.IntRange(-1, 80).Draw(t, "width"), ASCII: rapid.Bool().Draw(t, "ascii"), KeepOrder: true,
		})
		if err != nil {
			t.Fatal(err)
		}
		if back, err := Load(text); err != nil || value.Repr(back) != value.Repr(v) {
			t.Fatalf("%q reads back as %s, %v; want %s", text, value.Repr(back), err, value.Repr(v))
		}
	})
}
