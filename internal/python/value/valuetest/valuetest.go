// Package valuetest generates values for property tests.
package valuetest

import (
	"flag"
	"math/big"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/natron-salt/natron/internal/python/value"
)

// Check runs a property with a fixed seed, unless -rapid.seed gives another.
func Check(t *testing.T, property func(*rapid.T)) {
	t.Helper()
	if seed := flag.Lookup("rapid.seed"); seed.Value.String() == "0" {
		if err := seed.Value.Set("20260101"); err != nil {
			t.Fatal(err)
		}
	}
	rapid.Check(t, property)
}

// Text generates strings rich in what formats treat specially.
func Text() *rapid.Generator[string] {
	pieces := rapid.SampledFrom([]string{
		" ", " ", " ", "  ", "\n", "\t", "\r", ":", "#", "-", "?", ",", "[", "}", "'", `"`, `\`, "/", "*", "&", "!", "|", "%",
		"---", "...", "<<", "=", "~", "yes", "null", "0", "07", "12", ".", "e+3", "0x", "_", "2024-02-29", "\x00", "\x7f",
		"é", "\u0085", "\u00a0", "\u2028", "\ufeff", "😀", "word", "word", "a rather long run of ordinary words",
	})
	return rapid.Map(rapid.SliceOfN(pieces, 0, 12), func(parts []string) string { return strings.Join(parts, "") })
}

// Scalar generates None, booleans, numbers other than NaN, and text.
func Scalar() *rapid.Generator[any] {
	large := rapid.Map(rapid.Int64(), func(n int64) any { return value.Int(new(big.Int).Lsh(big.NewInt(n), 30)) })
	return rapid.OneOf(Text().AsAny(), Text().AsAny(), rapid.Just[any](nil), rapid.Bool().AsAny(),
		rapid.Int().AsAny(), large, rapid.Float64().AsAny())
}

// Value generates scalars, lists and dicts up to the given depth, with keys from keys.
func Value(depth int, keys *rapid.Generator[any]) *rapid.Generator[any] {
	if depth == 0 {
		return Scalar()
	}
	children := rapid.SliceOfN(Value(depth-1, keys), 0, 5)
	list := rapid.Map(children, func(items []any) any { return value.NewList(items...) })
	dict := rapid.Custom(func(t *rapid.T) any {
		d := &value.Dict{}
		for _, child := range children.Draw(t, "values") {
			d.Set(keys.Draw(t, "key"), child)
		}
		return d
	})
	return rapid.OneOf(dict, list, Scalar())
}
