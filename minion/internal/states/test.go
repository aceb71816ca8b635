package states

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/state"
	"github.com/natron-salt/natron/internal/python/value"
)

type commented struct {
	named
	Comment function.Opt[string] `arg:"comment" doc:"The comment to return."`
}

func pretendChange(result state.Result) state.Result {
	return result.With("testing", value.NewDict("old", "Unchanged", "new", "Something pretended to change"))
}

func testStates() []*Func {
	return []*Func{
		function.Define("test.nop", "Do nothing, whatever the arguments.", func(context.Context, *Env, struct {
			named
			Kwargs *value.Dict `arg:"**kwargs"`
		}) (state.Result, error) {
			return state.OK("Success!"), nil
		}),
		function.Define("test.succeed_without_changes", "Succeed.", func(_ context.Context, _ *Env, a commented) (state.Result, error) {
			return state.OK("%s", a.Comment.Or("Success!")), nil
		}),
		function.Define("test.fail_without_changes", "Fail.", func(_ context.Context, e *Env, a commented) (state.Result, error) {
			if e.Test {
				return state.Fail("If we weren't testing, this would be a failure!"), nil
			}
			return state.Fail("%s", a.Comment.Or("Failure!")), nil
		}),
		function.Define("test.succeed_with_changes", "Succeed, and report a change.", func(_ context.Context, e *Env, a commented) (state.Result, error) {
			if e.Test {
				return pretendChange(state.Would("If we weren't testing, this would be successful with changes")), nil
			}
			return pretendChange(state.OK("%s", a.Comment.Or("Success!"))), nil
		}),
		function.Define("test.fail_with_changes", "Fail, and report a change.", func(_ context.Context, e *Env, a commented) (state.Result, error) {
			if e.Test {
				return pretendChange(state.Would("If we weren't testing, this would be failed with changes")), nil
			}
			return pretendChange(state.Fail("%s", a.Comment.Or("Failure!"))), nil
		}),
		function.Define("test.configurable_test_state", "Return the given result.", testConfigurable),
		function.Define("test.show_notification", "Show a text as the comment.", func(_ context.Context, _ *Env, a struct {
			named
			Text any `arg:"text" doc:"The text to show."`
		}) (state.Result, error) {
			if !value.Truth(a.Text) {
				return state.Fail("Missing required argument text."), nil
			}
			return state.OK("%s", strings.Join(lines(a.Text), "\n")), nil
		}),
		function.Define("test.check_pillar", "Fail unless the pillar has certain keys, of certain types.", testCheckPillar),
		function.Define("test.mod_watch", "Report the watched states that changed.", testWatch),
	}
}

// lines returns the items of a list as text, and anything else as one text.
func lines(v any) []string {
	items, isList := value.Items(v)
	if !isList {
		items = []any{v}
	}
	texts := make([]string, len(items))
	for i, item := range items {
		var ok bool
		if texts[i], ok = value.Text(item); !ok {
			texts[i] = value.Str(item)
		}
	}
	return texts
}

// coin is True, False or "Random".
type coin bool

func (c *coin) UnmarshalValue(v any) error {
	b, ok := v.(bool)
	if !ok && !strings.EqualFold(value.Str(v), "random") {
		return fmt.Errorf("must be either True, False, or 'Random'")
	}
	*c = coin(b || !ok && rand.N(2) == 0)
	return nil
}

func testConfigurable(_ context.Context, e *Env, a struct {
	commented
	Changes   coin     `arg:"changes" default:"true" doc:"True, False or Random."`
	Result    coin     `arg:"result" default:"true" doc:"True, False or Random."`
	Warnings  []string `arg:"warnings" doc:"Warnings to return."`
	DryFailed bool     `arg:"allow_test_mode_failure" doc:"Fail in a dry run too."`
}) (state.Result, error) {
	result := state.Result{Status: state.StatusOf(bool(a.Result)), Comment: a.Comment.Value, Warnings: a.Warnings}
	if e.Test && result.Comment == "" {
		result.Comment = "This is a test"
	}
	if e.Test && (!a.DryFailed || bool(a.Result)) {
		if result.Status = state.Succeeded; a.Changes {
			result.Status = state.Pending
		}
	}
	if a.Changes {
		result = pretendChange(result)
	}
	return result, nil
}

func testWatch(_ context.Context, e *Env, a struct {
	commented
	Result  any `arg:"result" default:"true"`
	Changes any `arg:"changes"`
}) (state.Result, error) {
	result := state.Result{Status: state.StatusOf(a.Result), Comment: a.Comment.Or("Watch statement fired.")}
	if changes, ok := a.Changes.(*value.Dict); ok || a.Changes == false {
		return result.WithChanges(changes), nil
	}
	var watched []string
	for _, c := range e.Step.Watched {
		watched = append(watched, c.Module+": "+c.ID)
	}
	return result.With("Requisites with changes", watched), nil
}

func testCheckPillar(_ context.Context, e *Env, a struct {
	named
	Present    []string `arg:"present" doc:"Keys that must be there."`
	Boolean    []string `arg:"boolean" doc:"Keys that must be booleans."`
	Integer    []string `arg:"integer" doc:"Keys that must be integers."`
	String     []string `arg:"string" doc:"Keys that must be text."`
	Listing    []string `arg:"listing" doc:"Keys that must be lists."`
	Dictionary []string `arg:"dictionary" doc:"Keys that must be dictionaries."`
	Verbose    bool     `arg:"verbose" doc:"Also name the keys that pass."`
}) (state.Result, error) {
	var failed, passed strings.Builder
	types := []string{"", "bool", "int", "str", "list", "dict"}
	for i, keys := range [][]string{a.Present, a.Boolean, a.Integer, a.String, a.Listing, a.Dictionary} {
		class := "<class '" + types[i] + "'>"
		if types[i] == "str" {
			class = "(" + class + ",)"
		}
		for _, key := range keys {
			switch v, _ := value.Traverse(e.Pillar(), key, ":"); {
			case v == nil:
				fmt.Fprintf(&failed, "Pillar key %q is missing.\n", key)
			case i == 0:
				fmt.Fprintf(&passed, "- %s (None)\n", key)
			case value.TypeName(v) != types[i]:
				fmt.Fprintf(&failed, "Pillar key %q is not %s.\n", key, class)
			default:
				fmt.Fprintf(&passed, "- %s (%s)\n", key, class)
			}
		}
	}
	if failed.Len()+passed.Len() == 0 {
		return state.Fail("Name at least one key under present, boolean, integer, string, listing or dictionary."), nil
	}
	result := state.Result{Status: state.StatusOf(failed.Len() == 0), Comment: failed.String()}
	if a.Verbose && passed.Len() > 0 {
		result.Comment += "Those keys passed the check:\n" + passed.String()
	}
	return result, nil
}
