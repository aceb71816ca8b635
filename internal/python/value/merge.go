package value

import "slices"

// Strategy is one of Salt's ways to merge two dicts.
type Strategy string

// The strategies of salt/utils/dictupdate.py. Aggregate merges only what the
// yamlex renderer has tagged, so on plain data it keeps the later dict of two
// under the same top-level key.
const (
	Smart     Strategy = "smart"
	Recurse   Strategy = "recurse"
	Aggregate Strategy = "aggregate"
	Overwrite Strategy = "overwrite"
	Pair      Strategy = "list"
	NoMerge   Strategy = "none"
)

// Known reports whether Salt has this strategy. The empty one means Smart.
func (s Strategy) Known() bool {
	return slices.Contains([]Strategy{"", Smart, Recurse, Aggregate, Overwrite, Pair, NoMerge}, s)
}

// Merge returns b merged over a, as Salt's dictupdate.merge does. Neither is
// changed; the result may share parts of b. An unknown strategy is Recurse.
func Merge(a, b *Dict, strategy Strategy, mergeLists bool) *Dict {
	out := CopyAliased(a).(*Dict)
	MergeInto(out, b, strategy, mergeLists)
	return out
}

// MergeInto is [Merge] in place, for a caller that owns dest. Parts of src become
// parts of dest, which a later merge may change.
func MergeInto(dest, src *Dict, strategy Strategy, mergeLists bool) {
	switch strategy {
	case Pair:
		for k, v := range dest.All() {
			if w, ok := src.Lookup(k); ok {
				dest.Set(k, NewList(v, w))
			}
		}
	case Overwrite, Aggregate:
		dest.Update(src)
	case NoMerge:
		DeepUpdate(dest, src, false)
	default:
		DeepUpdate(dest, src, mergeLists)
	}
}

// DeepUpdate is Salt's dictupdate.update: it merges src into dest in place, dict
// by dict, and returns dest. With mergeLists, a list gains the items it lacks.
// It gives up where both dicts nest deeper than MaxDepth.
func DeepUpdate(dest, src *Dict, mergeLists bool) *Dict {
	deepUpdate(dest, src, mergeLists, 0)
	return dest
}

func deepUpdate(dest, src *Dict, mergeLists bool, depth int) bool {
	if depth > MaxDepth {
		return false
	}
	if dest == src {
		return true
	}
	for k, v := range src.All() {
		switch old := dest.Get(k).(type) {
		case *Dict:
			if sub, ok := v.(*Dict); ok && old != nil {
				if !deepUpdate(old, sub, mergeLists, depth+1) {
					return false
				}
				continue
			}
		case *List:
			if more, ok := v.(*List); ok && mergeLists && more != nil {
				v = union(old, more)
			}
		}
		dest.Set(k, v)
	}
	return true
}

func union(old, more *List) *List {
	out := Copy(old).(*List)
	known := out.Items
	for _, item := range more.Items {
		if !slices.ContainsFunc(known, func(x any) bool { return Equal(x, item) }) {
			out.Append(item)
		}
	}
	return out
}
