package pyhost

import (
	"context"
	"slices"

	"github.com/natron-salt/natron/internal/python/value"
)

// filterKind stands in the index for the Jinja filters, which no loader holds.
const filterKind Kind = "jinja filters"

func (h *Host) filterDirs() []string { return append(Dirs(h.opts, Utils), Dirs(h.opts, Modules)...) }

// HasFilter reports whether the operator's utils or modules, or the installed Salt, have a Jinja filter.
func (h *Host) HasFilter(name string) bool {
	if !h.Available() {
		return false
	}
	var key describedKey
	for _, kind := range []Kind{Utils, Modules} {
		k := h.scan(kind)
		key.stamp += k.stamp
		k.mu.Unlock()
	}
	k := h.scan(filterKind)
	k.mu.Unlock()
	k.describing.Lock()
	defer k.describing.Unlock()
	known, ok := k.modules.Load(key)
	if !ok {
		names, err := h.ask("listing the Jinja filters", "list_filters", value.NewDict("own_dirs", h.filterDirs()))
		if err != nil { // it is in the log
			return false
		}
		known = value.AsList(names)
		k.modules.Clear()
		k.modules.Store(key, known)
	}
	return slices.Contains(known.([]any), any(name))
}

// ApplyFilter calls such a filter. Its subject is the first argument.
func (h *Host) ApplyFilter(ctx context.Context, view View, name string, args []any, kwargs *value.Dict) (any, error) {
	return h.Call(ctx, Call{
		Name: "the filter " + name, Op: "apply_filter", View: view,
		Args: value.NewDict("name", name, "args", args, "kwargs", kwargs, "own_dirs", h.filterDirs()),
	})
}
