package value_test

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/python/value/valuetest"
)

func TestCopyIsEqualAndApart(t *testing.T) {
	valuetest.Check(t, func(t *rapid.T) {
		v := value.NewList(valuetest.Value(3, valuetest.Scalar()).Draw(t, "v"))
		before := value.Repr(v)
		c := value.Copy(v).(*value.List)
		if !value.Equal(v, c) || value.Repr(c) != before {
			t.Fatalf("the copy of %s is %s", before, value.Repr(c))
		}
		switch inner := c.Items[0].(type) {
		case *value.List:
			inner.Append(1)
		case *value.Dict:
			inner.Clear()
		}
		if value.Repr(v) != before {
			t.Fatalf("changing the copy made %s of %s", value.Repr(v), before)
		}
	})
}

func TestOrderAgreesWithEquality(t *testing.T) {
	valuetest.Check(t, func(t *rapid.T) {
		a, b := valuetest.Scalar().Draw(t, "a"), valuetest.Scalar().Draw(t, "b")
		forth, err := value.Compare(a, b)
		back, backErr := value.Compare(b, a)
		if (err == nil) != (backErr == nil) || forth != -back || err == nil && (forth == 0) != value.Equal(a, b) {
			t.Fatalf("Compare gives %d, %v one way and %d, %v the other", forth, err, back, backErr)
		}
	})
}

// A dict behaves as a list of pairs searched with Equal, below and above the size at which it builds an index.
func TestDictIsAListOfPairs(t *testing.T) {
	keys := rapid.OneOf(rapid.IntRange(0, 20).AsAny(), rapid.SampledFrom([]any{true, false, 1.0, 2.5, nil, "1", value.Tuple{1, "a"}}))
	valuetest.Check(t, func(t *rapid.T) {
		var d value.Dict
		var model []value.Tuple
		for step := range 80 {
			key := keys.Draw(t, "key")
			i := slices.IndexFunc(model, func(pair value.Tuple) bool { return value.Equal(pair[0], key) })
			switch remove := rapid.IntRange(0, 3).Draw(t, "action") == 3; {
			case remove:
				if _, found := d.Delete(key); found != (i >= 0) {
					t.Fatalf("Delete(%v) found = %v", key, found)
				} else if found {
					model = slices.Delete(model, i, i+1)
				}
			case i >= 0:
				d.Set(key, step)
				model[i][1] = step
			default:
				d.Set(key, step)
				model = append(model, value.Tuple{key, step})
			}
		}
		if d.Len() != len(model) {
			t.Fatalf("%s should hold %v", value.Repr(&d), model)
		}
		for i, pair := range model {
			if key, _ := d.At(i); value.Repr(key) != value.Repr(pair[0]) || d.Get(key) != pair[1] {
				t.Fatalf("%s should hold %v", value.Repr(&d), model)
			}
		}
	})
}
