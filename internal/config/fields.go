package config

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/lang/yaml"
	"github.com/natron-salt/natron/internal/python/value"
)

type field struct {
	reflect.StructField
	name  string
	flags []string
}

func fieldsOf(t reflect.Type) []field {
	var fields []field
	for _, f := range reflect.VisibleFields(t) {
		if tag := f.Tag.Get("opt"); tag != "" {
			parts := strings.Split(tag, ",")
			fields = append(fields, field{f, parts[0], parts[1:]})
		}
	}
	return fields
}

func (f field) has(flag string) bool { return slices.Contains(f.flags, flag) }

func isBlock(t reflect.Type) bool {
	return t.Kind() == reflect.Struct && !reflect.PointerTo(t).Implements(reflect.TypeFor[Unmarshaler]())
}

// defaultValue spares the YAML parser where it can, since every command reads every default.
func (f field) defaultValue(role Role) any {
	text, ok := f.Tag.Lookup("default")
	text = strings.ReplaceAll(text, "{role}", string(role))
	switch {
	case !ok && f.Type.Kind() == reflect.Bool:
		return false
	case !ok:
		return nil
	case f.Type.Kind() == reflect.String:
		return text
	case text == "true", text == "True":
		return true
	case text == "false", text == "False":
		return false
	case text == "{}":
		return value.NewDict()
	case text == "[]":
		return value.NewList()
	}
	if n, err := strconv.Atoi(text); err == nil {
		return n
	}
	v, err := yaml.Load(text)
	if err != nil {
		panic(fmt.Sprintf("default of option %s: %v", f.name, err))
	}
	return v
}

// fill sets the fields of dst from opts, and completes opts with the defaults.
// It returns the names that dst declares.
func (c *Common) fill(dst reflect.Value, opts *value.Dict, prefix string) ([]string, error) {
	var names []string
	for _, f := range fieldsOf(dst.Type()) {
		names = append(names, f.name)
		v, given := opts.Lookup(f.name)
		if !given || v == nil && f.Type.Kind() != reflect.Bool {
			v = f.defaultValue(c.Role)
		}
		if text, ok := v.(string); ok && f.has("path") {
			v = c.Rooted(text)
		}
		if v == nil && isBlock(f.Type) {
			if err := c.assign(dst.FieldByIndex(f.Index), f, prefix+f.name, value.NewDict()); err != nil {
				return nil, err
			}
			continue
		}
		if err := c.assign(dst.FieldByIndex(f.Index), f, prefix+f.name, v); err != nil {
			return nil, err
		}
		opts.Set(f.name, v)
	}
	return names, nil
}

func (c *Common) assign(dst reflect.Value, f field, name string, v any) error {
	if v == nil {
		return nil
	}
	wrong := func(want string) error { return c.Errorf(name, "must be %s, not a %s", want, value.TypeName(v)) }
	if u, ok := reflect.TypeAssert[Unmarshaler](dst.Addr()); ok {
		if err := u.UnmarshalValue(v); err != nil {
			return c.Errorf(name, "%v", err)
		}
		return nil
	}
	d, isDict := v.(*value.Dict)
	items, isList := value.Items(v)
	switch kind := dst.Kind(); {
	case dst.Type() == reflect.TypeFor[*value.Dict]():
		if !isDict && value.Truth(v) {
			return wrong("a mapping")
		}
		dst.Set(reflect.ValueOf(d))
	case kind == reflect.Interface:
		dst.Set(reflect.ValueOf(v))
	case kind == reflect.Pointer:
		dst.Set(reflect.New(dst.Type().Elem()))
		return c.assign(dst.Elem(), f, name, v)
	case kind == reflect.Bool:
		truth := value.Truth(v) && (v == true || !f.has("exact"))
		if v != true && v != false && v != 0 && v != 1 {
			c.Warnf(name, "is %s, which is neither True nor False; it counts as %s, as in Salt", value.Repr(v), value.Repr(truth))
		}
		dst.SetBool(truth)
	case kind == reflect.String:
		if isDict || isList {
			return wrong("a single value")
		}
		text := value.Str(v)
		if v == false {
			text = ""
		}
		if choices := strings.Fields(f.Tag.Get("oneof")); len(choices) > 0 && !slices.Contains(choices, text) {
			return c.Errorf(name, "is %s; use one of %s", value.Repr(v), strings.Join(choices, ", "))
		}
		dst.SetString(text)
	case dst.CanInt() || dst.CanFloat():
		if err := setNumber(dst, f, v); err != nil {
			return c.Errorf(name, "is %s, %v", value.Repr(v), err)
		}
	case kind == reflect.Slice:
		if !isList && v != "" && v != false && (!isDict || d.Len() > 0) {
			items = []any{v}
		}
		dst.Set(reflect.MakeSlice(dst.Type(), len(items), len(items)))
		for i, item := range items {
			if err := c.assign(dst.Index(i), f, name, item); err != nil {
				return err
			}
		}
	case kind == reflect.Struct:
		if !isDict {
			return wrong("a mapping")
		}
		return c.block(dst, name, d)
	default:
		panic(fmt.Sprintf("option %s cannot be a %s", name, dst.Type()))
	}
	return nil
}

func (c *Common) block(dst reflect.Value, name string, opts *value.Dict) error {
	declared, err := c.fill(dst, opts, name+":")
	if err != nil {
		return err
	}
	for key := range opts.All() {
		if text := value.Str(key); slices.Contains(declared, text) {
			continue
		} else if near := Nearest(text, declared); near != "" {
			c.Warnf(name+":"+text, "is unknown; did you mean %s?", near)
		} else {
			c.Ignored = append(c.Ignored, name+":"+text)
		}
	}
	return nil
}

func setNumber(dst reflect.Value, f field, v any) error {
	n, err := strconv.ParseFloat(value.Str(v), 64)
	if v == false {
		n, err = 0, nil
	}
	switch {
	case err != nil:
		return errors.New("which is not a number")
	case dst.Type() == reflect.TypeFor[time.Duration]():
		unit := time.Second
		switch {
		case f.has("ms"):
			unit = time.Millisecond
		case f.has("minutes"):
			unit = time.Minute
		case f.has("hours"):
			unit = time.Hour
		}
		const century = float64(100 * 365 * 24 * time.Hour)
		dst.SetInt(int64(max(-century, min(n*float64(unit), century))))
	case dst.CanFloat():
		dst.SetFloat(n)
	case n != float64(int64(n)):
		return errors.New("which is not a whole number")
	default:
		dst.SetInt(int64(n))
	}
	return nil
}

// Markdown returns a table of the options that C declares.
func Markdown[C any](role Role) string {
	var b strings.Builder
	b.WriteString("| Option | Default | Meaning |\n|---|---|---|\n")
	var rows func(t reflect.Type, prefix string)
	rows = func(t reflect.Type, prefix string) {
		for _, f := range fieldsOf(t) {
			if isBlock(f.Type) {
				rows(f.Type, prefix+f.name+".")
				continue
			}
			shown := ""
			if v := f.defaultValue(role); v != nil && v != "" {
				shown = "`" + value.Str(v) + "`"
			}
			escape := strings.NewReplacer("|", `\|`).Replace
			fmt.Fprintf(&b, "| `%s%s` | %s | %s |\n", prefix, f.name, escape(shown), escape(f.Tag.Get("doc")))
		}
	}
	rows(reflect.TypeFor[C](), "")
	return b.String()
}
