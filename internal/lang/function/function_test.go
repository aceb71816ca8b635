package function

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/natron-salt/natron/internal/python/value"
)

type common struct {
	User string `arg:"user,keyword,alias=runas"`
}

type sampleArgs struct {
	Path   string    `arg:"path,required" doc:"A file."`
	Form   string    `arg:"form" default:"sha256"`
	Size   int       `arg:"size" default:"4"`
	Follow bool      `arg:"follow" default:"true"`
	Groups []string  `arg:"groups,comma"`
	Enable Opt[bool] `arg:"enable"`
	common
	JID string `arg:"__pub_jid"`
}

func sample() *Func[int] {
	return Define("m.f", "Do it.", func(ctx context.Context, env int, a sampleArgs) ([]any, error) {
		SetRetcode(ctx, env)
		if a.Path == "panic" {
			panic("boom")
		}
		return []any{a.Path, a.Form, a.Size, a.Follow, a.Groups, a.Enable.Set, a.User, a.JID}, nil
	}).Lacks("win_owner").LacksOff("tidy")
}

func TestBinding(t *testing.T) {
	for line, want := range map[string]string{
		"a": "['a', 'sha256', 4, True, [], False, '', '']",
		"7 None '9' no x,y enable=no runas=u __pub_jid=j __pub_x=1": "['7', 'sha256', 9, False, ['x', 'y'], True, 'u', 'j']",
		"":                 "f() missing 1 required positional argument: 'path'",
		"a path=b":         "f() got multiple values for argument 'path'",
		"1 2 3 4 5 6 7":    "f() takes from 1 to 6 positional arguments but 7 were given",
		"a x=1 y=[2]":      "The following keyword arguments are not valid: x=1, y=[2]",
		"a size=big":       "f() argument 'size' must be an integer, not str",
		"a groups=[{}]":    "f() argument 'groups' item 1 must be a string, not dict",
		"a win_owner=None": "['a', 'sha256', 4, True, [], False, '', '']",
		"a win_owner=me":   "Natron does not implement the argument 'win_owner' of m.f; remove it, or run this with Salt",
		"a tidy=True":      "['a', 'sha256', 4, True, [], False, '', '']",
		"a tidy=False":     "Natron does not implement the argument 'tidy' of m.f; remove it, or run this with Salt",
		"panic":            "internal error: boom",
	} {
		result, err := sample().Call(t.Context(), 3, FromWire(ParseWords(strings.Fields(line)).Wire()))
		got := value.Repr(result.Value)
		if err != nil {
			got = err.Error()
		} else if result.Retcode != 3 {
			t.Errorf("%q: retcode %d", line, result.Retcode)
		}
		if got != want {
			t.Errorf("%q:\n got %s\nwant %s", line, got, want)
		}
	}
}

func TestVariadic(t *testing.T) {
	type args struct {
		Rest     []any       `arg:"*args"`
		Keywords *value.Dict `arg:"**kwargs"`
	}
	table := NewTable([]*Func[int]{Define("t.arg", "Echo.", func(_ context.Context, _ int, a args) ([]any, error) {
		return []any{a.Rest, a.Keywords}, nil
	}).Alias("t.echo")})
	result, err := table.Call(t.Context(), 0, "t.echo", ParseWords([]string{"1", "a=b", "__pub_x=1"}))
	if got := value.Repr(result.Value); err != nil || got != "[[1], {'a': 'b'}]" {
		t.Errorf("got %s, %v", got, err)
	}
	if _, err := table.Call(t.Context(), 0, "t.no", Args{}); !errors.As(err, new(*UnavailableError)) {
		t.Errorf("unknown function: %v", err)
	}
}

// The answers are those of Salt's yamlify_arg.
func TestParseWord(t *testing.T) {
	for word, want := range map[string]string{
		"010": "10", "yes": "True", "1.10": "1.1", "None": "None", "[1,2]": "[1, 2]", "{a: b}": "{'a': 'b'}",
		"a: b": "'a: b'", "- x": "'- x'", "#1": "'#1'", "a #b": "'a #b'", "1_000": "'1_000'", "|": "'|'",
		"": "''", "'5'": "'5'", "*": "'*'", "{broken": "'{broken'", "~": "None",
	} {
		if got := value.Repr(ParseWord(word)); got != want {
			t.Errorf("%q: got %s, want %s", word, got, want)
		}
	}
	words := []string{"20261225034615308761", "a==b", "1a=b", "ls -l x=1", "k.e-y=1"}
	want := "['20261225034615308761', 'a==b', '1a=b', 'ls -l x=1', {'__kwarg__': True, 'k.e-y': 1}]"
	if got := value.Repr(value.NewList(ParseWords(words).Wire()...)); got != want {
		t.Errorf("got %s", got)
	}
}

func TestDescriptions(t *testing.T) {
	want := "m.f(path, form='sha256', size=4, follow=True, groups=None, enable=None, *, user=None)"
	table := NewTable([]*Func[int]{sample()})
	for _, text := range []string{sample().Help(), table.Reference().Markdown(2)} {
		if !strings.Contains(text, want) || !strings.Contains(text, "A file.") {
			t.Errorf("incomplete:\n%s", text)
		}
	}
	if got := value.Repr(sample().Argspec().Get("defaults")); got != "('sha256', 4, True, None, None, None)" {
		t.Errorf("defaults %s", got)
	}
	type bad struct {
		N int `arg:"n" default:"x"`
	}
	table.Add(Define("m.bad", "Bad.", func(context.Context, int, bad) (bool, error) { return true, nil }))
	if err := table.Check(); err == nil || !strings.Contains(err.Error(), "m.bad") {
		t.Errorf("Check: %v", err)
	}
}
