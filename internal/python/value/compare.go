package value

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"math/big"
	"slices"
	"time"
)

// ErrUnordered is returned by Compare for a NaN, which is neither less, equal nor greater.
var ErrUnordered = errors.New("nan has no order")

// Equal is Python's ==.
func Equal(a, b any) bool { return equal(a, b, 0) }

func equal(a, b any, depth int) bool {
	if depth > MaxDepth {
		return false
	}
	sameItems := func(x, y []any) bool {
		return slices.EqualFunc(x, y, func(p, q any) bool { return equal(p, q, depth+1) })
	}
	switch x := a.(type) {
	case bool, int, float64, *big.Int:
		if !IsNumber(b) {
			return false
		}
		order, err := compareNumbers(a, b)
		return err == nil && order == 0
	case time.Time:
		y, ok := b.(time.Time)
		return ok && x.Equal(y)
	case Tuple:
		y, ok := b.(Tuple)
		return ok && sameItems(x, y)
	case *List:
		y, ok := b.(*List)
		return ok && x.Len() == y.Len() && (x == y || x.Len() == 0 || sameItems(x.Items, y.Items))
	case *Dict:
		y, ok := b.(*Dict)
		if !ok || x.Len() != y.Len() {
			return false
		}
		if x == y {
			return true
		}
		for k, v := range x.All() {
			if w, ok := y.Lookup(k); !ok || !equal(v, w, depth+1) {
				return false
			}
		}
		return true
	}
	return a == b
}

// IsNumber reports whether v is a bool, an int or a float.
func IsNumber(v any) bool {
	switch v.(type) {
	case bool, int, float64, *big.Int:
		return true
	}
	return false
}

// Compare orders a and b as Python's < does, and fails where Python does.
func Compare(a, b any) (int, error) { return compare(a, b, 0) }

func compare(a, b any, depth int) (int, error) {
	if IsNumber(a) && IsNumber(b) {
		return compareNumbers(a, b)
	}
	if depth > MaxDepth {
		return 0, errors.New("maximum recursion depth exceeded in comparison")
	}
	if TypeName(a) == TypeName(b) {
		if x, ok := Text(a); ok {
			y, _ := Text(b)
			return cmp.Compare(x, y), nil
		}
		if x, ok := a.(time.Time); ok {
			y, _ := b.(time.Time)
			return x.Compare(y), nil
		}
		if x, ok := Items(a); ok {
			y, _ := Items(b)
			for i := range min(len(x), len(y)) {
				if !Equal(x[i], y[i]) {
					return compare(x[i], y[i], depth+1)
				}
			}
			return cmp.Compare(len(x), len(y)), nil
		}
	}
	return 0, fmt.Errorf("'<' not supported between instances of '%s' and '%s'", TypeName(a), TypeName(b))
}

func compareNumbers(a, b any) (int, error) {
	if x, ok := a.(int); ok {
		if y, ok := b.(int); ok {
			return cmp.Compare(x, y), nil
		}
	}
	x, y := exact(a), exact(b)
	if x == nil || y == nil {
		return 0, ErrUnordered
	}
	return x.Cmp(y), nil
}

// exact returns a number without rounding, or nil for NaN.
func exact(v any) *big.Float {
	switch v := v.(type) {
	case bool:
		return exact(hashKey(v))
	case int:
		return new(big.Float).SetInt64(int64(v))
	case *big.Int:
		return new(big.Float).SetInt(v)
	case float64:
		if !math.IsNaN(v) {
			return big.NewFloat(v)
		}
	}
	return nil
}
