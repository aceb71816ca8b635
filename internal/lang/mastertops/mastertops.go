// Package mastertops serves master_tops: states that a program or a Python module assigns to a minion,
// besides those of the top file.
package mastertops

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/lang/pyhost"
	"github.com/natron-salt/natron/internal/lang/yaml"
	"github.com/natron-salt/natron/internal/python/shlex"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/subprocess"
)

// Timeout bounds one run of a classifier.
const Timeout = 30 * time.Second

// maxInPython bounds the Python classifiers that run at once. Further ones wait.
const maxInPython = 32

// Tops asks the classifiers. The zero value has none.
type Tops struct {
	names   []string
	command []string // of ext_nodes
	python  *pyhost.Host
	slots   chan struct{}
}

// New reads the option master_tops. The host may be nil.
func New(option *value.Dict, python *pyhost.Host) (Tops, error) {
	t := Tops{python: python, slots: make(chan struct{}, maxInPython)}
	for name := range option.All() {
		if _, err := python.Interpreter(); err != nil && name != "ext_nodes" {
			return Tops{}, fmt.Errorf("%s is not available; Natron has ext_nodes, which can run any program, and %w",
				value.Str(name), err)
		}
		t.names = append(t.names, value.Str(name))
	}
	var err error
	t.command, err = shlex.Split(option.Text("ext_nodes"))
	if err != nil || option.Has("ext_nodes") && t.command == nil {
		return Tops{}, fmt.Errorf("ext_nodes must be a command line, not %s", value.Repr(option.Get("ext_nodes")))
	}
	return t, nil
}

// For returns a minion's SLS names by environment. opts are those that the minion has sent, with its grains.
// As in Salt, a later classifier replaces an earlier one's names for an environment.
func (t Tops) For(ctx context.Context, id string, opts *value.Dict) (*value.Dict, error) {
	ctx, end := pyhost.Begin(ctx, pyhost.Limits{CallTimeout: Timeout, Slots: t.slots})
	defer end()
	all := &value.Dict{}
	for _, name := range t.names {
		var found *value.Dict
		own, err := t.python.Resolve(pyhost.Tops, name+".top", name == "ext_nodes")
		if own != nil {
			found, err = t.askPython(ctx, name, id, opts)
		} else if err == nil {
			found, err = t.extNodes(ctx, id)
		}
		if err != nil {
			return nil, err
		}
		all.Update(found)
	}
	return all, nil
}

// askPython gives the module the proved id, whatever the minion's options and grains claim.
func (t Tops) askPython(ctx context.Context, name, id string, opts *value.Dict) (*value.Dict, error) {
	opts = opts.Clone()
	grains := opts.Dict("grains").Clone()
	grains.Set("id", id)
	opts.Update(value.NewDict("id", id, "grains", grains))
	answer, err := t.python.Call(ctx, pyhost.Call{
		Name: "master_tops " + name, Op: "master_tops", Args: value.NewDict("name", name, "minion_opts", opts),
	})
	found, isDict := answer.(*value.Dict)
	if !isDict && value.Truth(answer) {
		return nil, fmt.Errorf("%s must return a dictionary of environments, not a %s", name, value.TypeName(answer))
	}
	return found, err
}

// extNodes runs a program that gets the id as its last argument, and prints YAML with classes and an optional environment.
func (t Tops) extNodes(ctx context.Context, id string) (*value.Dict, error) {
	if strings.HasPrefix(id, "-") {
		return nil, fmt.Errorf("ext_nodes: the id %q would be read as an option", id)
	}
	out, err := subprocess.Run(ctx, subprocess.Spec{Args: append(slices.Clone(t.command), id), Timeout: Timeout})
	if err != nil {
		return nil, fmt.Errorf("ext_nodes: %w", err)
	}
	data, err := yaml.Load(out)
	if err != nil {
		return nil, fmt.Errorf("ext_nodes: the output of %s: %w", t.command[0], err)
	}
	node, isDict := data.(*value.Dict)
	env := cmp.Or(node.Text("environment"), "base")
	switch classes := node.Get("classes").(type) {
	case *value.Dict:
		return value.NewDict(env, value.NewList(classes.Keys()...)), nil
	case *value.List:
		return value.NewDict(env, classes), nil
	case nil:
		if isDict || data == nil {
			return &value.Dict{}, nil
		}
	}
	return nil, fmt.Errorf("ext_nodes: %s must print a mapping whose classes are a list or a mapping", t.command[0])
}
