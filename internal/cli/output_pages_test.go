package cli

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/natron-salt/natron/internal/lang/output"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

func TestPagesPrintAsTheWholeMapDoes(t *testing.T) {
	state := value.NewDict("cmd_|-a_|-a_|-run", value.NewDict("result", true, "comment", "ran", "name", "a", "__id__", "a",
		"changes", value.NewDict("stdout", "x\n\n"), "__run_num__", 0, "duration", 1.5, "start_time", "01:02:03.000004"))
	for kind, values := range map[string][]any{
		"states": {state, value.NewList("No matching sls found"), state, "Minion did not return", state},
		"others": {"ends in space  \n\n", "", nil, value.NewDict("two\nlines", 1, "a", value.Bytes("\xff")), value.NewList(), 1.5, " "},
	} {
		var whole wire.Fields
		for i, v := range values {
			whole.Set(fmt.Sprint("web", i), v)
		}
		for _, name := range output.Names() {
			if name == "highstate" && kind == "others" {
				continue
			}
			for _, options := range []output.Options{{}, {Color: true}, {NestedIndent: 2, Indent: new(-1)}} {
				var want, got strings.Builder
				wantErr := (&Printer{Name: name, Options: options, Out: &want}).Print(whole.Marshal(), "")
				err := (&Printer{Name: name, Options: options, Out: &got}).PrintPages(func(yield func(wire.Raw, error) bool) {
					for i := range whole {
						yield(whole[i:i+1].Marshal(), nil)
					}
					yield(wire.Fields{}.Marshal(), nil)
				}, "")
				if err != nil || wantErr != nil || got.String() != want.String() {
					t.Errorf("%s as %s, %+v: %v, %v\n%q\nwhole:\n%q", kind, name, options, err, wantErr, got.String(), want.String())
				}
				around := func(inner any) any {
					return value.NewDict("1", value.NewDict("Minions", value.NewList("a"), "Result", inner, "User", "root"))
				}
				want.Reset()
				got.Reset()
				wantErr = (&Printer{Name: name, Options: options, Out: &want}).Print(wire.Marshal(around(whole.Marshal())), "")
				err = (&Printer{Name: name, Options: options, Out: &got}).PrintPagesIn(around, func(yield func(wire.Raw, error) bool) {
					for i := range whole {
						yield(whole[i:i+1].Marshal(), nil)
					}
				}, "")
				if (err == nil) != (wantErr == nil) || got.String() != want.String() {
					t.Errorf("%s within maps as %s, %+v: %v, %v\n%q\nwhole:\n%q", kind, name, options, err, wantErr, got.String(), want.String())
				}
			}
		}
	}
}

func TestPagesWithoutEntriesPrintAsAnEmptyMapDoes(t *testing.T) {
	empty := wire.Fields{}.Marshal()
	for _, name := range output.Names() {
		var want, got strings.Builder
		wantErr := (&Printer{Name: name, Out: &want}).Print(empty, "")
		err := (&Printer{Name: name, Out: &got}).PrintPages(func(yield func(wire.Raw, error) bool) { yield(empty, nil) }, "")
		if (err == nil) != (wantErr == nil) || got.String() != want.String() {
			t.Errorf("%s prints %q and not %q: %v, %v", name, got.String(), want.String(), err, wantErr)
		}
	}
}

func TestJSONThatBreaksOffIsLeftOpen(t *testing.T) {
	var got strings.Builder
	lost := errors.New("lost")
	err := (&Printer{Name: "json", Out: &got}).PrintPages(func(yield func(wire.Raw, error) bool) {
		_ = yield(wire.Marshal(value.NewDict("a", 1)), nil) && yield(nil, lost)
	}, "")
	if !errors.Is(err, lost) || strings.Contains(got.String(), "}") {
		t.Errorf("%v: %q", err, got.String())
	}
}
