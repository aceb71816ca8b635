package jinja

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
)

func TestAppendingInPlaceChangesNothingThatATemplateHolds(t *testing.T) {
	const start = "{% set ns = namespace(l=[], s='x' * 2000) %}{% set ns.l = ns.l + [1] %}{% set ns.s = ns.s ~ 'a' %}"
	const more = "{% set ns.l = ns.l + [2] %}"
	for _, c := range [][2]string{
		{more + more + "{{ ns.l }} {{ 2 in ns.l }} {{ 2.0 in ns.l }} {{ '2' not in ns.l }}", "[1, 2, 2] True True True"},
		{"{% set ns.l = ns.l + [ns.l|length] + [ns.l|length] %}{{ ns.l }}{% if ns.l %} {{ [1, 1, 1] == ns.l }}{% endif %}", "[1, 1, 1] True"},
		{"{{ [1, 'a', 2.0, true]|intersect([2, 'a', 1]) }} {{ [1, '1']|difference(['1']) }}", "[1, 'a', 2.0] [1]"},
		{"{% set ns.l = ns.l + [ns.l.pop()] + [5] %}{{ ns.l }}", "[1, 5]"},
		{"{% set ns.l = ns.l + [5] + [ns.l.pop(), ns.l] %}{{ ns.l }}", "[1, 5, 1, []]"},
		{"{% set old = ns.l %}" + more + "{{ old }}{{ ns.l }}", "[1][1, 2]"},
		{"{% set old = ns['l'] %}" + more + "{{ old }}", "[1]"},
		{"{% set old = [ns]|map(attribute='l')|list %}" + more + "{{ old }}", "[[1]]"},
		{"{% set other = [7] %}{% set ns.l = other %}" + more + "{{ other }}{{ ns.l }}", "[7][7, 2]"},
		{"{% set ns.l = ns.l + [ns.l] %}{{ ns.l }}", "[1, [1]]"},
		{"{% for x in ns.l %}" + more + "{% endfor %}{{ ns.l }}", "[1, 2]"},
		{"{% macro m() %}" + more + "{% endmacro %}{% set ns.l = ns.l + [m()] %}{{ ns.l }}", "[1, '']"},
		{"{% set old = ns.s %}{% set ns.s = ns.s ~ 'b' %}{% set fork = old ~ 'c' %}{{ old[-2:] }} {{ ns.s[-2:] }} {{ fork[-2:] }}", "xa ab ac"},
		{"{% set ns.s = ns.s ~ ns.s %}{{ ns.s|length }} {{ ns.s.count('a') }}", "4002 2"},
		{"{{ 1 in [true] }} {{ 1 in ['1', 1.0] }} {{ 'a' in [1, 'a'] }} {{ 'a' in ('b',) }}", "True True True False"},
	} {
		if got, err := new(Env).Render(t.Context(), "t", start+c[0]); got != c[1] {
			t.Errorf("%s: got %s, %v; want %s", c[0], got, err, c[1])
		}
	}
}

func TestOnlyCopiesThatAreKeptCountTowardsTheLimit(t *testing.T) {
	runtime.GC() // so that what other tests have left does not count as held
	const loop = "{% set ns = namespace(s='x' * 2 ** 22, l=[]) %}{% for i in range(300) %}{% set ns.s = 'y' ~ ns.s %}KEEP{% endfor %}{{ ns.s|length }}"
	if got, err := new(Env).Render(t.Context(), "t", strings.Replace(loop, "KEEP", "", 1)); got != fmt.Sprint(1<<22+300) {
		t.Errorf("got %.20s, %v", got, err)
	}
	_, err := new(Env).Render(t.Context(), "t", strings.Replace(loop, "KEEP", "{% do ns.l.append(ns.s) %}", 1))
	if err == nil || !strings.Contains(err.Error(), "limit of 1024 MiB") {
		t.Errorf("got %v", err)
	}
}

func BenchmarkAccumulate(b *testing.B) {
	for _, c := range [][2]string{
		{"text", "{% set ns.s = ns.s ~ x ~ ',' %}"},
		{"list", "{% set ns.l = ns.l + [x] %}"},
		{"compared", "{% if ns.l != [0] %}{% do ns.l.append(x) %}{% endif %}"},
		{"chained", "{% set ns.l = ns.l + [x] + [ns.l|length] %}"},
		{"unique", "{% if x not in ns.l %}{% set ns.l = ns.l + [x] %}{% endif %}"},
	} {
		for _, turns := range []int{2000, 20_000} {
			text := fmt.Sprintf("{%% set ns = namespace(s='', l=[]) %%}{%% for i in range(%d) %%}{%% set x = 'host' ~ i %%}%s{%% endfor %%}", turns, c[1])
			b.Run(fmt.Sprint(c[0], "/", turns), func(b *testing.B) {
				for b.Loop() {
					if _, err := new(Env).Render(b.Context(), "t", text); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
}
