// Package value is the one data model behind msgpack, YAML, Jinja, JSON and
// output. It behaves as Python's does, because Salt's users depend on that.
//
// A value is an any that holds one of:
//
//	nil        None
//	bool       bool
//	int        int; *big.Int only for what an int cannot hold
//	float64    float
//	string     str
//	Bytes      bytes
//	time.Time  datetime, with no zone
//	Tuple      tuple
//	*List      list, mutable and shared by reference
//	*Dict      dict, in insertion order, mutable and shared by reference
//
// Other packages may add types of their own through [Object]. [Of] turns
// ordinary Go data into values. Reading a value from several goroutines is
// safe; whoever hands one to code that may change it passes a [Copy].
package value

import (
	"fmt"
	"math/big"
	"time"
	"unicode/utf8"
)

// MaxDepth bounds every walk over a value, so that a list which holds itself
// ends the walk instead of the process.
const MaxDepth = 500

// Bytes is Python's bytes.
type Bytes string

// Tuple is Python's tuple. It is never changed once built.
type Tuple []any

// List is Python's list.
type List struct{ Items []any }

// Object is a value of a type that another package defines, such as a macro.
type Object interface {
	TypeName() string
	Repr() string
	Truth() bool
}

// NewList returns a list that takes over items.
func NewList(items ...any) *List { return &List{Items: items} }

// StringList returns a list of the given texts.
func StringList[S ~string](texts []S) *List {
	items := make([]any, len(texts))
	for i, s := range texts {
		items[i] = string(s)
	}
	return &List{Items: items}
}

// Append adds items at the end.
func (l *List) Append(items ...any) { l.Items = append(l.Items, items...) }

// Len returns the number of items; a nil list is empty.
func (l *List) Len() int {
	if l == nil {
		return 0
	}
	return len(l.Items)
}

// Items returns the items of a list or tuple, without copying them.
func Items(v any) ([]any, bool) {
	switch v := v.(type) {
	case *List:
		if v == nil {
			return nil, true
		}
		return v.Items, true
	case Tuple:
		return v, true
	}
	return nil, false
}

// AsList returns the items of a list or tuple, none for None, and anything else as a list of one.
func AsList(v any) []any {
	if items, ok := Items(v); ok || v == nil {
		return items
	}
	return []any{v}
}

// Text returns the content of a str or bytes.
func Text(v any) (string, bool) {
	switch v := v.(type) {
	case string:
		return v, true
	case Bytes:
		return string(v), true
	}
	return "", false
}

// TextOrBytes returns s as str if it is UTF-8, and as bytes otherwise, which is
// how Salt reads both from the network.
func TextOrBytes(s string) any {
	if utf8.ValidString(s) {
		return s
	}
	return Bytes(s)
}

// Int returns n as an int where it fits.
func Int(n *big.Int) any {
	if n.IsInt64() && int64(int(n.Int64())) == n.Int64() {
		return int(n.Int64())
	}
	return n
}

// Truth is Python's bool(v).
func Truth(v any) bool {
	switch v := v.(type) {
	case nil:
		return false
	case bool:
		return v
	case int:
		return v != 0
	case *big.Int:
		return v.Sign() != 0
	case float64:
		return v != 0
	case string:
		return v != ""
	case Bytes:
		return v != ""
	case Tuple:
		return len(v) > 0
	case *List:
		return v.Len() > 0
	case *Dict:
		return v.Len() > 0
	case Object:
		return v.Truth()
	}
	return true
}

// TypeName is Python's type(v).__name__.
func TypeName(v any) string {
	switch v := v.(type) {
	case nil:
		return "NoneType"
	case bool:
		return "bool"
	case int, *big.Int:
		return "int"
	case float64:
		return "float"
	case string:
		return "str"
	case Bytes:
		return "bytes"
	case time.Time:
		return "datetime"
	case Tuple:
		return "tuple"
	case *List:
		return "list"
	case *Dict:
		return "dict"
	case Object:
		return v.TypeName()
	}
	return fmt.Sprintf("%T", v)
}

// Copy returns a deep copy of v. What lies deeper than MaxDepth is shared.
func Copy(v any) any { return (&copier{from: sharedDepth}).copy(v, 0) }

// CopyAliased is Python's copy.deepcopy: a list or dict that occurs twice in v,
// as after a YAML alias, is one object in the copy too. Templates can tell.
func CopyAliased(v any) any { return new(copier).copy(v, 0) }

// copier remembers containers from a depth on. Ordinary data is shallower than
// sharedDepth and pays nothing; a cycle or a doubling chain gets there and is cut short.
type copier struct {
	from int
	done map[any]any
}

const sharedDepth = 12

func (c *copier) copy(v any, depth int) any {
	if depth > MaxDepth {
		return v
	}
	switch v := v.(type) {
	case Tuple:
		return Tuple(c.items(v, depth))
	case *List:
		if v == nil {
			return &List{}
		}
		if done, ok := c.done[v]; ok {
			return done
		}
		out := &List{}
		c.remember(v, out, depth)
		out.Items = c.items(v.Items, depth)
		return out
	case *Dict:
		if done, ok := c.done[v]; ok {
			return done
		}
		out := v.Clone()
		c.remember(v, out, depth)
		for i := range out.entries {
			out.entries[i].value = c.copy(out.entries[i].value, depth+1)
		}
		return out
	}
	return v
}

func (c *copier) remember(from, to any, depth int) {
	if depth < c.from {
		return
	}
	if c.done == nil {
		c.done = map[any]any{}
	}
	c.done[from] = to
}

func (c *copier) items(items []any, depth int) []any {
	out := make([]any, len(items))
	for i, item := range items {
		out[i] = c.copy(item, depth+1)
	}
	return out
}
