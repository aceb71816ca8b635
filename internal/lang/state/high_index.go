package state

import (
	"slices"

	"github.com/natron-salt/natron/internal/python/value"
)

// highIndex finds the states that extend, use and the _in requisites name, without reading all for each.
type highIndex struct {
	High
	ids    []any            // in order; nil until the first search
	places *value.Dict      // each ID to its place in ids
	byText map[string][]int // the places of the IDs that have, or have had, an argument with that text
	bySLS  map[string][]reference
}

func newHighIndex(h High) *highIndex { return &highIndex{High: h} }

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

// extend changes the arguments of one module of an ID.
func (h *highIndex) extend(id any, module string, changes []any) {
	extend(h.Dict.Dict(id), module, changes...)
	h.note(id, changes)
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
