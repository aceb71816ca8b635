package function

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
)

// Table holds functions by name. It is safe to read from several goroutines
// once nothing more is added.
type Table[E any] struct{ byName map[string]*Func[E] }

// NewTable returns a table of the given groups of functions.
func NewTable[E any](groups ...[]*Func[E]) *Table[E] {
	t := &Table[E]{byName: map[string]*Func[E]{}}
	for _, group := range groups {
		for _, f := range group {
			if t.byName[f.Name] != nil {
				panic("function " + f.Name + " is defined twice")
			}
			t.Add(f)
		}
	}
	return t
}

// Add enters functions under their names and aliases, in place of any that had them.
func (t *Table[E]) Add(functions ...*Func[E]) {
	for _, f := range functions {
		t.byName[f.Name] = f
		for _, alias := range f.aliases {
			t.byName[alias] = f
		}
	}
}

// Clone returns a table that can be added to without changing t.
func (t *Table[E]) Clone() *Table[E] { return &Table[E]{byName: maps.Clone(t.byName)} }

// Lookup returns the function of that name or alias.
func (t *Table[E]) Lookup(name string) (*Func[E], bool) {
	f, ok := t.byName[name]
	return f, ok
}

// Call calls the named function, or fails with an *UnavailableError.
func (t *Table[E]) Call(ctx context.Context, env E, name string, args Args) (Result, error) {
	f, ok := t.byName[name]
	if !ok {
		return Result{}, &UnavailableError{Name: name}
	}
	return f.Call(ctx, env, args)
}

// Names returns every name and alias, sorted.
func (t *Table[E]) Names() []string { return slices.Sorted(maps.Keys(t.byName)) }

// Modules returns the parts of the names before the dot, sorted.
func (t *Table[E]) Modules() []string {
	var modules []string
	for name := range t.byName {
		module, _, _ := strings.Cut(name, ".")
		modules = append(modules, module)
	}
	slices.Sort(modules)
	return slices.Compact(modules)
}

// Check inspects every declaration. A test calls it, so that a malformed tag
// or a missing description is found before a user meets it.
func (t *Table[E]) Check() error {
	var problems []error
	for _, name := range t.Names() {
		f := t.byName[name]
		if err := guard(func() error { inspect(f.argsType); return nil }); err != nil {
			problems = append(problems, fmt.Errorf("%s: %w", name, err))
		} else if hidden := hiddenArgument(f.signature(), f.argsType); hidden != "" {
			problems = append(problems, fmt.Errorf("%s: another field hides that of the argument %s", name, hidden))
		} else if f.Doc == "" {
			problems = append(problems, fmt.Errorf("%s has no description", name))
		}
	}
	return errors.Join(problems...)
}

// hiddenArgument returns an argument whose embedded field is hidden by another of the same name,
// so that it would be dropped, or "". A field may hide one for the same argument, to declare it anew.
func hiddenArgument(s *signature, t reflect.Type) string {
	for field := range t.Fields() {
		tag, tagged := field.Tag.Lookup("arg")
		name, _, _ := strings.Cut(tag, ",")
		if tagged && !strings.HasPrefix(name, "*") && s.find(name) < 0 {
			return name
		} else if !tagged && field.Anonymous && field.Type.Kind() == reflect.Struct {
			if hidden := hiddenArgument(s, field.Type); hidden != "" {
				return hidden
			}
		}
	}
	return ""
}
