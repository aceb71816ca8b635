package state

import (
	"slices"

	"github.com/natron-salt/natron/internal/python/value"
)

// highIndex finds and changes the states that extend, use and the _in requisites name, without reading all for each.
type highIndex struct {
	High
	ids    []any            // in order; nil until the first search
	places *value.Dict      // each ID to its place in ids
	byText map[string][]int // the places of the IDs that have, or have had, an argument with that text
	bySLS  map[string][]reference
	copied map[*value.List]bool // the lists of requisites that extend has made, and so may append to
}

func newHighIndex(h High) *highIndex { return &highIndex{High: h, copied: map[*value.List]bool{}} }

func (h *highIndex) build() {
	if h.places != nil {
		return
	}
	h.places, h.byText, h.bySLS = value.NewDict(), map[string][]int{}, map[string][]reference{}
	for id, body := range h.bodies() {
		h.places.Set(id, len(h.ids))
		h.ids = append(h.ids, id)
		sls := body.Text("__sls__")
		for module, args := range modules(body) {
			h.bySLS[sls] = append(h.bySLS[sls], reference{module, id})
			h.note(id, args.Items)
		}
	}
}

func (h *highIndex) note(id any, args []any) {
	place, known := h.places.Get(id).(int)
	for _, arg := range args {
		_, v, _ := pair(arg)
		if text, isText := v.(string); isText && known {
			if i, listed := slices.BinarySearch(h.byText[text], place); !listed {
				h.byText[text] = slices.Insert(h.byText[text], i, place)
			}
		}
	}
}

// holders returns the IDs that may have an argument with the value v, in order.
func (h *highIndex) holders(v any) (ids []any) {
	h.build()
	text, isText := v.(string)
	if !isText {
		return h.ids
	}
	for _, place := range h.byText[text] {
		ids = append(ids, h.ids[place])
	}
	return ids
}

// ofSLS returns the states that a file declares.
func (h *highIndex) ofSLS(sls string) []reference {
	h.build()
	return h.bySLS[sls]
}

// find returns the IDs that "module: name" refers to: by ID, or else by an argument of that value.
func (h *highIndex) find(module string, name any) []any {
	if !value.Hashable(name) {
		return nil
	}
	if h.Dict.Dict(name).Has(module) {
		return []any{name}
	}
	var named, others []any
	for _, id := range h.holders(name) {
		args, _ := value.Items(h.Dict.Dict(id).Get(module))
		for _, arg := range args {
			if key, v, ok := pair(arg); ok && value.Equal(v, name) && key == "name" {
				named = append(named, id)
			} else if ok && value.Equal(v, name) {
				others = append(others, id)
			}
		}
	}
	if named != nil {
		return named
	}
	return others
}

// extend replaces the function and arguments of one state, and adds to its requisites.
func (h *highIndex) extend(id any, module string, changes []any) {
	h.note(id, changes)
	body := h.Dict.Dict(id)
	args, ok := body.Get(module).(*value.List)
	if !ok {
		body.Set(module, value.NewList(slices.Clone(changes)...))
		return
	}
	for _, change := range changes {
		_, isFunction := change.(string)
		key, v, isArgument := pair(change)
		placed := false
		for i, arg := range args.Items {
			_, holdsFunction := arg.(string)
			switch name, old, _ := pair(arg); {
			case isArgument && name == key && isRequisite(key):
				more, isList := value.Items(v)
				if !isList {
					args.Items[i] = change
					break
				}
				list, _ := old.(*value.List)
				if !h.copied[list] {
					have, _ := value.Items(old)
					list = value.NewList(slices.Clone(have)...)
					h.copied[list] = true
				}
				list.Append(more...)
				args.Items[i] = value.NewDict(key, list)
			case isFunction && holdsFunction, isArgument && (name == key || key == "name" && name == "names"):
				args.Items[i] = change
			default:
				continue
			}
			placed = true
		}
		if !placed {
			args.Append(change)
		}
	}
}
