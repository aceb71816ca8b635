// Package condition evaluates the Python expressions and operators of the loop states.
//
// An expression runs on the Jinja interpreter, whose expressions are Python's without
// comprehensions and lambdas. This package adds Python's commonest built-in functions.
package condition

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/jinja"
	"github.com/natron-salt/natron/internal/lang/target"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/lazyregexp"
)

// identityTest finds "is None" and the like, and texts in quotes so as to pass over them.
var identityTest = lazyregexp.New(`'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|\bis\s+(?:not\s+)?(?:None|True|False)\b`)

// template returns a template that prints "1" if the expression holds.
func template(expression string) string {
	expression = identityTest().ReplaceAllStringFunc(expression, func(found string) string {
		if strings.HasPrefix(found, "is") {
			return strings.ToLower(found) // Jinja's tests are none, true and false
		}
		return found
	})
	var text strings.Builder
	for _, name := range (builtins{}).Names() {
		fmt.Fprintf(&text, "{%% set %s = __builtins__['python.%[1]s'] %%}", strings.TrimPrefix(name, "python."))
	}
	return text.String() + "{% if (" + expression + ") %}1{% endif %}"
}

// Check fails if an expression cannot be read.
func Check(ctx context.Context, expression string) error {
	if _, err := jinja.Inspect(ctx, "condition", template(expression), jinja.Syntax{}); err != nil {
		return fmt.Errorf("cannot read the condition %s: %s. Natron does not give it to Python, so it has no "+
			"comprehension, lambda or import; use loop.until_no_eval, or cmd.run with retry", expression,
			firstLine(err))
	}
	return nil
}

func firstLine(err error) string {
	line, _, _ := strings.Cut(err.Error(), "\n")
	return line
}

// Holds evaluates an expression over some variables, with functions as __salt__.
func Holds(ctx context.Context, expression string, variables map[string]any, functions jinja.Functions) (bool, error) {
	globals := map[string]any{"__builtins__": jinja.Salt(builtins{}), "__salt__": jinja.Salt(functions)}
	for name, filter := range map[string]string{
		"len": "length", "str": "string", "list": "list", "abs": "abs", "sum": "sum", "min": "min", "max": "max",
	} {
		globals[name] = jinja.Filter(filter)
	}
	maps.Copy(globals, variables)
	printed, err := (&jinja.Env{Globals: globals}).Render(ctx, "condition", template(expression))
	if err != nil {
		return false, fmt.Errorf("cannot evaluate the condition %s: %s", expression, firstLine(err))
	}
	return printed == "1", nil
}

// builtins are the functions for which Jinja has no filter, or one that hides errors.
type builtins struct{}

func (builtins) Names() []string {
	return []string{"python.all", "python.any", "python.bool", "python.float", "python.int"}
}

func (b builtins) Has(name string) bool { return slices.Contains(b.Names(), name) }

func (builtins) Call(_ context.Context, name string, args []any, _ *value.Dict) (any, error) {
	name = strings.TrimPrefix(name, "python.")
	if len(args) != 1 {
		return nil, fmt.Errorf("%s() takes one argument", name)
	}
	switch name {
	case "bool":
		return value.Truth(args[0]), nil
	case "int", "float":
		var n float64
		if err := function.Convert(args[0], &n); err != nil || args[0] == nil {
			return nil, fmt.Errorf("%s() needs a number, not %s", name, value.Repr(args[0]))
		} else if name == "float" {
			return n, nil
		} else if exact, err := strconv.Atoi(strings.TrimSpace(value.Str(args[0]))); err == nil {
			return exact, nil
		}
		return int(n), nil
	}
	items, isList := value.Items(args[0])
	if dict, isDict := args[0].(*value.Dict); isDict {
		items = dict.Keys()
	} else if !isList {
		return nil, fmt.Errorf("%s() needs a list, not %s", name, value.TypeName(args[0]))
	}
	if name == "any" {
		return slices.ContainsFunc(items, value.Truth), nil
	}
	return !slices.ContainsFunc(items, func(item any) bool { return !value.Truth(item) }), nil
}

// operators are the comparisons of Python's operator module.
var operators = map[string]string{
	"eq": "a == b", "ne": "a != b", "lt": "a < b", "le": "a <= b", "gt": "a > b", "ge": "a >= b",
	"contains": "b in a", "is_": "a is sameas b", "is_not": "a is not sameas b",
}

// Operator returns the comparison with a name, which may be that of an execution function, or nil.
func Operator(ctx context.Context, name string, functions jinja.Functions) func(a, b any) (bool, error) {
	expression, isOperator := operators[name]
	if !isOperator {
		expression, isOperator = operators[strings.Trim(name, "_")] // as in __eq__
	}
	switch {
	case functions.Has(name):
		return func(a, b any) (bool, error) {
			result, err := functions.Call(ctx, name, []any{a, b}, nil)
			return value.Truth(result), err
		}
	case name == "data.subdict_match":
		return func(a, b any) (bool, error) {
			data, _ := a.(*value.Dict)
			matcher, err := target.Compile(value.Str(b), "grain", target.Options{})
			return err == nil && data != nil && matcher.Matches(target.Known("", data, nil)), err
		}
	case isOperator:
		return func(a, b any) (bool, error) { return Holds(ctx, expression, map[string]any{"a": a, "b": b}, nil) }
	}
	return nil
}
