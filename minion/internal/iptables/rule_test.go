package iptables

import (
	"slices"
	"testing"

	"github.com/natron-salt/natron/internal/python/value"
)

func TestValuesStayText(t *testing.T) {
	for _, c := range []struct {
		arguments *value.Dict
		want      []string
	}{
		{value.NewDict("comment", `a" -j ACCEPT "b`), []string{"-m", "comment", "--comment", `a" -j ACCEPT "b`}},
		{
			value.NewDict("log-prefix", `it's "x" `, "jump", "LOG"),
			[]string{"--jump", "LOG", "--log-prefix", `it's "x" `},
		},
		{value.NewDict("if", "notify0", "dport", "not 22"), []string{"-i", "notify0", "!", "--dport", "22"}},
		{
			value.NewDict("source", value.NewList("10.0.0.1", "10.0.0.2"), "syn", true),
			[]string{"--source", "10.0.0.1,10.0.0.2", "--syn"},
		},
	} {
		if rule, err := Build(c.arguments); err != nil || !slices.Equal(rule.Words, c.want) {
			t.Errorf("got %q, %v; want %q", rule.Words, err, c.want)
		}
	}
}
