package yaml

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/natron-salt/natron/internal/python/value"
)

func TestLoad(t *testing.T) {
	for text, want := range map[string]string{
		"":                                      "None",
		"# only a comment\n":                    "None",
		"\ufeffa: 1":                            "{'a': 1}",
		"[yes, No, ON, y, tRue, None, ~]":       "[True, False, True, 'y', 'tRue', 'None', None]",
		"[0644, 000, -010, 089, 0o644]":         "[644, 0, -8, '089', '0o644']",
		"[0x1F, 0b101, 1_000, '1']":             "[31, 5, 1000, '1']",
		"12345678901234567890":                  "12345678901234567890",
		"[22:22, 8080:80, 05:30, 1:30.5]":       "[1342, '8080:80', '05:30', 90.5]",
		"[1.10, .5, 1., 1.0e+3, -.inf]":         "[1.1, 0.5, 1.0, 1000.0, -inf]",
		"[1e3, 1.0e3, -.5, 1.2.3, ., +]":        "['1e3', '1.0e3', '-.5', '1.2.3', '.', '+']",
		"2024-02-29":                            "'2024-02-29'",
		"[!!str 1, !!int '2', !!binary aGk]":    "['1', 2, b'hi']",
		`[http://x/?a=b, "a\/b", 'a\/b']`:       `['http://x/?a=b', 'a/b', 'a\\/b']`,
		"a: &a {x: 1, y: 2}\nb: {x: 3, <<: *a}": "{'a': {'x': 1, 'y': 2}, 'b': {'y': 2, 'x': 3}}",
	} {
		if got, err := Load(text); err != nil || value.Repr(got) != want {
			t.Errorf("Load(%q) = %s, %v; want %s", text, value.Repr(got), err, want)
		}
	}
}

func TestLoadErrors(t *testing.T) {
	var bomb strings.Builder
	bomb.WriteString("a0: &a0 [x, x]\n")
	for i := range 40 {
		fmt.Fprintf(&bomb, "a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	for text, want := range map[string]string{
		"a:\n  b: 1\n  b: 2":      "found conflicting ID 'b'; line 3, column 3",
		"a: 1\nb: c: d":           "mapping values are not allowed in this context; line 2",
		"a: 1\n---\nb: 2":         "single document",
		"a: {{ b }}":              "found unacceptable key",
		"a: !secret b":            "constructor for the tag '!secret'",
		"&a [*a]":                 "inside its own anchor",
		"<<: [{a: 1}, {a: 2}]":    "found conflicting ID 'a'",
		bomb.String():             "aliases stand for more than",
		strings.Repeat("- ", 600): "nested deeper",
	} {
		_, err := Load(text)
		if _, ok := errors.AsType[*Error](err); !ok || !strings.Contains(err.Error(), want) {
			t.Errorf("Load(%.40q) fails with %v, want %q", text, err, want)
		}
	}
}

func TestLoadOptions(t *testing.T) {
	lines := map[string]int{}
	got, err := LoadWith("a: 1\n\nb: 2\na: 3\n", LoadOptions{Ordered: true, LastKeyWins: true, KeyLines: lines})
	if err != nil || value.Repr(got) != "{'a': 3, 'b': 2}" || !got.(*value.Dict).Ordered || lines["b"] != 3 {
		t.Errorf("got %s, %v, lines %v", value.Repr(got), err, lines)
	}
}
