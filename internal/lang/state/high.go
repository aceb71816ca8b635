package state

import (
	"cmp"
	"iter"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/python/fnmatch"
	"github.com/natron-salt/natron/internal/python/value"
)

const extendKey, excludeKey = "__extend__", "__exclude__"

// High is Salt's high data, as state.show_sls shows it: each ID maps to its
// modules, and each module to a list of one function name and its arguments.
type High struct{ *value.Dict }

func private(key any) bool {
	text, _ := key.(string)
	return strings.HasPrefix(text, "__")
}

// bodies yields each ID and its declarations.
func (h High) bodies() iter.Seq2[any, *value.Dict] {
	return func(yield func(any, *value.Dict) bool) {
		for id, v := range h.All() {
			if body, ok := v.(*value.Dict); ok && !private(id) && !yield(id, body) {
				return
			}
		}
	}
}

// modules yields each module of one ID, and its arguments.
func modules(body *value.Dict) iter.Seq2[string, *value.List] {
	return func(yield func(string, *value.List) bool) {
		for key, v := range body.All() {
			if args, ok := v.(*value.List); ok && !private(key) && !yield(value.Str(key), args) {
				return
			}
		}
	}
}

// pair returns the first key of a dict such as {mode: 644}, and its value.
func pair(item any) (key string, v any, ok bool) {
	d, _ := item.(*value.Dict)
	if d.Len() == 0 {
		return "", nil, false
	}
	k, v := d.At(0)
	return value.Str(k), v, true
}

func findArgument(args *value.List, name string) int {
	return slices.IndexFunc(args.Items, func(item any) bool {
		key, _, _ := pair(item)
		return key == name
	})
}

func isRequisite(key string) bool {
	return key == "listen" || slices.Contains(kinds[:], kind(key))
}

// Exclude leaves out more SLS globs, or entries such as {id: x}.
func (h High) Exclude(entries ...any) {
	if len(entries) > 0 {
		appendTo(h.Dict, excludeKey, entries...)
	}
}

// Verify checks the form of every declaration. Its error is Errors.
func (h High) Verify() error {
	var problems Errors
	for id, v := range h.All() {
		if private(id) {
			continue
		}
		body, ok := v.(*value.Dict)
		if !ok {
			problems.add("The type %s in %s is not formatted as a dictionary", value.Str(id), value.Str(v))
			continue
		}
		check := verifier{&problems, value.Str(id), body.Text("__sls__")}
		if _, ok := id.(string); !ok {
			problems.add("ID '%s' in SLS '%s' is not formed as a string, but is type %s. It may need to be quoted.",
				check.id, check.sls, value.TypeName(id))
		}
		for module, args := range body.All() {
			if !private(module) {
				check.declaration(value.Str(module), args)
			}
		}
	}
	return problems.orNil()
}

type verifier struct {
	*Errors
	id, sls string
}

func (v verifier) declaration(module string, raw any) {
	args, ok := raw.(*value.List)
	if raw == nil {
		v.add("ID '%s' in SLS '%s' contains a short declaration (%s) with a trailing colon. When not passing any "+
			"arguments to a state, the colon must be omitted.", v.id, v.sls, module)
		return
	} else if !ok {
		v.add("State '%s' in SLS '%s' is not formed as a list", v.id, v.sls)
		return
	}
	var functions []string
	if _, function, ok := strings.Cut(module, "."); ok {
		functions = append(functions, function)
	}
	for _, arg := range args.Items {
		if function, ok := arg.(string); ok {
			if functions = append(functions, function); strings.Contains(strings.TrimSpace(function), " ") {
				v.add(`The function "%s" in state "%s" in SLS "%s" has whitespace, a function with whitespace is not `+
					`supported, perhaps this is an argument that is missing a ":"`, function, v.id, v.sls)
			}
			if key, _, pasted := strings.Cut(function, ":\u00a0"); pasted {
				v.add("The argument '%s' in state '%s' in SLS '%s' has a no-break space after its colon; type a plain one", key, v.id, v.sls)
			}
		}
		key, content, _ := pair(arg)
		items, isList := value.Items(content)
		if key == "names" && !isList {
			v.add("The 'names' argument in state '%s' in SLS '%s' needs to be formed as a list", v.id, v.sls)
		}
		if !isRequisite(key) {
			continue
		}
		if !isList {
			v.add("The %s statement in state '%s' in SLS '%s' needs to be formed as a list", key, v.id, v.sls)
		}
		for _, item := range items {
			v.requisite(item)
		}
		if arg.(*value.Dict).Len() != 1 {
			v.add("Multiple dictionaries defined in argument of state '%s' in SLS '%s'", v.id, v.sls)
		}
	}
	if len(functions) == 0 {
		v.add("No function declared in state '%s' in SLS '%s'", v.id, v.sls)
	} else if len(functions) > 1 {
		v.add("Too many functions declared in state '%s' in SLS '%s'. Please choose one of the following: %s",
			v.id, v.sls, strings.Join(functions, ", "))
	}
}

func (v verifier) requisite(item any) {
	if _, ok := item.(string); ok {
		return
	}
	if d, _ := item.(*value.Dict); d.Len() != 1 {
		v.add("Requisite declaration %s in state %s in SLS %s is not formed as a single key dictionary", value.Str(item), v.id, v.sls)
		return
	}
	key, target, _ := pair(item)
	if module, _, dotted := strings.Cut(key, "."); dotted {
		v.add("Invalid requisite type '%s' in state '%s', in SLS '%s'. Requisite types must not contain dots, did you mean '%s'?",
			key, v.id, v.sls, module)
	}
	if !value.Hashable(target) {
		v.add("Illegal requisite \"%s\" in SLS \"%s\", please check your syntax.\n", value.Str(target), v.sls)
	}
}

func cannotExtend(problems *Errors, id any, from *value.Dict) {
	problems.add("Cannot extend ID '%s' in '%s:%s'. It is not part of the high state.\n"+
		"This is likely due to a missing include statement or an incorrectly typed ID.\n"+
		"Ensure that a state with an ID of '%[1]s' is available\nin environment '%[2]s' and to SLS '%[3]s'",
		value.Str(id), cmp.Or(from.Text("__env__"), "base"), cmp.Or(from.Text("__sls__"), "base"))
}

// excluded returns the SLS globs and the IDs that the tree leaves out.
func (h High) excluded() (files []string, ids []any) {
	entries, _ := value.Items(h.Get(excludeKey))
	for _, entry := range entries {
		switch key, v, isDict := pair(entry); {
		case !isDict:
			files = append(files, value.Str(entry))
		case key == "sls":
			files = append(files, value.Str(v))
		case key == "id" && value.Hashable(v):
			ids = append(ids, v)
		}
	}
	return files, ids
}

func (h High) applyExclude() {
	files, ids := h.excluded()
	h.Delete(excludeKey)
	gone, ofFile := value.NewDict(), map[string]bool{}
	for _, id := range ids {
		gone.Set(id, nil)
	}
	for id, body := range h.bodies() {
		sls := body.Text("__sls__")
		if _, known := ofFile[sls]; !known {
			ofFile[sls] = slices.ContainsFunc(files, func(pattern string) bool { return fnmatch.Match(pattern, sls) })
		}
		if ofFile[sls] {
			gone.Set(id, nil)
		}
	}
	if gone.Len() == 0 {
		return
	}
	all := h.Clone() // deleting the keys one by one would take quadratic time
	h.Clear()
	for id, body := range all.All() {
		if !gone.Has(id) {
			h.Set(id, body)
		}
	}
}

func (h High) applyExtend() (problems Errors) {
	raw, _ := h.Delete(extendKey)
	extensions, _ := value.Items(raw)
	files, _ := h.excluded()
	index := newHighIndex(h)
	for _, item := range extensions {
		extension, _ := item.(*value.Dict)
		for name, body := range (High{extension}).bodies() {
			for module, args := range modules(body) {
				ids := []any{name}
				if h.Dict.Dict(name) == nil {
					ids = index.find(module, name)
				}
				if len(ids) != 1 {
					cannotExtend(&problems, name, body)
					break
				}
				if !slices.Contains(files, body.Text("__sls__")) {
					index.extend(ids[0], module, args.Items)
				}
			}
		}
	}
	return problems
}
