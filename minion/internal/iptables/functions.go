package iptables

import (
	"context"
	"strconv"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/env"
	"github.com/natron-salt/natron/minion/internal/fsedit"
)

type familyArgs struct {
	Family Family `arg:"family" default:"ipv4"`
}

type placeArgs struct {
	Table string `arg:"table" default:"filter"`
	Chain string `arg:"chain"`
}

type chainArgs struct {
	placeArgs
	familyArgs
}

type ruleArgs struct {
	placeArgs
	Rule string `arg:"rule"`
	familyArgs
}

type positionArgs struct {
	placeArgs
	Position int    `arg:"position"`
	Rule     string `arg:"rule"`
	familyArgs
}

type savedArgs struct {
	File string `arg:"conf_file" doc:"By default the file that the system loads."`
	familyArgs
}

func (p placeArgs) place() placeArgs { return p }
func (f familyArgs) family() Family  { return f.Family }

// onChain declares a function that needs a chain.
func onChain[A interface {
	place() placeArgs
	family() Family
}, R any](name, doc string, run func(context.Context, Chain, A) (R, error)) *env.Func {
	return function.Define("iptables."+name, doc, func(ctx context.Context, e *env.Env, a A) (none R, _ error) {
		if a.place().Chain == "" && name != "flush" {
			return none, function.Invalid("Chain needs to be specified")
		}
		return run(ctx, Chain{e, a.family(), a.place().Table, a.place().Chain}, a)
	})
}

// Functions returns the iptables execution functions. Where Salt returns what iptables complained of, these fail.
func Functions() []*env.Func {
	do := func(verb string, answer any) func(context.Context, Chain, chainArgs) (any, error) {
		return func(ctx context.Context, c Chain, _ chainArgs) (any, error) {
			_, err := c.Do(ctx, verb)
			return answer, err
		}
	}
	return []*env.Func{
		function.Define("iptables.version", "Return the version of iptables.", version),
		function.Define("iptables.build_rule", "Return a rule, or a whole command, made of arguments such as dport.",
			buildRule),
		function.Define("iptables.get_rules", "Return the rules in force.", currentRules),
		function.Define("iptables.get_saved_rules", "Return the saved rules.", savedRules),
		function.Define("iptables.save", "Save the rules in force.", save),
		onChain("get_saved_policy", "Return a chain's saved policy.", func(ctx context.Context, c Chain, a struct {
			placeArgs
			savedArgs
		}) (any, error) {
			tables, err := savedRules(ctx, c.Env, a.savedArgs)
			return tables.Dict(c.Table).Dict(c.Name).Get("policy"), err
		}),
		onChain("get_policy", "Return a chain's policy.", func(ctx context.Context, c Chain, _ chainArgs) (any, error) {
			listing, err := c.List(ctx)
			return env.OrNone(listing.Policy), err
		}),
		onChain("set_policy", "Set a chain's policy.", func(ctx context.Context, c Chain, a struct {
			placeArgs
			Policy string `arg:"policy"`
			familyArgs
		}) (string, error) {
			return c.Do(ctx, "-P", a.Policy)
		}),
		onChain("check_chain", "Tell whether there is such a chain.",
			func(ctx context.Context, c Chain, _ chainArgs) (bool, error) {
				listing, err := c.List(ctx)
				return listing.Exists, err
			}),
		onChain("new_chain", "Make a chain.", do("-N", true)),
		onChain("delete_chain", "Delete an empty chain.", do("-X", true)),
		onChain("flush", "Delete the rules of a chain, or of a table.", do("-F", "")),
		onChain("check", "Tell whether a chain holds a rule.",
			func(ctx context.Context, c Chain, a ruleArgs) (bool, error) {
				_, held, err := lookUp(ctx, c, a.Rule)
				return held, err
			}),
		onChain("append", "Add a rule at the end of a chain; return False if it is there.", appendRule),
		onChain("insert", "Add a rule at a position; return False if it is there.", insertRule),
		onChain("delete", "Delete a rule, or the one at a position.", deleteRule),
	}
}

func version(ctx context.Context, e *env.Env, a familyArgs) (string, error) {
	text, err := e.Output(ctx, a.Family.program(), "--version")
	number, _, _ := strings.Cut(strings.TrimPrefix(text, a.Family.program()+" "), " ")
	return number, err
}

func buildRule(_ context.Context, e *env.Env, a struct {
	placeArgs
	Command  string `arg:"command" doc:"Such as A or append."`
	Position string `arg:"position"`
	Full     bool   `arg:"full" doc:"Return the whole command."`
	familyArgs
	Arguments *value.Dict `arg:"**kwargs"`
}) (string, error) {
	for _, key := range []string{"name", "state", "save"} {
		a.Arguments.Delete(key)
	}
	rule, err := Build(a.Arguments)
	if !a.Full {
		return rule.String(), err
	} else if a.Chain == "" || a.Command == "" {
		return "", function.Invalid("a whole command needs chain and command")
	}
	verb := "-" + a.Command
	if len(a.Command) > 1 {
		verb = "-" + verb
	}
	return Chain{e, a.Family, a.Table, a.Chain}.Command(verb, a.Position, rule), err
}

func currentRules(ctx context.Context, e *env.Env, a familyArgs) (*value.Dict, error) {
	text, err := e.Output(ctx, a.Family.program()+"-save")
	return parseDump(text), err
}

func savedRules(_ context.Context, e *env.Env, a savedArgs) (_ *value.Dict, err error) {
	if a.File == "" {
		if a.File, err = a.Family.SavedFile(e); err != nil {
			return nil, err
		}
	}
	text, err := fsedit.ReadText(a.File)
	return parseDump(text), err
}

func save(ctx context.Context, e *env.Env, a struct {
	File string `arg:"filename" doc:"By default the file that the system loads."`
	familyArgs
}) (string, error) {
	message, _, err := a.Family.Save(ctx, e, a.File, false)
	return message, err
}

// lookUp reads a rule, and reports whether the chain holds it.
func lookUp(ctx context.Context, c Chain, text string) (rule Rule, held bool, err error) {
	if text == "" {
		return rule, false, function.Invalid("Rule needs to be specified")
	}
	if rule, err = ParseRule(text); err == nil {
		held, err = c.Has(ctx, rule)
	}
	return rule, held, err
}

func appendRule(ctx context.Context, c Chain, a ruleArgs) (bool, error) {
	rule, held, err := lookUp(ctx, c, a.Rule)
	if err == nil && !held {
		_, err = c.Do(ctx, "-A", rule.Words...)
	}
	return !held, err
}

func insertRule(ctx context.Context, c Chain, a positionArgs) (any, error) {
	if a.Position == 0 {
		return nil, function.Invalid("Position needs to be specified or use append (-A)")
	}
	rule, held, err := lookUp(ctx, c, a.Rule)
	if err != nil || held {
		return false, err
	}
	return "", c.Insert(ctx, a.Position, rule)
}

func deleteRule(ctx context.Context, c Chain, a positionArgs) (string, error) {
	if (a.Position != 0) == (a.Rule != "") {
		return "", function.Invalid("Only specify a position or a rule, not both")
	} else if a.Position != 0 {
		a.Rule = strconv.Itoa(a.Position)
	}
	rule, err := ParseRule(a.Rule)
	if err != nil {
		return "", err
	}
	return c.Do(ctx, "-D", rule.Words...)
}
