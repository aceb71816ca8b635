package value

import "testing"

func TestMergeStrategies(t *testing.T) {
	a := NewDict("d", NewDict("x", 1, "l", NewList(1, 2)), "only", 1)
	b := NewDict("d", NewDict("y", 2, "l", NewList(2, 3, 3)), "new", 2)
	before := Repr(a) + Repr(b)
	for _, c := range []struct {
		strategy Strategy
		lists    bool
		want     string
	}{
		{Smart, false, `{'d': {'x': 1, 'l': [2, 3, 3], 'y': 2}, 'only': 1, 'new': 2}`},
		{Recurse, true, `{'d': {'x': 1, 'l': [1, 2, 3, 3], 'y': 2}, 'only': 1, 'new': 2}`},
		{NoMerge, true, `{'d': {'x': 1, 'l': [2, 3, 3], 'y': 2}, 'only': 1, 'new': 2}`},
		{Overwrite, true, `{'d': {'y': 2, 'l': [2, 3, 3]}, 'only': 1, 'new': 2}`},
		{Pair, false, `{'d': [{'x': 1, 'l': [1, 2]}, {'y': 2, 'l': [2, 3, 3]}], 'only': 1}`},
	} {
		if got := Repr(Merge(a, b, c.strategy, c.lists)); got != c.want {
			t.Errorf("%s: got %s, want %s", c.strategy, got, c.want)
		}
	}
	if Repr(a)+Repr(b) != before {
		t.Error("Merge changed an argument")
	}
}

func TestTraverse(t *testing.T) {
	data := NewDict("a", NewList("x", NewDict("k", "v"), NewDict(0, "zero")), 80, "http", true, "yes", "none", nil)
	for path, want := range map[string]any{"a:k": "v", "a:0": "zero", "a:-3": "x", "80": "http", "True": "yes", "none": nil} {
		if got, ok := Traverse(data, path, ""); !ok || got != want {
			t.Errorf("%s: got %v, %v", path, got, ok)
		}
	}
	for _, path := range []string{"a:3", "a:z", "80:0", "none:x", ""} {
		if got, ok := Traverse(data, path, ""); ok {
			t.Errorf("%q leads to %v", path, got)
		}
	}
}

func TestWithinEndsOnCyclesAndDoubling(t *testing.T) {
	loop, chain := NewList(), NewList("x")
	loop.Append(loop, loop)
	for range 100 {
		chain = NewList(chain, chain)
	}
	if Within(loop, 1<<20) || Within(chain, 1<<20) || !Within(NewDict("a", NewList(1)), 100) {
		t.Error("wrong verdict")
	}
}
