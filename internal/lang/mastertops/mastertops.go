// Package mastertops serves master_tops: states that a program assigns to a minion,
// besides those of the top file.
package mastertops

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/lang/yaml"
	"github.com/natron-salt/natron/internal/python/shlex"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/subprocess"
)

// Timeout bounds one run of the classifier.
const Timeout = 30 * time.Second

// Tops asks an external node classifier. The zero value has none.
type Tops struct{ command []string }

// New reads the option master_tops.
func New(option *value.Dict) (Tops, error) {
	for name := range option.All() {
		if name != "ext_nodes" {
			return Tops{}, fmt.Errorf("%s is not available; Natron has ext_nodes, which can run any program", value.Str(name))
		}
	}
	command, err := shlex.Split(option.Text("ext_nodes"))
	if err != nil || option.Len() > 0 && command == nil {
		return Tops{}, fmt.Errorf("ext_nodes must be a command line, not %s", value.Repr(option.Get("ext_nodes")))
	}
	return Tops{command}, nil
}

// For returns a minion's SLS names by environment. The classifier gets the id as
// its last argument, and prints YAML with classes and an optional environment.
func (t Tops) For(ctx context.Context, id string) (*value.Dict, error) {
	if t.command == nil {
		return &value.Dict{}, nil
	}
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
