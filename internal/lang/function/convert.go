package function

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"

	"github.com/natron-salt/natron/internal/python/value"
)

// Unmarshaler is an argument type that reads itself from a value. Its error
// completes the sentence "argument 'x' ...", as in "must be a file mode".
// It is not told of None, unless it also has a method UnmarshalNone().
type Unmarshaler interface{ UnmarshalValue(v any) error }

// Opt is an argument for which "not given, or None" differs from the zero value.
type Opt[T any] struct {
	Value T
	Set   bool
}

// Some returns an Opt that holds v.
func Some[T any](v T) Opt[T] { return Opt[T]{Value: v, Set: true} }

// Or returns the value if it is set, and fallback otherwise.
func (o Opt[T]) Or(fallback T) T {
	if o.Set {
		return o.Value
	}
	return fallback
}

func (Opt[T]) optional() reflect.Type { return reflect.TypeFor[T]() }

type optional interface{ optional() reflect.Type }

func optionalOf(t reflect.Type) (reflect.Type, bool) {
	if t.Kind() == reflect.Struct && t.Implements(reflect.TypeFor[optional]()) {
		return t.Field(0).Type, true
	}
	return t, false
}

func supported(t reflect.Type) bool {
	t, _ = optionalOf(t)
	if reflect.PointerTo(t).Implements(reflect.TypeFor[Unmarshaler]()) {
		return true
	}
	switch t.Kind() {
	case reflect.String, reflect.Bool, reflect.Int, reflect.Int64, reflect.Float64, reflect.Interface:
		return true
	case reflect.Slice:
		return supported(t.Elem())
	}
	return t == reflect.TypeFor[*value.Dict]()
}

// parseDefault reads a default tag: as text for a text, and otherwise as a
// boolean or a number where it looks like one.
func parseDefault(text string, t reflect.Type) any {
	if t, _ = optionalOf(t); t.Kind() == reflect.String {
		return text
	}
	if n, err := strconv.Atoi(text); err == nil {
		return n
	}
	if f, err := strconv.ParseFloat(text, 64); err == nil {
		return f
	}
	switch strings.ToLower(text) {
	case "true":
		return true
	case "false":
		return false
	}
	return text
}

// Convert stores v in *dst by the rules of argument binding.
func Convert[T any](v any, dst *T) error { return assign(reflect.ValueOf(dst).Elem(), v, false) }

// Bind fills the argument struct *dst from args, for callers that take
// arguments apart themselves. Errors speak of the function called name.
func Bind[A any](name string, args Args, dst *A) error {
	return inspect(reflect.TypeFor[A]()).bind(name, reflect.ValueOf(dst).Elem(), args, nil)
}

// BindSettings is Bind for a mapping from a configuration. Its errors speak of settings, and of no function.
func BindSettings[A any](settings *value.Dict, dst *A) error {
	s := inspect(reflect.TypeFor[A]())
	var unknown []string
	for key, v := range settings.All() {
		if name := value.Str(key); s.keywords == nil && s.find(name) < 0 && !strings.HasPrefix(name, "__") {
			unknown = append(unknown, name+"="+value.Str(v))
		}
	}
	if len(unknown) > 0 {
		return Invalid("The following settings are not valid: %s", strings.Join(unknown, ", "))
	}
	err := s.bind("settings", reflect.ValueOf(dst).Elem(), Args{Keywords: settings}, nil)
	if fault, ok := errors.AsType[*ArgumentError](err); ok && fault.setting != "" {
		return errors.New(fault.setting)
	}
	return err
}

func assign(dst reflect.Value, v any, comma bool) error {
	if _, ok := optionalOf(dst.Type()); ok {
		dst.SetZero()
		if v == nil {
			return nil
		}
		dst.Field(1).SetBool(true)
		return assign(dst.Field(0), v, comma)
	}
	if v == nil {
		if u, ok := reflect.TypeAssert[interface{ UnmarshalNone() }](dst.Addr()); ok {
			u.UnmarshalNone()
		}
		if dst.Kind() == reflect.Bool || dst.Kind() == reflect.Interface {
			dst.SetZero()
		}
		return nil
	}
	if u, ok := reflect.TypeAssert[Unmarshaler](dst.Addr()); ok {
		return u.UnmarshalValue(v)
	}
	switch dst.Kind() {
	case reflect.String, reflect.Int, reflect.Int64, reflect.Float64:
		v = Scalar(v)
	}
	text, isText := value.Text(v)
	switch dst.Kind() {
	case reflect.Interface:
		dst.Set(reflect.ValueOf(v))
	case reflect.Bool:
		// Python takes the text "false" for true, which no author means.
		dst.SetBool(value.Truth(v) && !strings.EqualFold(text, "false"))
	case reflect.String:
		switch v.(type) {
		case *value.Dict, *value.List, value.Tuple:
			return mustBe("a string", v)
		}
		if !isText {
			text = value.Str(v)
		}
		dst.SetString(text)
	case reflect.Int, reflect.Int64:
		n, ok := wholeNumber(v)
		if !ok {
			return mustBe("an integer", v)
		}
		dst.SetInt(n)
	case reflect.Float64:
		f, err := strconv.ParseFloat(strings.TrimSpace(value.Str(v)), 64)
		if n, ok := wholeNumber(v); ok {
			f, err = float64(n), nil
		}
		if err != nil {
			return mustBe("a number", v)
		}
		dst.SetFloat(f)
	case reflect.Slice:
		return assignSlice(dst, v, comma)
	default:
		d, ok := v.(*value.Dict)
		if !ok {
			d, ok = mergedItems(v)
		}
		if !ok && value.Truth(v) {
			return mustBe("a dictionary", v)
		}
		dst.Set(reflect.ValueOf(d))
	}
	return nil
}

// Scalar returns the item of a list of one, which is how a parameter that takes text or a number reads it.
// Any other value stays as it is.
func Scalar(v any) any {
	if items, _ := value.Items(v); len(items) == 1 && items[0] != nil && value.Hashable(items[0]) {
		return items[0]
	}
	return v
}

// mergedItems reads a list of mappings as one, since SLS files write a mapping either way.
func mergedItems(v any) (merged *value.Dict, ok bool) {
	items, _ := value.Items(v)
	for _, item := range items {
		d, isDict := item.(*value.Dict)
		if !isDict {
			return nil, false
		}
		merged = cmp.Or(merged, value.NewDict())
		merged.Update(d)
	}
	return merged, merged != nil
}

func assignSlice(dst reflect.Value, v any, comma bool) error {
	items, isList := value.Items(v)
	if text, isText := value.Text(v); isText && comma {
		for part := range strings.SplitSeq(text, ",") {
			if part = strings.TrimSpace(part); part != "" {
				items = append(items, part)
			}
		}
	} else if !isList {
		items = []any{v}
	}
	slice := reflect.MakeSlice(dst.Type(), len(items), len(items))
	for i, item := range items {
		if err := assign(slice.Index(i), item, false); err != nil {
			return fmt.Errorf("item %d %w", i+1, err)
		}
	}
	dst.Set(slice)
	return nil
}

func wholeNumber(v any) (int64, bool) {
	switch v := v.(type) {
	case int:
		return int64(v), true
	case bool:
		if v {
			return 1, true
		}
		return 0, true
	case float64:
		return int64(v), v == float64(int64(v))
	case string:
		n, err := strconv.ParseInt(strings.TrimSpace(v), 10, 64)
		return n, err == nil
	}
	return 0, false
}

// mustBe names the type alone, since the value may be a secret.
func mustBe(want string, v any) error {
	return fmt.Errorf("must be %s, not %s", want, value.TypeName(v))
}
