package api

import (
	"cmp"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/python/value"
)

// fields takes the fields out of a command, so that those which nothing reads are left over.
// A form gives every value as text. The first fault stays in err, and none quotes a value.
type fields struct {
	command *value.Dict
	err     error
}

func (f *fields) take(name string) any {
	v, _ := f.command.Delete(name)
	return v
}

func (f *fields) wrong(format string, args ...any) { f.err = cmp.Or(f.err, invalid(format, args...)) }

func (f *fields) text(name string) string {
	v := f.take(name)
	if text, ok := v.(string); ok || v == nil {
		return text
	}
	if !value.IsNumber(v) {
		f.wrong("%s must be text, not a %s", name, value.TypeName(v))
	}
	return value.Str(v)
}

func (f *fields) flag(name string, unset bool) bool {
	v := f.take(name)
	if text, ok := v.(string); ok {
		truth, err := strconv.ParseBool(strings.ToLower(text))
		if err != nil && text != "" {
			f.wrong("%s must be true or false", name)
		}
		return truth
	}
	return v == nil && unset || value.Truth(v)
}

func (f *fields) number(name string, unset float64) float64 {
	text := f.text(name)
	if text == "" {
		return unset
	}
	n, err := strconv.ParseFloat(text, 64)
	if err != nil || !(n >= 0) || n > math.MaxInt32 {
		f.wrong("%s must be a number from 0 to %d", name, math.MaxInt32)
		return unset
	}
	return n
}

// seconds takes 0 for unset, as Salt does.
func (f *fields) seconds(name string, unset time.Duration) time.Duration {
	return cmp.Or(time.Duration(f.number(name, 0)*float64(time.Second)), unset)
}

// list takes one value for a list of one.
func (f *fields) list(name string) []any {
	return value.AsList(f.take(name))
}

func (f *fields) mapping(name string) *value.Dict {
	v := f.take(name)
	d, ok := v.(*value.Dict)
	if !ok && value.Truth(v) {
		f.wrong("%s must be a mapping, not a %s", name, value.TypeName(v))
	}
	return d
}
