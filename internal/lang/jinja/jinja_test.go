package jinja

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/natron-salt/natron/internal/lang/yaml"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/python/value/valuetest"
)

// The answers recorded from Salt are checked in package render, which supplies Salt's variables.

func withFiles(files map[string]string) *Env {
	return &Env{Load: func(_ context.Context, path string) (string, string, error) {
		if text, ok := files[path]; ok {
			return text, path, nil
		}
		return "", "", fs.ErrNotExist
	}}
}

func TestErrorShowsThePlaceAndTheWayThere(t *testing.T) {
	env := withFiles(map[string]string{
		"map.jinja": "{% from 'lib.jinja' import port %}\n{% set p = port({}) %}",
		"lib.jinja": "{% macro port(d) %}\n  é {{ d.listen }}\n{% endmacro %}",
	})
	_, err := env.Render(t.Context(), "web.sls", "a: 1\n\n{% from 'map.jinja' import p %}")
	want := `Jinja variable 'dict object' has no attribute 'listen'; line 2, column 8 of lib.jinja

  é {{ d.listen }}    <======================

called from line 2, column 16 of map.jinja
imported from line 3, column 4 of web.sls`
	if err == nil || err.Error() != want {
		t.Errorf("got %v", err)
	}
}

func TestSyntaxErrorsSayWhatIsWrong(t *testing.T) {
	for text, want := range map[string]string{
		"\n{% if a %}{% endfor %}": "unknown tag 'endfor'. Jinja was looking for the following tags: 'elif' or 'else' or 'endif'",
		"{{ a b }}":                "expected token 'end of print statement', got 'b'; line 1, column 6",
		"{{ [1) }}":                "unexpected ')', expected ']'",
		"{# a":                     "Missing end of comment tag",
		"{{ 'a }}":                 "never closed",
		"{{ a":                     "unexpected end of template",
		"{% break %}":              "outside loop",
		"{% include 'bad' %}":      "No filter named 'nope'.; line 2, column 6 of bad\n\n{{ 1|nope }}    <======================\n\nloaded from line 1",
	} {
		if _, err := withFiles(map[string]string{"bad": "\n{{ 1|nope }}"}).Render(t.Context(), "t", text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v", text, err)
		}
	}
}

func TestRunawaysEndAtALimit(t *testing.T) {
	const doubling = "{% set ns = namespace(a=[1], b=[1], t=(1,)) %}{% for i in range(80) %}" +
		"{% set ns.a, ns.b, ns.t = [ns.a, ns.a], [ns.b, ns.b], (ns.t, ns.t) %}{% endfor %}"
	for _, text := range []string{
		"{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}",
		"{% include 'self' %}",
		"{% extends 'heir' %}",
		"{% for i in [1] recursive %}{{ loop([1]) }}{% endfor %}",
		"{% for i in range(99999) %}{% for j in range(99999) %}{% endfor %}{% endfor %}",
		"{% set l = [1] %}{% for i in l %}{% do l.append(i) %}{% endfor %}",
		"{{ 'x' * 10 ** 10 }}", "{{ [1] * 10 ** 10 }}", "{{ 9 ** (9 ** 99) }}", "{{ '%99999999999d' % 1 }}",
		"{{ 'x'.center(10 ** 10) }}", "{{ ('x' * 99999).replace('', 'y' * 99999) }}", "{{ ('\n' * 99999)|indent(99999, blank=true) }}",
		"{% set ns = namespace(s='x') %}{% for i in range(80) %}{% set ns.s = ns.s ~ ns.s %}{% endfor %}",
		"{% for i in range(99999) %}{{ 'x' * 99999 }}{% endfor %}",
		"{% set l = [] %}{% do l.append(l) %}{{ l }}",
		doubling + "{{ ns.a == ns.b }}", doubling + "{{ ns.a|yaml }}", doubling + "{{ {ns.t: 1} }}", doubling + "{{ ns.a|flatten }}",
		"{{ '::/0'|network_hosts }}",
		"{{ range(99999)|product(repeat=99) }}",
	} {
		t.Run(text[max(0, len(text)-30):], func(t *testing.T) {
			t.Parallel()
			_, err := withFiles(map[string]string{"self": "{% include 'self' %}", "heir": "{% extends 'heir' %}"}).Render(t.Context(), "t", text)
			if err == nil || !strings.Contains(err.Error(), "limit") || len(err.Error()) > 2000 {
				t.Errorf("got %.2000v", err)
			}
		})
	}
	if _, err := new(Env).Render(t.Context(), "t", "{{ "+strings.Repeat("(", 100_000)); err == nil || !strings.Contains(err.Error(), "nests deeper") {
		t.Errorf("got %v", err)
	}
}

func TestRenderingEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	env := Env{Globals: map[string]any{"stop": Lazy(func() any { cancel(); return nil })}}
	if _, err := env.Render(ctx, "t", "{% for i in range(99999) %}{{ stop }}{% endfor %}"); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestRenderingsShareNoValues(t *testing.T) {
	env := withFiles(map[string]string{"map": "{% set seen = [] %}"})
	var group sync.WaitGroup
	for range 8 {
		group.Go(func() {
			got, err := env.Render(t.Context(), "t", "{% from 'map' import seen %}{% set d = {'a': []} %}{% do seen.append(1), d.a.append(1) %}{{ seen }}{{ d }}")
			if got != "[1]{'a': [1]}" {
				t.Errorf("got %q, %v", got, err)
			}
		})
	}
	group.Wait()
}

// The expected orders are those of random.Random(seed).sample in Python 3.11.
func TestSeedsPickAsPythons(t *testing.T) {
	got, err := new(Env).Render(t.Context(), "t", "{{ range(10)|random_shuffle(42) }} {{ range(100)|random_sample(3, 7) }} {{ range(500)|random_sample(3, 5000000000) }}")
	if want := "[1, 0, 4, 9, 6, 5, 8, 2, 3, 7] [41, 19, 50] [44, 488, 310]"; got != want {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestValuesSurviveTheWayThroughText(t *testing.T) {
	valuetest.Check(t, func(t *rapid.T) {
		v := valuetest.Value(3, valuetest.Text().AsAny()).Draw(t, "value")
		s := valuetest.Text().Draw(t, "text")
		env := Env{Globals: map[string]any{"v": v, "s": s}}
		for _, text := range []string{"{{ v|yaml|load_yaml == v }}", "{{ v|json|load_json == v }}", "{{ v|tojson|load_json == v }}", "{{ " + value.Repr(s) + " == s }}"} {
			if got, err := env.Render(context.Background(), "t", text); got != "True" {
				t.Fatalf("%s: got %q, %v", text, got, err)
			}
		}
		quoted, _ := env.Render(context.Background(), "t", "{{ s|yaml_dquote }}")
		if got, err := yaml.Load(quoted); got != s {
			t.Fatalf("%s reads as %q, %v", quoted, got, err)
		}
	})
}

// outward are the filters that reach beyond the template.
var outward = []string{"dns_check", "http_query", "list_files", "file_hashsum", "get_uid"}

func mustNotCrash(t testing.TB, env *Env, text string) {
	for _, name := range outward {
		if strings.Contains(text, name) {
			return
		}
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	if _, err := env.Render(ctx, "t", text); err != nil && strings.Contains(err.Error(), "internal error, ") && !strings.Contains(text, "internal") {
		t.Errorf("%v", err)
	}
}

// builtinCalls returns a call of each filter, test, global and method, less its arguments. X and Y stand for values.
func builtinCalls() (calls []string) {
	all := tables()
	for name := range all.filters {
		calls = append(calls, "(X)|"+name)
	}
	for name := range all.tests {
		calls = append(calls, "[X]|select('"+name+"', Y)|list or X is none")
	}
	for name := range all.globals {
		calls = append(calls, name)
	}
	for owner, methods := range map[string]table{"'a é'": all.str, "[2, 1]": all.list, "{'a': 1}": all.dict, "((1,)|unique)": all.set, "'a'.encode()": all.bytes, "(1.5)": all.number} {
		for name := range methods {
			calls = append(calls, owner+"."+name)
		}
	}
	slices.Sort(calls)
	return calls
}

func TestNoBuiltinCrashesOnOddArguments(t *testing.T) {
	odd := []string{"none", "nope", "-1", "0", "2.5", "''", "'é:a.0'", "[]", "[none, 'a']", "{'a': {}}", "((1, 2),)", "[1]|select", "2 ** 64"}
	for _, call := range builtinCalls() {
		for i, x := range odd {
			for j, y := range odd {
				if (i+j)%2 == 0 || i < 3 {
					for _, args := range []string{"()", "(Y)", "(X, Y)", "(Y, X, Y)"} {
						mustNotCrash(t, &Env{}, strings.NewReplacer("X", x, "Y", y).Replace("{{ "+call+args+" }}"))
					}
				}
			}
		}
		if t.Failed() {
			return
		}
	}
}

func FuzzRender(f *testing.F) {
	for _, seed := range []string{
		"{%- for k, v in {'a': [1, 2.5e3]}.items() if v recursive +%}{{ loop.index ~ k[::-1] }}{% else %}{% endfor %}",
		"{% macro m(a, b=1) %}{{ caller(*varargs, **kwargs) }}{% endmacro %}{% call(x) m(1, 2, 3) %}{{ x is odd }}{% endcall %}",
		"{% raw -%} {# {% endraw %}{# c #}{% set t | upper %}\\{% endset %}{% block b %}{{ '%(a)5.2f' % {'a': 0x1} }}{% endblock %}",
		"% if 1:\n{{ '{0:>{1}} {a[0]!r}'.format(1, 4, a='\\x41') | wordwrap(3) | regex_replace('(a)', '\\\\1') }} ## c\n% endif",
		"{{ {'a': [{'b': 1}]} | json_query('a[?b > `0`].{c: b} | sort_by(@, &c)[:1]') }}",
	} {
		f.Add(seed, false)
		f.Add(seed, true)
	}
	for _, call := range builtinCalls() { // no mutation finds their names
		f.Add(strings.NewReplacer("X", "'a1 b'", "Y", "2").Replace("{{ "+call+"(Y) }}"), false)
		f.Add(strings.NewReplacer("X", "[{'a': 1}, 'b']", "Y", "'a'").Replace("{{ "+call+"(Y, 0) }}"), false)
	}
	f.Fuzz(func(t *testing.T, text string, other bool) {
		env := withFiles(map[string]string{"t": text})
		if other {
			env.Syntax, env.AllowUndefined = Syntax{LineStatement: "%", LineComment: "##", TrimBlocks: true, LstripBlocks: true}, true
		}
		mustNotCrash(t, env, text)
		if _, err := Inspect(t.Context(), "t", text, env.Syntax); err != nil && strings.Contains(err.Error(), "internal error, ") && !strings.Contains(text, "internal") {
			t.Error(err)
		}
	})
}

func TestWhatEndsAfterTheDeadlineIsNotUsed(t *testing.T) {
	late := errors.New("too late")
	ctx, cancel := context.WithCancelCause(t.Context())
	defer cancel(nil)
	env := &Env{Load: func(context.Context, string) (string, string, error) {
		cancel(late)
		return "half of it", "cut", nil
	}}
	if out, err := env.Render(ctx, "t", "{% include 'cut' %}"); err == nil || !strings.Contains(err.Error(), "too late") {
		t.Errorf("got %q, %v", out, err)
	}
}

// The answers are Jinja2's. An operation that changes nothing must not hand the mark on by accident.
func TestWhatKeepsAStringSafe(t *testing.T) {
	for expression, want := range map[string]string{
		`a|string`:                 "<b>",
		`a[:]`:                     "<b>",
		`a[:2]`:                    "<b",
		`a[0]`:                     "<",
		`a~""`:                     "&lt;b&gt;",
		`a|replace("x","y")`:       "&lt;b&gt;",
		`[a]|join`:                 "&lt;b&gt;",
		`a.split("b")[0]`:          "<",
		`"%s"|format(a)`:           "&lt;b&gt;",
		`"%s" % a`:                 "&lt;b&gt;",
		`a|title`:                  "&lt;B&gt;",
		`a*1`:                      "<b>",
		`a*2`:                      "<b><b>",
		`a+""`:                     "<b>",
		`a.replace("b","<")`:       "<&lt;>",
		`"{}".format(a)`:           "&lt;b&gt;",
		`"".join([a])`:             "&lt;b&gt;",
		`a.join(["<",">"])`:        "&lt;<b>&gt;",
		`a|wordwrap`:               "&lt;b&gt;",
		`a|upper`:                  "<B>",
		`a|trim`:                   "<b>",
		`a|d("")`:                  "<b>",
		`[a]|first`:                "<b>",
		`("<%s"|safe) % "<"`:       "<&lt;",
		`("<{}"|safe).format("<")`: "<&lt;",
		`("<%s"|safe)|format("<")`: "<&lt;",
		`a.title()`:                "<B>",
		`a|last`:                   ">",
	} {
		got, err := withFiles(nil).Render(t.Context(), "t", "{% set a = '<b>'|safe %}{{ ("+expression+")|e }}")
		if got != want || err != nil {
			t.Errorf("%s: got %q, %v, want %q", expression, got, err, want)
		}
	}
}
