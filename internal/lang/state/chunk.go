package state

import (
	"strings"

	"github.com/natron-salt/natron/internal/python/value"
)

// Chunk is one call of a state function: Salt's low data.
type Chunk struct {
	Module, Function, ID, Name, SLS string
	// Low holds those and every argument, as state.show_lowstate shows them. It does not change once a run has begun.
	Low *value.Dict
}

// NewChunk returns the chunk for low data with the keys state, fun and name.
func NewChunk(low *value.Dict) *Chunk {
	c := &Chunk{Module: low.Text("state"), Function: low.Text("fun"), Name: value.Str(low.Get("name")), SLS: low.Text("__sls__"), Low: low}
	if c.ID = c.Name; low.Has("__id__") {
		c.ID = value.Str(low.Get("__id__"))
	}
	return c
}

// Tag is the key of the chunk's result.
func (c *Chunk) Tag() string { return tag(c.Module, c.ID, c.Name, c.Function) }

func tag(parts ...string) string { return strings.Join(parts, "_|-") }

// FullName is the name of the state function, such as file.managed.
func (c *Chunk) FullName() string { return c.Module + "." + c.Function }

// watcher returns the call of mod_watch that stands for c.
func (c *Chunk) watcher(id string) *Chunk {
	low := c.Low.Clone()
	low.Update(value.NewDict("sfun", c.Function, "fun", "mod_watch", "__id__", id))
	return NewChunk(low)
}

// chunks returns one chunk for each state and each of its names, in the order of declaration.
func (h High) chunks(extra *value.Dict) (chunks []*Chunk, problems Errors) {
	for id, body := range h.bodies() {
		for module, args := range modules(body) {
			low := value.SizedDict(args.Len() + 6)
			low.Set("state", module)
			low.Set("name", id)
			low.Update(extra)
			for _, key := range []string{"__sls__", "__env__", "__sls_included_from__"} {
				if v, ok := body.Lookup(key); ok {
					low.Set(key, v)
				}
			}
			low.Set("__id__", id)
			function, names := fill(low, args.Items)
			if len(names) == 0 {
				low.Set("fun", function)
				chunks = append(chunks, NewChunk(low))
			}
			for i, name := range names {
				one := low.Clone()
				one.Set("name", name)
				if d, _ := name.(*value.Dict); d.Len() > 0 {
					key, own := d.At(0)
					overrides, _ := value.Items(own)
					one.Set("name", key)
					fill(one, overrides)
				}
				one.Set("name_order", i+1)
				one.Set("fun", function)
				chunks = append(chunks, NewChunk(one))
			}
			if len(chunks) > MaxChunks {
				problems.add("The tree holds more than %d states; apply it in parts", MaxChunks)
				return nil, problems
			}
		}
	}
	return chunks, nil
}

// fill sets the arguments of a state in low, and returns its function and its names without repeats.
func fill(low *value.Dict, args []any) (function string, names []any) {
	seen := map[string]bool{}
	for _, arg := range args {
		if text, ok := arg.(string); ok {
			function = text
		}
		d, _ := arg.(*value.Dict)
		for key, v := range d.All() {
			switch _, isText := v.(string); {
			case key == "names":
				items, _ := value.Items(v)
				for _, name := range items {
					if text := value.Repr(name); !seen[text] {
						seen[text], names = true, append(names, name)
					}
				}
			case key == "name" && !isText:
				low.Set(key, low.Get("__id__"))
			case key != "state":
				low.Set(key, v)
			}
		}
	}
	return function, names
}
