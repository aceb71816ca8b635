package value

import (
	"cmp"
	"fmt"
	"math/big"
	"reflect"
	"slices"
	"strings"
	"time"
)

// Of turns Go data into a value. Values pass unchanged, with their content
// unchecked. Slices become lists, []byte becomes bytes, maps become dicts with
// sorted keys, and a struct becomes a dict of the fields that carry a tag such
// as `salt:"name"` or `salt:"name,omitempty"`. Any other type is a programming
// error, and panics.
func Of(v any) any {
	switch v := v.(type) {
	case nil, bool, int, float64, string, Bytes, time.Time, Tuple, Object:
		return v
	case *big.Int:
		return Int(v)
	case *List:
		return cmp.Or(v, &List{})
	case *Dict:
		return cmp.Or(v, &Dict{})
	case []byte:
		return Bytes(v)
	}
	switch r := reflect.ValueOf(v); {
	case r.Kind() == reflect.Bool:
		return r.Bool()
	case r.Kind() == reflect.String:
		return r.String()
	case r.CanInt():
		return Int(big.NewInt(r.Int()))
	case r.CanUint():
		return Int(new(big.Int).SetUint64(r.Uint()))
	case r.CanFloat():
		return r.Float()
	case r.Kind() == reflect.Pointer:
		if r.IsNil() {
			return nil
		}
		return Of(r.Elem().Interface())
	case r.Kind() == reflect.Slice || r.Kind() == reflect.Array:
		items := make([]any, r.Len())
		for i := range items {
			items[i] = Of(r.Index(i).Interface())
		}
		return NewList(items...)
	case r.Kind() == reflect.Map:
		return ofMap(r)
	case r.Kind() == reflect.Struct:
		return ofStruct(r)
	}
	panic(fmt.Sprintf("value.Of: %T has no Python form", v))
}

func ofMap(r reflect.Value) *Dict {
	entries := make([]entry, 0, r.Len())
	for it := r.MapRange(); it.Next(); {
		entries = append(entries, entry{Of(it.Key().Interface()), Of(it.Value().Interface())})
	}
	slices.SortFunc(entries, func(a, b entry) int {
		if order, err := Compare(a.key, b.key); err == nil {
			return order
		}
		return cmp.Compare(Repr(a.key), Repr(b.key))
	})
	d := SizedDict(len(entries))
	for _, e := range entries {
		d.Set(e.key, e.value)
	}
	return d
}

func ofStruct(r reflect.Value) *Dict {
	d := SizedDict(r.NumField())
	for i := range r.NumField() {
		name, option, _ := strings.Cut(r.Type().Field(i).Tag.Get("salt"), ",")
		if name != "" && (option != "omitempty" || !r.Field(i).IsZero()) {
			d.Set(name, Of(r.Field(i).Interface()))
		}
	}
	return d
}
