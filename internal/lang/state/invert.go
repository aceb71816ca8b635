package state

import (
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/python/value"
)

// reference is "module: name" in a requisite.
type reference struct {
	module string
	name   any
}

// addition is the arguments that one state gains from use, use_in and the _in requisites.
type addition struct {
	reference
	from *value.Dict
	args []any
}

// inversion collects additions first, so that none of them is handed on by use.
type inversion struct {
	High
	additions []*addition
	byTarget  map[[2]string]*addition
	problems  Errors
	index     *highIndex
}

// invert turns each _in requisite into a plain one on its target, and copies arguments for use and use_in.
func (h High) invert(disabled []string) Errors {
	v := inversion{High: h, byTarget: map[[2]string]*addition{}, index: newHighIndex(h)}
	for id, body := range h.bodies() {
		for module, args := range modules(body) {
			for _, arg := range args.Items {
				if key, targets, _ := pair(arg); inverted(key) && !slices.Contains(disabled, key) {
					v.requisite(reference{module, id}, body, key, targets)
				}
			}
		}
	}
	for _, add := range v.additions {
		if ids := v.index.find(add.module, add.name); len(ids) == 1 {
			v.index.extend(ids[0], add.module, add.args)
		} else {
			cannotExtend(&v.problems, add.name, add.from)
		}
	}
	return v.problems
}

func inverted(key string) bool {
	switch key {
	case "require_in", "watch_in", "onfail_in", "onchanges_in", "prereq_in", "use", "use_in":
		return true
	}
	return false
}

func (v *inversion) addTo(target reference, from *value.Dict, args ...any) {
	key := [2]string{target.module, value.Repr(target.name)}
	add := v.byTarget[key]
	if add == nil {
		add = &addition{reference: target}
		v.byTarget[key], v.additions = add, append(v.additions, add)
	}
	add.from, add.args = from, append(add.args, args...)
}

func (v *inversion) requisite(self reference, body *value.Dict, key string, raw any) {
	items, isList := value.Items(raw)
	if d, ok := raw.(*value.Dict); ok {
		for module, name := range d.All() {
			items = append(items, value.NewDict(module, name))
		}
	} else if !isList && raw != nil {
		v.problems.add("The %s statement in state '%s' in SLS '%s' needs to be formed as a list", key, value.Str(self.name), body.Text("__sls__"))
	}
	forward := strings.TrimSuffix(key, "_in")
	for _, item := range items {
		for _, target := range v.resolve(item) {
			if module, _, dotted := strings.Cut(target.module, "."); dotted {
				v.problems.add("Invalid requisite in %s: %s for %s, in SLS '%s'. Requisites must not contain dots, did you mean '%s'?",
					forward, target.module, value.Str(target.name), body.Text("__sls__"), module)
				continue
			}
			if forward != "use" {
				v.addTo(target, body, value.NewDict(forward, value.NewList(value.NewDict(self.module, self.name))))
				continue
			}
			for _, id := range v.index.find(target.module, target.name) {
				giver, taker := reference{target.module, id}, self
				if key == "use_in" {
					giver, taker = taker, giver
				}
				v.addTo(taker, body, v.usable(giver, taker)...)
			}
		}
	}
}

// resolve returns what one entry of a requisite refers to. As in Salt, a bare name that nothing has is skipped.
func (v *inversion) resolve(item any) (targets []reference) {
	module, name, isDict := pair(item)
	switch {
	case module == "sls":
		sls, isText := name.(string)
		if isText {
			targets = v.index.ofSLS(sls)
		}
		return targets
	case isDict && module != "id":
		return []reference{{module, name}}
	case isDict:
		item = name
	}
	if !value.Hashable(item) {
		return nil
	}
	for module := range modules(v.Dict.Dict(item)) {
		return []reference{{module, item}}
	}
	for _, id := range v.index.holders(item) {
		for module, args := range modules(v.Dict.Dict(id)) {
			if i := findArgument(args, "name"); i >= 0 && value.Equal(args.Items[i].(*value.Dict).Get("name"), item) {
				return []reference{{module, id}}
			}
		}
	}
	return nil
}

// usable returns the arguments of giver that taker has not set, without names and requisites.
func (v *inversion) usable(giver, taker reference) (args []any) {
	arguments := func(r reference) *value.List { return v.Dict.Dict(r.name).Get(r.module).(*value.List) }
	kept := []string{"name", "names", "require", "watch", "prereq", "onfail", "onfail_stop", "onchanges"}
	for _, arg := range arguments(giver).Items {
		if key, _, ok := pair(arg); ok && !inverted(key) && !slices.Contains(kept, key) && findArgument(arguments(taker), key) < 0 {
			args = append(args, arg)
		}
	}
	return args
}
