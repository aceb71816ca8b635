package reactor

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/reactors/internal/host"
)

// kind is where a reaction runs.
type kind string

const (
	local  kind = "local"
	runner kind = "runner"
	wheel  kind = "wheel"
	caller kind = "caller"
)

// reaction is one thing to do for an event.
type reaction struct {
	host.Job
	id        string
	key       string // tells it from the rule's other reactions to the event
	kind      kind
	delimiter string
	ignored   []string // arguments that Salt also takes and does nothing with
}

// parseReaction reads a reaction in either of Salt's styles: args, or arg and kwarg with further keywords beside them.
func parseReaction(id, kindName, fun string, low *value.Dict) (r reaction, err error) {
	r = reaction{id: id, kind: kind(kindName), Job: host.Job{Function: fun}}
	if r.kind == "cmd" {
		r.kind = local
	}
	if !slices.Contains([]kind{local, runner, wheel, caller}, r.kind) {
		return r, fmt.Errorf(
			"the reaction %s has the type %q: begin it with local, runner, wheel or caller, as in local.state.apply",
			id, kindName)
	}
	if fun == "" {
		return r, fmt.Errorf("the reaction %s names no function", id)
	}
	if r.Args, err = r.takeArguments(low); err == nil && r.kind == local {
		err = r.takeTarget(low)
	}
	if err != nil {
		return r, fmt.Errorf("the reaction %s %w", id, err)
	}
	for key := range low.All() {
		r.ignored = append(r.ignored, value.Str(key))
	}
	return r, nil
}

// keywordsOf reads a dict, or a list of dicts with one key each.
func keywordsOf(v any) (keywords *value.Dict, ok bool) {
	if d, isDict := v.(*value.Dict); isDict || v == nil {
		return d.Clone(), true
	}
	items, isList := value.Items(v)
	keywords = value.NewDict()
	for _, item := range items {
		pair, _ := item.(*value.Dict)
		if pair.Len() != 1 {
			return nil, false
		}
		keywords.Update(pair)
	}
	return keywords, isList
}

// takeArguments removes from low what it uses.
func (r *reaction) takeArguments(low *value.Dict) (args function.Args, _ error) {
	if given, newStyle := low.Delete("args"); newStyle {
		var ok bool
		if args.Keywords, ok = keywordsOf(given); !ok && r.kind == caller {
			args.Positional, ok = value.Items(given)
		}
		if !ok {
			return args, errors.New("has args that are not a list of keywords: write each as `- name: value`, or use arg")
		}
		return args, nil
	}
	positional, _ := low.Delete("arg")
	keywords, hasKeywords := low.Delete("kwarg")
	var ok bool
	if args.Positional, ok = value.Items(positional); !ok && positional != nil {
		args.Positional = []any{positional}
	}
	if args.Keywords, ok = keywordsOf(keywords); !ok {
		return args, fmt.Errorf("has a kwarg that is a %s: make it a mapping", value.TypeName(keywords))
	}
	if (r.kind == runner || r.kind == wheel) && !hasKeywords {
		args.Keywords.Update(low)
		low.Clear()
	}
	return args, nil
}

func (r *reaction) takeTarget(low *value.Dict) error {
	text := func(key string) string {
		if v, _ := low.Delete(key); v != nil {
			return value.Str(v)
		}
		return ""
	}
	r.Target, _ = low.Delete("tgt")
	if r.Target == nil {
		return fmt.Errorf("has no tgt: say on which minions %s is to run", r.Function)
	}
	r.Type = text("tgt_type")
	r.Returner = text("ret")
	r.delimiter = text("delimiter")
	r.Extra = value.NewDict()
	if timeout, _ := low.Delete("timeout"); function.Convert(timeout, &r.Timeout) != nil {
		return fmt.Errorf("has the timeout %s, which is not a number", value.Repr(timeout))
	}
	for _, key := range []string{"metadata", "ret_config", "ret_kwargs", "module_executors", "executor_opts"} {
		if v, ok := low.Delete(key); ok {
			r.Extra.Set(key, v)
		}
	}
	return nil
}

func (r *reaction) warning() string {
	if len(r.ignored) == 0 {
		return ""
	}
	return fmt.Sprintf("%s has no effect here, as in Salt; a function's own arguments go under args",
		strings.Join(r.ignored, ", "))
}

// describe returns the reaction as reactor.test shows it.
func (r *reaction) describe() *value.Dict {
	d := value.NewDict("id", r.id, "type", string(r.kind), "fun", r.Function)
	if r.kind == local {
		request := r.Request(reactorCaller(""))
		d.Update(value.NewDict("tgt", r.Target, "tgt_type", request.Target.Type))
	}
	d.Update(value.NewDict("arg", value.NewList(r.Args.Positional...), "kwarg", r.Args.Keywords.Clone()))
	if warning := r.warning(); warning != "" {
		d.Set("warning", warning)
	}
	return d
}
