package states

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/state"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/iptables"
)

// Salt files the changes of these states under the key "locale", and so do we.
const iptablesChange = "locale"

func iptablesStates() []*Func {
	rule := func(verb string) func(context.Context, *Env, iptablesRule) (state.Result, error) {
		return func(ctx context.Context, e *Env, a iptablesRule) (state.Result, error) {
			if a.Rules != nil {
				return a.applyEach(ctx, e, verb)
			}
			return a.apply(ctx, e, verb)
		}
	}
	return []*Func{
		function.Define("iptables.append", "Keep a rule in a chain; a new one goes at the end.", rule("-A")),
		function.Define("iptables.insert", "Keep a rule in a chain; a new one goes at a position.", rule("-I")),
		function.Define("iptables.delete", "Keep a rule out of a chain.", rule("-D")),
		function.Define("iptables.chain_present", "Keep a chain.", iptablesChainPresent),
		function.Define("iptables.chain_absent", "Keep a chain and its rules removed.", iptablesChainAbsent),
		function.Define("iptables.set_policy", "Keep the policy of a chain.", iptablesPolicy),
		function.Define("iptables.flush", "Delete the rules of a chain, or of a table.", iptablesFlush),
	}
}

type iptablesArgs struct {
	named
	Table  string          `arg:"table" default:"filter"`
	Family iptables.Family `arg:"family" default:"ipv4" doc:"ipv4 or ipv6."`
}

func (a iptablesArgs) chain(e *Env, name string) iptables.Chain {
	return iptables.Chain{Env: e.Env, Family: a.Family, Table: a.Table, Name: name}
}

type iptablesSaving struct {
	Save any `arg:"save" doc:"True saves all rules to the system's file; a path, to that file."`
}

// save saves the rules if that is asked for, and returns Salt's message if the file was out of date.
func (s iptablesSaving) save(ctx context.Context, e *Env, family iptables.Family) (string, error) {
	if !value.Truth(s.Save) {
		return "", nil
	}
	path, _ := s.Save.(string)
	message, stale, err := family.Save(ctx, e.Env, path, e.Test)
	if err != nil {
		return "", fmt.Errorf("the rules are in force, but cannot be saved: %w", err)
	}
	return either(stale, message, ""), nil
}

type iptablesRule struct {
	iptablesArgs
	Chain    string `arg:"chain"`
	Position int    `arg:"position" doc:"From 1, or from the end if it is negative."`
	iptablesSaving
	Rules     []*value.Dict `arg:"rules" doc:"Several rules, each a dict of this state's arguments."`
	Arguments *value.Dict   `arg:"**kwargs" doc:"The rule: any long option of iptables, such as dport or jump, and if, of, connstate and match-set."`
}

func (a iptablesRule) applyEach(ctx context.Context, e *Env, verb string) (state.Result, error) {
	total := state.OK("")
	var comments, changed []string
	for _, arguments := range a.Rules {
		var rule iptablesRule
		merged := value.NewDict("name", a.Name, "table", a.Table, "family", string(a.Family), "chain", a.Chain,
			"save", a.Save)
		merged.Update(arguments)
		err := function.Bind("rules", function.Args{Keywords: merged}, &rule)
		var result state.Result
		if err == nil {
			result, err = rule.apply(ctx, e, verb)
		}
		if err != nil {
			result = state.Fail("%v", err)
		}
		if comments = append(comments, result.Comment); result.Changed() {
			changed = append(changed, rule.Name)
			total = total.With(iptablesChange, changed)
		}
		if total.Status != state.Failed && result.Status != state.Succeeded {
			total.Status = result.Status
		}
	}
	total.Comment = strings.Join(comments, "\n")
	return total, nil
}

func (a iptablesRule) apply(ctx context.Context, e *Env, verb string) (state.Result, error) {
	rule, err := iptables.Build(a.Arguments)
	switch {
	case err != nil:
		return state.Result{}, err
	case a.Chain == "":
		return state.Fail("Chain needs to be specified"), nil
	case verb == "-I" && a.Position == 0:
		return state.Fail("Position needs to be specified or use append (-A)"), nil
	case len(rule.Words) == 0 && (verb != "-D" || a.Position == 0):
		return state.Fail("Rule needs to be specified"), nil
	}
	chain := a.chain(e, a.Chain)
	command := strings.TrimSpace(chain.Command(verb, either(a.Position == 0, "", strconv.Itoa(a.Position)), rule))
	where := fmt.Sprintf(either(verb == "-A", "(%[2]s) for %[1]s", "for %s (%s)"), a.Family, command)
	if e.Test && e.Runner.Which("iptables") == "" { // an earlier state may be about to install it
		return state.Would("iptables rule for %s cannot be checked, since iptables is not installed", a.Name), nil
	}
	held, err := a.isHeld(ctx, chain, &rule)
	if err == nil && held != (verb == "-D") {
		return a.saveUnchanged(ctx, e,
			state.OK("iptables rule for %s already %s %s", a.Name, either(held, "set", "absent"), where), command)
	} else if err == nil && e.Test {
		return state.Would("iptables rule for %s needs to be %s %s", a.Name, either(held, "deleted", "set"), where), nil
	} else if err == nil && verb == "-I" {
		err = chain.Insert(ctx, a.Position, rule)
	} else if err == nil {
		_, err = chain.Do(ctx, verb, rule.Words...)
	}
	if err != nil {
		return state.Fail("Failed to %s iptables rule for %s.\nAttempted rule was %s%s\n%v",
			either(verb == "-D", "delete", "set"),
			a.Name, command, either(verb == "-A", " for "+string(a.Family), ""), err), nil
	}
	result := either(held,
		state.OK("Delete iptables rule for %s %s", a.Name, command),
		state.OK("Set iptables rule for %s to: %s for %s", a.Name, command, a.Family))
	if saved, err := a.save(ctx, e, a.Family); err != nil {
		result = state.Fail("%v", err)
	} else if saved != "" {
		result = state.OK("%s and saved iptables rule %s for %s\n%s\n%s", either(held, "Deleted", "Set"), a.Name,
			a.Family, command, saved)
	}
	return result.With(iptablesChange, a.Name), nil
}

// isHeld reports whether the chain holds the rule.
// An empty rule stands for the one at the position, and becomes its number.
func (a iptablesRule) isHeld(ctx context.Context, chain iptables.Chain, rule *iptables.Rule) (bool, error) {
	if len(rule.Words) > 0 {
		return chain.Has(ctx, *rule)
	}
	rule.Words = []string{strconv.Itoa(a.Position)}
	listing, err := chain.List(ctx)
	return listing.Rules >= a.Position, err
}

// saveUnchanged brings the saved file up to date although the rule was in order.
func (a iptablesRule) saveUnchanged(
	ctx context.Context, e *Env, result state.Result, command string,
) (state.Result, error) {
	saved, err := a.save(ctx, e, a.Family)
	if saved != "" && e.Test {
		return state.Would("%s\nThe rules need to be saved", result.Comment), err
	} else if saved != "" {
		result.Comment += fmt.Sprintf("\nSaved iptables rule %s for %s\n%s\n%s", a.Name, a.Family, command, saved)
	}
	return result, err
}

// list looks at a chain. In a dry run, there is none before iptables is installed.
func (a iptablesArgs) list(ctx context.Context, e *Env, name string) (iptables.Listing, error) {
	if e.Test && e.Runner.Which("iptables") == "" {
		return iptables.Listing{}, nil
	}
	return a.chain(e, name).List(ctx)
}

func iptablesChainPresent(ctx context.Context, e *Env, a iptablesArgs) (state.Result, error) {
	if listing, err := a.list(ctx, e, a.Name); err != nil || listing.Exists {
		return state.OK("iptables %s chain is already exist in %s table for %s", a.Name, a.Table, a.Family), err
	} else if e.Test {
		return state.Would("iptables %s chain in %s table needs to be set for %s", a.Name, a.Table, a.Family), nil
	} else if _, err := a.chain(e, a.Name).Do(ctx, "-N"); err != nil {
		return state.Fail("Failed to create %s chain in %s table: %v for %s", a.Name, a.Table, err, a.Family), nil
	}
	return state.OK("iptables %s chain in %s table create success for %s", a.Name, a.Table, a.Family).
		With(iptablesChange, a.Name), nil
}

func iptablesChainAbsent(ctx context.Context, e *Env, a iptablesArgs) (state.Result, error) {
	if listing, err := a.list(ctx, e, a.Name); err != nil || !listing.Exists {
		return state.OK("iptables %s chain is already absent in %s table for %s", a.Name, a.Table, a.Family), err
	} else if e.Test {
		return state.Would("iptables %s chain in %s table needs to be removed %s", a.Name, a.Table, a.Family), nil
	} else if _, err := a.chain(e, a.Name).Do(ctx, "-F"); err != nil {
		return state.Fail("Failed to flush %s chain in %s table: %v for %s", a.Name, a.Table, err, a.Family), nil
	} else if _, err := a.chain(e, a.Name).Do(ctx, "-X"); err != nil {
		return state.Fail("Failed to delete %s chain in %s table: %v for %s", a.Name, a.Table, err, a.Family), nil
	}
	return state.OK("iptables %s chain in %s table delete success for %s", a.Name, a.Table, a.Family).
		With(iptablesChange, a.Name), nil
}

func iptablesPolicy(ctx context.Context, e *Env, a struct {
	iptablesArgs
	Chain  string `arg:"chain,required"`
	Policy string `arg:"policy,required"`
	iptablesSaving
}) (state.Result, error) {
	subject := fmt.Sprintf("iptables default policy for chain %s on table %s for %s", a.Chain, a.Table, a.Family)
	if listing, err := a.list(ctx, e, a.Chain); err != nil {
		return state.Result{}, err
	} else if listing.Policy == a.Policy {
		_, err = a.save(ctx, e, a.Family)
		return state.OK("%s already set to %s", subject, a.Policy), err
	} else if e.Test {
		return state.Would("%s needs to be set to %s", subject, a.Policy), nil
	} else if _, err := a.chain(e, a.Chain).Do(ctx, "-P", a.Policy); err != nil {
		return state.Fail("Failed to set iptables default policy: %v", err), nil
	}
	saved, err := a.save(ctx, e, a.Family)
	return state.OK("Set%s default policy for %s to %s family %s", either(saved != "", " and saved", ""), a.Chain,
		a.Policy, a.Family).
		With(iptablesChange, a.Name), err
}

func iptablesFlush(ctx context.Context, e *Env, a struct {
	iptablesArgs
	Chain string `arg:"chain" doc:"By default every chain."`
}) (state.Result, error) {
	if e.Test {
		return state.Would("iptables rules in %s table %s chain %s family needs to be flushed", a.Name, a.Table,
			a.Family), nil
	} else if _, err := a.chain(e, a.Chain).Do(ctx, "-F"); err != nil {
		return state.Fail("Failed to flush iptables rules: %v", err), nil
	}
	return state.OK("Flush iptables rules in %s table %s chain %s family", a.Table, a.Chain, a.Family).
		With(iptablesChange, a.Name), nil
}
