package iptables

import (
	"cmp"
	"strings"

	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/command"
)

// longNames are Salt's keys for the flags that iptables-save abbreviates.
var longNames = map[string]string{
	"p": "protocol", "s": "source", "d": "destination", "j": "jump", "g": "goto", "i": "in-interface",
	"o": "out-interface", "f": "fragment", "c": "set-counters", "m": "match", "sport": "source_port",
	"dport": "destination_port", "sports": "source-ports", "dports": "destination-ports",
}

// parseDump returns the output of iptables-save in Salt's form: by table, then by chain.
func parseDump(text string) *value.Dict {
	tables, chains := value.NewDict(), value.NewDict()
	for line := range strings.Lines(text) {
		switch words := strings.Fields(line); {
		case strings.HasPrefix(line, "*"):
			chains = value.NewDict()
			tables.Set(words[0][1:], chains)
		case strings.HasPrefix(line, ":") && len(words) >= 2:
			packets, bytes, _ := strings.Cut(strings.Trim(strings.Join(words[2:], ""), "[]"), ":")
			chains.Set(words[0][1:], value.NewDict("policy", words[1], "packet count", packets, "byte count", bytes,
				"rules", value.NewList(), "rules_comment", value.NewDict()))
		case strings.HasPrefix(line, "-A ") && len(words) >= 2 && chains.Has(words[1]):
			rule, chain := parseSavedRule(line), chains.Dict(words[1])
			chain.Get("rules").(*value.List).Append(rule)
			if comments, _ := value.Items(rule.Get("comment")); len(comments) > 0 {
				chain.Dict("rules_comment").Set(comments[0], rule.Copy())
			}
		}
	}
	return tables
}

// parseSavedRule returns, for each flag of a line, the values that it has.
func parseSavedRule(line string) *value.Dict {
	words, _ := command.Split(line)
	rule := value.NewDict()
	for i := 2; i < len(words); {
		var parts []string
		if words[i] == "!" && i+1 < len(words) {
			parts = append(parts, "!")
			i++
		}
		flag := strings.TrimLeft(words[i], "-")
		i++
		isText := flag == "comment" || strings.HasSuffix(flag, "-prefix") // its value may begin with a dash
		for ; i < len(words) && (isText || words[i] != "!" && !strings.HasPrefix(words[i], "-")); i++ {
			parts, isText = append(parts, words[i]), false
		}
		key := cmp.Or(longNames[flag], flag)
		earlier, _ := value.Items(rule.Get(key))
		rule.Set(key, value.NewList(append(earlier, strings.Join(parts, " "))...))
	}
	return rule
}
