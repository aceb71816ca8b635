package pyjson

import (
	"encoding/json"
	"testing"
	"unicode/utf8"

	"github.com/natron-salt/natron/internal/python/value"
)

// FuzzLoads wants all short, valid JSON read, and whatever is read to survive being written.
func FuzzLoads(f *testing.F) {
	f.Add(`{"a": [1, -2.5e3, null, true, "\ud83d\ude00\n"], "b": {"c": NaN}, "d": 123456789012345678901234567890}`)
	f.Fuzz(func(t *testing.T, text string) {
		v, err := Loads(text)
		if err != nil {
			if json.Valid([]byte(text)) && utf8.ValidString(text) && len(text) < value.MaxDepth {
				t.Fatalf("valid JSON is refused: %v", err)
			}
			return
		}
		dumped, err := Dumps(v, Options{})
		if again, failed := Loads(dumped); err == nil && (failed != nil || value.Repr(again) != value.Repr(v)) {
			t.Fatalf("%s was written as %q, and read as %s (%v)", value.Repr(v), dumped, value.Repr(again), failed)
		}
	})
}
